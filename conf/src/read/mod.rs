//! Readers for single config values. A reader that returns `None` has already reported the error, so loading continues
//! and one run finds every error.

mod address;
mod context;
mod fields;
mod node;
mod syntax;
mod template;
mod units;

pub(crate) use address::{Endpoint, Scheme};
pub(crate) use context::{Context, ValueError};
pub(crate) use fields::TableReader;
pub(crate) use node::Node;
pub(crate) use syntax::{INVISIBLE, is_token};
pub(crate) use template::{TemplateUse, first_placeholder};
pub(crate) use units::MAX_DURATION;
pub use units::size_text;
