//! The streams of one connection: a task for each, and the counts that the connection's limits go by.

use std::{
    cell::{Cell, RefCell},
    pin::pin,
    rc::Rc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use h2::{RecvStream, server::SendResponse};

use super::{Connection, MAX_HANDLERS, exchange::H2Reply};
use crate::{
    body::{Gatherer, H2Data, H2Source},
    dispatch,
    front::skip,
    handler::Services,
    http::{
        Client, Refusal, Request,
        h2::{Flaw, read_request},
    },
    runtime::{self, Time},
};

/// A reset costs a client next to nothing, and may cost us a connection to an upstream. So within one such span,
/// a client may reset only so many more streams than it lets finish.
const RESET_SPAN: Duration = Duration::from_secs(10);
const MAX_RESETS: u32 = 1000;

pub struct Streams {
    services: &'static Services,
    listener: &'static conf::Listener,
    client: Client,
    started: Cell<u64>,
    running: Cell<usize>,
    /// When the span began, and the count in it.
    resets: Cell<(Time, u32)>,
    /// The longest that any route has allowed.
    send_timeout: Cell<Option<Duration>>,
    connection_task: RefCell<Waker>,
}

impl Streams {
    pub fn new(services: &'static Services, connection: &Connection) -> Rc<Self> {
        Rc::new(Self {
            services,
            listener: connection.listener,
            client: connection.client(),
            started: Cell::new(0),
            running: Cell::new(0),
            resets: Cell::default(),
            send_timeout: Cell::new(None),
            connection_task: RefCell::new(Waker::noop().clone()),
        })
    }

    pub fn started(&self) -> u64 {
        self.started.get()
    }

    pub fn running(&self) -> usize {
        self.running.get()
    }

    pub fn is_flooded(&self) -> bool {
        self.resets.get().1 > MAX_RESETS
    }

    /// How long the client may take nothing from the connection as a whole.
    pub fn send_timeout(&self) -> Duration {
        self.send_timeout.get().unwrap_or(self.services.plan.config.defaults.timeouts.send)
    }

    /// The task that calls this is also woken when there is room for a handler again, and at a flood.
    pub fn poll_none_running(&self, context: &Context<'_>) -> Poll<()> {
        if self.running() == 0 {
            return Poll::Ready(());
        }
        self.connection_task.borrow_mut().clone_from(context.waker());
        Poll::Pending
    }

    /// The task of a new stream.
    pub fn answer(
        self: &Rc<Self>,
        request: http::Request<RecvStream>,
        respond: SendResponse<H2Data>,
    ) -> impl Future<Output = ()> + use<> {
        let (head, body) = request.into_parts();
        let gatherer = Gatherer::default();
        let mut body = H2Source::new(body, &gatherer);
        let (mut request, flaw) =
            read_request(&head, body.has_ended(), self.services.plan.config.server.max_header_size);
        request.client = self.client.clone();
        self.started.set(self.started() + 1);
        self.running.set(self.running() + 1);
        let streams = Rc::clone(self);
        async move {
            let mut reply = H2Reply::new(respond, &request, &streams.send_timeout);
            let Self { services, listener, .. } = *streams;
            match flaw {
                _ if reply.is_reset().await => {}
                None => {
                    gatherer
                        .beside(pin!(dispatch::serve(services, listener, &mut request, &mut body, &mut reply)))
                        .await
                }
                Some(flaw) => gatherer.beside(Box::pin(refuse(services, flaw, &request, &mut reply)).as_mut()).await,
            }
            let was_reset = !reply.is_finished() && reply.is_reset().await;
            if !reply.is_finished() && !was_reset {
                Box::pin(reply.cut_off()).await;
            } else if !was_reset && !body.has_ended() {
                // A reset with NO_ERROR follows whatever comes of this (RFC 9113 section 8.1). If it came with the
                // response, curl 7.88 would discard that.
                let _ = Box::pin(skip(&mut body)).await;
            }
            streams.end(was_reset);
        }
    }

    fn end(&self, was_reset: bool) {
        let (since, count) = self.resets.get();
        self.resets.set(match was_reset {
            true if runtime::now() >= since + RESET_SPAN => (runtime::now(), 1),
            true => (since, count + 1),
            false => (since, count.saturating_sub(1)),
        });
        let running = self.running.replace(self.running() - 1);
        if running == 1 || running == MAX_HANDLERS || self.is_flooded() {
            self.connection_task.replace(Waker::noop().clone()).wake();
        }
    }
}

async fn refuse(services: &'static Services, flaw: Flaw, request: &Request, reply: &mut H2Reply<'_>) {
    reply.is_malformed = matches!(flaw, Flaw::Malformed(_));
    let refusal = match flaw {
        Flaw::Malformed(reason) => Refusal::bad_request(reason),
        Flaw::Refused(refusal) => refusal,
    };
    dispatch::refuse(services, refusal, request, reply).await;
}
