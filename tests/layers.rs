//! The architecture as a test: what each module may import, and which files may hold global state or callbacks.
//!
//! Each table has one row, `module: imports;`, for each top-level module of a crate. A row may name only earlier rows,
//! so there is no cycle. The crate's root file stands above all rows.

use std::{
    fs,
    path::{Path, PathBuf},
};

const WORKER: &str = "
    sys:;
    runtime:;
    lifecycle: runtime;
    link: runtime;
    master: runtime link;
    tls: runtime;
    net: sys runtime tls;
    mime:;
    fs: sys runtime master net mime;
    message: runtime net mime fs;
    metrics: message;
    log: runtime message metrics;
    stats: runtime master log;
    permits: runtime master log;
    prepare: tls fs;
    proto: runtime net fs message metrics log;
    cluster: runtime lifecycle master net log;
    upstream: runtime lifecycle master tls net message metrics log prepare proto cluster;
    filter: runtime mime fs message log;
    file_cache: runtime net mime fs message prepare filter;
    access: runtime master message log prepare upstream permits;
    cache: runtime link mime fs message log upstream filter;
    context: cache runtime lifecycle master tls net fs stats prepare upstream file_cache access permits;
    streams: runtime net message metrics log upstream access context permits;
    handler: cache runtime net mime fs message log stats prepare proto upstream filter file_cache access context;
    pipeline: runtime lifecycle message metrics log prepare filter access context handler permits;
    explain: cache runtime master fs message prepare proto filter access context handler pipeline;
    front: streams runtime lifecycle tls net message metrics log proto context pipeline permits;
    server: streams tls runtime lifecycle master net proto metrics log prepare context front permits;
";

const IPC: &str = "
    log:;
    syslog: log;
    metrics: log;
    permits:;
    watched:;
    purge:;
    bytes:;
    stream: bytes;
    message: purge bytes stream permits watched metrics;
    channel: message;
    gcra: message;
    quic:;
    time:;
    cache: bytes metrics purge time;
";

const STORE: &str = "
    format:;
    name:;
    file: format name;
    summary: format;
    index: summary;
    helper: format name file summary index;
";

const CONF: &str = "
    url:;
    secrets: url;
    source: secrets;
    report: secrets source;
    model: secrets source report;
    document: source;
    keys: document;
    read: url source report model document keys;
    files: source document read;
    load: url source report model document keys read files;
    command: source report model document read files load;
    argument: source report model document read;
    explain: source model keys;
    lint: report model;
";

const IMPORT: &str = "
    syntax:;
    findings: syntax;
    pattern:;
    value: pattern;
    table: value;
    condition: pattern value;
    nginx: syntax findings pattern;
    matchers: pattern table condition nginx;
    trace: syntax findings pattern value condition nginx;
    route: syntax findings pattern value table condition nginx matchers trace;
    site: syntax findings pattern value table condition nginx matchers trace route;
    output: syntax findings table nginx site;
";

const MASTER: &str = "
    sys:;
    error:;
    cli:;
    status:;
    supervisor:;
    account:;
    inherited_fds:;
    safe_path:;
    file_meta:;
    quick_site: cli;
    certificate_store: account;
    check: account safe_path;
    logs: safe_path;
    pid_file: safe_path;
    sandbox:;
    config: account quick_site certificate_store check logs sandbox;
    shared: supervisor;
    signals: sys supervisor;
    socket_file:;
    control: sys error supervisor inherited_fds socket_file;
    listeners: sys inherited_fds socket_file;
    sockets: inherited_fds pid_file control listeners;
    generation: supervisor certificate_store logs config sockets;
    title: sys;
    child: sys safe_path supervisor account certificate_store inherited_fds logs sandbox config signals title;
    certs_command: cli status config control;
    upgrade: sys supervisor inherited_fds logs config shared control listeners sockets child;
    daemon: sys error supervisor inherited_fds logs config shared signals control listeners sockets generation
        title child upgrade file_meta quick_site certificate_store;
";

const CERTS: &str = "
    failure:;
    message:;
    issued:;
    record: failure;
    store: failure;
    link: failure message;
    entry: failure issued record store;
    local: failure issued store;
    acme: failure message issued record store link entry;
    job: failure message record store link entry local acme;
    scheduler: failure message record store link entry job;
    listing: store entry local;
    tests: record store entry local acme listing;
