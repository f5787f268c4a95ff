//! `turnpike import`: an nginx config in, Turnpike's TOML and a report out.
//!
//! | stage | job |
//! |---|---|
//! | `syntax` | Lexes and parses the files, and follows includes |
//! | `nginx` | Works out inheritance, and the order in which locations are tried |
//! | `trace` | Follows a symbolic request through rewrites and locations, and forks where requests differ |
//! | `route` | Builds a route for the end of each trace. The idioms are here |
//! | `site` | Drops redundant routes, groups the rest into sites, and lifts common actions and settings |
//! | `output` | Prints the TOML and the report |
//!
//! They rest on `pattern`, which proves facts about regexes with finite automata, and on `matchers`, which spells
//! conditions.

mod condition;
mod findings;
mod matchers;
mod nginx;
mod output;
mod pattern;
mod route;
mod site;
mod syntax;
mod table;
mod trace;
mod value;

use std::{fs::File, io::Read, path::Path};

pub use syntax::{Error, Lexer, Token};

/// The result of an import.
#[derive(Debug)]
pub struct Import {
    /// The config for Turnpike.
    pub toml: String,
    /// What was not translated, and how the result differs from nginx on purpose.
    pub report: String,
    /// Whether every directive was translated or is needless.
    pub is_complete: bool,
}

/// Imports a config file with its includes. A directory stands for its `nginx.conf`.
pub fn import_file(path: &Path) -> Result<Import, Error> {
    let path = &if path.is_dir() { path.join("nginx.conf") } else { path.to_owned() };
    let is_fifo = path.metadata().is_ok_and(|it| std::os::unix::fs::FileTypeExt::is_fifo(&it.file_type()));
    // A named FIFO may never get a writer. The shell's `<(nginx -T)` has one.
    if is_fifo && !path.starts_with("/dev") && !path.starts_with("/proc") {
        return Err(Error(format!("cannot read {}: it is not a regular file", path.display())));
    }
    import(path, File::open(path).map_err(|cause| Error(format!("cannot read {}: {cause}", path.display())))?)
}

/// Imports a config, or the output of `nginx -T`. Relative includes of a config start at the directory of `name`.
pub fn import(name: &Path, input: impl Read) -> Result<Import, Error> {
    let mut files = syntax::Files::new(name, input)?;
    let main = nginx::normalize(syntax::parse(&mut files)?)?;
    let document = site::translate(&main, files.dir())?;
    if document.sites.is_empty() && document.problems().is_empty() {
        return Err(Error(format!("{} has no `server` block to import", files.main().display())));
    }
    Ok(Import {
        toml: output::toml(&document),
        report: output::report(&document, &main),
        is_complete: document.problems().is_empty(),
    })
}
