//! The certificate helper: a process that obtains and renews certificates, and keeps them in `server.state_dir`.
//!
//! It serves no clients, so it uses threads and blocking calls. `scheduler` decides what is due, and runs each `job` on
//! a thread of its own. A job asks `acme` or `local` for a certificate, and keeps it in the `store` as an `entry`.

mod acme;
mod entry;
mod failure;
mod issued;
mod job;
mod link;
mod listing;
mod local;
mod message;
mod record;
mod scheduler;
mod store;
#[cfg(test)]
mod tests;

pub use listing::{list, local_root};
pub use message::{AcmeSettings, FromHelper, NameReport, Settings, ToHelper};
pub use record::unix_now;
pub use scheduler::run;
pub use store::check_version;
