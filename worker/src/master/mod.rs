//! This worker's end of the channel to the master.

pub mod stats;

use std::{
    cell::{OnceCell, RefCell},
    future::poll_fn,
    io,
    os::fd::OwnedFd,
    rc::Rc,
    task::{Poll, ready},
};

use ipc::{Channel, ToMaster, ToWorker};

pub use self::stats::StatsClient;
use crate::runtime::{self, Event, Interest, Io};

thread_local! {
    static LINK: OnceCell<&'static Link> = const { OnceCell::new() };
}

struct Link {
    channel: RefCell<Channel<ToMaster, ToWorker>>,
    io: Io,
    output_changed: Event,
}

/// Takes the socket, and starts the task that writes to it.
pub fn connect(socket: OwnedFd) -> io::Result<()> {
    let (io, channel) = (Io::new(socket.try_clone()?), RefCell::new(Channel::new(socket)));
    let link: &Link = Box::leak(Box::new(Link { channel, io, output_changed: Event::default() }));
    LINK.with(|cell| *cell.get_or_init(|| link));
    runtime::spawn(async {
        loop {
            link.output_changed.wait_until(|| link.channel.borrow().has_output()).await;
            let flushed = poll_fn(|_| link.io.poll_call(Interest::Write, |_| link.channel.borrow_mut().flush())).await;
            link.output_changed.notify();
            if flushed.is_err() {
                return;
            }
        }
    });
    Ok(())
}

/// Queues a message. It arrives unless the master is gone.
pub fn send(message: &ToMaster) {
    send_with(message, Vec::new());
}

/// The same, with descriptors.
pub fn send_with(message: &ToMaster, descriptors: Vec<Rc<OwnedFd>>) {
    let link = link();
    if link.channel.borrow_mut().send_shared(message, descriptors).is_ok() {
        link.output_changed.notify();
    }
}

/// Waits until all that was told has been sent, or the master is gone.
pub async fn flushed() {
    let link = link();
    link.output_changed.wait_until(|| !link.channel.borrow().has_output() || link.io.is(Interest::Broken)).await;
}

/// The next message. An error means that the master is gone. Only one task may listen.
pub async fn listen() -> io::Result<(ToWorker, Vec<OwnedFd>)> {
    let link = link();
    let receive = || link.channel.borrow_mut().receive()?.ok_or(io::ErrorKind::WouldBlock.into());
    poll_fn(|_| {
        let message = ready!(link.io.poll_call(Interest::Read, |_| receive()));
        runtime::spend(0);
        Poll::Ready(message)
    })
    .await
}

/// A message that has arrived already.
pub fn waiting() -> Option<(ToWorker, Vec<OwnedFd>)> {
    link().channel.borrow_mut().receive().ok().flatten()
}

fn link() -> &'static Link {
    LINK.with(|link| *link.get().expect("a worker connects first"))
}
