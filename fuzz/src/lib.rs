//! What must hold for any input: no panic, no leak, and a result that agrees with itself.

use residuum::budget::Budget;
use residuum::error::{Code, Result};
use residuum::formats::{ArrayStream, Form, MatrixSink, ReadLimits, read_matrix};
use std::io::Read;

/// Runs a reader under small limits. `None` is a refusal.
pub fn within_limits<T>(read: impl FnOnce(&ReadLimits) -> Result<T>) -> Option<T> {
    let memory = Budget::new("the host", 16 << 20);
    let outcome = read(&ReadLimits {
        memory: memory.clone(),
        inflated_bytes: 1 << 20,
        pace: None,
    });
    assert_eq!(memory.used(), 0, "a reservation leaked");
    outcome
        .inspect_err(|error| {
            assert_ne!(error.code, Code::Internal, "{error}");
            assert!(error.detail.len() < 2000, "{error}");
            assert!(!error.detail.contains(char::is_control), "{error:?}");
        })
        .ok()
}

/// The elements, which must be as many as the shape says.
pub fn elements(mut array: ArrayStream) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    array.data.read_to_end(&mut bytes)?;
    let expected = array.len() * array.dtype.size();
    array.finish()?;
    assert_eq!(bytes.len(), expected);
    Ok(bytes)
}

pub fn check_matrix(mut file: &[u8]) {
    let Some(matrix) = within_limits(|limits| read_matrix(&mut file, limits, &mut Vectors)) else {
        return;
    };
    let ([rows, cols], entries) = (matrix.shape, matrix.data.len());
    let (found, expected) = match matrix.form {
        Form::Csr { indptr, indices } => ([indptr.len(), indices.len()], [rows + 1, entries]),
        Form::Csc { indptr, indices } => ([indptr.len(), indices.len()], [cols + 1, entries]),
        Form::Coo { row, col } => ([row.len(), col.len()], [entries; 2]),
    };
    assert_eq!(found, expected);
}

struct Vectors;

fn take<T: bytemuck::Pod>(len: usize, source: &mut dyn Read) -> Result<Vec<T>> {
    let (mut bytes, wanted) = (Vec::new(), len * size_of::<T>());
    source.take(wanted as u64).read_to_end(&mut bytes)?;
    assert_eq!(bytes.len(), wanted, "a short stream must be an error");
    Ok(bytemuck::pod_collect_to_vec(&bytes))
}

impl MatrixSink for Vectors {
    type Indices = Vec<i32>;
    type Values = Vec<f64>;

    fn indices(&mut self, _: &str, len: usize, bytes: &mut dyn Read) -> Result<Vec<i32>> {
        take(len, bytes)
    }

    fn values(&mut self, _: &str, len: usize, bytes: &mut dyn Read) -> Result<Vec<f64>> {
        take(len, bytes)
    }

    fn fetch(&mut self, indices: &Vec<i32>) -> Result<Vec<i32>> {
        Ok(indices.clone())
    }
}
