//! Health, balancing and tries, on a frozen clock. Nothing connects to the servers.

use std::{fs, rc::Rc, time::Duration};

use conf::{Config, Report};
use ipc::HealthUpdate;

use super::{Cluster, Clusters, Server, ServerPools, Tries};
use crate::{
    master::MasterLink,
    runtime::{
        now,
        testing::{advance, run},
    },
};

const SECOND: Duration = Duration::from_secs(1);

impl ServerPools for () {
    fn new(_: &conf::Upstream) {}
}

pub fn leak<T: Default>() -> &'static T {
    Box::leak(Box::default())
}

/// Loads a config with one upstream, which has these keys.
pub fn load(upstream: &str) -> (Config, Report) {
    let file = tempfile::Builder::new().suffix(".toml").tempfile().unwrap();
    fs::write(&file, format!("[upstream.app]\n{upstream}\n[[site]]\nlisten = 8080\n[[site.route]]\nproxy = 'app'\n"))
        .unwrap();
    conf::load(file.path()).unwrap()
}

/// Servers A and B, with one set of tries that is never used up.
struct Pair {
    cluster: Cluster<()>,
    a: Rc<Server<()>>,
    b: Rc<Server<()>>,
    tries: Tries<()>,
}

impl Pair {
    fn new(keys: &str) -> Self {
        let config = Box::leak(Box::new(load(&format!("servers = ['127.0.0.1:1', '127.0.0.1:2']\n{keys}")).0));
        let cluster = Clusters::new(config, leak(), MasterLink::detached().unwrap()).all.remove(0);
        let [a, b] = [0, 1].map(|index| cluster.servers().remove(index));
        Self { tries: Tries::new(cluster.config, &config.defaults.timeouts), cluster, a, b }
    }

    /// Returns how many of so many requests go to A.
    fn picks_of_a(&self, requests: usize) -> usize {
        (0..requests).filter(|_| Rc::ptr_eq(&self.cluster.pick(&self.tries, || None).unwrap(), &self.a)).count()
    }

    fn publish_for_a(&self, healthy: bool) {
        let (upstream, server, since_ms) = ("app".into(), self.a.label.to_string(), now().as_micros() / 1000);
        self.cluster.apply_update(&HealthUpdate { upstream, server, healthy, error: None, initial: false, since_ms });
    }
}

#[test]
fn only_max_fails_failures_in_a_row_eject_a_server() {
    run(async {
        let pair = Pair::new("max_fails = 2");
        pair.a.health.record_failure("1".into());
        pair.a.health.record_success();
        assert!(!pair.a.health.record_failure("2".into()));
        assert_eq!(pair.picks_of_a(10), 5);
        assert!(pair.a.health.record_failure("3".into()));
        assert_eq!(pair.picks_of_a(10), 0);
    });
}

#[test]
fn an_ejected_server_gets_one_request_for_each_fail_timeout_until_it_responds() {
    run(async {
        let pair = Pair::new("max_fails = 1\nfail_timeout = '10s'\nslow_start = '0s'");
        pair.a.health.record_failure("down".into());
        for _ in 0..2 {
            advance(9 * SECOND).await;
            assert_eq!(pair.picks_of_a(10), 0);
            advance(SECOND).await;
            assert_eq!(pair.picks_of_a(10), 1);
        }
        assert!(pair.a.health.record_success());
        assert_eq!(pair.picks_of_a(10), 5);
    });
}

#[test]
fn the_share_of_a_recovered_server_grows_over_slow_start() {
    run(async {
        let pair = Pair::new("slow_start = '100s'");
        pair.publish_for_a(false);
        assert_eq!(pair.picks_of_a(100), 0);
        pair.publish_for_a(true);
        advance(25 * SECOND).await;
        assert_eq!(pair.picks_of_a(100), 20);
        advance(75 * SECOND).await;
        assert_eq!(pair.picks_of_a(100), 50);
    });
}

#[test]
fn active_checks_change_the_state_only_after_enough_results_in_a_row() {
    run(async {
        let pair = Pair::new("health = { path = '/', fails = 3, passes = 2 }");
        let checks = pair.cluster.config.health.as_ref().unwrap();
        let record = |passed: bool| pair.a.health.record_check((!passed).then(|| "down".into()), checks);
        assert!(record(true));
        pair.publish_for_a(true);
        assert_eq!([false, false, true, false, false].map(record), [false; 5]);
        assert!(record(false));
        pair.publish_for_a(false);
        assert_eq!([true, false, true, true].map(record), [false, false, false, true]);
    });
}

#[test]
fn an_unhealthy_server_is_the_last_resort() {
    run(async {
        let mut pair = Pair::new("tries = 2");
        pair.publish_for_a(false);
        pair.tries.exchange_failed(Rc::clone(&pair.b));
        assert_eq!(pair.picks_of_a(1), 1);
    });
}

#[test]
fn slow_connects_use_up_the_budget_of_all_tries() {
    run(async {
        let mut pair = Pair::new("tries = 3");
        pair.tries.connect_failed(Rc::clone(&pair.a), 3600 * SECOND, true);
        assert!(pair.cluster.pick(&pair.tries, || None).is_none());
    });
}
