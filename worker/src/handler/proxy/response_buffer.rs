//! `buffer_response`: holds what a slow client has not taken yet, so that the app is free sooner.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    io,
    pin::pin,
    rc::Rc,
    time::Duration,
};

use futures_lite::future;

use crate::{
    context::Worker,
    fs::{Extent, MemoryBuffer, Spool, SpoolClaim},
    log::log,
    message::{Fields, Name, Piece, Reply, Request, RequestError, Response, Sink, TransferError, TransferResult},
    runtime::{self, Event},
};

/// How long to wait for a spool file's descriptor. It is short, since a response with no spool file only slows down.
const DESCRIPTOR_WAIT: Duration = Duration::from_millis(20);
/// The most that is buffered in memory before it goes to a spool file. A worker that holds many bodies spools sooner.
const MAX_IN_MEMORY: usize = 256 << 10;
/// The size at which a new spool file is begun, so that an endless response frees the space that has been sent.
const MAX_FILE: u64 = 64 << 20;
/// How far the app may run ahead of one client.
const MAX_AHEAD: u64 = 1 << 30;

/// A queue between the proxy and the client. The proxy writes to it as a `Reply`, while `run` empties it into the real
/// one.
pub struct ResponseBuffer<'a> {
    worker: &'static Worker,
    request: &'a Request,
    /// The queue, oldest first. All of it comes before `newest`.
    items: RefCell<VecDeque<Queued>>,
    newest: RefCell<MemoryBuffer>,
    /// The spool file that is being filled. It and `newest` are taken out during a write.
    spool: Cell<Option<Spool>>,
    /// Whether the app is held to the client's pace: after `X-Accel-Buffering: no`, or once spooling has failed.
    cannot_spool: Cell<bool>,
    closed: Cell<bool>,
    changed: Event,
}

/// A call on the `Reply` that waits to be delivered.
enum Queued {
    Interim(Response),
    Start(Response),
    Bytes(MemoryBuffer),
    /// The claim keeps the space counted against `max_spool`.
    File(Extent, Rc<SpoolClaim>),
    Finish(Option<Fields>),
}

impl<'a> ResponseBuffer<'a> {
    pub fn new(worker: &'static Worker, request: &'a Request) -> Self {
        Self {
            worker,
            request,
            items: RefCell::default(),
            newest: RefCell::new(MemoryBuffer::new(&worker.spool_space)),
            spool: Cell::new(None),
            cannot_spool: Cell::new(false),
            closed: Cell::new(false),
            changed: Event::default(),
        }
    }

    /// Runs `fill`, and delivers all that it has written, even if it fails.
    pub async fn run<T>(
        &self,
        fill: impl Future<Output = Result<T, RequestError>>,
        reply: &mut impl Reply,
    ) -> Result<T, RequestError> {
        let fill = async {
            let outcome = fill.await;
            self.closed.set(true);
            self.changed.notify();
            Ok(outcome)
        };
        future::try_zip(runtime::uncharged(pin!(fill)), self.deliver(reply)).await?.0
    }

    async fn deliver(&self, reply: &mut impl Reply) -> TransferResult {
        loop {
            let mut next = pin!(self.changed.wait_for(|| self.take().map(Some).or(self.closed.get().then_some(None))));
            let item = match future::poll_once(&mut next).await {
                Some(item) => item,
                None => {
                    reply.flush().await?;
                    let abandoned = async {
                        reply.abandoned().await;
                        Err(TransferError::abandoned())
                    };
                    future::or(async { Ok(next.await) }, abandoned).await?
                }
            };
            match item {
                None => return Ok(()),
                Some(Queued::Interim(response)) => reply.interim(response).await?,
                Some(Queued::Start(response)) => reply.start(response)?,
                Some(Queued::Bytes(bytes)) => reply.send(Piece::Bytes(&bytes)).await?,
                Some(Queued::File(extent, _claim)) => reply.send(Piece::File(extent)).await?,
                Some(Queued::Finish(trailers)) => return reply.finish(trailers).await,
            }
        }
    }

