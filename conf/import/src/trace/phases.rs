//! nginx's phases up to the content handler: the server's rewrites, the search for a location, and its rewrites.

use super::{
    Trace, Verdict,
    compare::terms,
    preimage::{judge, known_start},
    rewrite::{self, Flow},
};
use crate::{
    findings::Problem,
    nginx::{Location, Selector, units},
    pattern,
    syntax::Directive,
    value::{Part, Value},
};

/// How often nginx changes a request's URI before it gives up with 500.
const MAX_JUMPS: usize = 10;
/// nginx's default for `client_max_body_size`.
const DEFAULT_MAX_BODY: u64 = 1 << 20;

pub(super) const INEXACT: &str =
    "this has no equivalent without backtracking; say it with `not`, or with a route for the exceptions";
pub(super) const CHAINED: &str =
    "whether this matches depends on an earlier rewrite; write a route that matches the path as the client sends it";

/// Where a request enters the server.
#[derive(Debug, Clone, PartialEq)]
pub enum Entry {
    /// It comes from the client.
    Start,
    /// An internal redirect to a path and a query.
    Uri(Value, Value),
    Named(String),
}

/// How the phases end.
#[derive(Debug, Clone, PartialEq)]
pub enum Ending {
    /// The content handler of the request's scope takes over.
    Content,
    Redirect {
        status: u16,
        to: Value,
    },
    Respond {
        status: u16,
        body: Option<String>,
    },
    /// The trace cannot go on. The request's problems say why.
    Untranslated,
}

impl Ending {
    pub fn status(status: u16) -> Self {
        Self::Respond { status, body: None }
    }
}

