//! A `Connection` with what the worker puts around it. The owner of a stream acts only when it has been woken, so a lost
//! wake-up shows as a stream that never finishes.

use std::{cell::Cell, collections::BTreeMap, mem, time::Duration};

use super::{
    blocks::List,
    conversation::{Endpoint, Message, Received},
    ledger::Ledger,
};
use crate::{
    message::{Field, Fields, Method, Name, Response, Status, date},
    proto::h2::{
        Body, Connection, ConnectionError, ErrorCode, OutgoingHead, Owner, Pause, Role, StreamError, StreamId,
        frame::{self, kind, setting},
    },
};

pub const MAX_HEAD: usize = 32 << 10;
/// How far DATA may fill the output.
const BATCH: usize = 64 << 10;

/// Whether the reader and the writer of a stream wait to be woken.
#[derive(Default)]
pub struct Sleep {
    reader: Cell<bool>,
    writer: Cell<bool>,
}

impl Owner for Sleep {
    fn wake(&self) {
        self.reader.set(false);
        self.writer.set(false);
    }

    fn set_buffered(&mut self, bytes: usize) {
        assert!(bytes < 8 << 20, "a stream holds {bytes} bytes");
    }
}

/// The simulated owner of one stream, with how much of its message it has sent and whether it has read a head.
#[derive(Default)]
struct Task {
    has_read_head: bool,
    has_sent_head: bool,
    sent: usize,
    has_sent_all: bool,
}

/// The endpoint under test: our own `Connection`, with simulated owners for its streams.
pub struct Ours<'a> {
    pub connection: Connection<Sleep>,
    pub failure: Option<ConnectionError>,
    pub now: Duration,
    role: Role,
    /// The messages that the endpoint sends on streams 1, 3 and so on. The list repeats.
    messages: &'a [Message],
    tasks: BTreeMap<StreamId, Task>,
    received: Received,
    input: Vec<u8>,
    out: Vec<u8>,
    /// How much of `out` the ledger has seen.
    audited: usize,
    ledger: Ledger,
}

impl<'a> Ours<'a> {
    pub fn new(role: Role, messages: &'a [Message]) -> Self {
        let (now, mut out) = (Duration::ZERO, Vec::new());
        let connection = Connection::new(role, MAX_HEAD, now, &mut out);
        let (tasks, received, input, ledger) = Default::default();
        Self { connection, failure: None, now, role, messages, tasks, received, input, out, audited: 0, ledger }
    }

    /// Processes bytes, and accepts no stream. A connection error is kept in `failure`.
    pub fn feed(&mut self, bytes: &[u8]) {
        self.input.extend_from_slice(bytes);
        while self.failure.is_none() {
            self.audit();
            let mut rest = &self.input[..];
            let pause = self.connection.receive(&mut rest, self.now, &mut self.out);
            let taken = self.input.len() - rest.len();
            self.ledger.received(&self.input[..taken]);
            self.input.drain(..taken);
            match pause {
                Ok(Pause::NeedsInput | Pause::OutputFull) => break,
                Ok(Pause::Yielded) => assert!(taken > 0),
                Ok(Pause::AtCapacity(until)) => assert!(mem::replace(&mut self.now, until) < until),
                Err(error) => self.failure = Some(error),
            }
        }
    }

    /// Takes the new streams. After a connection error, ends the connection as the driver does.
    pub fn accept(&mut self) {
        while let Some(incoming) = self.connection.accept() {
            let request = incoming.request;
            let message = self.received.entry(incoming.id).or_default();
            message.start = match incoming.defect {
                None => format!("{} {}", request.method.as_str(), request.uri.as_sent()),
                Some(defect) => format!("{defect:?}"),
            };
            message.fields = list(&request.fields);
            self.tasks.insert(incoming.id, Task { has_read_head: true, ..Task::default() });
        }
        if self.failure.is_some() {
            self.connection.fail(StreamError::Closed);
        }
    }

    /// Returns the streams that the endpoint has not released.
    pub fn streams(&self) -> Vec<StreamId> {
        self.tasks.keys().copied().collect()
    }

