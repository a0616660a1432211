//! ClickHouse's own engine, from chdb, behind a stand-in for its HTTP interface.

use std::process::Command;
use std::sync::LazyLock;

use reqwest::blocking::Client;
use tempfile::TempDir;

use crate::server::keep_until_exit;
use crate::{Server, free_port, install, output, unique_name};

pub const USER: &str = "spoke";
pub const PASSWORD: &str = "columns-all-the-way";
const CHDB: &str = "chdb-core==26.12.0";

static CLIENT: LazyLock<Client> = LazyLock::new(|| Client::builder().no_proxy().timeout(None).build().unwrap());

/// One database on a running server.
#[derive(Clone, Debug)]
pub struct Database {
    pub port: u16,
    pub name: String,
}

/// A new, empty database on the server that this process's tests share.
pub fn database() -> Database {
    static SHARED: LazyLock<Database> = LazyLock::new(|| {
        let server = ClickHouse::start();
        let (first, dir) = (server.database(), server.dir.path().to_owned());
        keep_until_exit(server, &dir);
        first
    });
    let name = unique_name("test");
    SHARED.query(&format!("CREATE DATABASE {name}"));
    Database { name, port: SHARED.port }
}

impl Database {
    pub fn url(&self) -> String {
        format!("clickhouse://{USER}:{PASSWORD}@127.0.0.1:{}/{}", self.port, self.name)
    }

    /// Runs one statement, and returns rows as lines, with tabs between the columns and nothing for null.
    pub fn query(&self, sql: &str) -> String {
        let settings = "mutations_sync=2&format_tsv_null_representation=&default_format=TSVRaw";
        let url = format!("http://127.0.0.1:{}/?database={}&{settings}", self.port, self.name);
        let response = CLIENT.post(url).basic_auth(USER, Some(PASSWORD)).body(sql.to_owned()).send().unwrap();
        let (status, text) = (response.status(), response.text().unwrap());
        assert!(status.is_success(), "{sql}: {text}");
        text
    }
}

/// A server of a test's own.
pub struct ClickHouse {
    server: Option<Server>,
    port: u16,
    dir: TempDir,
}

impl ClickHouse {
    pub fn start() -> Self {
        let mut clickhouse =
            Self { server: None, port: free_port(), dir: TempDir::with_prefix("spoke-clickhouse-").unwrap() };
        clickhouse.revive();
        clickhouse.database().query("CREATE DATABASE IF NOT EXISTS default");
        clickhouse
    }

    pub fn database(&self) -> Database {
        Database { port: self.port, name: "default".into() }
    }

    pub fn kill(&mut self) {
        self.server = None;
    }

    pub fn revive(&mut self) {
        // It declares pandas and pyarrow, which only its data frames need.
        let package = install::cached("chdb", CHDB, |dir| {
            output(
                Command::new("python3")
                    .args(["-m", "pip", "install", "--quiet", "--no-deps", CHDB, "--target"])
                    .arg(dir),
            );
        });
        let mut front = Command::new("python3");
        front.args(["-c", include_str!("clickhouse_front.py"), &self.port.to_string(), USER, PASSWORD]);
        // Keeps the engine's S3 client away from cloud metadata addresses.
        front.env("PYTHONPATH", package).env("AWS_EC2_METADATA_DISABLED", "true").current_dir(self.dir.path());
        self.server.insert(Server::spawn(&front, &self.dir.path().join("log"))).wait_for_port(self.port);
    }
}
