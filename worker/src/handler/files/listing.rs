//! `listing`: the pool reads and sorts a directory, and the loop writes it out a few rows at a time.

use std::{cell::Cell, io};

use super::{Ask, Failure, Outcome, failure, is_hidden, page::Page};
use crate::{
    body::{Piece, Reply},
    fs::{Directory, Kind, MAX_ITEMS, Order, SortKey, on_disk},
    http::{Method, Name, Request, Response, Status, Uri, coding::weighted},
    runtime::{self, Event},
};

/// A large directory keeps a thread for long, so the rest of the pool is left to files.
const MAX_READING: usize = 2;
/// The entries that a worker holds for all the listings that it is sending.
const MAX_HELD: usize = 2 * MAX_ITEMS;
const ROWS_PER_TURN: usize = 256;

/// What one worker's listings have in use.
#[derive(Default)]
pub struct Listings {
    reading: Cell<usize>,
    held: Cell<usize>,
    freed: Event,
}

/// A part of one of the counts in `Listings`.
struct Claim<'a> {
    count: &'a Cell<usize>,
    amount: usize,
    freed: &'a Event,
}

impl Listings {
    fn claim<'a>(&'a self, count: &'a Cell<usize>, amount: usize, most: usize) -> Option<Claim<'a>> {
        (count.get() + amount <= most).then(|| {
            count.update(|count| count + amount);
            Claim { count, amount, freed: &self.freed }
        })
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.count.update(|count| count - self.amount);
        self.freed.notify();
    }
}

impl Ask<'_> {
    /// The path ends with a slash.
    pub(super) async fn list(self, reply: &mut impl Reply) -> Result<Outcome, Failure> {
        let order = order(self.request.target());
        let Some((directory, _held)) = self.read(order).await.map_err(|error| failure(self.root, self.path, &error))?
        else {
            return Ok(Outcome::Missing);
        };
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

    async fn read(self, order: Order) -> io::Result<Option<(Directory, Claim<'static>)>> {
        let (listings, root, path) = (&self.services.listings, self.root, self.path.to_vec());
        if root.look(&path).await?.kind != Kind::Directory {
            return Ok(None);
        }
        let busy = || io::Error::new(io::ErrorKind::ResourceBusy, "too many large listings are under way");
        let turn = async { Ok(listings.freed.wait_for(|| listings.claim(&listings.reading, 1, MAX_READING)).await) };
        let _reading = runtime::within(root.settings.timeouts.send, turn).await.map_err(|_| busy())?;
        let read = move || Directory::read(root, &path, order, |path| !is_hidden(path, root.settings));
        let Some(directory) = on_disk(read).await? else { return Ok(None) };
        let held = listings.claim(&listings.held, directory.items.len().saturating_sub(ROWS_PER_TURN), MAX_HELD);
        Ok(Some((directory, held.ok_or_else(busy)?)))
    }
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
