//! A route, which joins matchers to an action and its settings.

use std::sync::Arc;

use super::{Action, Matcher, RouteCache, Settings, Template};
use crate::source::Origin;

/// One `[[site.route]]`: the conditions on a request, and the action for requests that meet them.
#[derive(Debug)]
pub struct Route {
    /// The conditions, which must all match. The cheapest come first.
    pub matchers: Vec<Matcher>,
    /// The change to the path before the action runs.
    pub rewrite: Option<Rewrite>,
    /// The action that produces the response.
    pub action: Action,
    /// `try_next`: whether a request for which `root` has nothing goes on to the later routes.
    pub tries_next: bool,
    /// The effective settings, merged from `[defaults]`, the site and the route.
    pub settings: Arc<Settings>,
    /// Present if the route has an app whose responses are cached.
    pub cache: Option<Box<RouteCache>>,
    /// Whether the route sets an access rule to `false`.
    pub(crate) lifts_guard: bool,
    /// The position of the `[[site.route]]` line.
    pub origin: Origin,
}

impl Route {
    /// Returns the effective `buffer_response`. It defaults to on for CGI apps, where a slow client would occupy a
    /// process.
    pub fn buffers_response(&self) -> bool {
        self.settings.buffer_response.unwrap_or(matches!(self.action, Action::Php(_) | Action::Cgi(_)))
    }
}

/// A change to the request's path.
#[derive(Debug)]
pub enum Rewrite {
    /// Drops the `prefix` that matched.
    StripPrefix,
    /// Replaces the path, and the query too if the template holds a `?`.
    To(Template),
}
