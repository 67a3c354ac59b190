//! Runs: a list of operations, repeated, with no round trip between steps that need none.

use super::matrix::{Matvec, UpdateValues};
use super::solve::{Prepare, Solve};
use super::spline::{Evaluate, Fit, Integrate, Interpolate, Smooth};
use super::vector::{Combine, Dot};
use super::{Operation, Scope};
use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::{bail, ensure, error};
use serde::de::value::MapDeserializer;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use std::borrow::Cow;
use std::collections::BTreeMap;
use utoipa::ToSchema;

/// Every operation that may be a step.
pub const STEPS: &[StepKind] = &[
    StepKind::of::<Combine>("combine"),
    StepKind::of::<Dot>("dot"),
    StepKind::of::<Evaluate>("evaluate"),
    StepKind::of::<Fit>("fit"),
    StepKind::of::<Integrate>("integrate"),
    StepKind::of::<Interpolate>("interpolate"),
    StepKind::of::<Matvec>("matvec"),
    StepKind::of::<Prepare>("prepare"),
    StepKind::of::<Smooth>("smooth"),
    StepKind::of::<Solve>("solve"),
    StepKind::of::<UpdateValues>("update-values"),
];

/// A run waits for its brief steps after this many, or once they have touched this much. That keeps
/// the queue on the device short, so that cancelling and other calls' leases take effect soon.
const STEPS_IN_FLIGHT: u64 = 256;
const BYTES_IN_FLIGHT: u64 = 2 << 30;

type Fields<'t> = BTreeMap<String, &'t RawValue>;

pub struct StepKind {
    pub op: &'static str,
    /// The names of the schemas of its body and its result.
    pub schemas: fn() -> [Cow<'static, str>; 2],
    parse: fn(Fields) -> Result<Box<dyn Step>>,
}

impl StepKind {
    const fn of<O: Operation>(op: &'static str) -> Self {
        Self {
            op,
            schemas: || [O::name(), O::Output::name()],
            parse: |fields| {
                let fields = MapDeserializer::<_, serde_json::Error>::new(fields.into_iter());
                let step: O = serde_path_to_error::deserialize(fields)
                    .map_err(|cause| error!(BadRequest, "{cause}"))?;
                Ok(Box::new(step))
            },
        }
    }
}

trait Step: Send {
    /// The result's JSON, if the scope wants it.
    fn take(&self, scope: &mut Scope) -> Result<Option<Box<RawValue>>>;
}

impl<O: Operation> Step for O {
    fn take(&self, scope: &mut Scope) -> Result<Option<Box<RawValue>>> {
        if !O::IS_BRIEF {
            scope.release()?;
        }
        let output = scope.perform(self)?;
        let json = || serde_json::value::to_raw_value(&output).expect("outputs are plain data");
        Ok(scope.wants_results.then(json))
    }
}

/// Operations to do in order. Each step is one call, and those that have completed stay.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"steps": [
    {"op": "dot", "x": [3, 4], "y": [3, 4], "out": "square"},
    {"op": "combine", "terms": [{"array": [3, 4], "over": "square"}]}
]}))]
pub struct RunRequest {
    #[schema(value_type = Vec<Object>)]
    steps: Vec<Box<RawValue>>,
    /// How many times to do all the steps. 1 by default.
    #[schema(minimum = 1)]
    repeat: Option<u64>,
}

#[derive(Serialize, ToSchema)]
pub struct RunResponse {
    /// What each step of the last repeat answered.
    #[schema(value_type = Vec<Object>)]
    results: Vec<Box<RawValue>>,
    /// How many steps were done, over all repeats.
    completed: u64,
}

pub struct Run {
    steps: Vec<Box<dyn Step>>,
    repeats: u64,
}

impl Run {
    /// Reads all the steps, so that a malformed one is refused before any has run.
    pub fn new(request: RunRequest, limits: &Limits) -> Result<Self> {
        let repeats = request.repeat.unwrap_or(1);
        ensure!(repeats > 0, InvalidValue, "`repeat` is at least 1");
        ensure!(
            request.steps.len() <= limits.steps && repeats <= limits.repeats,
            TooLarge,
            "a run has at most {} steps and {} repeats: split it",
            limits.steps,
            limits.repeats
        );
        let steps = (request.steps.iter().enumerate())
            .map(|(index, step)| parse(step).map_err(|error| in_step(error, index)));
        let steps = steps.collect::<Result<_>>()?;
        Ok(Self { steps, repeats })
    }

    pub fn perform(&self, scope: &mut Scope) -> Result<RunResponse> {
        let (mut results, mut completed) = (Vec::new(), 0);
        for repeat in 0..self.repeats {
            scope.wants_results = repeat + 1 == self.repeats;
            for (index, step) in self.steps.iter().enumerate() {
                scope.call.monitor().begin_step(repeat, index as u64);
                let result = take(scope, &**step, completed).map_err(|error| {
                    (in_step(error, index).with("repeat", repeat)).with("completed", completed)
                })?;
                results.extend(result);
                completed += 1;
            }
        }
        Ok(RunResponse { results, completed })
    }
}

fn take(scope: &mut Scope, step: &dyn Step, completed: u64) -> Result<Option<Box<RawValue>>> {
    if completed.is_multiple_of(STEPS_IN_FLIGHT) || scope.touched.get() > BYTES_IN_FLIGHT {
        scope.release()?;
    }
    scope.call.checkpoint()?;
    step.take(scope)
}

fn parse(step: &RawValue) -> Result<Box<dyn Step>> {
    let mut fields: Fields = serde_json::from_str(step.get()).unwrap_or_default();
    let op = fields.remove("op");
    let op: Option<String> = op.and_then(|op| serde_json::from_str(op.get()).ok());
    match STEPS.iter().find(|kind| Some(kind.op) == op.as_deref()) {
        Some(kind) => (kind.parse)(fields),
        None => {
            let known: Vec<_> = STEPS.iter().map(|kind| kind.op).collect();
            let known = known.join(", ");
            bail!(
                BadRequest,
                "a step is an object whose `op` is one of {known}"
            )
        }
    }
}

fn in_step(mut error: Error, index: usize) -> Error {
    error.detail = format!("step {index}: {}", error.detail);
    error.with("step", index)
}
