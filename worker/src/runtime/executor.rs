//! Tasks, the queue of those that are ready, and the budget that keeps each of their turns short.

use std::{
    any::{Any, TypeId},
    cell::{Cell, RefCell},
    collections::VecDeque,
    future::poll_fn,
    mem::{self, ManuallyDrop},
    pin::Pin,
    task::{Context, Poll, Waker},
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
    static TASKS: ManuallyDrop<RefCell<Tasks>> = const { ManuallyDrop::new(RefCell::new(Tasks::new())) };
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
        with_tasks(|tasks| {
            if !mem::replace(&mut tasks.slot(self).queued, true) {
                tasks.ready.push_back(self);
            }
        });
    }
}

/// A pinned future that can be downcast to its type, so that its allocation can be reused.
trait Task: Any + Future<Output = ()> + Unpin {}

impl<F: Future<Output = ()> + 'static> Task for Pin<Box<F>> {}

/// The executor's entry for one task. The task is taken out while it runs.
struct Slot {
    task: Option<Box<dyn Task>>,
    /// The index into `Tasks::spare` of the task's type, if `start` has made it.
    kind: Option<u8>,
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

#[inline(always)]
fn with_tasks<T>(call: impl FnOnce(&mut Tasks) -> T) -> T {
    TASKS.with(|tasks| call(&mut tasks.borrow_mut()))
}

impl Tasks {
    const fn new() -> Self {
        Self { slots: Vec::new(), vacant: Vec::new(), ready: VecDeque::new(), yielded: Vec::new(), spare: Vec::new() }
    }

    fn slot(&mut self, id: TaskId) -> &mut Slot {
        &mut self.slots[id.0 as usize]
    }

    #[inline]
    fn claim(&mut self, kind: Option<u8>) -> TaskId {
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(Slot { task: None, kind, queued: false, account: AccountId::NONE });
            TaskId(self.slots.len() as u32 - 1)
        });
        self.slot(id).kind = kind;
        id
    }

    /// Claims a slot for a task of this type. Returns a finished one with it, if there is any.
    #[inline(always)]
    fn claim_with_spare(&mut self, type_id: TypeId) -> (TaskId, Option<Box<dyn Task>>) {
        let kind = self.spare.iter().position(|(other, _)| *other == type_id).unwrap_or_else(|| {
            self.spare.push((type_id, Vec::new()));
            self.spare.len() - 1
        });
        (self.claim(kind.try_into().ok()), self.spare[kind].1.pop())
    }

    /// Frees the slot of a finished task, and keeps the task for its allocation. Returns it if there is no use for it.
    #[inline]
    fn finish(&mut self, id: TaskId, task: Box<dyn Task>) -> Option<Box<dyn Task>> {
        self.vacant.push(id);
        match self.slot(id).kind.map(|kind| &mut self.spare[usize::from(kind)].1) {
            Some(spare) if spare.len() < MAX_SPARE => spare.push(task),
            _ => return Some(task),
        }
        None
    }
}

/// Runs `task` later in this turn.
pub fn spawn(task: impl Future<Output = ()> + 'static) {
    let id = with_tasks(|tasks| {
        let id = tasks.claim(None);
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
    let (id, spare) = with_tasks(|tasks| tasks.claim_with_spare(TypeId::of::<F>()));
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
    if account.is_none() && memory::is_over_limit() {
        reclaim_memory();
    }
}

/// Queues all tasks but the running one. They are polled before that one resumes from a [`yield_now`].
pub fn wake_others() {
    let count = with_tasks(|tasks| tasks.slots.len() as u32);
    (0..count).map(TaskId).filter(|&id| id != TaskId::current()).for_each(TaskId::wake);
}

/// Runs the tasks that are ready, and those that they wake. Returns whether some are left for the next turn.
pub(super) fn run_ready() -> bool {
    for id in with_tasks(|tasks| mem::take(&mut tasks.yielded)) {
        id.wake();
    }
    for _ in 0..POLLS_PER_TURN {
        let next = with_tasks(|tasks| {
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
    with_tasks(|tasks| !tasks.ready.is_empty() || !tasks.yielded.is_empty())
}

/// Aborts connections, and polls their tasks at once, so that their memory is free before any other task runs.
#[cold]
fn reclaim_memory() {
    memory::abort_largest_stalled();
    let aborted: Vec<_> = with_tasks(|tasks| {
        let slots = tasks.slots.iter().zip(0..);
        slots
            .filter(|(slot, _)| memory::is_aborted(slot.account))
            .map(|(slot, id)| (TaskId(id), slot.account))
            .collect()
    });
    for (id, account) in aborted {
        if let Some(task) = with_tasks(|tasks| tasks.slot(id).task.take()) {
            poll(id, task, account);
        }
    }
}

/// Polls a task once with a full budget, and frees its slot if it ends.
fn poll(id: TaskId, mut task: Box<dyn Task>, account: AccountId) {
    let outer = (CURRENT.replace(id), BUDGET_LEFT.replace(BUDGET), memory::switch_to(account));
    let poll = Pin::new(&mut *task).poll(&mut Context::from_waker(Waker::noop()));
    CURRENT.set(outer.0);
    BUDGET_LEFT.set(outer.1);
    let account = memory::switch_to(outer.2);
    let unwanted = with_tasks(|tasks| {
        let slot = tasks.slot(id);
        slot.account = account;
        if poll.is_pending() { slot.task.replace(task) } else { tasks.finish(id, task) }
    });
    // Drop the task outside the borrow, since its destructors may wake other tasks.
    drop(unwanted);
}

/// Charges the running task's budget for one operation on this many bytes.
#[inline]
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
#[inline]
pub fn poll_budget() -> Poll<()> {
    if BUDGET_LEFT.get() > 0 {
        return Poll::Ready(());
    }
    poll_next_turn()
}

/// Returns `Pending`, and queues the running task for the next turn.
pub fn poll_next_turn<T>() -> Poll<T> {
    with_tasks(|tasks| tasks.yielded.push(TaskId::current()));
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
