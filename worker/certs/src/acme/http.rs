//! The blocking HTTP client that `instant-acme` sends its requests through.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use conf::{host_address, is_within};
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri, header::RETRY_AFTER, response::Parts};
use instant_acme::{BodyWrapper, BytesResponse, Error, HttpClient, Problem};
use rustls::crypto::aws_lc_rs::default_provider;
use ureq::{
    Agent, Proxy,
    tls::{Certificate, RootCerts, TlsConfig},
};

use crate::message::AcmeSettings;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// The limit for a whole request. Some authorities issue the certificate before they answer `finalize`.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
/// A connection over TLS has four buffers, and keeps them while it is pooled. One must hold a whole response head.
const BUFFER_SIZE: usize = 32 << 10;
const MAX_BODY: u64 = 1 << 20;

/// A pool of connections to the authority.
pub struct Client(Agent);

/// A failure of which the library's own errors would lose the cause or the `Retry-After`.
#[derive(Debug)]
pub enum HttpError {
    /// No response came from this host.
    Transport(String, ureq::Error),
    /// The status says to come back later, or the body is not a problem document.
    Status { status: StatusCode, problem: Option<Problem>, retry_after: Option<i64> },
}

impl Client {
    pub fn boxed(settings: &AcmeSettings) -> Box<dyn HttpClient> {
        let own = settings.roots.iter().map(|der| Certificate::from_der(&der.0).to_owned());
        let system = settings.roots.is_empty().then(|| rustls_native_certs::load_native_certs().certs);
        let roots: Vec<_> =
            own.chain(system.iter().flatten().map(|der| Certificate::from_der(der).to_owned())).collect();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::Specific(Arc::new(roots)))
            .unversioned_rustls_crypto_provider(Arc::new(default_provider()));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(Proxy::try_from_env().filter(|_| !is_on_loopback(&settings.directory)))
            .https_only(settings.directory.starts_with("https://"))
            .http_status_as_error(false)
            .max_idle_connections_per_host(8)
            .input_buffer_size(BUFFER_SIZE)
            .output_buffer_size(BUFFER_SIZE)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_global(Some(REQUEST_TIMEOUT));
        Box::new(Self(config.build().new_agent()))
    }
}

impl HttpClient for Client {
    fn request(
        &self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, Error>> + Send>> {
        let agent = self.0.clone();
        Box::pin(async move {
            let (head, body) = request.into_parts();
            // The library can collect a body only as that of a response.
            let body = BytesResponse::from(Response::new(body)).body.into_bytes().await.map_err(Error::Other)?;
            let (parts, body) = exchange(&agent, head, &body).map_err(|error| Error::Other(error))?;
            Ok(BytesResponse { parts, body: Box::new(Bytes::from(body)) })
        })
    }
}

fn is_on_loopback(url: &str) -> bool {
    let is_loopback = |host| is_within(host, "localhost") || host_address(host).is_some_and(|it| it.is_loopback());
    let uri = url.parse::<Uri>().ok();
    uri.as_ref().and_then(Uri::host).is_some_and(is_loopback)
}

fn exchange(agent: &Agent, head: http::request::Parts, body: &[u8]) -> Result<(Parts, Vec<u8>), Box<HttpError>> {
    let (host, is_post) =
        (head.uri.authority().map(ToString::to_string).unwrap_or_default(), head.method == Method::POST);
    let transport = |error| HttpError::Transport(host.clone(), error);
    let response =
        if is_post { agent.run(Request::from_parts(head, body)) } else { agent.run(Request::from_parts(head, ())) };
    let (mut parts, body) = response.map_err(transport)?.into_parts();
    let body = body.into_with_config().limit(MAX_BODY).read_to_vec().map_err(transport)?;
    let (status, retry_after) = (parts.status, parts.headers.get(RETRY_AFTER).and_then(seconds_from_now));
    if status.is_client_error() || status.is_server_error() {
        let problem = serde_json::from_slice::<Problem>(&body).ok().filter(|problem| problem.r#type.is_some());
        let is_later = status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error();
        // The library handles problems only in answer to a POST.
        if is_later || problem.is_none() || !is_post {
            return Err(HttpError::Status { status, problem, retry_after }.into());
        }
    }
    // The library rejects renewal information without this header, and panics at a huge value.
    let seconds = retry_after.unwrap_or(i64::MAX).clamp(0, 24 * 3600);
    parts.headers.insert(RETRY_AFTER, seconds.into());
    Ok((parts, body))
}

/// Reads a `Retry-After`, which is a number of seconds or a date (RFC 9110 section 10.2.3).
fn seconds_from_now(value: &HeaderValue) -> Option<i64> {
    let text = value.to_str().ok()?.trim();
    let until_date =
        || Some(httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).unwrap_or_default());
    text.parse().ok().or_else(|| until_date()?.as_secs().try_into().ok())
}

impl fmt::Display for HttpError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Transport(host, ureq::Error::Io(error)) => write!(f, "cannot reach the authority at {host}: {error}"),
            Self::Transport(host, error) => write!(f, "cannot reach the authority at {host}: {error}"),
            Self::Status { status, .. } => write!(f, "the authority answered {status}"),
        }
    }
}

impl std::error::Error for HttpError {}
