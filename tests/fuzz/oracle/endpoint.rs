//! The oracle's client or server, as one side of a conversation.

use std::{collections::BTreeMap, pin::Pin, task::Poll};

use ::http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use bytes::Bytes;
use h2::{Reason, RecvStream, SendStream, client, server};

use super::{context, list, pipe::Pipe};
use crate::{
    h2_properties::{
        blocks::List,
        conversation::{Endpoint, Message, Received},
    },
    proto::h2::{Role, StreamId},
};

/// A limit so high that the oracle's own flood protection never triggers.
const UNLIMITED: usize = 1 << 30;

enum Connection {
    Client(client::SendRequest<Bytes>, client::Connection<Pipe>),
    AwaitsPreface(server::Handshake<Pipe>),
    Server(server::Connection<Pipe, Bytes>),
}

/// The handles that a stream has at this point.
#[derive(Default)]
struct Stream {
    response: Option<client::ResponseFuture>,
    respond: Option<server::SendResponse<Bytes>>,
    reader: Option<RecvStream>,
    writer: Option<SendStream<Bytes>>,
    sent: usize,
    has_sent_all: bool,
}

pub struct OracleEndpoint<'a> {
    streams: BTreeMap<StreamId, Stream>,
    connection: Connection,
    pipe: Pipe,
    messages: &'a [Message],
    received: Received,
}

impl<'a> OracleEndpoint<'a> {
    /// Creates an endpoint that sends `messages` on streams 1, 3 and so on.
    pub fn new(role: Role, messages: &'a [Message], table_size: u32) -> Self {
        let pipe = Pipe::default();
        // Both builders have these methods, but no trait for them.
        macro_rules! handshake {
            ($builder:ty) => {
                <$builder>::new()
                    .header_table_size(table_size)
                    .data_frame_budget(UNLIMITED)
                    .max_local_error_reset_streams(None)
                    .reset_stream_duration(std::time::Duration::from_secs(3600))
                    .handshake(pipe.clone())
            };
        }
        let connection = match role {
            Role::Server => Connection::AwaitsPreface(handshake!(server::Builder)),
            Role::Client => match std::pin::pin!(handshake!(client::Builder)).poll(&mut context()) {
                Poll::Ready(Ok((sender, connection))) => Connection::Client(sender, connection),
                _ => panic!("a client's handshake only writes"),
            },
        };
        Self { streams: BTreeMap::new(), connection, pipe, messages, received: Received::new() }
    }

    fn drive(&mut self) {
        if let Connection::AwaitsPreface(handshake) = &mut self.connection
            && let Poll::Ready(connection) = Pin::new(handshake).poll(&mut context())
        {
            self.connection = Connection::Server(connection.unwrap());
        }
        match &mut self.connection {
            Connection::AwaitsPreface(_) => {}
            Connection::Client(_, connection) => {
                let end = Pin::new(connection).poll(&mut context());
                assert!(end.is_pending(), "the oracle has closed: {end:?}");
            }
            Connection::Server(connection) => {
                while let Poll::Ready(next) = connection.poll_accept(&mut context()) {
                    let (request, respond) = next.expect("the oracle has closed").unwrap();
                    let (id, (head, reader)) = (respond.stream_id().as_u32(), request.into_parts());
                    let start = format!("{} {}", head.method, head.uri.path_and_query().unwrap());
                    self.received.insert(id, Message { start, fields: list(&head.headers), ..Message::default() });
                    self.streams
                        .insert(id, Stream { respond: Some(respond), reader: Some(reader), ..Stream::default() });
                }
            }
        }
    }
}

