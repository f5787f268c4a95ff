//! The text that `turnpike explain` prints, with the words for each step of the pipeline.

use std::fmt::{Display, Write};

use conf::{
    BasicAuth, CertificateSource, ConcurrencyLimit, Config, ForwardAuth, Issuer, Listener, RateLimit, Route, Settings,
    Site,
};

use crate::{
    message::{Alias, Fields, Request, RequestError},
    pipeline::{AccessChecks, mismatch},
};

/// The width of the first column.
const LABEL: usize = 10;

/// The text that `explain` prints, in two columns.
#[derive(Default)]
pub(super) struct Explanation(pub String);

impl Explanation {
    pub fn line(&mut self, label: &str, words: impl Display) {
        // Control characters from the URL must not reach the terminal.
        let words = words.to_string().replace(char::is_control, "\u{fffd}");
        writeln!(self.0, "{label:LABEL$}{}", words.trim_end()).expect("memory takes every write");
    }

    pub fn fields(&mut self, fields: &Fields) {
        String::from_utf8_lossy(fields.as_lines()).lines().for_each(|line| self.line("", line));
    }

    pub fn request(&mut self, config: &Config, listener: &Listener, request: &Request) {
        let (method, path) = (request.method.as_str(), String::from_utf8_lossy(request.uri.decoded()));
        self.line(
            "request",
            format_args!("{method} {path:?} for the host {:?}, from {}", request.host(), request.client.ip),
        );
        let http3 = if listener.http3 { ", and HTTP/3 on its UDP port" } else { "" };
        self.line("listener", format_args!("{}  {}{http3}", config.locate(listener.origin), listener.address));
    }

    pub fn site(&mut self, config: &Config, listener: &Listener, site: &Site) {
        self.line("site", format_args!("{}  {}", config.locate(site.origin), site.name));
        if let Some(tls) = site.tls.as_ref().filter(|_| listener.tls) {
            self.certificates(config, &tls.source);
        }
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

    pub fn routes(&mut self, config: &Config, site: &Site, request: &Request) {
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
    pub fn settings(&mut self, config: &Config, site: &Site, route: Option<&Route>) {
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
    pub fn upstream(&mut self, conf::Upstream { name, servers, .. }: &conf::Upstream) {
        let describe =
            |server: &conf::UpstreamServer| format!("{}{}", server.address, if server.down { " (down)" } else { "" });
        let servers = servers.iter().map(describe).collect::<Vec<_>>().join(", ");
        self.line("upstream", if name.ends_with(&servers) { name.clone() } else { format!("{name}: {servers}") });
    }

    pub fn alias(&mut self, config: &Config, alias: &Alias) {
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
