//! Pebble, Let's Encrypt's test authority, with its DNS server. Both listen on loopback alone, and every name resolves
//! to 127.0.0.1.

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::PermissionsExt,
    process::Command,
};

use serde_json::{Value, json};

use super::gateway::Gateway;
use crate::harness::{Authority, Conn, Group, Server, Setup, TlsClient, free_address, free_port, wait_until};

pub struct Pebble {
    pub gateway: Gateway,
    /// A client that trusts the certificates that Pebble issues.
    pub client: TlsClient,
    /// Where Pebble validates HTTP-01.
    pub http: String,
    /// Where Pebble validates TLS-ALPN-01.
    pub tls: String,
    dns_api: String,
    ca: Authority,
    _processes: [Group; 2],
    _dir: Setup,
}

impl Pebble {
    pub fn start() -> Self {
        Self::with(json!({}), &[])
    }

    /// Starts Pebble with these further keys in its config, and these environment variables.
    pub fn with(settings: Value, env: &[(&str, &str)]) -> Self {
        Self::on_ports([free_port(), free_port()], settings, env)
    }

    /// Starts another authority that validates on the same ports.
    pub fn sibling(&self) -> Self {
        let port = |address: &String| address.rsplit(':').next().unwrap().parse().unwrap();
        Self::on_ports([&self.http, &self.tls].map(port), json!({}), &[])
    }

    fn on_ports([http, tls]: [u16; 2], settings: Value, env: &[(&str, &str)]) -> Self {
        let ca = Authority::new("the authority's web server");
        let dir = Setup::new().identity("pebble", &ca.issue(&["127.0.0.1"]));
        let [address, api, dns, dns_api] = [(); 4].map(|()| free_address());
        let mut config = json!({
            "listenAddress": address, "managementListenAddress": api, "httpPort": http, "tlsPort": tls,
            "certificate": "pebble.crt", "privateKey": "pebble.key", "keyAlgorithm": "ecdsa",
            "profiles": { "default": { "description": "90 days", "validityPeriod": 90 * 86400 } },
        });
        config.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        dir.write("config.json", json!({ "pebble": config }).to_string());

        let spawn = |command: &mut Command, log: &str| {
            let log = File::create(dir.path(log)).unwrap();
            Group::spawn(command.current_dir(dir.dir()).stdout(log.try_clone().unwrap()).stderr(log))
        };
        let mut resolver = Command::new("pebble-challtestsrv");
        resolver.args(["-dnsserver", &dns, "-management", &dns_api]);
        resolver.args(["-defaultIPv6=", "-doh=", "-http01=", "-https01=", "-tlsalpn01="]);
        let mut pebble = Command::new("pebble");
        pebble.args(["-config", "config.json", "-strict", "-dnsserver", &dns]);
        pebble.envs([("PEBBLE_VA_NOSLEEP", "1"), ("PEBBLE_WFE_NONCEREJECT", "0"), ("PEBBLE_AUTHZREUSE", "0")]);
        let _processes = [spawn(&mut resolver, "dns.log"), spawn(pebble.envs(env.iter().copied()), "pebble.log")];
        wait_until("Pebble to listen", || [&address, &api, &dns, &dns_api].iter().all(|it| Conn::try_open(it).is_ok()));

        let client = TlsClient::trusting(ca.client().connect(&api, "127.0.0.1").get("/roots/0").text());
        let [http, tls] = [http, tls].map(|port| format!("127.0.0.1:{port}"));
        Self { gateway: Gateway::start(&ca, address), client, http, tls, dns_api, ca, _processes, _dir: dir }
    }

    /// Returns a setup with `$DIRECTORY`, `$HTTP`, `$TLS`, `acme.crt`, and the DNS hook `hook`, which notes each call in
    /// `calls/log`.
    pub fn setup(&self) -> Setup {
        let setup = Setup::new().var("DIRECTORY", self.directory()).var("HTTP", &self.http).var("TLS", &self.tls);
        let script = format!(
            "#!/bin/sh\necho \"$1 $2\" >>{}/log
            exec curl -fsS --noproxy '*' -d \"{{\\\"host\\\": \\\"$2.\\\", \\\"value\\\": \\\"$3\\\"}}\" http://{}/$1-txt\n",
            setup.open_dir("calls").display(),
            self.dns_api
        );
        fs::set_permissions(setup.write("hook", script), Permissions::from_mode(0o755)).unwrap();
        setup.file("acme.crt", self.ca_pem())
    }

    pub fn serve(&self, config: &str) -> Server {
        self.setup().start(config)
    }

    pub fn directory(&self) -> String {
        format!("https://{}/dir", self.gateway.address())
    }

    /// The root of the authority's web server.
    pub fn ca_pem(&self) -> String {
        self.ca.pem()
    }

    /// Sends a command to the DNS server, such as `add-a`.
    pub fn dns(&self, command: &str, arguments: Value) {
        assert_eq!(Conn::open(&self.dns_api).ask(&format!("POST /{command}"), &[], arguments.to_string()).status, 200);
    }

    /// Waits until the server presents a certificate from this authority for `name`, and returns it.
    #[track_caller]
    pub fn wait_certificate(&self, name: &str) -> Vec<u8> {
        self.client.wait_certificate(&self.tls, name)
    }
}
