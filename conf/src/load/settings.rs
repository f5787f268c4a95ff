//! Loads the settings of `[defaults]`, a site or a route.

use std::{fmt::Write, sync::Arc};

use foldhash::HashMap;

use super::{
    Loader, access, cache, headers, hide,
    inherit::{self, Layer, LayerScope, inherit},
    log, maps, php_root, replacements,
    site_logs::{self, SiteLogs},
};
use crate::{
    keys,
    model::{AccelRedirect, CookieRewrite, Hide, Log, Scope, Settings, Symlinks, Timeouts},
    read::{Node, TableReader, is_token},
};

impl Loader {
    pub(super) fn defaults(&mut self, main: TableReader, log: &Log, access_log: Option<usize>) -> Layer {
        let settings = Arc::new(built_in(main.node, log, access_log));
        let built_in = Layer { settings, burst: None, site_logs: SiteLogs::default() };
        let position = LayerScope { scope: Scope::Defaults, site: None, groups: 0, id: &|| "[defaults]".into() };
        self.layer(main.table("defaults", &keys::SETTINGS), &built_in, position)
    }

    /// Applies the settings in a table on top of those of its parent.
    pub(super) fn layer(&mut self, fields: TableReader, parent: &Layer, position: LayerScope) -> Layer {
        let mut layer = self.shared_layer(fields, parent, position);
        if let Some(site) = position.site {
            site_logs::fill_in(&mut layer, site, fields.node.context, &mut self.log_targets);
        }
        layer
    }

    /// Returns what does not depend on the site's name, which tables with the same text and parent share.
    fn shared_layer(&mut self, fields: TableReader, parent: &Layer, position: LayerScope) -> Layer {
        let own: Vec<_> = fields.iter().filter_map(|node| Some((keys::SETTINGS.key(node.key)?.name, node))).collect();
        if own.is_empty() {
            return parent.clone();
        }
        let mut identity = format!("{:p} {}", parent.settings, position.groups);
        for &(name, node) in &own {
            inherit::record(position.scope, name, node, &mut self.written);
            let _ = write!(identity, "\n{name} = {}", node.data);
            // Two limits with the same text still have separate counters, so they must not be shared.
            if matches!(name, "rate_limit" | "concurrency_limit") {
                let _ = write!(identity, " {:?}", position.scope);
            }
        }
        let context = fields.node.context;
        // After an error the cache is bypassed, so that each table reports its own errors.
        if let Some((known, _)) = self.layers.0.get(&identity).filter(|_| context.error_count() == 0) {
            return known.clone();
        }
        let mut layer = parent.clone();
        for (_, node) in own {
            self.apply(node, &mut layer, position);
        }
        self.layers.0.insert(identity, (layer.clone(), parent.settings.clone()));
        layer
    }

