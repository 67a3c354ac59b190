//! Dense arrays: shapes, windows, and element-wise work.

mod combine;
mod cpu;
mod cuda;
mod region;
mod scan;
mod steps;
mod window;

pub use combine::{Factor, Sum, Term};
pub use region::{Region, element_count};
pub use scan::exclusive_scan;
pub use window::{Frame, Window};

use crate::device::{Buffer, Call, Span, SpanMut};
use crate::dtype::{DType, Element};
use crate::error::Result;
use crate::{bail, ensure};
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;
use steps::{Place, Walk, steps};

/// Some elements of a storage on the device. Cloning shares the storage.
#[derive(Clone)]
pub struct Array {
    storage: Arc<Buffer<u8>>,
    dtype: DType,
    region: Region,
}

impl Array {
    /// `values` are in C order.
    pub fn new<T: Element>(values: Buffer<T>, shape: Vec<usize>) -> Self {
        Self::from_bytes(values.cast(), T::DTYPE, shape)
    }

    pub fn from_bytes(bytes: Buffer<u8>, dtype: DType, shape: Vec<usize>) -> Self {
        let region = Region::whole(shape);
        assert_eq!(bytes.len(), region.len() * dtype.size());
        Self {
            storage: Arc::new(bytes),
            dtype,
            region,
        }
    }

    fn unwritten(call: &Call, dtype: DType, shape: &[usize]) -> Result<Self> {
        let bytes = call.alloc(element_count(shape)? * dtype.size())?;
        Ok(Self::from_bytes(bytes, dtype, shape.to_vec()))
    }

    pub fn filled<T: Element>(call: &Call, shape: &[usize], value: T) -> Result<Self> {
        let array = Self::unwritten(call, T::DTYPE, shape)?;
        let mut bits = 0u64;
        bytemuck::bytes_of_mut(&mut bits)[..size_of::<T>()]
            .copy_from_slice(bytemuck::bytes_of(&value));
        // SAFETY: the array is new and contiguous.
        unsafe { steps(call).fill(call, array.place(), array.len(), bits) }?;
        Ok(array)
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.region.shape
    }

    pub fn region(&self) -> &Region {
        &self.region
    }

    pub fn len(&self) -> usize {
        self.region.len()
    }

    pub fn is_empty(&self) -> bool {
        self.region.is_empty()
    }

    pub fn byte_len(&self) -> usize {
        self.len() * self.dtype.size()
    }

    /// Another part of the same storage.
    pub fn with_region(&self, region: Region) -> Self {
        let steps = region.shape.iter().zip(&region.strides);
        let reach: usize = steps.map(|(n, stride)| n.saturating_sub(1) * stride).sum();
        let stored = self.storage.len() / self.dtype.size();
        assert!(region.is_empty() || region.offset + reach < stored);
        Self {
            storage: self.storage.clone(),
            dtype: self.dtype,
            region,
        }
    }

    /// The same elements with the axes reversed, which turns Fortran's order into C's.
    pub fn transposed(&self) -> Self {
        self.with_region(self.region.clone().transposed())
    }

    pub fn overlaps(&self, other: &Array) -> bool {
        Arc::ptr_eq(&self.storage, &other.storage) && self.region.overlaps(&other.region)
    }

    fn place(&self) -> Place {
        let offset = self.region.offset * self.dtype.size();
        Place::new(self.storage.address() + offset as u64, self.dtype)
    }

    /// The elements in C order as `dtype`, copied only if they are not so already.
    pub fn packed(&self, call: &Call, dtype: DType) -> Result<Self> {
        match self.dtype == dtype && self.region.is_contiguous() {
            true => Ok(self.clone()),
            false => self.copied(call, dtype),
        }
    }

    /// As [`Self::packed`], and the whole of a storage that nothing else shares.
    pub fn into_own(self, call: &Call, dtype: DType) -> Result<Self> {
        let is_own = Arc::strong_count(&self.storage) == 1 && self.byte_len() == self.storage.len();
        match is_own && self.dtype == dtype && self.region.is_contiguous() {
            true => Ok(self.with_region(Region::whole(self.region.shape.clone()))),
            false => self.copied(call, dtype),
        }
    }

