//! The master's side of `concurrency_limit` and `server.max_client_connections`: which worker holds how many permits of
//! each key.
//!
//! Workers keep the permits that they no longer use. So before the master refuses a request, it recalls the key's spare
//! permits from all holders, in two rounds that start after that request has arrived. Workers answer at different times,
//! so the first round may count a client twice, if it ends a request on one worker and takes a spare permit on another.
//! A recalled worker reuses none of its permits, so the second round is free of that. This is a pure state machine.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    time::Duration,
};

use ipc::{PermitGrant, PermitRequest, PermitUpdate, Time};
use serde::{Deserialize, Serialize};

use crate::supervisor::Pid;

/// If a worker does not answer a recall within this time, all its permits count as in use. A request may wait for three
/// rounds, which must end before its worker gives up on the master.
const RECALL_TIMEOUT: Duration = Duration::from_millis(600);
/// The rounds that must start and end after a request has arrived, before it is refused.
const ROUNDS: u8 = 2;
/// The most keys in the table. Further keys get no permits.
const MAX_KEYS: usize = 1 << 21;
/// A worker that holds few permits of a key may get this many in advance. Others may double what they hold.
const MIN_ADVANCE: u32 = 8;

/// The permits that are out, by key.
#[derive(Default, Serialize, Deserialize)]
pub struct PermitTable {
    keys: HashMap<u64, KeyState>,
    /// The deadline and key of each recall round, oldest first. A round that has ended stays until its deadline.
    deadlines: VecDeque<(Time, u64)>,
    outbox: BTreeMap<Pid, PermitUpdate>,
}

#[derive(Default, Serialize, Deserialize)]
struct KeyState {
    holders: Vec<Holder>,
    /// The requests that wait for a recall, oldest first. A worker has one at most.
    waiting: Vec<Waiter>,
    recall_deadline: Time,
}

#[derive(Serialize, Deserialize)]
struct Holder {
    pid: Pid,
    permits: u32,
    /// Whether the worker has yet to answer the current recall.
    is_recalled: bool,
}

#[derive(Serialize, Deserialize)]
struct Waiter {
    pid: Pid,
    max: u32,
    wanted: u32,
    /// How many rounds of recall have started since this request arrived, or an earlier one got permits.
    rounds: u8,
}

impl PermitTable {
    /// Records what a worker has taken and returned, and queues what it wants. `workers` is the number that serve.
    pub fn request(&mut self, pid: Pid, request: &PermitRequest, workers: usize, now: Time) {
        let &PermitRequest { key, max, taken, returned, wanted, answers_recall } = request;
        if self.keys.len() >= MAX_KEYS && !self.keys.contains_key(&key) {
            let refusal = (wanted > 0).then_some(PermitGrant { key, permits: 0 });
            return self.outbox.entry(pid).or_default().grants.extend(refusal);
        }
        let state = self.keys.entry(key).or_default();
        let holder = state.holder(pid);
        holder.permits = holder.permits.saturating_add(taken).saturating_sub(returned);
        holder.is_recalled &= !answers_recall;
        if wanted > 0 && state.waiting.iter().all(|waiter| waiter.pid != pid) {
            state.waiting.push(Waiter { pid, max, wanted, rounds: 0 });
        }
        self.settle(key, workers, now);
    }

    /// Frees the permits of a worker that has exited.
    pub fn forget(&mut self, pid: Pid, workers: usize, now: Time) {
        let mut contested = Vec::new();
        self.keys.retain(|&key, state| {
            state.holders.retain(|holder| holder.pid != pid);
            state.waiting.retain(|waiter| waiter.pid != pid);
            contested.extend((!state.waiting.is_empty()).then_some(key));
            !state.is_empty()
        });
        contested.into_iter().for_each(|key| self.settle(key, workers, now));
    }

    /// Returns when [`expire`](Self::expire) is next due.
    pub fn deadline(&self) -> Option<Time> {
        self.deadlines.front().map(|&(deadline, _)| deadline)
    }

    /// Ends the recall rounds that have timed out.
    pub fn expire(&mut self, workers: usize, now: Time) {
        while let Some((deadline, key)) = self.deadlines.pop_front_if(|(deadline, _)| *deadline <= now) {
            if let Some(state) = self.keys.get_mut(&key).filter(|state| state.recall_deadline == deadline) {
                state.holders.iter_mut().for_each(|holder| holder.is_recalled = false);
                self.settle(key, workers, now);
            }
        }
    }

    /// Takes the messages that are to be sent.
    pub fn take_updates(&mut self) -> BTreeMap<Pid, PermitUpdate> {
        std::mem::take(&mut self.outbox)
    }

