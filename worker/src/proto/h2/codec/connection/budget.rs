//! Token buckets for what costs a peer next to nothing and does no work for it.

use std::time::Duration;

/// Time alone gives back one token in this span.
const REFILL_EVERY: Duration = Duration::from_millis(10);

pub struct Budget {
    tokens: u32,
    /// The tokens at the start, and the most that time refills.
    burst: u32,
    /// The most that real work can earn.
    max: u32,
    refilled_at: Duration,
}

impl Budget {
    pub fn new(burst: u32, max: u32, now: Duration) -> Self {
        Self { tokens: burst, burst, max, refilled_at: now }
    }

    /// Takes one token, and returns whether there was one.
    pub fn spend(&mut self, now: Duration) -> bool {
        if self.tokens == 0 {
            let refill = now.saturating_sub(self.refilled_at).as_millis() / REFILL_EVERY.as_millis();
            (self.tokens, self.refilled_at) = (refill.min(self.burst.into()) as u32, now);
        }
        self.tokens.checked_sub(1).map(|left| self.tokens = left).is_some()
    }

    pub fn earn(&mut self, tokens: u32) {
        self.tokens = self.max.min(self.tokens + tokens);
    }
}
