//! Processes that a test started, seen through /proc.

use std::{
    fs,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, ExitStatus, Stdio},
    time::Duration,
};

use nix::{
    sys::{
        resource::{Resource, getrlimit, setrlimit},
        signal::{Signal, kill, killpg},
    },
    unistd::Pid,
};

use super::wait_until;

/// A process, by its id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Process(pub u32);

impl Process {
    /// Sends a signal to the process.
    pub fn signal(self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    /// Stops the process with SIGSTOP, and waits until it has stopped.
    #[track_caller]
    pub fn pause(self) {
        self.signal(Signal::SIGSTOP);
        wait_until("the process to stop", || self.status("State").is_some_and(|state| state.starts_with('T')));
    }

    /// Continues a paused process.
    pub fn resume(self) {
        self.signal(Signal::SIGCONT);
    }

    /// Returns false once the process has exited, even if it is still a zombie.
    pub fn is_alive(self) -> bool {
        self.status("State").is_some_and(|state| !state.starts_with(['Z', 'X']))
    }

    /// The live child processes, sorted by id.
    pub fn children(self) -> Vec<Process> {
        let lists = self.of_threads("children").join(" ");
        let mut children: Vec<_> = lists.split_whitespace().map(|id| Process(id.parse().unwrap())).collect();
        children.retain(|child| child.is_alive());
        children.sort();
        children
    }

    /// The title that `ps` shows. It is empty once the process has exited.
    pub fn title(self) -> String {
        fs::read_to_string(format!("/proc/{}/cmdline", self.0)).unwrap_or_default()
    }

    /// A field of /proc/PID/status.
    pub fn status(self, name: &str) -> Option<String> {
        self.field("status", name)
    }

    /// The resident set size (RSS), in bytes.
    pub fn rss(self) -> usize {
        self.bytes("status", "VmRSS")
    }

    /// The anonymous resident memory, in bytes.
    pub fn heap(self) -> usize {
        self.bytes("status", "RssAnon")
    }

    /// The peak RSS, in bytes.
    pub fn peak_rss(self) -> usize {
        self.bytes("status", "VmHWM")
    }

    /// The proportional set size (PSS) in bytes, which divides each shared page among the processes that map it.
    pub fn pss(self) -> usize {
        self.bytes("smaps_rollup", "Pss")
    }

    /// The CPU time of the process's live threads.
    pub fn cpu_time(self) -> Duration {
        let stats = self.of_threads("schedstat");
        stats.iter().filter_map(|stat| stat.split(' ').next()?.parse().ok()).map(Duration::from_nanos).sum()
    }

    /// What each open descriptor refers to: a path, `socket:[inode]` and the like.
    pub fn descriptors(self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.path("fd")).unwrap();
        entries.flatten().filter_map(|entry| fs::read_link(entry.path()).ok()).collect()
    }

    fn pid(self) -> Pid {
        Pid::from_raw(self.0.cast_signed())
    }

    fn path(self, file: &str) -> PathBuf {
        format!("/proc/{}/{file}", self.0).into()
    }

    fn field(self, file: &str, name: &str) -> Option<String> {
        let text = fs::read_to_string(self.path(file)).ok()?;
        text.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned()))
    }

    fn bytes(self, file: &str, name: &str) -> usize {
        let value = self.field(file, name).expect("the process is gone");
        value.trim_end_matches(" kB").parse::<usize>().unwrap() << 10
    }

    fn of_threads(self, file: &str) -> Vec<String> {
        let threads = fs::read_dir(self.path("task")).into_iter().flatten().flatten();
        threads.filter_map(|thread| fs::read_to_string(thread.path().join(file)).ok()).collect()
    }
}

/// Waits until all of these processes have exited.
#[track_caller]
pub fn wait_gone(processes: &[Process]) {
    wait_until("the processes to exit", || !processes.iter().any(|process| process.is_alive()));
}

/// Raises the test process's soft limit on open files to its hard limit.
pub fn raise_descriptor_limit() {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).unwrap();
}

/// A program in its own process group. Dropping it kills the whole group.
#[derive(Debug)]
pub struct Group(Child);

impl Group {
    /// Starts the command, and fails the test if the program is missing.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        match command.stdin(Stdio::null()).process_group(0).spawn() {
            Ok(child) => Self(child),
            Err(error) => panic!("cannot start {}: {error}", command.get_program().display()),
        }
    }

    /// The process that was started.
    pub fn leader(&self) -> Process {
        Process(self.0.id())
    }

    /// The leader's exit status, or `None` while it runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().unwrap()
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let _ = killpg(self.leader().pid(), Signal::SIGKILL);
        let _ = self.0.wait();
    }
}
