//! The definitions of the config's tables, with the type, default and description of each key.

use super::{
    Shape::{self, Choice, Duration, Either, Flag, Integer, List, Map, OrFalse, Size, Text},
    Table, key, key_with_default,
};

const TEXTS: Shape = List(&Text);
static REGEXES: Shape = Either(&[TEXTS, Shape::Table(&PATTERNS)]);
/// The entries of `allow` or `deny`.
const NETWORKS: Shape = List(&Either(&[Text, Shape::Table(&NETWORK_FILE)]));
const HEADER_VALUES: Shape = List(&Either(&[Text, Integer]));
static REQUEST_HEADERS: Shape = OrFalse(&Map(&OrFalse(&List(&Either(&[Text, Integer, Shape::Table(&REQUEST_HEADER)])))));
static RESPONSE_HEADERS: Shape = OrFalse(&Map(&OrFalse(&List(&Either(&[Text, Integer, Shape::Table(&RESPONSE_HEADER)])))));

pub static MAIN: Table = Table { name: "the top level", takes_settings: false, keys: &[
    key("include", TEXTS, "Files or patterns to read more sites, streams, snippets and upstreams from, in name order"),
    key("server", Shape::Table(&SERVER), "Server-wide options"),
    key("log", Shape::Table(&LOG), "Log destinations and formats"),
    key("acme", Shape::Table(&ACME), "The authority for automatic certificates"),
    key("defaults", Shape::Table(&SETTINGS), "Default settings for all sites"),
    key("upstream", Map(&Shape::Table(&UPSTREAM)), "Named groups of backends"),
    key("snippet", Map(&Shape::Table(&SNIPPET)), "Named settings and routes, which sites and routes share by `use`"),
    key("site", List(&Shape::Table(&SITE)), "The sites"),
    key("stream", List(&Shape::Table(&STREAM)), "The TCP and UDP streams"),
]};

pub static INCLUDED: Table = Table { name: "an included file", keys: MAIN.keys.split_at(5).1, takes_settings: false };

pub static SERVER: Table = Table { name: "[server]", takes_settings: false, keys: &[
    key_with_default("workers", Either(&[Integer, Choice(&["auto"])]), "auto",
        "The number of worker processes, up to 1024. `auto` is one per available core"),
    key("user", Either(&[Text, Integer]),
        "The user that workers run as. When started as root, defaults to `turnpike` if that user exists, else `nobody`"),
    key("pid_file", Text, "The file that the master writes its process id to"),
    key("control_socket", Text,
        "The socket for `reload`, `stop` and `status`. Defaults to one per config file, in the runtime directory"),
    key("max_connections", Integer,
        "The maximum number of client connections per worker. Defaults to seven eighths of RLIMIT_NOFILE"),
    key("max_client_connections", OrFalse(&Integer),
        "The maximum number of connections from one address or IPv6 /64, across all workers. `trusted_proxies` are exempt"),
    key_with_default("offload_threads", Integer, "4", "Disk threads per worker, up to 256"),
    key("file_cache", OrFalse(&Shape::Table(&FILE_CACHE)), "Each worker's cache of static files; `false` turns it off"),
    key("cache_dir", Text,
        "The directory of the response cache. Defaults to `/var/cache/turnpike` for root, else `turnpike` under `$XDG_CACHE_HOME`"),
    key_with_default("cache_size", Size, "1GiB", "The limit on the total size of the response cache's files"),
    key_with_default("header_timeout", Duration, "15s",
        "The timeout for receiving all request headers, including the TLS handshake"),
    key_with_default("keepalive_timeout", Duration, "75s",
        "The idle timeout between requests. With `0s`, HTTP/1 responses get `Connection: close`"),
    key_with_default("max_header_size", Size, "64KiB",
        "The maximum size of a request's headers (414 or 431) or an upstream response's (502), from 1KiB to 1MiB"),
    key_with_default("drain_timeout", Duration, "1h",
        "How long old workers may take to finish requests in flight after a reload"),
    key_with_default("stop_timeout", Duration, "25s",
        "How long workers may take to finish requests in flight at a stop"),
    key("trusted_proxies", TEXTS, "Networks whose `trusted_headers` and PROXY protocol headers are accepted"),
    key("trusted_headers", TEXTS,
        "The headers that are accepted from `trusted_proxies`. Defaults to `X-Forwarded-For` and `X-Forwarded-Proto`"),
    key("client_ip_header", Text,
        "The header in which `trusted_proxies` name the client's address, such as `CF-Connecting-IP`"),
    key("temp_dir", Text,
        "The directory for spool files. Defaults to `$TMPDIR`, else `/var/tmp` if it is writable, else `/tmp`"),
    key("state_dir", Text,
        "The directory for automatic certificates and their keys. Defaults to `/var/lib/turnpike` for root, else `$XDG_STATE_HOME/turnpike`"),
    key_with_default("max_buffer_memory", Size, "256MiB",
        "The limit on each worker's memory for headers, bodies and compressors"),
    key_with_default("max_spool", Size, "4GiB",
        "The limit on the total size of each worker's spool files. An upload that does not fit is streamed"),
    key_with_default("http3", Flag, "false",
        "Serves HTTP/3 on the UDP port of each TLS listener that has an IP address and no `proxy_protocol`"),
    key_with_default("sandbox", Flag, "true",
        "Uses Landlock to stop workers from executing programs and from writing outside `temp_dir`"),
]};

