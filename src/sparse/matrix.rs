//! A user's matrix: canonical CSR, the facts that a solver asks about, and a fast layout.

use super::assembly::{self, Stage};
use super::input::find_non_finite;
use super::ordering::{self, Numbering};
use super::pattern::Pattern;
use super::shuffle::gather_into;
use super::survey::Survey;
use super::{Asymmetry, Csr, Facts, Finish, Input, Operator, Scratch, blocks, file};
use crate::array::Array;
use crate::device::{Buffer, Call, Span, SpanMut};
use crate::error::{Error, Result};
use crate::formats::ReadLimits;
use crate::{bail, ensure, error};
use std::io::Read;
use std::sync::Arc;

/// A row's start, diagonal entry and maximum.
const BYTES_PER_ROW: usize = size_of::<u32>() + 2 * size_of::<f64>();

/// Everything here is in the internal numbering, which differs from the user's if
/// [`Self::order`] says so.
pub struct Matrix {
    /// Columns ascend within each row, and none repeats.
    pub csr: Csr<f64>,
    pub operator: Operator<f64>,
    /// Zero where a row stores none.
    pub diagonal: Buffer<f64>,
    /// The largest magnitude in each row.
    pub row_maxima: Buffer<f64>,
    pub facts: Facts,
    analysis: Arc<Analysis>,
}

/// All that depends on the pattern alone, and so outlives new values.
struct Analysis {
    pattern: Pattern,
    /// The shape of the values that the user gives: 2 axes if they are a dense matrix.
    data_shape: Vec<usize>,
    /// They lead from the user's values to those of `pattern`.
    stages: Vec<Stage>,
    numbering: Option<Numbering>,
    block_size: usize,
    index_base: usize,
    declared_symmetric: bool,
}

impl Matrix {
    pub fn new(call: &Call, input: Input) -> Result<Self> {
        call.setup(|| {
            let (analysis, data) = Analysis::assemble(call, input)?;
            Self::fill(call, analysis.refine(call)?, data, None)
        })
    }

    /// Later values are those of the whole matrix, by row and then column, as the order in a file
    /// is its writer's affair.
    pub fn from_file(call: &Call, source: &mut dyn Read, limits: &ReadLimits) -> Result<Self> {
        let input = file::read(call, source, limits)?;
        call.setup(|| {
            let (mut analysis, data) = Analysis::assemble(call, input)?;
            let values = analysis.arrange(call, data)?;
            analysis.stages.clear();
            analysis.data_shape = vec![values.len()];
            let data = Array::new(values, analysis.data_shape.clone());
            Self::fill(call, analysis.refine(call)?, data, None)
        })
    }

    /// A matrix with this one's pattern, and new values in the order of the upload.
    pub fn with_values(&self, call: &Call, data: Array) -> Result<Self> {
        let shape = &self.analysis.data_shape;
        let count: usize = shape.iter().product();
        ensure!(
            data.shape() == shape || data.shape() == [count],
            ShapeMismatch,
            "data has shape {:?}, but the matrix takes {count} values: one for each that was \
             uploaded, or after a file, for each entry by row and then column",
            data.shape()
        );
        call.setup(|| Self::fill(call, self.analysis.clone(), data, Some(&self.operator)))
    }

    fn fill(
        call: &Call,
        analysis: Arc<Analysis>,
        data: Array,
        earlier: Option<&Operator<f64>>,
    ) -> Result<Self> {
        let bad_value = find_non_finite(call, data.dense(call)?.span())?;
        let csr = (analysis.pattern.clone()).with_values(analysis.arrange(call, data)?);
        call.checkpoint()?;
        let order = analysis.numbering.as_ref().map(|new| new.order.span());
        let survey = Survey::of(call, &csr, order)?;
        if let Some(place) = survey.first_non_finite(analysis.index_base) {
            return Err(analysis.not_finite(place, bad_value));
        }
        let facts = survey.facts(analysis.index_base, analysis.block_size);
        if let (Some(Asymmetry { row, column, .. }), true) =
            (facts.asymmetry, analysis.declared_symmetric)
        {
            bail!(
                InvalidValue,
                "symmetric is set, but ({row}, {column}) and ({column}, {row}) are both given and \
                 differ: give one triangle, or leave symmetric out"
            );
        }
        call.checkpoint()?;
        let operator = match earlier {
            Some(earlier) => earlier.with_values(call, &csr, facts.exactly_symmetric)?,
            None => Operator::new(call, &csr, facts.exactly_symmetric)?,
        };
        Ok(Self {
            csr,
            operator,
            diagonal: survey.diagonal,
            row_maxima: survey.row_maxima,
            facts,
            analysis,
        })
    }

