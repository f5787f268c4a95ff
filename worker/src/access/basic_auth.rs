//! `basic_auth` (RFC 7617). Hashing a password is slow on purpose, so the offload pool does it and the result is
//! cached.

use std::{
    cell::{LazyCell, RefCell},
    net::IpAddr,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use aws_lc_rs::{hmac, rand::SystemRandom};
use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use conf::BasicAuth;
use hashlink::LruCache;

use super::hash_slots::{HashSlots, Slot};
use crate::{
    log::log,
    message::{Name, Refusal, Request, RequestError, Status},
    prepare::{PasswordFiles, Passwords},
    runtime::{self, Flight, Lane, SingleFlight, Time},
};

const REMEMBER_FOR: Duration = Duration::from_secs(60);
const MAX_ATTEMPTS: usize = 4;
const MAX_REMEMBERED: usize = 4096;
/// The most distinct passwords that may wait for the offload pool.
const MAX_CHECKS: usize = 128;
/// The longest user name or password, as in `htpasswd`. The time of SHA-crypt grows with the square of the length.
const MAX_LENGTH: usize = 256;

const BUSY: Refusal = Refusal::new(Status::SERVICE_UNAVAILABLE, "too many passwords wait for basic_auth to check them");

const CLIENT_BUSY: Refusal =
    Refusal::new(Status::SERVICE_UNAVAILABLE, "too many of its passwords wait for basic_auth to check them");

/// The cache key of a check: an HMAC of the file's version, the user and the password, under this worker's own key.
type Tag = [u8; 32];

/// The password checks of one worker: those that are running, and those that have passed lately.
pub struct PasswordChecks {
    files: &'static PasswordFiles,
    /// The HMAC key. It is generated at the first check, since aws-lc is slow to start.
    key: LazyCell<hmac::Key>,
    /// The checks that have passed, each with the time at which it expires.
    passed: RefCell<LruCache<Tag, Time>>,
    /// Requests with the same password share one check.
    running: SingleFlight<Tag, bool>,
    slots: HashSlots,
}

/// The user name and password from an `Authorization` field.
#[derive(Clone)]
struct Credentials {
    user: Vec<u8>,
    password: Vec<u8>,
}

/// Checks the request's credentials, and sets `request.user`. Fails with 401, or with 503 if too many checks wait.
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
        if !checks.verify(passwords, &credentials, request.client.ip).await? {
            log!(
                Info,
                request = request,
                "basic_auth refused {}: wrong name or password for {user:?}",
                request.client.ip
            );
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
    /// Parses `Authorization`. Returns `None` if there are two such fields, since an app might use the unchecked one.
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
            slots: HashSlots::default(),
        }
    }

    async fn verify(
        &'static self,
        passwords: Arc<Passwords>,
        credentials: &Credentials,
        client: IpAddr,
    ) -> Result<bool, Refusal> {
        let tag = self.tag(&passwords, credentials);
        if self.remembers(&tag) {
            return Ok(true);
        }
        let slot = self.slots.take(client).await.ok_or(CLIENT_BUSY)?;
        // Another request may have had this password checked during the wait.
        if self.remembers(&tag) {
            return Ok(true);
        }
        self.join(tag, passwords, credentials.clone(), slot).ok_or(BUSY)?.outcome().await.map_err(|_| BUSY)
    }

    fn tag(&self, passwords: &Passwords, Credentials { user, password }: &Credentials) -> Tag {
        // The version has a fixed length and a user holds no colon, so the parts cannot run into each other.
        let text = [&passwords.version().to_be_bytes()[..], user, b":", password].concat();
        hmac::sign(&self.key, &text).as_ref().try_into().expect("SHA-256 gives 32 bytes")
    }

    fn remembers(&self, tag: &Tag) -> bool {
        self.passed.borrow_mut().get(tag).is_some_and(|&until| runtime::now() < until)
    }

    /// Starts a check of this password, or joins the running one. Returns `None` if too many are running. The check
    /// goes on if the client leaves, and holds `slot` until it ends.
    fn join(
        &'static self,
        tag: Tag,
        passwords: Arc<Passwords>,
        credentials: Credentials,
        slot: Slot,
    ) -> Option<Rc<Flight<bool>>> {
        let check = async move {
            let _slot = slot;
            let verify = move || passwords.verify(&credentials.user, &credentials.password);
            let passed = runtime::offload(Lane::Passwords, verify).await?;
            if passed {
                self.passed.borrow_mut().insert(tag, runtime::now() + REMEMBER_FOR);
            }
            Ok(passed)
        };
        (self.running.count_others(&tag) < MAX_CHECKS).then(|| self.running.join(tag, check))
    }
}
