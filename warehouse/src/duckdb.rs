//! DuckDB: taking a file, which one program at a time may have open for writing, and letting go of it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use spoke_proto::{Error, ErrorKind, Result};
use tokio_util::sync::CancellationToken;

use crate::Endpoint;
use crate::adbc::{Connection, Driver, literal, quoted, without_values};
use crate::source::{Output, stopped};

/// How long a reader waits for the file before it reports the lock. Nobody tries again for `verify` or `check`.
pub const READ_PATIENCE: Duration = Duration::from_secs(60);
/// Letting go of the file rewrites its last row group, so those are kept small.
pub const ROW_GROUP: usize = 8192;
const LOCK_LOOK: Duration = Duration::from_millis(50);

const DRIVER: Driver = Driver {
    names: &["duckdb"],
    entry_point: "duckdb_adbc_init",
    how_to_install: "Install DuckDB's library with `dbc install duckdb`, or download libduckdb from duckdb.org and \
                     set `driver` to its path.",
    error,
    column_name: str::to_owned,
};

/// The driver gives no codes, only a class at the beginning of the text.
fn error(cause: adbc_core::error::Error) -> Error {
    let said = cause.message.split("\n\nLINE").next().unwrap_or_default();
    let described = |kind, said: &str| Error::new(kind, format!("DuckDB: {}", said.trim()));
    match said.split_once(" Error: ").map_or("", |(class, _)| class) {
        "IO" if said.contains("Could not set lock") => locked().detail(said),
        "IO" if ["Cannot open", "not a valid DuckDB", "version number"].iter().any(|words| said.contains(words)) => {
            described(ErrorKind::Settings, said)
                .hint("Check the path in `url`, the permissions of the file and its folder, and the driver's version.")
        }
        "IO" | "FATAL" | "Out of Memory" | "TransactionContext" => described(ErrorKind::Transient, said),
        "Conversion" | "Constraint" | "Invalid Input" | "Out of Range" => {
            described(ErrorKind::Failed, &without_values(said))
        }
        _ => described(ErrorKind::Failed, said),
    }
}

fn locked() -> Error {
    Error::transient("the DuckDB file is in use").hint("Close the program that has it open. Spoke then goes on.")
}

/// DuckDB's lock belongs to the process, so it does not keep a model and a target in one process apart.
struct Turn(PathBuf);

static IN_USE: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

impl Turn {
    fn take(path: &Path) -> Result<Self> {
        let in_folder = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
        let path = path.canonicalize().ok().or_else(in_folder).unwrap_or_else(|| path.to_owned());
        let is_free = IN_USE.lock().unwrap_or_else(PoisonError::into_inner).insert(path.clone());
        if is_free { Ok(Self(path)) } else { Err(locked()) }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        IN_USE.lock().unwrap_or_else(PoisonError::into_inner).remove(&self.0);
    }
}

/// An engine that has a file as its default database for a while. Dropping it lets go of the file.
pub struct Engine {
    pub connection: Connection,
    path: PathBuf,
    /// After `connection`, which must close first.
    turn: Option<Turn>,
}

impl Engine {
    /// Starts with an empty database in memory.
    pub fn start(endpoint: &Endpoint) -> Result<Self> {
        let path = std::path::absolute(endpoint.file()?).unwrap_or(endpoint.file()?);
        let spill = format!("{}.tmp", path.display());
        // Nothing is downloaded unless the settings say so.
        let defaults = [("autoinstall_known_extensions", "false"), ("temp_directory", &*spill)];
        let own = endpoint.settings.options.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let connection = Connection::open(endpoint, &DRIVER, &Vec::from_iter(defaults.into_iter().chain(own)))?;
        Ok(Self { connection, path, turn: None })
    }

    /// Waits for a lock for as long as `waits` says so. A missing file is created, unless `read_only`.
    pub fn attach(&mut self, name: &str, read_only: bool, waits: impl Fn() -> bool) -> Result<()> {
        let mode = if read_only { "READ_ONLY".to_owned() } else { format!("ROW_GROUP_SIZE {ROW_GROUP}") };
        let path = literal(&self.path.to_string_lossy());
        let attach = format!("ATTACH {path} AS {} (TYPE duckdb, {mode})", quoted(name));
        let turn = loop {
            match Turn::take(&self.path).and_then(|turn| self.connection.execute(&attach, &[]).and(Ok(turn))) {
                Err(error) if error.is(ErrorKind::Transient) && waits() => std::thread::sleep(LOCK_LOOK),
                taken => {
                    break taken.map_err(|error| error.during(format!("could not open {}", self.path.display())))?;
                }
            }
        };
        self.turn = Some(turn);
        self.connection.execute(&format!("USE {}", quoted(name)), &[]).map(drop)
    }

    pub fn detach(&mut self, name: &str) -> Result<()> {
        if self.turn.is_some() {
            self.connection.execute("USE memory", &[])?;
            self.connection.execute(&format!("DETACH {}", quoted(name)), &[])?;
            self.turn = None;
        }
        Ok(())
    }
}

pub(crate) fn read(endpoint: &Endpoint, sql: &str, stop: &CancellationToken, output: &mut Output) -> Result<()> {
    let (mut engine, began) = (Engine::start(endpoint)?, Instant::now());
    // The name that DuckDB itself would give it, which dbt writes into its views.
    let file = engine.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let name = match file.split('.').find(|part| !part.is_empty()).unwrap_or("file") {
        reserved @ ("main" | "memory" | "system" | "temp") => format!("{reserved}_db"),
        name => name.to_owned(),
    };
    let attached = engine.attach(&name, true, || !stop.is_cancelled() && began.elapsed() < READ_PATIENCE);
    attached.map_err(|error| if stop.is_cancelled() { stopped() } else { error })?;
    engine.connection.read_model(sql, stop, output)
}
