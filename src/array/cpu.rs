//! The element-wise steps on the CPU. They use pointers, since calls that run at once may hold
//! windows whose elements interleave.

use super::steps::{Pass, Place, Steps, Walk};
use crate::device::{Call, Span, SpanMut};
use crate::dtype::{DType, Element};
use crate::error::Result;
use crate::with_element;
use multiversion::multiversion;
use rayon::prelude::*;
use std::ops::Range;

/// What one thread takes at a time.
const TASK: usize = 1 << 15;
/// What is converted to f64 at a time, on the stack.
const STRIP: usize = 256;

type Strip = [f64; STRIP];

pub(super) struct Cpu;

fn pieces(all: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    (all.clone().step_by(size)).map(move |start| start..all.end.min(start + size))
}

fn tasks(count: usize) -> impl IndexedParallelIterator<Item = Range<usize>> {
    let task = move |index| index * TASK..count.min((index + 1) * TASK);
    (0..count.div_ceil(TASK)).into_par_iter().map(task)
}

impl Place {
    fn pointer<T>(self, at: usize) -> *mut T {
        std::ptr::with_exposed_provenance_mut::<T>(self.address as usize).wrapping_add(at)
    }

    /// The one value of a constant or a scalar.
    ///
    /// # Safety
    /// A scalar's address is valid.
    #[inline(always)]
    unsafe fn scalar(self) -> Option<f64> {
        match (self.address, self.step) {
            (0, _) => Some(self.constant),
            (_, 0) => with_element!(self.dtype(), T => {
                // SAFETY: the caller's promise.
                Some(unsafe { self.pointer::<T>(0).read() }.as_f64())
            }),
            _ => None,
        }
    }

    /// The elements of `strip` as f64: where they lie, or else converted into `room`.
    ///
    /// # Safety
    /// The place covers `strip` or is a scalar, and nothing writes it while the result lives.
    #[inline(always)]
    unsafe fn load<'r>(self, strip: &Range<usize>, room: &'r mut Strip) -> &'r [f64] {
        let room = &mut room[..strip.len()];
        // SAFETY: the caller's promise.
        unsafe {
            match self.scalar() {
                Some(value) => room.fill(value),
                None if self.dtype() == DType::F64 => {
                    return std::slice::from_raw_parts(self.pointer(strip.start), strip.len());
                }
                None => with_element!(self.dtype(), T => {
                    let stored = std::slice::from_raw_parts(self.pointer::<T>(strip.start), strip.len());
                    room.iter_mut().zip(stored).for_each(|(value, x)| *value = x.as_f64());
                }),
            }
        }
        room
    }

    /// # Safety
    /// The place covers `range`, which nothing else uses.
    unsafe fn elements_mut<'a, T>(self, range: Range<usize>) -> &'a mut [T] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.pointer(range.start), range.len()) }
    }
}

/// # Safety
/// As for [`Steps::copy`].
unsafe fn copy_part<T: Element, S: Element>(
    target: Place,
    source: Place,
    walk: &Walk,
    mut part: Range<usize>,
) {
    let inner = walk.axes[0];
    while !part.is_empty() {
        let (mut rest, mut to, mut from) = (part.start, 0, 0);
        for axis in &walk.axes[..walk.rank] {
            to += rest % axis.length * axis.target_stride;
            from += rest % axis.length * axis.source_stride;
            rest /= axis.length;
        }
        let run = part.len().min(inner.length - part.start % inner.length);
        let (to, from) = (target.pointer::<T>(to), source.pointer::<S>(from));
        let copy_run = |to_stride: usize, from_stride: usize| {
            for k in 0..run {
                // SAFETY: the walk stays within both regions.
                unsafe {
                    let value = from.add(k * from_stride).read();
                    to.add(k * to_stride).write(match S::DTYPE.is_float() {
                        true => T::from_f64(value.as_f64()),
                        false => T::from_i64(value.as_i64()),
                    })
                }
            }
        };
        // Strides that the compiler can see let it use SIMD.
        match (inner.target_stride, inner.source_stride) {
            (1, 1) => copy_run(1, 1),
            (to_stride, from_stride) => copy_run(to_stride, from_stride),
        }
        part.start += run;
    }
}

