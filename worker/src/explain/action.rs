//! What a route's action would do. Files are really looked up, while an upstream's request is only written out.

use std::path::Path;

use conf::{Action, IfMissing, Route};

use super::Text;
use crate::{
    context::Worker,
    fs::Reason,
    handler::{
        files, fixed, php,
        proxy::{Forwarding, request_fields},
    },
    message::{Reply, Request, RequestError, Status},
};

pub async fn tell(
    worker: &'static Worker,
    route: &'static Route,
    request: &Request,
    reply: &mut impl Reply,
    text: &mut Text,
) -> Result<(), RequestError> {
    let forwarding = |upstream: &usize| Forwarding::new(worker, *upstream, route, request);
    let path = files::path(route, request);
    match &route.action {
        Action::Redirect { to, status } => fixed::redirect(to, Status(*status), request, reply).await?,
        Action::Respond { status, body } => fixed::respond(Status(*status), body.as_deref(), reply).await?,
        Action::Files { root, if_missing } => {
            if !text.file(worker, route, root, path, request).await?
                && let IfMissing::File(fallback) = if_missing
                && files::stands_in(fallback.as_bytes(), path, request, &route.settings)
            {
                text.file(worker, route, root, fallback.as_bytes(), request).await?;
            }
            let outcome = files::run(worker, route, root, if_missing, request, reply).await?;
            if let (files::Outcome::Missing, IfMissing::Proxy(upstream)) = (outcome, if_missing) {
                text.proxied(forwarding(upstream));
            }
        }
        Action::Proxy(upstream) => text.proxied(forwarding(upstream)),
        Action::Php(php) => match php::script_or_file(worker, route, php, request, reply).await {
            Ok(Some(script)) => {
                let fields = request_fields(forwarding(&php.upstream));
                let root = php::document_root(worker, route, php).await?;
                text.upstream(forwarding(&php.upstream));
                for (name, value) in php::params(route, php, &root, &script, request, &fields, request.length)?.iter() {
                    text.line("", String::from_utf8_lossy(&[name, value].join(&b'=')));
                }
            }
            outcome => {
                text.file(worker, route, &php.root, path, request).await?;
                outcome?;
            }
        },
        Action::Metrics => text.line("answer", "the metrics"),
        Action::Status => text.line("answer", "the status page"),
    }
    Ok(())
}

impl Text {
    /// Says what is at `path`, and whether that is anything.
    async fn file(
        &mut self,
        worker: &'static Worker,
        route: &'static Route,
        root: &'static Path,
        path: &[u8],
        request: &Request,
    ) -> Result<bool, RequestError> {
        let survey = files::survey(worker, root, path, request, &route.settings).await?;
        let is_served = matches!(survey, files::Survey::File(_) | files::Survey::Listing);
        let (file, remark) = match survey {
            files::Survey::File(file) => (file, ""),
            files::Survey::Listing => (path.into(), "is listed"),
            files::Survey::NoIndex => (path.into(), "is a directory with no index"),
            files::Survey::Dotfile => (path.into(), "is hidden by dotfiles = false"),
            files::Survey::Withheld(Reason::PhpSource) => (path.into(), "is hidden as PHP source"),
            files::Survey::Withheld(Reason::Pattern) => (path.into(), "is hidden by hide"),
            files::Survey::Withheld(Reason::Private) => (path.into(), "is hidden as one of the server's own files"),
            files::Survey::Missing => (path.into(), "is missing"),
        };
        self.line("file", format_args!("{}{} {remark}", root.display(), String::from_utf8_lossy(&file)));
        Ok(is_served)
    }

    fn proxied(&mut self, forwarding: Forwarding<'_>) {
        let request = forwarding.request;
        self.upstream(forwarding);
        self.line("", format_args!("{} {}", request.method.as_str(), request.target().as_str()));
        self.fields(&request_fields(forwarding));
    }

    fn upstream(&mut self, forwarding: Forwarding<'_>) {
        let conf::Upstream { name, servers, .. } = forwarding.upstream.config;
        let servers = servers.iter().map(|server| server.address.to_string()).collect::<Vec<_>>().join(", ");
        self.line("upstream", if name.ends_with(&servers) { name.clone() } else { format!("{name}: {servers}") });
    }
}
