//! The cache helper: one thread that serves the master's and the workers' channels.
//!
//! It works in its current directory with blocking calls. Long jobs, such as the first scan and purges, advance by one
//! step in each turn, so claims are answered meanwhile. A worker waits for the helper only briefly.

mod directory;
mod fills;
mod peers;
mod purges;
mod scan;

use std::{
    io::{self, ErrorKind},
    os::fd::{AsFd, OwnedFd},
    time::Duration,
};

use ipc::{
    Channel, Time,
    cache::{FromHelper, ToHelper, ToStore},
    metrics::StoreStats,
};
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
};

pub use self::scan::holds_nothing_else;
use self::{
    directory::Directory,
    fills::Fills,
    peers::{PeerId, Peers},
    purges::Purges,
    scan::Scan,
};

/// The shortest time between two reports to the master, and between two warnings.
const REPORT_INTERVAL: Duration = Duration::from_millis(50);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Runs the helper until the master closes `channel`, and returns the exit status. `entered` says whether the store's
/// directory has become the current one.
pub fn run(channel: OwnedFd, entered: Result<(), String>) -> i32 {
    let mut master = Channel::new(channel);
    let served = entered.and_then(|()| {
        let outcome = Helper::new(&mut master).and_then(|mut helper| helper.serve());
        outcome.map_err(|error| format!("server.cache_dir: {error}"))
    });
    let Err(reason) = served else { return 0 };
    _ = master.send(&FromHelper::Failed(reason), Vec::new()).and_then(|()| master.flush());
    1
}

/// All the state of the helper.
struct Helper<'a> {
    master: &'a mut Channel<FromHelper, ToHelper>,
    directory: Directory,
    scan: Scan,
    peers: Peers,
    fills: Fills,
    purges: Purges,
    /// Whether the master has attached all the workers that were running at the start.
    has_begun: bool,
    reported: StoreStats,
    next_report: Time,
    next_warning: Time,
}

impl<'a> Helper<'a> {
    fn new(master: &'a mut Channel<FromHelper, ToHelper>) -> io::Result<Self> {
        Ok(Self {
            master,
            directory: Directory::open()?,
            scan: Scan::new()?,
            peers: Peers::new()?,
            fills: Fills::default(),
            purges: Purges::default(),
            has_begun: false,
            reported: StoreStats::default(),
            next_report: Time::ZERO,
            next_warning: Time::ZERO,
        })
    }

    fn serve(&mut self) -> io::Result<()> {
        while self.read_master()? {
            let deadline = if self.has_begun { self.turn()? } else { None };
            self.wait(deadline)?;
        }
        self.fills.end_all(|_| true, &mut self.directory);
        Ok(())
    }

    /// Returns false once the master has closed its channel.
    fn read_master(&mut self) -> io::Result<bool> {
        loop {
            match self.master.receive() {
                Ok(None) => return Ok(true),
                Ok(Some((ToHelper::Size(limit), _))) => (self.directory.limit, self.has_begun) = (limit, true),
                Ok(Some((ToHelper::Attach(pid), sockets))) => {
                    sockets.into_iter().for_each(|socket| self.peers.attach(pid, socket));
                }
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(false),
                Err(error) => return Err(error),
            }
        }
    }

    /// Does what is due, and returns when the next turn is.
    fn turn(&mut self) -> io::Result<Option<Time>> {
        self.scan.step(&mut self.directory)?;
        // A purge starts only after one more pass over all channels. That pass brings every fill that began before it.
        self.purges.admit();
        for peer in self.peers.ids() {
            for message in self.peers.receive(peer) {
                self.on_message(peer, message);
            }
        }
        for peer in self.peers.take_closed() {
            self.fills.end_all(|owner| owner == peer, &mut self.directory);
        }
        while let Some(pid) = self.peers.next_to_reattach() {
            self.send_to_master(&FromHelper::Detached(pid));
        }
        let is_shrinking = self.directory.shrink_step();
        self.purges.step(self.scan.has_listed(), &mut self.directory, &mut self.fills, &mut self.peers);
        self.peers.announce(self.directory.take_changed());
        self.purges.answer(&mut self.peers);
        self.peers.flush();
        self.report_error()?;

        let has_work = is_shrinking || !self.scan.is_done() || self.peers.has_unread();
        let deadlines = [has_work.then_some(Time::ZERO), self.purges.deadline(), self.peers.deadline(), self.report()];
        Ok(deadlines.into_iter().flatten().min())
    }

