//! The response cache against the npm package `http-cache-tests`.

use std::{collections::BTreeSet, process::Command, thread};

use nix::sched::{CloneFlags, unshare};

use crate::harness::Setup;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/cache/suite.js");
const MANUAL: &str = include_str!("../../../docs/cache-conformance.md");

/// Returns the script's lines. The suite's app listens on every interface, so all runs in a network namespace.
fn run_suite() -> String {
    let isolated = || {
        unshare(CloneFlags::CLONE_NEWNET).expect("this test needs root");
        assert!(Command::new("ip").args(["link", "set", "lo", "up"]).status().unwrap().success());
        let config = "[server]\nworkers = 2\ncache_dir = 'cache'\n[[site.route]]\nproxy = 8000\ncache = true";
        let server = Setup::new().start(config);
        let base = format!("http://{}", server.address());
        let mut node = Command::new("timeout");
        let output = node.args(["180", "node", SCRIPT, &base, "8000"]).arg(server.path("pid")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    thread::scope(|scope| scope.spawn(isolated).join().unwrap())
}

#[test]
fn the_suite_passes_but_for_the_cases_that_the_manual_explains() {
    let output = run_suite();
    // The suite's app prints lines of its own.
    let lines = output.lines().filter(|line| line.starts_with("required ") || line.starts_with("optimal "));
    let cases: Vec<[&str; 3]> = lines.map(|line| line.splitn(3, ' ').collect::<Vec<_>>().try_into().unwrap()).collect();
    let missed: Vec<_> = cases.iter().filter(|[.., verdict]| *verdict != "pass").collect();
    let rows = MANUAL.lines().filter_map(|line| line.strip_prefix("| `")?.split('|').next());
    let explained: BTreeSet<_> = rows.flat_map(|cell| cell.split('`').step_by(2)).filter(|id| !id.is_empty()).collect();
    assert_eq!(missed.iter().map(|[_, id, _]| *id).collect::<BTreeSet<_>>(), explained, "{missed:#?}");

    for (kind, total, least) in [("required", 157, 145), ("optimal", 86, 65)] {
        let of_kind = cases.iter().filter(|[own, ..]| *own == kind);
        let passed = of_kind.clone().filter(|[.., verdict]| *verdict == "pass").count();
        assert!(of_kind.count() == total && passed >= least, "{passed} of {total} {kind} cases pass");
        assert!(MANUAL.contains(&format!("{passed} of its {total} {kind}")), "{passed} {kind} cases pass");
    }
}
