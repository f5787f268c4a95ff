//! The definitions of the config's tables, with the type, default and description of each key.

use super::{
    Shape::{self, Choice, Duration, Either, Flag, Integer, List, Map, OrFalse, Size, Text},
    Table, key, key_with_default,
};

const TEXTS: Shape = List(&Text);
const HEADERS: Shape = OrFalse(&Map(&OrFalse(&List(&Either(&[Text, Integer])))));

pub static MAIN: Table = Table { name: "the top level", takes_settings: false, keys: &[
    key("include", TEXTS, "Files or patterns whose sites and upstreams are added, in name order"),
    key("server", Shape::Table(&SERVER), "What holds for the whole server"),
    key("log", Shape::Table(&LOG), "Where log lines go, and what they hold"),
    key("defaults", Shape::Table(&SETTINGS), "Settings for every site"),
    key("upstream", Map(&Shape::Table(&UPSTREAM)), "Groups of servers, by name"),
    key("site", List(&Shape::Table(&SITE)), "The sites"),
]};

pub static INCLUDED: Table = Table { name: "an included file", keys: MAIN.keys.split_at(4).1, takes_settings: false };

pub static SERVER: Table = Table { name: "[server]", takes_settings: false, keys: &[
    key_with_default("workers", Either(&[Integer, Choice(&["auto"])]), "auto",
        "Worker processes, up to 1024. `auto` is one for each core that the process may use"),
    key("user", Either(&[Text, Integer]), "Whom workers run as. Under root the default is `turnpike`, else `nobody`"),
    key("pid_file", Text, "Where the master writes its process id"),
    key("control_socket", Text,
        "The socket for `reload`, `stop` and `status`. Without it, one for each config file in the runtime directory"),
    key("max_connections", Integer, "Client connections per worker. Without it, seven eighths of RLIMIT_NOFILE"),
    key_with_default("offload_threads", Integer, "4", "Disk threads per worker, up to 256"),
    key("file_cache", OrFalse(&Shape::Table(&FILE_CACHE)), "Each worker's cache of static files; `false` turns it off"),
    key_with_default("header_timeout", Duration, "15s", "The time for a whole request head, TLS handshake included"),
    key_with_default("keepalive_timeout", Duration, "75s", "How long a connection may idle between requests. With `0s`, an HTTP/1 response says `Connection: close`"),
    key_with_default("max_header_size", Size, "64KiB",
        "The longest request head (414 or 431) or upstream head (502), from 1KiB to 1MiB"),
    key_with_default("drain_timeout", Duration, "1h", "How long an old worker may finish its work after a reload"),
    key_with_default("stop_timeout", Duration, "25s", "How long a worker may finish its work at a stop"),
    key("trusted_proxies", TEXTS, "Networks whose `trusted_headers` and PROXY headers are believed"),
    key("trusted_headers", TEXTS,
        "The headers that `trusted_proxies` are believed about. Without it, `X-Forwarded-For` and `X-Forwarded-Proto`"),
    key("temp_dir", Text, "Where spool files go. Without it, the system's directory for temporary files"),
    key_with_default("max_buffer_memory", Size, "256MiB", "The memory that one worker holds for heads, bodies and compressors"),
    key_with_default("max_spool", Size, "4GiB", "The total size of one worker's spool files. An upload that does not fit is streamed"),
    key_with_default("sandbox", Flag, "true", "Landlock keeps workers from writing outside `temp_dir` and from executing anything"),
]};

pub static FILE_CACHE: Table = Table { name: "`file_cache`", takes_settings: false, keys: &[
    key_with_default("size", Size, "64MiB", "The most that the cache holds"),
    key_with_default("check_every", Duration, "1s", "How often an entry is checked against its path; `0s` is on every request"),
]};

pub static LOG: Table = Table { name: "[log]", takes_settings: false, keys: &[
    key_with_default("access", OrFalse(&Text), "stdout", "The access log: a path, `stdout`, `stderr` or `false`"),
    key_with_default("format", Text, "combined", "The form of access lines: `combined`, `json`, or text with placeholders"),
    key("redact_query", OrFalse(&TEXTS), "Query parameters whose values stay out of the logs, beside `token`, `password` and the like; `false` for none"),
    key_with_default("error", Text, "stderr", "The error log: a path, `stdout` or `stderr`"),
    key_with_default("level", Choice(&["error", "warn", "info", "debug"]), "info",
        "The least severe level in the error log: `error`, `warn`, `info` or `debug`"),
]};