/// # Safety
/// As for [`Steps::combine`].
#[multiversion(targets = "simd")]
unsafe fn combine_task(target: Place, pass: &Pass, task: Range<usize>) {
    let [sum, rooms @ ..] = &mut [[0.0; STRIP]; 4];
    let [for_array, for_scale, for_over] = rooms;
    for strip in pieces(task, STRIP) {
        let sum = &mut sum[..strip.len()];
        // SAFETY: the caller's promise. The operands are done with before the target is borrowed.
        unsafe {
            match pass.offset.scalar() {
                Some(offset) => sum.fill(offset),
                None => sum.copy_from_slice(pass.offset.load(&strip, for_array)),
            }
            for [array, scale, over] in &pass.terms[..pass.term_count] {
                let terms = sum.iter_mut().zip(array.load(&strip, for_array));
                if let (Some(scale), Some(1.0)) = (scale.scalar(), over.scalar()) {
                    terms.for_each(|(sum, x)| *sum += x * scale);
                } else {
                    let factors =
                        (scale.load(&strip, for_scale).iter()).zip(over.load(&strip, for_over));
                    (terms.zip(factors))
                        .for_each(|((sum, x), (scale, over))| *sum += x * scale / over);
                }
            }
            with_element!(target.dtype(), T => {
                let stored = target.elements_mut::<T>(strip).iter_mut();
                stored.zip(&*sum).for_each(|(x, &sum)| *x = T::from_f64(sum));
            })
        }
    }
}

/// # Safety
/// Both places cover `task`.
#[multiversion(targets = "simd")]
unsafe fn dot_task(of: [Place; 2], task: Range<usize>) -> f64 {
    const LANES: usize = 32;
    let ([for_x, for_y], mut lanes) = (&mut [[0.0; STRIP]; 2], [0.0; LANES]);
    for strip in pieces(task, STRIP) {
        // SAFETY: the caller's promise.
        let (x, y) = unsafe { (of[0].load(&strip, for_x), of[1].load(&strip, for_y)) };
        let ((xs, x_rest), (ys, y_rest)) = (x.as_chunks::<LANES>(), y.as_chunks::<LANES>());
        for (xs, ys) in xs.iter().zip(ys) {
            lanes = std::array::from_fn(|lane| lanes[lane] + xs[lane] * ys[lane]);
        }
        lanes[0] += x_rest.iter().zip(y_rest).map(|(x, y)| x * y).sum::<f64>();
    }
    lanes.iter().sum()
}

impl Steps for Cpu {
    unsafe fn fill(&self, _: &Call, target: Place, count: usize, bits: u64) -> Result<()> {
        // SAFETY: the caller's promise, and tasks are apart.
        tasks(count).for_each(|task| unsafe {
            match target.dtype().size() {
                8 => target.elements_mut(task).fill(bits),
                _ => target.elements_mut(task).fill(bits as u32),
            }
        });
        Ok(())
    }

    unsafe fn copy(&self, _: &Call, target: Place, source: Place, walk: &Walk) -> Result<()> {
        let copy_part: unsafe fn(Place, Place, &Walk, Range<usize>) = with_element!(target.dtype(), T => with_element!(source.dtype(), S => copy_part::<T, S>));
        // SAFETY: the caller's promise, and tasks are apart.
        tasks(walk.count).for_each(|task| unsafe { copy_part(target, source, walk, task) });
        Ok(())
    }

    unsafe fn combine(&self, _: &Call, target: Place, count: usize, pass: &Pass) -> Result<()> {
        // SAFETY: the caller's promise, and tasks are apart.
        tasks(count).for_each(|task| unsafe { combine_task(target, pass, task) });
        Ok(())
    }

    unsafe fn dot(&self, _: &Call, of: [Place; 2], count: usize, sum: SpanMut<f64>) -> Result<()> {
        // SAFETY: the caller's promise.
        let of_task = |task| unsafe { dot_task(of, task) };
        let partials: Vec<f64> = tasks(count).map(of_task).collect();
        sum.into_host()[0] = partials.iter().fold(0.0, |sum, partial| sum + partial);
        Ok(())
    }

    fn find_non_integer(
        &self,
        _: &Call,
        values: Span<f64>,
        bound: f64,
        first: SpanMut<u64>,
    ) -> Result<()> {
        let fits = |&x: &f64| x == x.trunc() && (-bound..bound).contains(&x);
        if let Some(at) = values.host().iter().position(|x| !fits(x)) {
            first.into_host()[0] = at as u64;
        }
        Ok(())
    }
}
