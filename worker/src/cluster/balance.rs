//! Load balancing: picks a server of a cluster.

use std::rc::Rc;

use conf::Balance;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Cluster, Server, ServerPools, tries::Tries};

impl<P: ServerPools> Cluster<P> {
    /// Picks the best server that `tries` allows. A server that fails its health checks or is ejected is the last
    /// resort, after the backups: trying it cannot be worse than failing.
    ///
    /// `key` returns the hash of the key for `Balance::Hash`. For `Balance::Sticky`, which picks in turn without a key,
    /// it may return one for a client whose server has gone. Its parallel requests then all move to the same server.
    pub fn pick(&self, tries: &Tries<P>, key: impl FnOnce() -> Option<u64>) -> Option<Rc<Server<P>>> {
        let servers = self.servers.borrow();
        if let [only] = &servers[..] {
            return tries.allow(only).then(|| only.health.on_picked()).map(|()| Rc::clone(only));
        }
        let usable = servers.iter().filter(|server| tries.allow(server));
        let rank = |server: &Server<P>| (server.rank(), tries.is_suspect(server));
        let best = usable.clone().map(|server| rank(server)).min()?;
        let candidates = usable.filter(|server| rank(server) == best);
        let server = match &self.config.balance {
            Balance::RoundRobin => round_robin(candidates),
            Balance::LeastBusy => least_busy(candidates),
            Balance::Hash(_) => by_hash(candidates, key().unwrap_or(0)),
            Balance::Sticky => match key() {
                Some(key) => by_hash(candidates, key),
                None => round_robin(candidates),
            },
        }?;
        server.health.on_picked();
        Some(Rc::clone(server))
    }

    /// Picks the server with this `cookie`, unless it is unusable or another one is healthier. A backup is as good as any.
    pub fn pick_by_cookie(&self, tries: &Tries<P>, cookie: u64) -> Option<Rc<Server<P>>> {
        let servers = self.servers.borrow();
        let mut usable = servers.iter().filter(|server| tries.allow(server));
        let server = usable.clone().find(|server| server.cookie == cookie)?;
        if usable.any(|other| other.health_rank() < server.health_rank()) {
            return None;
        }
        server.health.on_picked();
        Some(Rc::clone(server))
    }

    /// Whether the request could try another server, if its try on `current` failed.
    pub fn has_alternative(&self, tries: &Tries<P>, current: &Server<P>) -> bool {
        tries.has_spare() && self.servers.borrow().iter().any(|other| other.id != current.id && tries.allow(other))
    }
}

fn weight<P>(server: &Server<P>) -> i64 {
    i64::from(server.config.weight) * server.health.share()
}

/// Smooth weighted round-robin, as in nginx.
fn round_robin<'a, P: ServerPools>(candidates: impl Iterator<Item = &'a Rc<Server<P>>>) -> Option<&'a Rc<Server<P>>> {
    let mut total = 0;
    let raised = candidates.inspect(|server| {
        total += weight(server);
        server.current_weight.set(server.current_weight.get() + weight(server));
    });
    let best = raised.min_by_key(|server| -server.current_weight.get())?;
    best.current_weight.set(best.current_weight.get() - total);
    Some(best)
}

/// Least connections: picks the fewest requests in flight per weight, and breaks ties by round-robin.
fn least_busy<'a, P: ServerPools>(
    candidates: impl Iterator<Item = &'a Rc<Server<P>>> + Clone,
) -> Option<&'a Rc<Server<P>>> {
    let load = |server: &Server<P>| ((server.in_flight() as i64) << 32) / weight(server);
    let least = candidates.clone().map(|server| load(server)).min()?;
    round_robin(candidates.filter(|server| load(server) == least))
}

/// Rendezvous hashing: each server draws a number from the key, and the lowest wins. So a server that comes or goes
/// moves only its own keys. The draws are exponential, which makes the chance to win proportional to the weight.
fn by_hash<'a, P: ServerPools>(
    candidates: impl Iterator<Item = &'a Rc<Server<P>>>,
    key: u64,
) -> Option<&'a Rc<Server<P>>> {
    let draws = candidates.map(|server| {
        let uniform = xxh3_64_with_seed(&key.to_le_bytes(), server.id) as f64 / u64::MAX as f64;
        (-uniform.ln() / weight(server) as f64, server)
    });
    draws.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, server)| server)
}