    fn take(&self) -> Option<Queued> {
        let item = self.items.borrow_mut().pop_front().or_else(|| self.take_newest())?;
        self.changed.notify();
        Some(item)
    }

    fn take_newest(&self) -> Option<Queued> {
        Some(self.newest.borrow_mut().take()).filter(|bytes| !bytes.is_empty()).map(Queued::Bytes)
    }

    fn push(&self, item: Queued) {
        let mut items = self.items.borrow_mut();
        match (items.back_mut(), item) {
            // Adjacent extents are merged, so that the queue stays short however small the writes are.
            (Some(Queued::File(last, claim)), Queued::File(next, same)) if Rc::ptr_eq(claim, &same) => {
                last.length += next.length;
            }
            (_, item) => items.push_back(item),
        }
        self.changed.notify();
    }

    /// Returns the bytes in spool files that the client has not been offered yet.
    fn spooled(&self) -> u64 {
        self.items.borrow().iter().map(|item| if let Queued::File(extent, _) = item { extent.length } else { 0 }).sum()
    }

    /// Adds bytes of the body, and waits until there is room for more.
    async fn append(&self, bytes: &[u8]) {
        self.newest.borrow_mut().push(bytes);
        self.changed.notify();
        let has_room = || !self.newest.borrow().is_full(MAX_IN_MEMORY);
        if !has_room() {
            // Yield first: a client that keeps up takes the bytes meanwhile, which spares the disk.
            runtime::yield_now().await;
            // The app goes on as soon as one file has been taken, so it does not wait long enough to time out.
            self.changed.wait_until(|| self.spooled() < MAX_AHEAD).await;
        }
        if !has_room()
            && !self.cannot_spool.get()
            && let Err(error) = self.spill().await
        {
            log!(Warn, request = self.request, "cannot spool a response, so the app waits for its client: {error}");
            self.cannot_spool.set(true);
        }
        self.changed.wait_until(has_room).await;
    }

    /// Moves `newest` to the spool file. After an error the bytes are still in `newest`.
    async fn spill(&self) -> io::Result<()> {
        self.worker.spool_space.admit_response(self.newest.borrow().len() as u64)?;
        let spool = self.spool.take().filter(|spool| spool.len() < MAX_FILE);
        let mut spool = spool.unwrap_or_else(|| Spool::new(&self.worker.spool_space, DESCRIPTOR_WAIT));
        let mut bytes = self.newest.borrow_mut().take();
        let appended = spool.append(&mut bytes).await;
        self.newest.replace(bytes);
        self.changed.notify();
        self.push(Queued::File(appended?, spool.claim()));
        self.spool.set(Some(spool));
        Ok(())
    }
}

impl Sink for &ResponseBuffer<'_> {
    fn set_timeout(&mut self, _: Duration) {}

    async fn send(&mut self, piece: Piece<'_>) -> TransferResult {
        let append = async |bytes: &[u8]| {
            self.append(bytes).await;
            Ok(())
        };
        piece.copy_to(append).await
    }

    async fn flush(&mut self) -> TransferResult {
        Ok(())
    }

    async fn finish(&mut self, trailers: Option<Fields>) -> TransferResult {
        self.items.borrow_mut().extend(self.take_newest());
        self.push(Queued::Finish(trailers));
        Ok(())
    }
}

impl Reply for &ResponseBuffer<'_> {
    async fn interim(&mut self, response: Response) -> TransferResult {
        self.push(Queued::Interim(response));
        Ok(())
    }

    fn start(&mut self, response: Response) -> TransferResult {
        if response.fields.lists(Name::XAccelBuffering, "no") {
            self.cannot_spool.set(true);
        }
        self.push(Queued::Start(response));
        Ok(())
    }

    /// Never returns, since `deliver` watches the client.
    async fn abandoned(&mut self) {
        std::future::pending().await
    }
}