    fn apply(&mut self, node: Node, layer: &mut Layer, position: LayerScope) -> Option<()> {
        let Layer { settings, burst, site_logs: waiting } = layer;
        let (to, on) = (Arc::make_mut(settings), node.unless_false());
        match node.key {
            "request_headers" => headers::merge(
                inherit(node, &mut to.request_headers)?,
                &mut to.request_headers,
                position.groups,
                &mut self.patterns,
            )?,
            "response_headers" => headers::merge(
                inherit(node, &mut to.response_headers)?,
                &mut to.response_headers,
                position.groups,
                &mut self.patterns,
            )?,
            "max_body" => to.max_body = on.and_then(max_body),
            "timeouts" => timeouts(node.fields(&keys::TIMEOUTS), &mut to.timeouts),
            "buffer_request" => to.buffer_request = node.flag()?,
            "buffer_response" => to.buffer_response = Some(node.flag()?),
            "request_method" => to.request_method = on.and_then(request_method),
            "pass_request_headers" => to.pass_request_headers = node.flag()?,
            "pass_request_body" => to.pass_request_body = node.flag()?,
            "php_root" => to.php_root = php_root::read(inherit(node, &mut to.php_root)?, to.php_root.as_ref()),
            "rewrite_location" => replacements::locations(node, &mut to.rewrite_location, position.groups)?,
            "rewrite_cookie" => {
                replacements::cookies(inherit(node, &mut to.rewrite_cookie)?, &mut to.rewrite_cookie, position.groups)
            }
            "intercept_errors" => to.intercept_errors = on.and_then(maps::intercepted).unwrap_or_default(),
            "cache" => to.cache = cache::settings(inherit(node, &mut to.cache)?, to.cache.as_deref(), position.groups),
            "compress" => to.compress = node.flag()?,
            "precompressed" => to.precompressed = node.flag()?,
            "index" => to.index = on.and_then(index).unwrap_or_default(),
            "listing" => to.listing = node.flag()?,
            "dotfiles" => to.dotfiles = node.flag()?,
            "hide" => hide::append(inherit(node, &mut to.hide)?, &mut to.hide)?,
            "symlinks" => to.symlinks = symlinks(node)?,
            "cache_control" => to.cache_control = on.and_then(Node::non_empty_line).map(String::from),
            "mime_types" => maps::mime_types(inherit(node, &mut to.mime_types)?, &mut to.mime_types)?,
            "error_pages" => maps::error_pages(inherit(node, &mut to.error_pages)?, &mut to.error_pages)?,
            "accel_redirect" => {
                let tables = inherit(node, &mut to.accel_redirect)?;
                let inherited = to.accel_redirect.first();
                to.accel_redirect = tables.list(|table| self.accel_redirect(table, inherited, position.groups))?;
            }
            "allow" => to.allow = on.and_then(access::networks),
            "deny" => access::deny(inherit(node, &mut to.deny)?, &mut to.deny),
            "basic_auth" => {
                to.basic_auth = access::basic_auth(inherit(node, &mut to.basic_auth)?, to.basic_auth.as_deref())
            }
            "forward_auth" => {
                to.forward_auth = access::forward_auth(
                    inherit(node, &mut to.forward_auth)?,
                    to.forward_auth.as_deref(),
                    &mut self.upstreams,
                );
            }
            "rate_limit" => {
                inherit(node, burst);
                to.rate_limit =
                    access::rate_limit(inherit(node, &mut to.rate_limit)?, to.rate_limit.as_deref(), burst, position);
            }
            "concurrency_limit" => {
                let node = inherit(node, &mut to.concurrency_limit)?;
                to.concurrency_limit = access::concurrency_limit(node, to.concurrency_limit.as_deref(), position);
            }
            "max_rate_after" => to.max_rate_after = on.and_then(Node::size).unwrap_or(0),
            "max_rate" => to.max_rate = on.and_then(Node::byte_rate),
            "access_log" => site_logs::read(node, &mut to.access_log, &mut waiting.access, &mut self.log_targets),
            "log_format" => to.log_format = log::format(node)?,
            "error_log" => site_logs::read(node, &mut to.error_log, &mut waiting.error, &mut self.log_targets),
            other => unreachable!("`{other}` is listed as a setting"),
        }
        Some(())
    }

    fn accel_redirect(
        &mut self,
        node: Node,
        inherited: Option<&AccelRedirect>,
        groups: usize,
    ) -> Option<AccelRedirect> {
        let fields = node.fields(&keys::ACCEL_REDIRECT);
        let prefix = |node: Node| Some(node.normal_path()?.trim_end_matches('/').to_owned());
        let prefix = fields.merge("prefix", inherited.map(|old| old.prefix.clone()), prefix);
        let root = fields.merge("root", inherited.map(|old| old.root.clone()), |node| self.fixed_dir(node));
        // A table that gives both keys describes a directory of its own, and so inherits nothing.
        let inherited = inherited.filter(|_| fields.get("prefix").and(fields.get("root")).is_none());
        let root_header = match fields.get("root_header") {
            Some(node) => Some(header_name(node)?),
            None => inherited.and_then(|old| old.root_header.clone()),
        };
        let mut rules = inherited.map(|old| old.headers.clone()).unwrap_or_default();
        if let Some(node) = fields.get("headers") {
            headers::merge(node, &mut rules, groups, &mut self.patterns)?;
        }
        Some(AccelRedirect { prefix: prefix?, root: root?, root_header, headers: rules })
    }
}

