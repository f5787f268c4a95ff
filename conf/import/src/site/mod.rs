//! Assembles the output: sites with their routes, streams, and the server-wide tables.

mod action;
mod global;
mod hoist;
mod hosts;
mod http;
mod listeners;
mod logs;
mod merge;
mod placeholders;
mod routes;
mod snippets;
mod streams;
mod tls;

use std::path::Path;

use self::listeners::Listener;
use crate::{
    findings::{Notes, Problem},
    nginx::Scope,
    route::{Route, Upstreams, unsupported},
    syntax::{Directive, Error},
    table::Table,
};

/// One table of the output, with the comments above it.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Section {
    pub keys: Table,
    pub comments: Vec<String>,
    pub problems: Vec<Problem>,
    /// Whether this is a route that may respond with a file, and not only with a script's output.
    sends_files: bool,
    /// Whether this is a route that may be asked for a directory, so that `index` matters to it.
    reads_index: bool,
    /// Whether this is a route that no request gets past.
    takes_rest: bool,
}

impl From<Route> for Section {
    fn from(Route { keys, problems }: Route) -> Self {
        Self { keys, problems, ..Self::default() }
    }
}

/// A `[[site]]` or a `[[stream]]`.
#[derive(Clone, Default)]
pub struct Site {
    pub own: Section,
    pub routes: Vec<Section>,
    /// The comments on the route that has become the site's own action.
    pub action_comments: Vec<String>,
    pub is_stream: bool,
    hosts: Vec<String>,
    listeners: Vec<Listener>,
    /// Whether the site takes the hosts that no other site on its listeners has.
    is_default: bool,
}

#[derive(Default)]
pub struct Document {
    /// The problems that belong to no site.
    pub general_problems: Vec<Problem>,
    pub server: Table,
    pub log: Table,
    pub defaults: Table,
    pub upstreams: Vec<(String, Table)>,
    pub snippets: Vec<(String, Table)>,
    pub route_snippets: Vec<(String, Vec<Section>)>,
    pub sites: Vec<Site>,
    pub notes: Vec<String>,
}

impl Document {
    /// Returns each problem once, in file order.
    pub fn problems(&self) -> Vec<&Problem> {
        let sections = self.sites.iter().flat_map(|site| [&site.own].into_iter().chain(&site.routes));
        let sections = sections.chain(self.route_snippets.iter().flat_map(|snippet| &snippet.1));
        let mut all: Vec<_> = sections.flat_map(|section| &section.problems).chain(&self.general_problems).collect();
        all.sort();
        all.dedup();
        all
    }
}

/// What the translation of all servers shares.
struct Context<'a> {
    main: Scope<'a>,
    dir: &'a Path,
    notes: &'a Notes,
    upstreams: Upstreams,
}

pub fn translate(main: &Directive, dir: &Path) -> Result<Document, Error> {
    let notes = Notes::default();
    let context = Context { main: Scope::new(main, None), dir, notes: &notes, upstreams: Upstreams::default() };
    let mut document = Document::default();
    let servers_in = |name| {
        let outer = main.children_named(name).map(|block| context.main.enter(block));
        outer
            .flat_map(|outer| outer.own("server").iter().map(|block| outer.enter(block)).collect::<Vec<_>>())
            .collect::<Vec<_>>()
    };
    let servers = servers_in("http");
    document.sites = http::sites(&context, &servers, &mut document.general_problems)?;
    merge::listeners(&mut document.sites);
    merge::https_redirects(&mut document.sites, &notes);
    tls::offer_once(&mut document.sites);
    document.sites.iter_mut().for_each(hoist::into_site);
    // A part of a config stays a list of sites, so that another config can include it.
    let is_whole = main.children_named("http").any(|http| !http.is_implied);
    if is_whole {
        hoist::into_defaults(&mut document);
    }
    document.sites.extend(streams::streams(&context, &servers_in("stream"), &mut document.general_problems)?);
    global::add(&context, &servers, &mut document);
    logs::add(&context, &mut document);
    document.sites.iter_mut().for_each(hoist::logs_of_lone_route);
    hoist::drop_defaults(&mut document);
    document.sites.iter_mut().for_each(action::into_site);
    listeners::write(&mut document.sites);
    snippets::extract(&mut document);

    document.upstreams = context.upstreams.take();
    let tables = document.upstreams.iter_mut().map(|upstream| &mut upstream.1).chain([&mut document.log]);
    tables.for_each(|table| placeholders::spell(table, ""));
    // What stands in a block that led to no route must be reported too.
    let known: Vec<_> = document.problems().into_iter().map(|problem| problem.position.clone()).collect();
    let rest =
        directives(main).into_iter().filter_map(unsupported).filter(|problem| !known.contains(&problem.position));
    document.general_problems.extend(rest.map(|problem| Problem { is_guard: false, ..problem }));
    document.notes = notes.take();
    Ok(document)
}

/// Returns all directives inside a block. The lines of a table, or of a block with no equivalent, do not count.
pub fn directives(block: &Directive) -> Vec<&Directive> {
    let inside = |child| match Directive::holds_data(child) || unsupported(child).is_some() {
        true => Vec::new(),
        false => directives(child),
    };
    block
        .children()
        .iter()
        .flat_map(|child| (!child.is_implied).then_some(child).into_iter().chain(inside(child)))
        .collect()
}

/// Returns a block's comments, without directives that were commented out, rulers and certbot's marks.
fn comments(block: &Directive) -> Vec<String> {
    let is_prose = |text: &&str| {
        let code = text.split(" #").next().unwrap_or_default().trim_end();
        text.contains(char::is_alphanumeric) && !code.ends_with([';', '{', '}']) && *text != "managed by Certbot"
    };
    let texts = block.comments.iter().map(|text| text.trim_matches('#').trim().trim_matches('|').trim());
    texts.filter(is_prose).map(|text| text.replace(char::is_control, " ")).collect()
}