pub static FILE_CACHE: Table = Table { name: "`file_cache`", takes_settings: false, keys: &[
    key_with_default("size", Size, "64MiB", "The maximum size of the cache"),
    key_with_default("check_every", Duration, "1s",
        "How often a cached file is checked for changes; `0s` checks on every request"),
]};

pub static LOG: Table = Table { name: "[log]", takes_settings: false, keys: &[
    key_with_default("access", OrFalse(&Text), "stdout",
        "The access log: a path, `stdout`, `stderr`, `syslog`, `syslog:HOST:PORT` or `false`"),
    key_with_default("format", Text, "combined",
        "The access log's format: `combined`, `json`, or a template with placeholders"),
    key("redact_query", OrFalse(&TEXTS),
        "Query parameters to redact in logs, in addition to `token`, `password` and so on; `false` redacts none"),
    key_with_default("error", Text, "stderr",
        "The error log: a path, `stdout`, `stderr`, `syslog` or `syslog:HOST:PORT`"),
    key_with_default("level", Choice(&["error", "warn", "info", "debug"]), "info",
        "The error log's minimum level: `error`, `warn`, `info` or `debug`"),
]};

pub static ACME: Table = Table { name: "[acme]", takes_settings: false, keys: &[
    key_with_default("directory", Text, "https://acme-v02.api.letsencrypt.org/directory",
        "The URL of the certificate authority's ACME directory. Using it accepts the authority's terms of service"),
    key("ca", Text, "A PEM file of CAs to trust for that URL instead of the system's"),
    key("email", Text, "The account's contact address"),
    key("profile", Text, "The certificate profile to ask for, such as `shortlived`"),
    key("eab", Shape::Table(&EAB), "External account binding, for an authority that requires it"),
    key("dns_hook", Text, "A program that sets and clears the TXT records of DNS-01 challenges. Wildcards need it"),
]};

pub static EAB: Table = Table { name: "`eab`", takes_settings: false, keys: &[
    key("kid", Text, "The key identifier"),
    key("key", Text, "The HMAC key, in Base64"),
]};

static ADDRESSES: Shape = List(&Either(&[Text, Integer, Shape::Table(&LISTEN)]));

pub static SITE: Table = Table { name: "[[site]]", takes_settings: true, keys: &[
    key("hosts", TEXTS,
        "Host names, such as `example.com`, `*.example.com` and `auth.*`. A site without them is the default site of its listeners"),
    key_with_default("default", Flag, "false",
        "The site also takes unknown hosts, unless a site without `hosts` or an earlier one with `default` does"),
    key("listen", ADDRESSES, "Addresses for plain HTTP. Defaults to `:80`, unless `listen_tls` is set"),
    key("listen_tls", ADDRESSES, "Addresses for HTTPS. With `tls`, defaults to `:443`, unless `listen` is set"),
    key("tls", Either(&[Choice(&["auto"]), Shape::Table(&SITE_TLS)]),
        "The site's certificates. `auto`, or a table without `cert` and `key`, obtains and renews them automatically"),
    key_with_default("https_redirect", Flag, "true",
        "If the site has a TLS listener, its plain listeners redirect to HTTPS with 308, except for ACME challenges"),
    key("use", TEXTS, "Snippets whose keys and routes the site takes. Its own keys override theirs"),
    key("route", List(&Shape::Table(&ROUTE)), "The routes. The first match wins; if none matches, the site's own action responds, or else 404"),
]};

