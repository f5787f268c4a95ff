//! The real binary, run from a config snippet in a temporary directory.

use std::{
    cmp::Reverse,
    ffi::{OsStr, OsString},
    fs::{self, File, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, ExitStatus},
    thread,
};

use tempfile::TempDir;

use super::{App, Conn, Group, Message, Process, Signal, free_port, wait_for, wait_until};

/// The binary under test.
pub const BINARY: &str = env!("CARGO_BIN_EXE_turnpike");

/// A directory and a port for a server that is not running yet.
///
/// A config snippet gets one worker and a control socket of its own, unless it sets them. If it has routes but no
/// `[[site]]`, it gets one that listens on `$ADDR`. `$ADDR`, `$PORT`, `$DIR` and each [`Setup::var`] are filled in.
/// Standard output, the default access log, goes to `access.log`, and standard error to `error.log`.
#[derive(Debug)]
pub struct Setup {
    dir: TempDir,
    port: u16,
    vars: Vec<(String, String)>,
    env: Vec<(OsString, OsString)>,
    program: Vec<OsString>,
}

/// The exit code and output of a command.
#[derive(Debug)]
pub struct Outcome {
    /// The exit code, or `None` after a signal.
    pub code: Option<i32>,
    /// Standard output.
    pub stdout: String,
    /// Standard error.
    pub stderr: String,
}

impl Default for Setup {
    fn default() -> Self {
        Self::new()
    }
}

impl Setup {
    /// Creates the directory, which any user may enter, and reserves the port.
    pub fn new() -> Self {
        let dir = tempfile::Builder::new().prefix("turnpike-").tempdir().unwrap();
        fs::set_permissions(&dir, Permissions::from_mode(0o755)).unwrap();
        let (port, path) = (free_port(), dir.path().display().to_string());
        let setup = Self { dir, port, vars: Vec::new(), env: Vec::new(), program: vec![BINARY.into()] };
        setup.var("PORT", port).var("ADDR", format!("127.0.0.1:{port}")).var("DIR", path)
    }

    /// Defines a value that replaces `$NAME` in configs and arguments.
    pub fn var(mut self, name: &str, value: impl ToString) -> Self {
        self.vars.push((format!("${name}"), value.to_string()));
        // Longer names are replaced first, or `$APP` would match within `$APP2`.
        self.vars.sort_by_key(|(name, _)| Reverse(name.len()));
        self
    }