    /// The elements in C order, in a buffer that is this array's storage if it can be.
    pub fn into_buffer<T: Element>(self, call: &Call) -> Result<Buffer<T>> {
        let storage = Arc::into_inner(self.into_own(call, T::DTYPE)?.storage);
        Ok(storage.expect("nothing else shares it").cast())
    }

    fn copied(&self, call: &Call, dtype: DType) -> Result<Self> {
        let copy = Self::unwritten(call, dtype, self.shape())?;
        // SAFETY: the copy is new.
        unsafe { copy.assign(call, self) }?;
        Ok(copy)
    }

    /// [`Self::packed`], with the type known.
    pub fn dense<T: Element>(&self, call: &Call) -> Result<Dense<T>> {
        Ok(Dense(self.packed(call, T::DTYPE)?, PhantomData))
    }

    /// The bytes of a contiguous array.
    pub fn bytes(&self) -> Span<'_, u8> {
        self.storage.span().slice(self.byte_range())
    }

    /// The bytes of a contiguous array, to write.
    ///
    /// # Safety
    /// As for [`Self::assign`].
    pub unsafe fn leased_bytes(&self) -> SpanMut<'_, u8> {
        // SAFETY: the caller's promise.
        unsafe { self.storage.leased_mut(self.byte_range()) }
    }

    fn byte_range(&self) -> std::ops::Range<usize> {
        assert!(self.region.is_contiguous());
        let start = self.region.offset * self.dtype.size();
        start..start + self.byte_len()
    }

    /// Overwrites the elements with those of `source`, which has the same shape. If it fails,
    /// nothing has been written.
    ///
    /// # Safety
    /// No other call uses these elements meanwhile, and no span of them is alive.
    pub unsafe fn assign(&self, call: &Call, source: &Array) -> Result<()> {
        assert_eq!(self.shape(), source.shape());
        if self.overlaps(source) {
            // SAFETY: the caller's promise.
            return unsafe { self.assign(call, &source.copied(call, source.dtype)?) };
        }
        source.ensure_fits(call, self.dtype)?;
        let walk = Walk::new(&self.region, &source.region);
        // SAFETY: both regions lie in their storages and are apart; the rest is the caller's promise.
        unsafe { steps(call).copy(call, self.place(), source.place(), &walk) }
    }

    /// Rounding to a float is expected. Losing a fraction or wrapping an integer is not.
    fn ensure_fits(&self, call: &Call, dtype: DType) -> Result<()> {
        let widens = (self.dtype, dtype) == (DType::I32, DType::I64);
        if dtype.is_float() || dtype == self.dtype || widens || self.is_empty() {
            return Ok(());
        }
        let bound = 2f64.powi(8 * dtype.size() as i32 - 1);
        let (values, mut first) = (self.dense::<f64>(call)?, call.alloc::<u64>(1)?);
        call.fill_bytes(first.span_mut(), 0xff)?;
        steps(call).find_non_integer(call, values.span(), bound, first.span_mut())?;
        match call.read_status(first.span())? {
            u64::MAX => Ok(()),
            at => bail!(
                InvalidValue,
                "element {:?} is not a whole number that {dtype} can hold: use a float dtype",
                self.region.unravel(at as usize)
            ),
        }
    }

    /// Writes Σ xᵢ yᵢ, summed in f64 in a fixed order.
    pub fn dot(&self, call: &Call, other: &Array, sum: SpanMut<f64>) -> Result<()> {
        ensure!(
            self.shape() == other.shape(),
            ShapeMismatch,
            "x has shape {:?} and y has {:?}: dot needs them equal",
            self.shape(),
            other.shape()
        );
        let x = self.packed(call, self.dtype)?;
        let y = other.packed(call, other.dtype)?;
        // SAFETY: both are contiguous, with this many elements.
        unsafe { steps(call).dot(call, [x.place(), y.place()], x.len(), sum) }
    }
}

/// An array that is contiguous in C order, with elements of type `T`.
#[derive(Clone)]
pub struct Dense<T>(Array, PhantomData<T>);

impl<T: Element> Dense<T> {
    pub fn span(&self) -> Span<'_, T> {
        self.0.bytes().cast()
    }
}

impl<T> Deref for Dense<T> {
    type Target = Array;

    fn deref(&self) -> &Array {
        &self.0
    }
}