    /// Answers the requests for a key that can be answered, and starts a recall for the others.
    fn settle(&mut self, key: u64, workers: usize, now: Time) {
        let Some(state) = self.keys.get_mut(&key) else { return };
        loop {
            let is_recalling = state.holders.iter().any(|holder| holder.is_recalled);
            while let Some(first) = state.waiting.first()
                && (state.free(first.max) >= first.wanted || first.rounds >= ROUNDS && !is_recalling)
            {
                let waiter = state.waiting.remove(0);
                let permits = state.grant(&waiter, workers);
                // The worker may no longer need what it gets, and the rounds so far would count that as in use.
                if permits > 0 {
                    state.waiting.iter_mut().for_each(|later| later.rounds = 0);
                }
                self.outbox.entry(waiter.pid).or_default().grants.push(PermitGrant { key, permits });
            }
            if state.waiting.is_empty() || is_recalling {
                break;
            }
            state.recall_deadline = now + RECALL_TIMEOUT;
            for (index, pid) in state.start_recall().enumerate() {
                self.deadlines.extend((index == 0).then_some((now + RECALL_TIMEOUT, key)));
                self.outbox.entry(pid).or_default().recalls.push(key);
            }
        }
        state.holders.retain(|holder| holder.permits > 0 || holder.is_recalled);
        if state.is_empty() {
            self.keys.remove(&key);
        }
    }
}

impl KeyState {
    fn is_empty(&self) -> bool {
        self.holders.is_empty() && self.waiting.is_empty()
    }

    fn holder(&mut self, pid: Pid) -> &mut Holder {
        match self.holders.iter().position(|holder| holder.pid == pid) {
            Some(index) => &mut self.holders[index],
            None => self.holders.push_mut(Holder { pid, permits: 0, is_recalled: false }),
        }
    }

    fn free(&self, max: u32) -> u32 {
        self.holders.iter().fold(max, |free, holder| free.saturating_sub(holder.permits))
    }

    /// Leases what is free of the wanted permits, and returns their number. An advance is at most the worker's share of
    /// half of the rest, so that it seldom has to be recalled.
    fn grant(&mut self, waiter: &Waiter, workers: usize) -> u32 {
        let free = self.free(waiter.max);
        let (holder, needed) = (self.holder(waiter.pid), waiter.wanted.min(free));
        let advance = ((free - needed) / (2 * workers.max(1) as u32)).min(holder.permits.max(MIN_ADVANCE));
        holder.permits += needed + advance;
        needed + advance
    }

    /// Returns the workers to recall from. The first round leaves out a worker that is the only one to wait, since it
    /// has just said that it can spare none.
    fn start_recall(&mut self) -> impl Iterator<Item = Pid> {
        self.waiting.iter_mut().for_each(|waiter| waiter.rounds += 1);
        let only_waiter = if let [Waiter { pid, rounds: 1, .. }] = self.waiting[..] { Some(pid) } else { None };
        let holders = self.holders.iter_mut();
        holders.filter(move |holder| holder.permits > 0 && Some(holder.pid) != only_waiter).map(|holder| {
            holder.is_recalled = true;
            holder.pid
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: PermitRequest =
        PermitRequest { key: 7, max: 3, taken: 0, returned: 0, wanted: 0, answers_recall: false };

    /// Returns each worker that has a message, with the permits of its grant, or `None` for a recall.
    fn sent(table: &mut PermitTable) -> Vec<(Pid, Option<u32>)> {
        let updates = table.take_updates().into_iter();
        updates.map(|(pid, update)| (pid, update.grants.first().map(|grant| grant.permits))).collect()
    }

    /// Returns a table in which worker 1 holds all permits, and worker 2 waits for two.
    fn contested() -> PermitTable {
        let mut table = PermitTable::default();
        table.request(1, &PermitRequest { wanted: 3, ..KEY }, 2, Time::ZERO);
        assert_eq!(sent(&mut table), [(1, Some(3))]);
        table.request(2, &PermitRequest { wanted: 2, ..KEY }, 2, Time::ZERO);
        assert_eq!(sent(&mut table), [(1, None)]);
        table
    }

    #[test]
    fn a_request_that_comes_during_a_recall_is_refused_only_after_two_more() {
        let mut table = contested();
        table.request(3, &PermitRequest { wanted: 1, ..KEY }, 2, Time::ZERO);
        table.request(1, &PermitRequest { answers_recall: true, ..KEY }, 2, Time::ZERO);
        assert_eq!(sent(&mut table), [(1, None)]);
        table.request(1, &PermitRequest { answers_recall: true, ..KEY }, 2, Time::ZERO);
        assert_eq!(sent(&mut table), [(1, None), (2, Some(0))]);
        table.request(1, &PermitRequest { answers_recall: true, returned: 1, ..KEY }, 2, Time::ZERO);
        assert_eq!(sent(&mut table), [(3, Some(1))]);
    }

    #[test]
    fn a_silent_worker_keeps_its_permits_and_a_dead_one_loses_them() {
        let mut table = contested();
        table.expire(2, table.deadline().unwrap());
        assert_eq!(sent(&mut table), [(1, None)]);
        table.expire(2, table.deadline().unwrap());
        assert_eq!(sent(&mut table), [(2, Some(0))]);

        let mut table = contested();
        table.forget(1, 2, Time::ZERO);
        assert_eq!(sent(&mut table), [(2, Some(2))]);
        table.request(2, &PermitRequest { returned: 2, ..KEY }, 2, Time::ZERO);
        assert!(table.keys.is_empty());
    }
}
