//! The load generators: wrk, h2load and our own client.

use std::{
    collections::VecDeque,
    io::{BufRead, BufReader, Read},
    iter,
    process::{Child, ChildStdout, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};

use crate::{
    client::Client,
    harness::TlsConn,
    realistic::{assets, browser_headers},
    rig::Rig,
    workload::{Kind, MANY, SITES, Workload},
};

/// The number of connections that an HTTP/1 load keeps busy.
pub const CONNECTIONS: usize = 128;

/// The results of one run of a load generator.
pub struct LoadResult {
    pub requests: u64,
    pub failures: u64,
    length: Duration,
    /// The 99th percentile of latency, which h2load does not report.
    pub p99: Option<Duration>,
}

impl LoadResult {
    /// Builds the results from the latency of each successful request.
    pub fn since(start: Instant, mut times: Vec<Duration>, failures: usize) -> Self {
        let length = start.elapsed();
        times.sort();
        let p99 = times.get(times.len() * 99 / 100).copied();
        Self { requests: times.len() as u64, failures: failures as u64, length, p99 }
    }

    pub fn per_second(&self) -> f64 {
        self.requests as f64 / self.length.as_secs_f64()
    }
}

/// A Lua script that makes wrk print a final line of plain numbers.
const REPORT: &str = "
done = function(summary, latency)
  local e = summary.errors
  local failures = e.connect + e.read + e.write + e.status + e.timeout
  print(summary.requests, failures, summary.duration, latency:percentile(99))
end
";

/// A Lua script that makes wrk request COUNT files or hosts in a scattered order, from prebuilt requests.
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

/// A Lua script that makes wrk request one path with COUNT queries, at random.
const QUERIES: &str = "
init = function() math.randomseed(os.time()) end
request = function() return wrk.format('GET', wrk.path .. '?' .. math.random(0, COUNT - 1)) end
";

pub fn wrk(rig: &Rig, workload: &Workload, address: &str, length: Duration) -> Result<LoadResult> {
    let scatter = |count: usize, request| SCATTER.replace("COUNT", &count.to_string()).replace("REQUEST", request);
    let requests = match workload.kind {
        Kind::ManyFiles => &scatter(MANY, "'/' .. n .. '.html'"),
        Kind::ManySites => &scatter(SITES, "wrk.path, { Host = 'site' .. n .. '.test' }"),
        Kind::ManyEntries(count) => &QUERIES.replace("COUNT", &count.to_string()),
        Kind::WordPress => "wrk.headers['Host'] = 'example.com'",
        Kind::Post => "wrk.method, wrk.body = 'POST', string.rep('x', 2048)",
        Kind::Close => "wrk.headers['Connection'] = 'close'",
        _ => "",
    };
    let script = rig.files.write("wrk.lua", [requests, REPORT].concat());
    let mut wrk = Command::new("wrk");
    // wrk counts a slow answer as a failure, so its timeout is longer than any round.
    wrk.args(["-t1", "--timeout=20s", &format!("-c{CONNECTIONS}"), &format!("-d{}s", length.as_secs())]);
    wrk.args(header_options(workload)).arg("-s").arg(script).arg(format!("http://{address}/{}", workload.file));
    let output = wrk.output().context("cannot run wrk")?;
    ensure!(output.status.success(), "wrk failed: {}", String::from_utf8_lossy(&output.stderr));

    let report = String::from_utf8(output.stdout)?;
    let last_line = report.lines().last().unwrap_or_default();
    let numbers: Vec<_> = last_line.split('\t').map_while(|number| number.parse().ok()).collect();
    let [requests, failures, length, p99] = numbers.try_into().ok().with_context(|| format!("wrk said: {report}"))?;
    Ok(LoadResult { requests, failures, length: Duration::from_micros(length), p99: Some(Duration::from_micros(p99)) })
}

/// The options that make wrk or h2load send the workload's headers.
fn header_options(workload: &Workload) -> impl Iterator<Item = String> {
    browser_headers().filter(|_| workload.browser).flat_map(|line| ["-H".to_owned(), line])
}

/// The exit status of `timeout` when it has killed its command.
const TIMED_OUT: i32 = 124;

/// A running h2load.
pub struct H2load {
    child: Child,
    output: BufReader<ChildStdout>,
    report: String,
    length: Duration,
}

impl H2load {
    /// Starts h2load, and returns when its warm-up ends and it begins to count.
    pub fn warm_up(workload: &Workload, address: &str, length: Duration) -> Result<Self> {
        let seconds = length.as_secs();
        // h2load never ends if a handshake outlasts its run.
        let mut h2load = Command::new("timeout");
        h2load.args(["--foreground", &(seconds * 2 + 5).to_string(), "h2load", "-c16"]);
        // Many large downloads at once would leave much of a round's work unfinished, and so uncounted.
        h2load.arg(if workload.file == "1m.bin" { "-m1" } else { "-m8" }).args(header_options(workload));
        h2load.args([format!("--warm-up-time={}ms", length.as_millis() / 2), format!("-D{seconds}")]);
        let files = match workload.kind {
            Kind::Assets => assets().map(|(name, _)| name).collect(),
            _ => vec![workload.file.to_owned()],
        };
        h2load.args(files.iter().map(|file| format!("https://{address}/{file}"))).stdout(Stdio::piped());
        let mut child = h2load.spawn().context("cannot run h2load")?;
        let (mut output, mut report) = (BufReader::new(child.stdout.take().unwrap()), String::new());
        while !report.contains("Main benchmark duration is started") {
            ensure!(output.read_line(&mut report)? > 0, "h2load did not begin: {report}");
        }
        Ok(Self { child, output, report, length })
    }

    /// Waits for h2load's results. A run that `timeout` had to kill counts no requests.
    pub fn finish(self) -> Result<LoadResult> {
        let Self { mut child, mut output, mut report, length } = self;
        output.read_to_string(&mut report)?;
        match child.wait()?.code() {
            Some(0) => {}
            Some(TIMED_OUT) => return Ok(LoadResult { requests: 0, failures: 0, length, p99: None }),
            _ => bail!("h2load failed: {report}"),
        }
        let count = |label| {
            let number = report.split_once(label).and_then(|(before, _)| before.rsplit(' ').next()?.parse().ok());
            number.with_context(|| format!("h2load said: {report}"))
        };
        let (requests, failures) = (count(" 2xx")?, count(" failed")?);
        ensure!(requests == 0 || report.contains("Application protocol: h2"), "h2load got no HTTP/2: {report}");
        Ok(LoadResult { requests, failures, length, p99: None })
    }
}

/// Keeps one request in flight on each open TLS connection. wrk does the same, but cannot exclude its handshakes.
pub fn over_tls(client: &Client, conns: &mut [TlsConn], length: Duration) -> Result<LoadResult> {
    let start = Instant::now();
    conns.iter_mut().try_for_each(|conn| client.send_request(conn))?;
    let mut waiting: VecDeque<_> = conns.iter_mut().map(|conn| (conn, start)).collect();
    let mut times = Vec::new();
    while let Some((conn, asked)) = waiting.pop_front() {
        client.read_response(conn)?;
        let now = Instant::now();
        times.push(now - asked);
        if now < start + length {
            client.send_request(conn)?;
            waiting.push_back((conn, now));
        }
    }
    Ok(LoadResult::since(start, times, 0))
}

/// Measures full handshakes, which wrk cannot do because it resumes sessions.
pub fn handshakes(client: &Client, address: &str, length: Duration) -> LoadResult {
    let start = Instant::now();
    let visits = || {
        let starts = iter::repeat_with(Instant::now).take_while(|&now| now < start + length);
        starts.map(|start| client.visit(address).map(|_| start.elapsed())).collect::<Vec<_>>()
    };
    let outcomes: Vec<_> = thread::scope(|scope| {
        let threads = [(); 8].map(|()| scope.spawn(visits));
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    let failures = outcomes.iter().filter(|outcome| outcome.is_err()).count();
    LoadResult::since(start, outcomes.into_iter().flatten().collect(), failures)
}
