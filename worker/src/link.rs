//! This worker's end of a channel to another process, on the event loop.

use std::{
    cell::RefCell,
    future::poll_fn,
    io,
    os::fd::OwnedFd,
    rc::Rc,
    task::{Poll, ready},
};

use ipc::Channel;
use serde::{Serialize, de::DeserializeOwned};

use crate::runtime::{self, Event, Interest, Io};

/// Sends `Out` to a peer, and receives `In`.
pub struct Link<Out, In> {
    channel: RefCell<Channel<Out, In>>,
    io: Io,
    output_changed: Event,
}

impl<Out: Serialize, In: DeserializeOwned> Link<Out, In> {
    /// Takes the socket. Queued messages are sent only while a task runs `write_queued`.
    pub fn new(socket: OwnedFd) -> io::Result<Self> {
        let (io, channel) = (Io::new(socket.try_clone()?), RefCell::new(Channel::new(socket)));
        Ok(Self { channel, io, output_changed: Event::default() })
    }

    /// Like `send`, but writes at once what the socket takes.
    pub fn send_now(&self, message: &Out) {
        let mut channel = self.channel.borrow_mut();
        if channel.send(message, Vec::new()).is_ok() && channel.flush().is_err() {
            self.output_changed.notify();
        }
    }

    /// Like `send_now`, but drops the message if the peer is behind with its reading.
    pub fn send_optional(&self, message: &Out) {
        let mut channel = self.channel.borrow_mut();
        if channel.send_optional(message).is_ok() && channel.flush().is_err() {
            self.output_changed.notify();
        }
    }

    /// Queues a message. It arrives unless the peer is gone.
    pub fn send(&self, message: &Out) {
        self.send_with(message, Vec::new());
    }

    /// Queues a message with descriptors.
    pub fn send_with(&self, message: &Out, descriptors: Vec<Rc<OwnedFd>>) {
        if self.channel.borrow_mut().send_shared(message, descriptors).is_ok() {
            self.output_changed.notify();
        }
    }

    /// Waits until all queued messages have been sent, or the peer is gone.
    pub async fn flushed(&self) {
        self.output_changed.wait_until(|| !self.channel.borrow().has_output() || self.io.is(Interest::Broken)).await;
    }

    /// Waits for the next message. An error means that the peer is gone. Only one task may call this.
    pub async fn receive(&self) -> io::Result<(In, Vec<OwnedFd>)> {
        let receive = || self.channel.borrow_mut().receive()?.ok_or(io::ErrorKind::WouldBlock.into());
        poll_fn(|_| {
            let message = ready!(self.io.poll_call(Interest::Read, |_| receive()));
            runtime::spend(0);
            Poll::Ready(message)
        })
        .await
    }

    /// Returns a message that has already arrived, without waiting.
    pub fn try_receive(&self) -> Option<(In, Vec<OwnedFd>)> {
        self.channel.borrow_mut().receive().ok().flatten()
    }

    /// Writes the messages as they are queued. Ends when the peer is gone.
    pub async fn write_queued(&self) {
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
