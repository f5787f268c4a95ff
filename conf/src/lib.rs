//! Turnpike's configuration: TOML in, a validated and immutable [`Config`] out.
//!
//! `document` turns files into a tree of values that know their place. `keys` lists what may stand in that tree,
//! `read` makes sense of single values, and `load` builds the `model` from them, with every fault in one [`Report`].

mod command;
mod document;
mod explain;
mod keys;
mod lint;
mod load;
mod model;
mod read;
mod report;
mod secrets;
mod source;

pub use command::{proxy, serve};
pub use explain::SettingInForce;
pub use keys::schema;
pub use load::load;
pub use model::*;
pub use read::size_text;
pub use report::{Diagnostic, Report};
pub use secrets::Secrets;
pub use source::Location;
