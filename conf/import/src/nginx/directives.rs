//! The directives that the importer knows.
//!
//! A name takes one argument, unless a count follows it: `:0`, `:1-3` or `:1+`. A final `{` marks a block.

use std::{borrow::Cow, ops::RangeInclusive, sync::LazyLock};

use foldhash::HashMap;

use crate::syntax::Directive;

/// What becomes of a directive.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Support {
    /// Some stage reads it. That stage may still find a use of it that has no equivalent.
    Translated,
    /// It tunes nginx's internals, or asks for what Turnpike does by default.
    Needless,
    /// It has no equivalent, and cannot keep a client out. The text says what to do.
    Missing(&'static str),
    /// It has no equivalent or is unknown, and may keep clients out.
    MissingGuard(&'static str),
}

const TRANSLATED: &str = "
    http:0{ events:0{ stream:0{ server:0+{ location:1-2{ upstream{ if:1+{ limit_except:1+{ map:2{ geo:1-2{ types:0{
    user:1-2 worker_processes worker_shutdown_timeout error_log:1+ access_log:1+ log_format:2+
    listen:1+ server_name:1+ ssl ssl_certificate ssl_certificate_key ssl_client_certificate ssl_verify_client ssl_crl
    ssl_protocols:1+ ssl_preread ssl_reject_handshake
    root alias index:1+ autoindex try_files:2+ internal:0 error_page:2+ default_type disable_symlinks:1-2 charset
    return:1-2 rewrite:2-3 set:2 break:0 valid_referers:1+ stub_status:0-1 empty_gif:0
    add_header:2-3 expires:1-2 more_set_headers:1+ more_clear_headers:1+ more_set_input_headers:1+
    more_clear_input_headers:1+ slice gzip brotli zstd gzip_static
    client_max_body_size client_body_timeout client_header_timeout send_timeout keepalive_timeout:1-2
    large_client_header_buffers:2 limit_rate limit_rate_after
    allow deny satisfy auth_basic auth_basic_user_file auth_request auth_request_set:2
    limit_req:1-3 limit_req_zone:3+ limit_req_dry_run limit_conn:2 limit_conn_zone:2 limit_conn_dry_run
    set_real_ip_from real_ip_header
    proxy_pass proxy_set_header:2 proxy_hide_header proxy_redirect:1-2 proxy_cookie_path:1-2 proxy_cookie_domain:1-2
    proxy_connect_timeout proxy_read_timeout proxy_send_timeout proxy_buffering proxy_request_buffering
    proxy_intercept_errors proxy_next_upstream:1+ proxy_next_upstream_tries proxy_pass_request_body proxy_method
    proxy_pass_request_headers proxy_cookie_flags:1+ proxy_limit_rate
    proxy_ssl proxy_ssl_verify proxy_ssl_name proxy_ssl_trusted_certificate proxy_ssl_certificate
    proxy_ssl_certificate_key proxy_timeout proxy_protocol proxy_responses
    proxy_cache proxy_cache_path:2+ proxy_cache_valid:1+ proxy_cache_use_stale:1+ proxy_cache_key proxy_cache_bypass:1+
    proxy_no_cache:1+ proxy_ignore_headers:1+
    grpc_pass grpc_set_header:2 grpc_hide_header grpc_connect_timeout grpc_read_timeout grpc_send_timeout
    grpc_intercept_errors grpc_ssl_verify grpc_ssl_name grpc_ssl_trusted_certificate grpc_ssl_certificate
    grpc_ssl_certificate_key grpc_next_upstream:1+ grpc_next_upstream_tries
    fastcgi_pass fastcgi_param:2-3 fastcgi_index fastcgi_split_path_info fastcgi_hide_header fastcgi_connect_timeout
    fastcgi_read_timeout fastcgi_send_timeout fastcgi_buffering fastcgi_request_buffering fastcgi_intercept_errors
    fastcgi_next_upstream:1+ fastcgi_next_upstream_tries
    fastcgi_cache fastcgi_cache_path:2+ fastcgi_cache_valid:1+ fastcgi_cache_use_stale:1+ fastcgi_cache_key
    fastcgi_cache_bypass:1+ fastcgi_no_cache:1+ fastcgi_ignore_headers:1+
    scgi_pass memcached_pass least_conn:0 ip_hash:0 hash:1-2 random:0-2
";

const NEEDLESS: &str = "
    daemon master_process pid lock_file load_module env pcre_jit thread_pool:2+ timer_resolution working_directory
    worker_connections worker_rlimit_nofile worker_rlimit_core worker_priority worker_cpu_affinity:1+
    worker_aio_requests use multi_accept accept_mutex accept_mutex_delay debug_connection debug_points
    sendfile sendfile_max_chunk tcp_nopush tcp_nodelay aio aio_write directio directio_alignment read_ahead
    output_buffers:2 postpone_output send_lowat connection_pool_size request_pool_size subrequest_output_buffer_size
    client_body_buffer_size client_body_temp_path:1+ client_body_in_file_only client_body_in_single_buffer
    client_header_buffer_size keepalive_requests keepalive_time keepalive_disable:1+ keepalive_min_timeout
    lingering_close lingering_time lingering_timeout reset_timedout_connection chunked_transfer_encoding
    server_tokens server_name_in_redirect port_in_redirect absolute_redirect msie_padding msie_refresh
    ignore_invalid_headers underscores_in_headers merge_slashes recursive_error_pages etag if_modified_since max_ranges
    log_not_found log_subrequest rewrite_log uninitialized_variable_warn open_log_file_cache:1+
    open_file_cache:1+ open_file_cache_valid open_file_cache_min_uses open_file_cache_errors
    resolver:1+ resolver_timeout real_ip_recursive zone:1-2 keepalive auth_delay
    autoindex_exact_size autoindex_localtime charset_types:1+ source_charset override_charset charset_map:2{
    gzip_buffers:2 gzip_comp_level gzip_disable:1+ gzip_http_version gzip_min_length gzip_proxied:1+ gzip_types:1+
    gzip_vary gunzip brotli_static brotli_types:1+ brotli_comp_level brotli_buffers:2 brotli_min_length brotli_window
    zstd_static zstd_types:1+ zstd_comp_level zstd_min_length
    http2 http3 http3_hq http2_push http2_push_preload http2_max_field_size http2_max_header_size http2_max_requests
    http2_max_concurrent_streams http2_idle_timeout http2_recv_timeout http2_chunk_size http2_body_preread_size
    http2_recv_buffer_size http3_max_concurrent_streams http3_stream_buffer_size quic_retry quic_gso quic_bpf
    quic_host_key quic_active_connection_id_limit spdy_headers_comp spdy_keepalive_timeout ssl_certificate_cache:1-3
    ssl_certificate_compression ssl_dyn_rec_enable gzip_window gzip_hash gzip_no_buffer postpone_gzipping
    ssl_ciphers ssl_prefer_server_ciphers ssl_ecdh_curve ssl_dhparam ssl_session_cache:1-2 ssl_session_timeout
    ssl_session_tickets ssl_session_ticket_key ssl_stapling ssl_stapling_verify ssl_stapling_file ssl_stapling_responder
    ssl_trusted_certificate ssl_buffer_size ssl_early_data ssl_conf_command:2 ssl_verify_depth ssl_handshake_timeout
    limit_req_status limit_req_log_level limit_conn_status limit_conn_log_level
    proxy_http_version proxy_pass_header proxy_force_ranges proxy_ignore_client_abort proxy_socket_keepalive
    proxy_ssl_server_name proxy_ssl_session_reuse proxy_ssl_protocols:1+ proxy_ssl_ciphers proxy_ssl_verify_depth
    proxy_cache_convert_head proxy_half_close proxy_protocol_timeout preread_buffer_size preread_timeout
    grpc_buffer_size grpc_socket_keepalive grpc_pass_header grpc_ssl_server_name grpc_ssl_protocols:1+ grpc_ssl_ciphers
    grpc_ssl_session_reuse grpc_ssl_verify_depth grpc_ignore_headers:1+ proxy_pass_trailers early_hints:1+
    http2_max_concurrent_pushes http3_push http3_push_preload http3_max_concurrent_pushes ssl_object_cache_inheritable
    ssl_engine ssl_ocsp_cache status_zone ssi_silent_errors ssi_types:1+ ssi_last_modified
    fastcgi_keep_conn fastcgi_pass_header fastcgi_force_ranges fastcgi_ignore_client_abort fastcgi_socket_keepalive
    mp4_buffer_size mp4_max_buffer_size sub_filter_once sub_filter_types:1+ sub_filter_last_modified
";

/// The needless directives that several modules have under their own prefix, such as `proxy_buffers`.
const NEEDLESS_ENDINGS: &str = "
    _hash_max_size _hash_bucket_size _buffers _buffer_size _busy_buffers_size _temp_path _temp_file_write_size
    _max_temp_file_size _next_upstream_timeout _cache_lock _cache_lock_age _cache_lock_timeout _cache_min_uses
    _cache_revalidate _cache_background_update _cache_methods _cache_max_range_offset _send_lowat _ssl_conf_command
";

/// The directives with no equivalent that only change a response, by the start of their names.
const MISSING: [(&str, &str); 13] = [
    (
        "sub_filter subs_filter add_before_body add_after_body ssi xslt",
        "Turnpike does not change bodies; have the app do it",
    ),
    ("add_trailer", "have the app send the trailer"),
    ("autoindex_format fancyindex", "`listing` sends HTML, or JSON to a client that asks for it"),
    ("image_filter", "serve images from an app that resizes them"),
    ("mp4 flv", "Turnpike sends the whole file and ignores `?start=`; players seek with ranges"),
    ("mirror", "Turnpike does not copy requests"),
    ("proxy_store fastcgi_store", "use `cache`, which keeps responses in files of its own"),
    (
        "proxy_bind grpc_bind fastcgi_bind fastcgi_limit_rate fastcgi_catch_stderr proxy_upload_rate proxy_download_rate",
        "Turnpike has no such setting",
    ),
    ("dav_ create_full_put_path", "Turnpike does not write files; use `proxy` with a WebDAV server"),
    ("geoip userid split_clients", "have the app do this"),
    ("lua_ init_by_lua init_worker_by_lua log_by_lua js_import js_path perl_modules", "Turnpike runs no scripts"),
    ("pagespeed vhost_traffic_status otel_ opentracing", "Turnpike has no such module; see `metrics` and `log.format`"),
    ("mail rtmp", "keep nginx for this protocol, or pass its port on with a [[stream]]"),
];

const UNKNOWN: &str =
    "Turnpike has no equivalent; if it keeps clients out, do that with `forward_auth` or another guard";

const MODIFIER: &str = "`uwsgi` sends WSGI requests only; in place of 30 use `strip_prefix`, and for another plugin `proxy` to an `http-socket`";

struct Known {
    support: Support,
    args: RangeInclusive<usize>,
    has_block: bool,
}

static KNOWN: LazyLock<HashMap<&str, Known>> = LazyLock::new(|| {
    let known = |entry: &'static str, support| {
        let (name, count) = entry.trim_end_matches('{').split_once(':').unwrap_or((entry.trim_end_matches('{'), "1"));
        let (least, most) = count.split_once(['-', '+']).unwrap_or((count, count));
        let args = least.parse().unwrap_or(0)..=most.parse().unwrap_or(usize::MAX);
        (name, Known { support, args, has_block: entry.ends_with('{') })
    };
    let lists = [(TRANSLATED, Support::Translated), (NEEDLESS, Support::Needless)];
    lists.iter().flat_map(|&(list, support)| list.split_whitespace().map(move |entry| known(entry, support))).collect()
});

pub fn support(directive: &Directive) -> Support {
    let name = &*twin(&directive.name);
    if let Some(known) = KNOWN.get(name) {
        return known.support;
    }
    if directive.name.starts_with("uwsgi_modifier") {
        return if directive.arg(0) == "0" { Support::Needless } else { Support::MissingGuard(MODIFIER) };
    }
    // The `_pass` directive of such a module is reported, which is enough.
    let is_of_missing_protocol = ["uwsgi_ssl_", "scgi_"].iter().any(|start| directive.name.starts_with(start));
    let is_off = match directive.arg(0) {
        "off" => directive.args.len() == 1 && !name.contains("_pass_"),
        "on" => name.contains("_pass_request_"),
        value => value == "0" && name.ends_with("_rate"),
    };
    if is_of_missing_protocol || is_off || NEEDLESS_ENDINGS.split_whitespace().any(|ending| name.ends_with(ending)) {
        return Support::Needless;
    }
    let missing = MISSING.iter().find(|(starts, _)| starts.split(' ').any(|start| name.starts_with(start)));
    missing.map_or(Support::MissingGuard(UNKNOWN), |&(_, advice)| Support::Missing(advice))
}

/// Returns the name to look a directive up by. Those for uWSGI mean what those for FastCGI do.
fn twin(name: &str) -> Cow<'_, str> {
    name.strip_prefix("uwsgi_").map_or(name.into(), |rest| format!("fastcgi_{rest}").into())
}

/// Returns how many arguments a known directive takes, and whether it has a block.
pub(super) fn shape(name: &str) -> Option<(RangeInclusive<usize>, bool)> {
    KNOWN.get(&*twin(name)).map(|known| (known.args.clone(), known.has_block))
}
