//! `turnpike explain`: takes one request through the pipeline's own steps, and puts each into words.
//!
//! It looks at files, but connects to nothing and counts against no limit.

mod action;
mod question;
mod recorder;
mod stream;

use std::fmt::{Display, Write};

use conf::{
    BasicAuth, CertificateSource, ConcurrencyLimit, Config, ForwardAuth, Issuer, RateLimit, Route, Settings, Site,
};

use self::recorder::HeadRecorder;
use crate::{
    access::guard,
    context::Worker,
    filter::FilteredReply,
    master::MasterLink,
    message::{Alias, Fields, Reply, Request, RequestError, Response},
    pipeline::{AccessChecks, RouteMatch, alt_svc, mismatch},
    prepare::Prepared,
    runtime,
};

pub use question::Question;

/// Describes what the server would do with a request. An error says what is wrong with the question.
pub fn explain(prepared: &'static Prepared, question: Question) -> Result<String, String> {
    let described = runtime::block_on(1, async move {
        let master = MasterLink::detached().map_err(|error| error.to_string())?;
        describe(Worker::new(prepared, master), &question).await
    });
    let mask = |text: String| prepared.config.secrets().mask(&text).into_owned();
    described.map_err(|error| error.to_string())?.map(mask).map_err(mask)
}

async fn describe(worker: &'static Worker, question: &Question) -> Result<String, String> {
    let (prepared, config, mut text) = (worker.prepared, &worker.prepared.config, Explanation::default());
    if let Some(answer) = stream::answer(config, question) {
        return answer;
    }
    let (listener, mut request) = match question.to_request(prepared)? {
        Ok(parsed) => parsed,
        Err(refusal) => return Ok(format!("{:LABEL$}{}: {}\n", "answer", refusal.status, refusal.reason)),
    };
    if let Some(site @ Site { stream: Some(stream), .. }) =
        listener.hosts.find(&request.host()).map(|it| &config.sites[it])
    {
        text.line("listener", format_args!("{}  {}", config.locate(listener.origin), listener.address));
        stream::describe(&mut text, config, listener, (site, stream), request.client.ip);
        return Ok(text.0);
    }
    let mut route_match = RouteMatch::new(config);
    let chosen = route_match.resolve(prepared, listener, &mut request);
    let (method, path) = (request.method.as_str(), String::from_utf8_lossy(request.uri.decoded()));
    text.line(
        "request",
        format_args!("{method} {path:?} for the host {:?}, from {}", request.host(), request.client.ip),
    );
    let http3 = if listener.http3 { ", and HTTP/3 on its UDP port" } else { "" };
    text.line("listener", format_args!("{}  {}{http3}", config.locate(listener.origin), listener.address));
    if let Some(site) = route_match.site {
        text.line("site", format_args!("{}  {}", config.locate(site.origin), site.name));
        if let Some(tls) = site.tls.as_ref().filter(|_| listener.tls) {
            text.certificates(config, &tls.source);
        }
        // A redirect to HTTPS comes before any route is tried.
        if chosen.is_ok() || route_match.route.is_some() {
            text.routes(config, site, &request);
        }
        text.settings(config, site, route_match.route);
    }
    text.0.push('\n');
    let mut route = match chosen {
        Ok(()) => route_match.admit(&mut text, &mut request).await,
        Err(failure) => Err(failure),
    };
    if let Some(target) = &request.rewritten {
        text.line("rewrite", target.as_str());
    }
    if let Ok(own) = route {
        route = take_detours(worker, &mut route_match, own, &mut request, &mut text).await;
    }
    request.alt_svc = alt_svc::decide(worker, listener, &request);
    let mut recorder = HeadRecorder::default();
    let mut reply = FilteredReply::new(&mut recorder, &request, route_match.settings);
    let outcome = async { action::describe(worker, route?, &request, &mut reply, &mut text).await }.await;
    let response = match outcome {
        Err(RequestError::Page(response)) => Some(*response),
        Err(RequestError::Failed(failure)) => Some(Response::new(failure.status, None)),
        Err(RequestError::Verbatim(answer)) => Some(answer.0),
        Err(RequestError::Refused(refusal)) => {
            text.line("refused", refusal.reason);
            Some(Response::new(refusal.status, None))
        }
        Err(RequestError::Close) => {
            text.line("answer", "none: the connection or stream is closed");
            None
        }
        _ => None,
    };
    if let Some(response) = response {
        reply.mark_as_failure(response.status, route_match.route);
        drop(reply.start(response));
    }
    if let Some(response) = recorder.response {
        text.line("answer", response.status);
        text.fields(&response.fields);
    }
    Ok(text.0)
}