pub static SNIPPET: Table = Table { name: "[snippet.NAME]", takes_settings: true, keys: &[
    key("use", TEXTS, "Other snippets that this one builds on"),
]};

pub static LISTEN: Table = Table { name: "a listener", takes_settings: false, keys: &[
    key("address", Either(&[Text, Integer]), "A port, `IP:port` or `unix:path`"),
    key_with_default("proxy_protocol", Flag, "false", "Connections start with a PROXY protocol header"),
]};

pub static SITE_TLS: Table = Table { name: "a site's `tls`", takes_settings: false, keys: &[
    key("cert", Text, "The certificate chain, as a PEM file"),
    key("key", Text, "The private key, as a PEM file"),
    key("issuer", Choice(&["acme", "local"]),
        "Who issues automatic certificates: `acme` or `local`. Defaults to `local` for local names and private addresses"),
    key("client_ca", Text, "A PEM file of CAs. Clients must present a certificate from one of them"),
    key("client_crl", TEXTS, "With `client_ca`: files of certificate revocation lists, in PEM or DER"),
    key_with_default("min_version", Choice(&["1.2", "1.3"]), "1.2", "The oldest TLS version that clients may use"),
]};

pub static PATTERNS: Table = Table { name: "a table of patterns", takes_settings: false, keys: &[
    key("all", TEXTS, "Patterns that must all match"),
]};

/// The keys of `not` are a route's other matchers: see [`Table::shared_keys`].
pub static NOT: Table = Table { name: "`not`", takes_settings: false, keys: &[] };

/// Its keys are a route's matchers: see [`Table::shared_keys`].
pub static WHEN: Table = Table { name: "`when`", takes_settings: false, keys: &[] };

pub static ROUTE: Table = Table { name: "[[site.route]]", takes_settings: true, keys: &[
    key("path", TEXTS, "Matches the whole path"),
    key("prefix", TEXTS, "Matches whole leading segments: `/api` matches `/api` and `/api/x`, not `/apix`"),
    key("ext", TEXTS, "Matches the file extension, in any letter case"),
    key("regex", REGEXES, "Matches the path against a regular expression, whose groups become `{1}` to `{9}`"),
    key("methods", TEXTS, "Matches the method. `GET` includes `HEAD`"),
    key("client", TEXTS, "Matches the client's network"),
    key("not_client", TEXTS, "Matches every client outside these networks"),
    key("exists", TEXTS, "Matches while this file exists. A change takes effect within a second"),
    key("header", Map(&REGEXES), "Matches headers: a pattern for each name"),
    key("query", Either(&[TEXTS, Map(&REGEXES)]),
        "Matches query parameters: a pattern for each name. A pattern alone matches the whole query, as it was sent"),
    key("not", List(&Shape::Table(&NOT)), "Leaves out the requests that match all matchers of this table, or of any table in a list"),
    key_with_default("strip_prefix", Flag, "false",
        "Removes the matched `prefix` from the path before the action runs"),
    key("rewrite", Text, "Replaces the path before the action runs, and also the query if it contains a `?`"),
    key_with_default("try_next", Flag, "false", "With `root`: a request that finds no file goes on to the later routes"),
    key("use", TEXTS, "Snippets whose keys the route takes. Its own keys override theirs"),
    key("root", TEXTS, "Serves the files in this directory, or in the first of several that has the file. It may contain `{host}`"),
    key("try_files", TEXTS,
        "With `root`: the paths to try in order, such as `{path}` and `{path}.html`, before `fallback`, `proxy` or the front controller"),
    key("fallback", Text, "With `root`: the file to send for missing paths"),
    key("proxy", Either(&[Text, Integer]),
        "Passes the request to an upstream, by name or address. With `root`: only if the file does not exist"),
    key("php", Text, "With `root`: runs `.php` scripts on this FastCGI upstream, by name or address"),
    key_with_default("front_controller", OrFalse(&Text), "/index.php",
        "With `php`: the script that handles missing paths; `false` gives them 404"),
    key("entry_points", TEXTS, "With `php`: the only scripts, or directories of scripts, that may run"),
    key_with_default("php_index", Flag, "true",
        "With `php`: a directory's index.php runs even if `index` does not list it"),
    key("php_params", Map(&HEADER_VALUES), "With `php`: extra FastCGI variables, with placeholders. A list gives several lines"),
    key("fastcgi", Text,
        "Passes the request to this FastCGI upstream, by name or address, without looking for a script"),
    key("fastcgi_params", Map(&HEADER_VALUES),
        "With `fastcgi`: extra FastCGI variables, in the form of `php_params`"),
    key("uwsgi", Text, "Passes the request to this uWSGI server in the uwsgi protocol, by name or address"),
    key("uwsgi_params", Map(&HEADER_VALUES), "With `uwsgi`: extra variables, in the form of `php_params`"),
    key("redirect", Either(&[Text, Shape::Table(&REDIRECT)]), "Redirects to this URL, with placeholders"),
    key("respond", Either(&[Integer, Choice(&["close"]), Shape::Table(&RESPOND)]),
        "Responds with this status. `close` closes the connection or stream with no response"),
    key_with_default("purge", Flag, "false", "Purges the request's URL from the response cache. It needs an access rule"),
    key_with_default("metrics", Flag, "false", "Responds with metrics in Prometheus' text format"),
    key_with_default("status", Flag, "false", "Responds with the status page"),
]};

