//! Turns the end of each trace into a route: its action, its guards and its settings.

mod accel_redirect;
mod access;
mod alias;
mod cache;
mod error_pages;
mod fastcgi;
mod file_settings;
mod files;
mod forward_auth;
mod header_cases;
mod headers;
mod index;
mod jumps;
mod limits;
mod logs;
mod merge;
mod networks;
mod php;
mod proxy;
mod public_urls;
mod returns;
mod settings;
mod upstreams;

use std::cell::{OnceCell, RefCell};

use foldhash::HashMap;

use self::{accel_redirect::Mapping, error_pages::Page};
pub use self::{
    files::MAX_CANDIDATES, headers::is_token, jumps::Rule, limits::add as add_limits, logs::add as add_logs,
    networks::AddressRules, settings::set_time, upstreams::Upstreams,
};
use crate::{
    findings::Problem,
    nginx::{Support, support},
    syntax::{Directive, Position},
    table::{Item, Table},
    trace::{Ending, Entry, Request, Server, Trace},
    value::Value,
};

/// The keys that keep clients out.
pub const GUARDS: [&str; 6] = ["allow", "deny", "basic_auth", "forward_auth", "rate_limit", "concurrency_limit"];
const HANDLERS: [&str; 8] = [
    "proxy_pass",
    "grpc_pass",
    "fastcgi_pass",
    "uwsgi_pass",
    "scgi_pass",
    "memcached_pass",
    "stub_status",
    "empty_gif",
];

/// A route without its matchers.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Route {
    pub keys: Table,
    pub problems: Vec<Problem>,
}

impl Route {
    /// Whether the route may pass requests to an upstream.
    pub fn has_app(&self) -> bool {
        self.keys.has_app()
    }

    /// Whether two routes are the same, apart from the keys with these names.
    pub fn equals_but_for(&self, other: &Self, names: &[&str]) -> bool {
        let [own, others] = [self, other].map(|route| route.keys.0.iter().filter(|(key, _)| !names.contains(&key.0)));
        self.problems == other.problems && own.eq(others)
    }

    /// Returns the status, if the route responds with an error.
    pub fn refusal(&self) -> Option<u64> {
        self.keys.refusal()
    }

    /// Returns a route that stands in for something that could not be translated, and refuses all requests.
    pub fn untranslated(problems: Vec<Problem>) -> Self {
        let mut keys = Table::default();
        keys.set("respond", 403);
        Self { keys, problems }
    }

    /// Sets the path and query that the action gets, unless they are the client's.
    fn set_target(&mut self, path: &Value, query: &Value) {
        match (*path == Value::path(), *query == Value::query()) {
            (true, true) => {}
            (false, true) => self.keys.set("rewrite", path.clone()),
            _ => self.keys.set("rewrite", path.clone().join("?").join(query.clone())),
        }
    }
}

/// What one trace has led to.
#[derive(Clone)]
struct Outcome<'a> {
    route: Route,
    /// The request as the route's action gets it.
    request: Request<'a>,
    /// Where nginx goes on if the file or script is missing. With `None` it responds with 404.
    if_missing: Option<Missing>,
    /// The first file that the route looks for.
    file: Option<Value>,
    /// The names that nginx tries for a directory.
    index: Vec<String>,
}

#[derive(Clone)]
enum Missing {
    Jump(Entry),
    /// The same by way of `error_page`.
    Fail(Entry),
    /// The response has another status, and the `error_page` for the old one.
    OtherStatus {
        old: u16,
        new: u16,
    },
    End(Ending),
}

/// What an action's translation returns besides the keys that it has set.
enum Action {
    Done,
    Files {
        if_missing: Option<Missing>,
        index: Vec<String>,
    },
    /// nginx does not run the handler, but goes on as for a missing file.
    Skipped(Missing),
}

/// Translates one server, for one kind of connection.
pub struct Translator<'a, 's> {
    server: &'s Server<'a>,
    upstreams: &'s Upstreams,
    /// What each `error_page` line leads to.
    pages: RefCell<HashMap<(Position, String), Page>>,
    /// The `accel_redirect` of all routes with an app, and the problems with it.
    accel_redirect: OnceCell<(Vec<Mapping<'a>>, Vec<Problem>)>,
}

impl<'a, 's> Translator<'a, 's> {
    pub fn new(server: &'s Server<'a>, upstreams: &'s Upstreams) -> Self {
        Self { server, upstreams, pages: RefCell::default(), accel_redirect: OnceCell::new() }
    }

