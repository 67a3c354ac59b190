//! What is asked of a spline at each point, and the count of the points that lay outside it.

use super::axis::Standing;
use super::{Lattice, MOST_AXES, MOST_WIDTH, Spline};
use crate::array::{Region, element_count};
use crate::error::{Error, Result};
use crate::{ensure, error};
use bytemuck::{Pod, Zeroable};
use serde::Deserialize;
use utoipa::ToSchema;

const MOST_DERIVATIVES: usize = 256;

/// What becomes of a point outside the domain. Periodic axes wrap, whatever this says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Outside {
    #[default]
    Error,
    Nan,
    Clamp,
    Extrapolate,
}

impl Outside {
    /// Whether a coordinate of this standing leaves the point a value.
    pub(super) fn gives_value(self, standing: Standing) -> bool {
        let reaches_out = matches!(self, Outside::Clamp | Outside::Extrapolate);
        standing == Standing::Inside || standing == Standing::Beyond && reaches_out
    }

    /// The order to evaluate. Along a clamped axis it is one so high that derivatives are 0.
    #[inline(always)]
    pub(super) fn order(self, standing: Standing, asked: usize) -> usize {
        match asked > 0 && self == Outside::Clamp && standing == Standing::Beyond {
            true => MOST_WIDTH,
            false => asked,
        }
    }
}

/// The order of a derivative along each axis.
pub(super) type Orders = [u8; MOST_AXES];

pub struct Query {
    pub(super) derivatives: Vec<Orders>,
    pub(super) outside: Outside,
    /// The axes of the result that follow the points'.
    answer_shape: Vec<usize>,
}

impl Query {
    pub fn new(
        spline: &Spline,
        derivatives: Option<&[Vec<u32>]>,
        outside: Outside,
    ) -> Result<Self> {
        let count = derivatives.map(<[_]>::len);
        ensure!(
            count != Some(0),
            InvalidValue,
            "`derivatives` is empty: list some orders, or leave it out to get values"
        );
        ensure!(
            count <= Some(MOST_DERIVATIVES),
            TooLarge,
            "at most {MOST_DERIVATIVES} derivatives can be asked for at once"
        );
        let derivatives = match derivatives {
            Some(list) => (list.iter().map(|d| orders(spline, d))).collect::<Result<_>>()?,
            None => vec![Orders::default()],
        };
        Ok(Self {
            derivatives,
            outside,
            answer_shape: [count.as_slice(), spline.value_shape()].concat(),
        })
    }

    pub fn result_shape(&self, points: &[usize]) -> Result<Vec<usize>> {
        let shape = [points, &self.answer_shape].concat();
        element_count(&shape).map(|_| shape)
    }

    pub(super) fn is_for_values(&self) -> bool {
        self.derivatives == [Orders::default()]
    }

    /// How many numbers each point gets.
    pub fn answer_len(&self) -> usize {
        self.answer_shape.iter().product()
    }
}

fn orders(spline: &Spline, asked: &[u32]) -> Result<Orders> {
    let rank = spline.rank();
    ensure!(
        asked.len() == rank,
        ShapeMismatch,
        "each of `derivatives` needs an order for each of the {rank} axes, and one has {}",
        asked.len()
    );
    ensure!(
        !spline.is_pchip || asked[1..].iter().all(|&order| order == 0),
        Unsupported,
        "pchip is smooth, and has derivatives, only along the first axis: use `cubic` for others"
    );
    let mut orders = Orders::default();
    for (order, &asked) in orders.iter_mut().zip(asked) {
        *order = asked.min(MOST_WIDTH as u32) as u8;
    }
    Ok(orders)
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Tally {
    pub count: u64,
    /// The complement of the least `point * 8 + axis`, so that a tally starts as zeros.
    first: u64,
}

impl Tally {
    pub fn of(point: usize, axis: usize) -> Self {
        let first = !(point * 8 + axis) as u64;
        Self { count: 1, first }
    }

    pub fn and(self, other: Self) -> Self {
        Self {
            count: self.count + other.count,
            first: self.first.max(other.first),
        }
    }

    /// The first point, and the first axis along which it is outside.
    pub fn first(self) -> (usize, usize) {
        (!self.first as usize / 8, !self.first as usize % 8)
    }
}

/// What an evaluation can do about points outside.
pub(super) const SET_OUTSIDE: &str = "set `outside` to `nan`, `clamp` or `extrapolate`";

impl Lattice {
    /// For `count` points outside, of which the one at `index` is outside along `axis`.
    pub(super) fn outside(&self, count: u64, index: Vec<usize>, axis: usize, cure: &str) -> Error {
        let (low, high) = (self.axes[axis].low, self.axes[axis].high);
        error!(
            OutsideDomain,
            "point {index:?} is outside {low:?} to {high:?} on axis {axis} ({count} outside in \
             all): {cure}"
        )
        .with("points_outside", count)
        .with("index", index)
        .with("axis", axis)
    }
}

pub(super) fn unravel(shape: &[usize], position: usize) -> Vec<usize> {
    Region::whole(shape.to_vec()).unravel(position)
}
