//! The store of the response cache: a directory with one file for each response.
//!
//! Workers read the files, in the [`format`] that this crate defines. Only the helper process, which [`run`] starts,
//! creates, renames and deletes them. It also keeps the index, evicts, purges, and decides which worker asks the app.

pub mod file;
pub mod format;
mod helper;
mod index;
pub mod name;
mod summary;

pub use helper::{holds_nothing_else, run};
