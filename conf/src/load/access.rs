//! Loads the access rules: `allow`, `deny`, `basic_auth`, `forward_auth`, `rate_limit` and `concurrency_limit`.

use std::{collections::BTreeSet, sync::Arc};

use super::{action, inherit::LayerScope, upstream_table::UpstreamTable};
use crate::{
    keys,
    model::{
        BasicAuth, ConcurrencyLimit, ForwardAuth, ListKind, Networks, Placeholder, RateLimit, Settings, Template,
        TemplatePart,
    },
    read::{Endpoint, MAX_DURATION, Node, TableReader, TemplateUse},
};

/// Reads an `allow` or `deny` list, whose entries are networks and `{ file = … }` tables.
pub(super) fn networks(node: Node) -> Option<Arc<Networks>> {
    let kind = if node.key == "deny" { ListKind::Deny } else { ListKind::Allow };
    let (mut listed, mut files) = (Vec::new(), Vec::new());
    node.list(|entry| {
        if entry.is_table() {
            let file = entry.fields(&keys::NETWORK_FILE).require("file")?.file()?;
            files.push(node.context.watched.borrow_mut().network_file(file, kind));
        } else {
            listed.push(entry.network()?);
        }
        Some(())
    })?;
    Some(Arc::new(Networks::new(listed, files)))
}

/// Appends a `deny` list to the inherited `lists`.
pub(super) fn deny(node: Node, lists: &mut Vec<Arc<Networks>>) {
    match networks(node) {
        Some(list) if !list.is_empty() => lists.push(list),
        Some(_) if !lists.is_empty() => {
            node.warn("`deny` lists add up, so the inherited ones still hold", "to lift them, write `deny = false`");
        }
        _ => {}
    }
}

pub(super) fn basic_auth(node: Node, inherited: Option<&BasicAuth>) -> Option<Arc<BasicAuth>> {
    let fields = node.fields(&keys::BASIC_AUTH);
    let realm = match inherited.filter(|_| fields.get("realm").is_none()) {
        Some(old) => &old.realm,
        None => fields.read("realm", Node::line),
    };
    let file = fields.merge("file", inherited.map(|old| old.file.clone()), Node::file)?;
    Some(Arc::new(BasicAuth { realm: realm.into(), file }))
}

pub(super) fn forward_auth(
    node: Node,
    inherited: Option<&ForwardAuth>,
    upstreams: &mut UpstreamTable,
) -> Option<Arc<ForwardAuth>> {
    let fields = node.fields(&keys::FORWARD_AUTH);
    let copy_headers = match fields.get("copy_headers") {
        Some(names) => names.list(|name| name.settable_header_name(name.text()?)),
        None => Some(inherited.map(|old| old.copy_headers.clone()).unwrap_or_default()),
    };
    let sign_in = match fields.get("sign_in") {
        Some(node) => node.unless_false().and_then(|node| action::location(node, 0)),
        None => inherited.and_then(|old| old.sign_in.clone()),
    };
    let old_url = inherited.map(|old| (old.upstream, old.authority.clone(), old.target.clone()));
    let (upstream, authority, target) = fields.merge("url", old_url, |node| {
        let url = node.check(Endpoint::parse(node.line()?, node.context))?;
        let slash = if url.target.starts_with('/') { "" } else { "/" };
        let target = node.request_target(&format!("{slash}{}", url.target))?;
        Some((upstreams.for_url(node, &url)?, url.authority.into(), target))
    })?;
    Some(Arc::new(ForwardAuth { upstream, authority, target, copy_headers: copy_headers?, sign_in }))
}

/// Collects all `copy_headers` in these settings, except `Authorization` and `Cookie`, which clients must be able to
/// send.
pub(super) fn identity_headers<'a>(settings: impl Iterator<Item = &'a Arc<Settings>>) -> Vec<String> {
    let names = settings.filter_map(|settings| settings.forward_auth.as_ref()).flat_map(|auth| &auth.copy_headers);
    let names: BTreeSet<_> = names.map(|name| name.to_ascii_lowercase()).collect();
    names.into_iter().filter(|name| name != "authorization" && name != "cookie").collect()
}

/// Reads `rate_limit`. `burst` holds the inherited explicit burst, and is updated if this table sets one.
pub(super) fn rate_limit(
    node: Node,
    inherited: Option<&RateLimit>,
    burst: &mut Option<u32>,
    position: LayerScope,
) -> Option<Arc<RateLimit>> {
    let fields = node.fields(&keys::RATE_LIMIT);
    *burst = fields.get("burst").and_then(|node| node.integer(1..=1_000_000)).or(*burst);
    let key = limit_key(fields, inherited.map(|old| &old.key), position);
    let (interval, count) = fields.merge("rate", inherited.map(|old| (old.interval, old.burst)), Node::rate)?;
    let burst = burst.unwrap_or(count);
    if interval * burst > MAX_DURATION {
        return node.reject(format!("at this rate a `burst` of {burst} takes more than 365 days to come back"), "");
    }
    Some(Arc::new(RateLimit { id: (position.id)(), interval, burst, key }))
}

pub(super) fn concurrency_limit(
    node: Node,
    inherited: Option<&ConcurrencyLimit>,
    position: LayerScope,
) -> Option<Arc<ConcurrencyLimit>> {
    let fields = node.fields(&keys::CONCURRENCY_LIMIT);
    let key = limit_key(fields, inherited.map(|old| &old.key), position);
    let max = fields.merge("max", inherited.map(|old| old.max), |node| node.integer(1..=1_000_000))?;
    Some(Arc::new(ConcurrencyLimit { id: (position.id)(), max, key }))
}

/// Reads the `key` of `rate_limit` or `concurrency_limit`.
fn limit_key(limit: TableReader, inherited: Option<&Template>, position: LayerScope) -> Template {
    let key = match inherited.filter(|_| limit.get("key").is_none()) {
        Some(old) => old.clone(),
        None => limit.read("key", |node| node.template(TemplateUse::Value, position.groups)),
    };
    if let Some(node) = limit.get("key").filter(|_| key.parts.contains(&TemplatePart::Request(Placeholder::User))) {
        node.error(
            format!("`{}` counts before `basic_auth` has found the user", limit.node.key),
            "count by `{client_ip}`, which also slows down guessing",
        );
    }
    key
}
