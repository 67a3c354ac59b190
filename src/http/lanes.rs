//! Threads that each serve one connection at a time, and run its calls themselves.
//!
//! On the shared workers a call must first hand its thread's other duties to another thread. So each
//! call finds a different core, with cold caches, which can treble the time of a small one.

use parking_lot::Mutex;
use std::io;
use tokio::runtime::{Builder, Handle, RuntimeFlavor};
use tokio::sync::Semaphore;

/// Further connections go to the shared workers.
const MOST_LANES: usize = 32;

pub struct Lanes {
    vacancies: Semaphore,
    idle: Mutex<Vec<Handle>>,
    blocking_threads: usize,
}

impl Lanes {
    pub fn new(blocking_threads: usize) -> Self {
        Self {
            vacancies: Semaphore::new(MOST_LANES),
            idle: Mutex::default(),
            blocking_threads,
        }
    }

    /// Runs a connection's task in a lane, or else on the shared workers.
    pub fn spawn(&'static self, task: impl Future<Output = ()> + Send + 'static) {
        let lane = self.vacancies.try_acquire().ok().and_then(|vacancy| {
            let idle = self.idle.lock().pop();
            Some((vacancy, idle.or_else(|| self.open().ok())?))
        });
        match lane {
            Some((vacancy, lane)) => lane.clone().spawn(async move {
                task.await;
                self.idle.lock().push(lane);
                drop(vacancy);
            }),
            None => tokio::spawn(task),
        };
    }

    fn open(&self) -> io::Result<Handle> {
        let (opened, handle) = std::sync::mpsc::channel();
        let mut builder = Builder::new_current_thread();
        builder
            .max_blocking_threads(self.blocking_threads)
            .enable_all();
        // A runtime may not be dropped on a worker, as it would be if this thread failed to start.
        std::thread::Builder::new().spawn(move || match builder.build() {
            Ok(runtime) => {
                opened.send(Ok(runtime.handle().clone())).ok();
                runtime.block_on(std::future::pending())
            }
            Err(cause) => drop(opened.send(Err(cause))),
        })?;
        handle.recv().map_err(io::Error::other)?
    }
}

/// Does work that may take long, on this thread, and holds up no other connection.
pub fn blocking<R>(work: impl FnOnce() -> R) -> R {
    match Handle::current().runtime_flavor() {
        RuntimeFlavor::CurrentThread => work(),
        _ => tokio::task::block_in_place(work),
    }
}
