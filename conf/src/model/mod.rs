//! The validated configuration. Defaults are filled in, paths are absolute, and names are resolved to indices.

mod guards;
mod hide;
mod listener;
mod networks;
mod pattern;
mod private;
mod regex_index;
mod route;
mod server;
mod settings;
mod shortlist;
mod template;
mod upstream;

pub use guards::*;
pub use hide::Hide;
pub use listener::*;
pub use networks::*;
pub use pattern::Expression;
pub use private::*;
pub use route::*;
pub use server::*;
pub use settings::*;
pub(crate) use shortlist::Shortlist;
pub use template::*;
pub use upstream::*;

/// Everything that one generation of workers runs on.
#[derive(Debug)]
pub struct Config {
    /// `[server]`.
    pub server: Server,
    /// `[log]`.
    pub log: Log,
    /// Each address that some site listens on, once.
    pub listeners: Vec<Listener>,
    /// The sites, in file order.
    pub sites: Vec<Site>,
    /// The named upstreams, and one for each address that stands in a route by itself.
    pub upstreams: Vec<Upstream>,
    /// `[defaults]`, which hold for a request that finds no site.
    pub defaults: std::sync::Arc<Settings>,
    /// The server's own files.
    pub private_files: PrivatePaths,
    pub(crate) sources: crate::source::Sources,
    /// The settings as the files have them, sorted by scope.
    pub(crate) written: Vec<crate::explain::Written>,
}

impl Config {
    /// The settings of `[defaults]`, of each site and of each route.
    pub fn all_settings(&self) -> impl Iterator<Item = &Settings> {
        let routes = self.sites.iter().flat_map(|site| &site.routes).map(|route| &route.settings);
        [&self.defaults]
            .into_iter()
            .chain(self.sites.iter().map(|site| &site.settings))
            .chain(routes)
            .map(AsRef::as_ref)
    }
}

/// Where a value stands in the config files. The default is no place: a built-in value, or the command line.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Origin {
    /// Counted from one.
    pub(crate) file: u32,
    pub(crate) start: u32,
    pub(crate) end: u32,
}

/// A file that the master opens at load, with the place that names it.
#[derive(Debug, Clone)]
pub struct FileRef {
    /// The absolute path.
    pub path: std::path::PathBuf,
    /// Where to point if the file is at fault.
    pub origin: Origin,
}
