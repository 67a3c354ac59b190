//! Where an array's elements lie in its storage.

use crate::error::Result;
use crate::limits::ARRAY_AXES;
use crate::{ensure, error};

/// The elements of a shape that a user gave, which is refused if it is past the limits.
pub fn element_count(shape: &[usize]) -> Result<usize> {
    ensure!(
        shape.len() <= ARRAY_AXES,
        TooLarge,
        "an array has at most {ARRAY_AXES} axes, not {}",
        shape.len()
    );
    // Empty axes count as 1 here, so that no stride or size in bytes can overflow either.
    (shape.iter())
        .try_fold(1usize, |count, &n| count.checked_mul(n.max(1)))
        .filter(|&count| count < 1 << 56)
        .map(|_| shape.iter().product())
        .ok_or_else(|| error!(TooLarge, "an array of shape {shape:?} is too large"))
}

/// Element (i, j, …) is at `offset + i * strides[0] + j * strides[1] + …`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Region {
    pub offset: usize,
    pub shape: Vec<usize>,
    pub strides: Vec<usize>,
}

impl Region {
    /// All of a storage, in C order.
    pub fn whole(shape: Vec<usize>) -> Self {
        let mut strides = vec![1; shape.len()];
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis] * shape[axis].max(1);
        }
        Self {
            offset: 0,
            shape,
            strides,
        }
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The length and stride of each axis that has more than one element.
    fn long_axes(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> {
        let axes = self.shape.iter().copied().zip(self.strides.iter().copied());
        axes.filter(|&(length, _)| length > 1)
    }

    /// Whether the elements follow each other in C order, with no gap.
    pub fn is_contiguous(&self) -> bool {
        let next = |expected, (length, stride)| (stride == expected).then_some(stride * length);
        self.is_empty() || self.long_axes().rev().try_fold(1, next).is_some()
    }

    pub fn transposed(mut self) -> Self {
        self.shape.reverse();
        self.strides.reverse();
        self
    }

    pub fn reshaped(&self, shape: Vec<usize>) -> Result<Self> {
        ensure!(
            element_count(&shape)? == self.len(),
            ShapeMismatch,
            "shape {shape:?} does not hold the {} elements of shape {:?}",
            self.len(),
            self.shape
        );
        ensure!(
            self.is_contiguous(),
            ShapeMismatch,
            "this window has gaps, so it cannot be reshaped: copy it with combine first"
        );
        Ok(Self {
            offset: self.offset,
            ..Self::whole(shape)
        })
    }

    /// Exact for windows of one shape. Windows of different reshapings may be said to overlap
    /// when they only interleave.
    pub fn overlaps(&self, other: &Region) -> bool {
        // Two boxes that part on some axis cover separate ranges modulo the stride before it.
        let apart_modulo = |period| match (self.range_modulo(period), other.range_modulo(period)) {
            (Some((first, last)), Some((start, end))) => last < start || end < first,
            _ => false,
        };
        let mut periods = self.strides.iter().chain(&other.strides).copied();
        !(self.is_empty()
            || other.is_empty()
            || apart_modulo(usize::MAX)
            || periods.any(|period| period > 0 && apart_modulo(period)))
    }

    /// The least and greatest position modulo `period`, if the positions don't wrap round it.
    fn range_modulo(&self, period: usize) -> Option<(usize, usize)> {
        let reach = |(length, stride): (usize, usize)| (length - 1) * (stride % period);
        let first = self.offset % period;
        let last = first + self.long_axes().map(reach).sum::<usize>();
        (last < period).then_some((first, last))
    }

    /// The index of the `position`th element in C order.
    pub fn unravel(&self, mut position: usize) -> Vec<usize> {
        let mut index = vec![0; self.shape.len()];
        for (at, &length) in index.iter_mut().zip(&self.shape).rev() {
            (*at, position) = (position % length, position / length);
        }
        index
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    fn positions(region: &Region) -> HashSet<usize> {
        let position = |k| {
            let steps = region.unravel(k).into_iter().zip(&region.strides);
            region.offset + steps.map(|(i, stride)| i * stride).sum::<usize>()
        };
        (0..region.len()).map(position).collect()
    }

    fn random_window(shape: &[usize], below: &mut impl FnMut(usize) -> usize) -> Region {
        let (whole, mut window) = (Region::whole(shape.to_vec()), Region::whole(vec![]));
        for (&length, &stride) in shape.iter().zip(&whole.strides) {
            let start = below(length);
            window.offset += start * stride;
            if below(4) > 0 {
                window.shape.push(1 + below(length - start));
                window.strides.push(stride);
            }
        }
        window
    }

    #[test]
    fn overlap_is_exact_for_one_shape_and_never_missed_across_shapes() {
        let mut state = 1u64;
        let mut below = |bound: usize| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
            (state >> 33) as usize % bound
        };
        for _ in 0..5000 {
            let [a, b] = [(); 2].map(|()| random_window(&[3, 4, 2, 5], &mut below));
            let reshaped = random_window(&[8, 15], &mut below);
            let share = |other| !positions(&a).is_disjoint(&positions(other));
            assert_eq!(a.overlaps(&b), share(&b), "{a:?} {b:?}");
            assert!(a.overlaps(&reshaped) || !share(&reshaped));
        }
    }
}