pub static REDIRECT: Table = Table { name: "`redirect`", takes_settings: false, keys: &[
    key("to", Text, "The URL, with placeholders"),
    key_with_default("status", Integer, "308", "301, 302, 303, 307 or 308"),
]};

pub static RESPOND: Table = Table { name: "`respond`", takes_settings: false, keys: &[
    key_with_default("status", Integer, "200", "From 200 to 599"),
    key("body", Text, "An optional plain-text body. For an error status, defaults to the error page"),
]};

pub static SETTINGS: Table = Table { name: "[defaults]", takes_settings: false, keys: &[
    key("request_headers", REQUEST_HEADERS, "Headers for the upstream, by name: a string or list sets one, `false` removes it"),
    key("response_headers", RESPONSE_HEADERS,
        "Headers for every response, in the same form. `Set-Cookie`, `Vary`, `Link` and `Server-Timing` are appended, not replaced"),
    key_with_default("max_body", OrFalse(&Size), "100MiB",
        "The maximum size of a request body or gRPC message (413); `false` is unlimited"),
    key("timeouts", Shape::Table(&TIMEOUTS), "Inactivity timeouts. They do not limit the total duration"),
    key_with_default("buffer_request", Flag, "true",
        "Reads the whole request body before contacting the upstream. Off for HTTP/2 upstreams"),
    key("request_method", OrFalse(&Text),
        "The method that the upstream gets in place of the client's. HEAD stays HEAD"),
    key_with_default("pass_request_headers", Flag, "true",
        "Passes the client's headers to the upstream. Turnpike's own and `request_headers` are always sent"),
    key_with_default("pass_request_body", Flag, "true",
        "Passes the client's request body to the upstream"),
    key("buffer_response", Flag,
        "Buffers the response for a slow client, to free the upstream. Defaults to on for `php` and off for `proxy`"),
    key("php_root", OrFalse(&Either(&[Text, Shape::Table(&PHP_ROOT)])),
        "The directory as php-fpm sees it, in a container or chroot. Defaults to `root` with its links resolved"),
    key_with_default("rewrite_location", Either(&[Flag, Map(&OrFalse(&Text))]), "true",
        "Rewrites an app's internal scheme, host and paths to the public ones in `Location`, `Link`, cookies and similar headers. A table adds replacements for the start of a URL"),
    key("rewrite_cookie", OrFalse(&Shape::Table(&REWRITE_COOKIE)), "Changes the attributes of an app's cookies"),
    key_with_default("cache", Either(&[Flag, Shape::Table(&CACHE)]), "false",
        "Caches the responses of `proxy` and `php`. `true` obeys the app's headers"),
    key_with_default("compress", Flag, "false", "Compresses text types on the fly, with zstd, brotli or gzip"),
    key_with_default("precompressed", Flag, "true",
        "Serves `.br`, `.zst` and `.gz` files that are next to the original"),
    key_with_default("index", OrFalse(&TEXTS), "index.html", "The index files to try for a directory, in order"),
    key_with_default("listing", Flag, "false", "Lists a directory that has no index"),
    key_with_default("dotfiles", Flag, "false", "Serves names that start with a dot. `/.well-known/` is always served"),
    key("hide", OrFalse(&TEXTS),
        "Patterns of file names that are never served, in addition to PHP source and its backups. Lists add up; `false` hides none"),
    key_with_default("symlinks", Choice(&["follow", "inside"]), "follow",
        "`inside` refuses symbolic links that leave `root`"),
    key("cache_control", OrFalse(&Text),
        "Cache-Control for files that exist; never for errors, a fallback or an upstream"),
    key("mime_types", OrFalse(&Map(&OrFalse(&Text))), "Content types by extension, which override the built-in table"),
    key("error_pages", OrFalse(&Map(&OrFalse(&Text))),
        "Files that replace Turnpike's own error bodies, by status (`404`) or class (`5xx`)"),
    key("intercept_errors", Either(&[Flag, List(&Either(&[Integer, Text]))]),
        "Statuses (`404`) or classes (`5xx`) for which the error page replaces an app's response too; `true` is all"),
    key("accel_redirect", OrFalse(&List(&Shape::Table(&ACCEL_REDIRECT))),
        "Sends the file that an app names in `X-Accel-Redirect`. In a list, the longest `prefix` that fits wins"),
    key("allow", OrFalse(&NETWORKS), "Admits only these networks, and gives others 403. An empty list admits nobody"),
    key("deny", OrFalse(&NETWORKS), "Gives these networks 403, even if `allow` lists them. Adds to the inherited lists"),
    key("basic_auth", OrFalse(&Shape::Table(&BASIC_AUTH)), "Requires a password (HTTP Basic authentication)"),
    key("forward_auth", OrFalse(&Shape::Table(&FORWARD_AUTH)),
        "Has a service authorize each request: 2xx admits it, and any other response goes to the client"),
    key("rate_limit", OrFalse(&Shape::Table(&RATE_LIMIT)),
        "Limits the request rate across all workers: 429 with Retry-After"),
    key("concurrency_limit", OrFalse(&Shape::Table(&CONCURRENCY_LIMIT)),
        "Limits the requests in flight for one key, across all workers: 429"),
    key("max_rate", OrFalse(&Size), "The bandwidth limit for each response, in bytes per second"),
    key("max_rate_after", OrFalse(&Size), "How much of each response is sent before `max_rate` applies"),
    key("access_log", OrFalse(&Text), "Overrides `log.access`. Its path may contain `{site}`; `false` turns the access log off"),
    key("log_format", Text, "Overrides `log.format`"),
    key("error_log", OrFalse(&Text), "Overrides `log.error` for the lines about requests. Its path may contain `{site}`; `false` leaves them out"),
]};