impl<'a> Trace<'a, '_> {
    /// Returns the entry for the target of `try_files` or `error_page`. A URI without a query drops the request's.
    pub fn entry(&mut self, target: &str) -> Entry {
        if target.starts_with('@') {
            return Entry::Named(target.into());
        }
        let bare = ["$args", "$query_string"].iter().find_map(|query| target.strip_suffix(query));
        if let Some(script) = bare.filter(|script| script.ends_with(".php") && !script.contains('?')) {
            self.server.notes.add(format!("{script} gets the query after it, though no `?` stands between them."));
            return Entry::Uri(self.expand(script), self.request.args.clone());
        }
        let (path, query) = self.expand(target).split_query();
        Entry::Uri(path, query.unwrap_or_default())
    }

    /// Runs the phases, and leaves the location that they end in as the request's scope.
    pub fn run(&mut self, entry: &Entry) -> Ending {
        let server = self.server;
        self.request.is_internal |= *entry != Entry::Start;
        (self.request.is_admitted, self.request.is_under_alias) = (false, false);
        let mut named = None;
        if let Entry::Named(name) = entry {
            named = server.locations.named.iter().find(|named| named.0 == name).map(|named| named.1.clone());
            if named.is_none() {
                return Ending::status(500);
            }
        } else {
            if let Entry::Uri(path, query) = entry {
                (self.request.uri, self.request.args) = (path.clone(), query.clone());
            }
            self.request.scope = server.scope.clone();
            if let Some(Flow::Respond(ending)) = self.run_script(&server.script, &mut false) {
                return ending;
            }
            self.request.left_location = false;
        }
        while self.request.jumps <= MAX_JUMPS {
            self.request.jumps += 1;
            match named.take() {
                Some(scope) => self.request.scope = scope,
                None if let Some(ending) = self.find_location() => return ending,
                None => {}
            }
            let (block, mut is_changed) = (self.request.scope.block(), false);
            let script = if block.name == "location" { rewrite::script(block) } else { Vec::new() };
            match self.run_script(&script, &mut is_changed) {
                Some(Flow::Respond(ending)) => return ending,
                _ if !is_changed => return Ending::Content,
                _ => {}
            }
        }
        Ending::status(500)
    }

    /// Runs only the `set` lines of the server, for a trace that starts in the middle of a request.
    pub fn set_server_variables(&mut self) {
        let sets: Vec<_> = self.server.script.iter().copied().filter(|line| line.name == "set").collect();
        self.run_script(&sets, &mut false);
    }

    /// Whether a line is about to apply to its own result, as one does that strips a version from a path with two. Each
    /// such round would repeat all later routes, for URLs that no app makes.
    pub fn goes_round(&mut self, line: &'a Directive) -> bool {
        let is_again = self.request.moved_by.iter().any(|earlier| std::ptr::eq(*earlier, line))
            && self.request.uri.parts().iter().any(|part| matches!(part, Part::Group(..)));
        if is_again {
            self.server.notes.add_at(
                line,
                "a path that this would rewrite a second time gets 404, and a directory keeps its own index",
            );
        }
        self.request.moved_by.push(line);
        is_again
    }

    /// Ends a trace at a directive that decides where requests go, but has no equivalent.
    pub fn give_up(&mut self, directive: &Directive, advice: &str) -> Ending {
        self.report(Problem::guard(directive, advice));
        Ending::Untranslated
    }

    /// Makes the location for the request's URI its scope. Returns an ending if nginx responds right away.
    fn find_location(&mut self) -> Option<Ending> {
        let (server, uri) = (self.server, self.request.uri.clone());
        self.request.scope = server.scope.clone();
        let mut adds_slash = false;
        let start = known_start(self.facts(), &uri);
        for location in server.locations.for_start(&start) {
            let answer = self.ask(|trace| {
                match trace.request.is_index && uri.ends_with(".php") && only_refuses(location.scope.block()) {
                    true => Verdict::Never,
                    false => {
                        let unless = location.unless.iter().map(|prefix| (prefix, false));
                        judge(
                            trace.facts(),
                            &uri,
                            location.patterns.iter().flat_map(|regex| terms(regex)).chain(unless),
                        )
                    }
                }
            });
            match answer {
                Some(true) => {}
                None if !self.request.is_index => return Some(self.give_up(location.scope.block(), CHAINED)),
                _ => continue,
            }
            self.request.scope = location.scope.clone();
            adds_slash = location.adds_slash;
            if let Some(ending) = self.enter_location(location, &uri) {
                return Some(ending);
            }
            break;
        }
        let scope = self.request.scope.clone();
        if scope.get("internal").is_some() && !self.request.is_internal {
            self.request.hit_internal = true;
            return Some(Ending::status(404));
        }
        self.limit_body();
        if adds_slash {
            let to = uri.join("/").with_query("?", &self.request.args);
            return Some(Ending::Redirect { status: 301, to });
        }
        for block in scope.own("limit_except") {
            let methods = block.args.iter().map(|method| pattern::escape(&method.to_ascii_uppercase()));
            let head = block.args.iter().any(|method| method.eq_ignore_ascii_case("GET")).then(|| "HEAD".to_owned());
            let regex = server.regex(&format!("^({})$", methods.chain(head).collect::<Vec<_>>().join("|")), false);
            if self.compare(&Part::Placeholder("method").into(), &regex, false) == Some(true) {
                self.request.scope = scope.enter(block);
            }
        }
        None
    }

    fn enter_location(&mut self, location: &Location<'a>, uri: &Value) -> Option<Ending> {
        let blocks: Vec<_> = location.scope.levels().map(|level| level.block()).collect();
        if !location.adds_slash {
            self.request.location.get_or_insert(blocks[0]);
        }
        let is_regex = |block: &&&Directive| block.name == "location" && Selector::of(block).literal().is_none();
        let regex_block = blocks.iter().find(is_regex);
        if let Some(block) = regex_block.filter(|_| location.patterns.iter().any(|regex| !regex.is_exact)) {
            return Some(self.give_up(block, INEXACT));
        }
        for regex in location.patterns.iter().filter(|regex| regex_block.is_some() && regex.group_count() > 0) {
            self.capture(uri, regex);
        }
        None
    }

    /// Applies `client_max_body_size`, which nginx checks in each location that it has searched for.
    fn limit_body(&mut self) {
        let limit = match self.request.scope.get("client_max_body_size") {
            None => DEFAULT_MAX_BODY,
            Some(line) => units::size(line.arg(0)).unwrap_or_else(|| {
                self.report(Problem::new(line, "this is not a size; set `max_body`"));
                DEFAULT_MAX_BODY
            }),
        };
        self.request.max_body = self.request.max_body.into_iter().chain((limit > 0).then_some(limit)).min();
    }
}

/// Whether a location is a regex one that refuses every request.
fn only_refuses(location: &Directive) -> bool {
    let is_refusal = |child: &Directive| match &*child.name {
        "deny" => child.arg(0) == "all" && location.children_named("allow").count() == 0,
        "return" => matches!(child.arg(0), "403" | "404" | "444"),
        _ => false,
    };
    Selector::of(location).literal().is_none() && location.children().iter().any(is_refusal)
}
