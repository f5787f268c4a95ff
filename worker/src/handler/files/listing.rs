//! `listing`: the offload pool reads and sorts a directory, and the event loop writes it out a few rows at a time.

use super::{FileRequest, Outcome, failure, is_hidden, page::ListingPage};
use crate::{
    access::guard,
    fs::{Directory, Order, SortKey},
    message::{Method, Name, Piece, Reply, Request, RequestError, Response, Status, Uri, coding::weighted},
    runtime,
};

const ROWS_PER_TURN: usize = 256;

impl FileRequest<'_> {
    /// Sends the listing of the directory at `self.path`, which ends with a slash.
    pub(super) async fn list(self, reply: &mut impl Reply) -> Result<Outcome, RequestError> {
        let order = order(self.request.target());
        let (root, private) = (self.root, &self.worker.prepared.private_files);
        let is_shown = move |path: &[u8]| !is_hidden(path, root.settings);
        let read =
            self.worker.listings.read(root, self.path.to_vec(), private, order, root.settings.timeouts.send, is_shown);
        let Some((mut directory, _held)) = read.await.map_err(|error| failure(root, self.path, &error))? else {
            return Ok(Outcome::Missing);
        };
        if guard::may_hide_entries(self.request) {
            self.drop_guarded(&mut directory).await;
        }
        let page = ListingPage {
            directory: &directory,
            path: self.request.uri.decoded(),
            order,
            json: wants_json(self.request),
        };
        let response = Response::new(Status::OK, None)
            .with(Name::ContentType, page.content_type())
            .with(Name::Vary, Name::Accept.as_str())
            .with(Name::CacheControl, "no-cache");
        let (mut text, count) = (page.start(), directory.items.len());
        if count <= ROWS_PER_TURN {
            page.write_rows(&mut text, 0..count);
            reply.send_whole(response, (text + page.end()).as_bytes()).await?;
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
