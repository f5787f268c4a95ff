//! `basic_auth` (RFC 7617). Hashing a password is slow on purpose, so the pool does it, and only once in a while.

use std::{
    cell::{LazyCell, RefCell},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use aws_lc_rs::{hmac, rand::SystemRandom};
use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use conf::BasicAuth;
use hashlink::LruCache;

use crate::{
    log::log,
    message::{Name, Refusal, Request, RequestError, Status},
    prepare::{PasswordFiles, Passwords},
    runtime::{self, Flight, Lane, SingleFlight, Time},
};

const REMEMBER_FOR: Duration = Duration::from_secs(60);
const MAX_ATTEMPTS: usize = 4;
const MAX_REMEMBERED: usize = 4096;
/// Different passwords that may wait for the pool.
const MAX_CHECKS: usize = 128;
/// `htpasswd` takes neither a name nor a password that is longer. The time of SHA-crypt grows with its square.
const MAX_LENGTH: usize = 256;

const BUSY: Refusal = Refusal::new(Status::SERVICE_UNAVAILABLE, "too many passwords wait for basic_auth to check them");

/// Stands for a file's contents, a user and a password, under a key that only this worker has.
type Tag = [u8; 32];

/// The password checks of one worker: those that are running, and those that have passed lately.
pub struct PasswordChecks {
    files: &'static PasswordFiles,
    /// Made at the first check, since aws-lc is slow to start.
    key: LazyCell<hmac::Key>,
    /// Until when each is taken without a check.
    passed: RefCell<LruCache<Tag, Time>>,
    /// Requests with the same password share one check.
    running: SingleFlight<Tag, bool>,
}

#[derive(Clone)]
struct Credentials {
    user: Vec<u8>,
    password: Vec<u8>,
}

/// Sets `request.user`, or fails.
pub async fn admit(
    checks: &'static PasswordChecks,
    auth: &BasicAuth,
    request: &mut Request,
) -> Result<(), RequestError> {
    let credentials = Credentials::of(request).ok_or_else(|| challenge(auth))?;
    let user = String::from_utf8_lossy(&credentials.user).into_owned();
    // A file may change while a check waits for the pool, and then the check says nothing about the new contents.
    for _ in 0..MAX_ATTEMPTS {
        let passwords = checks.files.get(&auth.file.path);
        let version = passwords.version();
        if !checks.verify(passwords, &credentials).await? {
            log!(Info, "basic_auth refused {}: wrong name or password for {user:?}", request.client.ip);
            return Err(challenge(auth));
        }
        if checks.files.get(&auth.file.path).version() == version {
            request.user = Some(user);
            return Ok(());
        }
    }
    Err(BUSY.into())
}

fn challenge(auth: &BasicAuth) -> RequestError {
    let realm = auth.realm.replace('\\', r"\\").replace('"', "\\\"");
    RequestError::page_with(Status::UNAUTHORIZED, Name::WwwAuthenticate, format!("Basic realm=\"{realm}\""))
}

impl Credentials {
    /// Of two `Authorization` fields, an app might believe the one that was not checked.
    fn of(request: &Request) -> Option<Self> {
        let mut fields = request.fields.all(Name::Authorization);
        let (Some(field), None) = (fields.next(), fields.next()) else { return None };
        let (scheme, token) = str::from_utf8(field).ok()?.split_once(' ')?;
        let mut user = BASE64_STANDARD_NO_PAD.decode(token.trim().trim_end_matches('=')).ok()?;
        let password = user.split_off(user.iter().position(|&byte| byte == b':')? + 1);
        user.pop();
        let is_fit = scheme.eq_ignore_ascii_case("basic") && user.len().max(password.len()) <= MAX_LENGTH;
        is_fit.then_some(Self { user, password })
    }
}

impl PasswordChecks {
    pub fn new(files: &'static PasswordFiles) -> Self {
        let generate =
            || hmac::Key::generate(hmac::HMAC_SHA256, &SystemRandom::new()).expect("Linux has random numbers");
        Self {
            files,
            key: LazyCell::new(generate),
            passed: LruCache::new(MAX_REMEMBERED).into(),
            running: SingleFlight::new(),
        }
    }

    async fn verify(&'static self, passwords: Arc<Passwords>, credentials: &Credentials) -> Result<bool, Refusal> {
        let tag = self.tag(&passwords, credentials);
        if self.remembers(&tag) {
            return Ok(true);
        }
        self.join(tag, passwords, credentials.clone()).ok_or(BUSY)?.outcome().await.map_err(|_| BUSY)
    }

    fn tag(&self, passwords: &Passwords, Credentials { user, password }: &Credentials) -> Tag {
        // The version has a fixed length and a user holds no colon, so the parts cannot run into each other.
        let text = [&passwords.version().to_be_bytes()[..], user, b":", password].concat();
        hmac::sign(&self.key, &text).as_ref().try_into().expect("SHA-256 gives 32 bytes")
    }

    fn remembers(&self, tag: &Tag) -> bool {
        self.passed.borrow_mut().get(tag).is_some_and(|&until| runtime::now() < until)
    }

    /// The check of this password, which starts now unless it runs already. It outlives a client that leaves.
    fn join(&'static self, tag: Tag, passwords: Arc<Passwords>, credentials: Credentials) -> Option<Rc<Flight<bool>>> {
        let check = async move {
            let verify = move || passwords.verify(&credentials.user, &credentials.password);
            let passed = runtime::offload(Lane::Passwords, verify).await?;
            if passed {
                self.passed.borrow_mut().insert(tag, runtime::now() + REMEMBER_FOR);
            }
            Ok(passed)
        };
        (self.running.besides(&tag) < MAX_CHECKS).then(|| self.running.join(tag, check))
    }
}
