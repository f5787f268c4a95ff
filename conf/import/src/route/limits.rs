//! `limit_req` and `limit_conn`.

use crate::{
    findings::Problem,
    nginx::Scope,
    syntax::Directive,
    table::{Item, Table},
    trace::Trace,
    value::{Part, Value},
};

/// Adds the limits of a location. nginx applies those of the first location that has any.
pub fn add(trace: &mut Trace, keys: &mut Table, scope: &Scope) {
    for (directive, key) in [("limit_req", "rate_limit"), ("limit_conn", "concurrency_limit")] {
        if keys.has(key) || scope.is_on(&format!("{directive}_dry_run")) {
            continue;
        }
        for line in scope.all(directive) {
            match limit(trace, scope, line) {
                Ok(None) => {}
                Ok(Some(_)) if keys.has(key) => {
                    trace.report(Problem::guard(line, format!("a route has one `{key}`; keep one")))
                }
                Ok(Some(limit)) => keys.set(key, limit),
                Err(advice) => trace.report(Problem::guard(line, advice)),
            }
        }
    }
}

/// Returns `None` if the zone's key is empty, so that nginx does not count the request.
fn limit(trace: &mut Trace, scope: &Scope, line: &Directive) -> Result<Option<Item>, &'static str> {
    let name = line.option("zone").unwrap_or(line.arg(0));
    let is_named = |zone: &&&Directive| zone.option("zone").is_some_and(|own| own.split(':').next() == Some(name));
    let zone = scope.all(&format!("{}_zone", line.name)).iter().find(is_named);
    let zone = zone.ok_or("this zone is not defined here; import the whole config, or set the limit by hand")?;
    let key = trace.expand(zone.arg(0));
    if key.unknown().is_some() || key.parts().contains(&Part::Placeholder("user")) {
        return Err("Turnpike has no placeholder for the zone's key; choose another `key`");
    }
    if key.is_empty() {
        return Ok(None);
    }
    let key = (key != Value::from(Part::Placeholder("client_ip"))).then(|| key.into());
    let number = |text: &str| text.parse::<u64>().ok().filter(|number| (1..1_000_000).contains(number));
    if line.name == "limit_conn" {
        let max = number(line.arg(1)).ok_or("this is not a number of connections")?;
        trace.server.notes.add("A request over `concurrency_limit` gets 429.");
        return Ok(Some(Item::inline([("max", Some(max.into())), ("key", key)])));
    }
    let rate = zone.option("rate").and_then(|rate| rate.split_once("r/"));
    let (count, unit) = rate
        .filter(|(count, unit)| number(count).is_some() && ["s", "m"].contains(unit))
        .ok_or("the zone has no valid rate")?;
    // nginx's burst counts the requests beyond the first.
    let burst = line.option("burst").and_then(number).unwrap_or(0).min(500_000) + 1;
    trace.server.notes.add(
        "A request over `rate_limit` gets 429, and none is delayed. Routes share a count only if they inherit one limit.",
    );
    Ok(Some(Item::inline([
        ("rate", Some(format!("{count}/{unit}").into())),
        ("burst", Some(burst.into())),
        ("key", key),
    ])))
}
