//! A folder with a settings file that points at a simulator, as a user would have it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};
use spoke_simulator::Simulator;
use spoke_test_services::{kafka, unique_name};

use crate::{Outcome, Process, equal, spoke_binary, wait_for};

#[derive(Clone, Debug)]
pub enum Backend {
    Embedded,
    /// With these brokers.
    Kafka(String),
}

impl Backend {
    /// The broker that all tests share.
    pub fn kafka() -> Self {
        Self::Kafka(kafka::shared().to_owned())
    }
}

pub struct Pipeline {
    pub name: String,
    pub backend: Backend,
    /// More lines for `[hubspot]` and `[kafka]`, which count from the next [`Self::configure`].
    pub hubspot: String,
    pub kafka: String,
    /// Variables for every command.
    pub env: Vec<(String, String)>,
    folder: tempfile::TempDir,
}

impl Pipeline {
    /// The SQLite target that [`Self::select`] reads.
    pub const TARGET: &str = "[targets.local]\nurl = \"sqlite:crm.db\"\n";

    /// `sections` is the rest of the settings file, after the name, `[hubspot]` and `[kafka]`.
    pub fn new(simulator: &Simulator, backend: Backend, sections: &str) -> Self {
        let pipeline = Self {
            name: unique_name("crm"),
            backend,
            hubspot: format!(
                "token = \"${{HUBSPOT_TOKEN}}\"\nbase_url = \"{}\"\nsearches_per_second = 1000\n",
                simulator.url()
            ),
            kafka: String::new(),
            env: vec![("HUBSPOT_TOKEN".to_owned(), simulator.token())],
            folder: tempfile::tempdir().unwrap(),
        };
        pipeline.configure(sections);
        pipeline
    }

    /// Writes the settings file again.
    pub fn configure(&self, sections: &str) {
        let kafka = match &self.backend {
            Backend::Embedded => String::new(),
            Backend::Kafka(brokers) => format!("[kafka]\nbrokers = \"{brokers}\"\n{}\n", self.kafka),
        };
        let settings = format!("name = \"{}\"\n\n[hubspot]\n{}\n{kafka}{sections}", self.name, self.hubspot);
        std::fs::write(self.path("spoke.toml"), settings).unwrap();
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.folder().join(file)
    }

    pub fn command<S: AsRef<OsStr>>(&self, args: &[S]) -> Command {
        let mut command = Command::new(spoke_binary());
        command.args(args).current_dir(self.folder()).envs(self.env.iter().cloned());
        command
    }

    pub fn start(&self, args: &[&str]) -> Process {
        Process::spawn(&mut self.command(args))
    }

    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Outcome {
        self.start(args).wait()
    }

    /// Opens `crm.db` as an analyst would, beside the writer.
    pub fn database(&self) -> Result<Connection, String> {
        Connection::open_with_flags(self.path("crm.db"), OpenFlags::SQLITE_OPEN_READ_WRITE).map_err(|e| e.to_string())
    }

    /// The rows of `crm.db`, each as its values joined by `|`, with nothing for null.
    pub fn select(&self, sql: &str) -> Result<Vec<String>, String> {
        let database = self.database()?;
        let mut select = database.prepare(sql).map_err(|error| error.to_string())?;
        let columns = select.column_count();
        let rows = select.query_map([], |row| {
            Ok((0..columns).map(|at| text_of(row.get_ref_unwrap(at)).unwrap_or_default()).collect::<Vec<_>>().join("|"))
        });
        rows.and_then(Iterator::collect).map_err(|error| error.to_string())
    }

    /// Waits until [`Self::select`] gives these rows.
    #[track_caller]
    pub fn wait_for_rows<S: ToString>(&self, sql: &str, expected: &[S]) {
        wait_for(sql, || equal(self.select(sql)?, expected.iter().map(S::to_string).collect()));
    }
}

pub(crate) fn text_of(value: ValueRef) -> Option<String> {
    match value {
        ValueRef::Null => None,
        ValueRef::Integer(integer) => Some(integer.to_string()),
        ValueRef::Real(real) => Some(real.to_string()),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Some(String::from_utf8_lossy(bytes).into_owned()),
    }
}