";

const CRATES: [(&str, &str); 7] = [
    ("worker/certs/src", CERTS),
    ("worker/src", WORKER),
    ("worker/ipc/src", IPC),
    ("worker/store/src", STORE),
    ("conf/src", CONF),
    ("conf/import/src", IMPORT),
    ("master", MASTER),
];

/// All that the master may take from the worker crate.
const WORKER_API: [&str; 6] = ["Prepared", "CertificateFiles", "run", "Boot", "explain", "Question"];

/// The code that may keep thread-local or global state: the runtime, logs, counters, and pools and caches that do not
/// affect behaviour. All other state belongs to `Worker`, or to the master's `Daemon`.
const GLOBAL_STATE: [&str; 12] = [
    "conf/import/src/pattern/mod.rs",
    "worker/src/runtime",
    "worker/src/log",
    "worker/ipc/src/log.rs",
    "worker/src/metrics.rs",
    "worker/src/message/date.rs",
    "worker/src/message/fields/store.rs",
    "worker/src/message/uri.rs",
    "worker/src/fs/file.rs",
    "worker/src/net/pipe.rs",
    "worker/src/proto/h3/file_frames.rs",
    "worker/src/tls/session.rs",
];

/// The code that may use function pointers, or trait objects of closures and of our own traits. A stored callback would
/// let a module call one that it may not import. The runtime runs tasks and jobs, and the others stay within a module.
const CALLBACKS: [&str; 7] = [
    "worker/src/runtime",
    "worker/src/handler/status/prometheus",
    "worker/ipc/src/channel.rs",
    "worker/ipc/src/metrics/counts.rs",
    "conf/src/load/inherit.rs",
    "conf/src/load/upstream.rs",
    "master/check/paths.rs",
];

/// A Rust file, without its comments.
struct SourceFile {
    /// Relative to the workspace.
    path: PathBuf,
    code: String,
}

fn sources(dir: &str) -> Vec<SourceFile> {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = files_under(&workspace.join(dir)).into_iter().filter(|file| file.extension() == Some("rs".as_ref()));
    let read = |file: PathBuf| SourceFile {
        code: without_comments(&fs::read_to_string(&file).unwrap()),
        path: file.strip_prefix(workspace).unwrap().into(),
    };
    files.map(read).collect()
}

fn rows(table: &str) -> Vec<(&str, Vec<&str>)> {
    let rows = table.split(';').filter_map(|row| row.split_once(':'));
    rows.map(|(module, imports)| (module.trim(), imports.split_whitespace().collect())).collect()
}

/// Returns the files of all crates whose code, apart from tests, passes `test`, unless they lie under one of `allowed`.
fn offenders(allowed: &[&str], test: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let files = CRATES.iter().flat_map(|(dir, _)| sources(dir));
    let files = files.filter(|file| !file.path.with_extension("").iter().any(|name| name == "tests"));
    let found = files.filter(|file| test(file.code.split("mod tests {").next().unwrap()));
    found.map(|file| file.path).filter(|path| !allowed.iter().any(|allowed| path.starts_with(allowed))).collect()
}

fn is_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn first_name(text: &str) -> &str {
    text.trim_start().split(|c| !is_name(c)).next().unwrap()
}

