//! A response header whose value an `if` or a `map` decides. It becomes a list of rules with `when`, since a fork in the
//! trace would copy each route once for each value.

use super::Route;
use crate::{
    condition::{Condition, Facts, Test},
    matchers::Matchers,
    syntax::Directive,
    table::{Item, Table},
    trace::Trace,
    value::Part,
};

/// The fields of a rule in `response_headers`, apart from `when`. No fields stand for leaving the header alone.
type Fields = Vec<(String, Item)>;

/// Returns the rules for the header that `add` sets on a route with the action of `route`. Returns `None` if there is
/// only one, or if `when` cannot tell their requests apart.
pub(super) fn rules<'a>(
    trace: &Trace<'a, '_>,
    route: &Route,
    line: &Directive,
    add: impl Fn(&mut Trace<'a, '_>, &mut Route),
) -> Option<Item> {
    let action = route.keys.only(&["root", "proxy", "php", "fastcgi", "uwsgi"]);
    let branches = trace.cases(|inner| {
        let mut route = Route { keys: action.clone(), problems: Vec::new() };
        add(inner, &mut route);
        fields(&route.keys).filter(|_| inner.request.problems == trace.request.problems)
    })?;
    // Rules that cannot apply here are still worth having if other locations share them, as the site then has them once.
    let is_settled = || branches.iter().rev().skip(1).all(|it| !trace.facts().allows(&it.conditions));
    if branches.len() < 2 || is_settled() && is_local(trace, line) {
        return None;
    }
    let cases: Option<Vec<_>> = branches.into_iter().map(|branch| Some((branch.conditions, branch.result?))).collect();
    let mut cases = cases?;
    let default = cases.pop()?.1;
    while cases.pop_if(|case| case.1 == default).is_some() {}
    match &cases[..] {
        [] => None,
        [(only, none)] if none.is_empty() && only.len() == 1 => write(vec![(vec![only[0].is(false)], default)], none),
        _ => write(cases, &default),
    }
}

/// Whether a line stands in the request's location, and nowhere else in the server.
fn is_local(trace: &Trace, line: &Directive) -> bool {
    let copies = |block: &Directive| block.descendants().iter().filter(|other| other.args == line.args).count();
    let own = trace.request.scope.location().map_or(0, copies);
    own > 0 && own == copies(trace.server.scope.block())
}

/// Returns the rule that a route has for its only header, unless it needs the route's groups or the response's type.
fn fields(keys: &Table) -> Option<Fields> {
    let fields = match keys.0.iter().find(|(key, _)| matches!(key.0, "response_headers" | "cache_control")) {
        None => Vec::new(),
        Some((("cache_control", _), value)) => vec![("set".into(), value.clone()), ("errors".into(), false.into())],
        Some((_, Item::Inline(fields))) => fields.clone(),
        Some((_, values)) => vec![("set".into(), values.clone())],
    };
    let needs_group = |part: &Part| matches!(part, Part::Group(..)) || matches!(part, Part::Tail(it) if !it.is_empty());
    let is_plain = |item: &Item| match item {
        Item::Template(value) => !value.parts().iter().any(needs_group),
        other => !matches!(other, Item::Inline(_)),
    };
    fields.iter().all(|(name, item)| name != "types" && item.items().iter().all(is_plain)).then_some(fields)
}

fn write(cases: Vec<(Vec<Condition>, Fields)>, default: &Fields) -> Option<Item> {
    let (mut rules, mut remaining) = (Vec::<(Table, Fields)>::new(), Facts::new());
    for (conditions, fields) in cases {
        if conditions.iter().any(|condition| matches!(condition.test, Test::RequestedFile { .. })) {
            return None;
        }
        let when = Matchers::new(&remaining, false).choose(&conditions, None, None).filter(|it| !it.0.is_empty())?;
        remaining = remaining.without(&conditions);
        if !rules.last_mut().is_some_and(|last| last.1 == fields && join(&mut last.0, &when)) {
            rules.push((when, fields));
        }
    }
    // A header that may have only one line takes no `add`.
    let adds = rules.iter().flat_map(|rule| &rule.1).chain(default).any(|field| field.0 == "add");
    let nothing = vec![(if adds { "add" } else { "default" }.to_owned(), Item::List(Vec::new()))];
    let rule = |(when, fields): (Table, Fields)| {
        let fields = if fields.is_empty() { nothing.clone() } else { fields };
        Item::Inline([("when".into(), when.to_item())].into_iter().chain(fields).collect())
    };
    Some(Item::list(rules.into_iter().map(rule).chain((!default.is_empty()).then(|| Item::Inline(default.clone())))))
}

/// Adds the list of one `when` to that of another, if both have the same single matcher.
fn join(earlier: &mut Table, later: &Table) -> bool {
    let is_single = earlier.0.len() == 1 && earlier.0.keys().eq(later.0.keys());
    let Some(((key, own), other)) = earlier.0.iter_mut().zip(later.0.values()).next() else { return false };
    let takes_list =
        !matches!(key.0, "not" | "not_client" | "exists") && own.field("all").or(other.field("all")).is_none();
    if is_single && takes_list {
        *own = Item::List([own.items(), other.items()].concat());
    }
    is_single && takes_list
}
