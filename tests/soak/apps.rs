//! Starts, kills and drains the apps. Each upstream has two, of which at most one is out of service.

use std::{fs::File, path::PathBuf, process::Command, time::Instant};

use crate::{
    app_process,
    harness::{App, Authority, Conn, Group, Server, Setup, free_address, wait_until},
    ledger,
    rig::command,
    transfer::Origin,
};

/// The file that gets the standard error of all apps.
pub const LOG: &str = "apps.log";

pub struct Apps {
    backends: Vec<Backend>,
    dir: PathBuf,
}

struct Backend {
    origin: Origin,
    address: String,
    state: State,
}

enum State {
    Running {
        _process: Group,
    },
    Killed,
    /// In place of the app, a listener fails the test at any connection.
    Drained {
        _listener: App,
    },
}

impl Apps {
    /// Starts the apps, and defines a variable for each origin, with the list of its addresses.
    pub fn start(setup: Setup, authority: &Authority) -> (Self, Setup) {
        let mut setup = setup.identity("app", &authority.issue(&["localhost"])).file("app-ca.pem", authority.pem());
        let mut backends = Vec::new();
        for origin in Origin::APPS {
            let addresses = [free_address(), free_address()];
            setup = setup.var(&format!("{origin:?}"), format!("{:?}", addresses.each_ref().map(|it| origin.url(it))));
            backends.extend(addresses.map(|address| Backend { origin, address, state: State::Killed }));
        }
        let mut apps = Self { backends, dir: setup.dir().into() };
        (0..apps.backends.len()).for_each(|index| apps.spawn(index));
        (apps, setup)
    }

    /// Sends SIGKILL to one app. It stays down until the next is killed, or its upstream needs it.
    pub fn kill_one(&mut self, server: &Server) {
        let (backend, start) = (self.choose(server, |state| matches!(state, State::Killed)), Instant::now());
        backend.state = State::Killed;
        ledger::killed_app(start..Instant::now(), backend.origin);
    }

    /// Drains one app, and then kills it, which excuses no failure. It stays drained through the faults that follow,
    /// until the next is drained, or its upstream needs it.
    pub fn drain_one(&mut self, server: &Server) {
        let backend = self.choose(server, |state| matches!(state, State::Drained { .. }));
        command(server, &["drain", &backend.origin.url(&backend.address)]);
        backend.state = State::Killed;
        let error = format!("the drained backend {} has got a connection", backend.address);
        let listener = App::listen_on(&backend.address).script(move |_| ledger::record_error(&error));
        backend.state = State::Drained { _listener: listener };
    }

    /// Picks a backend at random. First it brings back those of the same upstream, and those that `is_due` selects.
    fn choose(&mut self, server: &Server, is_due: impl Fn(&State) -> bool) -> &mut Backend {
        let chosen = fastrand::usize(..self.backends.len());
        for index in 0..self.backends.len() {
            let Backend { origin, address, state } = &self.backends[index];
            let (url, was_drained) = (origin.url(address), matches!(state, State::Drained { .. }));
            if is_due(state) || *origin == self.backends[chosen].origin && !matches!(state, State::Running { .. }) {
                self.spawn(index);
                if was_drained {
                    command(server, &["undrain", &url]);
                }
            }
        }
        &mut self.backends[chosen]
    }

    fn spawn(&mut self, index: usize) {
        let Backend { origin, address, state } = &mut self.backends[index];
        // A drained backend's listener must free the address first.
        *state = State::Killed;
        let log = File::options().create(true).append(true).open(self.dir.join(LOG)).unwrap();
        // Unlike the program's path, this link survives a rebuild during the run.
        let mut command = Command::new("/proc/self/exe");
        command.args([app_process::FLAG, &format!("{origin:?}"), address]).current_dir(&self.dir).stderr(log);
        *state = State::Running { _process: Group::spawn(command.env("RUST_BACKTRACE", "0")) };
        wait_until("the app to listen", || Conn::try_open(address).is_ok());
    }
}
