//! The steps of `kernels/spline_smooth.cu`.

use super::{Equations, Faults, Given, RANK, Steps, Tables};
use crate::array::Dense;
use crate::device::{Arg, Buffer, ByValue, Call, Launch, SpanMut};
use crate::error::Result;
use crate::spline::Outside;
use crate::spline::axis::Gauss;
use std::ops::Range;

const WARP: usize = 32;
const MOST_THREADS: usize = 256;

pub(super) struct Cuda;

impl Steps for Cuda {
    fn products_a_slice(&self) -> usize {
        1 << 31
    }

    fn locate(&self, call: &Call, given: &Given, cells: SpanMut<u64>) -> Result<Faults> {
        let faults = call.zeros(1)?;
        let args: [&dyn Arg; _] = [
            &ByValue(given.lattice.for_kernel(Outside::Error)),
            &ByValue(given.points.for_kernel()),
            &given.weights.as_ref().map(Dense::span),
            &given.values.span(),
            &given.mesh.components,
            &cells,
            &faults,
        ];
        call.launch("spline_locate_samples", Launch::each(cells.len()), &args)?;
        call.read_status(faults.span())
    }

    fn tabulate(
        &self,
        call: &Call,
        given: &Given,
        cells: &Buffer<u64>,
        gauss: Gauss,
        tables: &mut Tables,
    ) -> Result<()> {
        let axes = ByValue(given.lattice.for_kernel(Outside::Error));
        let args: [&dyn Arg; _] = [
            &axes,
            &ByValue(given.points.for_kernel()),
            &given.weights.as_ref().map(Dense::span),
            cells,
            &tables.order,
            &(tables.starts.len() - 1),
            &tables.samples,
            &tables.starts,
        ];
        let launch = Launch::each(cells.len().max(tables.starts.len()));
        call.launch("spline_tabulate_samples", launch, &args)?;
        let sides = (0u32..).zip(&given.mesh.sides[RANK - given.lattice.axes.len()..]);
        for (a, &side) in sides.filter(|(_, side)| side.first_products >= 0) {
            call.launch(
                "spline_integrate_products",
                Launch::each(side.length as usize),
                &[&axes, &a, &ByValue(side), &ByValue(gauss), &tables.products],
            )?;
        }
        Ok(())
    }

    fn assemble(
        &self,
        call: &Call,
        (given, tables): (&Given, &Tables),
        rows: Range<usize>,
        equations: &mut Equations,
    ) -> Result<()> {
        let (mesh, first_row) = (ByValue(given.mesh), rows.start as u32);
        let in_a_cell = given.points.count / (tables.starts.len() - 1);
        let stencil = given.mesh.stencil_len().next_power_of_two();
        let lanes = ((in_a_cell / 4).next_power_of_two()).min(WARP.min(MOST_THREADS / stencil));
        let args: [&dyn Arg; _] = [
            &mesh,
            &first_row,
            &(lanes as u32),
            &tables.samples,
            &tables.starts,
            &tables.products,
            &equations.indptr,
            &equations.indices,
            &equations.data,
        ];
        let launch = Launch::new(rows.len(), WARP.max(stencil * lanes));
        call.launch("spline_normal_matrix", launch, &args)?;
        let args: [&dyn Arg; _] = [
            &mesh,
            &first_row,
            &tables.samples,
            &tables.starts,
            &tables.order,
            &given.values.span(),
            &equations.sides,
        ];
        let launch = Launch::grid([rows.len(), given.mesh.components, 1], WARP);
        call.launch("spline_normal_sides", launch, &args)
    }
}
