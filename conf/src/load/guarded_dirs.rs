//! Builds [`GuardedDirs`], and gives it to the routes that could be steered into one of them.

use std::{os::unix::ffi::OsStrExt, sync::Arc};

use foldhash::{HashMap, HashSet};

use crate::model::{
    DocumentRoot, GuardedDirs, HostDir, Hosts, Placeholder, RootDir, Route, Settings, Site, TemplatePart, lies_in,
    real_path,
};

pub(super) fn protect(sites: &mut [Site], defaults: &Settings) {
    let mut roots = sites.iter().flat_map(|site| &site.routes).filter_map(|route| route.action.root());
    if !roots.any(has_selector) {
        return;
    }
    let guarded = Arc::new(collect(sites, defaults));
    if guarded.fixed.is_empty() && guarded.per_host.is_empty() {
        return;
    }
    let mut is_exposed = HashMap::default();
    for root in sites.iter_mut().flat_map(|site| &mut site.routes).filter_map(|route| route.action.root_mut()) {
        if has_selector(root)
            || root.dirs.iter().any(|dir| *is_exposed.entry(dir.clone()).or_insert_with(|| lies_above(dir, &guarded)))
        {
            root.guarded_dirs = Some(Arc::clone(&guarded));
        }
    }
}

fn collect(sites: &[Site], defaults: &Settings) -> GuardedDirs {
    let mut fixed: HashMap<Vec<u8>, Vec<usize>> = HashMap::default();
    let mut per_host: HashMap<HostDir, Hosts> = HashMap::default();
    for (index, site) in sites.iter().enumerate() {
        let distinct: HashSet<_> = site.routes.iter().flat_map(dirs).collect();
        let guarded: HashSet<_> = distinct.into_iter().filter(|dir| is_guarded(site, dir, defaults)).collect();
        let roots = site.routes.iter().filter_map(|route| route.action.root());
        let in_candidates: Vec<_> = roots.flat_map(|root| candidate_dirs(root, &guarded)).collect();
        for dir in guarded.iter().copied().chain(&in_candidates) {
            match dir {
                RootDir::Fixed(dir) => {
                    for path in [dir.as_os_str().as_bytes().into(), real_path(dir)] {
                        fixed.entry(path).or_default().push(index);
                    }
                }
                RootDir::PerHost(dir) => {
                    for target in site.hosts.iter().filter_map(|host| link_target(dir, host)) {
                        fixed.entry(target).or_default().push(index);
                    }
                    for dir in [HostDir::clone(dir), dir.real()] {
                        let hosts = per_host.entry(dir).or_default();
                        site.hosts.iter().for_each(|host| _ = hosts.add(host, index));
                        hosts.default = hosts.default.or(site.hosts.is_empty().then_some(index));
                    }
                }
            }
        }
    }
    let longest_fixed = fixed.keys().map(Vec::len).max().unwrap_or(0);
    GuardedDirs { fixed, longest_fixed, per_host: per_host.into_iter().collect() }
}

/// Returns the real path of a host's directory, if that host's entry is a link. The target has another name, which a
/// client could give as its host.
fn link_target(dir: &HostDir, host: &str) -> Option<Vec<u8>> {
    let path = dir.of(host)?;
    let entry = path.ancestors().find(|entry| entry.parent() == Some(dir.base()))?;
    entry.is_symlink().then(|| real_path(&path))
}

/// Whether any guard of `site` may cover a file in `dir`. The guards of `[defaults]` do not count, since every site has
/// them or has lifted them on purpose.
fn is_guarded(site: &Site, dir: &RootDir, defaults: &Settings) -> bool {
    let own = spelling(dir);
    let covers = |route: &Route| {
        let is_last_resort = route.blocks() && route.matchers.is_empty();
        let is_elsewhere = !dirs(route).is_empty() && !dirs(route).iter().any(|it| lies_in(&spelling(it), &own));
        route.guards_more_than(defaults) && !is_last_resort && !is_elsewhere
    };
    site.tls.as_ref().is_some_and(|tls| tls.client_ca.is_some()) || site.routes.iter().any(covers)
}

/// Whether a client can name the directory or file by anything but its path.
fn has_selector(root: &DocumentRoot) -> bool {
    root.dirs.iter().any(|dir| matches!(dir, RootDir::PerHost(_))) || root.selectors().next().is_some()
}

/// Returns the directories of hosts that candidates such as `/{host}{path}` lead to, under those roots that are guarded.
fn candidate_dirs(root: &DocumentRoot, guarded: &HashSet<&RootDir>) -> Vec<RootDir> {
    let starts = root.try_files.iter().filter_map(|candidate| match &candidate.parts[..] {
        [TemplatePart::Request(Placeholder::Host), ..] => Some(""),
        [TemplatePart::Text(text), TemplatePart::Request(Placeholder::Host), ..] => Some(text.trim_start_matches('/')),
        _ => None,
    });
    let fixed = || root.dirs.iter().filter(|dir| matches!(dir, RootDir::Fixed(_)) && guarded.contains(dir));
    let befores =
        starts.flat_map(|start| fixed().map(move |dir| [&spelling(dir)[..], b"/", start.as_bytes()].concat()));
    befores.map(|before| RootDir::PerHost(HostDir { before, after: Vec::new() }.into())).collect()
}

/// Whether a path under `dir` could name the directory of a guarded host.
fn lies_above(dir: &RootDir, guarded: &GuardedDirs) -> bool {
    let forms = [spelling(dir), real_path(dir.base())];
    guarded.per_host.iter().any(|(other, _)| forms.iter().any(|own| lies_in(&other.before, own)))
}

fn spelling(dir: &RootDir) -> Vec<u8> {
    match dir {
        RootDir::Fixed(dir) => dir.as_os_str().as_bytes().into(),
        RootDir::PerHost(dir) => dir.with(HostDir::PLACEHOLDER.as_bytes()),
    }
}

fn dirs(route: &Route) -> &[RootDir] {
    route.action.root().map_or(&[], |root| &root.dirs)
}
