//! An event loop for unit tests, with a clock that only the test moves. Sockets and the offload pool work as usual.

use std::{cell::Cell, time::Duration};

use super::{block_on, clock, yield_now};

thread_local! {
    static IS_FROZEN: Cell<bool> = const { Cell::new(false) };
}

/// Runs `test` on this thread with the clock frozen, so no timer fires until the test calls [`advance`].
pub fn run<T: 'static>(test: impl Future<Output = T> + 'static) -> T {
    let frozen = async {
        IS_FROZEN.set(true);
        test.await
    };
    block_on(1, frozen).expect("the event loop starts")
}

/// Lets the tasks that are ready run, moves the clock forward, and lets the tasks run whose timers have fired.
///
/// Timers round up to a millisecond, so pass a deadline by that much.
pub async fn advance(span: Duration) {
    yield_now().await;
    clock::advance(span);
    // One turn fires the timers, and their tasks have run by the next.
    yield_now().await;
    yield_now().await;
}

pub(super) fn is_clock_frozen() -> bool {
    IS_FROZEN.get()
}

#[test]
fn a_timer_fires_when_the_test_moves_the_clock_past_it() {
    run(async {
        let has_fired = std::rc::Rc::new(Cell::new(false));
        let flag = has_fired.clone();
        super::spawn(async move {
            super::sleep(Duration::from_secs(3600)).await;
            flag.set(true);
        });
        advance(Duration::from_secs(3599)).await;
        assert!(!has_fired.get());
        advance(Duration::from_secs(2)).await;
        assert!(has_fired.get());
    });
}
