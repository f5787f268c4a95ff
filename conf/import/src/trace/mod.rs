//! Follows a request through a server as nginx would, without knowing the request (symbolic execution).
//!
//! Wherever nginx's course depends on the request, the trace forks. [`explore`] runs it again for each fork, and takes
//! the branch in which the condition holds first. So the branches come out in an order in which the first match wins,
//! and each needs only the conditions that held on its way.

mod captures;
mod clients;
mod compare;
mod condition;
mod fields;
mod maps;
mod phases;
mod preimage;
mod rewrite;
mod server;
mod variables;

use std::rc::Rc;

use self::variables::Binding;
pub use self::{
    phases::{Ending, Entry},
    rewrite::has_groups,
    server::{Connection, Server},
    variables::header_name,
};
use crate::{
    condition::{Condition, Facts},
    findings::Problem,
    nginx::Scope,
    syntax::Directive,
    value::Value,
};

/// The most branches of [`Trace::cases`].
const MAX_CASES: usize = 24;

/// What nginx knows about a request at one moment.
#[derive(Clone)]
pub struct Request<'a> {
    /// `$uri` and `$args`.
    pub uri: Value,
    pub args: Value,
    /// The block whose settings are in force.
    pub scope: Scope<'a>,
    /// The first location that took the request.
    pub location: Option<&'a Directive>,
    /// Whether `rewrite … break` has changed the URI, so that the location no longer matches it.
    pub left_location: bool,
    /// Whether `try_files` has made the `alias` of a regex location a directory, to which it appends each candidate.
    pub is_under_alias: bool,
    /// Whether a rewrite to `$request_uri` has made the client's query a part of `$uri`.
    pub uri_has_query: bool,
    /// The smallest `client_max_body_size` of the locations on the way.
    pub max_body: Option<u64>,
    /// The earlier locations whose access rules the request has had to pass.
    pub passed: Vec<Scope<'a>>,
    /// Whether the access phase has run, so that the variables of `auth_request_set` have values.
    pub is_admitted: bool,
    /// Whether the request is already on its way to an error page.
    pub has_failed: bool,
    /// The `error_page` that has changed the response's status, and whose page is its body.
    pub error_page: Option<&'a Directive>,
    pub problems: Vec<Problem>,
    /// Whether the request was turned away from an `internal` location.
    pub hit_internal: bool,
    /// Whether the URI is that of a directory's index file. Regexes that only refuse an index script are then skipped,
    /// since Turnpike applies a guard on a file to its directory by itself.
    pub is_index: bool,
    /// The last `if` that has found a file for the request, and whether its condition then held.
    pub file_test: Option<(&'a Directive, bool)>,
    is_internal: bool,
    jumps: usize,
    /// The lines that have given the request a new URI.
    moved_by: Vec<&'a Directive>,
    /// `$1` and so on.
    groups: Vec<Value>,
    /// The newest variable from `set` or a named group. It leads to the older ones.
    binding: Option<Rc<Binding<'a>>>,
}

impl<'a> Request<'a> {
    pub fn new(server: &Server<'a>) -> Self {
        Self {
            uri: Value::path(),
            args: Value::query(),
            scope: server.scope.clone(),
            location: None,
            left_location: false,
            is_under_alias: false,
            uri_has_query: false,
            max_body: None,
            passed: Vec::new(),
            is_admitted: false,
            has_failed: false,
            error_page: None,
            problems: Vec::new(),
            hit_internal: false,
            is_index: false,
            file_test: None,
            is_internal: false,
            jumps: 0,
            moved_by: Vec::new(),
            groups: Vec::new(),
            binding: None,
        }
    }
}

/// Whether something holds for the requests of a branch.
enum Verdict {
    Always,
    Never,
    When(Vec<Condition>),
    /// It depends on the request in a way that no route can match.
    Unknown,
}

/// One question that a trace has asked, with the answer that it follows.
struct Step {
    answer: Option<bool>,
    /// The conditions of a fork.
    conditions: Vec<Condition>,
    /// What is known after this step.
    facts: Facts,
}

