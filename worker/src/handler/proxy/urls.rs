//! `rewrite_location`: turns the app's own address into the public one, in each response header that holds a URL.

use conf::{CookieRewrite, Protocol, Replacement};

use super::{
    ProxyRequest,
    mount::{Mount, strip_segments},
    replace,
};
use crate::{
    message::{Field, Fields, Name, Request, Uri},
    net::Endpoint,
    upstream::{self, Server},
};

const WITH_URLS: [Name; 5] = [Name::Location, Name::ContentLocation, Name::Refresh, Name::Link, Name::WwwAuthenticate];

/// Headers of frameworks and APIs that hold one URL for the client to follow. Only a full URL in them is rewritten.
const OTHERS_WITH_URL: [&str; 9] = [
    "HX-Location",
    "HX-Push-Url",
    "HX-Redirect",
    "HX-Replace-Url",
    "Operation-Location",
    "Turbolinks-Location",
    "URI",
    "X-Inertia-Location",
    "X-Pingback",
];

/// Rewrites the `fields` of a response. `sent` are those of the request that `server` got.
#[inline]
pub fn make_public(proxied: ProxyRequest<'_>, server: &Server, sent: &Fields, fields: &mut Fields) {
    let ProxyRequest { route, request, .. } = proxied;
    let has_urls = || fields.has_any(&WITH_URLS) || fields.others().any(is_other_url);
    let may_change_cookies = || {
        let CookieRewrite { domain, path, attributes } = &route.settings.rewrite_cookie;
        let is_relocated = request.rewritten.is_some() || sent.get(Name::Host) != request.fields.get(Name::Host);
        is_relocated || !domain.is_empty() || !path.is_empty() || !attributes.is_empty()
    };
    if route.settings.rewrite_location.is_some() && has_urls() || fields.has(Name::SetCookie) && may_change_cookies() {
        UrlRewriter::new(proxied, server, sent).rewrite(fields);
    }
}

#[inline(always)]
fn is_other_url(field: Field<'_>) -> bool {
    field.value.starts_with(b"http") && OTHERS_WITH_URL.iter().any(|name| field.is(name))
}

/// Rewrites the URLs of one response, from the app's view of the site to the client's.
struct UrlRewriter<'a> {
    request: &'a Request,
    server: &'a Server,
    /// The `Host` that the app got.
    host: &'a str,
    /// The `X-Forwarded-Prefix` that the app got, which includes that of a proxy before us.
    prefix: Option<&'a str>,
    mount: Option<Mount>,
    /// The table of `rewrite_location`, or `None` if that is off and only `rewrite_cookie` applies.
    locations: Option<&'a [Replacement]>,
    cookies: &'a CookieRewrite,
}

impl<'a> UrlRewriter<'a> {
    fn new(
        ProxyRequest { upstream, route, request, .. }: ProxyRequest<'a>,
        server: &'a Server,
        sent: &'a Fields,
    ) -> Self {
        let text = |value: Option<&'a [u8]>| str::from_utf8(value?).ok();
        // A script is told its public path, in REQUEST_URI and SCRIPT_NAME.
        let mount = Mount::of(route, request).filter(|_| !matches!(upstream.config.protocol, Protocol::Cgi(_)));
        let prefix = mount.as_ref().and_then(|_| text(sent.named("X-Forwarded-Prefix").next()));
        let prefix = prefix.map(|prefix| prefix.trim_end_matches('/')).filter(|prefix| !prefix.is_empty());
        let (locations, cookies) = (route.settings.rewrite_location.as_deref(), &route.settings.rewrite_cookie);
        let host = text(sent.get(Name::Host)).unwrap_or_default();
        Self { request, server, host, prefix, mount, locations, cookies }
    }

    fn rewrite(&self, fields: &mut Fields) {
        let changes = fields.iter().enumerate().filter_map(|(index, field)| Some((index, self.value(field)?)));
        let changes: Vec<_> = changes.collect();
        if changes.is_empty() {
            return;
        }
        let mut changes = changes.iter().peekable();
        let rewritten = fields.iter().enumerate().map(|(index, field)| match changes.next_if(|it| it.0 == index) {
            Some((_, value)) => Field { value: value.as_bytes(), ..field },
            None => field,
        });
        *fields = rewritten.collect();
    }

