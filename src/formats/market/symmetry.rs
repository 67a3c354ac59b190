//! Completes a matrix of which the file holds one triangle, or both.

use super::Value;
use super::header::Symmetry;
use crate::error::Result;
use crate::formats::ReadLimits;
use crate::formats::matrix::Entries;
use crate::formats::reserved::Reserved;
use crate::{ensure, error};
use rayon::prelude::*;

/// The element across the diagonal from one with this value.
pub fn mirrored<T: Value>(value: T, symmetry: Symmetry) -> Result<T> {
    match symmetry {
        Symmetry::Skew => value.negated().ok_or_else(|| {
            error!(
                BadFile,
                "{value} has no negative among 64-bit integers: declare the field `real`"
            )
        }),
        _ => Ok(value),
    }
}

pub fn complete<T: Value>(
    runs: &mut Vec<Entries<T>>,
    symmetry: Symmetry,
    limits: &ReadLimits,
) -> Result<()> {
    if symmetry == Symmetry::General {
        return Ok(());
    }
    let count_sides = |run: &Entries<T>| {
        let positions = run.rows.iter().zip(run.cols.iter());
        positions.fold((0, 0), |(below, above), (row, col)| {
            (
                below + usize::from(row > col),
                above + usize::from(row < col),
            )
        })
    };
    let sides: Vec<_> = runs.par_iter().map(count_sides).collect();
    if sides.iter().any(|side| side.0 > 0) && sides.iter().any(|side| side.1 > 0) {
        *runs = vec![merge_triangles(runs, symmetry, limits)?];
        return Ok(());
    }
    let room = |(below, above): &(usize, usize)| Entries::with_capacity(below + above, limits);
    let mut mirrors = sides.iter().map(room).collect::<Result<Vec<_>>>()?;
    mirrors
        .par_iter_mut()
        .zip(&*runs)
        .try_for_each(|(mirror, run)| {
            let mut off_diagonal = run.iter().filter(|(row, col, _)| row != col);
            off_diagonal
                .try_for_each(|(row, col, value)| mirror.push(col, row, mirrored(value, symmetry)?))
        })?;
    runs.append(&mut mirrors);
    Ok(())
}

/// With entries on both sides, a pair that is given twice must agree, and counts once.
fn merge_triangles<T: Value>(
    runs: &[Entries<T>],
    symmetry: Symmetry,
    limits: &ReadLimits,
) -> Result<Entries<T>> {
    let len = runs.iter().map(|run| run.values.len()).sum();
    // A pair's position in the lower triangle, then where the entry is: a total order.
    let mut order = Reserved::<[u32; 4]>::with_capacity(len, limits)?;
    for (run, entries) in runs.iter().enumerate() {
        for (at, (row, col, _)) in entries.iter().enumerate() {
            order.push([
                row.max(col) as u32,
                row.min(col) as u32,
                run as u32,
                at as u32,
            ])?;
        }
    }
    order.par_sort_unstable();

    let mut merged = Entries::with_capacity(len, limits)?;
    for pair in order.chunk_by(|a, b| a[..2] == b[..2]) {
        let (row, col) = (pair[0][0] as i32, pair[0][1] as i32);
        let mut sums: [Option<T>; 2] = [None, None];
        for &[_, _, run, at] in pair {
            let (run, at) = (&runs[run as usize], at as usize);
            let sum = &mut sums[usize::from(run.rows[at] != row)];
            *sum = Some(sum.map_or(Ok(run.values[at]), |sum| sum.plus(run.values[at]))?);
        }
        let lower = match sums {
            [Some(lower), Some(upper)] => {
                ensure!(
                    lower == mirrored(upper, symmetry)?,
                    BadFile,
                    "entry ({0}, {1}) is {lower:?} and entry ({1}, {0}) is {upper:?}, against the symmetry in the banner: \
                     write one triangle, or declare the matrix `general`",
                    row + 1,
                    col + 1
                );
                lower
            }
            [lower, upper] => {
                lower.map_or_else(|| mirrored(upper.unwrap_or_default(), symmetry), Ok)?
            }
        };
        merged.push(row, col, lower)?;
        if row != col {
            merged.push(col, row, mirrored(lower, symmetry)?)?;
        }
    }
    Ok(merged)
}
