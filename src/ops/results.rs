//! Where a result goes: under `out`, or back inline.

use super::{Scope, Values};
use crate::array::{Array, Sum, Window, element_count};
use crate::device::{Reason, SpanMut};
use crate::dtype::{DType, Element};
use crate::ensure;
use crate::error::Result;
use crate::session::{Found, Name, Placed, Resident, Row};
use std::sync::Arc;

pub(super) fn ensure_fills(target: &Placed, name: &Name, shape: &[usize]) -> Result<()> {
    ensure!(
        target.array.shape() == shape,
        ShapeMismatch,
        "that part of `{name}` has shape {:?}, and the values for it have {shape:?}",
        target.array.shape()
    );
    Ok(())
}

impl Scope<'_> {
    /// What a write to `name` changes in place: a window or a view. `None` is the entry itself.
    pub(super) fn part(&self, name: &Name, window: Option<&Window>) -> Result<Option<Placed>> {
        let placed = self.lease.table(|table| table.array(name));
        match window {
            None => Ok(placed.ok().filter(|placed| placed.root != *name)),
            Some(_) => (placed?.window(window).map(Some)).map_err(|e| self.lease.explain(name, e)),
        }
    }

    /// The array or view that a result of this shape overwrites, if it does not replace the entry.
    fn existing(&self, out: &Name, shape: &[usize]) -> Result<Option<Placed>> {
        self.lease.table(|table| match table.find(out) {
            Some(Found::Array(placed)) if placed.root != *out || placed.array.shape() == shape => {
                ensure_fills(&placed, out, shape).map(|()| Some(placed))
            }
            _ => (table.origin_for(out, shape, Some(&vec![0; shape.len()]))).map(|_| None),
        })
    }

    /// Fails now, before the work, if [`Self::deliver`] would refuse a result of this shape.
    pub fn check_out(&self, out: Option<&Name>, shape: &[usize]) -> Result<()> {
        self.dtype_of_out(out, shape).map(drop)
    }

    /// As [`Self::check_out`]. It returns the type that the result would be converted to, if any.
    pub fn dtype_of_out(&self, out: Option<&Name>, shape: &[usize]) -> Result<Option<DType>> {
        element_count(shape)?;
        match out {
            Some(out) => Ok(self
                .existing(out, shape)?
                .map(|placed| placed.array.dtype())),
            None => self.inline_items(shape).map(|_| None),
        }
    }

    /// Stores a result under `out`, or else downloads it under the name `what`.
    pub fn deliver(
        &mut self,
        result: Array,
        out: Option<&Name>,
        what: &str,
    ) -> Result<Option<Values>> {
        let Some(out) = out else {
            return match self.wants_results {
                true => self.download(&result, what, Reason::Inline).map(Some),
                false => Ok(None),
            };
        };
        let (dtype, origin) = match self.existing(out, result.shape())? {
            Some(view) if view.root != *out => {
                return self.overwrite(&view, &result).map(|()| None);
            }
            Some(old) => (old.array.dtype(), old.origin),
            None => (result.dtype(), vec![0; result.shape().len()]),
        };
        let result = result.into_own(self.call, dtype)?;
        self.lease.put_array(out, result, Some(&origin))?;
        Ok(None)
    }

    /// As [`Self::deliver`], for a result that `fill` writes. That goes straight into `out` where
    /// `out` is apart from `reads`, so `fill` must not fail, or be cancelled, once it has begun to
    /// write.
    pub fn produce<T: Element>(
        &mut self,
        shape: &[usize],
        reads: &[&Array],
        out: Option<&Name>,
        what: &str,
        fill: impl FnOnce(SpanMut<T>) -> Result<()>,
    ) -> Result<Option<Values>> {
        let target = match out {
            Some(out) => self.existing(out, shape)?,
            None => self.inline_items(shape).map(|_| None)?,
        };
        let takes_it = |Placed { array, .. }: &Placed| {
            array.dtype() == T::DTYPE
                && array.region().is_contiguous()
                && !reads.iter().any(|read| read.overlaps(array))
        };
        if let Some(target) = target.filter(takes_it) {
            // SAFETY: `out` is leased for writing, and nothing that `fill` reads overlaps it.
            let write = |array: &Array| fill(unsafe { array.leased_bytes() }.cast());
            return self.in_place(&target, write).map(|()| None);
        }
        let mut result = self.call.alloc(element_count(shape)?)?;
        fill(result.span_mut())?;
        self.deliver(Array::new(result, shape.to_vec()), out, what)
    }

    /// As [`Self::deliver`], for an element-wise result, which takes `origin` if it is new.
    pub(super) fn deliver_sum(
        &mut self,
        sum: &Sum,
        origin: Option<Vec<i64>>,
        out: Option<&Name>,
    ) -> Result<Option<Values>> {
        let call = self.call;
        let Some(out) = out else {
            self.inline_items(sum.shape())?;
            return self.deliver(sum.evaluate(call, sum.dtype())?, None, "values");
        };
        match self.existing(out, sum.shape())? {
            Some(target) => {
                // SAFETY: `out` is leased for writing, and this call holds no span of it.
                self.in_place(&target, |array| unsafe { sum.assign_to(call, array) })?
            }
            None => {
                let origin = origin.unwrap_or_else(|| vec![0; sum.shape().len()]);
                let result = sum.evaluate(call, sum.dtype())?;
                self.lease.put_array(out, result, Some(&origin))?
            }
        }
        Ok(None)
    }

    /// `target` is leased for writing.
    pub(super) fn overwrite(&self, target: &Placed, values: &Array) -> Result<()> {
        // SAFETY: the lease keeps other calls away, and this one holds no span of the target.
        self.in_place(target, |array| unsafe { array.assign(self.call, values) })
    }

    fn in_place(&self, target: &Placed, write: impl FnOnce(&Array) -> Result<()>) -> Result<()> {
        self.call.checkpoint()?;
        write(&target.array)?;
        (self.touched).update(|bytes| bytes + target.array.byte_len() as u64);
        self.lease.table(|table| table.mark_written(&target.root));
        Ok(())
    }

    /// Fails now, before the work, if [`Self::publish`] would refuse this name.
    pub fn check_replaceable(&self, name: &Name) -> Result<()> {
        self.lease.table(|table| table.ensure_replaceable(name))
    }

    /// Puts a matrix or a spline under a name that is leased for writing.
    pub fn publish(&mut self, name: &Name, resident: Arc<dyn Resident>) -> Result<Row> {
        self.lease.put_resident(name, resident)?;
        self.row(name)
    }
}
