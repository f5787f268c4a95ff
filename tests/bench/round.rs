//! One round: a second of load, and what it cost the server.

use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::{
    client::Client,
    http3::{self, Http3Load},
    load::{self, CONNECTIONS, H2load, LoadResult},
    rig::{Rig, Running},
    workload::{Kind, Protocol, Workload},
};

pub struct Round {
    cpu: Duration,
    pub result: LoadResult,
}

impl Round {
    /// Runs one round. If a slow machine finishes no request in a second, the round is made longer.
    pub fn run(rig: &Rig, workload: &Workload, server: &Running) -> Result<Self> {
        for length in [1, 2, 4, 8].map(Duration::from_secs) {
            let round = Self::lasting(length, rig, workload, server)
                .with_context(|| format!("{} failed {}", server.contender, workload.name))?;
            if round.result.requests > 0 || round.result.failures > 0 {
                return Ok(round);
            }
            eprintln!("{} finished no request of {} in {length:?}", server.contender, workload.name);
        }
        bail!("{} does not serve {}", server.contender, workload.name)
    }

    /// Runs a round of this length. Keep-alive TLS connections are opened before the measurement starts, because their
    /// handshakes cost as much as thousands of requests, and differ far more between servers.
    fn lasting(length: Duration, rig: &Rig, workload: &Workload, server: &Running) -> Result<Self> {
        let address = server.address();
        match (workload.kind, workload.protocol) {
            (kind, Protocol::Http3) => {
                let client = Client::new(rig, workload)?;
                let mut load = Http3Load::new(&client, &address);
                if kind == Kind::Handshake {
                    return Self::meter(server, || load.handshakes(length));
                }
                load.open(http3::CONNECTIONS)?;
                Self::meter(server, || load.requests(length))
            }
            (Kind::Handshake, _) => {
                let client = Client::new(rig, workload)?;
                Self::meter(server, || Ok(load::handshakes(&client, &address, length)))
            }
            (_, Protocol::Plain) => Self::meter(server, || load::wrk(rig, workload, &address, length)),
            (_, Protocol::Tls) => {
                let client = Client::new(rig, workload)?;
                let mut conns: Vec<_> =
                    (0..CONNECTIONS).map(|_| client.visit_over_tls(&address)).collect::<Result<_>>()?;
                Self::meter(server, || load::over_tls(&client, &mut conns, length))
            }
            (_, Protocol::Http2) => {
                let h2load = H2load::warm_up(workload, &address, length)?;
                Self::meter(server, || h2load.finish())
            }
        }
    }

    fn meter(server: &Running, load: impl FnOnce() -> Result<LoadResult>) -> Result<Self> {
        let before = server.cpu_time();
        let result = load()?;
        Ok(Self { cpu: server.cpu_time().saturating_sub(before), result })
    }

    /// The server's CPU time for each request, in microseconds.
    pub fn cpu_micros(&self) -> f64 {
        self.cpu.as_secs_f64() * 1e6 / self.result.requests as f64
    }
}
