//! Finds the directories of a route's `root` for one request.

use std::{os::unix::ffi::OsStrExt, path::Path, rc::Rc};

use conf::{DocumentRoot, FileLookup, HostDir, Level, RootDir, Settings, Site};
use smallvec::SmallVec;

use super::{Candidate, failure, hidden::matches_pattern};
use crate::{
    context::Worker,
    file_cache::Found,
    fs::{FileKind, MAX_HOST_DIRS, Root},
    message::{Request, RequestError, Status},
    net::is_overload,
};

/// The directories that a request's files are looked up in, in order. A host that has no directory adds none.
pub struct Directories<'a> {
    worker: &'static Worker,
    root: &'static DocumentRoot,
    request: &'a Request,
    list: SmallVec<[Directory; 2]>,
}

struct Directory {
    path: &'static Path,
    config: &'static RootDir,
    /// The path with its links resolved, if guarded directories must be avoided and it differs.
    real: Option<Rc<Path>>,
}

impl<'a> Directories<'a> {
    pub async fn of(
        worker: &'static Worker,
        root: &'static DocumentRoot,
        settings: &'static Settings,
        request: &'a Request,
    ) -> Result<Self, RequestError> {
        let mut list = SmallVec::new();
        for config in &root.dirs {
            let path = match config {
                RootDir::Fixed(path) => Some(&**path),
                RootDir::PerHost(dir) => host_directory(worker, dir, settings, request, root.dirs.len() == 1).await?,
            };
            let Some(path) = path else { continue };
            let mut real = None;
            if root.guarded_dirs.is_some() {
                match worker.real_paths.recent(path, worker.files.check_every()).await {
                    Ok(found) => real = Some(found).filter(|real| **real != *path),
                    Err(error) if is_overload(&error) || error.is_permission_denied() => {
                        return Err(failure(Root { dir: path, settings }, b"", &error));
                    }
                    Err(_) => continue,
                }
            }
            list.push(Directory { path, config, real });
        }
        Ok(Self { worker, root, request, list })
    }

    /// Returns the directories in which `candidate` may be looked up.
    pub fn open_to(&self, candidate: &Candidate<'_>) -> impl Iterator<Item = &'static Path> {
        self.with_owners(candidate).filter(|(_, owner)| owner.is_none()).map(|(dir, _)| dir)
    }

    /// Returns all directories. Each comes with the guarded site that owns `candidate` there, if that is another.
    pub fn with_owners(
        &self,
        candidate: &Candidate<'_>,
    ) -> impl Iterator<Item = (&'static Path, Option<&'static Site>)> {
        self.list.iter().map(move |dir| (dir.path, self.owner(dir, candidate)))
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    fn owner(&self, dir: &Directory, candidate: &Candidate<'_>) -> Option<&'static Site> {
        let (guarded, sites) = (self.root.guarded_dirs.as_ref()?, &self.worker.prepared.config.sites);
        let site = sites.element_offset(self.request.site?)?;
        let has_host = matches!(dir.config, RootDir::PerHost(_)) || candidate.is_by_host;
        let (host, is_selected) =
            (has_host.then(|| self.request.host()), has_host || self.root.selectors().next().is_some());
        let owner_in = |dir: &Path, fixed: usize| {
            let dir = dir.as_os_str().as_bytes();
            let path = [dir.strip_suffix(b"/").unwrap_or(dir), &candidate.path].concat();
            guarded.owner(sites, FileLookup { site, host: host.as_deref(), is_selected, path: &path, fixed })
        };
        let base = dir.config.base();
        owner_in(dir.path, base.as_os_str().len()).or_else(|| {
            let real = dir.real.as_deref()?;
            // If a host's directory is a link, the client has chosen as many of its target's names as of its own.
            let chosen = dir.path.components().count() - base.components().count();
            owner_in(real, real.ancestors().nth(chosen).map_or(0, |base| base.as_os_str().len()))
        })
    }
}

/// Returns the directory of the request's host, if it has one. With `is_only`, a miss ends the search, so it is verified.
async fn host_directory(
    worker: &'static Worker,
    dir: &HostDir,
    settings: &'static Settings,
    request: &Request,
    is_only: bool,
) -> Result<Option<&'static Path>, RequestError> {
    let host = request.host();
    let Some(dir) = dir.of(&host).filter(|_| !matches_pattern(host.as_bytes(), settings)) else { return Ok(None) };
    if let Some(known) = worker.files.host_dirs.get(&dir) {
        return Ok(Some(known));
    }
    let (top, path, files) = (Root { dir: Path::new("/"), settings }, dir.as_os_str().as_bytes(), &worker.files);
    let recalled = if is_only { files.verify_miss(top, path) } else { files.recall_miss(top, path) };
    if matches!(recalled, Some(Found::Missing)) {
        return Ok(None);
    }
    if Box::pin(top.stat(path)).await.map_err(|error| failure(top, &path[1..], &error))?.kind != FileKind::Directory {
        files.remember(top, path, &Found::Missing);
        return Ok(None);
    }
    worker.files.host_dirs.add(dir).map(Some).ok_or_else(|| {
        let cause =
            format!("a worker serves {MAX_HOST_DIRS} directories for {{host}} in root at most; a reload resets that");
        RequestError::failed(Status::SERVICE_UNAVAILABLE, Level::Error, cause)
    })
}
