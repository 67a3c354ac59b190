//! offset + Σ scale · array / over, element by element in f64, in one pass for up to four terms.

use super::Array;
use super::steps::{Pass, Place, TERMS_PER_PASS, steps};
use crate::device::Call;
use crate::dtype::DType;
use crate::ensure;
use crate::error::Result;
use bytemuck::Zeroable;

/// An array of no axes, like a constant, stands for every element.
pub enum Factor {
    Constant(f64),
    Array(Array),
}

pub struct Term {
    pub array: Factor,
    pub scale: Factor,
    pub over: Factor,
}

pub struct Sum {
    terms: Vec<Term>,
    offset: Factor,
    shape: Vec<usize>,
}

impl Factor {
    fn array(&self) -> Option<&Array> {
        match self {
            Factor::Constant(_) => None,
            Factor::Array(array) => Some(array),
        }
    }

    /// `packed` keeps any contiguous copy alive.
    fn place(&self, call: &Call, packed: &mut Vec<Array>) -> Result<Place> {
        Ok(match self {
            Factor::Constant(constant) => Place::constant(*constant),
            Factor::Array(array) => {
                let array = array.packed(call, array.dtype)?;
                let mut place = array.place();
                place.step = u32::from(!array.shape().is_empty());
                packed.push(array);
                place
            }
        })
    }
}

impl Sum {
    pub fn new(terms: Vec<Term>, offset: Factor) -> Result<Self> {
        let shape = Vec::new();
        let mut sum = Self {
            terms,
            offset,
            shape,
        };
        let shape = sum
            .shaped()
            .next()
            .map_or(Vec::new(), |a| a.shape().to_vec());
        for array in sum.shaped() {
            ensure!(
                array.shape() == shape,
                ShapeMismatch,
                "the operands have shapes {shape:?} and {:?}: each must be a scalar or have the \
                 result's shape",
                array.shape()
            );
        }
        sum.shape = shape;
        Ok(sum)
    }

    fn arrays(&self) -> impl Iterator<Item = &Array> {
        let factors = self
            .terms
            .iter()
            .flat_map(|t| [&t.array, &t.scale, &t.over]);
        factors.chain([&self.offset]).filter_map(Factor::array)
    }

    fn shaped(&self) -> impl Iterator<Item = &Array> {
        self.arrays().filter(|array| !array.shape().is_empty())
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// f32 if every operand of the result's shape is, and else f64.
    pub fn dtype(&self) -> DType {
        let mut dtypes = self
            .arrays()
            .filter(|a| a.shape() == self.shape)
            .map(Array::dtype);
        match dtypes.next() == Some(DType::F32) && dtypes.all(|dtype| dtype == DType::F32) {
            true => DType::F32,
            false => DType::F64,
        }
    }

    pub fn evaluate(&self, call: &Call, dtype: DType) -> Result<Array> {
        let several = self.terms.len() > TERMS_PER_PASS;
        let working = if several || !dtype.is_float() {
            DType::F64
        } else {
            dtype
        };
        let result = Array::unwritten(call, working, &self.shape)?;
        // SAFETY: the result is new.
        unsafe { self.run_passes(call, &result) }?;
        result.packed(call, dtype)
    }

    /// Writes the sum to an array of its shape, reading the operands first. If it fails, nothing
    /// has been written.
    ///
    /// # Safety
    /// As for [`Array::assign`].
    pub unsafe fn assign_to(&self, call: &Call, target: &Array) -> Result<()> {
        assert_eq!(target.shape(), self.shape);
        let in_step = |array: &Array| array.region == target.region || !array.overlaps(target);
        let direct = self.terms.len() <= TERMS_PER_PASS
            && target.dtype.is_float()
            && target.region.is_contiguous()
            && self.arrays().all(in_step);
        // SAFETY: the caller's promise.
        unsafe {
            match direct {
                true => self.run_passes(call, target),
                false => target.assign(call, &self.evaluate(call, target.dtype)?),
            }
        }
    }

    /// # Safety
    /// As for [`Array::assign`], and `target` is contiguous.
    unsafe fn run_passes(&self, call: &Call, target: &Array) -> Result<()> {
        let (mut pass, mut packed) = (Pass::zeroed(), Vec::new());
        pass.offset = self.offset.place(call, &mut packed)?;
        for terms in self.terms.chunks(TERMS_PER_PASS) {
            for (places, term) in pass.terms.iter_mut().zip(terms) {
                for (place, factor) in places
                    .iter_mut()
                    .zip([&term.array, &term.scale, &term.over])
                {
                    *place = factor.place(call, &mut packed)?;
                }
            }
            pass.term_count = terms.len();
            // SAFETY: each operand is a scalar, or contiguous with the target's shape.
            unsafe { steps(call).combine(call, target.place(), target.len(), &pass) }?;
            pass.offset = target.place();
            packed.clear();
        }
        Ok(())
    }
}
