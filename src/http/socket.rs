//! A connection that a running call can watch, and that gives up on a client who stops reading.

use futures_util::FutureExt;
use parking_lot::Mutex;
use socket2::SockRef;
use std::io::{self, ErrorKind, IoSlice};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep};

/// A look at the socket is a system call.
const BETWEEN_LOOKS: Duration = Duration::from_micros(250);

#[derive(Clone)]
pub struct Socket(Arc<TcpStream>);

impl Socket {
    /// Tells whether the client has hung up, and is cheap enough to ask at every step.
    pub fn watch(&self) -> impl Fn() -> bool + Send + Sync + use<> {
        let (socket, last_look) = (self.clone(), Mutex::new((Instant::now(), false)));
        move || {
            let (when, has_ended) = &mut *last_look.lock();
            if !*has_ended && when.elapsed() > BETWEEN_LOOKS {
                (*when, *has_ended) = (Instant::now(), socket.is_at_end());
            }
            *has_ended || socket.was_closed()
        }
    }

    /// The reactor sees past unread bytes, but a lane's stands still during a call.
    fn was_closed(&self) -> bool {
        let readiness = self.0.ready(Interest::READABLE).now_or_never();
        readiness.is_some_and(|readiness| readiness.map_or(true, |r| r.is_read_closed()))
    }

    fn is_at_end(&self) -> bool {
        match SockRef::from(&*self.0).peek(&mut [MaybeUninit::uninit()]) {
            Ok(bytes) => bytes == 0,
            Err(error) => error.kind() != ErrorKind::WouldBlock,
        }
    }
}

pub struct Connection {
    pub socket: Socket,
    patience: Duration,
    stalled: Option<Pin<Box<Sleep>>>,
}

impl Connection {
    pub fn new(stream: TcpStream, patience: Duration) -> Self {
        Self {
            socket: Socket(Arc::new(stream)),
            patience,
            stalled: None,
        }
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        loop {
            ready!(self.socket.0.poll_read_ready(cx))?;
            match self.socket.0.try_read_buf(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return Poll::Ready(result.map(drop)),
            }
        }
    }
}

impl AsyncWrite for Connection {
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        while self.socket.0.poll_write_ready(cx)?.is_ready() {
            match self.socket.0.try_write_vectored(slices) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => {
                    self.stalled = None;
                    return Poll::Ready(result);
                }
            }
        }
        let patience = self.patience;
        let stalled = self
            .stalled
            .get_or_insert_with(|| Box::pin(sleep(patience)));
        stalled
            .poll_unpin(cx)
            .map(|()| Err(ErrorKind::TimedOut.into()))
    }

    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(SockRef::from(&*self.socket.0).shutdown(std::net::Shutdown::Write))
    }
}
