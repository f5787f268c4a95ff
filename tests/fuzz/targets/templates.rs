//! Placeholders, from the config's text to a header, a URL or a file's path. The lines of an input are a template, a
//! request's target, its Host, the value of a header and a cookie that are named `a`, and a user's name.

#![no_main]

use std::{cell::RefCell, collections::HashMap, io::Write, sync::LazyLock};

use conf::{Action, Placeholder, Template, TemplatePart};
use fastrand::Rng;
use percent_encoding::percent_decode_str;
use turnpike_fuzz::{
    input,
    message::{Client, Field, Fields, Method, Name, Request, RequestHead, Uri, Version, file_path, template},
};

/// The marker that a harmless request has for every value. No template contains it.
const MARK: &str = "zq";

thread_local! {
    /// A cache of loaded templates. Loading is slow, and most inputs share their template with another.
    static LOADED: RefCell<HashMap<String, [Option<Template>; 2]>> = RefCell::default();
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((source, lines)) = input::first_line(input).filter(|(source, _)| !source.contains(['z', 'Z'])) else {
        return;
    };
    let Some(request) = request(lines, &mut input::choices(input)) else { return };
    LOADED.with_borrow_mut(|loaded| {
        if loaded.len() == 1 << 14 {
            loaded.clear();
        }
        let [value, url] = loaded.entry(source.into()).or_insert_with(|| [load_value(source), load_url(source)]);
        value.iter().for_each(|value| check_value(value, &request));
        value.iter().for_each(|value| check_file(value, &request));
        url.iter().for_each(|url| check_url(url, &request));
    });
});

fn load(key: &str, source: &str, others: &str) -> Option<conf::Config> {
    // A JSON string is a valid TOML string, and `$${` prevents the expansion of environment variables.
    let value = serde_json::to_string(&source.replace("${", "$${")).unwrap();
    let mut file = tempfile::NamedTempFile::new().unwrap();
    let config = format!("[[site]]\nlisten = 8080\n[[site.route]]\nregex = '()()'\n{others}\n{key} = {value}");
    file.write_all(config.as_bytes()).unwrap();
    conf::load(file.path()).ok().map(|(config, _)| config)
}

fn load_url(source: &str) -> Option<Template> {
    match &load("redirect", source, "")?.sites[0].routes[0].action {
        Action::Redirect { to, .. } => Some(to.clone()),
        _ => unreachable!(),
    }
}

/// Loads a header value's template, and checks that only braces are added to or lost from the source.
fn load_value(source: &str) -> Option<Template> {
    let config = load("response_headers.X", source, "respond = 204")?;
    let template = config.sites[0].routes[0].settings.response_headers.first()?.values.first()?.clone();
    let spell = |part: &TemplatePart| match part {
        TemplatePart::Text(text) => text.clone(),
        TemplatePart::Request(Placeholder::Header(name)) => format!("header.{name}"),
        TemplatePart::Request(Placeholder::Cookie(name)) => format!("cookie.{name}"),
        TemplatePart::Request(Placeholder::Capture(group @ 1..=2)) => group.to_string(),
        TemplatePart::Request(other) => format!("{other:?}"),
        TemplatePart::Outcome(_) => panic!("only a log knows the outcome"),
    };
    let plain = |text: &str| text.replace(['{', '}', '_'], "").to_ascii_lowercase();
    assert_eq!(plain(&template.parts.iter().map(spell).collect::<String>()), plain(source.trim_matches([' ', '\t'])));
    Some(template)
}

/// Builds a request, which is HTTP/1.0 if it has no Host. The user's name may hold any characters.
fn request(lines: &[u8], random: &mut Rng) -> Option<Request> {
    let mut lines = lines.splitn(4, |&byte| byte == b'\n');
    let [target, host, value, user] = [(); 4].map(|()| lines.next().unwrap_or_default());
    let mut fields = Fields::default();
    if !host.is_empty() {
        fields.push(Name::Host, host);
    }
    fields.push_field(Field::new(b"a", value));
    fields.push(Name::Cookie, [b"a=", value].concat());
    fields.push(Name::XRequestId, value);
    let head = RequestHead::new(Method::Get, Version::Http10, Uri::parse(str::from_utf8(target).ok()?).ok()?, fields);
    let mut request = Request::new(head, Client::new([127, 0, 0, 1].into(), false));
    request.check().ok()?;
    request.user = Some(String::from_utf8_lossy(user).into());
    request.client.subject = request.user.as_deref().map(Into::into);
    // An id that the request does not bring would be random, and so differ from the harmless request's.
    static TRUSTED: LazyLock<[String; 1]> = LazyLock::new(|| ["X-Request-Id".into()]);
    (request.client.trusted, request.client.trusted_headers) = (true, &*TRUSTED);
    let length = request.uri.decoded().len();
    let mut cuts = [(); 4].map(|()| random.usize(..=length));
    cuts.sort_unstable();
    request.captures = vec![cuts[0]..cuts[1], cuts[2]..cuts[3]];
    Some(request)
}

/// Checks that no value can add a line to a head.
fn check_value(value: &Template, request: &Request) {
    let text = template::text(value, request);
    assert!(text.iter().all(|&byte| byte == b'\t' || !byte.is_ascii_control()), "{}", text.escape_ascii());
}