    /// Follows a request through all jumps that do not depend on a file, and builds the route for where it ends.
    fn follow(&self, trace: &mut Trace<'a, '_>, mut next: Missing) -> Outcome<'a> {
        let (mut route, mut if_missing, mut index) = (Route::default(), None, Vec::new());
        loop {
            trace.request.has_failed |= matches!(next, Missing::Fail(_));
            let ending = match &next {
                Missing::Jump(entry) | Missing::Fail(entry) => trace.run(entry),
                &Missing::OtherStatus { old, new } => {
                    trace.request.error_page = error_pages::line_for(&trace.request.scope, old);
                    Ending::status(new)
                }
                Missing::End(ending) => ending.clone(),
            };
            report_unsupported(trace);
            let ending = if ending == Ending::Content { access::admit(trace) } else { ending };
            match ending {
                Ending::Content => match self.content(trace, &mut route) {
                    Action::Skipped(missing) => {
                        (route, next) = (Route::default(), missing);
                        continue;
                    }
                    Action::Files { if_missing: missing, index: names } => (if_missing, index) = (missing, names),
                    Action::Done => {}
                },
                Ending::Respond { status, body: None } if let Some(jump) = self.on_error(trace, status) => {
                    next = jump;
                    continue;
                }
                Ending::Respond { status, body } => returns::respond(trace, &mut route, status, body),
                Ending::Redirect { status, .. } if let Some(jump) = self.on_redirect(trace, status) => {
                    next = jump;
                    continue;
                }
                Ending::Redirect { status, to } => returns::redirect(trace, &mut route, status, to),
                Ending::Untranslated => route = Route::untranslated(Vec::new()),
            }
            break;
        }
        self.add_guards(trace, &mut route);
        self.add_settings(trace, &mut route);
        fastcgi::decode_paths(trace, &mut route.keys);
        report_unknown_target(trace, &route);
        route.problems = trace.request.problems.clone();
        if route.problems.iter().any(|problem| problem.is_guard) && route.refusal() != Some(403) {
            route.keys.set("allow", Item::List(Vec::new()));
        }
        let tries_path_first = route.keys.get("try_files").is_none_or(|tried| tried.items()[0] == Value::path().into());
        let file = (route.keys.has("root") && tries_path_first).then(|| trace.filename()).flatten();
        Outcome { route, request: trace.request.clone(), if_missing, file, index }
    }

    fn content(&self, trace: &mut Trace<'a, '_>, route: &mut Route) -> Action {
        let (candidates, missing) = match self.try_files(trace) {
            Some((candidates, missing)) if candidates.is_empty() => return Action::Skipped(missing),
            Some((candidates, missing)) => (Some(candidates), missing),
            None => (None, Missing::End(Ending::status(404))),
        };
        let Some(handler) = trace.request.scope.handler(&HANDLERS) else {
            return self.files(trace, route, candidates, missing);
        };
        match &*handler.name {
            "fastcgi_pass" => return self.php(trace, route, handler, candidates, missing),
            "uwsgi_pass" => return self.fastcgi(trace, route, handler, candidates.is_some()),
            _ if candidates.is_some() => {
                return give_up(trace, handler, "`proxy` cannot be limited to paths whose file exists");
            }
            "proxy_pass" | "grpc_pass" => return self.proxy(trace, route, handler),
            "stub_status" => {
                route.keys.set("status", true);
                self.server.notes.add_at(handler, "this is Turnpike's status page; monitoring tools want `metrics`");
            }
            "empty_gif" => {
                route.keys.set("respond", 204);
                self.server.notes.add_at(handler, "the response is 204, and not an image");
            }
            _ => {
                return give_up(
                    trace,
                    handler,
                    "Turnpike speaks HTTP, FastCGI and uwsgi; have the app serve HTTP, and use `proxy`",
                );
            }
        }
        Action::Done
    }
}

/// Ends a trace at a handler that has no equivalent.
fn give_up(trace: &mut Trace, directive: &Directive, advice: &str) -> Action {
    Action::Skipped(Missing::End(trace.give_up(directive, advice)))
}

/// Returns the problem with a directive that has no equivalent in any use.
pub fn unsupported(directive: &Directive) -> Option<Problem> {
    match support(directive) {
        Support::Missing(advice) => Some(Problem::new(directive, advice)),
        Support::MissingGuard(advice) => Some(Problem::guard(directive, advice)),
        Support::Translated | Support::Needless => None,
    }
}

/// Reports a variable with no placeholder that a jump or `set $args` has put into the path or query of the action.
fn report_unknown_target(trace: &mut Trace, route: &Route) {
    let Some(Item::Template(target)) = route.keys.get("rewrite") else { return };
    if let Some(variable) = target.unknown() {
        let block = trace.request.location.unwrap_or(trace.server.scope.block());
        trace.report(Problem::guard(block, format!("Turnpike has no placeholder for {variable}; set `rewrite`")));
    }
}

fn report_unsupported(trace: &mut Trace) {
    let scope = trace.request.scope.clone();
    scope.unsupported().filter_map(unsupported).for_each(|problem| trace.report(problem));
}
