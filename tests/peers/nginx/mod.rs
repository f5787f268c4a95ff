//! The differential test: the same requests and the same scripted answers go through nginx and through Turnpike. The
//! cases in which the client or the app sees a difference must be exactly those in the table of docs/nginx.md.

mod apps;
mod cases;
mod client;
mod table;
mod wire;

use std::{collections::BTreeSet, process::Command};

use apps::Apps;
use cases::Case;
use client::Protocol;
use table::Difference;

use crate::harness::{Conn, Group, Server, Setup, free_address, wait_until};

/// The usual config for an app with WebSockets, and for PHP. All else is nginx's default.
const NGINX: &str = r#"
daemon off;
master_process off;
pid $DIR/nginx.pid;
error_log $DIR/nginx.log info;
events {}
http {
    access_log off;
    client_body_temp_path $DIR/temp;
    proxy_temp_path $DIR/temp;
    fastcgi_temp_path $DIR/temp;
    scgi_temp_path $DIR/temp;
    uwsgi_temp_path $DIR/temp;
    map $http_upgrade $connection_upgrade { default upgrade; '' close; }
    server {
        listen $NGINX1;
        listen $NGINX2 http2;
        port_in_redirect off;
        location / {
            proxy_pass http://$APP;
            proxy_http_version 1.1;
            proxy_set_header Host $http_host;
            proxy_set_header Upgrade $http_upgrade;
            proxy_set_header Connection $connection_upgrade;
        }
        location /index.php {
            include /etc/nginx/fastcgi_params;
            fastcgi_split_path_info ^(/index\.php)(.*)$;
            fastcgi_param PATH_INFO $fastcgi_path_info;
            fastcgi_pass $SCRIPT;
        }
    }
}
"#;

/// Turnpike's config. The app closes after each response, so its connections are not pooled.
const TURNPIKE: &str = "
[upstream.app]
servers = '$APP'
keepalive = false

[[site.route]]
prefix = '/index.php'
root = 'www'
php = '$SCRIPT'

[[site.route]]
proxy = 'app'
";

/// What the client and the app observed in one case.
#[derive(Debug, Default, PartialEq, Eq)]
struct Outcome {
    /// The status, or else "cut off" or "reset".
    status: String,
    /// The other parts of the response, and those of the request that the app got.
    parts: Vec<String>,
}

struct Rig {
    apps: Apps,
    _nginx: Group,
    /// One address for each protocol, since this nginx cannot serve HTTP/1 and HTTP/2 on one plain port.
    nginx_addresses: [String; 2],
    turnpike: Server,
}

impl Rig {
    fn start() -> Self {
        let (apps, nginx_addresses) = (Apps::start(), [free_address(), free_address()]);
        let setup = Setup::new().var("APP", apps.http.address()).var("SCRIPT", apps.fastcgi.address());
        let setup = setup.var("NGINX1", &nginx_addresses[0]).var("NGINX2", &nginx_addresses[1]);
        let config = setup.write("nginx.conf", setup.fill(NGINX));
        let mut nginx = Group::spawn(Command::new("/usr/sbin/nginx").arg("-c").arg(config));
        wait_until("nginx to listen", || {
            assert_eq!(nginx.exit_status(), None, "nginx exited as it started");
            nginx_addresses.iter().all(|address| Conn::try_open(address).is_ok())
        });
        Self { apps, _nginx: nginx, nginx_addresses, turnpike: setup.file("www/index.php", "").start(TURNPIKE) }
    }

    /// Runs a case, and returns nginx's outcome and Turnpike's.
    fn run(&self, case: Case, protocol: Protocol) -> [Outcome; 2] {
        [&self.nginx_addresses[protocol as usize], &self.turnpike.address()].map(|address| {
            self.apps.prepare(case.answer());
            let mut outcome = client::send(address, protocol, &case.request());
            outcome.parts.extend(self.apps.take_request());
            // The proxies' own error pages are not compared.
            if !outcome.parts.iter().any(|part| part.starts_with("app gets")) || outcome.status == "502" {
                outcome.parts.clear();
            }
            outcome.parts.iter_mut().for_each(|part| *part = part.replace(self.apps.http.address(), "APP"));
            outcome
        })
    }
}

#[test]
fn the_manual_lists_exactly_the_cases_in_which_nginx_and_turnpike_differ() {
    let rig = Rig::start();
    let (mut found, mut served_alike) = (BTreeSet::new(), 0);
    for case in cases::all() {
        for &protocol in case.protocols() {
            let [nginx, turnpike] = rig.run(case, protocol);
            served_alike += usize::from(nginx == turnpike && !nginx.parts.is_empty());
            found.extend(Difference::between(case, protocol, &nginx, &turnpike));
        }
    }
    let listed = table::read(include_str!("../../../docs/nginx.md"));
    let rows = |a: &BTreeSet<Difference>, b| a.difference(b).map(|it| format!("{it}\n")).collect::<String>();
    assert!(found == listed, "\nnot in the table:\n{}\nnot true:\n{}", rows(&found, &listed), rows(&listed, &found));
    assert!(served_alike > 400, "only {served_alike} cases reached the app and came back alike");
}
