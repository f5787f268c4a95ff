//! Turns `server` blocks into sites. One block gives several if it treats its hosts or listeners differently.

use foldhash::HashSet;

use super::{Context, Section, Site, comments, hosts, listeners::Addresses, routes, tls};
use crate::{
    findings::Problem,
    nginx::{Listen, Scope},
    route::{Route, Translator},
    syntax::Error,
    trace::{Connection, Server},
};

/// The most locations in one server. For regexes with no literal start, the work grows with the square of their number.
const MAX_LOCATIONS: usize = 5000;

/// Requests that reach a server on one listener, for one of its hosts or else because it is the default.
struct Arrival<'a> {
    listen: Listen<'a>,
    host: Option<String>,
    /// An index into the server's distinct lists of routes.
    routes: Option<usize>,
}

impl Arrival<'_> {
    fn connection(&self) -> Connection {
        let host = self.host.clone().filter(|host| !host.contains('*'));
        Connection { is_tls: self.listen.is_tls, port: self.listen.port, host }
    }
}

/// Returns one site for each listener of each server. The problems of servers that give none go into `left_out`.
pub(super) fn sites<'a>(
    context: &Context<'a>,
    servers: &[Scope<'a>],
    left_out: &mut Vec<Problem>,
) -> Result<Vec<Site>, Error> {
    let addresses = Addresses::of(servers)?;
    // Of two servers with one name on one address, nginx uses the first.
    let (mut sites, mut taken) = (Vec::new(), HashSet::default());
    for (index, scope) in servers.iter().enumerate() {
        let block = scope.block();
        if block.descendants().iter().filter(|inner| inner.name == "location").count() > MAX_LOCATIONS {
            return Err(block.position.error(format!("a server may have {MAX_LOCATIONS} locations at most")));
        }
        let server = Server::new(scope.clone(), addresses.of_server(index), context.notes, context.dir);
        let mut own = Section { comments: comments(block), ..Section::default() };
        let names = hosts::of(scope, &mut own.problems);
        own.problems.extend(server.listens.iter().filter_map(Listen::problem));
        let mut arrivals = Vec::new();
        for listen in server.listens.iter().filter(|listen| !listen.is_tls || !scope.is_on("ssl_reject_handshake")) {
            let hosts =
                names.iter().filter(|&name| taken.insert((listen.address.clone(), name.clone()))).cloned().map(Some);
            let hosts = hosts.chain((addresses.default_server(listen) == Some(index)).then_some(None));
            arrivals.extend(hosts.map(|host| Arrival { listen: listen.clone(), host, routes: None }));
        }
        let lists = trace_all(context, &server, &mut arrivals);
        let first = sites.len();
        for (number, routes) in lists.iter().enumerate() {
            let arrivals: Vec<_> = arrivals.iter().filter(|arrival| arrival.routes == Some(number)).collect();
            for listen in
                server.listens.iter().filter(|listen| arrivals.iter().any(|it| it.listen.address == listen.address))
            {
                let here = arrivals.iter().filter(|arrival| arrival.listen.address == listen.address);
                let mut site = Site {
                    own: own.clone(),
                    routes: routes.clone(),
                    hosts: here.clone().filter_map(|arrival| arrival.host.clone()).collect(),
                    is_default: here.clone().any(|arrival| arrival.host.is_none()),
                    listeners: vec![addresses.listener(listen)],
                    ..Site::default()
                };
                if listen.is_tls {
                    let certificate_of = if scope.get("ssl_certificate").is_some() {
                        Some(index)
                    } else {
                        addresses.default_server(listen)
                    };
                    tls::add(&server, &servers[certificate_of.unwrap_or(index)], &mut site);
                }
                sites.push(site);
            }
        }
        if sites.len() == first {
            context.notes.add_at(block, "this server is left out, since no request would reach it");
            left_out.extend(own.problems);
        }
    }
    Ok(sites)
}

/// Traces the server once for each group of arrivals that it treats alike, and returns the distinct results.
fn trace_all<'a>(context: &Context<'a>, server: &Server<'a>, arrivals: &mut Vec<Arrival<'a>>) -> Vec<Vec<Section>> {
    let mut lists = Vec::<Vec<Section>>::new();
    while let Some(next) = arrivals.iter().position(|arrival| arrival.routes.is_none()) {
        server.connect(&arrivals[next].connection());
        let rules = Translator::new(server, &context.upstreams).rules();
        let routes = if server.is_exhausted() { too_many_cases(server) } else { routes::of(server, rules) };
        let is_same = |known: &Vec<Section>| known.iter().map(|it| &it.keys).eq(routes.iter().map(|it| &it.keys));
        let number = lists.iter().position(is_same).unwrap_or(lists.len());
        let alike = arrivals.iter_mut().filter(|arrival| server.would_treat_alike(&arrival.connection()));
        alike.for_each(|arrival| _ = arrival.routes.get_or_insert(number));
        if number == lists.len() {
            lists.push(routes);
        }
    }
    // A server that takes its hosts apart with regexes cannot do so for unknown ones, which need not hold up the rest.
    let has_problems =
        |arrival: &Arrival| arrival.routes.is_some_and(|it| lists[it].iter().any(|it| !it.problems.is_empty()));
    let mut named = arrivals.iter().filter(|arrival| arrival.host.is_some()).peekable();
    if named.peek().is_some() && !named.any(has_problems) && arrivals.iter().any(has_problems) {
        arrivals.retain(|arrival| !has_problems(arrival));
        server.notes.add_at(server.scope.block(), "requests for unknown hosts get 421, and do not reach this server");
    }
    lists
}

fn too_many_cases(server: &Server) -> Vec<Section> {
    let advice = "its `if` and `map` lines combine into too many cases; write its routes by hand";
    vec![Route::untranslated(vec![Problem::guard(server.scope.block(), advice)]).into()]
}
