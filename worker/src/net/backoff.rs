//! Exponential back-off, for a wait whose end no event announces.

use std::time::Duration;

use crate::runtime;

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// The pauses between the attempts of one waiter. They double, so that thousands of waiters cost little.
pub struct Backoff {
    pause: Duration,
}

impl Backoff {
    pub fn new() -> Self {
        Self { pause: FIRST_PAUSE }
    }

    /// Sleeps until the next attempt is due.
    pub fn sleep(&mut self) -> impl Future<Output = ()> + use<> {
        let pause = self.pause;
        self.pause = (pause * 2).min(LONGEST_PAUSE);
        runtime::sleep(pause)
    }
}
