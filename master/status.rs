//! The whole server's figures: summing them in the master, and showing them in `turnpike status`.

use std::{fmt::Write, process};

use worker::metrics::{Totals, WorkerState, WorkerTotals};

use crate::supervisor::Supervisor;

pub fn totals(supervisor: &Supervisor) -> Totals {
    let workers = supervisor.workers().iter().map(|worker| WorkerTotals {
        pid: worker.pid,
        slot: worker.slot,
        generation: worker.generation,
        state: worker.state,
    });
    let mut workers: Vec<_> = workers.collect();
    workers.sort_by_key(|worker| (worker.generation, worker.slot));
    Totals {
        pid: process::id().cast_signed(),
        version: env!("CARGO_PKG_VERSION").into(),
        generation: supervisor.generation(),
        workers,
    }
}

pub fn render(totals: &Totals) -> String {
    let mut text = format!("turnpike {}, pid {}, generation {}\n\n", totals.version, totals.pid, totals.generation);
    text += "WORKER      PID  GENERATION  STATE\n";
    for worker in &totals.workers {
        let state = match worker.state {
            WorkerState::Starting => "starting",
            WorkerState::Serving => "serving",
            WorkerState::Draining => "draining",
        };
        _ = writeln!(text, "{:>6} {:>8} {:>11}  {state}", worker.slot, worker.pid, worker.generation);
    }
    text
}
