//! Draining, on a frozen clock.

use std::{
    cell::Cell,
    io::{ErrorKind, Read},
    os::unix::net::UnixStream,
    rc::Rc,
    time::Duration,
};

use super::{Connections, drain::Drain};
use crate::{
    context::Worker,
    front::{Connection, Stage},
    lifecycle::{MAX_HOLD, Phase},
    master::MasterLink,
    net::Stream,
    prepare::Prepared,
    runtime::{
        spawn,
        testing::{advance, run},
    },
};

const MOMENT: Duration = Duration::from_millis(10);
const MINUTE: Duration = Duration::from_secs(60);

/// A worker's connections and drain state, for one test.
struct Fixture {
    connections: &'static Connections,
    drain: &'static Drain,
    /// Once the worker may exit, the number of connections that it cuts off.
    exit: Rc<Cell<Option<usize>>>,
}

fn start() -> Fixture {
    let prepared = Prepared::for_test("[[site]]\nlisten = 8080\n[[site.route]]\nproxy = 'http://127.0.0.1:1'\n");
    let connections = Connections::start(Worker::new(prepared, MasterLink::detached().unwrap())).unwrap();
    let (drain, exit) = (Drain::new(connections), Rc::new(Cell::new(None)));
    let result = Rc::clone(&exit);
    spawn(async move { result.set(Some(drain.run().await)) });
    Fixture { connections, drain, exit }
}

#[test]
fn a_worker_exits_when_its_last_busy_connection_ends() {
    run(async {
        let Fixture { connections, drain, exit } = start();
        let busy = connections.count_as_busy();
        drain.begin(Phase::Stopping, MINUTE);
        advance(MINUTE / 2).await;
        assert_eq!(exit.get(), None);
        drop(busy);
        advance(MOMENT).await;
        assert_eq!(exit.get(), Some(0));
    });
}

#[test]
fn a_stop_after_a_reload_can_only_shorten_the_deadline() {
    run(async {
        for (reload, stop) in [(10 * MINUTE, MINUTE), (MINUTE, 10 * MINUTE)] {
            let Fixture { connections, drain, exit } = start();
            let _busy = connections.count_as_busy();
            drain.begin(Phase::HandingOver, reload);
            drain.begin(Phase::Stopping, stop);
            advance(MINUTE - MOMENT).await;
            assert_eq!(exit.get(), None);
            advance(2 * MOMENT).await;
            assert_eq!(exit.get(), Some(1));
        }
    });
}

#[test]
fn a_hold_delays_retirement_until_it_is_dropped_or_overdue() {
    run(async {
        for is_dropped in [true, false] {
            let Fixture { connections, drain, .. } = start();
            let lifecycle = connections.worker.lifecycle;
            let hold = lifecycle.hold();
            drain.begin(Phase::HandingOver, MINUTE);
            advance(MAX_HOLD / 2).await;
            assert!(!lifecycle.is_retired());
            let _kept = (!is_dropped).then_some(hold);
            advance(if is_dropped { MOMENT } else { MAX_HOLD }).await;
            assert!(lifecycle.is_retired());
        }
    });
}

#[test]
fn a_stop_closes_an_idle_connection_only_after_a_grace_period() {
    run(async {
        let Fixture { connections, drain, exit } = start();
        let (ours, mut client) = UnixStream::pair().unwrap();
        [&ours, &client].iter().for_each(|socket| socket.set_nonblocking(true).unwrap());
        let listener = &connections.worker.prepared.config.listeners[0];
        connections.park(Connection::new(Stream::new(ours.into()), listener, None, Stage::Served));
        drain.begin(Phase::Stopping, MINUTE);
        advance(MOMENT).await;
        assert_eq!(client.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
        advance(Duration::from_secs(1)).await;
        assert_eq!((client.read(&mut [0]).unwrap(), exit.get()), (0, Some(0)));
    });
}
