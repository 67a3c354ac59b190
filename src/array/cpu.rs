//! The element-wise steps on the CPU. They use pointers, since calls that run at once may hold
//! windows whose elements interleave.

use super::steps::{Pass, Place, Steps, Walk};
use crate::device::{Call, Span, SpanMut};
use crate::dtype::Element;
use crate::error::Result;
use crate::with_element;
use rayon::prelude::*;
use std::ops::Range;

/// What one thread takes at a time.
const TASK: usize = 1 << 15;
/// What is converted to f64 at a time, on the stack.
const STRIP: usize = 256;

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

    /// # Safety
    /// The place covers `values.len()` elements from `start`, or is a scalar.
    unsafe fn load(self, start: usize, values: &mut [f64]) {
        if self.address == 0 {
            return values.fill(self.constant);
        }
        // SAFETY: the caller's promise.
        with_element!(self.dtype(), T => unsafe {
            if self.step == 0 {
                return values.fill(self.pointer::<T>(0).read().as_f64());
            }
            let stored = std::slice::from_raw_parts(self.pointer::<T>(start), values.len());
            values.iter_mut().zip(stored).for_each(|(value, x)| *value = x.as_f64());
        })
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
unsafe fn combine_strip(target: Place, pass: &Pass, strip: Range<usize>) {
    let mut space = [[0.0; STRIP]; 3];
    let [sum, term, factor] = space.each_mut().map(|values| &mut values[..strip.len()]);
    // SAFETY: the caller's promise. All operands are copied out before the target is borrowed.
    unsafe {
        pass.offset.load(strip.start, sum);
        for [array, scale, over] in &pass.terms[..pass.term_count] {
            array.load(strip.start, term);
            scale.load(strip.start, factor);
            term.iter_mut().zip(&*factor).for_each(|(x, by)| *x *= by);
            if over.address != 0 || over.constant != 1.0 {
                over.load(strip.start, factor);
                term.iter_mut().zip(&*factor).for_each(|(x, by)| *x /= by);
            }
            sum.iter_mut().zip(&*term).for_each(|(sum, x)| *sum += x);
        }
        with_element!(target.dtype(), T => {
            let stored = target.elements_mut::<T>(strip).iter_mut();
            stored.zip(&*sum).for_each(|(x, &sum)| *x = T::from_f64(sum));
        })
    }
}

/// # Safety
/// Both places cover `strip`.
unsafe fn dot_strip([x, y]: [Place; 2], strip: Range<usize>) -> f64 {
    let (mut xs, mut ys, mut lanes) = ([0.0; STRIP], [0.0; STRIP], [0.0; 8]);
    // SAFETY: the caller's promise.
    unsafe {
        x.load(strip.start, &mut xs[..strip.len()]);
        y.load(strip.start, &mut ys[..strip.len()]);
    }
    for (xs, ys) in xs.as_chunks::<8>().0.iter().zip(ys.as_chunks::<8>().0) {
        (0..8).for_each(|lane| lanes[lane] += xs[lane] * ys[lane]);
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
        tasks(count).for_each(|task| {
            // SAFETY: the caller's promise, and strips are apart.
            pieces(task, STRIP).for_each(|strip| unsafe { combine_strip(target, pass, strip) })
        });
        Ok(())
    }

    unsafe fn dot(&self, _: &Call, of: [Place; 2], count: usize, sum: SpanMut<f64>) -> Result<()> {
        // SAFETY: the caller's promise.
        let of_strip = |strip| unsafe { dot_strip(of, strip) };
        let of_task = |task| pieces(task, STRIP).map(of_strip).sum();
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