    /// Returns the rewritten value of a field. Like the methods below, it returns `None` if nothing changes.
    fn value(&self, field: Field<'_>) -> Option<String> {
        match field.known {
            Name::SetCookie => {
                let old = str::from_utf8(field.value).ok()?;
                let new = self.rewrites_cookies().then(|| self.cookie(old)).flatten();
                replace::cookie_attributes(&self.cookies.attributes, new.as_deref().unwrap_or(old)).or(new)
            }
            _ if self.locations.is_none() => None,
            Name::Location | Name::ContentLocation => self.url(&Uri::escape_non_utf8(field.value)),
            Name::Other if is_other_url(field) => self.url(&Uri::escape_non_utf8(field.value)),
            Name::Refresh => self.refresh(str::from_utf8(field.value).ok()?),
            Name::Link => self.links(str::from_utf8(field.value).ok()?),
            Name::WwwAuthenticate => self.challenge(str::from_utf8(field.value).ok()?),
            _ => None,
        }
    }

    fn rewrites_cookies(&self) -> bool {
        let is_relocated = || self.mount.is_some() || self.host != self.request.authority();
        !self.cookies.domain.is_empty() || !self.cookies.path.is_empty() || self.locations.is_some() && is_relocated()
    }

    fn url(&self, url: &str) -> Option<String> {
        let replace = |url: &str| replace::url(self.locations?, self.request, url);
        if let Some(new) = replace(url) {
            return Some(new);
        }
        if url.starts_with('/') && !names_host(url) {
            return self.path(url).filter(|path| !names_host(path));
        }
        let (https, rest) = match conf::split_scheme(url) {
            None => (self.request.client.https, url.strip_prefix("//")?),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (false, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (true, rest),
            Some(_) => return None,
        };
        let (authority, path) = conf::split_authority(rest);
        let public = self.request.authority();
        let origin = if public.is_empty() {
            return None;
        } else if self.is_same(authority, https, public) {
            // A redirect from HTTP to HTTPS is deliberate, so it stays.
            match https || !self.request.client.https {
                true => url[..url.len() - path.len()].to_owned(),
                false => format!("https://{public}"),
            }
        } else if self.is_inner(authority, https) {
            format!("{}://{public}", self.request.client.scheme())
        } else {
            return None;
        };
        let slash = if path.starts_with('/') { "" } else { "/" };
        let absolute = format!("{slash}{path}");
        let public_path = match replace(&absolute) {
            Some(new) if !new.starts_with('/') || names_host(&new) => return Some(new),
            new => new.or_else(|| self.path(&absolute)),
        };
        Some(origin + public_path.as_deref().unwrap_or(path)).filter(|new| new != url)
    }

    fn path(&self, path: &str) -> Option<String> {
        let mount = self.mount.as_ref()?;
        mount.to_public(path).filter(|_| self.prefix.is_none_or(|prefix| strip_segments(path, prefix).is_none()))
    }

    /// Whether a URL's authority is the `Host` value `host`, where either may leave out a default port.
    fn is_same(&self, authority: &str, https: bool, host: &str) -> bool {
        let ((name, port), (host_name, host_port)) = (split_port(authority), split_port(host));
        let (default, clients_default) = (default_port(https), default_port(self.request.client.https));
        name.eq_ignore_ascii_case(host_name)
            && match host_port {
                Some(host_port) => port.unwrap_or(default) == host_port,
                None => port.is_none_or(|port| port == default || port == clients_default),
            }
    }

    /// Whether a URL's authority is one by which only the proxy knows the app: its address, the `Host` that it got,
    /// or that host with the port that it listens on.
    fn is_inner(&self, authority: &str, https: bool) -> bool {
        let (name, port) = split_port(authority);
        let configured = upstream::authority(self.server.config);
        let (address, own_port) = split_port(&self.server.label);
        // Frameworks build URLs from the address that they bind, which may be a wildcard or `localhost`.
        let is_loopback = matches!(self.server.endpoint, Endpoint::Tcp(address) if address.ip().is_loopback());
        let alias = if is_loopback { "localhost" } else { address };
        let own_names = [address, alias, "0.0.0.0", "[::]", split_port(&configured).0, split_port(self.host).0];
        // The public name with a default port is the site on its other listener.
        let port = port.or((!name.eq_ignore_ascii_case(&self.request.host())).then(|| default_port(https)));
        self.is_same(authority, https, self.host)
            || port.is_some() && port == own_port && own_names.iter().any(|own| own.eq_ignore_ascii_case(name))
    }

    /// Rewrites a `Refresh` value such as `5; url=/next`, where the URL may be quoted and `url=` left out.
    fn refresh(&self, value: &str) -> Option<String> {
        let rest = value[value.find([';', ','])? + 1..].trim_start();
        let named = rest.split_once('=').filter(|(key, _)| key.trim_end().eq_ignore_ascii_case("url"));
        let rest = named.map_or(rest, |(_, rest)| rest).trim_start_matches([' ', '\'', '"']);
        let url = rest.trim_end_matches(['\'', '"']);
        Some(format!("{}{}{}", &value[..value.len() - rest.len()], self.url(url)?, &rest[url.len()..]))
    }

    /// Rewrites a `Link` value. Each URL is in angle brackets, outside the quoted parameters (RFC 8288 section 3).
    fn links(&self, value: &str) -> Option<String> {
        let (mut rewritten, mut copied) = (String::new(), 0);
        let (mut bytes, mut is_quoted) = (value.bytes().enumerate(), false);
        while let Some((index, byte)) = bytes.next() {
            match byte {
                b'"' => is_quoted = !is_quoted,
                b'\\' if is_quoted => drop(bytes.next()),
                b'<' if !is_quoted => {
                    let (end, _) = bytes.find(|&(_, byte)| byte == b'>')?;
                    if let Some(url) = self.url(&value[index + 1..end]) {
                        rewritten.extend([&value[copied..=index], &url]);
                        copied = end;
                    }
                }
                _ => {}
            }
        }
        (copied > 0).then(|| rewritten + &value[copied..])
    }

    /// Rewrites the URLs in a `Bearer` challenge's quoted parameters: a container registry's `realm`, or RFC 9728's
    /// `resource_metadata`.
    fn challenge(&self, value: &str) -> Option<String> {
        value.get(.."Bearer ".len()).filter(|scheme| scheme.eq_ignore_ascii_case("Bearer "))?;
        let rewrite = |text: &str| self.url(text).filter(|_| text.contains("://")).unwrap_or_else(|| text.into());
        Some(value.split('"').map(rewrite).collect::<Vec<_>>().join("\"")).filter(|new| new != value)
    }

    /// Rewrites a cookie's `Path` and `Domain`, since a browser would never send it back with the app's.
    fn cookie(&self, value: &str) -> Option<String> {
        // A browser drops a `__Host-` cookie that has a domain, or any path but `/`.
        let is_pinned = value.get(..7).is_some_and(|start| start.eq_ignore_ascii_case("__Host-"));
        let (pair, attributes) = value.split_once(';').filter(|_| !is_pinned)?;
        let mut cookie = pair.to_owned();
        for attribute in attributes.split(';') {
            let (key, old) = attribute.split_once('=').unwrap_or_default();
            let new = match (key.trim().to_ascii_lowercase().as_str(), old.trim()) {
                ("path", path) if path.starts_with('/') => self.cookie_path(path),
                ("domain", domain) => self.cookie_domain(domain.trim_start_matches('.')),
                _ => None,
            };
            match new.as_deref() {
                None => cookie.extend([";", attribute]),
                Some("") => {}
                Some(new) => cookie.extend([";", key, "=", new]),
            }
        }
        Some(cookie).filter(|new| new != value)
    }

    /// `Path=/` changes only by `rewrite_cookie`, since an app may mean its cookie for the whole site.
    fn cookie_path(&self, path: &str) -> Option<String> {
        let mounted = self.locations.filter(|_| path != "/").and_then(|_| self.path(path));
        let replaced = |path: &str| replace::cookie_path(&self.cookies.path, self.request, path);
        // A rule for all paths must not add its prefix to the app's inner prefix.
        let takes_all = matches!(&self.cookies.path[..], [only] if only.from == "/");
        match mounted {
            Some(new) if takes_all && replaced(&new).as_ref() == Some(&new) => Some(new),
            mounted => replaced(path).or(mounted),
        }
    }

    fn cookie_domain(&self, domain: &str) -> Option<String> {
        replace::cookie_domain(&self.cookies.domain, self.request, domain)
            .or_else(|| self.locations.and(self.domain(domain)))
    }

    fn domain(&self, domain: &str) -> Option<String> {
        let (public, domain) = (self.request.host(), domain.to_ascii_lowercase());
        let covers_public = public.strip_suffix(&domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
        let is_inner = domain.eq_ignore_ascii_case(split_port(self.host).0);
        (is_inner && !covers_public && !public.is_empty()).then(|| public.into_owned())
    }
}

/// Whether a browser would find a host in `path`. It takes what follows `//` or `/\` for one, and skips tabs.
pub(super) fn names_host(path: &str) -> bool {
    path.get(1..).is_some_and(|rest| rest.trim_start_matches('\t').starts_with(['/', '\\']))
}

fn split_port(authority: &str) -> (&str, Option<u16>) {
    let split = authority.rsplit_once(':').and_then(|(name, port)| Some((name, Some(port.parse().ok()?))));
    split.unwrap_or((authority, None))
}

fn default_port(https: bool) -> u16 {
    if https { 443 } else { 80 }
}