    /// The user's index of each internal one, if the matrix was renumbered.
    pub fn order(&self) -> Option<Span<'_, u32>> {
        let numbering = self.analysis.numbering.as_ref();
        numbering.map(|numbering| numbering.order.span())
    }

    /// All the device memory that it holds.
    pub fn bytes(&self) -> usize {
        let stages: usize = self.analysis.stages.iter().map(Stage::bytes).sum();
        let numbering = self.order().map_or(0, |order| 2 * order.byte_len());
        let by_row = self.diagonal.byte_len() + self.row_maxima.byte_len();
        self.csr.bytes() + self.operator.bytes_beside_csr() + by_row + stages + numbering
    }

    /// y = A x in the user's numbering, for one vector or several interleaved. It only enqueues.
    pub fn multiply(&self, call: &Call, x: Span<f64>, y: SpanMut<f64>) -> Result<()> {
        let scratch = Scratch::for_one(call, &self.operator)?;
        let Some(Numbering { order, rank }) = &self.analysis.numbering else {
            return self.operator.product(call, &scratch, x, y, Finish::Store);
        };
        let (mut from, mut to) = (call.alloc(x.len())?, call.alloc(y.len())?);
        gather_into(call, x, order.span(), from.span_mut())?;
        (self.operator).product(call, &scratch, from.span(), to.span_mut(), Finish::Store)?;
        gather_into(call, to.span(), rank.span(), y)
    }
}

impl Analysis {
    /// Checks the input, and finds its canonical pattern. Gives the values back untouched.
    fn assemble(call: &Call, input: Input) -> Result<(Self, Array)> {
        let shape = input.check_shapes()?;
        // A few bytes can declare billions of rows: find out now whether they will fit.
        call.budget().reserve((BYTES_PER_ROW * shape[0]) as u64)?;
        let index_base = input.coordinates.as_ref().map_or(0, |c| c.index_base);
        let (mut pattern, stage) = match input.coordinates {
            Some(coordinates) => coordinates.assemble(call)?,
            None => {
                let values = input.data.dense(call)?;
                let (pattern, stage) = assembly::from_dense(call, shape, values.span())?;
                (pattern, Some(stage))
            }
        };
        let mut stages = Vec::from_iter(stage);
        if input.symmetric {
            let (whole, stage) = assembly::mirror(call, &pattern)?;
            pattern = whole;
            stages.push(stage);
        }
        let analysis = Self {
            pattern,
            data_shape: input.data.shape().to_vec(),
            stages,
            numbering: None,
            block_size: 1,
            index_base: index_base as usize,
            declared_symmetric: input.symmetric,
        };
        Ok((analysis, input.data))
    }

    /// Finds the blocks, and renumbers if that pays.
    fn refine(mut self, call: &Call) -> Result<Arc<Self>> {
        call.checkpoint()?;
        self.block_size = blocks::block_size(call, &self.pattern)?;
        self.numbering = ordering::improve(call, &self.pattern, self.block_size)?;
        if let Some(numbering) = &self.numbering {
            let (pattern, stage) = assembly::renumber(call, &self.pattern, numbering.rank.span())?;
            self.pattern = pattern;
            self.stages.push(stage);
        }
        Ok(Arc::new(self))
    }

    fn is_dense(&self) -> bool {
        self.data_shape.len() == 2
    }

    /// The pattern's values from the user's, in memory of their own.
    fn arrange(&self, call: &Call, data: Array) -> Result<Buffer<f64>> {
        let Some((first, later)) = self.stages.split_first() else {
            return data.into_buffer(call);
        };
        let data = data.dense(call)?;
        let values = first.apply(call, data.span())?;
        if self.is_dense() {
            let count = |values| assembly::nonzeros(call, values).map(|found| found.len());
            ensure!(
                count(data.span())? == count(values.span())?,
                InvalidValue,
                "data is not zero everywhere that the dense matrix was, and its pattern is fixed: \
                 upload the matrix again"
            );
        }
        (later.iter()).try_fold(values, |values, stage| stage.apply(call, values.span()))
    }

    fn not_finite(&self, [row, column]: [usize; 2], in_data: Option<usize>) -> Error {
        let cause = match in_data {
            None => "its duplicates overflow when summed".to_owned(),
            Some(_) if self.is_dense() => "every value must be finite".to_owned(),
            Some(at) => {
                format!("every value must be finite, and data[{at}] is the first that isn't")
            }
        };
        error!(
            InvalidValue,
            "the matrix is NaN or infinite at ({row}, {column}): {cause}"
        )
        .with("row", row)
        .with("column", column)
    }
}