    fn on_message(&mut self, peer: PeerId, message: ToStore) {
        let Self { directory, peers, fills, .. } = self;
        match message {
            ToStore::Begin { fill, name, url, claim } => fills.begin((peer, fill), name, url, claim, directory, peers),
            ToStore::Reserve { fill, bytes } => fills.reserve((peer, fill), bytes, directory, peers),
            ToStore::Commit { fill, name } => fills.commit((peer, fill), name, None, directory, peers),
            ToStore::Refresh { fill, name, tail } => fills.commit((peer, fill), name, Some(&tail.0), directory, peers),
            ToStore::End(fill) => fills.end((peer, fill), directory),
            ToStore::Remove(name) => _ = directory.remove(name),
            ToStore::Used(names) => names.into_iter().for_each(|name| directory.index.promote(name, directory.limit)),
            ToStore::Purge { id, purges } => self.purges.push(peer, id, purges),
            ToStore::Forgotten(number) => peers.on_forgotten(peer, number),
        }
    }

    /// Logs the disk's latest error. Fails if the directory is gone, since the next helper creates it again.
    fn report_error(&mut self) -> io::Result<()> {
        let Some(error) = self.directory.error.take() else { return Ok(()) };
        if error.kind() == ErrorKind::NotFound && Directory::is_deleted() {
            return Err(io::Error::other("the directory has been deleted"));
        }
        if self.next_warning <= Time::exact() {
            self.next_warning = Time::exact() + WARNING_INTERVAL;
            let warning = format!("cannot write in server.cache_dir, so responses are not stored: {error}");
            self.send_to_master(&FromHelper::Warning(warning));
        }
        Ok(())
    }

    /// Sends the figures if they have changed. Returns when to do so if it is too soon.
    fn report(&mut self) -> Option<Time> {
        let stats = self.directory.stats();
        if stats == self.reported {
            return None;
        }
        if Time::exact() < self.next_report {
            return Some(self.next_report);
        }
        self.send_to_master(&FromHelper::Report(StoreStats {
            evictions: stats.evictions - self.reported.evictions,
            ..stats
        }));
        (self.reported, self.next_report) = (stats, Time::exact() + REPORT_INTERVAL);
        None
    }

    fn send_to_master(&mut self, message: &FromHelper) {
        // The next read from a broken channel reports the error.
        _ = self.master.send(message, Vec::new());
    }

    fn wait(&mut self, deadline: Option<Time>) -> io::Result<()> {
        _ = self.master.flush();
        let mut interests = vec![interest(self.master)];
        interests.extend(self.peers.channels().filter(|_| self.has_begun).map(interest));
        let millis = deadline.map(|deadline| (deadline - Time::exact()).as_micros().div_ceil(1000));
        let timeout = millis.map_or(PollTimeout::NONE, |millis| millis.try_into().unwrap_or(PollTimeout::MAX));
        match poll(&mut interests, timeout) {
            Ok(_) | Err(Errno::EINTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

fn interest<Out: serde::Serialize, In: serde::de::DeserializeOwned>(channel: &Channel<Out, In>) -> PollFd<'_> {
    let output = if channel.has_output() { PollFlags::POLLOUT } else { PollFlags::empty() };
    PollFd::new(channel.as_fd(), PollFlags::POLLIN | output)
}
