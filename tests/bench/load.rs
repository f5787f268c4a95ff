//! One second of load, from wrk, h2load or our own client.

use std::{
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use crate::{
    client::Client,
    rig::Rig,
    workload::{Kind, MANY, Protocol, SITES, Workload},
};

/// What the load generator saw in its second.
pub struct Tally {
    pub requests: u64,
    pub failures: u64,
    /// h2load does not tell.
    pub p99: Option<Duration>,
}

pub fn apply(rig: &Rig, workload: &Workload, address: &str) -> Result<Tally> {
    let url = format!("{}://{address}/{}", if workload.has_tls() { "https" } else { "http" }, workload.file);
    match (workload.kind, workload.protocol) {
        (Kind::Handshake, _) => handshakes(&Client::new(rig, workload)?, address),
        (_, Protocol::Http2) => h2load(&url),
        _ => wrk(rig, workload.kind, &url),
    }
}

/// Has wrk end with a line of plain numbers.
const REPORT: &str = "
done = function(summary, latency)
  local e = summary.errors
  print(summary.requests, e.connect + e.read + e.write + e.status + e.timeout, latency:percentile(99))
end
";

/// Has wrk go through COUNT files or hosts in a scattered order, with requests that it made beforehand.
const SCATTER: &str = "
local requests, at = {}, 0
init = function()
  for n = 0, COUNT - 1 do requests[n] = wrk.format('GET', REQUEST) end
end
request = function()
  at = (at + 2711) % COUNT
  return requests[at]
end
";

fn wrk(rig: &Rig, kind: Kind, url: &str) -> Result<Tally> {
    let scatter = |count: usize, request| SCATTER.replace("COUNT", &count.to_string()).replace("REQUEST", request);
    let requests = match kind {
        Kind::ManyFiles => &scatter(MANY, "'/' .. n .. '.html'"),
        Kind::ManySites => &scatter(SITES, "wrk.path, { Host = 'site' .. n .. '.test' }"),
        Kind::Close => "wrk.headers['Connection'] = 'close'",
        _ => "",
    };
    let script = rig.files.write("wrk.lua", [requests, REPORT].concat());
    let report = output_of(Command::new("wrk").args(["-t1", "-c128", "-d1s", url, "-s"]).arg(script))?;
    let last_line = report.lines().last().unwrap_or_default();
    let numbers: Vec<_> = last_line.split('\t').map_while(|number| number.parse().ok()).collect();
    let [requests, failures, p99] = numbers.try_into().ok().with_context(|| format!("wrk said: {report}"))?;
    Ok(Tally { requests, failures, p99: Some(Duration::from_micros(p99)) })
}

fn h2load(url: &str) -> Result<Tally> {
    let report = output_of(Command::new("h2load").args(["-c16", "-m8", "-D1", url]))?;
    ensure!(report.contains("Application protocol: h2"), "h2load got no HTTP/2: {report}");
    let count = |label| {
        let number = report.split_once(label).and_then(|(before, _)| before.rsplit(' ').next()?.parse().ok());
        number.with_context(|| format!("h2load said: {report}"))
    };
    Ok(Tally { requests: count(" 2xx")?, failures: count(" failed")?, p99: None })
}

/// wrk resumes sessions, so it cannot measure full handshakes.
fn handshakes(client: &Client, address: &str) -> Result<Tally> {
    let end = Instant::now() + Duration::from_secs(1);
    let visits = || {
        let starts = std::iter::repeat_with(Instant::now).take_while(|&start| start < end);
        starts.map(|start| client.visit(address).map(|_| start.elapsed())).collect::<Vec<_>>()
    };
    let outcomes: Vec<_> = thread::scope(|scope| {
        let threads = [(); 8].map(|()| scope.spawn(visits));
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    let attempts = outcomes.len();
    let mut times: Vec<_> = outcomes.into_iter().flatten().collect();
    times.sort();
    let p99 = times.get(times.len() * 99 / 100).copied();
    Ok(Tally { requests: times.len() as u64, failures: (attempts - times.len()) as u64, p99 })
}

fn output_of(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {name}"))?;
    ensure!(output.status.success(), "{name} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
