//! Picks the server for a request.

use std::rc::Rc;

use conf::Balance;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Server, Upstream, tries::Tries};
use crate::message::{Name, Request, Response, template};

impl Upstream {
    /// The best server that `tries` allows. One that fails its checks, or rests after failures, is the last resort
    /// after all others, backups included: trying it cannot be worse than a 502.
    pub fn pick(&self, request: &Request, tries: &Tries) -> Option<Rc<Server>> {
        let servers = self.servers.borrow();
        let usable = servers.iter().filter(|server| tries.allow(server));
        let rank = |server: &Server| (server.rank(), tries.suspect(server));
        let best = usable.clone().map(|server| rank(server)).min()?;
        let candidates = usable.filter(|server| rank(server) == best);
        let server = match &self.config.balance {
            _ if servers.len() == 1 => servers.first(),
            Balance::RoundRobin => in_turn(candidates),
            Balance::LeastBusy => least_busy(candidates),
            Balance::Hash(key) => by_hash(candidates, xxh3_64(&template::text(key, request))),
            Balance::Sticky => {
                let wanted = self.sticks_to(request);
                candidates.clone().find(|server| Some(server.id) == wanted).or_else(|| in_turn(candidates))
            }
        }?;
        server.health.picked();
        Some(Rc::clone(server))
    }

    /// Sets the cookie that brings the client back to this server, unless it has it.
    pub fn stick(&self, server: &Server, request: &Request, response: &mut Response) {
        if matches!(self.config.balance, Balance::Sticky) && self.sticks_to(request) != Some(server.id) {
            let secure = if request.client.https { "; Secure" } else { "" };
            let cookie = format!("{}={:016x}; Path=/; HttpOnly; SameSite=Lax{secure}", self.cookie_name(), server.id);
            response.fields.push(Name::SetCookie, cookie);
        }
    }

    fn sticks_to(&self, request: &Request) -> Option<u64> {
        u64::from_str_radix(str::from_utf8(request.cookie(&self.cookie_name())?).ok()?, 16).ok()
    }

    /// Each upstream has its own, since one site may use several.
    fn cookie_name(&self) -> String {
        format!("turnpike_{:08x}", xxh3_64(self.config.name.as_bytes()) as u32)
    }
}

fn weight(server: &Server) -> i64 {
    i64::from(server.config.weight) * server.health.share()
}

/// Each candidate earns its weight, and the richest pays for all. That spreads a heavy server's turns evenly.
fn in_turn<'a>(candidates: impl Iterator<Item = &'a Rc<Server>>) -> Option<&'a Rc<Server>> {
    let mut total = 0;
    let earning = candidates.inspect(|server| {
        total += weight(server);
        server.credit.set(server.credit.get() + weight(server));
    });
    let richest = earning.min_by_key(|server| -server.credit.get())?;
    richest.credit.set(richest.credit.get() - total);
    Some(richest)
}

/// Those that are equally busy for their weight take turns.
fn least_busy<'a>(candidates: impl Iterator<Item = &'a Rc<Server>> + Clone) -> Option<&'a Rc<Server>> {
    let load = |server: &Server| ((server.in_flight() as i64) << 32) / weight(server);
    let least = candidates.clone().map(|server| load(server)).min()?;
    in_turn(candidates.filter(|server| load(server) == least))
}

/// Rendezvous hashing: each server draws a number from the key, and the lowest wins. So a server that comes or goes
/// moves only its own keys. The draws are exponential, which makes the chance to win proportional to the weight.
fn by_hash<'a>(candidates: impl Iterator<Item = &'a Rc<Server>>, key: u64) -> Option<&'a Rc<Server>> {
    let draws = candidates.map(|server| {
        let uniform = xxh3_64_with_seed(&key.to_le_bytes(), server.id) as f64 / u64::MAX as f64;
        (-uniform.ln() / weight(server) as f64, server)
    });
    draws.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, server)| server)
}
