//! Evaluation from npy to npy, a chunk at a time.
//!
//! The device works on one chunk while the next arrives, and holds no other. The results wait on
//! the host until the request has ended, since most clients read nothing before that.

use crate::array::Array;
use crate::device::{Call, Download, Reason};
use crate::ensure;
use crate::error::Result;
use crate::formats::{ArrayStream, npy, read_array};
use crate::ops::{Commas, File, Scope, Uses};
use crate::session::{Kind, Name};
use crate::spline::{Evaluation, Outside, Points, Query, Spline};
use serde::Deserialize;
use serde_json::json;
use std::io::Read;
use utoipa::IntoParams;

/// The most that a chunk's points and results take together.
const CHUNK_BYTES: u64 = 4 << 20;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct EvaluateQuery {
    /// The orders of each derivative, end to end: on two axes, `0,0,1,0` is a value and a slope.
    #[param(value_type = Option<String>)]
    derivatives: Option<Commas<u32>>,
    /// `error` by default.
    outside: Option<Outside>,
}

impl EvaluateQuery {
    pub fn evaluate(&self, scope: &mut Scope, name: &Name, body: &mut dyn Read) -> Result<File> {
        scope.acquire(Uses::default().entry(name))?;
        let spline = scope.resident::<Spline>(name, Kind::Spline)?;
        scope.release()?;
        let (call, rank) = (scope.call, spline.rank());
        let derivatives: Option<Vec<_>> = (self.derivatives.as_ref())
            .map(|Commas(orders)| orders.chunks(rank).map(<[_]>::to_vec).collect());
        let outside = self.outside.unwrap_or_default();
        let query = Query::new(&spline, derivatives.as_deref(), outside)?;
        let stream = read_array(body, &scope.read_limits())?;
        let batch = Points::batch_shape(&stream.shape, rank)?.to_vec();
        let (shape, count) = (query.result_shape(&batch)?, batch.iter().product());
        let answer_bytes = query.answer_len() * spline.dtype().size();
        // Results that the host could not hold are refused before any work.
        drop(call.reserve_host(count * answer_bytes)?);

        let mut evaluation = Evaluation::new(call, &spline, &query)?;
        let mut download = Download::new(call);
        let mut evaluate = |points: Points| {
            download.append(evaluation.at(&points)?.bytes(), "values", Reason::Inline)
        };
        if stream.fortran_order && batch.len() > 1 {
            let points = scope.receive(stream, "points", Reason::Inline)?;
            evaluate(Points::from_rows(call, points, rank)?)?;
        } else {
            // Integer coordinates get a copy as f64.
            let point_bytes =
                rank * (stream.dtype.size() + 8 * usize::from(!stream.dtype.is_float()));
            let room = CHUNK_BYTES.min(call.budget().available() / 2) as usize;
            let at_once = (room / (point_bytes + answer_bytes)).max(1);
            for_each_chunk(call, stream, [count, rank], at_once, evaluate)?;
        }
        let points_outside = evaluation.finish(&batch)?;
        let mut pieces = download.finish()?;
        pieces.insert(0, npy::header(spline.dtype(), &shape, false).into());
        let result = Some(json!({"points_outside": points_outside}));
        Ok(File { pieces, result })
    }
}

fn for_each_chunk(
    call: &Call,
    mut stream: ArrayStream,
    [count, rank]: [usize; 2],
    at_once: usize,
    mut visit: impl FnMut(Points) -> Result<()>,
) -> Result<()> {
    let (dtype, size) = (stream.dtype, stream.dtype.size());
    // In Fortran's order a point is whole only once its last coordinate has come.
    let early_columns = if stream.fortran_order { rank - 1 } else { 0 };
    let early_bytes = early_columns * count * size;
    let (_reservation, mut early) = (call.reserve_host(early_bytes)?, Vec::new());
    early.reserve_exact(early_bytes);
    let read = (stream.data.by_ref().take(early_bytes as u64)).read_to_end(&mut early)?;
    ensure!(
        read == early_bytes,
        BadFile,
        "the file ends early: send all of it"
    );
    let upload = |source: &mut dyn Read, shape: Vec<usize>| {
        let mut buffer = call.alloc(shape.iter().product::<usize>() * size)?;
        call.upload_from(buffer.span_mut(), source, "points", Reason::Inline)?;
        Ok(Array::from_bytes(buffer, dtype, shape))
    };
    for start in (0..count).step_by(at_once) {
        let length = at_once.min(count - start);
        if early_columns == 0 {
            let rows = upload(&mut stream.data, vec![length, rank])?;
            visit(Points::from_rows(call, rows, rank)?)?;
        } else {
            let column = |axis: usize| match axis < early_columns {
                true => upload(&mut &early[(axis * count + start) * size..], vec![length]),
                false => upload(&mut stream.data, vec![length]),
            };
            let columns = (0..rank).map(column).collect::<Result<_>>()?;
            visit(Points::from_columns(call, columns, rank)?)?;
        }
    }
    stream.finish()
}
