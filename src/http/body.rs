//! A request's body: bounded, watched for stalls, and drained if it is not wanted.

use crate::budget::{Budget, Reservation};
use crate::device::Call;
use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::{ensure, error};
use bytes::{Buf, Bytes};
use bytesize::ByteSize;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use parking_lot::Mutex;
use std::io::{self, Read};
use std::sync::Arc;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

/// The most that one read from a connection gives.
pub const CHUNK_BYTES: usize = 1 << 20;
const CHUNKS_AHEAD: usize = 3;

pub struct Inbound {
    /// `None` once it has ended or failed.
    body: Option<Incoming>,
    /// The client sends nothing until the body is first asked for.
    awaits_continue: bool,
    received: u64,
    limit: u64,
    limits: &'static Limits,
    runtime: Handle,
}

/// Carries the body past the router. Whatever drops it, the body is drained.
#[derive(Clone)]
pub struct Parcel(pub Arc<Mutex<Option<Inbound>>>);

impl Inbound {
    pub fn new(body: Incoming, awaits_continue: bool, limits: &'static Limits) -> Self {
        Self {
            body: Some(body).filter(|body| !body.is_end_stream()),
            awaits_continue,
            received: 0,
            limit: limits.binary_body,
            limits,
            runtime: Handle::current(),
        }
    }

    /// The length that the client stated for what is left.
    pub fn length(&self) -> Option<u64> {
        (self.body.as_ref()).map_or(Some(0), |body| body.size_hint().exact())
    }

    pub fn limit_to(&mut self, limit: u64) -> Result<()> {
        self.limit = limit;
        ensure_within(self.length().unwrap_or(0), limit)
    }

    async fn next(&mut self) -> Result<Option<Bytes>> {
        self.awaits_continue = false;
        while let Some(body) = &mut self.body {
            let frame = match timeout(self.limits.stall_timeout, body.frame()).await {
                Ok(Some(Ok(frame))) => frame,
                Ok(None) => break,
                Ok(Some(Err(cause))) => {
                    return Err(self.fail(error!(BadRequest, "the body broke off: {cause}")));
                }
                Err(_) => return Err(self.fail(error!(Timeout, "the body stopped arriving"))),
            };
            if let Some(data) = frame.into_data().ok().filter(|data| !data.is_empty()) {
                self.received += data.len() as u64;
                return ensure_within(self.received, self.limit).map(|()| Some(data));
            }
        }
        self.body = None;
        Ok(None)
    }

    fn fail(&mut self, error: Error) -> Error {
        self.body = None;
        error
    }

    /// All of it. Memory is reserved as the bytes come, never on a header's word.
    pub async fn collect(&mut self, memory: &Arc<Budget>) -> Result<(Vec<u8>, Reservation)> {
        let (mut bytes, mut reservation) = (Vec::new(), memory.reserve(0)?);
        while let Some(data) = self.next().await? {
            reservation.grow(2 * data.len() as u64)?;
            bytes.extend_from_slice(&data);
        }
        Ok((bytes, reservation))
    }

    /// Splits it for a thread that may block. The future feeds the pipe from its first read on, a
    /// few chunks ahead, so that the socket never waits for that thread to wake.
    pub fn pipe(mut self) -> (impl Future<Output = ()>, Pipe) {
        let ((opens, opened), (sender, chunks)) = (oneshot::channel(), mpsc::channel(CHUNKS_AHEAD));
        let feed = async move {
            let mut goes_on = opened.await.is_ok();
            while goes_on && let Ok(place) = sender.reserve().await {
                let next = self.next().await;
                goes_on = next.is_ok();
                place.send(next);
            }
        };
        let opens = Some(opens);
        (feed, Pipe { opens, chunks })
    }
}

pub struct Pipe {
    opens: Option<oneshot::Sender<()>>,
    chunks: mpsc::Receiver<Result<Option<Bytes>>>,
}

impl Pipe {
    /// The call gives up its turn while it waits.
    pub fn reader(self, call: &Call) -> Result<impl Read> {
        Ok(Reader {
            pipe: self,
            call,
            unread: Bytes::new(),
            _ahead: call.reserve_host(CHUNKS_AHEAD * CHUNK_BYTES)?,
        })
    }
}

fn ensure_within(bytes: u64, limit: u64) -> Result<()> {
    ensure!(
        bytes <= limit,
        TooLarge,
        "the body is past the limit of {}: send large arrays as files, or in windows",
        ByteSize(limit)
    );
    Ok(())
}

/// Most clients read nothing until they have sent everything, so closing now would hide the error.
impl Drop for Inbound {
    fn drop(&mut self) {
        let Some(mut body) = self.body.take().filter(|_| !self.awaits_continue) else {
            return;
        };
        let patience = self.limits.stall_timeout;
        let drain = async move { while let Some(Ok(_)) = body.frame().await {} };
        self.runtime
            .spawn(async move { timeout(patience, drain).await });
    }
}

struct Reader<'c> {
    pipe: Pipe,
    call: &'c Call,
    unread: Bytes,
    _ahead: Reservation,
}

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() {
            self.unread = Bytes::new();
            self.call.checkpoint()?;
            let Pipe { opens, chunks } = &mut self.pipe;
            opens.take().map(|opens| opens.send(()));
            let next =
                (chunks.try_recv().ok()).or_else(|| self.call.receiving(|| chunks.blocking_recv()));
            let next = next.unwrap_or_else(|| Err(error!(BadRequest, "the body broke off")));
            self.unread = next?.unwrap_or_default();
        }
        (&mut self.unread).reader().read(buffer)
    }
}
