//! Connects the proxy to the response cache: a fill's way to the app, and invalidation by unsafe methods.

use conf::Route;

use super::{BuildParams, ProxyRequest, exchange::Substitute, heads, response_buffer::ResponseBuffer, upload::Upload};
use crate::{
    cache::Origin,
    context::Worker,
    message::{Reply, Request, RequestError, Response, Source, TransferResult},
    upstream::{Upstream, UpstreamRequest},
};

/// The app of one route.
pub struct App<P> {
    worker: &'static Worker,
    upstream: &'static Upstream,
    route: &'static Route,
    params: P,
}

impl<P: BuildParams> App<P> {
    pub fn new(ProxyRequest { worker, upstream, route, .. }: ProxyRequest<'_>, params: P) -> Self {
        Self { worker, upstream, route, params }
    }
}

impl<P: BuildParams> Origin for App<P> {
    async fn fetch(&self, request: &Request, reply: &mut impl Reply) -> Result<Option<Box<Response>>, RequestError> {
        let Self { worker, upstream, route, .. } = *self;
        let proxied = ProxyRequest { worker, upstream, route, request };
        let fields = heads::request_fields(proxied);
        let length = Upload::None.length(request, &upstream.config.protocol);
        let params = (self.params)(request, &fields, length)?;
        let (method, target) = (&*heads::request_method(route, request), request.target().as_str());
        let head = UpstreamRequest { method, target, fields: &fields, length, params: params.as_ref() };
        let substitute = if route.buffers_response() {
            let buffer = ResponseBuffer::new(worker, request);
            let exchange = async { proxied.exchange(&head, &mut Upload::None, &mut NoBody, &mut &buffer).await };
            Box::pin(buffer.run(exchange, reply)).await?
        } else {
            proxied.exchange(&head, &mut Upload::None, &mut NoBody, reply).await?
        };
        match substitute {
            Some(Substitute::File(head)) => Ok(Some(head)),
            Some(Substitute::ErrorPage(head)) => Err(RequestError::Page(head)),
            None => Ok(None),
        }
    }
}

/// The body of a request that has none.
struct NoBody;

impl Source for NoBody {
    async fn next_bytes(&mut self) -> TransferResult<Option<&[u8]>> {
        Ok(None)
    }
}

/// Whether this response shows that the request may have changed something that is cached.
#[inline(always)]
pub fn invalidates(request: &Request, response: &Response) -> bool {
    !request.method.is_safe()
        && request.site.is_some_and(|site| site.has_cache)
        && (200..400).contains(&response.status.0)
}