    fn message(&self, id: StreamId) -> &'a Message {
        &self.messages[id as usize / 2 % self.messages.len()]
    }

    fn audit(&mut self) {
        self.ledger.sent(&self.out[self.audited..]);
        self.audited = self.out.len();
    }

    fn try_write(&mut self, id: StreamId, most: usize) -> Result<(), StreamError> {
        let message = self.message(id);
        let (connection, out, task) = (&mut self.connection, &mut self.out, self.tasks.get_mut(&id).unwrap());
        if !mem::replace(&mut task.has_sent_head, true) {
            let response = Response::of(Status::OK, fields(&message.fields), message.declared_length());
            task.has_sent_all = !message.has_body();
            return connection.send_response(id, &response, &date::at(0), task.has_sent_all, out);
        }
        let (rest, mut last_frame) = (&message.body[task.sent..], None);
        if !rest.is_empty() {
            let wanted = rest.len().min(most) as u64;
            let Ok(room) = connection.room(id, wanted, BATCH.saturating_sub(out.len()))? else {
                connection.owner(id).writer.set(true);
                return Ok(());
            };
            assert!((1..=wanted).contains(&(room as u64)));
            last_frame = Some(out.len());
            connection.send_data(id, &rest[..room], wanted, out);
            task.sent += room;
        }
        task.has_sent_all = task.sent == message.body.len();
        match task.has_sent_all {
            false => Ok(()),
            true if message.trailers.is_empty() => connection.send_end(id, last_frame, out),
            true => connection.send_trailers(id, &fields(&message.trailers), out),
        }
    }

    fn try_read(&mut self, id: StreamId) -> Result<(), StreamError> {
        let (task, message) = (self.tasks.get_mut(&id).unwrap(), self.received.entry(id).or_default());
        while !task.has_read_head {
            let Some(response) = self.connection.next_response(id)? else {
                self.connection.owner(id).reader.set(true);
                return Ok(());
            };
            (message.start, message.fields) = (response.status.0.to_string(), list(&response.fields));
            task.has_read_head = !response.status.is_interim();
        }
        let mut bytes = Vec::new();
        match self.connection.read(id, &mut bytes, &mut self.out)? {
            Body::Bytes => message.body.append(&mut bytes),
            Body::Pending => self.connection.owner(id).reader.set(true),
            Body::End(trailers) => (message.trailers, message.is_whole) = (list(&trailers.unwrap_or_default()), true),
        }
        Ok(())
    }

    fn has_read_all(&self, id: StreamId) -> bool {
        self.received.get(&id).is_some_and(|message| message.is_whole)
    }

    fn release_if_done(&mut self, id: StreamId, outcome: Result<(), StreamError>) {
        if outcome.is_err() || self.tasks[&id].has_sent_all && self.has_read_all(id) {
            self.cancel(id);
        }
    }
}

impl Endpoint for Ours<'_> {
    fn receive(&mut self, bytes: &[u8]) {
        self.now += Duration::from_millis(100);
        self.feed(bytes);
        assert_eq!(self.failure, None);
        self.accept();
    }

    fn take_output(&mut self) -> Vec<u8> {
        self.audit();
        self.audited = 0;
        self.connection.schedule(BATCH);
        if self.connection.stream_count() == 0 && self.failure.is_none() {
            self.ledger.assert_all_is_credited();
            assert!(!self.connection.has_waiting_streams());
        }
        mem::take(&mut self.out)
    }

    fn open(&mut self, id: StreamId) {
        assert_eq!(self.role, Role::Client);
        let message = self.message(id);
        let (method, target) = message.start.split_once(' ').unwrap();
        let (method, mut fields) = (&Method::of(method), fields(&message.fields));
        fields.push(Name::Host, "localhost");
        let (length, has_body) = (message.declared_length(), message.has_body());
        let head = OutgoingHead { method, https: true, target, fields: &fields, length, has_body };
        assert_eq!(self.connection.send_request(&head, &mut self.out), Ok(id));
        self.tasks.insert(id, Task { has_sent_head: true, has_sent_all: !has_body, ..Task::default() });
    }

    fn write(&mut self, id: StreamId, most: usize) {
        if self.tasks.get(&id).is_some_and(|task| !task.has_sent_all) && !self.connection.owner(id).writer.get() {
            let outcome = self.try_write(id, most);
            self.release_if_done(id, outcome);
        }
    }

    fn read(&mut self, id: StreamId) {
        if self.tasks.contains_key(&id) && !self.has_read_all(id) && !self.connection.owner(id).reader.get() {
            let outcome = self.try_read(id);
            self.release_if_done(id, outcome);
        }
    }

    fn cancel(&mut self, id: StreamId) {
        if self.tasks.remove(&id).is_some() {
            self.connection.release(id, ErrorCode::CANCEL, &mut self.out);
        }
    }

    /// `Connection` never changes its settings, so this frame bypasses both it and the ledger. The connection keeps
    /// granting credit by its own window, so a conversation must restore that window before a stream can finish.
    fn set_window(&mut self, size: Option<u32>) {
        self.audit();
        let size = size.unwrap_or(if self.role == Role::Server { 512 << 10 } else { 256 << 10 });
        let payload = [&setting::INITIAL_WINDOW_SIZE.to_be_bytes()[..], &size.to_be_bytes()].concat();
        frame::write(&mut self.out, kind::SETTINGS, 0, 0, &payload);
        self.audited = self.out.len();
    }

    fn received(&self) -> &Received {
        &self.received
    }
}

fn fields(list: &List) -> Fields {
    let mut fields = Fields::default();
    list.iter().for_each(|(name, value)| fields.push_field(Field::new(name, value)));
    fields
}

fn list(fields: &Fields) -> List {
    fields.iter().map(|field| (field.name.to_ascii_lowercase(), field.value.into())).collect()
}