pub static RESPONSE_HEADER: Table = Table { name: "a response header's table", takes_settings: false, keys: &[
    key("set", OrFalse(&HEADER_VALUES), "Replaces the header; `false` removes it"),
    key("add", HEADER_VALUES, "Adds a line, and keeps those that are there"),
    key("default", HEADER_VALUES, "Sets the header only if it is absent"),
    key("types", TEXTS, "Limits the rule to these content types, such as `text/html` and `image/*`"),
    key("errors", Flag, "`false` leaves out responses with a status from 400 on"),
    key("when", Shape::Table(&WHEN), "Limits the rule to requests that match, by a route's matchers. Of a list, only the first such rule applies"),
]};

pub static REQUEST_HEADER: Table =
    Table { name: "a request header's table", takes_settings: false, keys: RESPONSE_HEADER.keys.split_at(3).0 };

pub static REWRITE_COOKIE: Table = Table { name: "`rewrite_cookie`", takes_settings: false, keys: &[
    key("domain", OrFalse(&Either(&[Text, Map(&OrFalse(&Text))])),
        "The public `Domain`, or a table from the app's domains to the public ones; `false` removes the attribute"),
    key("path", OrFalse(&Either(&[Text, Map(&Text)])),
        "The prefix to put before each `Path`, or a table from the app's prefixes to the public ones"),
    key("attributes", OrFalse(&TEXTS),
        "Attributes to set on each cookie: `Secure`, `HttpOnly`, `Partitioned`, or `SameSite=` with its value"),
]};

pub static TIMEOUTS: Table = Table { name: "`timeouts`", takes_settings: false, keys: &[
    key_with_default("body", Duration, "60s", "Reading a request body"),
    key_with_default("send", Duration, "60s", "Writing to the client"),
    key_with_default("connect", Duration, "5s", "Connecting to an upstream"),
    key_with_default("upstream", Duration, "60s", "Reading from or writing to an upstream"),
    key_with_default("tunnel", Duration, "1h", "An upgraded connection, such as a WebSocket, or a gRPC call"),
]};

