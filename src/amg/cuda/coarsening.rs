//! Launches `kernels/amg_coarsening.cu`.

use super::{Cuda, SLOT_BYTES, SpacedRows, summing_warps, teams};
use crate::amg::source::{Components, Source};
use crate::amg::steps::{Coarsening, Interpolation, SPLITTING_ROUNDS, WEIGHTS, longest_plain_row};
use crate::array::exclusive_scan;
use crate::device::{Arg, ByValue, Call};
use crate::error::Result;
use crate::sparse::{Csr, CsrView};
use bytemuck::{Pod, Zeroable};

/// For the coarse points from which one point might interpolate.
const CANDIDATE_SLOTS: usize = 256;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Graph {
    a: CsrView,
    links: u64,
    states: u64,
    components: u64,
    cycle: u32,
    lanes_log2: u32,
}

impl Coarsening for Cuda {
    fn interpolation(
        &self,
        call: &Call,
        of: &Source,
        most: usize,
    ) -> Result<Option<Interpolation>> {
        let (a, rows) = (&of.a, of.a.rows);
        let (links, states) = (call.alloc::<u8>(a.entries())?, call.zeros::<u32>(rows)?);
        let (components, cycle) = match &of.components {
            Components::Cyclic(count) => (0, *count as u32),
            Components::Listed(list) => (list.address(), 1),
        };
        let graph_for = |share| {
            let (launch, lanes_log2) = teams(call, a, share);
            let graph = Graph {
                a: a.view().0,
                links: links.address(),
                states: states.address(),
                components,
                cycle,
                lanes_log2,
            };
            (launch, ByValue(graph))
        };
        let (launch, graph) = graph_for(4);
        let args: [&dyn Arg; _] = [&graph, &*of.weights.scale, &longest_plain_row(a)];
        call.launch("amg_find_strong", launch, &args)?;
        let beaten = call.zeros::<u8>(rows)?;
        for round in 1..=u32::from(SPLITTING_ROUNDS) {
            // Later rounds spend their time on passing over the decided rows.
            let (launch, graph) = graph_for(4 << (round - 1));
            call.launch("amg_contest", launch.early(), &[&graph, &beaten, &round])?;
            call.launch("amg_decide", launch.early(), &[&graph, &beaten, &round])?;
        }

        let (mut starts, mut numbers) = (call.alloc(rows + 1)?, call.alloc(rows + 1)?);
        let onward = call.alloc::<f64>(rows)?;
        let args: [&dyn Arg; _] = [&graph, &starts, &numbers, &onward];
        call.launch("amg_count_direct", launch, &args)?;
        let entries = exclusive_scan(call, starts.span_mut())?;
        let coarse_rows = exclusive_scan(call, numbers.span_mut())?;
        let entries = call.read_status(entries.span())? as usize;
        let coarse_rows = call.read_status(coarse_rows.span())? as usize;
        if coarse_rows == 0 || coarse_rows > most {
            return Ok(None);
        }
        call.checkpoint()?;
        let (columns, shares) = (call.alloc(entries)?, call.alloc::<f32>(entries)?);
        let components = (of.components.are_several())
            .then(|| call.alloc::<u8>(coarse_rows))
            .transpose()?;
        let args: [&dyn Arg; _] = [
            &graph,
            &starts,
            &numbers,
            &onward,
            &columns,
            &shares,
            &components,
        ];
        call.launch("amg_fill_direct", launch, &args)?;
        let direct = Csr::new(rows, coarse_rows, starts, columns, shares);

        let spaced = SpacedRows::new(call, rows, WEIGHTS)?;
        let (launch, rows_per_warp) = summing_warps(call, rows, CANDIDATE_SLOTS * SLOT_BYTES);
        let args: [&dyn Arg; _] = [
            &graph,
            &direct.view(),
            &onward,
            &rows_per_warp,
            &(CANDIDATE_SLOTS as u32),
            &spaced.lengths,
            &spaced.columns,
            &spaced.values,
        ];
        call.launch("amg_interpolate", launch, &args)?;
        drop((direct, onward, numbers));
        Ok(Some(Interpolation {
            weights: spaced.pack(call, coarse_rows)?,
            components,
        }))
    }
}
