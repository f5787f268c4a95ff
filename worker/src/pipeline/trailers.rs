//! Filters request trailers. Some apps read them as headers, so they must not carry what the head may not.

use super::{HEAD_COPIES, RouteMatch};
use crate::{
    message::{Field, Fields, Name, Piece, Source, TransferResult},
    runtime::Charge,
};

/// A request body without the trailers that make claims about the client.
pub struct TrailerFilter<'a, S> {
    source: &'a mut S,
    route_match: &'a RouteMatch<'a>,
    /// For the trailers, which a handler may keep for a retry until the request ends.
    charge: Option<Charge>,
}

impl<'a, S> TrailerFilter<'a, S> {
    pub fn new(source: &'a mut S, route_match: &'a RouteMatch<'a>) -> Self {
        Self { source, route_match, charge: None }
    }

    /// Whether a trailer is dropped. Nothing checks credentials this late, and a trusted peer may have passed on the
    /// client's.
    fn is_claim(&self, field: Field<'_>) -> bool {
        let RouteMatch { site, settings, .. } = self.route_match;
        let identities = site.iter().flat_map(|site| &site.identity_headers);
        let rules = settings.request_headers.iter().map(|rule| &rule.name);
        matches!(field.known, Name::Authorization | Name::Cookie)
            || field.is_withheld(false)
            || identities.chain(rules).any(|name| field.is_like(name))
    }
}

impl<S: Source> Source for TrailerFilter<'_, S> {
    fn next_bytes(&mut self) -> impl Future<Output = TransferResult<Option<&[u8]>>> {
        self.source.next_bytes()
    }

    fn next_piece(&mut self, splice: bool) -> impl Future<Output = TransferResult<Option<Piece<'_>>>> {
        self.source.next_piece(splice)
    }

    fn trailers(&mut self) -> Option<Fields> {
        let mut trailers = self.source.trailers()?;
        self.charge = Some(Charge::new(HEAD_COPIES * trailers.as_lines().len()));
        trailers.retain(|field| !self.is_claim(field));
        Some(trailers)
    }

    fn upgrade(&mut self) {
        self.source.upgrade();
    }

    fn limit_per_message(&mut self) {
        self.source.limit_per_message();
    }
}
