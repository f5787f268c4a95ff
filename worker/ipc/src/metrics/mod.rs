//! Counters: what one worker has counted, and the sum that the master makes of them.
//!
//! A worker counts by index, and hands its counts over by name whenever the master asks. These types travel between
//! releases, so they only grow, and every field has a default.

mod cache;
mod certificates;
mod counts;
mod errors;
mod totals;

pub use cache::{CacheCounts, StoreStats};
pub use certificates::CertificateStatus;
pub use counts::{Histogram, Traffic, UpstreamTraffic, WorkerCounters};
pub use errors::{ErrorLine, RecentErrors, Reloads};
pub use totals::*;
