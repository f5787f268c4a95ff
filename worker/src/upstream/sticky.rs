//! What the balancer takes from a request: the key of `balance = "hash"`, and the cookie of `balance = "sticky"`.

use std::rc::Rc;

use conf::Balance;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Server, Tries, Upstream};
use crate::message::{Name, Request, Response, template};

impl Upstream {
    /// Picks the server for a request's next try.
    #[inline(always)]
    pub(super) fn pick(&self, request: &Request, tries: &Tries) -> Option<Rc<Server>> {
        if let Some(cookie) = self.sticks_to(request) {
            let own = self.cluster.pick_by_cookie(tries, cookie);
            return own.or_else(|| self.cluster.pick(tries, || Some(session_key(request))));
        }
        match &self.config.balance {
            Balance::Hash(key) => self.cluster.pick(tries, || Some(xxh3_64(&template::text(key, request)))),
            _ => self.cluster.pick(tries, || None),
        }
    }

    /// Whether a request need not wait for the first lookup of other servers' names, since `server` is there.
    pub(super) fn settles_for(&self, request: &Request, server: &Server) -> bool {
        self.sticks_to(request)
            .map_or(server.is_in_service() && !server.config.backup, |cookie| server.cookie == cookie)
    }

    /// Sets the cookie that brings the client back to `server`, unless the client has a server already. It keeps one
    /// that has failed only this request, and still takes connections.
    pub(super) fn stick(&self, server: &Server, tries: &Tries, request: &Request, response: &mut Response) {
        let is_alive = |own: &Server| own.is_in_service() && own.health.passes_checks() && !own.health.is_ejected();
        let stays = |cookie| cookie == server.cookie || tries.reached(cookie).is_some_and(is_alive);
        if matches!(self.config.balance, Balance::Sticky) && !self.sticks_to(request).is_some_and(stays) {
            let secure = if request.client.https { "; Secure" } else { "" };
            let cookie =
                format!("{}={:016x}; Path=/; HttpOnly; SameSite=Lax{secure}", self.cookie_name(), server.cookie);
            response.fields.push(Name::SetCookie, cookie);
        }
    }

    /// Returns the value of the request's sticky cookie. A browser may still send one after `balance` has changed, and
    /// it then counts for nothing.
    #[inline(always)]
    fn sticks_to(&self, request: &Request) -> Option<u64> {
        matches!(self.config.balance, Balance::Sticky).then(|| self.cookie_of(request))?
    }

    fn cookie_of(&self, request: &Request) -> Option<u64> {
        u64::from_str_radix(str::from_utf8(request.cookie(&self.cookie_name())?).ok()?, 16).ok()
    }

    /// Returns the name of the sticky cookie. Each upstream has its own, since one site may use several.
    fn cookie_name(&self) -> String {
        format!("turnpike_{:08x}", xxh3_64(self.config.name.as_bytes()) as u32)
    }
}

/// Returns a hash that tells the clients of one server apart, so that they spread over the others when it goes.
fn session_key(request: &Request) -> u64 {
    let address = xxh3_64(request.client.ip.to_string().as_bytes());
    request.fields.all(Name::Cookie).fold(address, |seed, cookies| xxh3_64_with_seed(cookies, seed))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        cluster::tests::{leak, load},
        master::MasterLink,
        message::{Client, Fields, Method, RequestHead, Uri, Version},
        prepare::Prepared,
        runtime::testing::run,
        upstream::Upstreams,
    };

    #[test]
    fn a_cookie_chooses_which_server_to_wait_for_only_under_sticky() {
        for (balance, wanted) in [("sticky", [false, true]), ("round-robin", [true, false])] {
            let servers = "['127.0.0.1:1', { address = '127.0.0.1:2', backup = true }]";
            let (config, mut report) = load(&format!("servers = {servers}\nbalance = '{balance}'"));
            let prepared: &Prepared = Box::leak(Box::new(Prepared::new(config, &mut report, || Ok(())).unwrap()));
            run(async move {
                let upstreams = Upstreams::new(prepared, leak(), MasterLink::detached().unwrap(), leak());
                let upstream = &upstreams.all[0];
                let (servers, mut fields) = (upstream.cluster.servers(), Fields::default());
                fields.push(Name::Cookie, format!("{}={:016x}", upstream.cookie_name(), servers[1].cookie));
                let head = RequestHead::new(Method::Get, Version::Http11, Uri::parse("/").unwrap(), fields);
                let request = Request::new(head, Client::new([127, 0, 0, 1].into(), false));
                assert_eq!([0, 1].map(|index| upstream.settles_for(&request, &servers[index])), wanted, "{balance}");
            });
        }
    }
}
