//! The search for a file among the candidates of `try_files`, each in all directories of `root`.

use std::{borrow::Cow, cell::Cell, path::Path};

use conf::{DocumentRoot, Placeholder, Route, Template, TemplatePart};

use super::{
    FileRequest, FileRole, Outcome, directories::Directories, hidden::is_hidden, is_get_or_head, path as own_path,
};
use crate::{
    access::guard,
    context::Worker,
    file_cache::Found,
    fs::Root,
    message::{Reply, Request, RequestError, file_path},
};

/// One request's search.
pub struct Search<'a> {
    pub dirs: Directories<'a>,
    worker: &'static Worker,
    route: &'static Route,
    root: &'static DocumentRoot,
    request: &'a Request,
    recall: Cell<Recall>,
}

/// A path to try under the root.
pub struct Candidate<'a> {
    pub path: Cow<'a, [u8]>,
    pub takes_file: bool,
    /// Whether a directory answers, with its index or listing.
    pub takes_directory: bool,
    /// Whether the candidate is the same for all requests, and so acts as a fallback.
    is_constant: bool,
    /// Whether `{host}` selects the candidate's directory, as in `/{host}{path}`.
    pub(super) is_by_host: bool,
}

impl<'a> Candidate<'a> {
    /// Returns the candidate for a `fallback` or a front controller.
    pub fn constant(path: &'a [u8]) -> Self {
        Self { path: path.into(), takes_file: true, takes_directory: true, is_constant: true, is_by_host: false }
    }
}

/// How a search uses the cache's memory of missing paths.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Recall {
    /// The search has one candidate and one directory, so no hit can follow a miss.
    Off,
    Unused,
    /// A candidate has been skipped on the cache's word.
    Used,
    /// That search has found nothing, so this one checks each miss with the kernel.
    Verifying,
}

impl<'a> Search<'a> {
    pub async fn new(
        worker: &'static Worker,
        route: &'static Route,
        root: &'static DocumentRoot,
        request: &'a Request,
    ) -> Result<Self, RequestError> {
        let dirs = Directories::of(worker, root, &route.settings, request).await?;
        let recall = if root.dirs.len() > 1 || !root.try_files.is_empty() { Recall::Unused } else { Recall::Off };
        Ok(Self { dirs, worker, route, root, request, recall: recall.into() })
    }

    /// Responds with the first candidate that exists.
    pub async fn serve_first(&self, reply: &mut impl Reply) -> Result<Outcome, RequestError> {
        loop {
            for candidate in self.candidates() {
                for dir in self.dirs.open_to(&candidate) {
                    if self.serve(dir, &candidate, reply).await? == Outcome::Served {
                        return Ok(Outcome::Served);
                    }
                }
            }
            if !self.start_over() {
                return Ok(Outcome::Missing);
            }
        }
    }

    /// Whether a search that has found nothing is to run once more, since it has relied on remembered misses. So a new
    /// file, or one that has moved to an earlier candidate, never gets 404.
    pub fn start_over(&self) -> bool {
        let is_in_doubt = self.recall.get() == Recall::Used;
        if is_in_doubt {
            self.recall.set(Recall::Verifying);
        }
        is_in_doubt
    }

    pub fn candidates(&self) -> impl Iterator<Item = Candidate<'a>> {
        let (own, list) = (own_path(self.route, self.request), &self.root.try_files);
        let itself = move |takes_file, takes_directory| Candidate {
            path: own.into(),
            takes_file,
            takes_directory,
            is_constant: false,
            is_by_host: false,
        };
        let listed = list.iter().filter_map(move |template| match after_path(template) {
            // A list that says what to do with a directory gets it at that point.
            Some("") => {
                let is_deferred = list.iter().any(|other| after_path(other).is_some_and(|it| it.starts_with('/')));
                Some(itself(true, !is_deferred || own.ends_with(b"/")))
            }
            Some("/") => Some(itself(false, true)),
            _ => file_path::expand(template, self.request, own).map(|path| Candidate {
                takes_file: true,
                takes_directory: path.ends_with(b"/"),
                is_constant: matches!(template.parts[..], [TemplatePart::Text(_)]),
                is_by_host: template.selectors().next() == Some(&Placeholder::Host),
                path: path.into(),
            }),
        });
        list.is_empty().then(|| itself(true, true)).into_iter().chain(listed)
    }

    /// Responds with `candidate` if `dir` has it.
    pub async fn serve(
        &self,
        dir: &'static Path,
        candidate: &Candidate<'_>,
        reply: &mut impl Reply,
    ) -> Result<Outcome, RequestError> {
        let (file_request, path) = (self.file_request(dir, candidate), &*candidate.path);
        if !is_get_or_head(self.request) || is_hidden(path, &self.route.settings) {
            return Ok(Outcome::Missing);
        }
        match if path.ends_with(b"/") { Found::Directory } else { file_request.find(path).await? } {
            Found::File(entry) if candidate.takes_file => {
                self.check_guards(path)?;
                file_request.send(entry, reply).await.map(|()| Outcome::Served)
            }
            Found::Directory if candidate.takes_directory => {
                self.check_guards(path)?;
                Box::pin(file_request.directory(reply)).await
            }
            _ => Ok(Outcome::Missing),
        }
    }

    /// Whether the cache remembers that `dir` has nothing to serve for `candidate`.
    pub fn is_known_missing(&self, dir: &'static Path, candidate: &Candidate<'_>) -> bool {
        matches!(self.file_request(dir, candidate).recall_miss(&candidate.path), Some(Found::Missing))
    }

    /// Checks the guards of what a candidate has led to.
    pub fn check_guards(&self, path: &[u8]) -> guard::GuardResult {
        guard::check_candidate(self.request, path, own_path(self.route, self.request))
    }

    fn file_request<'b>(&'b self, dir: &'static Path, candidate: &'b Candidate<'_>) -> FileRequest<'b> {
        FileRequest {
            worker: self.worker,
            root: Root { dir, settings: &self.route.settings },
            path: &candidate.path,
            request: self.request,
            role: if candidate.is_constant { FileRole::Fallback } else { FileRole::Named },
            recall: Some(&self.recall).filter(|recall| recall.get() != Recall::Off),
        }
    }
}

impl FileRequest<'_> {
    /// Returns what the cache remembers of a path that has no file, if this request is part of a search.
    pub(super) fn recall_miss(self, path: &[u8]) -> Option<Found> {
        let (recall, files) = (self.recall?, &self.worker.files);
        match recall.get() {
            Recall::Verifying => files.verify_miss(self.root, path),
            _ => files.recall_miss(self.root, path).inspect(|_| recall.set(Recall::Used)),
        }
    }
}

/// Returns the text after `{path}`, for a candidate that consists of these two.
fn after_path(template: &Template) -> Option<&str> {
    match &template.parts[..] {
        [TemplatePart::Request(Placeholder::Path)] => Some(""),
        [TemplatePart::Request(Placeholder::Path), TemplatePart::Text(text)] => Some(text),
        _ => None,
    }
}
