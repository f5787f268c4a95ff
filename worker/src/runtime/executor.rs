//! Tasks, the queue of those that are ready, and the budget that keeps each of their turns short.

use std::{
    any::{Any, TypeId},
    cell::{Cell, RefCell},
    collections::VecDeque,
    future::poll_fn,
    mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
};

use super::memory::{self, AccountId};

/// The bytes that a task may move before it lets the others run.
const BUDGET: usize = 1 << 20;
/// The fixed cost of an operation, in bytes. It limits a task to 32 small operations in one poll.
const COST_OF_OPERATION: usize = BUDGET / 32;
/// Bounds a turn in which tasks keep waking each other.
const POLLS_PER_TURN: usize = 2048;
/// How many finished tasks of one type are kept, so that their allocations can be reused.
const MAX_SPARE: usize = 256;

thread_local! {
    static TASKS: RefCell<Tasks> = const { RefCell::new(Tasks::new()) };
    static CURRENT: Cell<TaskId> = const { Cell::new(TaskId(0)) };
    static BUDGET_LEFT: Cell<usize> = const { Cell::new(BUDGET) };
}

/// A task's slot. Slots are reused, so a late wake-up may reach another task, which then finds nothing to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TaskId(pub(super) u32);

impl TaskId {
    pub fn current() -> Self {
        CURRENT.get()
    }

    pub fn wake(self) {
        // The executor may be gone already when a thread ends, while the tasks that are dropped still wake others.
        let _ = TASKS.try_with(|tasks| {
            let mut tasks = tasks.borrow_mut();
            if !mem::replace(&mut tasks.slot(self).queued, true) {
                tasks.ready.push_back(self);
            }
        });
    }
}

/// Only the loop's own thread may use these wakers.
impl Wake for TaskId {
    fn wake(self: Arc<Self>) {
        TaskId::wake(*self);
    }

    fn wake_by_ref(self: &Arc<Self>) {
        TaskId::wake(**self);
    }
}

/// A pinned future that can be downcast to its type, so that its allocation can be reused.
trait Task: Any + Future<Output = ()> + Unpin {}

impl<F: Future<Output = ()> + 'static> Task for Pin<Box<F>> {}

/// The executor's entry for one task. The task and its waker are taken out while it runs.
struct Slot {
    task: Option<Box<dyn Task>>,
    waker: Option<Waker>,
    queued: bool,
    account: AccountId,
}

/// The executor's state: all tasks, and the queues of those that are to run.
struct Tasks {
    slots: Vec<Slot>,
    vacant: Vec<TaskId>,
    ready: VecDeque<TaskId>,
    /// The tasks that wait for the next turn of the loop.
    yielded: Vec<TaskId>,
    /// Ended tasks, for each type that `start` has been given.
    spare: Vec<(TypeId, Vec<Box<dyn Task>>)>,
}

impl Tasks {
    const fn new() -> Self {
        Self { slots: Vec::new(), vacant: Vec::new(), ready: VecDeque::new(), yielded: Vec::new(), spare: Vec::new() }
    }

    fn slot(&mut self, id: TaskId) -> &mut Slot {
        &mut self.slots[id.0 as usize]
    }

    fn claim(&mut self) -> TaskId {
        self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(Slot { task: None, waker: None, queued: false, account: AccountId::NONE });
            TaskId(self.slots.len() as u32 - 1)
        })
    }

    fn take_spare(&mut self, kind: TypeId) -> Option<Box<dyn Task>> {
        if let Some((_, spare)) = self.spare.iter_mut().find(|(other, _)| *other == kind) {
            return spare.pop();
        }
        self.spare.push((kind, Vec::new()));
        None
    }

    /// Keeps a finished task for its allocation. Returns the task if there is no use for it.
    fn keep_spare(&mut self, task: Box<dyn Task>) -> Option<Box<dyn Task>> {
        let kind = (&*task as &dyn Any).type_id();
        match self.spare.iter_mut().find(|(other, spare)| *other == kind && spare.len() < MAX_SPARE) {
            Some((_, spare)) => spare.push(task),
            None => return Some(task),
        }
        None
    }
}

/// Runs `task` later in this turn.
pub fn spawn(task: impl Future<Output = ()> + 'static) {
    let id = TASKS.with_borrow_mut(|tasks| {
        let id = tasks.claim();
        tasks.slot(id).task = Some(Box::new(Box::pin(task)));
        tasks.slot(id).account = AccountId::NONE;
        id
    });
    id.wake();
}

/// Polls a new task at once, and leaves later polls to the loop. The task reuses the allocation of a finished one, and
/// shares the memory account of the running task.
///
/// This is inlined so that the future is built in its allocation. Otherwise all of it would be copied there.
#[inline(always)]
pub fn start<F: Future<Output = ()> + 'static>(task: impl FnOnce() -> F) {
    let (id, spare) = TASKS.with_borrow_mut(|tasks| (tasks.claim(), tasks.take_spare(TypeId::of::<Pin<Box<F>>>())));
    let task = match spare.and_then(|spare| (spare as Box<dyn Any>).downcast::<Pin<Box<F>>>().ok()) {
        Some(mut spare) => {
            spare.set(task());
            spare
        }
        None => Box::new(Box::pin(task())),
    };
    let account = memory::current();
    poll(id, task, account);
    // Check now, or a task that starts many connections could exceed the memory limit by all of them.
    if account == AccountId::NONE && memory::is_over_limit() {
        reclaim_memory();
    }
}