    /// Sets an environment variable for the server and for commands.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.into(), value.as_ref().into()));
        self
    }

    /// Sets the command that runs in place of [`BINARY`]: a copy of it, or a wrapper that ends in an exec.
    pub fn program(mut self, words: &[&str]) -> Self {
        self.program = words.iter().map(|word| self.fill(word).into()).collect();
        self
    }

    /// Starts the server under a resource limit, given as arguments of the shell's `ulimit`.
    pub fn ulimit(self, limit: &str) -> Self {
        self.program(&["/bin/sh", "-c", &format!("ulimit {limit} && exec \"$@\""), "sh", BINARY])
    }

    /// Caps the heap and stacks of each process (RLIMIT_DATA). A process that allocates more aborts.
    pub fn memory_cap(self, mebibytes: usize) -> Self {
        self.ulimit(&format!("-d {}", mebibytes << 10))
    }

    /// The builder form of [`Setup::write`].
    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        self.write(name, content);
        self
    }

    /// Writes a file in the directory, and creates its parent directories.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Creates a world-writable directory, so that workers can write in it whichever user they run as.
    pub fn open_dir(&self, name: &str) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(&path).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o777)).unwrap();
        path
    }

    /// Reads a file in the directory as text. A missing file reads as empty.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    /// The directory, which holds the config and is the working directory.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// A path in the directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    /// The reserved port, which replaces `$PORT`.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The reserved address on 127.0.0.1, which replaces `$ADDR`.
    pub fn address(&self) -> String {
        self.fill("$ADDR")
    }

    /// Replaces each `$NAME` in `text`.
    pub fn fill(&self, text: &str) -> String {
        self.vars.iter().fold(text.to_owned(), |text, (name, value)| text.replace(name, value))
    }

    /// Writes `turnpike.toml` from a snippet.
    pub fn configure(&self, snippet: &str) {
        let mut config = snippet.to_owned();
        if !config.contains("[[site]]") {
            config = config.replacen("[[site.route]]", "[[site]]\nlisten = '$ADDR'\n[[site.route]]", 1);
        }
        if !config.contains("[server]") {
            config += "\n[server]\n";
        }
        for (key, value) in [("workers", "1"), ("control_socket", "'$DIR/control.sock'")] {
            if !config.lines().any(|line| line.trim_start().starts_with(key)) {
                config = config.replacen("[server]", &format!("[server]\n{key} = {value}"), 1);
            }
        }
        self.write("turnpike.toml", self.fill(&config));
    }

    /// Runs `turnpike COMMAND -c turnpike.toml ARGUMENTS...` and waits for it to exit.
    #[track_caller]
    pub fn cli(&self, words: &[&str]) -> Outcome {
        self.cli_exactly(&[&[words[0], "-c", "$DIR/turnpike.toml"], &words[1..]].concat())
    }

    /// Runs `turnpike` with exactly these arguments and waits for it to exit.
    #[track_caller]
    pub fn cli_exactly(&self, arguments: &[&str]) -> Outcome {
        Self::run_to_end(self.command(&[BINARY.into()], arguments))
    }

    /// Runs a script with `bash -e` in the directory, and waits for it to exit. In the script, `turnpike COMMAND` is the
    /// binary under test with this server's config.
    #[track_caller]
    pub fn shell(&self, script: &str) -> Outcome {
        let turnpike = format!(r#"turnpike() {{ '{BINARY}' "$1" -c '$DIR/turnpike.toml' "${{@:2}}"; }}"#);
        Self::run_to_end(self.command(&["bash".into()], &["-eo", "pipefail", "-c", &format!("{turnpike}\n{script}")]))
    }

    #[track_caller]
    fn run_to_end(mut command: Command) -> Outcome {
        let [stdout, stderr] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        let mut group = Group::spawn(command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap()));
        let code = wait_for("the command to end", || group.exit_status()).code();
        Outcome { code, stdout: fs::read_to_string(stdout).unwrap(), stderr: fs::read_to_string(stderr).unwrap() }
    }

    /// Starts `turnpike run` on a config snippet, and waits until it has bound its sockets and forked.
    #[track_caller]
    pub fn start(self, snippet: &str) -> Server {
        self.configure(snippet);
        let has_control_socket = self.read("turnpike.toml").contains(&self.fill("$DIR/control.sock"));
        let mut server = self.spawn(&["run", "-c", "$DIR/turnpike.toml"]);
        server.wait_started(|server| !has_control_socket || server.path("control.sock").exists());
        server
    }

    /// Starts `turnpike` with just these arguments, and waits until it has forked.
    #[track_caller]
    pub fn start_exactly(self, arguments: &[&str]) -> Server {
        let mut server = self.spawn(arguments);
        server.wait_started(|_| true);
        server
    }

    fn spawn(self, arguments: &[&str]) -> Server {
        Server { group: self.spawn_group(arguments), setup: self }
    }

    fn spawn_group(&self, arguments: &[&str]) -> Group {
        let log = |name| File::options().create(true).append(true).open(self.path(name)).unwrap();
        let mut command = self.command(&self.program, arguments);
        Group::spawn(command.stdout(log("access.log")).stderr(log("error.log")))
    }

    fn command(&self, program: &[OsString], arguments: &[&str]) -> Command {
        let mut command = Command::new(&program[0]);
        command.args(&program[1..]).args(arguments.iter().map(|argument| self.fill(argument)));
        command.current_dir(self.dir()).env_remove("NOTIFY_SOCKET").envs(self.env.iter().cloned());
        command
    }
}

/// A running server, which dereferences to its [`Setup`]. Dropping it kills its processes and, if the test is failing,
/// prints its error log. A panic in that log fails the test.
#[derive(Debug)]
pub struct Server {
    group: Group,
    setup: Setup,
}

impl std::ops::Deref for Server {
    type Target = Setup;

    fn deref(&self) -> &Setup {
        &self.setup
    }
}

impl Server {
    /// Calls [`Setup::start`] on a default setup.
    #[track_caller]
    pub fn start(snippet: &str) -> Self {
        Setup::new().start(snippet)
    }

