//! The master's event loop. It turns signals, messages and commands into events for the supervisor, and blocks only in
//! `poll`.
//!
//! A new job of the master gets a call in `turn`, and adds what it waits for to `interests` or `deadline`.

use std::os::fd::AsFd;

use anyhow::Result;
use ipc::Time;
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
};

use super::Daemon;
use crate::{control::Request, error::FormattedError, supervisor::Event};

impl Daemon {
    pub(super) fn run(mut self) -> Result<()> {
        let outcome = loop {
            self.turn();
            match self.exit.take() {
                Some(outcome) => break outcome,
                None => self.wait()?,
            }
        };
        self.certificates.helper.shut_down();
        self.cache.helper.shut_down();
        self.clients.reply(&Request::Stop, &Ok("stopped".into()), Time::exact());
        self.clients.flush_at_exit();
        Ok(outcome.map_err(FormattedError)?)
    }

    /// Services every event source, ready or not. That is cheap, because there are few and the master is rarely woken.
    fn turn(&mut self) {
        while let Some(event) = self.signals.next() {
            self.handle_event(event);
        }
        for request in self.clients.serve(self.sockets.control.as_deref(), Time::exact()) {
            self.on_command(request);
        }
        self.read_workers();
        self.reap();
        self.send_permits();
        self.handle_event(Event::Tick);
        self.steer_quic();
        if self.supervisor.is_stopping() {
            self.clients.reject_jobs("error: the server is stopping", Time::exact());
        }
        self.rotate_ticket_keys();
        self.poll_cache();
        self.poll_certificates();
        self.poll_watched_files();
        self.poll_drains();
        self.collect_stats();
        self.channels.flush();
        self.handover.distribute(&self.supervisor, &mut self.channels);
        self.log.flush();
        self.exec_if_ready();
    }

    fn wait(&self) -> Result<()> {
        let millis = (self.deadline() - Time::exact()).as_micros().div_ceil(1000);
        match poll(&mut self.interests(), PollTimeout::try_from(millis).unwrap_or(PollTimeout::MAX)) {
            Ok(_) | Err(Errno::EINTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Returns the descriptors whose readiness calls for a turn.
    fn interests(&self) -> Vec<PollFd<'_>> {
        let mut interests = vec![PollFd::new(self.signals.as_fd(), PollFlags::POLLIN)];
        interests.extend(self.channels.interests(|pid| self.should_read(pid)));
        interests.extend(self.clients.interests(self.sockets.control.as_deref()));
        interests.extend(self.log.interest());
        interests.extend(self.cache.helper.interest());
        interests.extend(self.certificates.helper.interest());
        interests
    }

    /// Returns when the next turn is due even if no descriptor is ready.
    fn deadline(&self) -> Time {
        let deadlines = [
            self.channels.has_unread(|pid| self.should_read(pid)).then_some(Time::ZERO),
            self.clients.deadline(),
            self.stats.deadline(),
            self.handover.congested_until(Time::exact()),
            self.log.deadline(),
            self.drains.next_poll,
            self.watch.deadline(&self.channels),
            self.shared.permits.deadline(),
            self.certificates.deadline(),
            self.cache.helper.deadline(),
        ];
        deadlines.into_iter().flatten().fold(self.supervisor.deadline(), Time::min)
    }
}
