//! The servers under comparison, each tuned for the same workload.

use std::{env, fmt, path::PathBuf, process::Command};

use clap::ValueEnum;

use crate::{
    harness::BINARY,
    realistic::{APP_HEADERS, app_body},
    sites,
    workload::{Kind, Protocol, Workload},
};

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub enum Contender {
    Nginx,
    /// An nginx with HTTP/3, which Debian 12's lacks.
    #[value(name = "nginxh3")]
    NginxH3,
    Caddy,
    H2o,
    Lighttpd,
    Haproxy,
    Turnpike,
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl Contender {
    pub const ALL: [Self; 7] =
        [Self::Nginx, Self::NginxH3, Self::Caddy, Self::H2o, Self::Lighttpd, Self::Haproxy, Self::Turnpike];

    /// The environment variable that names another build.
    pub fn variable(self) -> String {
        self.to_string().to_uppercase()
    }

    pub fn program(self) -> Option<PathBuf> {
        let candidates = match env::var_os(self.variable()) {
            Some(path) => vec![path.into()],
            None if self == Self::Turnpike => vec![BINARY.into()],
            None => {
                let path = env::var_os("PATH").unwrap_or_default();
                env::split_paths(&path).chain(["/usr/sbin".into()]).map(|dir| dir.join(self.to_string())).collect()
            }
        };
        candidates.iter().find_map(|path: &PathBuf| path.canonicalize().ok())
    }

    /// The first line of the server's version output.
    pub fn version(self) -> Option<String> {
        let flag = if matches!(self, Self::Turnpike | Self::Caddy) { "--version" } else { "-v" };
        let output = Command::new(self.program()?).arg(flag).output().ok()?;
        let text = [output.stdout, output.stderr].concat();
        Some(String::from_utf8_lossy(&text).lines().next().unwrap_or_default().to_owned())
    }

    /// The arguments that keep the server in the foreground. The path of its config follows them.
    pub fn arguments(self) -> &'static [&'static str] {
        match self {
            Self::Nginx | Self::NginxH3 => &["-e", "stderr", "-c"],
            Self::Caddy => &["run", "--adapter", "caddyfile", "--config"],
            Self::H2o => &["-c"],
            Self::Lighttpd => &["-D", "-f"],
            Self::Haproxy => &["-W", "-db", "-f"],
            Self::Turnpike => &["run", "-c"],
        }
    }

    /// The server's config, with `$DIR` for the rig's directory, `$OWN` for a prefix of its own files, `$LISTEN` for
    /// its port and `$ORIGIN` for the upstream's.
    pub fn config(self, workload: &Workload) -> String {
        match self {
            Self::Nginx if workload.stream => nginx_stream(),
            Self::Nginx | Self::NginxH3 => nginx(workload),
            Self::Caddy => CADDY.into(),
            Self::H2o => h2o(workload),
            Self::Lighttpd => lighttpd(workload),
            Self::Haproxy => haproxy(workload),
            Self::Turnpike => turnpike(workload),
        }
    }
}

/// Caddy serves only the HTTP/3 workloads.
const CADDY: &str = "{
    admin off
    auto_https off
    persist_config off
    storage file_system $OWN.data
}
:$LISTEN {
    bind 127.0.0.1
    tls $DIR/cert.pem $DIR/key.pem
    root * $DIR/www
    file_server
}
";

fn only_if(condition: bool, text: &str) -> &str {
    if condition { text } else { "" }
}

fn turnpike(workload: &Workload) -> String {
    let access = if workload.log { "'$OWN.log'" } else { "false" };
    let listen = if workload.has_tls() { "tls = { cert = 'cert.pem', key = 'key.pem' }\nlisten_tls" } else { "listen" };
    let action = match (workload.proxy, workload.cache) {
        (true, true) => "proxy = '127.0.0.1:$ORIGIN'\ncache = true",
        (true, false) => "proxy = '127.0.0.1:$ORIGIN'",
        (false, true) => "root = 'www'\ncache_control = 'max-age=3600'",
        (false, false) if workload.is_app() => &turnpike_app(),
        (false, false) => "root = 'www'",
    };
    let store = only_if(workload.cache, "cache_dir = '$OWN.cache'\ncache_size = '1000GiB'\n");
    let sites = match workload.kind {
        Kind::ManySites => sites::config(),
        _ if workload.stream => format!("[[stream]]\nlisten = '127.0.0.1:$LISTEN'\n{action}\n"),
        _ => format!("[[site]]\n{listen} = '127.0.0.1:$LISTEN'\n[[site.route]]\n{action}\n"),
    };
    let server = format!("workers = {}\ncontrol_socket = '$OWN.sock'\nkeepalive_timeout = '1h'", workload.workers);
    let http3 = only_if(workload.protocol == Protocol::Http3, "http3 = true\n");
    format!("[server]\n{http3}{store}{server}\n[log]\naccess = {access}\n{sites}")
}

fn turnpike_app() -> String {
    let line = |(name, value): (&str, &str)| {
        format!("response_headers.{name} = {:?}\n", value.replace("$request_id", "{request_id}"))
    };
    format!("{}respond = {{ status = 200, body = '{}' }}", APP_HEADERS.map(line).concat(), app_body())
}

fn nginx_app() -> String {
    let headers = APP_HEADERS.map(|(name, value)| format!("add_header {name} {value:?};")).concat();
    format!("location / {{ {headers} return 200 '{}'; }}", app_body())
}

