//! Prefix sums, which turn counts into offsets.

use crate::device::{Buffer, Call, Launch, SpanMut};
use crate::error::Result;

/// As in `kernels/scan.cu`.
const THREADS: usize = 256;
const TILE: usize = 8 * THREADS;

/// Replaces each count by the sum of those before it. The first element of the result is the sum
/// of all, which tells whether the offsets wrapped.
pub fn exclusive_scan(call: &Call, counts: SpanMut<u32>) -> Result<Buffer<u64>> {
    let (n, tiles) = (counts.len(), counts.len().div_ceil(TILE));
    let mut total = call.alloc::<u64>(1)?;
    if call.gpu().is_none() {
        let mut sum = 0;
        for count in counts.into_host() {
            sum += u64::from(std::mem::replace(count, sum as u32));
        }
        total.host_mut()[0] = sum;
        return Ok(total);
    }
    let launch = Launch::new(tiles.max(1), THREADS);
    let offsets = (tiles > 1).then(|| call.alloc::<u64>(tiles)).transpose()?;
    if offsets.is_some() {
        let arrivals = call.zeros::<u32>(1)?;
        let args = [
            &counts as _,
            &n as _,
            &offsets as _,
            &total as _,
            &arrivals as _,
        ];
        call.launch("scan_tile_offsets", launch, &args)?;
    }
    call.launch("scan_tiles", launch, &[&counts, &n, &offsets, &total])?;
    Ok(total)
}
