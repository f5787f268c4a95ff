//! Background clients that put a light load on a server. They never retry, so one lost request fails the test.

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
/// The pause between steps, which leaves CPU time to the other tests.
const PAUSE: Duration = Duration::from_millis(2);

/// Threads that each repeat a step until [`Load::finish`]. A step fails by panicking.
#[derive(Debug, Default)]
pub struct Load {
    clients: Vec<(JoinHandle<()>, Arc<AtomicUsize>)>,
    finished: Arc<AtomicBool>,
}

impl Load {
    /// Starts clients whose POSTs must get 200. Half keep one connection alive, and half connect for each request.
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

    /// Adds a client that repeats `step`.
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

    /// Waits until each client has completed a step that began after this call.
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

    /// Stops the clients, fails the test if one has failed, and returns the total number of steps.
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
