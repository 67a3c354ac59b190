//! Launches `kernels/amg_inverses.cu`.

use super::{Cuda, SpacedRows, WARP};
use crate::amg::source::Source;
use crate::amg::steps::{Dense, FactorPattern, Inverses, longest_plain_row};
use crate::device::{Arg, ByValue, Call, Launch, Span, SpanMut};
use crate::error::Result;
use crate::sparse::{Csr, CsrView};
use bytemuck::{Pod, Zeroable};

const TILE: usize = 32;
const TILE_THREADS: usize = 256;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Factoring {
    a: CsrView,
    lengths: u64,
    columns: u64,
    values: u64,
    threshold: f32,
    longest_plain: u32,
    transposed: u32,
    padding: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Inversion {
    mass: u64,
    scale: u64,
    pivots: u64,
    failed: u64,
    rows: u32,
    stride: u32,
    symmetric: u32,
    padding: u32,
}

impl Inverses for Cuda {
    fn factor(
        &self,
        call: &Call,
        a: &Csr<f32>,
        pattern: FactorPattern,
        transposed: bool,
    ) -> Result<Csr<f32>> {
        let spaced = SpacedRows::new(call, a.rows, pattern.most + 1)?;
        let factoring = ByValue(Factoring {
            a: a.view().0,
            lengths: spaced.lengths.address(),
            columns: spaced.columns.address(),
            values: spaced.values.address(),
            threshold: pattern.threshold,
            longest_plain: longest_plain_row(a),
            transposed: transposed.into(),
            padding: 0,
        });
        let kernel = format!("amg_factor_{}", pattern.most);
        call.launch(&kernel, Launch::new(a.rows.div_ceil(64), 64), &[&factoring])?;
        spaced.pack(call, a.rows)
    }

    fn invert(&self, call: &Call, of: &Source) -> Result<Option<Dense>> {
        let (rows, tiles) = (of.a.rows, of.a.rows.div_ceil(TILE));
        let (stride, scale) = (tiles * TILE, &*of.weights.scale);
        let (mut values, mut next) = (call.zeros(stride * stride)?, call.alloc(stride * stride)?);
        let (pivots, failed) = (call.alloc::<f64>(stride * TILE)?, call.zeros::<u32>(1)?);
        let inversion = ByValue(Inversion {
            mass: of.weights.mass.address(),
            scale: scale.address(),
            pivots: pivots.address(),
            failed: failed.address(),
            rows: rows as u32,
            stride: stride as u32,
            symmetric: of.symmetric.into(),
            padding: 0,
        });
        let args: [&dyn Arg; _] = [&of.a.view(), scale, &(stride as u32), &values];
        call.launch("amg_spread_dense", Launch::each(rows * WARP), &args)?;
        let one_tile = Launch::new(1, TILE_THREADS);
        call.launch("amg_first_pivot", one_tile, &[&inversion, &values])?;
        let launch = Launch::grid([tiles, tiles, 1], TILE_THREADS).early();
        for step in 0..tiles as u32 {
            let args: [&dyn Arg; _] = [&inversion, &step, &values, &next];
            call.launch("amg_eliminate", launch, &args)?;
            std::mem::swap(&mut values, &mut next);
        }
        let sound = call.read_status(failed.span())? == 0;
        Ok(sound.then_some(Dense {
            rows,
            stride,
            values,
        }))
    }

    fn dense_product(&self, call: &Call, a: &Dense, x: Span<f32>, y: SpanMut<f32>) -> Result<()> {
        let (rows, stride, width_log2) =
            (a.rows as u32, a.stride as u32, (x.len() / a.rows).ilog2());
        let args: [&dyn Arg; _] = [&a.values, &rows, &stride, &width_log2, &x, &y];
        call.launch("amg_dense_product", Launch::new(a.rows, 128).early(), &args)
    }
}