    /// Starts a server with one route that proxies to `app`. `more` is appended to the config: first keys of that
    /// route, then other tables.
    #[track_caller]
    pub fn proxying(app: &App, more: &str) -> Self {
        Setup::new().var("APP", app.address()).start(&format!("[[site.route]]\nproxy = '$APP'\n{more}"))
    }

    /// Opens a new connection to `$ADDR`.
    #[track_caller]
    pub fn connect(&self) -> Conn {
        Conn::open(&self.address())
    }

    /// [`Conn::get`] on a new connection.
    #[track_caller]
    pub fn get(&self, target: &str) -> Message {
        self.connect().get(target)
    }

    /// [`Conn::ask`] on a new connection.
    #[track_caller]
    pub fn ask(&self, line: &str, headers: &[&str], body: impl AsRef<[u8]>) -> Message {
        self.connect().ask(line, headers, body)
    }

    /// Reloads with a new snippet, which must succeed.
    #[track_caller]
    pub fn reload(&self, snippet: &str) {
        self.configure(snippet);
        let outcome = self.cli(&["reload"]);
        assert_eq!(outcome.code, Some(0), "{outcome:?}");
    }

    /// Waits until the workers have handled all earlier events and expired timers, by a round trip with `status`.
    #[track_caller]
    pub fn sync_workers(&self) {
        assert_eq!(self.cli(&["status"]).code, Some(0));
    }

    /// The master.
    pub fn master(&self) -> Process {
        self.group.leader()
    }

    /// Signals the master.
    pub fn signal(&self, signal: Signal) {
        self.master().signal(signal);
    }

    /// The live workers, draining ones too.
    pub fn workers(&self) -> Vec<Process> {
        self.master().children().into_iter().filter(|child| !child.title().contains(" helper")).collect()
    }

    /// The helper of this kind, such as "cache", if it is running.
    pub fn helper(&self, kind: &str) -> Option<Process> {
        self.master().children().into_iter().find(|child| child.title().contains(&format!("{kind} helper")))
    }

    /// Waits until there is exactly one worker.
    #[track_caller]
    pub fn worker(&self) -> Process {
        wait_for("a single worker", || <[Process; 1]>::try_from(self.workers()).ok())[0]
    }

    /// Starts the same config again once the master has exited, and waits until it answers commands.
    #[track_caller]
    pub fn restart(mut self) -> Self {
        self.wait_exit();
        self.group = self.setup.spawn_group(&["run", "-c", "$DIR/turnpike.toml"]);
        self.wait_started(|server| server.cli(&["status"]).code == Some(0));
        self
    }

    /// Waits for the master to exit.
    #[track_caller]
    pub fn wait_exit(&mut self) -> ExitStatus {
        wait_for("the master to exit", || self.group.exit_status())
    }

    /// Standard error so far.
    pub fn error_log(&self) -> String {
        self.read("error.log")
    }

    /// Standard output so far.
    pub fn access_log(&self) -> String {
        self.read("access.log")
    }

    /// Waits for a line of the error log that holds `text`.
    #[track_caller]
    pub fn wait_error(&self, text: &str) -> String {
        self.wait_line("error.log", text)
    }

    /// Waits for a line of the access log that holds `text`.
    #[track_caller]
    pub fn wait_access(&self, text: &str) -> String {
        self.wait_line("access.log", text)
    }

    /// Waits for a complete line that contains `text` in a file of the directory, and returns it.
    #[track_caller]
    pub fn wait_line(&self, file: &str, text: &str) -> String {
        wait_for(&format!("{text:?} in {file}"), || {
            let log = self.read(file);
            let mut lines = log.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
            lines.find(|line| line.contains(text)).map(str::to_owned)
        })
    }

    #[track_caller]
    fn wait_started(&mut self, also: impl Fn(&Self) -> bool) {
        wait_until("the server to start", || {
            assert_eq!(self.group.exit_status(), None, "the server exited as it started");
            also(self) && !self.workers().is_empty()
        });
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let log = self.error_log();
        if thread::panicking() {
            eprintln!("--- error log ---\n{log}");
        } else {
            // The master replaces a crashed worker so quickly that a test could pass despite the panic.
            assert!(!log.contains(" panicked at "), "the server panicked:\n{log}");
        }
    }
}
