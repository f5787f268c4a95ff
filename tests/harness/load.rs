//! Clients that keep a server gently busy, and never retry.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use super::{Conn, wait_until};

const CLIENTS: usize = 3;
/// Leaves the CPU to the other tests.
const PAUSE: Duration = Duration::from_millis(2);

/// Threads that each repeat a step until [`Load::finish`]. A step fails by panicking.
#[derive(Debug, Default)]
pub struct Load {
    clients: Vec<(JoinHandle<()>, Arc<AtomicUsize>)>,
    finished: Arc<AtomicBool>,
}

impl Load {
    /// POSTs that must get 200: on connections that are kept alive throughout, and on a new one each.
    pub fn on(address: &str) -> Self {
        let post = |client: &mut Conn| assert_eq!(client.ask("POST /", &[], "once").status, 200);
        let mut load = Self::default();
        for _ in 0..CLIENTS {
            let (mut kept, address) = (Conn::open(address), address.to_owned());
            load = load.with(move || post(&mut kept)).with(move || post(&mut Conn::open(&address)));
        }
        load.progress();
        load
    }

    /// Adds a client.
    pub fn with(mut self, mut step: impl FnMut() + Send + 'static) -> Self {
        let (count, finished) = (Arc::new(AtomicUsize::new(0)), Arc::clone(&self.finished));
        let steps = Arc::clone(&count);
        let thread = thread::spawn(move || {
            while !finished.load(Relaxed) {
                step();
                steps.fetch_add(1, Relaxed);
                thread::sleep(PAUSE);
            }
        });
        self.clients.push((thread, count));
        self
    }

    /// Waits until each client has made a whole step more.
    #[track_caller]
    pub fn progress(&self) {
        let before: Vec<_> = self.clients.iter().map(|(_, steps)| steps.load(Relaxed)).collect();
        for ((thread, steps), before) in self.clients.iter().zip(before) {
            wait_until("a client to get on", || {
                assert!(!thread.is_finished(), "a client has failed");
                steps.load(Relaxed) > before + 1
            });
        }
    }

    /// Stops the clients, fails the test if one has failed, and tells how many steps they made.
    #[track_caller]
    pub fn finish(mut self) -> usize {
        self.progress();
        self.finished.store(true, Relaxed);
        let steps = |(thread, steps): (JoinHandle<()>, Arc<AtomicUsize>)| thread.join().map(|()| steps.load(Relaxed));
        self.clients.drain(..).map(steps).sum::<Result<_, _>>().expect("a client has failed")
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.finished.store(true, Relaxed);
    }
}
