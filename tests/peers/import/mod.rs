//! `turnpike import`, proved by behaviour: nginx and the imported config stand before the same files and apps, and must
//! answer the same requests alike. They may differ only in ways that the import's report names.

mod answer;
mod apps;
mod differences;
mod localize;
mod random;
mod requests;
mod rig;

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use self::rig::Comparison;
use crate::harness::Setup;

/// Names a directory of nginx configs to compare in place of those in `configs/`.
const DIRECTORY: &str = "TURNPIKE_NGINX_CONFIGS";
/// Gives the seeds of the random configs, such as `0..500`.
const SEEDS: &str = "TURNPIKE_NGINX_SEEDS";
/// If set, the output and the announced differences of every config are printed.
const VERBOSE: &str = "TURNPIKE_NGINX_VERBOSE";
const IN_NAMESPACE: &str = "TURNPIKE_IN_NAMESPACE";

/// Runs the current test again in a network namespace of its own, and returns true only there. Configs can then keep
/// their ports, and nothing in them can reach another host, or the machine's own response cache.
fn enter_namespace() -> bool {
    if env::var_os(IN_NAMESPACE).is_some() {
        return true;
    }
    let mut command = Command::new("unshare");
    let setup = r#"ip link set lo up && mount -t tmpfs tmpfs /var/cache && exec "$@""#;
    command.args(["--net", "--mount", "sh", "-c", setup, "sh"]).arg(env::current_exe().unwrap());
    let output = command
        .args(["--exact", "--nocapture", thread::current().name().unwrap()])
        .env(IN_NAMESPACE, "1")
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    println!("{text}");
    assert!(output.status.success() && text.contains("1 passed"), "{}", String::from_utf8_lossy(&output.stderr));
    false
}

/// Counts the lines that are neither blank nor comments.
fn lines(text: &str) -> usize {
    text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')).count()
}

/// Counts the lines of an nginx config in the same way, with those of its includes other than `mime.types`.
fn lines_with_includes(text: &str, dir: &Path) -> usize {
    let names = text.lines().filter_map(|line| line.trim().strip_prefix("include ")?.split(';').next());
    let read =
        |name: &str| [dir, Path::new("/etc/nginx")].iter().find_map(|dir| fs::read_to_string(dir.join(name)).ok());
    let included = names.filter(|name| !name.ends_with("mime.types")).filter_map(|name| read(name.trim()));
    lines(text) + included.map(|text| lines_with_includes(&text, dir)).sum::<usize>()
}

fn print_details(comparison: &Comparison) {
    if env::var_os(VERBOSE).is_some() {
        println!("{}", comparison.details());
    }
}

#[test]
fn imported_configs_behave_as_nginx_does() {
    if !enter_namespace() {
        return;
    }
    let own = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/peers/import/configs");
    let dir = env::var_os(DIRECTORY).map_or(own.clone(), PathBuf::from);
    let mut paths: Vec<_> = fs::read_dir(&dir).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension() == Some("conf".as_ref()));
    paths.sort();
    let (mut failures, mut complete, mut requests, mut sizes) = (String::new(), 0, 0, [0; 2]);
    for path in &paths {
        let (name, text) = (path.file_name().unwrap().display(), fs::read_to_string(path).unwrap());
        let mut comparison = Comparison::of(&text, &dir);
        // The comparison changes paths and drops some directives, so the config as it is must be complete too.
        let import = Setup::new().cli_exactly(&["import", path.to_str().unwrap()]);
        comparison.is_complete &= import.code == Some(0);
        let own_sizes = [lines_with_includes(&text, &dir), lines(&import.stdout)];
        println!("{name}: {} lines to {}, {comparison}", own_sizes[0], own_sizes[1]);
        print_details(&comparison);
        (0..2).for_each(|index| sizes[index] += own_sizes[index]);
        complete += usize::from(comparison.is_complete);
        requests += comparison.requests;
        if !comparison.differences.is_empty() || dir == own && !comparison.is_complete {
            failures += &format!("\n--- {name}\n{}", comparison.details());
        }
    }
    println!("{complete} of {} need nothing from the operator; {requests} requests", paths.len());
    println!("{} lines became {}", sizes[0], sizes[1]);
    assert!(!paths.is_empty() && failures.is_empty(), "{failures}");
}

#[test]
fn random_configs_behave_as_nginx_does() {
    if !enter_namespace() {
        return;
    }
    let range = env::var(SEEDS).unwrap_or("0..30".into());
    let [start, end]: [u64; 2] = <[_; 2]>::from(range.split_once("..").unwrap()).map(|seed| seed.parse().unwrap());
    let (mut failures, mut complete) = (String::new(), 0);
    for seed in start..end {
        let text = random::config(seed);
        let comparison = Comparison::of(&text, Path::new("/"));
        println!("seed {seed}: {comparison}");
        print_details(&comparison);
        complete += u64::from(comparison.is_complete);
        if !comparison.differences.is_empty() {
            failures += &format!("\n--- seed {seed}\n{text}\n{}", comparison.details());
        }
    }
    assert!(failures.is_empty(), "{failures}");
    // A config that is not fully imported may refuse requests, so the test would prove little if most were like that.
    assert!(complete * 4 >= (end - start) * 3, "only {complete} configs were fully imported");
}
