//! This worker's end of the channel to the master.

use std::{
    cell::RefCell,
    future::poll_fn,
    io,
    os::fd::OwnedFd,
    rc::Rc,
    task::{Poll, ready},
};

use ipc::{Channel, ToMaster, ToWorker};

use crate::runtime::{self, Event, Interest, Io};

/// Sends messages to the master, and receives its messages.
pub struct MasterLink {
    channel: RefCell<Channel<ToMaster, ToWorker>>,
    io: Io,
    output_changed: Event,
}

impl MasterLink {
    /// Takes the socket, and starts the task that writes to it.
    pub fn connect(socket: OwnedFd) -> io::Result<&'static Self> {
        let (io, channel) = (Io::new(socket.try_clone()?), RefCell::new(Channel::new(socket)));
        let link: &Self = Box::leak(Box::new(Self { channel, io, output_changed: Event::default() }));
        runtime::spawn(link.write_queued());
        Ok(link)
    }

    /// Returns a link whose master is gone, for a worker that runs on its own, as in `explain`.
    pub fn detached() -> io::Result<&'static Self> {
        Self::connect(std::os::unix::net::UnixStream::pair()?.0.into())
    }

    /// Queues a message. It arrives unless the master is gone.
    pub fn send(&self, message: &ToMaster) {
        self.send_with(message, Vec::new());
    }

    /// Queues a message with descriptors.
    pub fn send_with(&self, message: &ToMaster, descriptors: Vec<Rc<OwnedFd>>) {
        if self.channel.borrow_mut().send_shared(message, descriptors).is_ok() {
            self.output_changed.notify();
        }
    }

    /// Waits until all queued messages have been sent, or the master is gone.
    pub async fn flushed(&self) {
        self.output_changed.wait_until(|| !self.channel.borrow().has_output() || self.io.is(Interest::Broken)).await;
    }

    /// Waits for the next message. An error means that the master is gone. Only one task may call this.
    pub async fn receive(&self) -> io::Result<(ToWorker, Vec<OwnedFd>)> {
        let receive = || self.channel.borrow_mut().receive()?.ok_or(io::ErrorKind::WouldBlock.into());
        poll_fn(|_| {
            let message = ready!(self.io.poll_call(Interest::Read, |_| receive()));
            runtime::spend(0);
            Poll::Ready(message)
        })
        .await
    }

    /// Returns a message that has already arrived, without waiting.
    pub fn try_receive(&self) -> Option<(ToWorker, Vec<OwnedFd>)> {
        self.channel.borrow_mut().receive().ok().flatten()
    }

    async fn write_queued(&self) {
        loop {
            self.output_changed.wait_until(|| self.channel.borrow().has_output()).await;
            let flushed = poll_fn(|_| self.io.poll_call(Interest::Write, |_| self.channel.borrow_mut().flush())).await;
            self.output_changed.notify();
            if flushed.is_err() {
                return;
            }
        }
    }
}
