//! Priorities on a link that is slower than the server, where most of the queued data is in the kernel.

use std::{thread, time::Duration};

use crate::harness::{
    Authority, Conn, Setup,
    h2::{Event, H2Conn, code::*},
    noise,
};

const IMAGES: usize = 8;
const STYLESHEET_SIZE: usize = 50_000;

/// How many bytes of images arrive between the request for a stylesheet and its end.
fn bytes_before_stylesheet(image_fields: &[&str], stylesheet_fields: &[&str]) -> usize {
    let authority = Authority::new("slow link");
    let setup = Setup::new().identity("site", &authority.issue(&["localhost"]));
    let setup = setup.file("www/a.jpg", noise(1_000_000)).file("www/a.css", noise(STYLESHEET_SIZE));
    let tls = "tls = { cert = 'site.crt', key = 'site.key' }";
    let server = setup.start(&format!("[[site]]\nlisten_tls = '$ADDR'\n{tls}\n[[site.route]]\nroot = 'www'"));

    // The client's small buffer models the bytes in flight, and its reading pace models the link's speed. Its
    // flow-control windows are too large to matter, like a browser's.
    let socket = Conn::open_with(&server.address(), |socket| socket.set_recv_buffer_size(16 << 10)).unwrap();
    let tls = authority.client().offering(&["h2"]).secure(socket, "localhost").unwrap();
    let mut client = H2Conn::client(tls, &[(INITIAL_WINDOW_SIZE, 6 << 20)]);
    client.grant(0, 15 << 20);
    client.grants = false;
    // This request warms the file cache, since other responses would go first during a disk read.
    assert_eq!(client.get("/a.css").status, 200);
    let read = |client: &mut H2Conn| {
        thread::sleep(Duration::from_millis(10));
        match client.any_event() {
            (stream, Event::Data(bytes, _)) => (stream, bytes.len()),
            (stream, _) => (stream, 0),
        }
    };

    (0..IMAGES).for_each(|_| _ = client.open("GET /a.jpg", image_fields, true));
    let mut images = 0;
    while images < 500_000 {
        images += read(&mut client).1;
    }
    let stylesheet = client.open("GET /a.css", stylesheet_fields, true);
    let (mut ahead, mut left) = (0, STYLESHEET_SIZE);
    while left > 0 {
        match read(&mut client) {
            (stream, count) if stream == stylesheet => left -= count,
            (_, count) => ahead += count,
        }
    }
    ahead
}

#[test]
fn a_stylesheet_overtakes_images_that_were_asked_for_before_it() {
    let with = bytes_before_stylesheet(&["priority: u=5, i"], &["priority: u=0"]);
    let without = bytes_before_stylesheet(&[], &[]);
    println!("bytes of images before the stylesheet: {with} with priorities, and {without} without");
    assert!(with < 200_000 && without > 2 * with, "{with} bytes with priorities, and {without} without");
}
