//! The offload pool: threads for the calls that epoll cannot wait for.
//!
//! Each lane has its own threads and its own bounded queue, so that a stall in one does not spread. Threads start
//! when they are first needed. An outcome comes back through a list of tasks to wake and an eventfd.

use std::{
    cell::OnceCell,
    collections::VecDeque,
    future::poll_fn,
    io, mem,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    task::Poll,
    thread,
    time::Duration,
};

use nix::sys::eventfd::{EfdFlags, EventFd};

use super::{Interest, Io, JobError, executor::TaskId, spawn, within};

/// How many jobs may wait in one lane.
const MAX_QUEUED: usize = 4096;

thread_local! {
    static POOL: OnceCell<&'static Pool> = const { OnceCell::new() };
}

/// A kind of blocking work.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    /// Opening, reading, writing and closing files.
    Disk,
    /// DNS lookups with `getaddrinfo`.
    Names,
    /// Writing logs.
    Log,
    /// Compressing and parsing.
    Cpu,
    /// Hashing passwords, which is slow on purpose and which any client can ask for.
    Passwords,
    /// Reading and writing the response cache's files, which may lie on a disk of their own.
    Cache,
}

impl Lane {
    pub const ALL: [Self; 6] = [Self::Disk, Self::Names, Self::Log, Self::Cpu, Self::Passwords, Self::Cache];
    /// How many lookups can run at once.
    pub const NAME_THREADS: usize = 16;

    pub fn name(self) -> &'static str {
        ["disk", "names", "log", "cpu", "passwords", "cache"][self as usize]
    }

    /// Returns how long a caller waits for a job. Log writes have no timeout: only the log's own task waits, and it
    /// must not start a second write.
    fn timeout(self) -> Option<Duration> {
        match self {
            Self::Disk | Self::Cache | Self::Cpu | Self::Passwords => Some(Duration::from_secs(60)),
            Self::Names => Some(Duration::from_secs(30)),
            Self::Log => None,
        }
    }

    fn overloaded(self, what: String) -> JobError {
        let hint = if self == Self::Disk { " (server.offload_threads)" } else { "" };
        JobError::Overloaded(what + hint)
    }

    /// Returns how many jobs wait for a thread.
    pub fn queued(self) -> usize {
        lock(&pool().lanes[self as usize].state).jobs.len()
    }

    /// Runs `job` with nobody waiting for it, even if the queue is full. This is for closing what is open, which
    /// has a bound of its own. Off the loop's thread, the job runs at once.
    pub fn detach(self, job: impl FnOnce() + Send + 'static) {
        match POOL.try_with(|pool| pool.get().copied()) {
            // If no thread can start, the job is dropped, which closes its descriptors on this thread.
            Ok(Some(pool)) => drop(pool.lanes[self as usize].push(Box::new(job), usize::MAX)),
            _ => job(),
        }
    }
}

/// Runs `job` on a thread of `lane`. Fails with `Overloaded` if the lane's queue is full, or if the job
/// outlasts the lane's timeout.
///
/// A job is skipped if its future is dropped before its turn. An outcome that nobody takes is dropped on either thread.
pub fn offload<T: Send + 'static>(
    lane: Lane,
    job: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = Result<T, JobError>> {
    run(lane, lane.timeout(), job)
}

async fn run<T: Send + 'static>(
    lane: Lane,
    timeout: Option<Duration>,
    job: impl FnOnce() -> T + Send + 'static,
) -> Result<T, JobError> {
    let (pool, task) = (pool(), TaskId::current());
    let outcome = Arc::new(Mutex::new(None));
    let wanted = Arc::downgrade(&outcome);
    let job = move || {
        if let Some(outcome) = wanted.upgrade() {
            let value = job();
            *lock(&outcome) = Some(value);
            pool.finish(task);
        }
    };
    pool.lanes[lane as usize].push(Box::new(job), MAX_QUEUED)?;
    let done = poll_fn(|_| lock(&outcome).take().map_or(Poll::Pending, |value| Poll::Ready(Ok(value))));
    let Some(limit) = timeout else { return done.await };
    let stalled = |_| lane.overloaded(format!("no {} thread has answered in {} s", lane.name(), limit.as_secs()));
    within(limit, done).await.map_err(stalled)
}

