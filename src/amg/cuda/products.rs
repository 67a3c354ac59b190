//! Launches `kernels/amg_products.cu`.

use super::{Cuda, SLOT_BYTES, card_threads, gpu, mean_length, summing_warps, teams};
use crate::amg::steps::{Extent, Products, RowPlan};
use crate::array::exclusive_scan;
use crate::device::{Arg, ByValue, Call, Launch};
use crate::error::Result;
use crate::sparse::{Csr, CsrView};
use bytemuck::{Pod, Zeroable};
use std::sync::Arc;

const LEAST_SLOTS: usize = 128;
const MOST_RESTRICTED_SLOTS: usize = 512;
const MOST_COARSE_SLOTS: usize = 8192;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Galerkin {
    r: CsrView,
    a: CsrView,
    p: CsrView,
    rows_per_warp: u32,
    restricted_slots: u32,
    coarse_slots: u32,
    longest_done: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Census {
    entries: u64,
    longest: u32,
    /// The largest table that some row has overflowed.
    overflows: u32,
}

impl Products for Cuda {
    fn transpose(&self, call: &Call, a: &Csr<f32>) -> Result<Option<Csr<f32>>> {
        let entries = a.entries();
        let (mut starts, too_long) = (call.zeros(a.cols + 1)?, call.zeros::<u32>(1)?);
        // The tickets lie where the result's columns will.
        let (columns, values) = (call.alloc(entries)?, call.alloc(entries)?);
        let args: [&dyn Arg; _] = [&*a.columns, &entries, &starts, &columns, &too_long];
        call.launch("amg_count_columns", Launch::each(entries), &args)?;
        exclusive_scan(call, starts.span_mut())?;
        let (unordered, (launch, lanes)) = (call.alloc::<u32>(entries)?, teams(call, a, 1));
        let args: [&dyn Arg; _] = [&a.view(), &lanes, &starts, &columns, &unordered];
        call.launch("amg_gather_columns", launch, &args)?;
        if call.read_status(too_long.span())? != 0 {
            return Ok(None);
        }
        let args: [&dyn Arg; _] = [&a.view(), &lanes, &starts, &unordered, &columns, &values];
        call.launch("amg_order_columns", launch, &args)?;
        Ok(Some(Csr::new(a.cols, a.rows, starts, columns, values)))
    }

    fn galerkin(
        &self,
        call: &Call,
        r: &Csr<f32>,
        a: &Csr<f64>,
        p: &Csr<f32>,
        extent: Extent,
    ) -> Result<Option<(Csr<f64>, RowPlan)>> {
        let product = Triple { call, r, a, p };
        let plan = match extent {
            Extent::Known(plan) => Some(plan.clone()),
            Extent::AtMost(entries) => product.count(entries)?,
        };
        plan.map(|plan| Ok((product.fill(&plan)?, plan)))
            .transpose()
    }
}

struct Triple<'a> {
    call: &'a Call,
    r: &'a Csr<f32>,
    a: &'a Csr<f64>,
    p: &'a Csr<f32>,
}

impl Triple<'_> {
    /// Tries a table that holds most rows, and then larger ones on the rows that overflowed.
    fn count(&self, most_entries: usize) -> Result<Option<RowPlan>> {
        let call = self.call;
        let (mut starts, census) = (call.zeros(self.r.rows + 1)?, call.zeros::<Census>(1)?);
        let room = gpu(call).shared_bytes_per_block / SLOT_BYTES - MOST_RESTRICTED_SLOTS;
        let most_slots = MOST_COARSE_SLOTS.min(1 << room.ilog2());
        let guess = (12 * mean_length(self.a)).next_power_of_two();
        let (mut slots, mut longest_done) = (guess.clamp(2 * LEAST_SLOTS, 2048), 0);
        let counted = loop {
            let (launch, galerkin) = self.launch(slots, longest_done, size_of::<u32>());
            call.launch("amg_count_galerkin", launch, &[&galerkin, &starts, &census])?;
            let counted = call.read_status(census.span())?;
            call.checkpoint()?;
            let overflowed = counted.overflows as usize == slots;
            if counted.entries > most_entries as u64 || (overflowed && slots == most_slots) {
                return Ok(None);
            }
            if !overflowed {
                break counted;
            }
            (longest_done, slots) = (capacity(slots), most_slots.min(4 * slots));
        };
        exclusive_scan(call, starts.span_mut())?;
        Ok(Some(RowPlan {
            starts: Arc::new(starts),
            entries: counted.entries as usize,
            longest: counted.longest as usize,
        }))
    }

    /// Long rows get launches of their own, so that their tables don't crowd out the others'.
    fn fill(&self, plan: &RowPlan) -> Result<Csr<f64>> {
        let (call, rows) = (self.call, self.r.rows);
        let (columns, values) = (call.alloc(plan.entries)?, call.alloc(plan.entries)?);
        let slots_for = |length: usize| (length * 4).div_ceil(3).next_power_of_two();
        let most_slots = slots_for(plan.longest).max(LEAST_SLOTS);
        let usual = match rows > card_threads(call) / 32 {
            true => slots_for(2 * plan.entries / rows),
            false => most_slots,
        };
        let (mut slots, mut longest_done) = (usual.clamp(LEAST_SLOTS, most_slots), 0);
        while longest_done < plan.longest {
            let (launch, galerkin) = self.launch(slots, longest_done, SLOT_BYTES);
            let args: [&dyn Arg; _] = [&galerkin, &*plan.starts, &columns, &values];
            call.launch("amg_fill_galerkin", launch, &args)?;
            (longest_done, slots) = (capacity(slots), most_slots.min(4 * slots));
        }
        Ok(Csr {
            rows,
            cols: rows,
            starts: plan.starts.clone(),
            columns: Arc::new(columns),
            values: Arc::new(values),
        })
    }

    fn launch(
        &self,
        coarse_slots: usize,
        longest_done: usize,
        slot_bytes: usize,
    ) -> (Launch, ByValue<Galerkin>) {
        let products = mean_length(self.r) * mean_length(self.a);
        let restricted_slots =
            (products.next_power_of_two()).clamp(LEAST_SLOTS, MOST_RESTRICTED_SLOTS);
        let table_bytes = (restricted_slots + coarse_slots) * slot_bytes;
        let (launch, rows_per_warp) = summing_warps(self.call, self.r.rows, table_bytes);
        let galerkin = Galerkin {
            r: self.r.view().0,
            a: self.a.view().0,
            p: self.p.view().0,
            rows_per_warp,
            restricted_slots: restricted_slots as u32,
            coarse_slots: coarse_slots as u32,
            longest_done: longest_done as u32,
        };
        (launch, ByValue(galerkin))
    }
}

/// The most columns that a table takes.
fn capacity(slots: usize) -> usize {
    slots - slots / 4
}
