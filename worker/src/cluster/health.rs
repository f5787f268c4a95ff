//! The health of one server: passive (`max_fails`, from this worker's own traffic) and active (health checks).

use std::cell::{Cell, RefCell};

use ipc::{
    HealthUpdate,
    metrics::{ServerHealth, ServerState},
};

use crate::runtime::{Time, now};

/// The factor on a server's configured weight once `slow_start` is over.
pub const FULL_SHARE: i64 = 1000;

/// What this worker knows of one server's health.
pub struct Health {
    config: &'static conf::Upstream,
    /// Consecutive failures of requests.
    failures: Cell<u32>,
    /// When an ejected server gets its next trial request.
    ejected_until: Cell<Time>,
    passes_checks: Cell<bool>,
    /// Whether a result of the active checks has been published. Until then, the server counts as passing them.
    has_check_result: Cell<bool>,
    /// Why the server fails its active checks.
    check_error: RefCell<Option<String>>,
    /// Active checks in a row whose result differs from `passes_checks`.
    contrary_checks: Cell<u32>,
    /// When the server last came back, which starts `slow_start`.
    recovered: Cell<Option<Time>>,
    /// When the latest request or check ended. `last_error` says why it failed, if it did.
    observed: Cell<Option<Time>>,
    last_error: RefCell<Option<String>>,
}

impl Health {
    pub fn new(config: &'static conf::Upstream) -> Self {
        Self {
            config,
            failures: Cell::new(0),
            ejected_until: Cell::default(),
            passes_checks: Cell::new(true),
            has_check_result: Cell::new(false),
            check_error: RefCell::default(),
            contrary_checks: Cell::new(0),
            recovered: Cell::new(None),
            observed: Cell::new(None),
            last_error: RefCell::default(),
        }
    }

    pub fn passes_checks(&self) -> bool {
        self.passes_checks.get()
    }

    pub fn has_check_result(&self) -> bool {
        self.has_check_result.get()
    }

    /// Whether the server has reached `max_fails`, and has not responded since.
    pub fn is_failing(&self) -> bool {
        self.config.max_fails > 0 && self.failures.get() >= self.config.max_fails
    }

    pub fn is_ejected(&self) -> bool {
        self.is_failing() && now() < self.ejected_until.get()
    }

    /// Returns the factor on the server's weight, which grows to `FULL_SHARE` over `slow_start`.
    pub fn share(&self) -> i64 {
        match self.recovered.get().map(|recovered| now() - recovered) {
            Some(age) if age < self.config.slow_start => {
                (age.div_duration_f64(self.config.slow_start) * FULL_SHARE as f64).max(10.0) as i64
            }
            _ => FULL_SHARE,
        }
    }

    /// Ejects a failing server again when it is picked, so that it gets one trial request per `fail_timeout`.
    pub fn on_picked(&self) {
        if self.is_failing() {
            self.ejected_until.set(now() + self.config.fail_timeout);
        }
    }

    /// Records a response. Returns whether that ends an ejection.
    pub fn record_success(&self) -> bool {
        let was_failing = self.is_failing();
        if was_failing {
            self.recovered.set(Some(now()));
        }
        self.failures.set(0);
        self.observe(None);
        was_failing
    }

    /// Forgets the failures of a server that comes back from a drain, and begins its `slow_start`.
    pub fn on_undrained(&self) {
        self.failures.set(0);
        self.recovered.set(Some(now()));
        self.observed.set(None);
        self.last_error.take();
    }

    /// Records a failed request. Returns whether that ejects the server.
    pub fn record_failure(&self, error: String) -> bool {
        self.observe(Some(error));
        self.failures.set(self.failures.get().saturating_add(1));
        self.ejected_until.set(now() + self.config.fail_timeout);
        self.failures.get() == self.config.max_fails
    }

    /// Records the outcome of a request or a check, for the status page.
    fn observe(&self, error: Option<String>) {
        self.observed.set(Some(now()));
        self.last_error.replace(error);
    }

    /// Records the result of an active check. Returns whether the result is to be published: after `fails` or `passes`
    /// contrary results in a row, or as a first pass, which replaces a state from before the address last left its name.
    pub fn record_check(&self, error: Option<String>, checks: &conf::HealthCheck) -> bool {
        let passed = error.is_none();
        self.observe(error);
        let contrary = if passed == self.passes_checks() { 0 } else { self.contrary_checks.get() + 1 };
        let needed = if self.passes_checks() { checks.fails } else { checks.passes };
        let is_due = passed && !self.has_check_result() || contrary >= needed;
        self.contrary_checks.set(if is_due { 0 } else { contrary });
        is_due
    }

    /// Applies a published result of the active checks.
    pub fn apply_update(&self, update: &HealthUpdate) {
        self.passes_checks.set(update.healthy);
        self.has_check_result.set(true);
        self.check_error.replace(update.error.clone());
        self.observe(update.error.clone());
        if update.healthy {
            self.failures.set(0);
        }
        if update.healthy && !update.initial {
            self.recovered.set(Some(Time::from_micros(update.since_ms.saturating_mul(1000))));
        }
    }

    /// Returns the server's entry for the status page, without its address and its requests in flight.
    pub fn report(&self) -> ServerHealth {
        let up = self.passes_checks() && !self.is_failing();
        let last_error = self.last_error.borrow().clone().or_else(|| self.check_error.borrow().clone());
        let state = match (self.observed.get(), &last_error) {
            _ if !up => ServerState::Down,
            (None, _) => ServerState::Unknown,
            (Some(_), Some(_)) => ServerState::Failing,
            (Some(_), None) => ServerState::Up,
        };
        let observed_us = self.observed.get().map_or(0, Time::as_micros);
        ServerHealth { up, state, last_error, observed_us, ..ServerHealth::default() }
    }
}
