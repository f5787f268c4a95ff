//! `listing`: the pool reads and sorts a directory, and the loop writes it out a few rows at a time.

use std::{cell::Cell, io, time::Duration};

use super::{Failure, FileRequest, Outcome, failure, is_hidden, page::Page};
use crate::{
    access::guard,
    fs::{Directory, Kind, MAX_ITEMS, Order, Progress, Reading, SortKey, on_disk},
    message::{Method, Name, Piece, Reply, Request, Response, Status, Uri, coding::weighted},
    runtime::{self, Counted, Event},
};

/// The directories that are being read, each with its descriptors.
const MAX_OPEN: usize = 64;
/// Only so many of them may go past `LARGE` entries at a time, which bounds their memory.
const MAX_READING: usize = 2;
const LARGE: usize = 4096;
/// The entries that a worker holds for all the listings that it is sending.
const MAX_HELD: usize = 2 * MAX_ITEMS;
const ROWS_PER_TURN: usize = 256;

/// What one worker's listings have in use.
#[derive(Default)]
pub struct Listings {
    open: Cell<usize>,
    reading: Cell<usize>,
    held: Cell<usize>,
    freed: Event,
}

impl Listings {
    fn claim<'a>(&'a self, count: &'a Cell<usize>, amount: usize, most: usize) -> Option<Counted<'a>> {
        (count.get() + amount <= most).then(|| Counted::new(count, amount).notifying(&self.freed))
    }

    async fn wait_for<'a>(&'a self, count: &'a Cell<usize>, most: usize, timeout: Duration) -> io::Result<Counted<'a>> {
        let turn = async { Ok(self.freed.wait_for(|| self.claim(count, 1, most)).await) };
        runtime::within(timeout, turn).await.map_err(|_| busy())
    }
}

impl FileRequest<'_> {
    /// The path ends with a slash.
    pub(super) async fn list(self, reply: &mut impl Reply) -> Result<Outcome, Failure> {
        let order = order(self.request.target());
        let Some((mut directory, _held)) =
            self.read(order).await.map_err(|error| failure(self.root, self.path, &error))?
        else {
            return Ok(Outcome::Missing);
        };
        if guard::may_hide_entries(self.request) {
            self.drop_guarded(&mut directory).await;
        }
        let page =
            Page { directory: &directory, path: self.request.uri.decoded(), order, json: wants_json(self.request) };
        let response = Response::new(Status::OK, None)
            .with(Name::ContentType, page.content_type())
            .with(Name::Vary, Name::Accept.as_str())
            .with(Name::CacheControl, "no-cache");
        let (mut text, count) = (page.start(), directory.items.len());
        if count <= ROWS_PER_TURN {
            page.write_rows(&mut text, 0..count);
            reply.whole(response, (text + page.end()).as_bytes()).await?;
            return Ok(Outcome::Served);
        }
        reply.start(response)?;
        for first in (0..count).step_by(ROWS_PER_TURN).take_while(|_| self.request.method != Method::Head) {
            page.write_rows(&mut text, first..count.min(first + ROWS_PER_TURN));
            reply.send(Piece::Bytes(text.as_bytes())).await?;
            text.clear();
            runtime::yield_now().await;
        }
        reply.send(Piece::Bytes(page.end().as_bytes())).await?;
        reply.finish(None).await?;
        Ok(Outcome::Served)
    }

    /// Removes the entries that the request has not passed the guards of.
    async fn drop_guarded(self, directory: &mut Directory) {
        let mut kept = 0;
        for index in 0..directory.items.len() {
            let item = &directory.items[index];
            let slash = if item.length.is_none() { &b"/"[..] } else { b"" };
            if !guard::hides_entry(self.request, &[self.path, directory.name(item), slash].concat()) {
                directory.items.swap(kept, index);
                kept += 1;
            }
            if (index + 1) % ROWS_PER_TURN == 0 {
                runtime::yield_now().await;
            }
        }
        directory.items.truncate(kept);
    }

    async fn read(self, order: Order) -> io::Result<Option<(Directory, Counted<'static>)>> {
        let (listings, root, path) = (&self.worker.listings, self.root, self.path.to_vec());
        if root.look(&path).await?.kind != Kind::Directory {
            return Ok(None);
        }
        let private = &self.worker.prepared.private_files;
        let patience = root.settings.timeouts.send;
        let _open = listings.wait_for(&listings.open, MAX_OPEN, patience).await?;
        let slice = move |reading: Box<Reading>| reading.advance(order, |path| !is_hidden(path, root.settings));
        let mut progress =
            on_disk(move || Reading::open(root, path, private)?.map_or(Ok(Progress::Missing), slice)).await?;
        let mut turn = None;
        let directory = loop {
            let reading = match progress {
                Progress::Partial(reading) => reading,
                Progress::Done(directory) => break directory,
                Progress::Missing => return Ok(None),
            };
            if turn.is_none() && reading.count() > LARGE {
                turn = Some(listings.wait_for(&listings.reading, MAX_READING, patience).await?);
            }
            progress = on_disk(move || slice(reading)).await?;
        };
        let held = listings.claim(&listings.held, directory.items.len().saturating_sub(ROWS_PER_TURN), MAX_HELD);
        Ok(Some((directory, held.ok_or_else(busy)?)))
    }
}

fn busy() -> io::Error {
    io::Error::new(io::ErrorKind::ResourceBusy, "too many large listings are under way")
}

fn order(uri: &Uri) -> Order {
    let key = match uri.parameter("sort").next().as_deref() {
        Some(b"size") => SortKey::Size,
        Some(b"modified") => SortKey::Modified,
        _ => SortKey::Name,
    };
    Order { key, descending: uri.parameter("order").any(|order| order == b"desc") }
}

fn wants_json(request: &Request) -> bool {
    let weight = |wanted: &str| {
        let mut members = request.fields.list(Name::Accept).map(weighted);
        members.find(|(name, _)| name.eq_ignore_ascii_case(wanted.as_bytes())).map_or(0, |(_, weight)| weight)
    };
    weight("application/json") > weight("text/html")
}
