//! Headless Chromium, driven over WebDriver.

use std::{
    path::Path,
    process::{Command, Stdio},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Conn, Group, free_port, wait_until};

pub struct Browser {
    address: String,
    session: String,
    _driver: Group,
    _home: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        Self::start_with(&["--disable-quic"], None)
    }

    /// Starts the browser with more flags. It takes its trusted roots from `.pki/nssdb` in the directory `user_home`.
    pub fn start_with(flags: &[&str], user_home: Option<&Path>) -> Self {
        let (port, home) = (free_port(), TempDir::new().unwrap());
        let mut command = Command::new("chromedriver");
        command.envs(user_home.map(|dir| ("HOME", dir)));
        let driver =
            Group::spawn(command.arg(format!("--port={port}")).env("TMPDIR", home.path()).stdout(Stdio::null()));
        let address = format!("127.0.0.1:{port}");
        wait_until("chromedriver to listen", || Conn::try_open(&address).is_ok());
        let mut arguments = vec![
            "--headless",
            "--disable-gpu",
            "--disable-component-update",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE *.localhost",
        ];
        arguments.extend(flags);
        arguments.extend(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        let wishes = json!({ "goog:chromeOptions": { "args": arguments }, "goog:loggingPrefs": { "browser": "ALL" } });
        let mut browser = Self { address, session: "/session".into(), _driver: driver, _home: home };
        let session = browser.post("", json!({ "capabilities": { "alwaysMatch": wishes } }));
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    pub fn open(&self, url: &str) {
        self.post("/url", json!({ "url": url }));
    }

    /// Evaluates a JavaScript expression in the page.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    /// Sends a command of the DevTools protocol.
    pub fn devtools(&self, command: &str, parameters: Value) {
        self.post("/goog/cdp/execute", json!({ "cmd": command, "params": parameters }));
    }

    /// Returns the console's log: errors, and what the content security policy has blocked.
    pub fn console(&self) -> Value {
        self.post("/se/log", json!({ "type": "browser" }))
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        let response = Conn::open(&self.address).ask(&format!("POST {}{path}", self.session), &[], body.to_string());
        assert_eq!(response.status, 200, "{}", response.text());
        serde_json::from_slice::<Value>(&response.body).unwrap()["value"].take()
    }
}
