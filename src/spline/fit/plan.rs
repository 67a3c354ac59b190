//! How each axis is fitted: its options, checked, and turned into the numbers that the steps use.

use crate::dtype::DType;
use crate::ensure;
use crate::error::Result;
use crate::spline::MOST_DEGREE;
use crate::spline::axis::Axis;
use bytemuck::{Pod, Zeroable};
use serde::Deserialize;
use utoipa::ToSchema;

/// Kernels count an axis' buckets, of which there are twice as many, in an `i32`.
const MOST_NODES: usize = 1 << 29;

/// What holds at the two ends of an axis.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Boundary {
    #[default]
    NotAKnot,
    Natural,
    Clamped,
    Periodic,
    Mirror,
}

/// How values between the nodes are found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = InterpolationMethod)]
pub enum Method {
    Nearest,
    Linear,
    #[default]
    Cubic,
    Quintic,
    Pchip,
}

impl Method {
    /// That of the spline which holds the table.
    pub fn degree(self) -> u32 {
        match self {
            Method::Nearest => 0,
            Method::Linear | Method::Pchip => 1,
            Method::Cubic => 3,
            Method::Quintic => 5,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Rule {
    pub degree: usize,
    pub boundary: Boundary,
    /// For a periodic axis whose last node does not repeat the first.
    pub period: Option<f64>,
}

/// Where the knots lie.
pub(super) mod breaks {
    pub const GIVEN: i32 = 0;
    pub const AT_NODES: i32 = 1;
    pub const HALFWAY: i32 = 2;
    /// At the first number that is nearer to the later node.
    pub const PAST_HALFWAY: i32 = 3;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct AxisPlan {
    /// The address of the nodes, or of the given knots. There are `nodes` of either.
    pub source: u64,
    pub first_knot: usize,
    pub first_bucket: usize,
    pub first_factor: usize,
    /// 0 if none was given.
    pub period: f64,
    /// How far from even spacing, in steps, a knot may be without a trace in the results.
    pub evenness: f64,
    /// The share of an earlier number that leaves no trace in a sweep.
    pub forgotten: f64,
    pub nodes: i32,
    pub degree: i32,
    pub coefficients: i32,
    pub buckets: i32,
    /// The order of the matrix, and how many diagonals it has on each side. With none, the
    /// coefficients are the values.
    pub rows: i32,
    pub band: i32,
    pub breaks: i32,
    /// How many breaks at each end are not knots.
    pub skipped: i32,
    /// How many derivatives are 0 at each end, and their orders.
    pub conditions: i32,
    pub first_order: i32,
    pub order_step: i32,
    pub periodic: i32,
    /// Whether some sweep starts in the middle of a line, and so needs the reach.
    pub warms_up: i32,
    padding: i32,
}

/// What the device finds out about an axis.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct AxisFacts {
    pub low: f64,
    pub high: f64,
    pub origin: f64,
    pub step: f64,
    /// The first node that is out of order or not finite, or `u32::MAX`. One past the last node
    /// blames the period.
    pub fault: u32,
    pub first_cell: u32,
    pub last_cell: u32,
    /// The evenly spaced knots around the middle one are `uneven_below..uneven_above`.
    pub uneven_below: u32,
    pub uneven_above: u32,
    /// How many steps a sweep takes to forget where it began.
    pub reach: u32,
    pub descends: u32,
    pub not_finite: u32,
}

fn ensure_sizes(axis: usize, degree: usize, nodes: usize) -> Result<()> {
    ensure!(
        degree <= MOST_DEGREE,
        InvalidValue,
        "axis {axis} has degree {degree}: it must be from 0 to {MOST_DEGREE}"
    );
    ensure!(
        nodes <= MOST_NODES,
        TooLarge,
        "axis {axis} has {nodes} nodes, past the limit of {MOST_NODES}"
    );
    Ok(())
}

impl AxisPlan {
    fn new(nodes: usize, degree: usize, coefficients: usize, dtype: DType) -> Self {
        Self {
            evenness: 0.5f64.powi(if dtype == DType::F32 { 26 } else { 42 }),
            forgotten: 0.5f64.powi(if dtype == DType::F32 { 30 } else { 58 }),
            nodes: nodes as i32,
            degree: degree as i32,
            coefficients: coefficients as i32,
            buckets: 2 * (coefficients - degree) as i32,
            ..Self::zeroed()
        }
    }

    pub fn of_knots(axis: usize, knots: usize, rule: Rule, dtype: DType) -> Result<Self> {
        let degree = rule.degree;
        ensure_sizes(axis, degree, knots)?;
        ensure!(
            knots >= 2 * degree + 2,
            InvalidValue,
            "axis {axis} has {knots} knots, and degree {degree} needs at least {}",
            2 * degree + 2
        );
        Ok(Self {
            periodic: i32::from(rule.boundary == Boundary::Periodic),
            ..Self::new(knots, degree, knots - degree - 1, dtype)
        })
    }

    /// A knot at each break point, and the two at the ends repeated.
    pub fn of_breaks(axis: usize, count: usize, degree: usize, dtype: DType) -> Result<Self> {
        ensure_sizes(axis, degree, count)?;
        ensure!(
            count >= 2,
            InvalidValue,
            "axis {axis} needs at least 2 break points"
        );
        Ok(Self {
            breaks: breaks::AT_NODES,
            ..Self::new(count, degree, count + degree - 1, dtype)
        })
    }

    /// The knots are those of SciPy's `make_interp_spline`, wherever it has the case.
    pub fn of_nodes(
        axis: usize,
        nodes: usize,
        rule: Rule,
        method: Option<Method>,
        dtype: DType,
    ) -> Result<Self> {
        let (boundary, half) = (rule.boundary, rule.degree / 2);
        let periodic = boundary == Boundary::Periodic;
        ensure_sizes(axis, rule.degree, nodes)?;
        let fewest = match boundary {
            Boundary::Periodic => 2 - usize::from(rule.period.is_some()),
            _ if rule.degree <= 1 => 1 + usize::from(method == Some(Method::Pchip)),
            Boundary::NotAKnot => rule.degree + 1,
            Boundary::Natural => half + 1,
            Boundary::Clamped | Boundary::Mirror => 2,
        };
        ensure!(
            nodes >= fewest,
            InvalidValue,
            "axis {axis} has {nodes} nodes, and needs at least {fewest} for this degree and \
             boundary: add nodes or lower the degree"
        );
        // One node is a constant.
        let degree = rule.degree * usize::from(nodes > 1 || periodic);
        let (skipped, conditions) = match boundary {
            Boundary::NotAKnot => (half, 0),
            Boundary::Periodic => (0, 0),
            _ => (0, half),
        };
        let rows = nodes + 2 * conditions - usize::from(periodic && rule.period.is_none());
        let coefficients = rows + if periodic { degree.max(1) } else { 0 };
        let breaks = match degree {
            0 if method == Some(Method::Nearest) => breaks::PAST_HALFWAY,
            0 if boundary != Boundary::Mirror => breaks::AT_NODES,
            _ if degree % 2 == 1 => breaks::AT_NODES,
            _ => breaks::HALFWAY,
        };
        Ok(Self {
            period: rule.period.unwrap_or(0.0),
            rows: rows as i32,
            band: 2 * half as i32,
            breaks,
            skipped: skipped as i32,
            conditions: conditions as i32,
            first_order: 1 + half as i32 * i32::from(boundary == Boundary::Natural),
            order_step: 1 + i32::from(boundary == Boundary::Mirror),
            periodic: periodic.into(),
            warms_up: periodic.into(),
            ..Self::new(nodes, degree, coefficients, dtype)
        })
    }

    pub fn knot_count(&self) -> usize {
        (self.coefficients + self.degree + 1) as usize
    }

    /// The numbers of one sweep's factors.
    pub fn sweep_len(&self) -> usize {
        self.rows as usize * (self.band + self.band.signum()) as usize
    }

    pub fn has_seam(&self) -> bool {
        self.periodic != 0 && self.period == 0.0
    }

    pub fn check(&self, axis: usize, facts: &AxisFacts) -> Result<()> {
        let (index, period) = (facts.fault, self.period);
        let fault = match self.breaks {
            _ if index == u32::MAX => {
                ensure!(
                    facts.low < facts.high && (facts.high - facts.low).is_finite(),
                    InvalidValue,
                    "axis {axis} runs from {:?} to {:?}: its length must be positive and finite",
                    facts.low,
                    facts.high
                );
                return Ok(());
            }
            breaks::GIVEN => format!(
                "the knots of axis {axis} fall, or are not finite, at index {index}: sort them"
            ),
            _ if index == self.nodes as u32 => format!(
                "the nodes of axis {axis} span its whole period of {period:?}, or more: if the \
                 last node repeats the first, leave `period` out"
            ),
            _ => format!(
                "axis {axis} repeats a node, turns back or is not finite at index {index}: nodes \
                 must strictly ascend or strictly descend"
            ),
        };
        let error = crate::error!(InvalidValue, "{fault}");
        Err(error.with("axis", axis).with("index", index))
    }

    pub fn axis(&self, facts: &AxisFacts, stride: usize) -> Axis {
        let (degree, cells) = (self.degree, self.coefficients - self.degree);
        Axis {
            first_knot: self.first_knot,
            first_bucket: self.first_bucket,
            stride,
            low: facts.low,
            high: facts.high,
            buckets_per_unit: f64::from(self.buckets) / (facts.high - facts.low),
            origin: facts.origin,
            step: facts.step,
            steps_per_unit: facts.step.recip(),
            degree,
            coefficients: self.coefficients,
            buckets: self.buckets,
            first_cell: facts.first_cell as i32,
            // A step function's last cell may be empty, and then holds the value at the very end.
            last_cell: match degree {
                0 => cells - 1,
                _ => facts.last_cell as i32,
            },
            even_from: (facts.uneven_below as i32 - degree.min(1)).max(0),
            even_to: (facts.uneven_above as i32 - (2 * degree).max(1)).min(cells),
            periodic: self.periodic,
        }
    }
}
