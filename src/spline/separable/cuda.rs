//! The steps of `kernels/spline_separable.cu`.

use super::{Contraction, GridAxis, GridTally, Interval, Stencils, Steps};
use crate::array::Array;
use crate::device::{ByValue, Call, Launch, Span, SpanMut};
use crate::error::Result;
use crate::spline::{Outside, Spline};
use bytemuck::Zeroable;

/// As in the kernel.
const SLABS: usize = 8;

impl Stencils {
    fn for_kernel(&self) -> ByValue<[u64; 4]> {
        let (count, width) = (self.count() as u64, self.width as u64);
        ByValue([self.firsts.address(), self.weights.address(), count, width])
    }
}

pub(super) struct Cuda;

impl Steps for Cuda {
    fn grid_stencils(
        &self,
        call: &Call,
        (spline, along, outside): (&Spline, GridAxis, Outside),
        coordinates: Span<f64>,
        stencils: &mut Stencils,
        tally: Option<SpanMut<GridTally>>,
    ) -> Result<()> {
        let (axes, along) = (ByValue(spline.lattice.for_kernel(outside)), ByValue(along));
        call.launch(
            "spline_grid_stencils",
            Launch::each(stencils.count()),
            &[&axes, &along, &coordinates, &stencils.for_kernel(), &tally],
        )
    }

    fn sum_stencils(
        &self,
        call: &Call,
        (spline, axis): (&Spline, usize),
        over: Option<Interval>,
        length: usize,
        stencils: &mut Stencils,
    ) -> Result<()> {
        call.launch(
            "spline_sum_stencils",
            Launch::each(stencils.weights.len()),
            &[
                &ByValue(spline.lattice.for_kernel(Outside::Error)),
                &(axis as u32),
                &ByValue(over.unwrap_or(Interval::zeroed())),
                &u32::from(over.is_some()),
                &length,
                &stencils.for_kernel(),
            ],
        )
    }

    fn contract(
        &self,
        call: &Call,
        (spline, axis, shape): (&Spline, usize, Contraction),
        stencils: &Stencils,
        source: &Array,
        target: SpanMut<u8>,
    ) -> Result<()> {
        call.launch(
            &format!("spline_contract_{}", source.dtype()),
            Launch::each(shape.outer.div_ceil(SLABS) * stencils.count() * shape.inner),
            &[
                &ByValue(shape),
                &ByValue(spline.lattice.axes[axis]),
                &stencils.for_kernel(),
                &source.bytes(),
                &target,
            ],
        )
    }
}
