//! The pause before a child that keeps dying is started again.

use std::time::Duration;

/// A child that dies sooner than this after its start counts towards a crash loop.
const MIN_UPTIME: Duration = Duration::from_secs(2);
/// This many early crashes in a row are respawned at once. Then the pause doubles, from `MIN_BACKOFF` to `MAX_BACKOFF`.
const CRASHES_BEFORE_BACKOFF: u32 = 3;
pub(super) const MIN_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(5);

/// Exponential back-off for the respawns of one child.
#[derive(Clone, Default)]
pub struct Backoff {
    /// The number of consecutive early crashes.
    crashes: u32,
}

impl Backoff {
    /// Records that the child has died after `uptime`. Returns how long to wait, or `None` to respawn it at once.
    pub fn on_crash(&mut self, uptime: Duration) -> Option<Duration> {
        self.crashes = if uptime < MIN_UPTIME { self.crashes.saturating_add(1) } else { 0 };
        let doublings = self.crashes.checked_sub(CRASHES_BEFORE_BACKOFF + 1)?;
        Some((MIN_BACKOFF * (1 << doublings.min(16))).min(MAX_BACKOFF))
    }
}