static ADDRESSES: Shape = List(&Either(&[Text, Integer, Shape::Table(&LISTEN)]));

pub static SITE: Table = Table { name: "[[site]]", takes_settings: true, keys: &[
    key("hosts", TEXTS, "Names such as `example.com` and `*.example.com`. Without it, the site is its listeners' default"),
    key("listen", ADDRESSES, "Addresses for plain HTTP. Without it and `listen_tls`, `:80`"),
    key("listen_tls", ADDRESSES, "Addresses for HTTPS. Without it and `listen`, `:443` if there is `tls`"),
    key("tls", Shape::Table(&SITE_TLS), "The site's certificate"),
    key_with_default("https_redirect", Flag, "true",
        "If the site has a TLS listener, its plain ones answer 308, but for `/.well-known/acme-challenge/`"),
    key("route", List(&Shape::Table(&ROUTE)), "The routes. The first that matches wins; with none, 404"),
]};

pub static LISTEN: Table = Table { name: "a listener", takes_settings: false, keys: &[
    key("address", Either(&[Text, Integer]), "A port, `IP:port` or `unix:path`"),
    key_with_default("proxy_protocol", Flag, "false", "Connections start with a PROXY protocol header"),
]};

pub static SITE_TLS: Table = Table { name: "a site's `tls`", takes_settings: false, keys: &[
    key("cert", Text, "The certificate chain, as a PEM file"),
    key("key", Text, "The private key, as a PEM file"),
    key("client_ca", Text, "A PEM file of authorities. Clients must show a certificate from one of them"),
]};

pub static ROUTE: Table = Table { name: "[[site.route]]", takes_settings: true, keys: &[
    key("path", TEXTS, "Matches the whole path"),
    key("prefix", TEXTS, "Matches whole leading segments: `/api` takes `/api` and `/api/x`, not `/apix`"),
    key("ext", TEXTS, "Matches the file extension, in any letter case"),
    key("regex", TEXTS, "Matches the path by a pattern, whose groups become `{1}` to `{9}`"),
    key("methods", TEXTS, "Matches the method. `GET` brings `HEAD` with it"),
    key("client", TEXTS, "Matches the client's network"),
    key("header", Map(&TEXTS), "Matches headers: a pattern for each name"),
    key("query", Map(&TEXTS), "Matches query parameters: a pattern for each name"),
    key_with_default("strip_prefix", Flag, "false", "Drops the `prefix` that matched, before the action runs"),
    key("rewrite", Text, "Replaces the path before the action runs, and the query too if it holds a `?`"),
    key("root", Text, "Serves the files in this directory"),
    key("fallback", Text, "With `root`: the file under it that answers for missing ones"),
    key("proxy", Either(&[Text, Integer]),
        "Passes the request to an upstream, by name or address. With `root`: only if there is no such file"),
    key("php", Text, "With `root`: runs `.php` scripts on this FastCGI upstream, by name or address"),
    key_with_default("front_controller", OrFalse(&Text), "/index.php",
        "With `php`: the script for paths that name no file; `false` gives them 404"),
    key("entry_points", TEXTS, "With `php`: the only scripts, or directories of scripts, that may run"),
    key("php_params", Map(&Either(&[Text, Integer])), "With `php`: more FastCGI variables, with placeholders"),
    key("redirect", Either(&[Text, Shape::Table(&REDIRECT)]), "Redirects to this URL, with placeholders"),
    key("respond", Either(&[Integer, Shape::Table(&RESPOND)]), "Answers with this status"),
    key_with_default("metrics", Flag, "false", "Answers with metrics in Prometheus' text format"),
    key_with_default("status", Flag, "false", "Answers with the status page"),
]};

pub static REDIRECT: Table = Table { name: "`redirect`", takes_settings: false, keys: &[
    key("to", Text, "The URL, with placeholders"),
    key_with_default("status", Integer, "308", "301, 302, 303, 307 or 308"),
]};

pub static RESPOND: Table = Table { name: "`respond`", takes_settings: false, keys: &[
    key_with_default("status", Integer, "200", "From 200 to 599"),
    key("body", Text, "Plain text, sent as it is. Without it, an error status gets its error page"),
]};

