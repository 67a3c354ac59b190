//! Runs, and jobs: runs that go on with no client waiting.

use super::Routes;
use crate::device::{Progress, Stats};
use crate::error;
use crate::error::{Code, Result};
use crate::http::exchange::{Exchange, Reply};
use crate::http::lanes::blocking;
use crate::http::problem::Problem;
use crate::http::service::{Errand, Service};
use crate::ops::run::{Run, RunRequest, RunResponse};
use crate::session::{Ending, Job, Session};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(20);
/// How long cancelling waits to see the job stop.
const CANCEL_PATIENCE: Duration = Duration::from_secs(2);

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(run))
        .routes(routes!(start_job))
        .routes(routes!(get_job, cancel_job))
        .routes(routes!(watch_job))
}

/// Run several operations
///
/// Does the steps in order, `repeat` times, with no round trip between those that need none.
/// Completed steps stay, and an error carries `step` and `repeat`.
#[utoipa::path(post, path = "/v1/sessions/{id}/run", tag = "runs", request_body = RunRequest,
    responses((status = 200, description = "The last repeat's results", body = RunResponse)))]
async fn run(exchange: Exchange) -> Reply {
    exchange
        .json(|scope, request| Run::new(request, scope.limits)?.perform(scope))
        .await
}

#[derive(Serialize, ToSchema)]
struct NewJobResponse {
    id: String,
}

/// Start a job
///
/// A run that goes on after this call has returned.
#[utoipa::path(post, path = "/v1/sessions/{id}/jobs", tag = "runs", request_body = RunRequest,
    responses((status = 202, description = "The new job", body = NewJobResponse)))]
async fn start_job(mut exchange: Exchange) -> Reply {
    let (service, session) = (exchange.caller.service, exchange.session.clone());
    service.ensure_accepting()?;
    let text = exchange.caller.text().await?;
    let admitted = service.admit()?;
    let (run, reservation) = blocking(|| {
        let (request, reservation) = text.parse()?;
        Run::new(request, &service.limits).map(|run| (run, reservation))
    })?;
    let job = (session.jobs.lock()).add(session.monitor(|| false), service.limits.jobs)?;
    let id = job.id.to_string();
    spawn_blocking(move || {
        let ending = work(service, &session, &job, &run);
        drop((run, reservation, admitted));
        job.ending.set(ending).ok();
    });
    Ok((
        StatusCode::ACCEPTED,
        exchange.answer(NewJobResponse { id })?,
    )
        .into_response())
}

fn work(service: &Service, session: &Session, job: &Job, run: &Run) -> Ending {
    #[derive(Serialize)]
    struct JobResult<'a> {
        #[serde(flatten)]
        response: RunResponse,
        stats: &'a Stats,
    }
    let errand = Errand {
        session,
        monitor: job.monitor.clone(),
        condition: None,
        label: "job",
        arrived: Instant::now(),
    };
    let outcome = service.perform(errand, |scope| run.perform(scope));
    let stats = outcome.stats;
    let result = outcome.result.and_then(|response| {
        let stats = &stats;
        let json = to_raw_value(&JobResult { response, stats });
        let json = json.map_err(|cause| error!(Internal, "{cause}"))?;
        drop(outcome.reply_memory);
        (service.device.host_memory.reserve(json.get().len() as u64)).map(|kept| (json, kept))
    });
    Ending { result, stats }
}

#[derive(Clone, Copy, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum JobState {
    Running,
    Done,
    Failed,
    Cancelled,
}

#[derive(Serialize, ToSchema)]
struct JobResponse<'a> {
    id: String,
    state: JobState,
    progress: Progress,
    /// What `run` would have answered, with the job's statistics.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<RunResponse>)]
    result: Option<&'a RawValue>,
    /// Why it failed, or where it was cancelled, with the job's statistics.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Problem<'a>>,
}

impl<'a> JobResponse<'a> {
    fn of(job: &'a Job) -> Self {
        Self::showing(job, job.report())
    }

