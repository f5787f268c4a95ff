//! A TLS proxy in front of Pebble, which records what the helper asks, and injects faults.

use std::sync::{Arc, Mutex, mpsc};

use crate::harness::{App, Authority, Message, PATIENCE, reply, request};

/// Sees each request before Pebble does, and again with Pebble's response. Bytes that it returns go to the helper in
/// place of that response, and no bytes close the connection.
type Filter = dyn Fn(&Message, Option<&Message>) -> Option<Vec<u8>> + Send + Sync;

pub struct Gateway {
    app: App,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    filter: Mutex<Option<Arc<Filter>>>,
    /// Each request that Pebble has answered, with the status.
    exchanges: Mutex<Vec<(Message, u16)>>,
}

/// Where an exchange is held up.
#[derive(Clone, Copy, PartialEq)]
pub enum Hold {
    Request,
    /// Pebble has acted on the request, and the helper has not heard of it.
    Response,
}

/// Holds exchanges up until it is dropped.
pub struct Held {
    arrived: mpsc::Receiver<()>,
    _release: mpsc::Sender<()>,
}

impl Held {
    /// Waits until an exchange is being held.
    #[track_caller]
    pub fn wait(&self) {
        self.arrived.recv_timeout(PATIENCE).unwrap();
    }
}

impl Gateway {
    /// Starts a proxy to `pebble`. Both have a certificate from `ca`.
    pub fn start(ca: &Authority, pebble: String) -> Self {
        let (config, client) = (ca.issue(&["127.0.0.1"]).server_config(None), ca.client());
        let shared = Arc::new(Shared::default());
        let state = Arc::clone(&shared);
        let app = App::listen().script(move |conn| {
            let Ok(mut conn) = conn.accept_tls(&config) else { return };
            let mut upstream = None;
            while conn.has_more() {
                let asked = conn.read_request();
                let filter = state.filter.lock().unwrap().clone();
                let filter = |response: Option<&Message>| filter.as_ref().and_then(|filter| filter(&asked, response));
                let bytes = filter(None).unwrap_or_else(|| {
                    let upstream = upstream.get_or_insert_with(|| client.connect(&pebble, "127.0.0.1"));
                    let line = format!("{} {}", asked.method, asked.target);
                    upstream.send(request(
                        &line,
                        &fields(&asked).iter().map(String::as_str).collect::<Vec<_>>(),
                        &asked.body,
                    ));
                    let response = if asked.method == "HEAD" { upstream.read_head() } else { upstream.read_response() };
                    state.exchanges.lock().unwrap().push((asked.clone(), response.status));
                    let fields = fields(&response);
                    let fields: Vec<_> = fields.iter().map(String::as_str).collect();
                    filter(Some(&response)).unwrap_or_else(|| reply(response.status, &fields, &response.body))
                });
                if bytes.is_empty() || conn.try_send(bytes).is_err() {
                    return;
                }
            }
        });
        Self { app, shared }
    }

    pub fn address(&self) -> &str {
        self.app.address()
    }

    pub fn filter(&self, filter: impl Fn(&Message, Option<&Message>) -> Option<Vec<u8>> + Send + Sync + 'static) {
        *self.shared.filter.lock().unwrap() = Some(Arc::new(filter));
    }

    /// Holds up the exchanges under a path.
    pub fn hold(&self, path: &'static str, stage: Hold) -> Held {
        let ((arrive, arrived), (_release, released)) = (mpsc::channel(), mpsc::channel());
        let released = Mutex::new(released);
        self.filter(move |request, response| {
            let is_held = request.target.starts_with(path) && response.is_some() == (stage == Hold::Response);
            if is_held && arrive.send(()).is_ok() {
                _ = released.lock().unwrap().recv();
            }
            None
        });
        Held { arrived, _release }
    }

    pub fn clear_filter(&self) {
        *self.shared.filter.lock().unwrap() = None;
    }

    /// Returns the requests under a path that Pebble has accepted.
    pub fn accepted(&self, path: &str) -> Vec<Message> {
        let exchanges = self.shared.exchanges.lock().unwrap();
        exchanges
            .iter()
            .filter(|(it, status)| it.target.starts_with(path) && *status < 300)
            .map(|it| it.0.clone())
            .collect()
    }

    /// Returns how many certificates Pebble has issued.
    pub fn issued(&self) -> usize {
        self.accepted("/finalize-order").len()
    }
}

/// Returns a message's fields, apart from its framing.
fn fields(message: &Message) -> Vec<String> {
    let is_framing =
        |name: &str| ["content-length", "transfer-encoding"].iter().any(|it| name.eq_ignore_ascii_case(it));
    message
        .headers
        .iter()
        .filter(|(name, _)| !is_framing(name))
        .map(|(name, value)| format!("{name}: {value}"))
        .collect()
}
