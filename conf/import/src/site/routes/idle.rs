//! Removes the keys that have no effect on a rule's requests, or only restate a default.

use crate::{
    condition::Condition,
    findings::Notes,
    pattern::Pattern,
    route::Rule,
    table::{Item, Table},
    value::Value,
};

pub(super) fn drop_keys(rule: &mut Rule, notes: &Notes) {
    if !rule.route.has_app() && !rule.route.keys.has("try_next") {
        rule.route.keys.remove("max_body");
    }
    if rule.route.refusal().is_some() {
        rule.route.keys.0.retain(|key, item| key.0 != "response_headers" || !skips_errors(item));
    }
    let keys = &mut rule.route.keys;
    if let Some(Item::Template(target)) = keys.get("rewrite")
        && let Some(path) = target.constant().filter(|path| !path.contains(['?', '%']))
        && !keys.has("php")
        && rule.facts.implies(&[Condition::path(Pattern::exact(path))])
    {
        keys.remove("rewrite");
    }
    // A config that spells out nginx's default gets what one that leaves it out does.
    let connect = ("timeouts", "connect".to_owned());
    if keys.0.get(&connect) == Some(&"1m".into()) {
        keys.0.remove(&connect);
    }
    if keys.has_app() && !keys.0.contains_key(&connect) {
        notes.add("Connecting to an app may take 5 s (nginx: 60 s). `timeouts.connect` changes that.");
    }
    drop_index(rule);
}

/// Whether a value of `response_headers` leaves out the responses with an error status.
pub fn skips_errors(header: &Item) -> bool {
    let adds_nothing =
        |rule: &Item| rule.field("add").or(rule.field("default")).is_some_and(|it| it.items().is_empty());
    header.items().iter().all(|rule| rule.field("errors") == Some(&false.into()) || adds_nothing(rule))
}

fn drop_index(rule: &mut Rule) {
    let keys = &mut rule.route.keys;
    let Some(is_off) = keys.get("index").map(|names| *names == false.into()) else { return };
    // A name with an extension is taken to be no directory's.
    let may_be_directory = !is_off && (keys.has("rewrite") || keys.has("try_files"))
        || rule.facts.allows(&[Condition::path(Pattern::builtin(r"/[^./]*$"))]);
    if !may_be_directory {
        keys.remove("index");
    }
    let tries_only_path = keys.get("try_files") == Some(&Item::List(vec![Value::path().into()]));
    if is_off && tries_only_path && !(may_be_directory && keys.has("php")) {
        keys.remove("try_files");
    }
}

/// Whether each of a rule's requests names a script, so that the settings for files do not matter to it.
pub(super) fn runs_only_scripts(rule: &Rule) -> bool {
    rule.route.keys.has("php")
        && match rule.route.keys.get("rewrite") {
            Some(Item::Template(target)) => target.split_query().0.leading_text().split('/').any(is_script),
            _ => rule.facts.implies(&[Condition::path(Pattern::builtin(r"\.php(/|$)"))]),
        }
}

fn is_script(name: &str) -> bool {
    name.ends_with(".php")
}

/// Removes `front_controller = false` from a finished route where `try_next` takes its place, or where the only script
/// that the route can miss is the default front controller itself.
pub(super) fn drop_front_controller(keys: &mut Table) {
    let is_default = |item: &Item| matches!(item, Item::Text(path) if path.split('?').next() == Some("/index.php"));
    let script = keys.get("rewrite").or(keys.get("path")).or(keys.get("prefix"));
    let names_default = script.is_some_and(is_default) && !keys.has("strip_prefix") && !keys.has("entry_points");
    if keys.get("front_controller") == Some(&false.into()) && (keys.has("try_next") || names_default) {
        keys.remove("front_controller");
    }
}