pub static SETTINGS: Table = Table { name: "[defaults]", takes_settings: false, keys: &[
    key("request_headers", HEADERS, "Headers for the upstream, by name: a string or list sets one, `false` removes it"),
    key("response_headers", HEADERS, "The same for responses, whatever their status. `Set-Cookie`, `Vary`, `Link` and `Server-Timing` are added to"),
    key_with_default("max_body", OrFalse(&Size), "100MiB", "A longer request body or gRPC message gets 413; `false` is no limit"),
    key("timeouts", Shape::Table(&TIMEOUTS), "Limits on inactivity, not on totals"),
    key_with_default("buffer_request", Flag, "true", "Takes the whole body before the upstream is asked. Off for HTTP/2 upstreams"),
    key("buffer_response", Flag,
        "Spools what a slow client has not taken yet, to free the upstream. Without it, on for `php` and off for `proxy`"),
    key("php_root", OrFalse(&Either(&[Text, Shape::Table(&PHP_ROOT)])),
        "The directory as php-fpm sees it, in a container or chroot. Without it, `root` with its links resolved"),
    key_with_default("rewrite_location", Flag, "true", "Turns an app's own scheme, host and paths into the public ones in `Location`, `Link`, cookies and the like"),
    key_with_default("compress", Flag, "false", "Compresses text types on the fly, with zstd, brotli or gzip"),
    key_with_default("precompressed", Flag, "true", "Serves `.br`, `.zst` and `.gz` files that lie beside the original"),
    key_with_default("index", OrFalse(&TEXTS), "index.html", "The file names that answer for a directory, in order"),
    key_with_default("listing", Flag, "false", "Lists a directory that has no index"),
    key_with_default("dotfiles", Flag, "false", "Serves names that start with a dot. `/.well-known/` is always served"),
    key("hide", OrFalse(&TEXTS),
        "Patterns of names that count as missing, beside PHP source and its backups. Lists add up; `false` hides none"),
    key_with_default("symlinks", Choice(&["follow", "inside"]), "follow", "`inside` refuses symbolic links that leave `root`"),
    key("cache_control", OrFalse(&Text),
        "Cache-Control for files that were found; never for errors, a fallback or an upstream"),
    key("mime_types", OrFalse(&Map(&OrFalse(&Text))), "Types by extension, over the built-in table"),
    key("error_pages", OrFalse(&Map(&OrFalse(&Text))),
        "Files that replace Turnpike's own error bodies, by status (`404`) or class (`5xx`)"),
    key("accel_redirect", OrFalse(&Shape::Table(&ACCEL_REDIRECT)), "Answers an app's `X-Accel-Redirect` with the file"),
    key("allow", OrFalse(&TEXTS), "Only these networks get in, and others get 403. An empty list lets nobody in"),
    key("deny", OrFalse(&TEXTS), "These networks get 403, whatever `allow` says. It adds to the inherited lists"),
    key("basic_auth", OrFalse(&Shape::Table(&BASIC_AUTH)), "Asks for a password"),
    key("forward_auth", OrFalse(&Shape::Table(&FORWARD_AUTH)),
        "Asks a service about each request: 2xx lets it in, and any other answer goes to the client"),
    key("rate_limit", OrFalse(&Shape::Table(&RATE_LIMIT)), "Limits requests across all workers: 429 with Retry-After"),
    key("max_rate", OrFalse(&Size), "Bytes a second for one response"),
    key("access_log", OrFalse(&Text), "Another access log than `log.access`, or `false`"),
]};

pub static TIMEOUTS: Table = Table { name: "`timeouts`", takes_settings: false, keys: &[
    key_with_default("body", Duration, "60s", "Reading a request body"),
    key_with_default("send", Duration, "60s", "Writing to the client"),
    key_with_default("connect", Duration, "5s", "Connecting to an upstream"),
    key_with_default("upstream", Duration, "60s", "Reading from or writing to an upstream"),
    key_with_default("tunnel", Duration, "1h", "An upgraded connection, such as a WebSocket, or a gRPC call"),
]};

pub static PHP_ROOT: Table = Table { name: "`php_root`", takes_settings: false, keys: &[
    key("from", Text, "A chroot or mounted directory that holds `root`, for a `root` that deploys swap"),
    key("to", Text, "That directory as php-fpm sees it"),
]};

pub static ACCEL_REDIRECT: Table = Table { name: "`accel_redirect`", takes_settings: false, keys: &[
    key("prefix", Text, "The leading segments that the app's path must have"),
    key("root", Text, "The directory that the rest of that path is looked up in"),
]};

