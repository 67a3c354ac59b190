//! What passes between a running call and whoever waits for it.

use parking_lot::Mutex;
use serde::Serialize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use utoipa::ToSchema;

/// Where a job has got to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, ToSchema)]
pub struct Progress {
    /// The repeat that is running, from 0.
    pub repeat: u64,
    /// The step that is running, from 0.
    pub step: u64,
    /// The iteration of the step's solve, if it is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub iteration: Option<u64>,
    /// The solve's own estimate of its relative residual.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub residual: Option<f64>,
}

pub struct Monitor {
    cancelled: AtomicBool,
    /// Whether the client has hung up, or the session has closed.
    is_abandoned: Box<dyn Fn() -> bool + Send + Sync>,
    progress: Mutex<Progress>,
}

impl Monitor {
    pub fn new(is_abandoned: impl Fn() -> bool + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            cancelled: AtomicBool::new(false),
            is_abandoned: Box::new(is_abandoned),
            progress: Mutex::default(),
        })
    }

    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Relaxed) || (self.is_abandoned)()
    }

    pub fn progress(&self) -> Progress {
        *self.progress.lock()
    }

    pub fn begin_step(&self, repeat: u64, step: u64) {
        *self.progress.lock() = Progress {
            repeat,
            step,
            ..Progress::default()
        };
    }

    pub fn report_iteration(&self, iteration: u64, relative_residual: f64) {
        let mut progress = self.progress.lock();
        progress.iteration = Some(iteration);
        progress.residual = Some(relative_residual).filter(|r| r.is_finite());
    }
}
