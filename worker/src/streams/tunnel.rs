//! A TCP stream: a client's connection joined to a backend's. Half-closes and resets are passed on.

use std::{
    io,
    os::fd::OwnedFd,
    task::{Poll, ready},
    time::Duration,
};

use conf::Listener;
use ipc::{Bytes, HandedDirection, HandedTunnel};
use socket2::SockRef;

use super::{
    End, Session,
    pump::{Backlog, Pause, Pump, PumpError},
};
use crate::{
    net::Stream,
    runtime::{self, Interest},
};

/// A reset discards what the kernel has not sent yet, such as a server's last error message. So it waits this long for
/// that to be delivered.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(2);
const DELIVERY_POLL: Duration = Duration::from_millis(5);

/// The two sides, as indices. A direction has the index of the side that it reads.
const CLIENT: usize = 0;
const BACKEND: usize = 1;

/// The backlog of each direction, which the tunnel's task holds.
pub type Backlogs = [Backlog; 2];

/// An established TCP stream. While it is idle, this is all that is kept of it.
pub struct Tunnel {
    pub session: Session,
    pub listener: &'static Listener,
    /// The client's connection and the backend's.
    pub sides: [Stream; 2],
    pumps: [Pump; 2],
    /// The side that a write has failed on, and whether it had closed in order before that.
    broken: Option<(u8, bool)>,
}

impl Tunnel {
    pub fn new(session: Session, listener: &'static Listener, client: Stream, backend: Stream) -> Box<Self> {
        Box::new(Self { session, listener, sides: [client, backend], pumps: Default::default(), broken: None })
    }

    /// Moves bytes both ways. Returns `None` once the tunnel is idle, and can be parked.
    pub fn poll(&mut self, backlogs: &mut Backlogs) -> Poll<Option<End>> {
        let mut moved = [0; 2];
        let [up, down] = backlogs;
        let up = runtime::apart(|| self.poll_direction(CLIENT, up, &mut moved[CLIENT]));
        let down = match up {
            Poll::Ready(Err(_)) => up,
            _ => self.poll_direction(BACKEND, down, &mut moved[BACKEND]),
        };
        if moved != [0; 2] {
            self.session.count(moved[CLIENT], moved[BACKEND]);
        }
        Poll::Ready(match (up, down) {
            (Poll::Ready(Err(end)), _) | (_, Poll::Ready(Err(end))) => Some(end),
            (Poll::Pending, _) | (_, Poll::Pending) => return self.poll_input(),
            _ if self.pumps.iter().all(|pump| pump.is_closed) => Some(End::Closed),
            _ => self.end_by_broken_side(),
        })
    }