pub(super) fn start(disk_threads: usize) -> io::Result<()> {
    let eventfd = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
    let completions = Io::new(std::os::fd::AsFd::as_fd(&eventfd).try_clone_to_owned()?);
    let lanes = Lane::ALL.map(|lane| {
        let max_threads = match lane {
            Lane::Disk | Lane::Cache => disk_threads,
            Lane::Names => Lane::NAME_THREADS,
            // A stalled log holds one thread, and a healthy one hardly any.
            Lane::Log => 64,
            Lane::Cpu | Lane::Passwords => 2,
        };
        Queue { lane, max_threads, state: Mutex::default(), work: Condvar::new() }
    });
    let pool: &Pool = Box::leak(Box::new(Pool { lanes, finished: Mutex::default(), eventfd }));
    POOL.with(|cell| *cell.get_or_init(|| pool));
    spawn(async move {
        // Each write to an eventfd is an edge, so its count, which cannot overflow in practice, is never read.
        while completions.until(Interest::Read).await.is_ok() {
            completions.clear_ready(Interest::Read);
            mem::take(&mut *lock(&pool.finished)).into_iter().for_each(TaskId::wake);
        }
    });
    Ok(())
}

fn pool() -> &'static Pool {
    POOL.with(|pool| *pool.get().expect("the loop runs"))
}

/// The offload pool's state, with one queue for each lane.
struct Pool {
    lanes: [Queue; Lane::ALL.len()],
    finished: Mutex<Vec<TaskId>>,
    eventfd: EventFd,
}

impl Pool {
    fn finish(&self, task: TaskId) {
        let mut finished = lock(&self.finished);
        finished.push(task);
        let first = finished.len() == 1;
        drop(finished);
        if first {
            self.eventfd.write(1).expect("an eventfd takes 2^64 writes");
        }
    }
}

type Job = Box<dyn FnOnce() + Send>;

/// The job queue of one lane, which its threads wait on.
struct Queue {
    lane: Lane,
    max_threads: usize,
    state: Mutex<QueueState>,
    work: Condvar,
}

/// The part of a lane's `Queue` that its mutex protects.
#[derive(Default)]
struct QueueState {
    jobs: VecDeque<Job>,
    threads: usize,
    idle: usize,
}

impl Queue {
    fn push(&'static self, job: Job, max_queued: usize) -> Result<(), JobError> {
        let mut state = lock(&self.state);
        if state.jobs.len() >= max_queued {
            return Err(self
                .lane
                .overloaded(format!("{max_queued} jobs wait for the {} threads already", self.lane.name())));
        }
        if state.jobs.len() >= state.idle && state.threads < self.max_threads {
            match thread::Builder::new().name(self.lane.name().into()).spawn(|| self.serve()) {
                Ok(_) => state.threads += 1,
                Err(error) if state.threads == 0 => return Err(JobError::Overloaded(error.to_string())),
                Err(_) => {}
            }
        }
        state.jobs.push_back(job);
        let asleep = state.idle > 0;
        drop(state);
        if asleep {
            self.work.notify_one();
        }
        Ok(())
    }

    fn serve(&self) {
        let mut state = lock(&self.state);
        loop {
            if let Some(job) = state.jobs.pop_front() {
                drop(state);
                job();
                state = lock(&self.state);
            } else {
                state.idle += 1;
                state = self.work.wait(state).unwrap_or_else(PoisonError::into_inner);
                state.idle -= 1;
            }
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::runtime::block_on;

    #[test]
    fn a_job_that_never_ends_is_given_up_on_as_an_overload() {
        let (_keep, never) = mpsc::channel::<()>();
        let outcome = block_on(1, run(Lane::Cpu, Some(Duration::from_millis(1)), move || never.recv())).unwrap();
        assert!(matches!(outcome, Err(JobError::Overloaded(_))));
    }
}