/// Checks that a candidate of `try_files` stays under the root.
fn check_file(candidate: &Template, request: &Request) {
    let Some(file) = file_path::expand(candidate, request, request.uri.decoded()) else { return };
    let names: Vec<_> = file.strip_suffix(b"/").unwrap_or(&file).split(|&byte| byte == b'/').collect();
    let is_plain = |name: &&[u8]| !matches!(*name, b"" | b"." | b"..") && !name.contains(&0);
    assert!(file.starts_with(b"/") && names[1..].iter().all(is_plain), "{}", file.escape_ascii());
}

/// Checks that the URL has the same structure as the template gives for a harmless request.
fn check_url(to: &Template, request: &Request) {
    let Ok(url) = template::url(to, request, &request.uri) else { return };
    assert!(url.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\'), "{url}");

    let query = request.uri.query().map_or("", |query| if query.is_empty() { "?" } else { "?zq" });
    let mut harmless = self::request(format!("/zq{query}\nzq\nzq\nzq").as_bytes(), &mut Rng::with_seed(0)).unwrap();
    harmless.captures = vec![1..3, 1..3];
    for part in &to.parts {
        match part {
            TemplatePart::Request(Placeholder::Header(name)) => {
                harmless.head.fields.retain(|field| !field.is(name));
                harmless.head.fields.push_field(Field::new(name.as_bytes(), MARK.as_bytes()));
            }
            TemplatePart::Request(Placeholder::Cookie(name)) => {
                harmless.head.fields.push(Name::Cookie, format!("{name}={MARK}"))
            }
            _ => {}
        }
    }
    let has = |wanted: fn(&Placeholder) -> bool| {
        to.parts.iter().any(|it| matches!(it, TemplatePart::Request(it) if wanted(it)))
    };
    // `{header.cookie}` and a cookie placeholder read the same field, so the harmless request's values would differ.
    if has(|it| matches!(it, Placeholder::Header(name) if name.eq_ignore_ascii_case("cookie"))) {
        return;
    }
    let Ok(model) = template::url(to, &harmless, &harmless.uri) else { return };
    // A template that itself has no host after its two slashes leaves that to the path.
    if model.starts_with("///") || model.contains(":///") {
        return;
    }
    let story = format!("{url} is not like {model}");
    let (url, model) = (Url::of(&url), Url::of(&model));

    // A template that takes the scheme from a value lets that value choose the whole URL.
    if model.scheme.is_some_and(|scheme| scheme.contains(MARK)) {
        return;
    }
    for (part, model) in [(url.scheme, model.scheme), (url.authority, model.authority)] {
        assert_eq!(part.is_some(), model.is_some(), "{story}");
        let (part, model) = (part.unwrap_or_default(), model.unwrap_or_default());
        assert!(fits(part, model) && part.matches('@').count() == model.matches('@').count(), "{story}");
    }
    assert!(fits(&url.path.replace('/', ""), &model.path.replace('/', "")), "{story}");
    assert!(fits(url.query, model.query), "{story}");
    assert!(fits(url.fragment, model.fragment), "{story}");
    assert!(climbs(url.path) <= climbs(model.path), "{story}");
    if !has(|it| matches!(it, Placeholder::Path | Placeholder::Uri)) {
        let slashes = |part: &TemplatePart| match part {
            TemplatePart::Request(group @ Placeholder::Capture(_)) => {
                template::value(group, request, &request.uri).iter().filter(|&&byte| byte == b'/').count()
            }
            _ => 0,
        };
        assert!(depth(url.path) <= depth(model.path) + to.parts.iter().map(slashes).sum::<usize>(), "{story}");
    }
    if !has(|it| matches!(it, Placeholder::Query | Placeholder::AndQuery | Placeholder::Uri)) {
        assert_eq!(url.query.matches(['&', '=']).count(), model.query.matches(['&', '=']).count(), "{story}");
    }
}

/// A URL split as in RFC 3986 appendix B, except that extra slashes before the host are skipped, as browsers do.
struct Url<'a> {
    scheme: Option<&'a str>,
    authority: Option<&'a str>,
    path: &'a str,
    query: &'a str,
    fragment: &'a str,
}

impl<'a> Url<'a> {
    fn of(url: &'a str) -> Self {
        let (rest, fragment) = url.split_once('#').unwrap_or((url, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let scheme = rest.split_once(':').filter(|(scheme, _)| !scheme.contains(['/', '[']));
        let rest = scheme.map_or(rest, |(_, rest)| rest);
        let host = rest.strip_prefix("//").map(|rest| rest.trim_start_matches('/'));
        let host = host.map(|rest| rest.split_at(rest.find('/').unwrap_or(rest.len())));
        let path = host.map_or(rest, |(_, path)| path);
        Self { scheme: scheme.map(|it| it.0), authority: host.map(|it| it.0), path, query, fragment }
    }
}

/// Whether `text` is `model` with anything in the place of each mark.
fn fits(text: &str, model: &str) -> bool {
    let Some((first, rest)) = model.split_once(MARK) else { return text == model };
    let (middle, last) = rest.rsplit_once(MARK).unwrap_or(("", rest));
    let text = text.strip_prefix(first).and_then(|text| text.strip_suffix(last));
    text.and_then(|text| middle.split(MARK).try_fold(text, |text, piece| Some(text.split_once(piece)?.1))).is_some()
}

/// Counts the segments before the last, except those that are empty or hold only escaped slashes.
fn depth(path: &str) -> usize {
    path.rsplit('/').skip(1).filter(|segment| percent_decode_str(segment).any(|byte| byte != b'/')).count()
}

fn climbs(path: &str) -> usize {
    percent_decode_str(path).decode_utf8_lossy().split('/').filter(|&segment| segment == "..").count()
}
