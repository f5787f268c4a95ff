//! Logs, metrics, `status` and `explain` for streams.

use serde_json::{Value, json};

use super::*;
use crate::harness::*;

#[test]
fn a_stream_has_a_line_in_each_format() {
    let line = |keys: &str| {
        let app = App::listen();
        let server = relaying(&app, &format!("access_log = 'streams.log'\n{keys}"));
        open(&server, &app);
        let line = server.wait_line("streams.log", "200");
        assert_eq!(server.access_log(), "");
        line.replace(&server.address(), "OWN").replace(app.address(), "APP")
    };
    let combined = line("");
    assert!(
        combined.starts_with("127.0.0.1 - - [") && combined.contains(r#"] "TCP OWN" 200 5 "APP" "-" 4 "#),
        "{combined}"
    );

    let mut object: Value = serde_json::from_str(&line("[log]\nformat = 'json'")).unwrap();
    for key in ["time", "duration", "upstream_duration"] {
        assert!(!object.as_object_mut().unwrap().remove(key).unwrap().is_null());
    }
    let expected = json!({ "client_ip": "127.0.0.1", "host": "", "stream": "OWN", "protocol": "TCP", "status": 200,
        "bytes_sent": 5, "bytes_received": 4, "upstream": "APP", "end": "closed" });
    assert_eq!(object, expected);

    let template = "log_format = '{scheme} {status} {upstream} {bytes_received} {method}'";
    assert_eq!(line(template), "tcp 200 APP 4 -");
}

#[test]
fn metrics_count_open_streams_and_their_bytes_as_they_pass() {
    let (app, web) = (App::listen(), free_address());
    let site = format!("[[site]]\nlisten = '{web}'\n[[site.route]]\nmetrics = true");
    let server = relaying(&app, &format!("deny = '127.0.0.9'\n{site}"));
    let _open = open(&server, &app);
    Conn::open_from("127.0.0.9", &server.address()).expect_close();
    let metrics = Conn::open(&web).get("/").text().replace('"', "'");
    for sample in [
        "turnpike_stream_open_sessions{stream='$ADDR'} 1",
        "turnpike_stream_sessions_total{stream='$ADDR',code='403'} 1",
        "turnpike_stream_received_bytes_total{stream='$ADDR'} 4",
        "turnpike_stream_sent_bytes_total{stream='$ADDR'} 5",
        "turnpike_connections{state='stream'} 1",
    ] {
        assert!(metrics.lines().any(|line| line == server.fill(sample)), "{sample} in {metrics}");
    }
    assert_eq!(status_row(&server, "STREAM", &server.address())[..4], ["1", "1", "1", "0"]);
}

#[test]
fn explain_follows_a_connection_or_a_datagram() {
    let setup = Setup::new().identity("site", &CA.issue(&["*.a.test"]));
    setup.configure(
        "[[site]]\nhosts = '*.a.test'\nlisten_tls = 443\ntls = { cert = 'site.crt', key = 'site.key' }
        [[site.route]]\nrespond = 204
        [[stream]]\nlisten = 443\nhosts = 'mail.a.test'\nproxy = '127.0.0.7:8443'
        [[stream]]\nlisten = 53\nproxy = 'dns'\nallow = '10.0.0.0/8'
        [[stream]]\nlisten = 53\nudp = true\nproxy = 'dns'
        [upstream.dns]\nservers = ['127.0.0.2:5353', '127.0.0.3:5353']\nproxy_protocol = 2",
    );
    let cases: [(&[&str], &[&str]); 7] = [
        (&["tcp://mail.a.test:443"], &["passthrough", "upstream  127.0.0.7:8443"]),
        (&["https://mail.a.test/"], &["passthrough"]),
        (&["tcp://www.a.test:443"], &["site ", "ask for https://www.a.test:443/"]),
        (&["TCP://other.test:443"], &["closed"]),
        (&["tcp://localhost:53"], &["not listed in allow"]),
        (&["tcp://localhost:53", "--client", "10.1.1.1"], &["dns: 127.0.0.2:5353, 127.0.0.3:5353", "version 2"]),
        (&["udp://[::1]:53"], &[":53/udp", r#"timeouts.tunnel = "60s""#, "4096 flows"]),
    ];
    for (question, words) in cases {
        let outcome = setup.cli(&[&["explain"], question].concat());
        assert!(words.iter().all(|word| outcome.stdout.contains(word)), "{question:?}: {outcome:?}");
    }
    for (question, words) in [("udp://localhost:443", "nothing listens for udp"), ("tcp://localhost", "has no port")] {
        assert!(setup.cli(&["explain", question]).stderr.contains(words));
    }
}
