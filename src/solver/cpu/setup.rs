//! The simple preconditioners' numbers on the CPU.

use crate::solver::steps::{Blocks, Inversion, LARGEST_BLOCK, empty_row_size};
use crate::sparse::Matrix;
use rayon::prelude::*;

pub fn row_size(matrix: &Matrix, i: usize) -> f64 {
    let maximum = matrix.row_maxima.host()[i];
    if maximum != 0.0 {
        maximum
    } else {
        empty_row_size(matrix)
    }
}

pub fn inverse_at(matrix: &Matrix, inversion: Inversion, i: usize) -> f64 {
    let (entry, maximum) = (matrix.diagonal.host()[i], row_size(matrix, i));
    let size = match entry != 0.0 {
        true => entry.abs().max(inversion.least_share * maximum),
        false => maximum,
    };
    if inversion.keeps_sign && entry < 0.0 {
        -1.0 / size
    } else {
        1.0 / size
    }
}

pub fn invert_blocks(matrix: &Matrix, inversion: Inversion, sign: f64, out: Blocks) {
    let (side, values) = (out.side, out.values.into_host());
    let (last, starts) = out
        .starts
        .into_host()
        .split_last_mut()
        .expect("there is an end");
    *last = values.len() as u32;
    let entries = (out.columns.into_host().par_chunks_mut(side * side))
        .zip(values.par_chunks_mut(side * side));
    let blocks = starts.par_chunks_mut(side).zip(entries).enumerate();
    blocks
        .with_min_len(256)
        .for_each(|(block, (starts, (columns, values)))| {
            let (first, size) = (block * side, starts.len());
            let inverse = invert_block(matrix, inversion, sign, first, size);
            for (i, start) in starts.iter_mut().enumerate() {
                *start = (first * side + i * size) as u32;
                for j in 0..size {
                    columns[i * size + j] = (first + j) as u32;
                    values[i * size + j] = match &inverse {
                        Some(inverse) => inverse[i][j],
                        None if i == j => inverse_at(matrix, inversion, first + i),
                        None => 0.0,
                    };
                }
            }
        });
}

/// Gauss-Jordan steps with no exchanges, which a definite block does not need.
fn invert_block(
    matrix: &Matrix,
    inversion: Inversion,
    sign: f64,
    first: usize,
    size: usize,
) -> Option<[[f64; LARGEST_BLOCK]; LARGEST_BLOCK]> {
    let mut block = [[0.0; LARGEST_BLOCK]; LARGEST_BLOCK];
    for (i, row) in block[..size].iter_mut().enumerate() {
        let (columns, values) = matrix.csr.row(first + i);
        for (&j, value) in columns.iter().zip(values) {
            if let Some(entry) = row[..size].get_mut((j as usize).wrapping_sub(first)) {
                *entry = sign * value;
            }
        }
    }
    for k in 0..size {
        let pivot = std::mem::replace(&mut block[k][k], 1.0);
        (pivot * inverse_at(matrix, inversion, first + k) > 1e-8).then_some(())?;
        let pivot_row = block[k].map(|entry| entry / pivot);
        for row in &mut block[..size] {
            let multiple = std::mem::take(&mut row[k]);
            row.iter_mut()
                .zip(pivot_row)
                .for_each(|(entry, above)| *entry -= multiple * above);
        }
        block[k] = pivot_row;
    }
    Some(block)
}

pub fn noise_at(index: usize) -> f64 {
    let mut bits = (index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits as i64 as f64 / 2f64.powi(63)
}
