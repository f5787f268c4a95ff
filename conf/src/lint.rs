//! Warnings about a config that is valid but probably a mistake.

use std::io::{self, ErrorKind};

use crate::{
    model::{Action, Config, IfMissing, RootDir, Route},
    report::Diagnostic,
};

impl Config {
    /// Returns warnings for sites that have no route, and for routes whose `fallback` file is missing.
    pub fn lints(&self) -> Vec<Diagnostic> {
        let empty = self.sites.iter().filter(|site| site.routes.is_empty() && site.stream.is_none()).map(|site| {
            self.warning(site.origin, "this site has no route, so it answers every request with 404")
                .hint("add a [[site.route]] below it; one with `respond = 404` says that this is meant")
        });
        let routes = self.sites.iter().flat_map(|site| &site.routes);
        empty.chain(routes.filter_map(|route| self.missing_fallback(route))).collect()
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
