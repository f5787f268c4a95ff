//! Runs one config under nginx, and then its import under Turnpike, on the same ports.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    io::{Read, Write},
    path::Path,
    process::Command,
    time::Instant,
};

use fastrand::Rng;

use super::{
    answer::{Answer, Index},
    apps,
    differences::Difference,
    localize::Config,
    requests::{self, Request},
};
use crate::harness::{ANN, Authority, Conn, Group, PATIENCE, Setup, TlsClient, wait_until};

pub struct Comparison {
    /// Whether the import left nothing for the operator.
    pub is_complete: bool,
    pub requests: usize,
    /// The differences that the report does not announce.
    pub differences: Vec<String>,
    /// The requests that showed each announced difference.
    announced: BTreeMap<&'static str, Vec<String>>,
    output: String,
}

impl Comparison {
    pub fn of(text: &str, includes: &Path) -> Self {
        let setup = Setup::new().file("htpasswd", ANN);
        let config = Config::new(text, includes, &setup);
        let requests = requests::make(&config, text, &mut Rng::with_seed(1));
        let authority = Authority::new("test");
        let hosts: BTreeSet<_> = requests.iter().map(|request| &*request.host).collect();
        setup.write_identity("site", &authority.issue(&Vec::from_iter(hosts)));
        let mut ports = config.apps.clone();
        ports.sort_unstable();
        ports.dedup();
        let _apps: Vec<_> = ports.into_iter().map(|(port, protocol)| apps::start(port, protocol)).collect();
        setup.write("nginx.conf", config.text(&setup));
        let client = authority.client();
        let expected = ask_nginx(&setup, &requests, &client);

        let import = setup.cli_exactly(&["import", "$DIR/nginx.conf"]);
        assert!(matches!(import.code, Some(0 | 3)), "{text}\n{import:?}");
        let report = import.stderr.split_whitespace().collect::<Vec<_>>().join(" ");
        let output = format!("{}\n{}", import.stdout, import.stderr).replace(&setup.fill("$DIR"), "");
        let is_complete = import.code == Some(0);
        let mut comparison =
            Self { is_complete, requests: requests.len(), differences: Vec::new(), announced: BTreeMap::new(), output };
        setup.configure(&import.stdout);
        let check = setup.cli(&["check"]);
        if check.code != Some(0) {
            comparison.differences.push(check.stderr);
            return comparison;
        }
        let server = setup.start(&import.stdout);
        let is_balanced = config.all("server").filter(|args| !args.is_empty()).count() > config.all("upstream").count();
        let config_says_405 = config.all("return").any(|args| args[0] == "405");
        for (request, (mut nginx, index, rewrites)) in requests.iter().zip(expected) {
            let mut ours = send(request, &client);
            ours.align_with(&mut nginx, is_balanced);
            for words in ours.excuse_fields(request, &nginx, &report) {
                comparison.announced.entry(words).or_default().push(request.to_string());
            }
            let is_guarded = || {
                let url = format!("{}{}", request.origin(), request.target);
                let lines = server.cli(&["explain", "-X", &request.method, "--client", request.client, &url]).stdout;
                lines.lines().any(|line| line.starts_with("guard "))
            };
            if nginx == ours {
                continue;
            }
            let shown =
                format!("{request}\n  nginx    {nginx:?}\n  turnpike {ours:?}").replace(&server.fill("$DIR"), "");
            match (Difference { request, nginx: &nginx, ours: &ours, index, rewrites, config_says_405 })
                .announcement(&report, is_guarded)
            {
                Some(words) => comparison.announced.entry(words).or_default().push(shown),
                None if !is_complete && ours.status == 403 => {
                    comparison.announced.entry("refused").or_default().push(shown)
                }
                None => comparison.differences.push(shown),
            }
        }
        comparison
    }

    /// Returns the import's output, the first differences, and the first of each announced kind.
    pub fn details(&self) -> String {
        let announced = self.announced.iter().map(|(words, shown)| format!("announced by \"{words}\": {}", shown[0]));
        let shown: Vec<_> =
            self.differences.iter().take(4).map(|it| format!("differs: {it}")).chain(announced).collect();
        format!("{}\n{}\n", self.output, shown.join("\n"))
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = if self.is_complete { "complete" } else { "needs the operator" };
        let announced: BTreeMap<_, _> = self.announced.iter().map(|(words, shown)| (words, shown.len())).collect();
        write!(f, "{state}, {} requests, {} differ, announced {announced:?}", self.requests, self.differences.len())
    }
}

/// Returns nginx's answer to each request, whether it came to a directory with no index, and its count of rewrites.
fn ask_nginx(setup: &Setup, requests: &[Request], client: &TlsClient) -> Vec<(Answer, Index, usize)> {
    let own = setup.fill("daemon off; master_process off; pid $DIR/nginx.pid; error_log $DIR/nginx.log notice;");
    let mut nginx = Group::spawn(
        Command::new("/usr/sbin/nginx").args(["-e", "/dev/null", "-g", &own, "-c"]).arg(setup.path("nginx.conf")),
    );
    wait_until("nginx to listen", || {
        assert_eq!(nginx.exit_status(), None, "{}\n{}", setup.read("nginx.conf"), setup.read("nginx.log"));
        setup.path("nginx.pid").exists()
    });
    let ask = |request: &Request| {
        setup.write("nginx.log", "");
        let answer = send(request, client);
        let rewrites = setup.read("nginx.log").matches("rewritten data").count();
        // nginx adds the slash before it looks for an index.
        let with_slash = Request { target: format!("{}/", request.path()), ..request.clone() };
        let next = answer.adds_slash(request).then(|| send(&with_slash, client));
        let index = match next {
            _ if setup.read("nginx.log").contains("directory index of") => Index::Missing,
            Some(next) if !next.is_index_of(&with_slash.target) => Index::Unknown,
            _ => Index::Irrelevant,
        };
        (answer, index, rewrites)
    };
    requests.iter().map(ask).collect()
}

fn send(request: &Request, client: &TlsClient) -> Answer {
    fn exchange<S: Read + Write>(mut conn: Conn<S>, request: &Request) -> Answer {
        let host = format!("Host: {}", request.origin().split_once("://").unwrap().1);
        let headers: Vec<_> = request.headers.iter().chain([&host]).map(String::as_str).collect();
        let body = if request.method == "POST" { "a=1" } else { "" };
        conn.send_request(&format!("{} {}", request.method, request.target), &headers, body);
        let start = Instant::now();
        if conn.has_more() {
            return Answer::of(request, &conn.read_response());
        }
        assert!(start.elapsed() < PATIENCE, "no answer to {request}");
        Answer::default()
    }
    let conn = Conn::open_from(request.client, &format!("127.0.0.1:{}", request.port));
    if request.is_tls {
        exchange(client.secure(conn, &request.host).unwrap(), request)
    } else {
        exchange(conn, request)
    }
}
