//! Describes what a route's action would do. Files are really looked up, but an upstream's request is only printed.

use std::path::Path;

use conf::{CgiApp, DocumentRoot, IfMissing, Php, Route};

use super::Explanation;
use crate::{
    cache,
    context::Worker,
    fs::HideReason,
    handler::{
        self, Actions, cgi, files, php,
        proxy::{ProxyRequest, request_fields, request_method},
    },
    message::{Fields, Reply, Request, RequestError},
    proto::cgi::Params,
};

pub async fn describe(
    worker: &'static Worker,
    route: &'static Route,
    request: &Request,
    reply: &mut impl Reply,
    text: &mut Explanation,
) -> Result<(), RequestError> {
    handler::run(DryRun { worker, route, request, text }, route, request, reply).await
}

/// Describes actions in place of running them.
struct DryRun<'a> {
    worker: &'static Worker,
    route: &'static Route,
    request: &'a Request,
    text: &'a mut Explanation,
}

impl Actions for DryRun<'_> {
    async fn files(
        &mut self,
        root: &'static DocumentRoot,
        if_missing: &IfMissing,
        reply: &mut impl Reply,
    ) -> Result<files::Outcome, RequestError> {
        let Self { worker, route, request, .. } = *self;
        let path = files::path(route, request);
        let search = files::Search::new(worker, route, root, request).await?;
        if !self.describe_search(&search).await?
            && let IfMissing::File(fallback) = if_missing
            && files::fallback_applies(fallback.as_bytes(), path, request, &route.settings)
        {
            for dir in search.dirs.open_to(&files::Candidate::constant(fallback.as_bytes())) {
                if self.describe_file(dir, fallback.as_bytes(), true, true).await? {
                    break;
                }
            }
        }
        files::run(worker, route, root, if_missing, request, reply).await
    }

    async fn proxy(&mut self, upstream: usize, _: &mut impl Reply) -> Result<(), RequestError> {
        let fields = self.describe_upstream(upstream);
        let method = request_method(self.route, self.request);
        self.text.line("", format_args!("{} {}", method.as_str(), self.request.target().as_str()));
        self.text.fields(&fields);
        Ok(())
    }

    async fn php(&mut self, php: &'static Php, reply: &mut impl Reply) -> Result<(), RequestError> {
        let Self { worker, route, request, .. } = *self;
        let outcome = php::script_or_file(worker, route, php, request, reply).await;
        let Ok(Some(script)) = outcome else {
            self.describe_search(&files::Search::new(worker, route, &php.root, request).await?).await?;
            return outcome.map(drop);
        };
        let root = php::document_root(worker, route, script.dir).await?;
        let fields = self.describe_upstream(php.upstream);
        self.describe_params(&php::params(route, php, &root, &script, request, &fields, self.body_length())?);
        Ok(())
    }

    async fn cgi(&mut self, app: &'static CgiApp, _: &mut impl Reply) -> Result<(), RequestError> {
        let fields = self.describe_upstream(app.upstream);
        self.describe_params(&cgi::params(self.route, app, self.request, &fields, self.body_length())?);
        Ok(())
    }

    async fn purge(&mut self, _: &mut impl Reply) -> Result<(), RequestError> {
        cache::purges_of(self.request).iter().for_each(|purge| self.text.line("purge", purge));
        Ok(())
    }

    async fn metrics(&mut self, _: &mut impl Reply) -> Result<(), RequestError> {
        self.text.line("answer", "the metrics");
        Ok(())
    }

    async fn status_page(&mut self, _: &mut impl Reply) -> Result<(), RequestError> {
        self.text.line("answer", "the status page");
        Ok(())
    }
}

impl DryRun<'_> {
    /// Prints each candidate in each directory, up to the first that would be served. Returns whether there is one.
    async fn describe_search(&mut self, search: &files::Search<'_>) -> Result<bool, RequestError> {
        if search.dirs.is_empty() {
            self.text.line("file", format_args!("root has no directory for the host {:?}", self.request.host()));
        }
        for candidate in search.candidates() {
            let path = &*candidate.path;
            for (dir, owner) in search.dirs.with_owners(&candidate) {
                if let Some(site) = owner {
                    let (dir, path) = (dir.display(), String::from_utf8_lossy(path));
                    self.text
                        .line("file", format_args!("{dir}{path} is hidden, since the site {} guards it", site.name));
                } else if self.describe_file(dir, path, candidate.takes_file, candidate.takes_directory).await? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Prints what is at `path`. Returns whether that would be served.
    async fn describe_file(
        &mut self,
        root: &'static Path,
        path: &[u8],
        takes_file: bool,
        takes_directory: bool,
    ) -> Result<bool, RequestError> {
        let status = files::inspect(self.worker, root, path, self.request, &self.route.settings).await?;
        let is_file = matches!(&status, files::PathStatus::File(file) if file == path);
        let is_found = matches!(status, files::PathStatus::File(_) | files::PathStatus::Listing);
        let is_served = is_found && if is_file { takes_file } else { takes_directory };
        let (file, remark) = match status {
            _ if is_found && !is_served => (path.into(), if is_file { "is no directory" } else { "is a directory" }),
            files::PathStatus::File(file) => (file, ""),
            files::PathStatus::Listing => (path.into(), "is listed"),
            files::PathStatus::NoIndex => (path.into(), "is a directory with no index"),
            files::PathStatus::Dotfile => (path.into(), "is hidden by dotfiles = false"),
            files::PathStatus::Withheld(HideReason::PhpSource) => (path.into(), "is hidden as PHP source"),
            files::PathStatus::Withheld(HideReason::Pattern) => (path.into(), "is hidden by hide"),
            files::PathStatus::Withheld(HideReason::Private) => {
                (path.into(), "is hidden as one of the server's own files")
            }
            files::PathStatus::Missing => (path.into(), "is missing"),
        };
        self.text.line("file", format_args!("{}{} {remark}", root.display(), String::from_utf8_lossy(&file)));
        Ok(is_served)
    }

    fn body_length(&self) -> Option<u64> {
        if self.route.settings.pass_request_body { self.request.length } else { Some(0) }
    }

    fn describe_params(&mut self, params: &Params) {
        for (name, value) in params.iter() {
            self.text.line("", String::from_utf8_lossy(&[name, value].join(&b'=')));
        }
    }

    /// Prints the upstream's name and servers. Returns the fields that it would get.
    fn describe_upstream(&mut self, upstream: usize) -> Fields {
        if self.worker.prepared.config.cache_store().is_some() {
            for (index, line) in cache::describe(self.route, self.request).iter().enumerate() {
                self.text.line(if index == 0 { "cache" } else { "" }, line);
            }
        }
        let proxied = ProxyRequest::new(self.worker, upstream, self.route, self.request);
        self.text.upstream(proxied.upstream.config);
        let retry_on = &proxied.upstream.config.retry_on;
        if !retry_on.is_empty() && request_method(self.route, self.request).is_idempotent() {
            let statuses = retry_on.iter().map(|range| match range.start() == range.end() {
                true => range.start().to_string(),
                false => format!("{}xx", range.start() / 100),
            });
            self.text.line("retry_on", statuses.collect::<Vec<_>>().join(", "));
        }
        request_fields(proxied)
    }
}
