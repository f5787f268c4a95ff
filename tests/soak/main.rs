//! The soak test: every protocol at once through renewals, drains, reloads, upgrades and kills, with every body checked.
//! `cargo test --test soak` takes ten minutes, or `SOAK_SECONDS`, and needs Pebble on the PATH.
//!
//! It has its own `main`, because the apps that it kills are further processes of this program.

#[path = "../harness/mod.rs"]
pub mod harness;

/// The ACME authority of `tests/peers/`, which has more functions than the soak test calls.
#[allow(dead_code)]
#[path = "../peers/acme"]
mod acme {
    mod gateway;
    pub mod pebble;
}

mod app_process;
mod apps;
mod clients;
mod faults;
mod ledger;
mod pages;
mod resources;
mod rig;
mod streams;
mod transfer;

use std::{
    env,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use apps::Apps;
use faults::Fault::{self, *};
use resources::Usage;
use rig::Rig;

const BETWEEN_FAULTS: Duration = Duration::from_millis(700);
/// The faults that all of the server's processes outlive.
const GENTLE: [Fault; 4] = [KillApp, DrainApp, Renew, DeleteCacheFile];
/// The faults that replace a child of the master.
const REPLACING: [Fault; 4] = [Reload, KillWorker, KillCacheHelper, KillCertificateHelper];

fn main() {
    match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [flag, origin, address] if flag == app_process::FLAG => app_process::run(origin, address),
        _ => soak(env::var("SOAK_SECONDS").map_or(600, |text| text.parse().expect("SOAK_SECONDS is not a number"))),
    }
}

fn soak(seconds: u64) {
    ledger::catch_panics();
    let (rig, mut apps) = Rig::start();
    let mut run = |percent: u32, faults: &[&[Fault]]| {
        run_phase(&rig, &mut apps, Duration::from_secs(seconds) * percent / 100, faults.concat());
    };

    run(8, &[&GENTLE]);
    let first = Usage::at_rest(&rig);
    run(36, &[&GENTLE, &REPLACING, &[Upgrade]]);
    // An upgrade gives the master a new heap, which would hide a leak.
    run(20, &[&GENTLE, &REPLACING]);
    run(3, &[&GENTLE, &[FreezeWorker]]);

    // A leak in a worker or a helper shows only if that process lives on.
    run(8, &[&GENTLE]);
    let warm = Usage::at_rest(&rig);
    run(25, &[&GENTLE]);
    let last = Usage::at_rest(&rig);

    ledger::report();
    resources::assert_flat(&first, &warm, &last);
    faults::assert_no_other_deaths(&rig.server);
}

/// Runs the clients for `time`, and injects the faults meanwhile. Each round has every fault once, in random order.
fn run_phase(rig: &Rig, apps: &mut Apps, time: Duration, mut faults: Vec<Fault>) {
    println!("{time:?} with {faults:?}");
    let (end, done) = (Instant::now() + time, AtomicBool::new(false));
    thread::scope(|scope| {
        clients::spawn(scope, &rig.endpoints, &done);
        rig.streams.spawn_clients(scope, &done);
        pages::spawn_editor(scope, &rig.server, &done);
        ledger::must_succeed("a fault", || {
            while Instant::now() < end && ledger::is_clean() {
                fastrand::shuffle(&mut faults);
                for fault in &faults {
                    thread::sleep(BETWEEN_FAULTS);
                    fault.inject(rig, apps);
                    resources::assert_cache_fits(&rig.server);
                }
            }
        });
        done.store(true, Relaxed);
    });
    ledger::audit(&rig.server.read(apps::LOG));
}