    #[inline]
    fn poll_direction(&mut self, from: usize, backlog: &mut Backlog, moved: &mut u64) -> Poll<Result<(), End>> {
        let (to, timeouts) = (1 - from, &self.session.site.settings.timeouts);
        let timeout = if to == CLIENT { timeouts.send } else { timeouts.upstream };
        while self.broken.is_none_or(|(side, _)| usize::from(side) != to) {
            match ready!(self.pumps[from].poll((&self.sides[from], &self.sides[to]), backlog, timeout, moved)) {
                Ok(Pause::Drained) => break,
                // The failed write has taken the socket's error, so that a read sees the reset as a close.
                Ok(Pause::Closed { .. }) if self.broken.is_some_and(|(_, had_closed)| !had_closed) => {
                    return Poll::Ready(Err(reset_by(from)));
                }
                Ok(Pause::Closed { is_truncated }) => self.pass_close(to, is_truncated),
                Err(PumpError::Receiver(_)) if self.broken.is_some() => return Poll::Ready(Err(reset_by(from))),
                // What that side has sent before it broke is still to be delivered, so the other direction goes on.
                Err(PumpError::Receiver(error)) => {
                    self.broken = Some((to as u8, error.kind() == io::ErrorKind::BrokenPipe));
                    self.sides[to].io().set_ready(Interest::Read);
                    *backlog = Backlog::default();
                    return runtime::poll_next_turn();
                }
                Err(PumpError::Sender) => return Poll::Ready(Err(reset_by(from))),
                Err(PumpError::Stalled) => return Poll::Ready(Err(End::Stalled)),
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Makes new input on either side wake the task. While one direction waits, the tunnel is not parked, so nothing
    /// else would restart the direction that has drained.
    fn poll_input<T>(&self) -> Poll<T> {
        // A side that is readable already belongs to a direction that waits for something else, or has ended.
        self.sides.iter().for_each(|side| _ = side.io().poll(Interest::Read));
        Poll::Pending
    }

    fn pass_close(&self, to: usize, is_truncated: bool) {
        if is_truncated {
            self.sides[to].omit_close_notify();
        }
        // After the second close, dropping a plain socket does the same with one call less.
        if !self.pumps[to].is_closed || self.sides[to].plain().is_none() {
            // If this fails, the side has been reset, which its own direction finds.
            let _ = self.sides[to].shutdown();
        }
    }

    /// Ends the tunnel if a side can take no more. One that has half-closed is not read again, so only epoll tells of a
    /// later reset.
    #[inline]
    fn end_by_broken_side(&self) -> Option<End> {
        if let Some((side, _)) = self.broken {
            return Some(reset_by(side.into()));
        }
        let is_gone = |&side: &usize| self.pumps[side].is_closed && self.sides[side].io().is(Interest::Broken);
        let side = [CLIENT, BACKEND].into_iter().find(is_gone)?;
        // On a unix socket, an orderly close shows in the same way, but leaves no error.
        Some(if matches!(SockRef::from(self.sides[side].io()).take_error(), Ok(None)) {
            End::Closed
        } else {
            reset_by(side)
        })
    }

    /// Parks both sockets, so that `runtime::next_readable` reports either.
    pub fn park(&self) -> io::Result<()> {
        self.sides.iter().zip(&self.pumps).try_for_each(|(side, pump)| {
            // A socket that has closed stays readable.
            if pump.is_closed {
                side.io().clear_ready(Interest::Read);
            }
            side.io().park()
        })
    }

    /// Closes both sides, and logs the stream. Unless both have closed or are idle, they are reset, so that neither
    /// takes what it has got for all.
    pub async fn close(self: Box<Self>, end: End) {
        let survivor = match end {
            End::Closed | End::Idle | End::Stopped => return self.session.finish(end),
            End::ClientReset => Some(&self.sides[BACKEND]),
            End::UpstreamReset => Some(&self.sides[CLIENT]),
            _ => None,
        };
        let deadline = runtime::now() + DELIVERY_TIMEOUT;
        let is_sending = |side: &Stream| !side.is_delivered() && !side.io().is(Interest::Broken);
        while survivor.is_some_and(is_sending) && runtime::now() < deadline {
            runtime::sleep(DELIVERY_POLL).await;
        }
        self.sides.iter().for_each(|side| drop(side.reset_on_close()));
        self.session.finish(end);
    }

    /// Whether the tunnel can move to another worker. A TLS session cannot.
    pub fn can_move(&self) -> bool {
        self.broken.is_none() && self.sides.iter().all(|side| side.plain().is_some())
    }

    /// Returns what a new worker must know of the tunnel, and takes the bytes out of its backlogs for that.
    pub fn describe(&self, backlogs: &mut Backlogs) -> io::Result<HandedTunnel> {
        let mut direction = |from: usize| {
            let unsent = Bytes(backlogs[from].take_bytes()?);
            io::Result::Ok(HandedDirection { unsent, is_closed: self.pumps[from].is_closed })
        };
        Ok(HandedTunnel { directions: [direction(CLIENT)?, direction(BACKEND)?], session: self.session.describe() })
    }

    /// Returns the session and the sockets of a tunnel that `can_move`.
    pub fn into_parts(self) -> (Session, [OwnedFd; 2]) {
        (self.session, self.sides.map(Stream::into_fd))
    }

    /// Continues from where an older worker has stopped. Returns the backlogs to start with.
    pub fn resume(&mut self, directions: &[HandedDirection; 2]) -> Backlogs {
        std::array::from_fn(|from| {
            let mut backlog = Backlog::default();
            if !directions[from].unsent.0.is_empty() {
                backlog.buffer.push(&directions[from].unsent.0);
            }
            self.pumps[from].is_closed = directions[from].is_closed;
            backlog
        })
    }
}

fn reset_by(side: usize) -> End {
    if side == CLIENT { End::ClientReset } else { End::UpstreamReset }
}