/// Returns the first name of a path, or of each path in a `{...}` list.
fn heads(path: &str) -> Vec<&str> {
    if !path.starts_with('{') {
        return vec![first_name(path)];
    }
    let (mut names, mut depth) = (Vec::new(), 0);
    for (at, c) in path.char_indices() {
        depth += i32::from(c == '{') - i32::from(c == '}');
        match (depth, c) {
            (0, _) => break,
            (1, '{' | ',') => names.push(first_name(&path[at + 1..])),
            _ => {}
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

/// Returns the names that a file takes from the root of its crate, which lies `depth` modules above it.
fn imports(code: &str, depth: usize) -> Vec<&str> {
    // Within an inline test module, `super` is the file itself.
    let outside_tests = code.split("mod tests {").next().unwrap();
    let root = "super::".repeat(depth);
    let paths = code.split("crate::").skip(1).chain(outside_tests.split(&root).skip(1));
    paths.flat_map(heads).collect()
}

fn without_comments(source: &str) -> String {
    source.lines().filter(|line| !line.trim_start().starts_with("//")).flat_map(|line| [line, "\n"]).collect()
}

fn files_under(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

#[test]
fn imports_are_found_in_every_form() {
    let source =
        "// crate::no\nuse crate::{a::{x, y},\n b,\n};\nuse super::{own};\nfn f() { super::super::c::g(crate::d::H) }";
    assert_eq!(imports(&without_comments(source), 2), ["a", "b", "d", "c"]);
}

#[test]
fn the_tables_have_no_cycle() {
    for (dir, table) in CRATES {
        let rows = rows(table);
        for (index, (module, imports)) in rows.iter().enumerate() {
            for import in imports {
                assert!(
                    rows[..index].iter().any(|(lower, _)| lower == import),
                    "{dir}: {import} is not below {module}"
                );
            }
        }
    }
}

#[test]
fn each_module_imports_only_what_its_row_allows() {
    let mut violations = Vec::new();
    for (dir, table) in CRATES {
        let rows = rows(table);
        for SourceFile { path, code } in sources(dir) {
            let name = path.strip_prefix(dir).unwrap().to_str().unwrap();
            if matches!(name, "lib.rs" | "main.rs") {
                continue;
            }
            let row = rows.iter().find(|(module, _)| *module == first_name(name));
            let (module, allowed) = row.unwrap_or_else(|| panic!("{} has no row", path.display()));
            let imports = imports(&code, name.trim_end_matches("/mod.rs").split('/').count());
            let forbidden = imports.into_iter().filter(|import| import != module && !allowed.contains(import));
            violations.extend(forbidden.map(|import| format!("{} imports {import}", path.display())));
        }
    }
    assert!(violations.is_empty(), "{violations:#?}");
}

#[test]
fn the_worker_exports_only_its_entry_points_to_the_master() {
    let root = sources("worker/src").into_iter().find(|file| file.path.ends_with("src/lib.rs")).unwrap().code;
    let items = root.split("pub ").skip(1);
    let exports: Vec<_> =
        items.flat_map(|item| heads(item.split(';').next().unwrap().rsplit("::").next().unwrap())).collect();
    assert!(!exports.is_empty() && exports.iter().all(|name| WORKER_API.contains(name)), "{exports:?}");
}

#[test]
fn the_lowest_layers_know_nothing_of_http() {
    for (module, imports) in rows(WORKER).iter().filter(|(module, _)| ["sys", "runtime", "net", "fs"].contains(module))
    {
        assert!(!imports.iter().any(|import| ["message", "proto"].contains(import)), "{module}: {imports:?}");
        for SourceFile { path, code } in sources(&format!("worker/src/{module}")) {
            assert!(!["http::", "httpdate"].iter().any(|name| code.contains(name)), "{}", path.display());
        }
    }
}

#[test]
fn application_state_is_not_global() {
    let is_mutable_static = |line: &str| {
        let line = line.trim_start().trim_start_matches("pub ");
        line.starts_with("static ")
            && ["mut ", "Mutex", "RwLock", "Atomic", "OnceLock"].iter().any(|word| line.contains(word))
    };
    let found = offenders(&GLOBAL_STATE, |code| code.contains("thread_local!") || code.lines().any(is_mutable_static));
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn no_callback_goes_around_the_tables() {
    let all: Vec<_> = CRATES.iter().flat_map(|(dir, _)| sources(dir)).collect();
    let traits = all.iter().flat_map(|file| file.code.split("trait ").skip(1)).map(first_name);
    let traits: Vec<_> = traits.chain(["Fn", "FnMut", "FnOnce"]).collect();
    let found = offenders(&CALLBACKS, |code| {
        let mut objects = code
            .split("dyn ")
            .skip(1)
            .filter_map(|rest| rest.split(|c| !is_name(c) && c != ':').next()?.rsplit(':').next());
        objects.any(|name| traits.contains(&name))
            || code.match_indices("fn(").any(|(at, _)| !code[..at].ends_with(is_name))
    });
    assert!(found.is_empty(), "{found:#?}");
}
