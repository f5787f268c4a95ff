//! Warnings about a config that is valid but probably a mistake.

use std::io::{self, ErrorKind};

use crate::{
    model::{Action, Config, IfMissing, Issuer, ListenAddress, Listener, ListenerKind, RootDir, Route, Site},
    report::Diagnostic,
};

impl Config {
    /// Returns warnings for sites that have no route, routes whose `fallback` file is missing, and streams whose
    /// certificate no authority can validate.
    pub fn lints(&self) -> Vec<Diagnostic> {
        let empty = self.sites.iter().filter(|site| site.routes.is_empty() && site.stream.is_none()).map(|site| {
            self.warning(site.origin, "this site has no route, so it answers every request with 404")
                .hint("give it an action such as `root`, or a [[site.route]]; `respond = 404` says that this is meant")
        });
        let routes = self.sites.iter().flat_map(|site| &site.routes);
        let streams = self.streams().filter_map(|(stream, _)| self.unreachable_by_authority(stream));
        empty.chain(routes.filter_map(|route| self.missing_fallback(route))).chain(streams).collect()
    }

    /// Warns if a stream needs a certificate from an ACME authority, and nothing could answer a challenge. Unlike a site,
    /// a stream does not listen on ports 80 and 443 by default.
    fn unreachable_by_authority(&self, stream: &Site) -> Option<Diagnostic> {
        let is_ordered = |host: &&String| self.managed_names.get(*host) == Some(&Issuer::Acme);
        let host = stream.tls.as_ref().and(stream.hosts.iter().find(is_ordered))?;
        // The network may map port 80 or 443 to that of a site.
        let answers = |listener: &Listener| match listener.address {
            _ if listener.kind == ListenerKind::Http => true,
            ListenAddress::Any(port) => listener.tls && port == 443,
            ListenAddress::Tcp(address) => listener.tls && address.port() == 443,
            ListenAddress::Unix(_) => false,
        };
        (self.acme.dns_hook.is_none() && !self.listeners.iter().any(answers)).then(|| {
            self.warning(
                stream.origin,
                format!("the authority validates {host} on port 80 or 443, and nothing listens there"),
            )
            .hint("add a [[site]] with a [[site.route]] that has `respond = 404`, or set `acme.dns_hook`")
        })
    }

    /// Warns if a route's `fallback` file is missing. A missing root is skipped, because the loader warns of that.
    fn missing_fallback(&self, route: &Route) -> Option<Diagnostic> {
        let Action::Files { root, if_missing: IfMissing::File(fallback) } = &route.action else { return None };
        let file_in = |dir: &RootDir| dir.base().join(fallback.trim_start_matches('/'));
        let lacks_it = |dir: &RootDir| {
            let is_missing = |error: io::Error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory);
            matches!(dir, RootDir::Fixed(dir) if dir.is_dir()) && file_in(dir).metadata().is_err_and(is_missing)
        };
        root.dirs.iter().all(lacks_it).then(|| {
            let file = file_in(&root.dirs[0]);
            self.warning(route.origin, format!("the fallback {} is missing", file.display()))
                .hint("`fallback` is a path under the route's `root`")
        })
    }
}
