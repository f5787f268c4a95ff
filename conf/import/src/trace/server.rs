//! What all traces through one `server` block share.

use std::{
    cell::{Cell, RefCell},
    path::Path,
    rc::Rc,
};

use foldhash::{HashMap, HashSet};

use crate::{
    findings::Notes,
    nginx::{Listen, Locations, Scope},
    pattern::Pcre,
    syntax::Directive,
};

/// The most branches of one server. Each `if` or `map` can double their number.
const MAX_BRANCHES: usize = 20_000;

/// The part of a request that selects a site in Turnpike, so that no route needs to match it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Connection {
    pub is_tls: bool,
    pub port: Option<u16>,
    /// The host, if the request is for one of the server's exact names.
    pub host: Option<String>,
}

pub struct Server<'a> {
    pub scope: Scope<'a>,
    pub notes: &'a Notes,
    /// The directory of the main config file.
    pub dir: &'a Path,
    pub locations: Locations<'a>,
    pub listens: Vec<Listen<'a>>,
    /// The directives of the rewrite module that stand directly in the server.
    pub(super) script: Vec<&'a Directive>,
    /// The names of the variables that some `set` or `auth_request_set` in the server assigns.
    assigned: HashSet<&'a str>,
    connection: RefCell<Connection>,
    /// Whether a trace has looked at the connection's scheme, port and host. If not, its result holds for all of them.
    consulted: Cell<[bool; 3]>,
    regexes: RefCell<HashMap<(String, bool), Rc<Pcre>>>,
    branches_left: Cell<usize>,
    /// Whether a test of the host becomes a condition on the Host header, so that one site can serve all names.
    pub(super) tests_host_header: Cell<bool>,
}

impl<'a> Server<'a> {
    pub fn new(scope: Scope<'a>, listens: Vec<Listen<'a>>, notes: &'a Notes, dir: &'a Path) -> Self {
        let sets = scope.block().descendants().into_iter().filter(|it| matches!(&*it.name, "set" | "auth_request_set"));
        Self {
            assigned: sets.map(|set| set.arg(0).trim_start_matches('$')).collect(),
            locations: Locations::of(&scope),
            script: super::rewrite::script(scope.block()),
            listens,
            scope,
            notes,
            dir,
            connection: RefCell::default(),
            consulted: Cell::default(),
            regexes: RefCell::default(),
            branches_left: Cell::default(),
            tests_host_header: Cell::default(),
        }
    }

    /// Prepares for the traces of another connection.
    pub fn connect(&self, connection: &Connection) {
        self.connection.replace(connection.clone());
        self.consulted.take();
        let tables = self.scope.all("map").iter().map(|map| map.children().len()).sum::<usize>();
        self.branches_left.set(MAX_BRANCHES.min(500 + 10 * (self.scope.block().descendants().len() + tables)));
    }

    /// Whether the traces since [`Self::connect`] would have gone the same way for another connection.
    pub fn would_treat_alike(&self, other: &Connection) -> bool {
        let (own, [scheme, port, host]) = (self.connection.borrow(), self.consulted.get());
        (!scheme || own.is_tls == other.is_tls)
            && (!port || own.port == other.port)
            && (!host || own.host == other.host)
    }

    /// Whether the traces were cut short, so that their branches are incomplete.
    pub fn is_exhausted(&self) -> bool {
        self.branches_left.get() == 0
    }

    pub fn is_tls(&self) -> bool {
        self.consult(0).is_tls
    }

    pub fn port(&self) -> Option<u16> {
        self.consult(1).port
    }

    /// Whether the server listens only on ports that clients leave out of `Host`.
    pub fn has_usual_ports(&self) -> bool {
        self.listens.iter().all(|listen| listen.port.is_none_or(|port| port == if listen.is_tls { 443 } else { 80 }))
    }

    pub fn is_tls_only(&self) -> bool {
        self.listens.iter().all(|listen| listen.is_tls)
    }

    pub(super) fn host(&self) -> Option<String> {
        self.consult(2).host
    }

    /// Iterates over the arguments of `server_name`.
    pub fn names(&self) -> impl Iterator<Item = &'a str> {
        self.scope.own("server_name").iter().flat_map(|line| &line.args).map(String::as_str)
    }

    /// Makes a path absolute, as nginx does for certificates and password files.
    pub fn config_path(&self, path: &str) -> String {
        self.dir.join(path).to_string_lossy().into_owned()
    }

    pub fn regex(&self, source: &str, ignores_case: bool) -> Rc<Pcre> {
        let mut regexes = self.regexes.borrow_mut();
        regexes.entry((source.into(), ignores_case)).or_insert_with(|| Pcre::new(source, ignores_case).into()).clone()
    }

    /// Whether the config declares a variable. Until a `set` has run, its value is empty.
    pub(super) fn is_set_somewhere(&self, name: &str) -> bool {
        name != "args" && self.assigned.contains(name)
    }

    pub(super) fn spend_branch(&self) -> bool {
        self.branches_left.replace(self.branches_left.get().saturating_sub(1)) > 0
    }

    /// Calls `run` with a budget of branches of its own.
    pub fn with_budget<T>(&self, branches: usize, run: impl FnOnce() -> T) -> T {
        let outer = self.branches_left.replace(branches);
        let result = run();
        self.branches_left.set(outer);
        result
    }

    fn consult(&self, index: usize) -> Connection {
        let mut consulted = self.consulted.get();
        consulted[index] = true;
        self.consulted.set(consulted);
        self.connection.borrow().clone()
    }
}
