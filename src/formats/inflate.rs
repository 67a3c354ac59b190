//! Gzip and zstd as readers, with a cap on what comes out.

use super::{Pace, ReadLimits, Source, peek};
use crate::budget::Reservation;
use crate::ensure;
use crate::error::Result;
use bytesize::ByteSize;
use flate2::read::MultiGzDecoder;
use std::io::{self, Read};
use std::ops::RangeInclusive;

/// From the window of zstd's level 19 to that of `--ultra` and `--long`.
const ZSTD_WINDOW_LOGS: RangeInclusive<u32> = 23..=27;
const SLICE_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    Gzip,
    Zstd,
}

impl Codec {
    pub(super) fn of(start: &[u8]) -> Option<Self> {
        match start {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            // Parallel compressors begin with a skippable frame.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            _ => None,
        }
    }
}

/// Inflates all members or frames of `source`. Blocks until its first bytes have come.
pub fn inflate<'a>(
    source: impl Read + 'a,
    codec: Codec,
    limits: &ReadLimits<'a>,
) -> Result<Source<'a>> {
    let (decoder, window): (Source, _) = match codec {
        Codec::Gzip => (Box::new(MultiGzDecoder::new(source)), None),
        Codec::Zstd => {
            let (start, source) = peek(Box::new(source))?;
            let log = zstd_window_log(&start);
            ensure!(
                log <= *ZSTD_WINDOW_LOGS.end(),
                TooLarge,
                "the zstd window is above 128 MiB: compress without `--long`"
            );
            let window = limits.memory.reserve(1 << log)?;
            let mut decoder = zstd::Decoder::new(source)?;
            decoder.window_log_max(log)?;
            (Box::new(decoder), Some(window))
        }
    };
    Ok(Box::new(Inflating {
        decoder,
        cap: InflatedCap::new(limits),
        _window: window,
    }))
}

/// The window that the first frame asks for (RFC 8878, 3.1.1.1). Later frames get no more.
fn zstd_window_log(start: &[u8]) -> u32 {
    const SINGLE_SEGMENT: u8 = 0x20;
    let bytes = match *start {
        [0x28, _, _, _, flags, window, ..] if flags & SINGLE_SEGMENT == 0 => {
            let base = 1u64 << (10 + (window >> 3));
            base + base / 8 * u64::from(window & 7)
        }
        _ => (zstd::zstd_safe::get_frame_content_size(start).ok())
            .flatten()
            .unwrap_or(0),
    };
    let log = u64::BITS - bytes.saturating_sub(1).leading_zeros();
    log.max(*ZSTD_WINDOW_LOGS.start())
}

/// Counts inflated bytes against the limit.
pub(super) struct InflatedCap<'a> {
    pace: Option<&'a dyn Pace>,
    limit: u64,
    count: u64,
}

impl<'a> InflatedCap<'a> {
    pub fn new(limits: &ReadLimits<'a>) -> Self {
        Self {
            pace: limits.pace,
            limit: limits.inflated_bytes,
            count: 0,
        }
    }

    pub fn admits(&self, bytes: u64) -> Result<()> {
        ensure!(
            bytes <= self.limit.saturating_sub(self.count),
            TooLarge,
            "the file inflates to more than the limit of {}: send less at a time",
            ByteSize(self.limit)
        );
        Ok(())
    }

    pub fn count(&mut self, bytes: usize) -> Result<()> {
        self.admits(bytes as u64)?;
        let slice = self.count / SLICE_BYTES;
        self.count += bytes as u64;
        match self.pace {
            Some(pace) if self.count / SLICE_BYTES > slice => pace.may_go_on(),
            _ => Ok(()),
        }
    }
}

struct Inflating<'a> {
    decoder: Source<'a>,
    cap: InflatedCap<'a>,
    _window: Option<Reservation>,
}

impl Read for Inflating<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.decoder.read(buffer)?;
        self.cap.count(bytes)?;
        Ok(bytes)
    }
}
