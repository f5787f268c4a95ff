//! Opens many stalled connections, and measures the memory that each costs the worker.

use std::{thread, time::Duration};

use super::{Process, Server, raise_descriptor_limit, wait_until};

/// A set of stalled connections. The server must have one worker, and answer `/ok` with 200.
#[derive(Debug)]
pub struct Crowd<'a, C> {
    server: &'a Server,
    worker: Process,
    before: usize,
    members: Vec<C>,
}

impl<'a, C> Crowd<'a, C> {
    /// Opens `count` connections with `stall`, and checks now and then that a normal client is served.
    #[track_caller]
    pub fn gather(server: &'a Server, count: usize, mut stall: impl FnMut() -> C) -> Self {
        raise_descriptor_limit();
        // The first connection causes one-time allocations, so the baseline is taken after it.
        let (worker, members) = (server.worker(), vec![stall()]);
        let mut crowd = Self { server, worker, before: 0, members };
        crowd.before = crowd.settled_memory();
        for index in 1..count {
            crowd.members.push(stall());
            // Waiting for the worker also keeps the accept queue and the disk queue short.
            if index % 100 == 0 {
                crowd.settled_memory();
            }
        }
        crowd
    }

    /// Runs `step` on each connection, and checks now and then that a normal client is served.
    #[track_caller]
    pub fn trickle(&mut self, mut step: impl FnMut(&mut C)) {
        for index in 0..self.members.len() {
            step(&mut self.members[index]);
            if index % 50 == 0 {
                self.assert_others_are_served();
            }
        }
    }

    /// Asserts that the same worker still serves other clients, and has grown by at most `kib` KiB for each connection.
    /// Prints the measured figure.
    #[track_caller]
    pub fn assert_each_holds_at_most(&self, kib: usize, kind: &str) {
        let each = self.settled_memory().saturating_sub(self.before) / (self.members.len() - 1);
        println!("{kind}: {each} bytes each, and {} for the worker's data", self.worker.status("VmData").unwrap());
        assert!(each <= kib << 10, "{kind}: {each} bytes each, where {kib} KiB are allowed");
        assert_eq!(self.server.workers(), [self.worker]);
        assert!(self.worker.descriptors().len() > self.members.len(), "{kind}: the connections are gone");
    }

    #[track_caller]
    fn assert_others_are_served(&self) {
        assert_eq!(self.server.get("/ok").status, 200);
    }

    #[track_caller]
    fn settled_memory(&self) -> usize {
        self.assert_others_are_served();
        wait_until("the worker to come to rest", || {
            let spent = self.worker.cpu_time();
            thread::sleep(Duration::from_millis(50));
            self.worker.cpu_time() == spent && self.worker.status("State").is_some_and(|state| state.starts_with('S'))
        });
        self.worker.heap()
    }
}
