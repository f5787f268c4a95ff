//! The master's side of `rate_limit`: it keeps the GCRA table for the whole server, and leases tokens to the workers.

use ipc::{LeaseRequest, Time, ToWorker, Usage, gcra::Gcra};

use crate::{child::WorkerChannels, supervisor::Pid};

/// Answers a worker's lease requests. Also tells the other workers which keys are now exhausted, so that they stop
/// passing requests on credit.
pub fn grant(table: &mut Gcra, channels: &mut WorkerChannels, pid: Pid, requests: &[LeaseRequest], workers: usize) {
    let now = Time::exact().as_micros();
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
    // The other workers are told first, because the answer releases a client whose next request may reach them.
    if !exhausted.is_empty() {
        channels.broadcast_optional(pid, |info| info.confirms, &ToWorker::Exhausted(exhausted));
    }
    if !spent.is_empty() {
        channels.broadcast_optional(pid, |info| !info.confirms, &ToWorker::Usage(spent));
    }
    channels.send(pid, &ToWorker::Leases(leases), Vec::new());
}

/// Records the usage that a worker of the first release reports, and forwards it to the other workers.
pub fn charge(table: &mut Gcra, channels: &mut WorkerChannels, pid: Pid, batch: Vec<Usage>) {
    let now = Time::exact().as_micros();
    batch.iter().for_each(|&spent| table.charge(spent, now));
    channels.broadcast_optional(pid, |_| true, &ToWorker::Usage(batch));
}
