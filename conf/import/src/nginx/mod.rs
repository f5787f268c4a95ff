//! What nginx makes of a tree of directives: which of them it knows, how they inherit, and which location wins.

mod directives;
mod layout;
mod listen;
mod locations;
mod scope;
pub mod units;

pub use self::{
    directives::{Support, support},
    layout::normalize,
    listen::{Listen, is_host_name},
    locations::{Location, Locations, Selector},
    scope::Scope,
};
