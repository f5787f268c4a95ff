//! The `proxy` handler: passes a request to an upstream, and its response back.

mod accel;
mod cached;
mod exchange;
mod heads;
mod intercept;
mod mount;
mod replace;
mod replay;
mod response_buffer;
mod upload;
mod urls;

use conf::{CgiProtocol, Protocol, Route};
use exchange::{ProxyExchange, Substitute};
use response_buffer::ResponseBuffer;
use upload::Upload;

use crate::{
    cache::{CacheRequest, Outcome},
    context::Worker,
    message::{Fields, Reply, Request, RequestError, Response, Source, Status},
    proto::cgi::Params,
    upstream::{Upstream, UpstreamError, UpstreamRequest},
};
pub use heads::{request_fields, request_method};
pub use mount::page_redirect;

/// Builds the CGI variables from a request, the fields that the app gets, and the body's length. It returns `None`
/// for other protocols. A fill of the cache takes a clone, which may outlive the request.
pub trait BuildParams:
    Fn(&Request, &Fields, Option<u64>) -> Result<Option<Params>, RequestError> + Clone + 'static
{
}

impl<F: Fn(&Request, &Fields, Option<u64>) -> Result<Option<Params>, RequestError> + Clone + 'static> BuildParams
    for F
{
}

/// One request on its way to one upstream.
#[derive(Clone, Copy)]
pub struct ProxyRequest<'a> {
    pub worker: &'static Worker,
    pub upstream: &'static Upstream,
    pub route: &'static Route,
    pub request: &'a Request,
}

impl<'a> ProxyRequest<'a> {
    pub fn new(worker: &'static Worker, upstream: usize, route: &'static Route, request: &'a Request) -> Self {
        Self { worker, upstream: &worker.upstreams.all[upstream], route, request }
    }

    pub fn run(self, body: &mut impl Source, reply: &mut impl Reply) -> impl Future<Output = Result<(), RequestError>> {
        self.run_with(|_, _, _| Ok(None), body, reply)
    }

    /// Proxies the request. The response cache comes first, if the route has one.
    pub async fn run_with(
        self,
        params: impl BuildParams,
        body: &mut impl Source,
        reply: &mut impl Reply,
    ) -> Result<(), RequestError> {
        let request = self.request;
        if let Some(rules) = &self.route.cache {
            let cached = CacheRequest { cache: &self.worker.responses, route: self.route, rules, request };
            match cached.serve(|| cached::App::new(self, params.clone()), reply).await? {
                Outcome::Served => return Ok(()),
                Outcome::SendFile(head) => return Box::pin(accel::send_file(self, *head, reply)).await,
                Outcome::Pass => {}
            }
        }
        // We answer `Expect` ourselves, so the client gets exactly one 100 whatever the app does.
        let passes_body = self.route.settings.pass_request_body;
        if request.expects_continue() && passes_body {
            reply.interim(Response::new(Status::CONTINUE, None)).await?;
        }
        let mut upload = match request.has_body() && passes_body {
            false => Upload::None,
            true => Box::pin(self.upload(body)).await?,
        };
        let fields = heads::request_fields(self);
        let length = if passes_body { upload.length(request, &self.upstream.config.protocol) } else { Some(0) };
        let params = params(request, &fields, length)?;
        let method = request_method(self.route, request);
        let head = UpstreamRequest {
            method: &method,
            target: request.target().as_str(),
            fields: &fields,
            length,
            params: params.as_ref(),
        };
        // FastCGI cannot switch protocols, whatever the client asks for.
        let may_upgrade = || {
            request.upgrade().is_some() && !matches!(self.upstream.config.protocol, Protocol::Cgi(CgiProtocol::FastCgi))
        };
        let substitute = match self.route.buffers_response() && !may_upgrade() {
            false => self.exchange(&head, &mut upload, body, reply).await?,
            true => {
                let response_buffer = ResponseBuffer::new(self.worker, request);
                Box::pin(
                    response_buffer
                        .run(async { self.exchange(&head, &mut upload, body, &mut &response_buffer).await }, reply),
                )
                .await?
            }
        };
        match substitute {
            Some(Substitute::File(head)) => Box::pin(accel::send_file(self, *head, reply)).await,
            Some(Substitute::ErrorPage(head)) => Err(RequestError::Page(head)),
            None => Ok(()),
        }
    }

    /// Decides whether to buffer or stream the request body. An HTTP/2 body may be a two-way stream, so it is never
    /// buffered. FastCGI and uwsgi must be told the length.
    async fn upload(self, body: &mut impl Source) -> Result<Upload, RequestError> {
        let settings = &*self.route.settings;
        if matches!(self.upstream.config.protocol, Protocol::Cgi(_)) && self.request.length.is_none() {
            Upload::take_whole(body, self.request, self.worker, settings).await
        } else if self.upstream.may_speak_h2(&settings.timeouts).await {
            Ok(Upload::Streamed { begun: false, recording: Some(Box::default()) })
        } else if !settings.buffer_request {
            Ok(Upload::Streamed { begun: false, recording: None })
        } else {
            Upload::buffer(body, self.request, self.worker, settings).await
        }
    }

    /// Runs the exchange with the upstream. Returns what is to be sent in place of the app's response, if anything.
    ///
    /// `self` is borrowed because, with `self` by value, the compiler builds this large future on the stack and copies
    /// it twice.
    async fn exchange(
        &self,
        head: &UpstreamRequest<'_>,
        upload: &mut Upload,
        body: &mut impl Source,
        reply: &mut impl Reply,
    ) -> Result<Option<Substitute>, RequestError> {
        let mut exchange = ProxyExchange::new(*self, head.fields, upload, body, reply);
        match self.upstream.exchange(head, self.request, &self.route.settings.timeouts, &mut exchange).await {
            Ok(()) => Ok(exchange.into_substitute()),
            Err(UpstreamError::Upstream(status)) => Err(status.into()),
            Err(UpstreamError::Caller(failure)) => Err(failure),
        }
    }
}
