//! `rate_limit`, for the whole server although workers share no memory.
//!
//! Each request that is let through puts its key in debt for one interval of the rate, and debts run down with the
//! clock (the generic cell rate algorithm). A key that owes a whole burst is refused. Debts add up in any order, so a
//! worker only has to hear what the others let through. What they all grant before they hear is paid back after.

use std::{cell::RefCell, net::IpAddr, time::Duration};

use aws_lc_rs::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY};
use conf::{Part, Placeholder, RateLimit};
use foldhash::HashMap;
use hashlink::LruCache;

use crate::{
    channel::{Spent, ToMaster},
    handler::Failure,
    http::{Name, Request, Status, template},
    log::log,
    master,
    runtime::{self, Time},
};

/// With more keys in debt than this, the one that has been quiet for longest is forgiven.
const MAX_KEYS: usize = 1 << 16;
/// The pause after a batch, for each worker that there is. So a worker hears at most 400 batches a second.
const PAUSE_PER_WORKER: Duration = Duration::from_micros(2500);
/// Keys in one message, so that no loop spends long on one.
const BATCH: usize = 1024;

thread_local! {
    static DEBTS: RefCell<Debts> = RefCell::new(Debts::new());
    /// What the other workers have yet to hear. It is present while `tell_others` runs.
    static UNTOLD: RefCell<Option<HashMap<u64, u64>>> = const { RefCell::new(None) };
}

/// Counts the request, or refuses it.
pub fn admit(limit: &RateLimit, request: &Request, workers: usize) -> Result<(), Failure> {
    let spent = Spent { key: key(limit, request), micros: limit.interval.as_micros().max(1) as u64 };
    DEBTS.with_borrow_mut(|debts| debts.borrow(spent, limit.burst, runtime::now())).map_err(|wait| {
        log!(Info, "refused a request from {} with 429: it is past its rate_limit", request.client.ip);
        let seconds = wait.as_micros().div_ceil(1_000_000);
        Failure::page_with(Status::TOO_MANY_REQUESTS, Name::RetryAfter, seconds.to_string())
    })?;
    UNTOLD.with_borrow_mut(|untold| {
        let untold = untold.get_or_insert_with(|| {
            runtime::spawn(tell_others(PAUSE_PER_WORKER * workers as u32));
            HashMap::default()
        });
        *untold.entry(spent.key).or_default() += spent.micros;
    });
    Ok(())
}

/// Takes note of what other workers have let through.
pub fn hear(batch: &[Spent]) {
    DEBTS.with_borrow_mut(|debts| batch.iter().for_each(|&spent| debts.charge(spent, runtime::now())));
}

/// Sends the first batch at once, and ends after a pause in which nothing was let through.
async fn tell_others(pause: Duration) {
    while let Some(untold) = UNTOLD.take().filter(|untold| !untold.is_empty()) {
        UNTOLD.set(Some(HashMap::default()));
        let all: Vec<_> = untold.into_iter().map(|(key, micros)| Spent { key, micros }).collect();
        all.chunks(BATCH).for_each(|batch| master::tell(&ToMaster::Spent(batch.into())));
        runtime::sleep(pause).await;
    }
}

/// The same in every process and release. A new rate gives new keys, so that mending a harsh one frees its clients.
fn key(limit: &RateLimit, request: &Request) -> u64 {
    let mut hash = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
    let mut add = |bytes: &[u8]| {
        hash.update(&(bytes.len() as u32).to_le_bytes());
        hash.update(bytes);
        !bytes.is_empty()
    };
    add(limit.id.as_bytes());
    add(&(limit.interval.as_micros() as u64).to_le_bytes());
    let mut is_known = None;
    for part in &limit.key.parts {
        let Part::Request(placeholder) = part else { continue };
        let has_value = match placeholder {
            Placeholder::ClientIp => add(&network(request.client.ip)),
            // Another spelling of a path must not start another count.
            Placeholder::Path => add(request.uri.decoded()),
            Placeholder::Uri => add(request.uri.decoded()) | add(request.uri.query().unwrap_or_default().as_bytes()),
            other => add(&template::value(other, request, &request.uri)),
        };
        *is_known.get_or_insert(false) |= has_value;
    }
    // Leaving out a header must neither lift the limit nor use up the allowance of all others who leave it out.
    if is_known == Some(false) {
        add(&network(request.client.ip));
    }
    u64::from_le_bytes(*hash.finish().as_ref().first_chunk().expect("SHA-1 gives 20 bytes"))
}

