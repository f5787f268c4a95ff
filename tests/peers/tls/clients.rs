//! TLS handshakes with curl and OpenSSL, in both directions.

use std::process::Command;

use super::{CURL, OK, SITE, self_sign, shell, try_shell};
use crate::harness::{Conn, Group, free_port, noise, wait_until};

const EC_KEY: &str = "ecparam -genkey -name prime256v1 -out site.key";
/// An `openssl s_client` command that reads until the server closes, and fails if no close_notify comes first.
const S_CLIENT: &str = r"printf 'GET / HTTP/1.0\r\n\r\n' | timeout 30 openssl s_client -ign_eof -connect $ADDR";

#[test]
fn curl_fetches_a_large_file_twice_over_one_connection() {
    let bytes = noise(5 << 20);
    let server = self_sign(EC_KEY).file("www/big", &bytes).start(&format!("{SITE}root = 'www'"));
    for version in ["--tls-max 1.2", "--tlsv1.3"] {
        let url = "https://localhost:$PORT/big";
        let connects =
            shell(&server, &format!("{CURL} --http1.1 {version} -w %{{num_connects}} -o a {url} -o b {url}"));
        assert_eq!(connects, "10");
        assert!(["a", "b"].iter().all(|name| std::fs::read(server.path(name)).unwrap() == bytes));
    }
}

#[test]
fn openssl_resumes_its_session_after_a_reload() {
    let config = format!("{SITE}{OK}");
    let server = self_sign(EC_KEY).start(&config);
    for version in ["-tls1_2", "-tls1_3"] {
        assert!(shell(&server, &format!("{S_CLIENT} {version} -sess_out session")).contains("\nNew, "));
        server.reload(&config);
        let output = shell(&server, &format!("{S_CLIENT} {version} -sess_in session"));
        assert!(output.contains("\nReused, ") && output.contains("200 OK"), "{output}");
    }
}

#[test]
fn old_versions_and_ciphers_are_refused() {
    let server = self_sign("genrsa -out site.key 2048").start(&format!("{SITE}{OK}"));
    for offer in [
        "-tls1 -cipher ALL@SECLEVEL=0",
        "-tls1_1 -cipher ALL@SECLEVEL=0",
        "-tls1_2 -cipher ECDHE-RSA-AES128-SHA256",
        "-tls1_2 -cipher AES128-GCM-SHA256",
    ] {
        let output = try_shell(&server, &format!("{S_CLIENT} {offer}"));
        assert!(String::from_utf8_lossy(&output.stderr).contains("SSL alert number"), "{offer}: {output:?}");
    }
    server.wait_error("neither TLS 1.2 nor TLS 1.3");
}

#[test]
fn a_client_certificate_gives_the_subject_as_openssl_prints_it() {
    let setup = self_sign(EC_KEY);
    let new = "openssl req -x509 -newkey ed25519 -noenc";
    shell(&setup, &format!("{new} -keyout clients.key -out clients.crt -subj /CN=Clients"));
    let subject = "-utf8 -subj '/DC=org/C=DE/ST=Bayern/L=München/O=A, B/OU=ops/CN=ann/emailAddress=ann@example.com'";
    let issue = "-CA clients.crt -CAkey clients.key -addext basicConstraints=CA:false";
    shell(&setup, &format!("{new} -keyout ann.key -out ann.crt {subject} {issue}"));
    let site = SITE.replace("key' }", "key', client_ca = 'clients.crt' }");
    let server = setup.start(&format!("{site}{OK}response_headers = {{ Subject = '{{client_subject}}' }}"));

    let told =
        shell(&server, &format!("{CURL} --cert ann.crt --key ann.key -w %header{{subject}} https://localhost:$PORT/"));
    let printed = shell(&server, "openssl x509 -in ann.crt -noout -subject -nameopt RFC2253");
    assert_eq!(told.strip_prefix("ok"), printed.trim().strip_prefix("subject="));
    assert!(!try_shell(&server, &format!("{CURL} https://localhost:$PORT/")).status.success());
}

#[test]
fn an_openssl_app_with_a_self_signed_certificate_is_verified_against_it() {
    for version in ["-tls1_2", "-tls1_3"] {
        let setup = self_sign(EC_KEY).file("page.txt", "from the app").var("APP", format!("127.0.0.1:{}", free_port()));
        let words = setup.fill(&format!("s_server -quiet -WWW -accept $APP -cert site.crt -key site.key {version}"));
        let _app = Group::spawn(Command::new("openssl").args(words.split(' ')).current_dir(setup.dir()));
        wait_until("the app to listen", || Conn::try_open(&setup.fill("$APP")).is_ok());
        let upstream = "[upstream.app]\nservers = 'https://$APP'\ntls = { ca = 'site.crt', name = 'localhost' }";
        let server = setup.start(&format!("[[site.route]]\nproxy = 'app'\n{upstream}"));
        assert_eq!(server.get("/page.txt").text(), "from the app");
    }
}