/// Dry-runs the action, and describes each guarded alias and `try_next` that it meets. Returns the route that answers.
async fn take_detours(
    worker: &'static Worker,
    route_match: &mut RouteMatch<'static>,
    mut route: &'static Route,
    request: &mut Request,
    text: &mut Explanation,
) -> Result<&'static Route, RequestError> {
    let config = &worker.prepared.config;
    loop {
        let mut attempts = Explanation::default();
        let trial = async {
            guard::check_request(request)?;
            action::describe(worker, route, request, &mut HeadRecorder::default(), &mut attempts).await
        };
        match trial.await {
            Err(RequestError::Guarded(alias)) => {
                text.alias(config, &alias);
                route_match.admit_alias(&mut *text, &alias, request).await?;
            }
            Err(RequestError::NextRoute) => {
                let mut checks = Explanation::default();
                let next = route_match.admit_next(&mut checks, request).await;
                text.0 += &attempts.0;
                match route_match.route {
                    Some(next) => text.line("route", format_args!("{}  by try_next", config.locate(next.origin))),
                    None => text.line("route", "no later one matches"),
                }
                text.0 += &checks.0;
                route = next?;
            }
            _ => return Ok(route),
        }
    }
}

/// The width of the first column.
const LABEL: usize = 10;

/// The text that `explain` prints, in two columns.
#[derive(Default)]
struct Explanation(String);

impl Explanation {
    fn line(&mut self, label: &str, words: impl Display) {
        // Control characters from the URL must not reach the terminal.
        let words = words.to_string().replace(char::is_control, "\u{fffd}");
        writeln!(self.0, "{label:LABEL$}{}", words.trim_end()).expect("memory takes every write");
    }

    fn fields(&mut self, fields: &Fields) {
        String::from_utf8_lossy(fields.as_lines()).lines().for_each(|line| self.line("", line));
    }

    fn certificates(&mut self, config: &Config, source: &CertificateSource) {
        match source {
            CertificateSource::Files { cert, .. } => {
                self.line("tls", format_args!("the certificate in {}", cert.path.display()))
            }
            CertificateSource::Auto(hosts) => {
                for host in hosts {
                    let is_local = config.managed_names[host] == Issuer::Local;
                    let authority = if is_local { "the local authority" } else { &config.acme.directory };
                    self.line("tls", format_args!("an automatic certificate for {host}, from {authority}"));
                }
            }
        }
    }

    fn routes(&mut self, config: &Config, site: &Site, request: &Request) {
        for route in &site.routes {
            let place = config.locate(route.origin);
            let Some(matcher) = mismatch(route, request) else {
                let matchers: Vec<_> = route.matchers.iter().map(ToString::to_string).collect();
                let why = if matchers.is_empty() { "it takes every request".into() } else { matchers.join(", ") };
                return self.line("route", format_args!("{place}  {why}"));
            };
            self.line("skipped", format_args!("{place}  {matcher} does not match"));
        }
        self.line("route", "none matches");
    }

    /// Prints the settings in force, with those that the config sets before the defaults.
    fn settings(&mut self, config: &Config, site: &Site, route: Option<&Route>) {
        let Some(index) = config.sites.element_offset(site) else { return };
        let mut all = config.settings_in_force(index, route.and_then(|route| site.routes.element_offset(route)));
        all.sort_by_key(|setting| setting.origin.is_none());
        let place = |origin: Option<_>| origin.map_or("default".into(), |origin| config.locate(origin).to_string());
        let width = all.iter().map(|setting| place(setting.origin).chars().count()).max().unwrap_or(0);
        self.0.push('\n');
        for (number, setting) in all.iter().enumerate() {
            let words = format!("{:width$}  {} = {}", place(setting.origin), setting.key, setting.value);
            self.line(if number == 0 { "settings" } else { "" }, words);
        }
    }

    /// Prints an upstream's name and servers.
    fn upstream(&mut self, conf::Upstream { name, servers, .. }: &conf::Upstream) {
        let describe =
            |server: &conf::UpstreamServer| format!("{}{}", server.address, if server.down { " (down)" } else { "" });
        let servers = servers.iter().map(describe).collect::<Vec<_>>().join(", ");
        self.line("upstream", if name.ends_with(&servers) { name.clone() } else { format!("{name}: {servers}") });
    }

    fn alias(&mut self, config: &Config, alias: &Alias) {
        let path = String::from_utf8_lossy(&alias.path);
        match alias.route {
            Some(route) => {
                self.line("guard", format_args!("{}  the request also reaches {path:?}", config.locate(route.origin)))
            }
            None => self.line("guard", format_args!("the request also reaches {path:?}, which no route matches")),
        }
    }
}

/// Describes each check as a condition, and lets the request pass.
impl AccessChecks for &mut Explanation {
    async fn rate_limit(&mut self, _: &RateLimit, _: &Request) -> Result<(), RequestError> {
        self.line("if", "the client is within rate_limit; else 429");
        Ok(())
    }

    async fn concurrency_limit(&mut self, limit: &ConcurrencyLimit, _: &Request) -> Result<(), RequestError> {
        self.line("if", format_args!("the client is within concurrency_limit ({} in flight); else 429", limit.max));
        Ok(())
    }

    async fn basic_auth(&mut self, auth: &BasicAuth, _: &mut Request) -> Result<(), RequestError> {
        self.line("if", format_args!("it gives a password from {}; else 401", auth.file.path.display()));
        Ok(())
    }

    async fn forward_auth(
        &mut self,
        auth: &ForwardAuth,
        _: &Settings,
        _: Option<&[u8]>,
        _: &mut Request,
    ) -> Result<(), RequestError> {
        self.line("if", format_args!("{}{} answers 2xx; else its answer is sent", auth.authority, auth.target));
        Ok(())
    }
}
