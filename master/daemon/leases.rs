//! The master's side of `rate_limit`: it keeps the count for the whole server, and leases tokens to the workers.

use ipc::{LeaseRequest, ToWorker, Usage};

use super::{Daemon, now};
use crate::supervisor::Pid;

impl Daemon {
    /// Answers a worker, and tells the others of keys that are now used up, so that they pass none on credit.
    pub(super) fn grant_leases(&mut self, pid: Pid, requests: &[LeaseRequest]) {
        let (table, now, workers) =
            (&mut self.shared.debts, now().as_micros() as u64, self.supervisor.serving().count());
        let (mut leases, mut exhausted, mut spent) = (Vec::new(), Vec::new(), Vec::new());
        for request in requests {
            let lease = table.lease(request, workers, now);
            let passed = u64::from(request.used) + u64::from(lease.tokens);
            if passed > 0 {
                spent.push(Usage { key: lease.key, micros: passed.saturating_mul(request.rate.interval_us) });
                if table.available(lease.key, request.rate, now) == 0 {
                    exhausted.push((lease.key, lease.paid_at_us));
                }
            }
            leases.push(lease);
        }
        // The others hear first, since the answer lets the client go on to them.
        if !exhausted.is_empty() {
            self.links.spread_optional(pid, |needs| needs.confirms, &ToWorker::Exhausted(exhausted));
        }
        if !spent.is_empty() {
            self.links.spread_optional(pid, |needs| !needs.confirms, &ToWorker::Usage(spent));
        }
        self.links.send(pid, &ToWorker::Leases(leases), Vec::new());
    }

    /// Books what a worker of the first release has let through.
    pub(super) fn charge(&mut self, pid: Pid, batch: Vec<Usage>) {
        let now = now().as_micros() as u64;
        batch.iter().for_each(|&spent| self.shared.debts.charge(spent, now));
        self.links.spread_optional(pid, |_| true, &ToWorker::Usage(batch));
    }
}
