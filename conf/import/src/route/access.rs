//! nginx's access phase: `allow`, `deny`, `auth_basic`, `auth_request` and `satisfy`.

use super::{
    AddressRules, Route, Translator,
    error_pages::{line_for, new_status},
    limits,
};
use crate::{
    condition::{Condition, Test},
    findings::Problem,
    nginx::Scope,
    syntax::Directive,
    table::{Item, Table},
    trace::{Ending, Trace},
};

/// Runs the access phase of the request's location. Returns `Ending::Content` unless it refuses every client.
pub(super) fn admit(trace: &mut Trace) -> Ending {
    let scope = trace.request.scope.clone();
    let rules = AddressRules::of(&scope).unwrap_or_default();
    if !needs_any(&scope) && (rules.refuses_all() || jumps_on_refusal(trace, &scope) && is_refused(trace, &rules)) {
        return Ending::status(403);
    }
    trace.request.passed.push(scope);
    trace.request.is_admitted = true;
    Ending::Content
}

/// Whether the clients that `allow` and `deny` refuse have a branch of their own, and so never come to this route.
pub(super) fn has_forked(trace: &Trace) -> bool {
    let guarded = |scope: &&Scope| scope.nearest(&["allow", "deny"]).is_some() && !needs_any(scope);
    trace.request.passed.iter().filter(guarded).all(|scope| jumps_on_refusal(trace, scope))
}

/// Whether `error_page` turns 403 into another response, which a guard cannot send.
fn jumps_on_refusal(trace: &Trace, scope: &Scope) -> bool {
    let is_jump = |line: &Directive| new_status(line).is_some() || line.arg(line.args.len() - 1).contains("://");
    !trace.request.has_failed && line_for(scope, 403).is_some_and(is_jump)
}

fn is_refused(trace: &mut Trace, rules: &AddressRules) -> bool {
    rules.refused().is_some_and(|condition| trace.meets(condition))
}

/// Whether a login is an alternative to the address rules.
fn needs_any(scope: &Scope) -> bool {
    let has_login =
        scope.unless_off("auth_basic").and(scope.get("auth_basic_user_file")).or(scope.unless_off("auth_request"));
    has_login.is_some() && scope.get("satisfy").is_some_and(|line| line.arg(0) == "any")
}

impl<'a> Translator<'a, '_> {
    /// Sets the guards of all locations whose access phase the request has gone through.
    pub(super) fn add_guards(&self, trace: &mut Trace<'a, '_>, route: &mut Route) {
        let (mut addresses, keys) = (AddressRules::default(), &mut route.keys);
        for scope in trace.request.passed.clone() {
            let own = AddressRules::of(&scope).unwrap_or_else(|problem| {
                trace.report(problem);
                AddressRules::default()
            });
            limits::add(trace, keys, &scope);
            if own.admits_all() && scope.own("allow").len() == 1 {
                keys.set("allow", false);
            }
            if !needs_any(&scope) {
                addresses = addresses.and(own);
            } else if own.admits_all() || is_admitted(trace, &own) {
                continue;
            } else if let (Some(line), Some(_)) = (scope.unless_off("auth_request"), scope.unless_off("auth_basic")) {
                trace.report(Problem::guard(line, "a client must pass both `basic_auth` and `forward_auth`; keep one"));
            }
            let logins =
                [("basic_auth", basic_auth(trace, &scope)), ("forward_auth", self.forward_auth(trace, &scope))];
            for (name, login) in logins {
                login.inspect(|login| set_login(trace, keys, name, login, &scope));
            }
        }
        addresses.write(keys);
    }
}

fn is_admitted(trace: &mut Trace, rules: &AddressRules) -> bool {
    let networks = rules.admitted();
    !networks.is_empty() && trace.meets(Condition::new(Test::Client(networks)))
}

fn set_login(trace: &mut Trace, keys: &mut Table, name: &'static str, login: &Item, scope: &Scope) {
    if keys.get(name).is_some_and(|earlier| earlier != login) {
        trace.report(Problem::guard(
            scope.block(),
            format!("requests come here after another login, and a route has one `{name}`"),
        ));
    }
    keys.set(name, login.clone());
}

fn basic_auth(trace: &mut Trace, scope: &Scope) -> Option<Item> {
    let (realm_line, file_line) = (scope.get("auth_basic")?, scope.get("auth_basic_user_file")?);
    let (realm, file) = (trace.expand(realm_line.arg(0)), trace.expand(file_line.arg(0)));
    let Some((realm, file)) = realm.constant().zip(file.constant()) else {
        trace.report(Problem::guard(realm_line, "`basic_auth` takes a fixed realm and file"));
        return None;
    };
    let is_plain = |each: char| !each.is_control() && each != '"' && each != '\\';
    let shown = (!realm.is_empty() && realm != "Restricted").then(|| realm.replace(|each| !is_plain(each), " ").into());
    (realm != "off").then(|| Item::inline([("realm", shown), ("file", Some(trace.server.config_path(file).into()))]))
}
