//! Whether a server should get requests: by how it has answered this worker, and by the active checks.

use std::cell::Cell;

use crate::{
    channel::Verdict,
    runtime::{Time, now},
};

/// The weight of a server at full strength is its configured one times this.
pub const FULL_SHARE: i64 = 1000;

pub struct Health {
    config: &'static conf::Upstream,
    /// In a row.
    failures: Cell<u32>,
    /// When a server that has failed gets its next request.
    resting_until: Cell<Time>,
    passes_checks: Cell<bool>,
    recovered: Cell<Option<Time>>,
}

impl Health {
    pub fn new(config: &'static conf::Upstream) -> Self {
        Self {
            config,
            failures: Cell::new(0),
            resting_until: Cell::default(),
            passes_checks: Cell::new(true),
            recovered: Cell::new(None),
        }
    }

    pub fn passes_checks(&self) -> bool {
        self.passes_checks.get()
    }

    /// Whether it has reached `max_fails`, and not answered since.
    pub fn is_failing(&self) -> bool {
        self.config.max_fails > 0 && self.failures.get() >= self.config.max_fails
    }

    pub fn is_resting(&self) -> bool {
        self.is_failing() && now() < self.resting_until.get()
    }

    /// Out of `FULL_SHARE`. It grows over `slow_start`.
    pub fn share(&self) -> i64 {
        match self.recovered.get().map(|recovered| now() - recovered) {
            Some(age) if age < self.config.slow_start => {
                (age.div_duration_f64(self.config.slow_start) * FULL_SHARE as f64).max(10.0) as i64
            }
            _ => FULL_SHARE,
        }
    }

    /// A failing server gets one request for each `fail_timeout`, to show that it is back.
    pub fn picked(&self) {
        if self.is_failing() {
            self.resting_until.set(now() + self.config.fail_timeout);
        }
    }

    /// Gives whether this brings it back.
    pub fn answered(&self) -> bool {
        let was_failing = self.is_failing();
        if was_failing {
            self.recovered.set(Some(now()));
        }
        self.failures.set(0);
        was_failing
    }

    /// Gives whether this takes it out.
    pub fn failed(&self) -> bool {
        self.failures.set(self.failures.get().saturating_add(1));
        self.resting_until.set(now() + self.config.fail_timeout);
        self.failures.get() == self.config.max_fails
    }

    pub fn learn(&self, verdict: &Verdict) {
        self.passes_checks.set(verdict.healthy);
        if verdict.healthy {
            self.failures.set(0);
            self.recovered.set(Some(Time::from_micros(verdict.since_ms.saturating_mul(1000))));
        }
    }
}
