//! Turnpike's configuration: TOML in, a validated and immutable [`Config`] out.
//!
//! `files` parses the config files into the value trees of `document`. `keys` lists the keys that may appear there,
//! `read` parses single values, and `load` builds the `model` from them. Every error goes into one [`Report`].

pub mod argument;
mod command;
mod document;
mod explain;
mod files;
mod keys;
mod lint;
mod load;
mod model;
mod read;
mod report;
mod secrets;
mod source;
mod url;

pub use command::{CommandSite, proxy, serve};
pub use explain::SettingInForce;
pub use keys::schema;
pub use load::{default_state_dir, load};
pub use model::*;
pub use read::size_text;
pub use report::{Diagnostic, Report};
pub use secrets::Secrets;
pub use source::{Location, Origin};
pub use url::{split_authority, split_scheme};