fn nginx(workload: &Workload) -> String {
    let access = if workload.log { "$OWN.log combined buffer=64k" } else { "off" };
    let temp_paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path $OWN.{kind};"))
        .concat();
    let upstream = only_if(
        workload.proxy,
        "upstream app { server 127.0.0.1:$ORIGIN; keepalive 256; keepalive_requests 1000000000; }",
    );
    let tls = only_if(
        workload.has_tls(),
        "ssl http2; ssl_certificate $DIR/cert.pem; ssl_certificate_key $DIR/key.pem;
         ssl_protocols TLSv1.3; ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256",
    );
    let quic = only_if(
        workload.protocol == Protocol::Http3,
        // With the default buffer of 64k, a large file costs nginx a quarter more. A larger one than this gains nothing.
        "listen 127.0.0.1:$LISTEN quic reuseport rcvbuf=4m sndbuf=4m; quic_gso on; http3_stream_buffer_size 256k;",
    );
    let cache = match (workload.cache, workload.proxy) {
        (false, _) => "",
        (true, false) => "expires 1h;",
        (true, true) => "proxy_cache_path $OWN.cache keys_zone=store:10m; proxy_cache store;",
    };
    let sendfile = only_if(workload.cache && workload.file.ends_with("bin"), "sendfile on; tcp_nopush on;");
    let locations = if workload.proxy {
        "location / {
           proxy_pass http://app; proxy_http_version 1.1; proxy_set_header Connection ''; proxy_set_header Host $host;
           proxy_set_header X-Forwarded-For $remote_addr; proxy_set_header X-Forwarded-Proto $scheme;
           proxy_buffer_size 64k; proxy_buffers 8 64k; proxy_max_temp_file_size 0;
         }"
    } else if workload.is_app() {
        &nginx_app()
    } else {
        // Small files cost less without sendfile, and large ones with it.
        "root $DIR/www; location / { } location ~ bin$ { sendfile on; tcp_nopush on; }"
    };
    format!(
        "daemon off; user nobody nogroup; worker_processes 1; worker_rlimit_nofile 20000;
         pid $OWN.pid; error_log stderr;
         events {{ worker_connections 19500; }}
         http {{
           types {{ text/html html; }} {temp_paths}
           access_log {access}; open_file_cache max=10000; keepalive_requests 1000000000;
           {upstream} {cache} {sendfile}
           server {{ listen 127.0.0.1:$LISTEN reuseport backlog=4096 {tls}; {quic} {locations} }}
         }}\n"
    )
}

fn nginx_stream() -> String {
    // Debian builds the stream module apart, and installs it under the same prefix as the program.
    let module = Contender::Nginx
        .program()
        .and_then(|it| Some(it.parent()?.with_file_name("lib/nginx/modules/ngx_stream_module.so")));
    let load =
        module.filter(|path| path.exists()).map(|path| format!("load_module {};", path.display())).unwrap_or_default();
    format!(
        "{load} daemon off; user nobody nogroup; worker_processes 1; pid $OWN.pid; error_log stderr;
         events {{ }}
         stream {{
           server {{ listen 127.0.0.1:$LISTEN backlog=4096; proxy_buffer_size 64k; proxy_pass 127.0.0.1:$ORIGIN; }}
         }}\n"
    )
}

fn h2o(workload: &Workload) -> String {
    let access = only_if(workload.log, "access-log: $OWN.log");
    let tls = only_if(
        workload.has_tls(),
        ", ssl: {certificate-file: $DIR/cert.pem, key-file: $DIR/key.pem, ocsp-update-interval: 0}",
    );
    let action = if workload.proxy {
        "proxy.reverse.url: 'http://127.0.0.1:$ORIGIN/', proxy.timeout.keepalive: 60000"
    } else {
        "file.dir: $DIR/www"
    };
    format!(
        "num-threads: 1\nmax-connections: 19500\nhttp1-request-timeout: 60\nhttp2-idle-timeout: 60\n{access}\n\
         listen: {{host: 127.0.0.1, port: $LISTEN{tls}}}\n\
         hosts: {{default: {{paths: {{/: {{{action}}}}}}}}}\n"
    )
}

fn lighttpd(workload: &Workload) -> String {
    let access = only_if(workload.log, "server.modules += (\"mod_accesslog\")\naccesslog.filename = \"$OWN.log\"");
    format!(
        r#"server.document-root = "$DIR/www"
           server.bind = "127.0.0.1"
           server.port = $LISTEN
           server.max-fds = 20000
           server.max-connections = 9900
           server.max-keep-alive-requests = 65535
           server.max-keep-alive-idle = 60
           mimetype.assign = (".html" => "text/html", ".bin" => "application/octet-stream")
           {access}
        "#
    )
}

fn haproxy(workload: &Workload) -> String {
    let tls = only_if(workload.has_tls(), "ssl crt $DIR/both.pem alpn h2,http/1.1");
    let mode = if workload.stream { "mode tcp" } else { "mode http\nhttp-reuse always\noption forwardfor" };
    let store = only_if(workload.cache, "cache store\ntotal-max-size 256\nmax-object-size 2000000\nmax-age 3600");
    let cache = only_if(workload.cache, "http-request cache-use store\nhttp-response cache-store store");
    format!(
        "global
           nbthread 1
           maxconn 9000
           maxpipes 256
           ssl-default-bind-ciphersuites TLS_AES_128_GCM_SHA256
         {store}
         listen edge
           bind 127.0.0.1:$LISTEN {tls}
           {mode}
           {cache}
           timeout client 60s
           timeout server 60s
           timeout connect 5s
           option splice-auto
           server app 127.0.0.1:$ORIGIN\n"
    )
}
