//! Debian's WordPress, installed afresh with a MariaDB and a php-fpm of its own. It needs root.

use std::{fs, process::Command, time::Duration};

use super::{Conn, Group, Message, Process, Recipe, Server, Setup, wait_until};

const SOURCE: &str = "/usr/share/wordpress";
const POOL: &str = "[global]\nerror_log = $DIR/fpm.log\n[www]\nlisten = $DIR/php-fpm.sock\nuser = root
    listen.mode = 0666\npm = static\npm.max_children = 4\nphp_admin_value[sendmail_path] = /bin/true";
const SETTINGS: &str = "<?php
    define('DB_NAME', 'wordpress');
    define('DB_USER', 'root');
    define('DB_PASSWORD', '');
    define('DB_HOST', 'localhost:$DIR/db/socket');
    define('DISABLE_WP_CRON', true);
    define('WP_HTTP_BLOCK_EXTERNAL', true);
    $table_prefix = 'wp_';
    require_once ABSPATH . 'wp-settings.php';";
/// A plugin that answers WordPress's own HTTP requests with an error, so that none leaves the test.
const OFFLINE: &str = "<?php add_filter('pre_http_request', fn() => new WP_Error('offline', 'offline'));";
const INSTALL: &str = "<?php
    (new mysqli('localhost', 'root', '', '', 0, '$DIR/db/socket'))->query('CREATE DATABASE wordpress');
    define('WP_INSTALLING', true);
    define('WP_SITEURL', 'http://example.com');
    $_SERVER['HTTP_HOST'] = 'example.com';
    require '$DIR/wordpress/wp-load.php';
    require ABSPATH . 'wp-admin/includes/upgrade.php';
    wp_install('A cached site', 'the-editor', 'editor@example.com', true, '', 'secret');";

/// The site `example.com`, behind the config that the manual gives for it.
pub struct WordPress {
    php: Group,
    database: Group,
    /// The server. It is dropped last, since its directory holds the files of the others.
    pub server: Server,
}

impl WordPress {
    /// Whether Debian's package is installed.
    pub fn is_installed() -> bool {
        fs::exists(SOURCE).unwrap()
    }

    /// Returns the config of the manual, with this many workers.
    pub fn config(workers: usize) -> String {
        let recipe = Recipe::read("cache.md", "A one-second cache for WordPress").with("/run/php/", "/run/");
        format!("[server]\nworkers = {workers}\ncache_dir = 'cache'\n[log]\naccess = false\n{}", recipe.config(0))
    }

    /// Installs and starts the site. Its one user is `the-editor`, whose password is `secret`.
    pub fn start(config: &str) -> Self {
        assert!(Self::is_installed(), "wordpress is not installed");
        let setup = Setup::new();
        let command = |line: &str| {
            let mut command = Command::new("sh");
            command.args(["-c", &setup.fill(&format!("exec {line} >>$DIR/peers.log 2>&1"))]);
            command
        };
        let run = |line: &str| assert!(command(line).status().unwrap().success(), "{}", setup.read("peers.log"));
        let spawn = |line: &str, socket: &str| {
            let group = Group::spawn(&mut command(line));
            wait_until(socket, || Conn::try_open(&setup.fill(&format!("unix:$DIR/{socket}"))).is_ok());
            group
        };

        run(&format!("cp -rL {SOURCE} $DIR/wordpress"));
        setup.write("wordpress/wp-config.php", setup.fill(SETTINGS));
        setup.write("wordpress/wp-content/mu-plugins/offline.php", OFFLINE);
        setup.write("install.php", setup.fill(INSTALL));
        setup.write("fpm.conf", setup.fill(POOL));
        fs::create_dir(setup.path("db")).unwrap();
        let database = spawn(
            "/usr/sbin/mariadbd --no-defaults --user=root --datadir=$DIR/db --socket=$DIR/db/socket --skip-networking \
             --skip-grant-tables --innodb-flush-log-at-trx-commit=0",
            "db/socket",
        );
        run("php -d sendmail_path=/bin/true $DIR/install.php");
        let php =
            spawn("/usr/sbin/php-fpm[0-9]* --nodaemonize --allow-to-run-as-root -y $DIR/fpm.conf", "php-fpm.sock");
        Self { php, database, server: setup.start(config) }
    }

    /// Sends a request for the site on a new connection. A body is a form.
    #[track_caller]
    pub fn ask(&self, line: &str, headers: &[&str], form: &str) -> Message {
        let kind = (!form.is_empty()).then_some("Content-Type: application/x-www-form-urlencoded");
        let headers: Vec<_> = headers.iter().copied().chain(kind).chain(["Host: example.com"]).collect();
        self.server.ask(line, &headers, form)
    }

    /// The CPU time of Turnpike, PHP and MariaDB together.
    pub fn cpu_time(&self) -> Duration {
        let leaders = [self.server.master(), self.php.leader(), self.database.leader()];
        leaders
            .into_iter()
            .flat_map(|leader| leader.children().into_iter().chain([leader]))
            .map(Process::cpu_time)
            .sum()
    }
}
