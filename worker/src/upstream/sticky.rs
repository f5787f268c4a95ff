//! What the balancer takes from a request: the key of `balance = "hash"`, and the cookie of `balance = "sticky"`.

use conf::Balance;
use xxhash_rust::xxh3::xxh3_64;

use super::{Server, Upstream};
use crate::message::{Name, Request, Response, template};

impl Upstream {
    /// Returns the `key` for `Cluster::pick`.
    pub(super) fn balance_key(&self, request: &Request) -> Option<u64> {
        match &self.config.balance {
            Balance::Hash(key) => Some(xxh3_64(&template::text(key, request))),
            Balance::Sticky => self.sticks_to(request),
            Balance::RoundRobin | Balance::LeastBusy => None,
        }
    }

    /// Sets the cookie that brings the client back to this server, unless the client already has that cookie.
    pub(super) fn stick(&self, server: &Server, request: &Request, response: &mut Response) {
        if matches!(self.config.balance, Balance::Sticky) && self.sticks_to(request) != Some(server.id) {
            let secure = if request.client.https { "; Secure" } else { "" };
            let cookie = format!("{}={:016x}; Path=/; HttpOnly; SameSite=Lax{secure}", self.cookie_name(), server.id);
            response.fields.push(Name::SetCookie, cookie);
        }
    }

    fn sticks_to(&self, request: &Request) -> Option<u64> {
        u64::from_str_radix(str::from_utf8(request.cookie(&self.cookie_name())?).ok()?, 16).ok()
    }

    /// Returns the name of the sticky cookie. Each upstream has its own, since one site may use several.
    fn cookie_name(&self) -> String {
        format!("turnpike_{:08x}", xxh3_64(self.config.name.as_bytes()) as u32)
    }
}
