//! Token buckets against floods of resets and of frames that do no work, which cost a peer almost nothing to send.

use std::time::Duration;

/// An empty bucket regains one token for each such interval since its last refill.
const REFILL_EVERY: Duration = Duration::from_millis(10);

/// A token bucket that useful traffic refills, as well as time.
pub struct Budget {
    tokens: u32,
    /// The initial number of tokens, and the most that a refill by time can give.
    burst: u32,
    /// The most tokens that the bucket can hold through `earn`.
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
