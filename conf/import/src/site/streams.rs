//! The servers of a `stream` block.

use super::{Context, Section, Site, comments, hosts, listeners::Addresses, placeholders, tls};
use crate::{
    condition::Facts,
    findings::Problem,
    nginx::{Listen, Scope, units},
    route::{AddressRules, add_limits, add_logs, set_time, unsupported},
    syntax::Error,
    table::Item,
    trace::{Connection, Request, Server, Trace, explore},
};

/// Returns the streams. The problems of servers that give none go into `left_out`.
pub(super) fn streams<'a>(
    context: &Context<'a>,
    servers: &[Scope<'a>],
    left_out: &mut Vec<Problem>,
) -> Result<Vec<Site>, Error> {
    let (addresses, mut streams) = (Addresses::of(servers)?, Vec::new());
    for (index, scope) in servers.iter().enumerate() {
        let server = Server::new(scope.clone(), addresses.of_server(index), context.notes, context.dir);
        server.connect(&Connection::default());
        let branches = explore(&server, &Facts::new(), &Request::new(&server), |trace| of_server(context, trace));
        let has_one_course = branches.len() == 1;
        let Some((mut targets, mut problems)) = branches.into_iter().last().map(|it| it.result) else { continue };
        if !has_one_course {
            problems.push(Problem::guard(scope.block(), "a [[stream]] treats all of its clients alike"));
        }
        problems.extend(server.listens.iter().filter_map(Listen::problem));
        let by_name = scope.own("server_name").iter();
        problems.extend(by_name.map(|line| Problem::guard(line, "list these names in the stream's `hosts`")));
        if problems.iter().any(|problem| problem.is_guard) {
            targets.iter_mut().for_each(|stream| stream.own.keys.set("allow", Item::List(Vec::new())));
        }
        if targets.is_empty() {
            left_out.extend(problems.iter().map(|problem| Problem { is_guard: false, ..problem.clone() }));
        }
        let kind = |listen: &Listen| (listen.line.has_arg("udp"), listen.is_tls);
        for (is_udp, is_tls) in [(false, false), (false, true), (true, false)] {
            let listens = server.listens.iter().filter(|listen| kind(listen) == (is_udp, is_tls));
            let listeners: Vec<_> = listens.map(|listen| addresses.listener(listen)).collect();
            for target in targets.iter().filter(|_| !listeners.is_empty()) {
                let mut stream = Site { listeners: listeners.clone(), ..target.clone() };
                stream.own.problems = problems.clone();
                if is_tls {
                    tls::add(&server, scope, &mut stream);
                }
                if is_udp {
                    stream.own.keys.set("udp", true);
                    let responses = scope.get("proxy_responses").and_then(|line| line.arg(0).parse::<u64>().ok());
                    responses.inspect(|&count| stream.own.keys.set("responses", count));
                }
                streams.push(stream);
            }
        }
    }
    Ok(streams)
}

/// Returns one stream without listeners for each upstream of a server.
fn of_server<'a>(context: &Context<'a>, trace: &mut Trace<'a, '_>) -> (Vec<Site>, Vec<Problem>) {
    let scope = trace.request.scope.clone();
    trace.set_server_variables();
    let mut own = Section { comments: comments(scope.block()), ..Section::default() };
    scope.unsupported().filter_map(unsupported).for_each(|problem| trace.report(problem));
    AddressRules::of(&scope).map_or_else(|problem| trace.report(problem), |rules| rules.write(&mut own.keys));
    for (field, name, default) in
        [("connect", "proxy_connect_timeout", 5 * units::SECOND), ("tunnel", "proxy_timeout", 0)]
    {
        set_time(&mut own.keys, "timeouts", field, scope.get(name), default)
            .unwrap_or_else(|problem| trace.report(problem));
    }
    add_limits(trace, &mut own.keys, &scope);
    add_logs(trace, &mut own.keys);
    placeholders::spell(&mut own.keys, "");

    let mut streams = Vec::new();
    let handler = scope.get("proxy_pass").unwrap_or(scope.block());
    for (hosts, target) in targets(trace).unwrap_or_default() {
        let Some(upstream) = context.upstreams.refer(trace, "proxy", "stream", &target) else {
            // The default stream would get this target's hosts.
            trace.report(Problem::guard(handler, format!("`{target}` is no address, and names no upstream")));
            continue;
        };
        let mut stream = Site { own: own.clone(), hosts, is_stream: true, ..Site::default() };
        stream.own.keys.set("proxy", upstream);
        streams.push(stream);
    }
    if streams.is_empty() {
        trace.report(Problem::new(
            handler,
            "a [[stream]] has one upstream, or one for each host; this server is left out",
        ));
    }
    (streams, trace.request.problems.clone())
}

/// Returns each target of `proxy_pass`, with the hosts that a `map` on the TLS server name sends there.
fn targets(trace: &mut Trace) -> Option<Vec<(Vec<String>, String)>> {
    let text = trace.request.scope.get("proxy_pass")?.arg(0);
    let map = trace.table(text.trim_start_matches('$')).filter(|map| map.arg(0) == "$ssl_preread_server_name");
    let Some(map) = map else { return Some(vec![(Vec::new(), trace.expand(text).constant()?.into())]) };
    trace.server.notes.add_at(map, "where streams have `hosts`, a connection that does not start with TLS is closed");
    let mut targets = Vec::<(Vec<String>, String)>::new();
    for entry in map.children().iter().filter(|entry| !entry.args.is_empty()) {
        if entry.name == "default" && entry.arg(0).is_empty() {
            continue;
        }
        let hosts = if entry.name == "default" {
            Vec::new()
        } else {
            hosts::of_name(&entry.name).filter(|it| !it.is_empty())?
        };
        match targets.iter_mut().find(|known| known.1 == entry.arg(0) && !known.0.is_empty() && !hosts.is_empty()) {
            Some(known) => known.0.extend(hosts),
            None => targets.push((hosts, entry.arg(0).into())),
        }
    }
    Some(targets)
}
