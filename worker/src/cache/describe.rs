//! Says whether and why a request would be cached, for `turnpike explain`.

use conf::Route;

use super::{
    key,
    policy::{self, Demands, Sender},
};
use crate::{
    message::{Request, Uncached},
    upstream,
};

/// Returns the lines for a request that `route` passes to its app.
pub fn describe(route: &Route, request: &Request) -> Vec<String> {
    let invalidates = request.site.is_some_and(|site| site.has_cache) && !request.method.is_safe();
    let invalidation = invalidates.then(|| "a 2xx or 3xx from the app purges the URL".to_owned());
    let bypass = |reason: Uncached| [format!("not cached: {}", reason.text())].into_iter().chain(invalidation.clone());
    let Some(rules) = &route.cache else {
        return ["not cached: the route has cache = false".into()].into_iter().chain(invalidation).collect();
    };
    let sender = match Demands::of(request, rules) {
        Err(reason) => return bypass(reason).collect(),
        Ok(_) if upstream::logs_in_connection(request) => return bypass(Uncached::ConnectionLogin).collect(),
        Ok(_) if !policy::can_fill(&request.fields) => return bypass(Uncached::Unkeyed).collect(),
        Ok(demands) => demands.sender,
    };
    let verdict = match (sender, rules.settings.lifetime) {
        (Sender::Anonymous, None) => "cached for as long as the app's headers allow".into(),
        (Sender::Anonymous, Some(lifetime)) => {
            format!("cached for as long as the app's headers allow, or for {lifetime:?} if they state no lifetime")
        }
        (Sender::Personal, _) => {
            "cached only if the app states a lifetime, since the request has a cookie or a token".into()
        }
        (Sender::Authorized, _) => {
            "cached only if the app states a lifetime and says public, since the request has Authorization".into()
        }
    };
    let mut key = Vec::new();
    key::write(&mut key, rules, request);
    let key = String::from_utf8_lossy(&key[rules.id.len() + 1..]).replace('\n', " ");
    let key = key.trim_end();
    vec![verdict, "never if the response is private, no-store or sets a cookie".into(), format!("key {key}")]
}
