//! The alert rules and the dashboard, against a real Prometheus that scrapes the real metrics.

use std::{
    collections::BTreeSet,
    fs,
    process::{Command, Stdio},
};

use serde_json::Value;

use crate::harness::*;

const DIR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/monitoring/");

/// A config that gives every metric a sample. One site has a certificate and a cached app, and another an app and a log
/// that both fail. The automatic certificate of `localhost` is issued, and that of `www.example.com` has no authority.
const SITES: &str = "
    [server]\ncache_dir = 'cache'\nstate_dir = 'state'\n[acme]\ndirectory = 'http://$DEAD/'
    [[site]]\nlisten_tls = '$TLS'\nhosts = 'example.com'\ntls = { cert = 'site.crt', key = 'site.key' }
    [[site.route]]\nproxy = '$APP'\ncache.lifetime = '1h'
    [[site]]\nlisten_tls = '$TLS'\nhosts = ['localhost', 'www.example.com']\ntls = 'auto'\nroute.respond = 204
    [[site]]\nlisten = '$BROKEN'\naccess_log = '/dev/full'\n[[site.route]]\nproxy = '$DEAD'
    [[stream]]\nlisten = '$STREAM'\nproxy = '$DEAD'";

fn read(name: &str) -> String {
    fs::read_to_string(format!("{DIR}{name}")).unwrap()
}

fn alert_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|character: char| !character.is_ascii_alphanumeric());
    words.filter(|word| word.len() > "Turnpike".len() && word.starts_with("Turnpike")).collect()
}

/// Returns the queries of the dashboard's panels and annotations, with everything selected.
fn queries(json: &Value) -> Vec<String> {
    let select_all = |query: &str| {
        ["$instance", "$site", "$upstream", "$stream"]
            .iter()
            .fold(query.replace("$__rate_interval", "1m"), |query, name| query.replace(name, ".*"))
    };
    match json {
        Value::Array(items) => items.iter().flat_map(queries).collect(),
        Value::Object(keys) => keys.values().flat_map(queries).chain(json["expr"].as_str().map(select_all)).collect(),
        _ => Vec::new(),
    }
}

struct Prometheus {
    address: String,
    _process: Group,
}

impl Prometheus {
    fn start(setup: &Setup) -> Self {
        let address = free_address();
        let mut command = Command::new("prometheus");
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address", &address]);
        let process = Group::spawn(command.current_dir(setup.dir()).stderr(Stdio::null()));
        wait_until("Prometheus", || Conn::try_open(&address).is_ok_and(|mut conn| conn.get("/-/ready").status == 200));
        Self { address, _process: process }
    }

    /// Whether a query, which must be valid, returns any series.
    #[track_caller]
    fn finds(&self, query: &str) -> bool {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let response = Conn::open(&self.address).get(&format!("/api/v1/query?query={encoded}"));
        assert_eq!(response.status, 200, "{query}: {}", response.text());
        serde_json::from_slice::<Value>(&response.body).unwrap()["data"]["result"][0].is_object()
    }
}

#[test]
fn every_alert_has_a_unit_test_that_passes_and_a_row_in_the_manual() {
    let output = Command::new("promtool").args(["test", "rules", "alerts.test.yml"]).current_dir(DIR).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let rules = read("alerts.yml");
    assert_eq!(alert_names(&rules), alert_names(&read("alerts.test.yml")));
    assert_eq!(alert_names(&rules), alert_names(include_str!("../../../docs/monitoring.md")));
}

#[test]
fn with_the_recipe_every_panel_has_data_and_real_faults_raise_their_alerts() {
    let recipe = Recipe::read("monitoring.md", "Monitor with Prometheus and Grafana").with("127.0.0.1:9180", "$ADDR");
    let recipe = recipe.with("/usr/share/turnpike/monitoring/", DIR).with("/etc/prometheus/", "$DIR/");
    let (app, authority) = (App::listen().saying("hello"), Authority::new("monitoring"));
    let setup = Setup::new().identity("site", &authority.issue(&["example.com"])).var("APP", app.address());
    let setup = ["TLS", "BROKEN", "STREAM", "DEAD"].iter().fold(setup, |setup, name| setup.var(name, free_address()));
    let server = setup.start(&(recipe.config(0) + SITES));
    let make_traffic = || {
        let mut client = authority.client().connect(&server.fill("$TLS"), "example.com");
        assert_eq!(client.ask("GET /", &["Host: example.com"], "").status, 200);
        assert_eq!(Conn::open(&server.fill("$BROKEN")).get("/").status, 502);
        Conn::open(&server.fill("$STREAM")).expect_close();
    };
    make_traffic();

    let fast = "global: { scrape_interval: 500ms, evaluation_interval: 500ms }\n";
    server.write("prometheus.yml", server.fill(&(recipe.block("yaml", 0) + fast)));
    let outcome = server.shell(&recipe.block("sh", 0));
    assert_eq!(outcome.code, Some(0), "{outcome:?}");

    let prometheus = Prometheus::start(&server);
    wait_until("the first scrape", || prometheus.finds("turnpike_build_info"));
    server.configure("not a config");
    server.signal(Signal::SIGHUP);

    let (rules, dashboard) = (read("alerts.yml"), read("dashboard.json"));
    let words = [&rules, &dashboard].map(|text| text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_'));
    let metrics: BTreeSet<_> = words.into_iter().flatten().filter(|word| word.starts_with("turnpike_")).collect();
    let alerts = ["ReloadFailed", "BackendDown", "UpstreamDown", "High5xxRate", "StreamFailing", "LogLinesDropped"];
    let alerts = alerts.map(|name| format!("ALERTS{{alertname='Turnpike{name}'}}"));
    let alerts =
        alerts.into_iter().chain(["ALERTS{alertname='TurnpikeCertificateMissing', name='www.example.com'}".into()]);
    let panels = queries(&serde_json::from_str(&dashboard).unwrap());
    assert!(panels.len() > 20);
    for query in metrics.into_iter().map(String::from).chain(panels).chain(alerts) {
        wait_until(&query, || {
            make_traffic();
            prometheus.finds(&query)
        });
    }
    for healthy in [
        &format!("upstream='{}'", app.address()),
        "site='example.com'",
        "name=~'example.com|localhost'",
        "alertname=~'TurnpikeDown|TurnpikeCacheTooSmall'",
    ] {
        assert!(!prometheus.finds(&format!("ALERTS{{{healthy}}}")), "{healthy}");
    }
}
