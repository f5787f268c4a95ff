//! The validated configuration. Defaults are filled in, paths are absolute, and names are resolved to indices.

mod action;
mod cache;
mod certificates;
mod clean_url;
mod guarded_dirs;
mod guards;
mod headers;
mod hide;
mod listener;
mod matcher;
mod networks;
mod paths;
mod pattern;
mod prefilter;
mod regex_index;
mod root;
mod route;
mod server;
mod settings;
mod site;
mod stream;
mod template;
mod upstream;
mod watched;
mod written;

use std::{collections::BTreeMap, sync::Arc};

pub use action::*;
pub use cache::*;
pub use certificates::*;
pub use clean_url::*;
pub use guarded_dirs::*;
pub use guards::*;
pub use headers::*;
pub use hide::*;
pub use listener::*;
pub use matcher::*;
pub use networks::*;
pub use paths::*;
pub use pattern::*;
pub(crate) use prefilter::*;
pub use root::*;
pub use route::*;
pub use server::*;
pub use settings::*;
pub use site::*;
pub use stream::*;
pub use template::*;
pub use upstream::*;
pub use watched::*;
pub(crate) use written::*;

use crate::{
    report::{Diagnostic, Severity},
    secrets::Secrets,
    source::{Location, Origin, SourceFiles},
};

/// The complete, immutable config of one generation of workers.
#[derive(Debug)]
pub struct Config {
    /// The `[server]` table.
    pub server: Server,
    /// The `[log]` table.
    pub log: Log,
    /// The `[acme]` table.
    pub acme: Acme,
    /// Each host that gets an automatic certificate, with its issuer.
    pub managed_names: BTreeMap<String, Issuer>,
    /// One listener for each distinct address of the sites and streams.
    pub listeners: Vec<Listener>,
    /// The sites in file order, and then the streams.
    pub sites: Vec<Site>,
    /// The named upstreams, and one for each address that is written directly in a route.
    pub upstreams: Vec<Upstream>,
    /// The settings of `[defaults]`, which apply to a request that matches no site.
    pub defaults: Arc<Settings>,
    /// The server's own files, which are never served.
    pub private_files: PrivatePaths,
    /// The files of `allow`, `deny` and `exists`.
    pub watched: WatchedFiles,
    pub(crate) sources: SourceFiles,
    /// The settings as they are written in the files, sorted by scope.
    pub(crate) written: Vec<WrittenSetting>,
}

impl Config {
    /// Iterates over the settings of `[defaults]`, of each site and of each route.
    pub fn all_settings(&self) -> impl Iterator<Item = &Settings> {
        let routes = self.sites.iter().flat_map(|site| &site.routes).map(|route| &route.settings);
        [&self.defaults]
            .into_iter()
            .chain(self.sites.iter().map(|site| &site.settings))
            .chain(routes)
            .map(AsRef::as_ref)
    }

    /// Iterates over the streams, each with its site.
    pub fn streams(&self) -> impl Iterator<Item = (&Site, &Stream)> {
        self.sites.iter().filter_map(|site| Some((site, site.stream.as_deref()?)))
    }

    /// The values of the environment variables that the config uses.
    pub fn secrets(&self) -> &Secrets {
        &self.sources.secrets
    }

    /// Returns the file name and line of a position.
    pub fn locate(&self, origin: Origin) -> Location<'_> {
        self.sources.locate(origin)
    }

    /// Creates an error that points at a value of this config.
    pub fn error(&self, origin: Origin, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(Severity::Error, &self.sources, origin, message.into())
    }

    /// Creates a warning that points at a value of this config.
    pub fn warning(&self, origin: Origin, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(Severity::Warning, &self.sources, origin, message.into())
    }
}
