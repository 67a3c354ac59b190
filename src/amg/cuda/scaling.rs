//! Launches `kernels/amg_scaling.cu`.

use super::{Cuda, card_threads, teams};
use crate::amg::drift::{Drift, NEGLIGIBLE_EXCESS, Profile};
use crate::amg::source::Source;
use crate::amg::steps::{
    DiagonalRange, Mass, Scaling, Survey, Weights, enough_tight_entries, longest_plain_row,
};
use crate::device::{Arg, Buffer, ByValue, Call, Launch, Span};
use crate::error::Result;
use crate::sparse::{Csr, CsrView, Matrix};
use bytemuck::Zeroable;
use std::sync::Arc;

impl Scaling for Cuda {
    fn diagonal_range(&self, call: &Call, matrix: &Matrix) -> Result<DiagonalRange> {
        let (rows, bits) = (matrix.csr.rows, call.zeros::<[u64; 3]>(1)?);
        let args: [&dyn Arg; _] = [&matrix.diagonal, &matrix.row_maxima, &rows, &bits];
        call.launch("amg_diagonal_range", striding(call, rows), &args)?;
        let [greatest, complement_of_least, has_gap] = call.read_status(bits.span())?;
        Ok(DiagonalRange {
            least: f64::from_bits(!complement_of_least),
            greatest: f64::from_bits(greatest),
            has_gap: has_gap != 0,
        })
    }

    fn negated(&self, call: &Call, values: Span<f64>) -> Result<Buffer<f64>> {
        let (count, negated) = (values.len(), call.alloc(values.len())?);
        let args: [&dyn Arg; _] = [&values, &count, &negated];
        call.launch("amg_negate", Launch::each(count), &args)?;
        Ok(negated)
    }

    fn weigh(&self, call: &Call, a: &Csr<f64>, mass: Mass) -> Result<Weights> {
        let (r, (launch, lanes), finer, stand_in) = match mass {
            Mass::Diagonal(stand_in) => {
                let threads = (Launch::each(a.rows), 0);
                (ByValue(CsrView::zeroed()), threads, None, stand_in)
            }
            Mass::Restricted(r, finer) => (r.view(), teams(call, r, 8), Some(finer), 0.0),
        };
        let (mass, scale) = (call.alloc(a.rows)?, call.alloc(a.rows)?);
        let args: [&dyn Arg; _] = [&a.view(), &r, &lanes, &finer, &stand_in, &mass, &scale];
        call.launch("amg_weigh", launch, &args)?;
        let scale = Arc::new(scale);
        Ok(Weights { mass, scale })
    }

    fn scaled_matrix(
        &self,
        call: &Call,
        a: &Csr<f64>,
        scale: Span<f64>,
        factor: f64,
    ) -> Result<(Csr<f32>, Survey)> {
        let (values, survey) = (call.alloc(a.entries())?, call.zeros(1)?);
        let ((launch, lanes), enough) = (teams(call, a, 4), enough_tight_entries(a.rows));
        let view = a.view();
        let args: [&dyn Arg; _] = [&view, &lanes, &scale, &factor, &enough, &values, &survey];
        call.launch("amg_scale_matrix", launch, &args)?;
        Ok((a.with_values(values), call.read_status(survey.span())?))
    }

    fn scaled_transfer(
        &self,
        call: &Call,
        transfer: &Csr<f32>,
        rows: Span<f64>,
        cols: Span<f64>,
    ) -> Result<Csr<f32>> {
        let (values, (launch, lanes)) = (call.alloc(transfer.entries())?, teams(call, transfer, 4));
        let args: [&dyn Arg; _] = [&transfer.view(), &lanes, &rows, &cols, &values];
        call.launch("amg_scale_transfer", launch, &args)?;
        Ok(transfer.with_values(values))
    }

    fn profile(&self, call: &Call, of: &Source) -> Result<Buffer<Profile>> {
        let (profiles, (launch, lanes)) = (call.alloc(of.a.rows)?, teams(call, &of.a, 8));
        let args: [&dyn Arg; _] = [
            &of.a.view(),
            &lanes,
            &longest_plain_row(&of.a),
            &of.weights.mass,
            &(NEGLIGIBLE_EXCESS / of.a.rows as f64),
            &profiles,
        ];
        call.launch("amg_profile", launch, &args)?;
        Ok(profiles)
    }

    fn drift(&self, call: &Call, from: Span<Profile>, to: Span<Profile>) -> Result<Drift> {
        let (rows, drift) = (from.len(), call.zeros(1)?);
        let args: [&dyn Arg; _] = [&from, &to, &rows, &drift];
        call.launch("amg_drift", striding(call, rows), &args)?;
        call.read_status(drift.span())
    }
}

fn striding(call: &Call, items: usize) -> Launch {
    Launch::each(items.div_ceil(4).min(2 * card_threads(call)))
}