pub static CACHE: Table = Table { name: "`cache`", takes_settings: false, keys: &[
    key("lifetime", OrFalse(&Duration),
        "How long a response that states no lifetime is fresh. Not for requests with credentials, or with cookies unless `bypass_cookies` is set"),
    key_with_default("stale", Duration, "0s",
        "How long an expired response may be served while it is refreshed or the app fails, unless the app forbids it"),
    key("bypass_cookies", OrFalse(&TEXTS),
        "Patterns of the names of cookies that bypass the cache. All other cookies then count as harmless"),
    key("ignore_query", OrFalse(&TEXTS),
        "Patterns of the names of query parameters that are left out of the key, and out of the request that fills the cache"),
    key("key", OrFalse(&Text), "Placeholders to add to the key, such as `{cookie.lang}`"),
    key_with_default("max_object", Size, "1GiB", "The longest response that is stored. A longer one is passed on"),
]};

pub static PHP_ROOT: Table = Table { name: "`php_root`", takes_settings: false, keys: &[
    key("from", Text, "The chroot or mounted directory that contains `root`, if deploys swap a link inside it"),
    key("to", Text, "That directory as php-fpm sees it"),
]};

pub static ACCEL_REDIRECT: Table = Table { name: "`accel_redirect`", takes_settings: false, keys: &[
    key("prefix", Text, "The prefix that the app's path must have"),
    key("root", Text, "The directory that the rest of that path is looked up in"),
    key("root_header", Text,
        "A header in which the app names that directory, which must lie in `root`"),
    key("headers", Map(&OrFalse(&HEADER_VALUES)),
        "Headers to set on these files, in place of the app's"),
]};

pub static BASIC_AUTH: Table = Table { name: "`basic_auth`", takes_settings: false, keys: &[
    key_with_default("realm", Text, "Restricted", "The realm, under which the browser stores the password"),
    key("file", Text, "An htpasswd file"),
]};

pub static FORWARD_AUTH: Table = Table { name: "`forward_auth`", takes_settings: false, keys: &[
    key("url", Text, "The service's URL. Its host may be the name of an upstream"),
    key("copy_headers", TEXTS, "Headers to copy from the service's response to the app's request"),
    key("sign_in", OrFalse(&Text), "A URL, with placeholders, to redirect to when the service responds with 401"),
]};

pub static RATE_LIMIT: Table = Table { name: "`rate_limit`", takes_settings: false, keys: &[
    key("rate", Text, "The sustained rate, such as `10/s`, `100/m` or `1000/h`"),
    key("burst", Integer, "How many requests may arrive at once. Defaults to the number in `rate`: 100 for `100/m`"),
    key_with_default("key", Text, "{client_ip}", "The key to count requests by, with placeholders"),
]};

pub static CONCURRENCY_LIMIT: Table = Table { name: "`concurrency_limit`", takes_settings: false, keys: &[
    key("max", Integer, "The maximum number of requests in flight"),
    key_with_default("key", Text, "{client_ip}", "The key to count requests by, with placeholders"),
]};

pub static NETWORK_FILE: Table = Table { name: "an entry of `allow` or `deny`", takes_settings: false, keys: &[
    key("file", Text, "A file with one network a line. A change takes effect within a second"),
]};

pub static STREAM: Table = Table { name: "[[stream]]", takes_settings: true, keys: &[
    key("listen", ADDRESSES, "The addresses to listen on, written as for a site"),
    key("proxy", Either(&[Text, Integer]), "The upstream, by name or address"),
    key("hosts", TEXTS,
        "Selects the stream by TLS server name (SNI), also on the port of HTTPS sites. Without `tls`, nothing is decrypted"),
    key("tls", Either(&[Choice(&["auto"]), Shape::Table(&SITE_TLS)]),
        "Ends TLS here, with the same keys as a site's `tls`"),
    key("alpn", TEXTS, "With `tls`: the protocol names to accept by ALPN, such as `postgresql`"),
    key_with_default("udp", Flag, "false", "Relays UDP instead of TCP"),
    key_with_default("max_flows", Integer, "4096",
        "With `udp`: the maximum number of client addresses that each worker tracks"),
    key("responses", Integer,
        "With `udp`: ends a flow once each datagram has had this many in response, such as 1 for DNS"),
]};