/// Queues all tasks but the running one. They are polled before that one resumes from a [`yield_now`].
pub fn wake_others() {
    let count = TASKS.with_borrow(|tasks| tasks.slots.len() as u32);
    (0..count).map(TaskId).filter(|&id| id != TaskId::current()).for_each(TaskId::wake);
}

/// Runs the tasks that are ready, and those that they wake. Returns whether some are left for the next turn.
pub(super) fn run_ready() -> bool {
    for id in TASKS.with_borrow_mut(|tasks| mem::take(&mut tasks.yielded)) {
        id.wake();
    }
    for _ in 0..POLLS_PER_TURN {
        let next = TASKS.with_borrow_mut(|tasks| {
            let id = tasks.ready.pop_front()?;
            let slot = tasks.slot(id);
            slot.queued = false;
            Some((id, slot.task.take(), slot.account))
        });
        let Some((id, task, account)) = next else { break };
        if let Some(task) = task {
            poll(id, task, account);
        }
        if memory::is_over_limit() {
            reclaim_memory();
        }
    }
    TASKS.with_borrow(|tasks| !tasks.ready.is_empty() || !tasks.yielded.is_empty())
}

/// Aborts connections, and polls their tasks at once, so that their memory is free before any other task runs.
#[cold]
fn reclaim_memory() {
    memory::abort_largest_stalled();
    let aborted: Vec<_> = TASKS.with_borrow(|tasks| {
        let slots = tasks.slots.iter().zip(0..);
        slots
            .filter(|(slot, _)| memory::is_aborted(slot.account))
            .map(|(slot, id)| (TaskId(id), slot.account))
            .collect()
    });
    for (id, account) in aborted {
        if let Some(task) = TASKS.with_borrow_mut(|tasks| tasks.slot(id).task.take()) {
            poll(id, task, account);
        }
    }
}

/// Polls a task once with a full budget, and frees its slot if it ends.
fn poll(id: TaskId, mut task: Box<dyn Task>, account: AccountId) {
    let waker = TASKS.with_borrow_mut(|tasks| tasks.slot(id).waker.take()).unwrap_or_else(|| Arc::new(id).into());
    let outer = (CURRENT.replace(id), BUDGET_LEFT.replace(BUDGET), memory::switch_to(account));
    let poll = Pin::new(&mut *task).poll(&mut Context::from_waker(&waker));
    CURRENT.set(outer.0);
    BUDGET_LEFT.set(outer.1);
    let account = memory::switch_to(outer.2);
    let unwanted = TASKS.with_borrow_mut(|tasks| {
        let slot = tasks.slot(id);
        (slot.waker, slot.account) = (Some(waker), account);
        if poll.is_pending() {
            return slot.task.replace(task);
        }
        tasks.vacant.push(id);
        tasks.keep_spare(task)
    });
    // Drop the task outside the borrow, since its destructors may wake other tasks.
    drop(unwanted);
}

/// Charges the running task's budget for one operation on this many bytes.
pub fn spend(bytes: usize) {
    memory::note_moved(bytes);
    BUDGET_LEFT.set(BUDGET_LEFT.get().saturating_sub(bytes.saturating_add(COST_OF_OPERATION)));
}

/// Runs `work` without charging the rest of its task. It is for the first of two directions that one task runs at
/// once, which could otherwise use up every turn before the second is polled.
pub fn uncharged<F: Future>(mut work: Pin<&mut F>) -> impl Future<Output = F::Output> {
    poll_fn(move |context| apart(|| work.as_mut().poll(context)))
}

/// Like [`uncharged`], for a call.
#[inline]
pub fn apart<T>(call: impl FnOnce() -> T) -> T {
    let left = BUDGET_LEFT.get();
    let result = call();
    BUDGET_LEFT.set(left);
    result
}

/// Runs a last small write with a full budget, for a caller that cannot wait for its next turn.
pub fn unbudgeted<T>(call: impl FnOnce() -> T) -> T {
    let left = BUDGET_LEFT.replace(BUDGET);
    let result = call();
    BUDGET_LEFT.set(left);
    result
}

/// Returns `Ready` while the running task has budget left. Otherwise queues the task for the next turn, since
/// edge-triggered epoll would not wake it again.
pub fn poll_budget() -> Poll<()> {
    if BUDGET_LEFT.get() > 0 {
        return Poll::Ready(());
    }
    poll_next_turn()
}

/// Returns `Pending`, and queues the running task for the next turn.
pub fn poll_next_turn<T>() -> Poll<T> {
    TASKS.with_borrow_mut(|tasks| tasks.yielded.push(TaskId::current()));
    Poll::Pending
}

/// Waits for the next turn, even if the task is woken again in this one.
pub async fn yield_now() {
    let turn = super::now();
    poll_fn(|_| if super::now() == turn { poll_next_turn() } else { Poll::Ready(()) }).await;
}

#[cfg(test)]
mod tests {
    use std::{pin::pin, rc::Rc};

    use futures_lite::future;

    use super::*;

    #[test]
    fn two_directions_that_never_wait_each_get_a_budget_in_every_turn() {
        async fn flood(operations: &Cell<usize>) {
            loop {
                poll_fn(|_| poll_budget()).await;
                spend(0);
                operations.update(|count| count + 1);
            }
        }
        let counts = Rc::new([Cell::new(0), Cell::new(0)]);
        spawn({
            let counts = Rc::clone(&counts);
            async move { future::or(uncharged(pin!(flood(&counts[0]))), flood(&counts[1])).await }
        });
        for turn in 1..=3 {
            assert!(run_ready());
            assert_eq!(counts.each_ref().map(Cell::get), [32 * turn; 2]);
        }
    }
}
