//! The directories of guarded sites, which no client may reach through another site by its choice of host or path.
//!
//! Guards belong to a site, and an operator may serve one directory from two sites on purpose. With a placeholder in
//! `root` or `try_files`, however, it is the client that names the directory.

use foldhash::HashMap;

use super::{HostDir, Hosts, Site, lies_in};

/// The roots of all sites that have a guard. Only a config with such a placeholder has this table.
#[derive(Debug, Default)]
pub struct GuardedDirs {
    /// The sites by their fixed roots, both as written and with links resolved.
    pub(crate) fixed: HashMap<Vec<u8>, Vec<usize>>,
    /// The length of the longest key of `fixed`, which bounds the lookups for a long path.
    pub(crate) longest_fixed: usize,
    /// The sites by their roots with `{host}`, in both of those forms too.
    pub(crate) per_host: Vec<(HostDir, Hosts)>,
}

/// A file that a route is about to look up.
#[derive(Debug, Clone, Copy)]
pub struct FileLookup<'a> {
    /// The route's site, as an index into `Config::sites`.
    pub site: usize,
    /// The request's host, if it has selected the route's directory.
    pub host: Option<&'a str>,
    /// Whether any placeholder other than a part of the path has gone into `path`.
    pub is_selected: bool,
    /// The file's absolute path.
    pub path: &'a [u8],
    /// How many leading bytes of `path` the config has fixed. The client has chosen the rest.
    pub fixed: usize,
}

impl GuardedDirs {
    /// Returns the guarded site whose directory the client has steered the route into, if any.
    pub fn owner<'a>(&self, sites: &'a [Site], lookup: FileLookup<'_>) -> Option<&'a Site> {
        // A site that lists the host has named the directory, as surely as if it had spelled it out.
        let is_named = || lookup.host.is_some_and(|host| sites[lookup.site].hosts.iter().any(|own| own == host));
        let owner = self.fixed_owner(lookup).or_else(|| self.host_owner(sites, lookup))?;
        (!is_named()).then(|| &sites[owner])
    }

    fn fixed_owner(&self, FileLookup { site, is_selected, path, fixed, .. }: FileLookup<'_>) -> Option<usize> {
        is_selected.then_some(())?;
        let ends = (fixed + 1..=path.len()).filter(|&end| matches!(path.get(end), None | Some(b'/')));
        let owners = ends.take_while(|&end| end <= self.longest_fixed).filter_map(|end| self.fixed.get(&path[..end]));
        owners.flatten().copied().find(|&owner| owner != site)
    }

    fn host_owner(&self, sites: &[Site], lookup: FileLookup<'_>) -> Option<usize> {
        self.per_host.iter().find_map(|(dir, hosts)| {
            let host = dir.host_in(lookup.path)?;
            if dir.before.len() + host.len() <= lookup.fixed || !lies_in(lookup.path, &dir.with(host)) {
                return None;
            }
            let host = String::from_utf8_lossy(host).to_ascii_lowercase();
            let owner = hosts.find(&host)?;
            let is_foreign = match lookup.host {
                Some(own) if own == host => {
                    owner != lookup.site && specificity(&sites[owner], own) > specificity(&sites[lookup.site], own)
                }
                Some(_) => owner != lookup.site,
                // The routes of one site share its guards, unless the site has a map of their differences.
                None => owner != lookup.site || sites[owner].guards.is_some(),
            };
            is_foreign.then_some(owner)
        })
    }
}

/// Ranks how closely a site names `host`, in the order of `Hosts::find`. A default site has the lowest rank.
fn specificity(site: &Site, host: &str) -> (u8, usize) {
    let rank = |name: &String| match (name.strip_prefix('*'), name.strip_suffix('*')) {
        (Some(suffix), _) => host.ends_with(suffix).then_some((2, name.len())),
        (_, Some(prefix)) => host.starts_with(prefix).then_some((1, name.len())),
        _ => (name == host).then_some((3, 0)),
    };
    site.hosts.iter().filter_map(rank).max().unwrap_or_default()
}