pub static BASIC_AUTH: Table = Table { name: "`basic_auth`", takes_settings: false, keys: &[
    key_with_default("realm", Text, "Restricted", "The name that the browser keeps the password under"),
    key("file", Text, "An htpasswd file"),
]};

pub static FORWARD_AUTH: Table = Table { name: "`forward_auth`", takes_settings: false, keys: &[
    key("url", Text, "The service's URL. Its host may be the name of an upstream"),
    key("copy_headers", TEXTS, "Headers of the service's answer that go on to the app"),
    key("sign_in", OrFalse(&Text), "A URL, with placeholders, to redirect to when the service answers 401"),
]};

pub static RATE_LIMIT: Table = Table { name: "`rate_limit`", takes_settings: false, keys: &[
    key("rate", Text, "Such as `10/s`, `100/m` or `1000/h`"),
    key("burst", Integer, "How many requests may come at once. Without it, the count in `rate`: 100 for `100/m`"),
    key_with_default("key", Text, "{client_ip}", "What is counted apart, with placeholders"),
]};

pub static UPSTREAM: Table = Table { name: "[upstream.NAME]", takes_settings: false, keys: &[
    key("servers", List(&Either(&[Text, Integer, Shape::Table(&UPSTREAM_SERVER)])),
        "Addresses. A host name stands for all its addresses"),
    key_with_default("balance", Choice(&["round-robin", "least-busy", "hash", "sticky"]), "round-robin",
        "How a server is picked: `round-robin`, `least-busy`, `hash` (consistent) or `sticky` (by a cookie)"),
    key_with_default("hash", Text, "{client_ip}", "The key for `balance = \"hash\"`, with placeholders"),
    key_with_default("tries", Integer, "3", "Servers tried for one request where a retry is safe, up to 100"),
    key_with_default("max_fails", Integer, "3",
        "Failures in a row that take a server out; 0 is never. The last server left is always tried"),
    key_with_default("fail_timeout", Duration, "10s", "How long a server stays out after those failures"),
    key("health", OrFalse(&Shape::Table(&HEALTH)), "Active health checks"),
    key_with_default("slow_start", Duration, "0s", "The time over which a recovered server's share grows"),
    key("keepalive", OrFalse(&Shape::Table(&KEEPALIVE)), "Idle connections, per worker and server; `false` keeps none"),
    key_with_default("resolve_every", Duration, "10s", "How often names are looked up. After a failure the last answer stays"),
    key("tls", Shape::Table(&UPSTREAM_TLS), "For `https://` servers, which those with no scheme then are too"),
]};

pub static UPSTREAM_SERVER: Table = Table { name: "an upstream's server", takes_settings: false, keys: &[
    key("address", Either(&[Text, Integer]), "`host:port` or `unix:path`, after `http://`, `https://`, `h2c://` or nothing"),
    key_with_default("weight", Integer, "1", "Its share of the requests, up to 1000"),
    key_with_default("backup", Flag, "false", "It serves only while no other can"),
]};

pub static HEALTH: Table = Table { name: "`health`", takes_settings: false, keys: &[
    key("path", Text, "The path and query to GET"),
    key("host", Text, "The Host to send. Without it, a host of the first site that uses the upstream, else the server's own address"),
    key_with_default("every", Duration, "2s", "The time between checks of one server"),
    key_with_default("timeout", Duration, "1s", "How long one check may take"),
    key_with_default("fails", Integer, "2", "Failed checks in a row that take a server out"),
    key_with_default("passes", Integer, "2", "Passed checks in a row that bring it back"),
]};

pub static KEEPALIVE: Table = Table { name: "`keepalive`", takes_settings: false, keys: &[
    key_with_default("idle", Duration, "4s", "How long one is kept. A shorter `Keep-Alive: timeout=` from the server wins"),
    key_with_default("max", Integer, "256", "How many are kept"),
]};

pub static UPSTREAM_TLS: Table = Table { name: "an upstream's `tls`", takes_settings: false, keys: &[
    key("ca", Text, "A PEM file of authorities to trust in place of the system's"),
    key("name", Text, "The name to send and verify. Without it, the server's own"),
    key("cert", Text, "A client certificate chain to show, as a PEM file"),
    key("key", Text, "Its private key, as a PEM file"),
    key_with_default("verify", Flag, "true", "Checks the server's certificate"),
]};