fn header_name(node: Node) -> Option<String> {
    let name = node.line()?;
    if is_token(name) { Some(name.into()) } else { node.expected("the name of a header", "") }
}

/// The responses to HEAD and CONNECT have no ordinary body, so they cannot answer another method.
fn request_method(node: Node) -> Option<String> {
    let method = node.line()?.to_ascii_uppercase();
    if !is_token(&method) || matches!(&*method, "HEAD" | "CONNECT") {
        return node.expected("a method other than HEAD and CONNECT", r#"write such as "GET""#);
    }
    Some(method)
}

fn built_in(node: Node, log: &Log, access_log: Option<usize>) -> Settings {
    let (settings, timeouts) = (TableReader::empty(node, &keys::SETTINGS), TableReader::empty(node, &keys::TIMEOUTS));
    let flag = |key| settings.read(key, Node::flag);
    let timeout = |key| timeouts.read(key, Node::positive_duration);
    Settings {
        request_headers: Vec::new(),
        response_headers: Vec::new(),
        max_body: Some(settings.read("max_body", max_body)),
        timeouts: Timeouts {
            body: timeout("body"),
            send: timeout("send"),
            connect: timeout("connect"),
            upstream: timeout("upstream"),
            tunnel: timeout("tunnel"),
        },
        buffer_request: flag("buffer_request"),
        buffer_response: None,
        request_method: None,
        pass_request_headers: flag("pass_request_headers"),
        pass_request_body: flag("pass_request_body"),
        php_root: None,
        rewrite_location: flag("rewrite_location").then(Vec::new),
        rewrite_cookie: CookieRewrite::default(),
        intercept_errors: Vec::new(),
        cache: None,
        compress: flag("compress"),
        precompressed: flag("precompressed"),
        index: settings.read("index", index),
        listing: flag("listing"),
        dotfiles: flag("dotfiles"),
        hide: Hide { php_source: true, patterns: Vec::new() },
        symlinks: settings.read("symlinks", symlinks),
        cache_control: None,
        mime_types: HashMap::default(),
        error_pages: Vec::new(),
        accel_redirect: Vec::new(),
        allow: None,
        deny: Vec::new(),
        basic_auth: None,
        forward_auth: None,
        rate_limit: None,
        concurrency_limit: None,
        max_rate: None,
        max_rate_after: 0,
        access_log,
        log_format: Arc::clone(&log.format),
        error_log: Some(log.error),
    }
}

fn max_body(node: Node) -> Option<u64> {
    let size = node.size()?;
    if size == 0 {
        node.warn("a `max_body` of 0 refuses every request that has a body", "for no limit, write `false`");
    }
    Some(size)
}

fn timeouts(fields: TableReader, to: &mut Timeouts) {
    let Timeouts { body, send, connect, upstream, tunnel } = to;
    for (key, slot) in
        [("body", body), ("send", send), ("connect", connect), ("upstream", upstream), ("tunnel", tunnel)]
    {
        *slot = fields.get(key).and_then(Node::positive_duration).unwrap_or(*slot);
    }
}

fn index(node: Node) -> Option<Vec<String>> {
    node.list(|item| match item.non_empty_line()? {
        name if name.contains('/') || matches!(name, "." | "..") => {
            item.expected("a file name with no directory", "`fallback` names one file for all that is missing")
        }
        name => {
            if name.contains(' ') {
                item.warn("this is one file name", r#"for several, write a list: ["index.html", "index.htm"]"#);
            }
            Some(name.into())
        }
    })
}

fn symlinks(node: Node) -> Option<Symlinks> {
    node.choice(&[("follow", Symlinks::Follow), ("inside", Symlinks::Inside)])
}
