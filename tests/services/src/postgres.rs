//! The system's PostgreSQL, in a temporary folder, with a password and TLS.

use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use nix::unistd::{Uid, User};
use tempfile::TempDir;

use crate::server::keep_until_exit;
use crate::{Server, free_port, output, unique_name};

pub const USER: &str = "spoke";
pub const PASSWORD: &str = "elephant-in-the-room";

/// One database on a running server.
#[derive(Clone, Debug)]
pub struct Database {
    pub port: u16,
    pub name: String,
    /// The server's self-signed certificate, which is for `localhost`.
    pub certificate: PathBuf,
}

/// A new, empty database on the server that this process's tests share.
pub fn database() -> Database {
    static SHARED: LazyLock<Database> = LazyLock::new(|| {
        let server = Postgres::start();
        let (first, dir) = (server.first.clone(), server.dir.path().to_owned());
        keep_until_exit(server, &dir);
        first
    });
    let name = unique_name("test");
    SHARED.psql(&format!("CREATE DATABASE {name}"));
    Database { name, ..SHARED.clone() }
}

impl Database {
    pub fn url(&self) -> String {
        format!("postgres://{USER}:{PASSWORD}@127.0.0.1:{}/{}", self.port, self.name)
    }

    /// Runs statements in `psql`, and returns rows as lines, with tabs between the columns and nothing for null.
    pub fn psql(&self, sql: &str) -> String {
        let mut psql = Command::new(programs().join("psql"));
        psql.args(["--no-psqlrc", "--quiet", "--tuples-only", "--no-align", "--field-separator=\t"]).env("PGTZ", "UTC");
        output(psql.args(["--command", sql, &self.url()]).env("PGSSLMODE", "disable"))
    }
}

/// A server of a test's own.
pub struct Postgres {
    server: Option<Server>,
    first: Database,
    dir: TempDir,
}

impl Postgres {
    pub fn start() -> Self {
        let dir = TempDir::with_prefix("spoke-postgres-").unwrap();
        if let Some(user) = unprivileged() {
            chown(dir.path(), Some(user.uid.as_raw()), Some(user.gid.as_raw())).unwrap();
        }
        std::fs::write(dir.path().join("password"), PASSWORD).unwrap();
        let mut initdb = command(&programs().join("initdb"), dir.path());
        output(initdb.args([
            "--no-sync",
            "--locale=C",
            "--encoding=UTF8",
            "--auth=password",
            "--pwfile=password",
            "-U",
            USER,
            "data",
        ]));
        let mut openssl = command(Path::new("openssl"), dir.path());
        openssl.args([
            "req",
            "-x509",
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:prime256v1",
            "-nodes",
            "-subj",
            "/CN=localhost",
        ]);
        output(openssl.args([
            "-addext",
            "subjectAltName=DNS:localhost",
            "-keyout",
            "data/server.key",
            "-out",
            "data/server.crt",
        ]));
        std::fs::set_permissions(dir.path().join("data/server.key"), PermissionsExt::from_mode(0o600)).unwrap();
        let first =
            Database { port: free_port(), name: "postgres".into(), certificate: dir.path().join("data/server.crt") };
        let mut postgres = Self { server: None, first, dir };
        postgres.revive();
        postgres
    }

    pub fn database(&self) -> Database {
        self.first.clone()
    }

    /// Ends it as a crash would.
    pub fn kill(&mut self) {
        output(command(&programs().join("pg_ctl"), self.dir.path()).args(["stop", "--mode=immediate", "-D", "data"]));
        self.server = None;
    }

    pub fn revive(&mut self) {
        let mut postgres = command(&programs().join("postgres"), self.dir.path());
        postgres.args([
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            &self.first.port.to_string(),
            "--unix_socket_directories=",
        ]);
        postgres.args(["--ssl=on", "--fsync=off", "--dynamic_shared_memory_type=mmap"]);
        let log = self.dir.path().join(unique_name("log"));
        let server = self.server.insert(Server::spawn(&postgres, &log));
        server.wait_until(|server| server.log().contains("ready to accept connections"));
    }
}

/// Debian keeps the server's programs off the path. Elsewhere they are on it.
fn programs() -> PathBuf {
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    versions
        .map(|version| version.path().join("bin"))
        .filter(|bin| bin.join("initdb").exists())
        .max()
        .unwrap_or_default()
}

/// PostgreSQL refuses to run as root.
fn unprivileged() -> Option<User> {
    Uid::effective().is_root().then(|| User::from_name("nobody").unwrap().expect("there is no user `nobody`"))
}

fn command(program: &Path, dir: &Path) -> Command {
    let mut command = Command::new(program);
    if let Some(user) = unprivileged() {
        command = Command::new("setpriv");
        command
            .args([format!("--reuid={}", user.uid), format!("--regid={}", user.gid)])
            .arg("--clear-groups")
            .arg(program);
    }
    command.current_dir(dir);
    command
}
