//! Windows such as `:,-2:104,14`: half-open ranges in an array's own indices.

use super::Region;
use crate::error::{Error, Result};
use crate::{ensure, error};
use serde::Deserialize;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Part {
    /// Drops its axis.
    Index(i64),
    Range(Option<i64>, Option<i64>),
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Window {
    text: String,
    parts: Vec<Part>,
}

impl TryFrom<String> for Window {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let bound = |text: &str| match text.trim() {
            "" => Ok(None),
            number => number.parse().map(Some),
        };
        let part = |text: &str| match text.split_once(':') {
            Some((start, end)) => Ok(Part::Range(bound(start)?, bound(end)?)),
            None => text.trim().parse().map(Part::Index),
        };
        let parts = text.split(',').take(crate::limits::ARRAY_AXES + 1);
        let parts = parts.map(part).collect::<Result<_, _>>().map_err(|_| {
            error!(
                BadRequest,
                "a window has `start:end`, `:` or an index for each axis, with commas between \
                 and no step, such as `:,-2:104,14`"
            )
        })?;
        Ok(Self { text, parts })
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// A region, and the lowest index on each of its axes.
#[derive(Clone, Debug, PartialEq)]
pub struct Frame {
    pub region: Region,
    pub origin: Vec<i64>,
}

impl Frame {
    pub fn new(region: Region, origin: Option<Vec<i64>>) -> Result<Self> {
        let axes = region.shape.len();
        let origin = origin.unwrap_or_else(|| vec![0; axes]);
        ensure!(
            origin.len() == axes,
            ShapeMismatch,
            "origin has {} numbers for the {axes} axes of shape {:?}",
            origin.len(),
            region.shape
        );
        let mut ends = origin.iter().zip(&region.shape);
        ensure!(
            ends.all(|(&start, &length)| start.checked_add(length as i64).is_some()),
            InvalidValue,
            "origin {origin:?} puts indices past 2^63"
        );
        Ok(Self { region, origin })
    }

    pub fn window(&self, window: Option<&Window>) -> Result<Frame> {
        let Some(window) = window else {
            return Ok(self.clone());
        };
        let Region { shape, strides, .. } = &self.region;
        ensure!(
            window.parts.len() == shape.len(),
            ShapeMismatch,
            "the window needs one part for each of the {} axes: use `:` for a whole axis",
            shape.len()
        );
        let (mut region, mut origin) = (Region::whole(Vec::new()), Vec::new());
        region.offset = self.region.offset;
        for (axis, &part) in window.parts.iter().enumerate() {
            let (low, high) = (self.origin[axis], self.origin[axis] + shape[axis] as i64);
            let (start, end) = match part {
                Part::Index(at) => (at, at.saturating_add(1)),
                Part::Range(start, end) => (start.unwrap_or(low), end.unwrap_or(high)),
            };
            let inside = |at| (low..=high).contains(&at);
            ensure!(
                inside(start) && inside(end) && part != Part::Index(high),
                PartiallyPresent,
                "the window asks for {start}:{end} on axis {axis}, where {low}:{high} is present \
                 (ends are excluded, and a negative number is an index)"
            );
            ensure!(
                start <= end,
                InvalidValue,
                "the window's {start}:{end} on axis {axis} runs backwards"
            );
            region.offset += (start - low) as usize * strides[axis];
            if matches!(part, Part::Range(..)) {
                region.shape.push((end - start) as usize);
                region.strides.push(strides[axis]);
                origin.push(start);
            }
        }
        if region.is_empty() {
            region.offset = 0;
        }
        Ok(Frame { region, origin })
    }
}
