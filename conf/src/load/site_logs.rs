//! `access_log` and `error_log`, whose paths may have `{site}` in them to give each site a file of its own.

use std::sync::Arc;

use super::{
    inherit::Layer,
    log::{self, LogTargets},
};
use crate::{
    model::LogTarget,
    read::{Context, Node},
    source::Origin,
};

pub(super) const PLACEHOLDER: &str = "{site}";

/// The paths that still wait for a site's name.
#[derive(Clone, Default)]
pub(super) struct SiteLogs {
    pub access: Option<PathTemplate>,
    pub error: Option<PathTemplate>,
}

/// A path with `{site}` in it, as the config spells it.
#[derive(Clone)]
pub(super) struct PathTemplate(String, Origin);

/// Reads one of the two settings into `index`, or into `waiting` if it has `{site}`. In `[defaults]`, the inherited log
/// then remains for the requests that match no site.
pub(super) fn read(
    node: Node,
    index: &mut Option<usize>,
    waiting: &mut Option<PathTemplate>,
    targets: &mut LogTargets,
) {
    *waiting = None;
    match node.unless_false().and_then(log::site_target).zip(node.scalar()) {
        Some(((LogTarget::File(_), origin), text)) if text.contains(PLACEHOLDER) => {
            *waiting = Some(PathTemplate(text.into(), origin));
        }
        target => *index = target.map(|(target, _)| targets.index(target)),
    }
}

/// Gives the waiting paths of `layer` the name of its site. A name has a slash only if it is that of a unix socket.
pub(super) fn fill_in(layer: &mut Layer, site: &str, context: &Context, targets: &mut LogTargets) {
    let mut index = |PathTemplate(text, origin)| {
        let path = context.resolve(&text.replace(PLACEHOLDER, &site.replace('/', "_"))).ok()?;
        context.add_private_file(&path);
        Some(targets.index((LogTarget::File(path), origin)))
    };
    if let Some(path) = layer.site_logs.access.take() {
        Arc::make_mut(&mut layer.settings).access_log = index(path);
    }
    if let Some(path) = layer.site_logs.error.take() {
        Arc::make_mut(&mut layer.settings).error_log = index(path);
    }
}
