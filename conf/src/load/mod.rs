//! Builds a [`Config`] from the value trees.

mod access;
mod acme;
mod action;
mod cache;
mod certificates;
mod guarded_dirs;
mod guards;
mod headers;
mod health_host;
mod hide;
mod inherit;
mod listeners;
mod log;
mod maps;
mod matcher;
mod php_root;
mod replacements;
mod root;
mod server;
mod settings;
mod site;
mod site_logs;
mod snippets;
mod stream;
mod unreachable;
mod upstream;
mod upstream_table;

use std::{path::Path, sync::Arc};

use foldhash::HashSet;

pub use self::server::default_state_dir;
use self::{
    certificates::ManagedNames,
    inherit::{Layer, LayerCache},
    listeners::Listeners,
    log::LogTargets,
    matcher::Patterns,
    snippets::Snippets,
    upstream_table::UpstreamTable,
};
use crate::{
    files::Files,
    keys,
    model::{Config, Site, WrittenSetting},
    read::{Context, Node, TableReader},
    report::Report,
};

/// Loads a config file and its includes. On success the report holds the warnings, and on failure the errors too.
pub fn load(path: &Path) -> Result<(Config, Report), Report> {
    let mut context = Context::new(path.parent().unwrap_or(path))?;
    let files = Files::read(&mut context, path);
    build(context, &files)
}

pub(crate) fn build(context: Context, files: &Files) -> Result<(Config, Report), Report> {
    let config = files.main.as_ref().map(|main| {
        let main = context.node("", main).fields(&keys::MAIN);
        let included = files.included.iter().map(|file| context.node("", file).fields(&keys::INCLUDED));
        Loader::default().config(main, &[main].into_iter().chain(included).collect::<Vec<_>>(), files.incomplete)
    });
    let report = context.take_report();
    match config {
        Some(config) if !report.has_errors() => Ok((
            Config {
                private_files: context.take_private_files(),
                watched: context.watched.take(),
                sources: context.sources,
                ..config
            },
            report,
        )),
        _ => Err(report),
    }
}

/// The state that is shared while the sites of one config load.
#[derive(Default)]
struct Loader {
    log_targets: LogTargets,
    upstreams: UpstreamTable,
    listeners: Listeners,
    managed_names: ManagedNames,
    patterns: Patterns,
    layers: LayerCache,
    written: Vec<WrittenSetting>,
    site_names: HashSet<String>,
    /// Interned roots. The file cache identifies a root by its pointer, so routes with the same root share cached
    /// files.
    roots: HashSet<Arc<Path>>,
}

impl Loader {
    /// Builds the config. The result is complete only if no error was reported.
    fn config(mut self, main: TableReader, files: &[TableReader], incomplete: bool) -> Config {
        let server_fields = main.table("server", &keys::SERVER);
        let server = server::server(server_fields);
        let (log, access_log) = log::log(main.table("log", &keys::LOG), &mut self.log_targets);
        let acme = acme::acme(main.table("acme", &keys::ACME));
        self.managed_names.has_dns_hook = acme.dns_hook.is_some();
        self.upstreams = UpstreamTable::named(files, incomplete);
        let defaults = self.defaults(main, &log, access_log);

        let mut sites = self.sites_and_streams(main, files, &defaults, incomplete);
        let mut upstreams = self.upstreams.finish();
        health_host::fill_in(&mut upstreams, &sites);
        cache::fill_in(&mut sites, &upstreams);
        cache::check_purge_routes(main.node, &sites);
        guards::map_sites(main.node.context, &mut sites, &upstreams);
        guarded_dirs::protect(&mut sites, &defaults.settings);
        if !upstreams.is_empty() {
            server::check_temp_dir(&server, server_fields);
        }

        if let Some(key) = server_fields.get("http3").filter(|_| server.http3) {
            self.listeners.enable_http3(key);
        }

        self.written.shrink_to_fit();
        Config {
            server,
            log: self.log_targets.finish(log),
            acme,
            managed_names: self.managed_names.issuers,
            listeners: self.listeners.finish(),
            sites,
            upstreams,
            defaults: defaults.settings,
            private_files: Default::default(),
            watched: Default::default(),
            sources: Default::default(),
            written: self.written,
        }
    }

    /// Loads the sites of all files, and then their streams. `incomplete` says that some file could not be read.
    fn sites_and_streams(
        &mut self,
        main: TableReader,
        files: &[TableReader],
        defaults: &Layer,
        incomplete: bool,
    ) -> Vec<Site> {
        let nodes = files.iter().filter_map(|file| file.get("site")).flat_map(Node::items);
        let snippets = Snippets::read(files, incomplete);
        let site = |(index, node): (usize, Node)| match snippets.expand_site(node) {
            Some(expanded) => self.site(index, Node { data: &expanded.data, ..node }, defaults),
            None => self.site(index, node, defaults),
        };
        let mut sites: Vec<_> = nodes.enumerate().map(site).collect();
        let mut streams = files.iter().filter_map(|file| file.get("stream")).flat_map(Node::items).peekable();
        let is_empty = sites.is_empty() && streams.peek().is_none();
        for (index, node) in (sites.len()..).zip(streams) {
            sites.extend(self.stream(index, node, defaults));
        }
        if is_empty && !incomplete && main.all_keys_known {
            let (message, hint) =
                ("there is no site to serve", "add a [[site]] with a [[site.route]], or a [[stream]]");
            match main.get("include") {
                Some(include) => include.warn(message, hint),
                None => main.node.error(message, hint),
            }
        }
        sites
    }
}