/// One run through the server.
pub struct Trace<'a, 's> {
    pub server: &'s Server<'a>,
    pub request: Request<'a>,
    start: &'s Facts,
    /// The steps of the previous run up to the fork that this run takes the other way, and then this run's own.
    steps: Vec<Step>,
    next_step: usize,
    /// How deep the current variable is nested in others.
    depth: usize,
}

/// One way through the server.
pub struct Branch<T> {
    /// What sets its requests apart from those of later branches.
    pub conditions: Vec<Condition>,
    /// All that is known about its requests.
    pub facts: Facts,
    pub result: T,
}

/// Runs `run` once for each way that requests with these facts can take. It stops early if the server has used up its
/// budget of branches.
pub fn explore<'a, T>(
    server: &Server<'a>,
    start: &Facts,
    request: &Request<'a>,
    mut run: impl FnMut(&mut Trace<'a, '_>) -> T,
) -> Vec<Branch<T>> {
    let (mut branches, mut steps) = (Vec::new(), Vec::new());
    while server.spend_branch() {
        let mut trace = Trace { server, request: request.clone(), start, steps, next_step: 0, depth: 0 };
        let result = run(&mut trace);
        let taken = trace.steps.iter().filter(|step| step.answer == Some(true));
        let conditions = taken.flat_map(|step| step.conditions.clone()).collect();
        branches.push(Branch { conditions, facts: trace.facts().clone(), result });

        steps = trace.steps;
        let is_open = |step: &Step| step.answer == Some(true) && !step.conditions.is_empty();
        let Some(fork) = steps.iter().rposition(is_open) else { break };
        steps.truncate(fork + 1);
        let before = fork.checked_sub(1).map_or(start, |previous| &steps[previous].facts);
        steps[fork] =
            Step { answer: Some(false), facts: before.without(&steps[fork].conditions), conditions: Vec::new() };
    }
    branches
}

impl<'a> Trace<'a, '_> {
    /// Explores `run` from this point for all requests, without forking this trace. Returns `None` if that gives more
    /// than [`MAX_CASES`] branches.
    pub fn cases<T>(&self, run: impl FnMut(&mut Trace<'a, '_>) -> T) -> Option<Vec<Branch<T>>> {
        self.server.tests_host_header.set(self.server.names().count() > 1);
        let branches =
            self.server.with_budget(MAX_CASES + 1, || explore(self.server, &Facts::new(), &self.request, run));
        self.server.tests_host_header.set(false);
        (branches.len() <= MAX_CASES).then_some(branches)
    }

    pub fn facts(&self) -> &Facts {
        self.next_step.checked_sub(1).map_or(self.start, |last| &self.steps[last].facts)
    }

    /// Whether the request meets a condition. Forks if some do and some do not.
    pub fn meets(&mut self, condition: Condition) -> bool {
        self.ask(|_| Verdict::When(vec![condition])) == Some(true)
    }

    pub fn report(&mut self, problem: Problem) {
        if !self.request.problems.contains(&problem) {
            self.request.problems.push(problem);
        }
    }

    /// Answers a question about the request. `judge` runs only the first time that a run gets here, and must not fork.
    fn ask(&mut self, judge: impl FnOnce(&Self) -> Verdict) -> Option<bool> {
        if self.next_step == self.steps.len() {
            let facts = self.facts();
            let settled = |answer| Step { answer, conditions: Vec::new(), facts: facts.clone() };
            let step = match judge(self) {
                Verdict::Always => settled(Some(true)),
                Verdict::Never => settled(Some(false)),
                Verdict::Unknown => settled(None),
                Verdict::When(conditions) if !facts.allows(&conditions) => settled(Some(false)),
                Verdict::When(conditions) if facts.implies(&conditions) => settled(Some(true)),
                Verdict::When(conditions) => Step { answer: Some(true), facts: facts.with(&conditions), conditions },
            };
            self.steps.push(step);
        }
        self.next_step += 1;
        self.steps[self.next_step - 1].answer
    }
}
