//! The order in which responses are sent (RFC 9218).

use crate::harness::{
    Server,
    h2::{Event, H2Conn, code::*, frame},
};

const BODY_SIZE: usize = 300_000;

/// A connection whose window is closed, so that responses queue until `order` opens it.
struct Queue {
    _server: Server,
    client: H2Conn,
    waiting: usize,
}

impl Queue {
    fn new() -> Self {
        let respond = |size| format!("respond = {{ status = 200, body = '{}' }}", "x".repeat(size));
        let (filler, body) = (respond(65_535), respond(BODY_SIZE));
        let server = Server::start(&format!("[[site.route]]\npath = '/filler'\n{filler}\n[[site.route]]\n{body}"));
        let mut client = H2Conn::client(server.connect(), &[(INITIAL_WINDOW_SIZE, 1 << 20)]);
        client.grants = false;
        assert_eq!(client.get("/filler").body.len(), 65_535);
        Self { _server: server, client, waiting: 0 }
    }

    fn ask(&mut self, headers: &[&str]) -> u32 {
        let stream = self.client.open("GET /", headers, true);
        self.client.read_head(stream);
        self.waiting += 1;
        stream
    }

    fn update(&mut self, stream: u32, value: &str) {
        self.client.send(frame(PRIORITY_UPDATE, 0, 0, &[&stream.to_be_bytes(), value.as_bytes()].concat()));
    }

    /// Opens the window, and returns the stream id of each run of DATA frames.
    fn order(&mut self) -> Vec<u32> {
        self.client.grant(0, 1 << 30);
        let mut order = Vec::new();
        while self.waiting > 0 {
            let (stream, Event::Data(_, ends)) = self.client.any_event() else { panic!("only DATA is due") };
            order.push(stream);
            self.waiting -= usize::from(ends);
        }
        order.dedup();
        order
    }
}

/// Asserts that every stream starts before any has had its third turn, and that each has several turns.
#[track_caller]
fn assert_take_turns(order: &[u32], streams: &[u32]) {
    assert!(order.iter().all(|stream| streams.contains(stream)), "{order:?}");
    for stream in streams {
        assert!(order.iter().filter(|id| *id == stream).count() >= 3, "{order:?}");
        assert!(order[..2 * streams.len()].contains(stream), "{order:?}");
    }
}

#[test]
fn the_lowest_urgency_goes_first_and_within_it_the_oldest() {
    let mut queue = Queue::new();
    let [a, b, c, d, e] = ["u=7", "u=2", "u=5", "u=0", "u=2"].map(|value| queue.ask(&[&format!("priority: {value}")]));
    assert_eq!(queue.order(), [d, b, e, c, a]);
}

#[test]
fn incremental_responses_take_turns_between_those_of_other_urgencies() {
    let mut queue = Queue::new();
    let last = queue.ask(&["priority: u=6"]);
    let images = ["u=5, i", "i, u=5", "u=5,i=?1"].map(|value| queue.ask(&[&format!("priority: {value}")]));
    let first = queue.ask(&["priority: u=4, i"]);
    let order = queue.order();
    assert_eq!((order[0], order[order.len() - 1]), (first, last));
    assert_take_turns(&order[1..order.len() - 1], &images);
}

#[test]
fn responses_with_no_signal_take_turns_at_urgency_3() {
    let mut queue = Queue::new();
    let last = queue.ask(&["priority: u=4"]);
    let plain = [(); 3].map(|()| queue.ask(&[]));
    let first = queue.ask(&["priority: u=2"]);
    let order = queue.order();
    assert_eq!((order[0], order[order.len() - 1]), (first, last));
    assert_take_turns(&order[1..order.len() - 1], &plain);
}

#[test]
fn a_value_that_is_out_of_range_or_unknown_counts_as_the_default() {
    let mut queue = Queue::new();
    let values = ["u=4", "u=8", "x=1, i=?0", "u=-1", "u=2;a=b, y"];
    let [a, b, c, d, e] = values.map(|value| queue.ask(&[&format!("priority: {value}")]));
    assert_eq!(queue.order(), [e, b, c, d, a]);
}

#[test]
fn a_priority_update_overrides_the_field_whether_it_comes_after_its_request_or_before() {
    let mut queue = Queue::new();
    let [a, b, c] = [(); 3].map(|()| queue.ask(&["priority: u=3"]));
    queue.update(a, "u=6");
    queue.update(c, "u=1");
    queue.update(c + 2, "u=0");
    let d = queue.ask(&["priority: u=7"]);
    assert_eq!(queue.order(), [d, c, b, a]);
}

#[test]
fn an_urgent_response_whose_own_window_is_shut_holds_up_no_other() {
    let mut queue = Queue::new();
    queue.client.send(frame(SETTINGS, 0, 0, &[&INITIAL_WINDOW_SIZE.to_be_bytes()[..], &[0; 4]].concat()));
    let [urgent, other] = ["priority: u=0", "priority: u=7"].map(|field| queue.ask(&[field]));
    for stream in [other, urgent] {
        queue.client.grant(stream, BODY_SIZE);
        queue.waiting = 1;
        assert_eq!(queue.order(), [stream]);
    }
}