/// The settings that mean something without HTTP.
pub const STREAM_SETTINGS: [&str; 7] =
    ["allow", "deny", "concurrency_limit", "timeouts", "access_log", "log_format", "error_log"];

pub static UPSTREAM: Table = Table { name: "[upstream.NAME]", takes_settings: false, keys: &[
    key("servers", List(&Either(&[Text, Integer, Shape::Table(&UPSTREAM_SERVER)])),
        "The backends' addresses. A host name stands for all its addresses"),
    key_with_default("balance", Choice(&["round-robin", "least-busy", "hash", "sticky"]), "round-robin",
        "How a backend is selected: `round-robin`, `least-busy`, `hash` (consistent) or `sticky` (by a cookie)"),
    key_with_default("hash", Text, "{client_ip}", "The key for `balance = \"hash\"`, with placeholders"),
    key("sticky_key", Text,
        "A secret for `balance = \"sticky\"`, which keeps clients from working out a backend's address from the cookie"),
    key_with_default("tries", Integer, "3", "How many backends to try for one request if a retry is safe, up to 100"),
    key("retry_on", OrFalse(&List(&Either(&[Integer, Text]))),
        "Statuses, such as `503`, on which a request that is safe to repeat goes to another backend"),
    key_with_default("max_fails", Integer, "3",
        "Consecutive failures that mark a backend down; 0 turns this off. It is still tried if no other is left"),
    key_with_default("fail_timeout", Duration, "10s", "How long a backend stays down after `max_fails` failures"),
    key("health", OrFalse(&Shape::Table(&HEALTH)), "Active health checks"),
    key_with_default("slow_start", Duration, "0s", "The time over which a recovered backend's weight ramps up"),
    key("keepalive", OrFalse(&Shape::Table(&KEEPALIVE)),
        "The pool of idle connections, per worker and backend; `false` turns it off"),
    key_with_default("resolve_every", Duration, "10s",
        "How often host names are resolved. If a lookup fails, the last answer is kept"),
    key("proxy_protocol", OrFalse(&Integer),
        "Starts each connection to a backend with a PROXY protocol header of this version, 1 or 2"),
    key("tls", Shape::Table(&UPSTREAM_TLS),
        "TLS options for `https://` backends. If set, addresses without a scheme use TLS too"),
]};

pub static UPSTREAM_SERVER: Table = Table { name: "an upstream's server", takes_settings: false, keys: &[
    key("address", Either(&[Text, Integer]),
        "`host:port` or `unix:path`, with an optional `http://`, `https://` or `h2c://` before it"),
    key_with_default("weight", Integer, "1", "The backend's relative share of requests, up to 1000"),
    key_with_default("backup", Flag, "false", "Uses the backend only while no other is available"),
    key_with_default("down", Flag, "false", "Sends the backend no requests and no health checks"),
]};

pub static HEALTH: Table = Table { name: "`health`", takes_settings: false, keys: &[
    key_with_default("connect", Flag, "false",
        "Checks by opening a TCP connection, instead of a GET of `path`"),
    key("path", Text, "The path and query to GET"),
    key("host", Text,
        "The Host to send. Defaults to a host of the first site that uses the upstream, else the backend's address"),
    key_with_default("every", Duration, "2s", "The interval between checks of one backend"),
    key_with_default("timeout", Duration, "1s", "The timeout for one check"),
    key_with_default("fails", Integer, "2", "Consecutive failed checks that mark a backend down"),
    key_with_default("passes", Integer, "2", "Consecutive passed checks that mark it up again"),
]};

pub static KEEPALIVE: Table = Table { name: "`keepalive`", takes_settings: false, keys: &[
    key_with_default("idle", Duration, "4s",
        "How long an idle connection is kept. A shorter `Keep-Alive: timeout=` from the backend overrides it"),
    key_with_default("max", Integer, "256", "The maximum number of idle connections"),
]};

pub static UPSTREAM_TLS: Table = Table { name: "an upstream's `tls`", takes_settings: false, keys: &[
    key("ca", Text, "A PEM file of CAs to trust instead of the system's"),
    key("name", Text, "The name to send and verify. Defaults to the backend's name or address"),
    key("cert", Text, "A client certificate chain to present, as a PEM file"),
    key("key", Text, "Its private key, as a PEM file"),
    key_with_default("verify", Flag, "true", "Verifies the backend's certificate"),
]};