/// An IPv6 client has a whole /64 to pick its address from.
fn network(client: IpAddr) -> [u8; 16] {
    match client.to_canonical() {
        IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
        IpAddr::V6(address) => (address.to_bits() >> 64 << 64).to_be_bytes(),
    }
}

/// When each key will have paid.
struct Debts(LruCache<u64, Time>);

impl Debts {
    fn new() -> Self {
        Self(LruCache::new(MAX_KEYS))
    }

    /// Charges one request if the key can afford it, and otherwise says how long it is until it can.
    fn borrow(&mut self, request: Spent, burst: u32, now: Time) -> Result<(), Duration> {
        let owed = self.0.get(&request.key).map_or(Duration::ZERO, |&paid_at| paid_at - now);
        match owed.saturating_sub(Duration::from_micros(request.micros) * burst.saturating_sub(1)) {
            Duration::ZERO => self.charge(request, now),
            wait => return Err(wait),
        }
        Ok(())
    }

    fn charge(&mut self, Spent { key, micros }: Spent, now: Time) {
        let paid_at = self.0.peek(&key).map_or(now, |&paid_at| paid_at.max(now));
        self.0.insert(key, paid_at + Duration::from_micros(micros));
        // One paid key leaves for each that may have come, so light traffic keeps the table small.
        if self.0.iter().next().is_some_and(|(_, &paid_at)| paid_at <= now) {
            self.0.remove_lru();
        }
    }
}

#[cfg(test)]
mod tests {
    use conf::Template;

    use super::*;
    use crate::http::{Fields, Method, Uri, Version};

    const REQUEST: Spent = Spent { key: 0, micros: 20_000 };

    fn millis(count: u64) -> Time {
        Time::from_micros(count * 1000)
    }

    #[test]
    fn workers_that_hear_of_each_other_late_still_keep_to_the_rate_together() {
        let (burst, delay) = (50, 10);
        let mut workers = [(); 4].map(|()| Debts::new());
        let mut granted: Vec<(u64, usize)> = Vec::new();
        for now in 0..5000 {
            for (index, worker) in workers.iter_mut().enumerate() {
                let heard = granted.iter().filter(|&&(at, by)| at + delay == now && by != index);
                heard.for_each(|_| worker.charge(REQUEST, millis(now)));
                while worker.borrow(REQUEST, burst, millis(now)).is_ok() {
                    granted.push((now, index));
                }
            }
        }
        assert!((296..=304).contains(&granted.len()), "{}", granted.len());
    }

    #[test]
    fn a_flood_of_keys_is_bounded_and_frees_no_client_that_keeps_asking() {
        let mut debts = Debts::new();
        assert_eq!(debts.borrow(REQUEST, 1, millis(1)), Ok(()));
        for key in 1..2 * MAX_KEYS as u64 {
            debts.charge(Spent { key, ..REQUEST }, millis(1));
            assert!(key % 1000 != 0 || debts.borrow(REQUEST, 1, millis(1)) == Err(Duration::from_millis(20)));
        }
        assert_eq!(debts.0.len(), MAX_KEYS);
    }

    /// After an upgrade, the master holds debts under the keys of the release before.
    #[test]
    fn a_key_never_changes() {
        let by_client = Template { parts: vec![Part::Request(Placeholder::ClientIp)] };
        let limit = RateLimit { id: "a".into(), interval: Duration::from_secs(1), burst: 1, key: by_client };
        let request = Request::new(Method::Get, Version::Http11, Uri::parse("/").unwrap(), Fields::default());
        assert_eq!(key(&limit, &request), 0x21d2_4730_fe9f_6fbe);
    }
}