impl Endpoint for OracleEndpoint<'_> {
    fn receive(&mut self, bytes: &[u8]) {
        self.pipe.push_input(bytes);
        self.drive();
    }

    fn take_output(&mut self) -> Vec<u8> {
        self.drive();
        self.pipe.take_output()
    }

    fn open(&mut self, id: StreamId) {
        let Connection::Client(sender, _) = &mut self.connection else { panic!("a server opens no stream") };
        let message = &self.messages[id as usize / 2];
        let (method, target) = message.start.split_once(' ').unwrap();
        let mut request = Request::builder().method(method).uri(format!("https://localhost{target}")).body(()).unwrap();
        *request.headers_mut() = head(message);
        let has_sent_all = !message.has_body();
        let (response, writer) = sender.send_request(request, has_sent_all).unwrap();
        let (response, writer) = (Some(response), Some(writer));
        self.streams.insert(id, Stream { response, writer, has_sent_all, ..Stream::default() });
        self.drive();
    }

    /// An error here means a reset, which the conversation notices unless it has cancelled the stream.
    fn write(&mut self, id: StreamId, most: usize) {
        let Some(stream) = self.streams.get_mut(&id).filter(|stream| !stream.has_sent_all) else { return };
        let message = &self.messages[id as usize / 2];
        if let Some(mut respond) = stream.respond.take() {
            let mut response = Response::new(());
            *response.headers_mut() = head(message);
            stream.has_sent_all = !message.has_body();
            stream.writer = respond.send_response(response, stream.has_sent_all).ok();
        } else if let Some(writer) = &mut stream.writer {
            let rest = &message.body[stream.sent..];
            let piece = Bytes::copy_from_slice(&rest[..rest.len().min(most)]);
            (stream.sent, stream.has_sent_all) = (stream.sent + piece.len(), piece.len() == rest.len());
            let _ = writer.send_data(piece, stream.has_sent_all && message.trailers.is_empty());
            if stream.has_sent_all && !message.trailers.is_empty() {
                let _ = writer.send_trailers(header_map(&message.trailers));
            }
        }
    }

    fn read(&mut self, id: StreamId) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        let message = self.received.entry(id).or_default();
        if let Some(Poll::Ready(response)) = stream.response.as_mut().map(|it| Pin::new(it).poll(&mut context())) {
            stream.response = None;
            let Ok((head, reader)) = response.map(Response::into_parts) else { return };
            (message.start, message.fields) = (head.status.as_str().into(), list(&head.headers));
            stream.reader = Some(reader);
        }
        let Some(reader) = stream.reader.as_mut().filter(|_| !message.is_whole) else { return };
        loop {
            match reader.poll_data(&mut context()) {
                Poll::Ready(Some(Ok(bytes))) => {
                    let _ = reader.flow_control().release_capacity(bytes.len());
                    message.body.extend_from_slice(&bytes);
                }
                Poll::Ready(None) => break,
                Poll::Ready(Some(Err(_))) | Poll::Pending => return,
            }
        }
        if let Poll::Ready(Ok(trailers)) = reader.poll_trailers(&mut context()) {
            (message.trailers, message.is_whole) = (list(&trailers.unwrap_or_default()), true);
        }
    }

    fn cancel(&mut self, id: StreamId) {
        let Some(stream) = self.streams.remove(&id) else { return };
        stream.respond.into_iter().for_each(|mut respond| respond.send_reset(Reason::CANCEL));
        stream.writer.into_iter().for_each(|mut writer| writer.send_reset(Reason::CANCEL));
    }

    /// Changes the window size. The oracle refuses this until its last SETTINGS have been acknowledged.
    fn set_window(&mut self, size: Option<u32>) {
        let size = size.unwrap_or(100_000);
        let _ = match &mut self.connection {
            Connection::AwaitsPreface(_) => Ok(()),
            Connection::Client(_, connection) => connection.set_initial_window_size(size),
            Connection::Server(connection) => connection.set_initial_window_size(size),
        };
    }

    fn received(&self) -> &Received {
        &self.received
    }
}

fn head(message: &Message) -> HeaderMap {
    let mut fields = header_map(&message.fields);
    fields.extend(message.declared_length().map(|length| (::http::header::CONTENT_LENGTH, length.into())));
    fields
}

fn header_map(list: &List) -> HeaderMap {
    let field =
        |name: &[u8], value: &[u8]| (HeaderName::from_bytes(name).unwrap(), HeaderValue::from_bytes(value).unwrap());
    list.iter().map(|(name, value)| field(name, value)).collect()
}