    /// For an onlooker, who must not make the session forget a result that nobody has fetched.
    fn glimpse(job: &'a Job) -> Self {
        let result = None;
        Self {
            result,
            ..Self::showing(job, job.ending.get())
        }
    }

    fn showing(job: &'a Job, ending: Option<&'a Ending>) -> Self {
        let ending = ending.map(|ending| (&ending.result, &ending.stats));
        let (state, result, error) = match ending {
            None => (JobState::Running, None, None),
            Some((Ok((json, _)), _)) => (JobState::Done, Some(&**json), None),
            Some((Err(error), stats)) => {
                let state = match error.code {
                    Code::Cancelled => JobState::Cancelled,
                    _ => JobState::Failed,
                };
                (state, None, Some(Problem::new(error, stats)))
            }
        };
        Self {
            id: job.id.to_string(),
            state,
            progress: job.monitor.progress(),
            result,
            error,
        }
    }

    fn answer(self, exchange: &Exchange) -> Reply {
        let bytes = self.result.map_or(0, |json| json.get().len());
        exchange.caller.answer_at_length(bytes, self)
    }
}

fn job(exchange: &Exchange) -> Result<Arc<Job>> {
    exchange.session.jobs.lock().get(&exchange.job)
}

/// Show a job
///
/// Its state, its progress and, once it has ended, its result or its error.
#[utoipa::path(get, path = "/v1/sessions/{id}/jobs/{job}", tag = "runs",
    responses((status = 200, description = "The job", body = JobResponse)))]
async fn get_job(exchange: Exchange) -> Reply {
    JobResponse::of(&*job(&exchange)?).answer(&exchange)
}

/// Cancel a job
///
/// Answers once it has stopped. Its completed steps stay.
#[utoipa::path(delete, path = "/v1/sessions/{id}/jobs/{job}", tag = "runs",
    responses((status = 200, description = "The job", body = JobResponse)))]
async fn cancel_job(exchange: Exchange) -> Reply {
    let job = job(&exchange)?;
    job.monitor.cancel();
    timeout(CANCEL_PATIENCE, job.ending.wait()).await.ok();
    JobResponse::of(&job).answer(&exchange)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct WatchQuery {
    /// Leaves `result` out of the last event, and keeps it for whoever started the job.
    peek: Option<bool>,
}

/// Follow a job
///
/// Server-sent events. Each `progress` has a `Progress` as its data. The last is `done`, `failed`
/// or `cancelled`, and has what `GET` on the job would give.
#[utoipa::path(get, path = "/v1/sessions/{id}/jobs/{job}/events", tag = "runs",
    params(WatchQuery),
    responses((status = 200, description = "The events", body = Value,
        content_type = "text/event-stream")))]
async fn watch_job(mut exchange: Exchange) -> Reply {
    let peeks = exchange.query::<WatchQuery>()?.peek.unwrap_or_default();
    let start = Some((job(&exchange)?, None));
    let events = futures_util::stream::unfold(start, move |watched| async move {
        let (job, shown) = watched?;
        while shown.is_some() && timeout(PROGRESS_INTERVAL, job.ending.wait()).await.is_err() {
            if shown != Some(job.monitor.progress()) {
                break;
            }
        }
        let progress = job.monitor.progress();
        if shown != Some(progress) {
            let event = Event::default().event("progress").json_data(progress);
            return Some((event, Some((job, Some(progress)))));
        }
        let response = match peeks {
            true => JobResponse::glimpse(&job),
            false => JobResponse::of(&job),
        };
        let state = serde_json::to_value(response.state).ok()?;
        Some((
            Event::default().event(state.as_str()?).json_data(response),
            None,
        ))
    });
    let unbuffered = [("x-accel-buffering", "no")];
    Ok((
        unbuffered,
        Sse::new(events).keep_alive(KeepAlive::default()),
    )
        .into_response())
}
