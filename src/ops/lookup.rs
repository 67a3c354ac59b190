//! Reading operands and entries, which [`Scope::acquire`] has leased.

use super::values::non_finite;
use super::{Operand, Scope};
use crate::array::{Array, Dense, Factor};
use crate::device::Reason;
use crate::dtype::Element;
use crate::error::Result;
use crate::session::{Found, Kind, Name, Placed, Resident};
use std::any::Any;
use std::hash::Hash;
use std::sync::Arc;
use xxhash_rust::xxh3::Xxh3;

impl Scope<'_> {
    fn record_hit(&self, bytes: u64) {
        self.call.record_hit(bytes);
        self.touched.set(self.touched.get() + bytes);
    }

    /// An array or a view, with its origin. This is not counted as a hit.
    pub fn placed(&self, name: &Name) -> Result<Placed> {
        self.lease.get(name)?.clone().into_array(name)
    }

    /// The operand's value, if it is one number inline.
    fn constant(&self, operand: &Operand) -> Option<f64> {
        match operand {
            Operand::Number(number) => Some(*number),
            Operand::Name(name) => non_finite(name).filter(|_| self.lease.get(name).is_err()),
            Operand::Lists(_) => None,
        }
    }

    /// An operand on the device. Inline numbers go up as f64, under the name `what`. A resident
    /// array is shared and may be written later, so whatever outlives the call needs a copy.
    pub fn array(&self, operand: &Operand, what: &str) -> Result<Array> {
        match (operand, self.constant(operand)) {
            (Operand::Lists(values), _) => {
                self.upload(&values.floats(), &values.shape, what, Reason::Inline)
            }
            (Operand::Name(name), None) => {
                let array = self.placed(name)?.array;
                self.record_hit(array.byte_len() as u64);
                Ok(array)
            }
            (_, constant) => self.upload(constant.as_slice(), &[], what, Reason::Inline),
        }
    }

    /// [`Self::array`], contiguous and of type `T`.
    pub fn dense<T: Element>(&self, operand: &Operand, what: &str) -> Result<Dense<T>> {
        self.array(operand, what)?.dense(self.call)
    }

    /// As [`Self::array`], but one number inline goes as a kernel's argument, with no copy.
    pub(super) fn factor(&self, operand: &Operand, what: &str) -> Result<Factor> {
        match self.constant(operand) {
            Some(constant) => Ok(Factor::Constant(constant)),
            None => self.array(operand, what).map(Factor::Array),
        }
    }

    /// A matrix or a spline. `kind` names `R` in the error if the entry is something else.
    pub fn resident<R: Resident>(&self, name: &Name, kind: Kind) -> Result<Arc<R>> {
        let found = self.lease.get(name)?;
        if let Found::Resident(resident) = found
            && let Ok(wanted) = (resident.clone() as Arc<dyn Any + Send + Sync>).downcast::<R>()
        {
            self.record_hit(wanted.upload_bytes());
            return Ok(wanted);
        }
        Err(found.not_a(name, kind))
    }

    /// What `build` makes of `sources` with these `options`. If the first source is an entry, it is
    /// kept under that until any source changes.
    pub fn cached<R: Resident>(
        &self,
        sources: &[&Operand],
        options: impl Hash,
        build: impl FnOnce() -> Result<R>,
    ) -> Result<Arc<R>> {
        let Some(owner) = sources.first().and_then(|source| source.name()) else {
            return build().map(Arc::new);
        };
        let (mut key, mut roots, mut sizes) = (Xxh3::new(), Vec::new(), Vec::new());
        options.hash(&mut key);
        for &source in sources {
            std::mem::discriminant(source).hash(&mut key);
            match (source, self.constant(source)) {
                (Operand::Lists(values), _) => (
                    &values.shape,
                    bytemuck::cast_slice::<_, u8>(&values.floats()),
                )
                    .hash(&mut key),
                (Operand::Name(name), None) => {
                    let placed = self.placed(name)?;
                    (&placed.root, placed.written, placed.array.region()).hash(&mut key);
                    sizes.push(placed.array.byte_len() as u64);
                    roots.push((placed.root, placed.written));
                }
                (_, constant) => constant.map(f64::to_bits).hash(&mut key),
            }
        }
        let key = key.digest128();
        let found = self.lease.table(|table| table.cached(owner, key));
        let value = match found.and_then(|r| (r as Arc<dyn Any + Send + Sync>).downcast().ok()) {
            Some(value) => {
                sizes.into_iter().for_each(|bytes| self.record_hit(bytes));
                value
            }
            None => {
                let value = Arc::new(build()?);
                // Other calls will use it from their own streams.
                self.call.wait()?;
                (self.lease).table(|table| table.cache(owner, key, &roots, value.clone()));
                value
            }
        };
        self.call.keep(value.clone());
        Ok(value)
    }
}
