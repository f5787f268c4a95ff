//! The command line. Its doc comments are the help, the man pages and the completions.

use std::{
    fs, io,
    net::IpAddr,
    os::fd::RawFd,
    path::{self, Path, PathBuf},
};

use clap::{Args, CommandFactory, Parser, Subcommand, ValueHint};
use clap_complete::Shell;
use ipc::cache::Purge;

pub const DEFAULT_CONFIG: &str = "/etc/turnpike/turnpike.toml";

const SIGNALS: &str = "\
Signals to the master:
  HUP         Reload the config
  USR1        Reopen the logs
  USR2        Upgrade to the binary now on disk
  TERM, QUIT  Stop gracefully; a second one stops at once
  INT         Stop at once";

const IMPORT_STATUS: &str = "\
Exit status:
  0  Everything was carried over
  3  The TOML is valid, but the report names something for you to decide
  1  The config could not be read";

/// A static file server and reverse proxy
#[derive(Parser)]
#[command(name = "turnpike", version, after_long_help = SIGNALS)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Serve the files in a directory, with listings and no config
    Serve {
        /// The directory to serve
        #[arg(default_value = ".", value_hint = ValueHint::DirPath)]
        dir: PathBuf,
        #[command(flatten)]
        listen: Listen,
    },
    /// Proxy requests to one or more apps, with no config
    Proxy {
        /// Where an app listens: 127.0.0.1:3000, https://example.com or unix:/path
        #[arg(required = true, value_name = "UPSTREAM")]
        upstreams: Vec<String>,
        #[command(flatten)]
        listen: Listen,
    },
    /// Run the server in the foreground
    Run(ConfigFile),
    /// Check the config, and print every error and warning
    Check(ConfigFile),
    /// Show which site, route, settings and action apply to a URL
    Explain {
        #[command(flatten)]
        file: ConfigFile,
        /// The request method
        #[arg(short = 'X', long, default_value = "GET")]
        method: String,
        /// A request header; may be repeated
        #[arg(short = 'H', long = "header", value_name = "'NAME: VALUE'")]
        headers: Vec<String>,
        /// The client's IP address
        #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
        client: IpAddr,
        /// The request URL, such as https://example.com/a?b=c, or tcp://HOST:PORT or udp://HOST:PORT for a stream
        #[arg(value_hint = ValueHint::Url)]
        url: String,
    },
    /// Reload the running server's config
    Reload(ConfigFile),
    /// Reopen the running server's log files
    Reopen(ConfigFile),
    /// Upgrade the running server to the binary on disk, without downtime
    Upgrade(ConfigFile),
    /// Stop the running server after the requests in flight finish
    Stop(ConfigFile),
    /// Send a backend no more requests, and wait until its last one has ended
    Drain {
        #[command(flatten)]
        backend: Backend,
        /// How long to wait before failing. The backend stays out of service
        #[arg(long, value_name = "DURATION", default_value = "1h")]
        timeout: String,
    },
    /// Put a drained backend back in service
    Undrain(Backend),
    /// Show the running server's workers and counters
    Status {
        #[command(flatten)]
        file: ConfigFile,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// List the certificates with their expiry, next renewal and last error
    Certs(CertsArguments),
    /// Remove responses from the running server's cache
    Purge {
        #[command(flatten)]
        file: ConfigFile,
        #[command(flatten)]
        what: Purged,
    },
    /// Translate an nginx config: TOML to standard output, and a report to standard error
    #[command(after_help = IMPORT_STATUS)]
    Import {
        /// An nginx config, a file of `server` blocks, or - to read the output of `nginx -T`
        #[arg(default_value = "/etc/nginx/nginx.conf", value_hint = ValueHint::FilePath)]
        file: PathBuf,
    },
    /// Print the JSON Schema of the config, for editors
    Schema,
    /// Write the man pages and shell completions, for packagers
    #[command(hide = true)]
    Manuals { dir: PathBuf },
    /// Take over from a running master, which runs this at an upgrade. Every later release must accept these arguments
    #[command(hide = true)]
    TakeOver {
        /// The descriptor to read the master's state from
        #[arg(default_value = "0")]
        state: RawFd,
        /// Only do a dry run, with the state on standard input
        #[arg(long = "rehearse")]
        dry_run: bool,
    },
}

#[derive(Args)]
pub struct ConfigFile {
    /// The config file
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_CONFIG, value_hint = ValueHint::FilePath)]
    config: PathBuf,
}

#[derive(Args)]
pub struct Listen {
    /// Where to listen: 127.0.0.1:8080, :8080 for every address, or unix:/path [default: 127.0.0.1:8080, or port 443
    /// with --host]
    #[arg(short = 'l', long = "listen", value_name = "ADDR")]
    pub address: Option<String>,
    /// Serve HTTPS for this name, with an automatic certificate; may be repeated
    #[arg(long = "host", value_name = "NAME", value_hint = ValueHint::Hostname)]
    pub hosts: Vec<String>,
    /// Where to keep the certificates [default: /var/lib/turnpike for root, else ~/.local/state/turnpike]
    #[arg(long, value_name = "DIR", requires = "hosts", value_hint = ValueHint::DirPath)]
    pub state_dir: Option<PathBuf>,
}

#[derive(Args)]
pub struct CertsArguments {
    /// The config file [default: /etc/turnpike/turnpike.toml, if it exists]
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub config: Option<PathBuf>,
    /// Read this directory, as given to `serve` or `proxy`
    #[arg(long, value_name = "DIR", conflicts_with_all = ["config", "renew"], value_hint = ValueHint::DirPath)]
    pub state_dir: Option<PathBuf>,
    /// Print the local authority's certificate, for clients to trust
    #[arg(long, group = "output")]
    pub root: bool,
    /// Renew this name's certificate now, and wait for the outcome
    #[arg(long, value_name = "NAME", group = "output", value_hint = ValueHint::Hostname)]
    pub renew: Option<String>,
    /// Print JSON
    #[arg(long, group = "output")]
    pub json: bool,
}

#[derive(Args)]
pub struct Backend {
    #[command(flatten)]
    pub file: ConfigFile,
    /// The backend, as in the config or in `turnpike status`: 127.0.0.1:3000, app.internal:3000 or unix:/path
    address: String,
}

impl Backend {
    /// Returns the address in the spelling that the server uses.
    pub fn address(&self) -> anyhow::Result<String> {
        Ok(conf::argument::address(&self.address, &self.file.path()?)?.to_string())
    }
}

#[derive(Args)]
#[group(required = true)]
pub struct Purged {
    /// A URL, such as https://example.com/a?b=c
    #[arg(value_name = "URL", value_hint = ValueHint::Url)]
    urls: Vec<String>,
    /// Every URL that starts with this text; may be repeated
    #[arg(long, value_name = "URL", value_hint = ValueHint::Url)]
    prefix: Vec<String>,
    /// Every response with this tag in Cache-Tag or Surrogate-Key; may be repeated
    #[arg(long, value_delimiter = ',')]
    tag: Vec<String>,
    /// Everything
    #[arg(long)]
    all: bool,
}

impl Purged {
    pub fn into_purges(self) -> Vec<Purge> {
        let urls = self.urls.into_iter().map(Purge::Url).chain(self.prefix.into_iter().map(Purge::Prefix));
        urls.chain(self.tag.into_iter().map(Purge::Tag)).chain(self.all.then_some(Purge::All)).collect()
    }
}

impl ConfigFile {
    /// Returns the absolute path. Symbolic links are not resolved, so that each reload follows them again.
    pub fn path(&self) -> io::Result<PathBuf> {
        path::absolute(&self.config)
    }
}

/// Writes a man page for each command, and the completions for bash, zsh and fish.
pub fn write_manuals(dir: &Path) -> io::Result<()> {
    fs::create_dir_all(dir)?;
    let all = Cli::command();
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command = clap::Command::new("turnpike")
        .version(env!("CARGO_PKG_VERSION"))
        .about(all.get_about().cloned().unwrap_or_default())
        .after_long_help(SIGNALS)
        .subcommands(shown);
    clap_mangen::generate_to(command.clone(), dir)?;
    for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
        clap_complete::generate_to(shell, &mut command, "turnpike", dir)?;
    }
    Ok(())
}
