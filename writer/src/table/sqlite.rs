//! The SQLite target.

use std::fmt::Write as _;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, OpenFlags, Statement, params_from_iter};
use spoke_proto::names::suffix;
use spoke_proto::{ColumnType, Error, Result, Row, Value};
use spoke_warehouse::Endpoint;
use spoke_warehouse::sqlite::{BUSY, error, open};

use super::plan::{Field, Table};
use super::sql::{Sql, list, names, on_conflict, quoted};
use super::store::{Access, Dialect, Lock, Relation, Session};

pub const DIALECT: Dialect = Dialect {
    // Of 2,000. The rest is for users' own columns.
    max_columns: 1990,
    max_name_bytes: 255,
    reserved_columns: &[],
    spell: str::to_owned,
    can_hold: |_| true,
    row_limit: None,
    merges_late: false,
    batch_bytes: 1 << 20,
    batch_rows: usize::MAX,
    batch_interval: Duration::ZERO,
    audit_interval: Duration::from_secs(10),
};

/// Rows and positions commit together and the log can replay, so a power cut that takes the last commits loses
/// nothing, and they need no sync of their own. `secure_delete` overwrites erased rows.
const WRITING: &str = "PRAGMA page_size = 8192; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
    PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 0";

pub struct Sqlite {
    connection: Connection,
    path: PathBuf,
    /// Of the file that is open.
    inode: Option<u64>,
    access: Access,
    /// Rows have been deleted whose old pages may still be in the write-ahead log.
    has_deleted: bool,
}

fn inode(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|metadata| metadata.ino())
}

/// Checks that a database file could be created or changed.
pub fn may_write(file: &Path) -> Result<()> {
    let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    for path in [folder].into_iter().chain(file.exists().then_some(file)) {
        nix::unistd::access(path, nix::unistd::AccessFlags::W_OK).map_err(|cause| {
            Error::settings(format!("cannot write to {}", path.display()))
                .detail(cause.desc())
                .hint("Create the folder or change its permissions, or correct the path in `url`.")
        })?;
    }
    Ok(())
}

impl Sqlite {
    pub fn open(endpoint: &Endpoint, access: Access) -> Result<Self> {
        let path = endpoint.file()?;
        let connection = match access {
            Access::Read if !path.exists() => Connection::open_in_memory().map_err(error)?,
            Access::Read => open(endpoint, OpenFlags::SQLITE_OPEN_READ_ONLY)?,
            Access::Write => {
                let connection = open(endpoint, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE)?;
                connection.execute_batch(WRITING).map_err(error)?;
                connection
            }
        };
        connection.set_prepared_statement_cache_capacity(64);
        Ok(Self { connection, inode: inode(&path), path, access, has_deleted: true })
    }

    /// Waits for no reader. If one is in the way, the next commit tries again.
    fn empty_wal(&mut self) -> Result<()> {
        self.connection.busy_timeout(Duration::ZERO).map_err(error)?;
        let is_busy = self.connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0));
        self.has_deleted = is_busy.unwrap_or(true);
        self.connection.busy_timeout(BUSY).map_err(error)
    }

    fn run(&self, sql: &str) -> Result<()> {
        self.connection.execute_batch(sql).map_err(error)
    }
}

impl Session for Sqlite {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    fn probe(&mut self) -> Result<String> {
        may_write(&self.path)?;
        self.run("PRAGMA schema_version")?;
        Ok(format!("SQLite {}", rusqlite::version()))
    }

    fn begin(&mut self, _: Lock) -> Result<()> {
        // Writes to a file that has lost its name would succeed, and nobody would see them.
        if inode(&self.path) != self.inode {
            return Err(Error::transient("the file was deleted or replaced"));
        }
        self.run(if self.access == Access::Write { "BEGIN IMMEDIATE" } else { "BEGIN" })
    }

    fn commit(&mut self) -> Result<()> {
        self.run("COMMIT")?;
        if self.has_deleted && self.access == Access::Write { self.empty_wal() } else { Ok(()) }
    }

    fn rollback(&mut self) -> Result<()> {
        if self.connection.is_autocommit() { Ok(()) } else { self.run("ROLLBACK") }
    }

    fn describe(&mut self, name: &str) -> Result<Option<Relation>> {
        let kind =
            self.query("SELECT type FROM sqlite_schema WHERE name = $1 COLLATE NOCASE AND type != 'trigger'", &[name])?;
        let Some(is_view) = kind.first().map(|row| row[0] == "view") else { return Ok(None) };
        let columns = match self.query("SELECT name FROM pragma_table_info($1)", &[name]) {
            // Its table is gone.
            Err(error) if is_view && error.is(spoke_proto::ErrorKind::Failed) => Vec::new(),
            columns => columns?.concat(),
        };
        Ok(Some(Relation { is_view, columns }))
    }

    fn put(&mut self, table: &Table, rows: &[Row], _: bool) -> Result<()> {
        let fields = table.fields();
        let mut parameters = vec![0; fields.last().map_or(0, |field| field.at + 1)];
        fields.iter().zip(1..).for_each(|(field, number)| parameters[field.at] = number);
        let (name, places) = (quoted(&table.name), list(fields, |_| "?".to_owned()));
        let sql =
            format!("INSERT OR ABORT INTO {name} AS old ({}) VALUES ({places}) {}", names(fields), on_conflict(table));
        let mut statement = self.connection.prepare_cached(&sql).map_err(error)?;
        let mut text = String::new();
        for row in rows {
            statement.clear_bindings();
            for (at, value) in row.iter() {
                bind(&mut statement, parameters[at], value, &mut text).map_err(error)?;
            }
            if let Err(cause) = statement.raw_execute() {
                // A user's trigger can end the whole transaction, and then the batch cannot go on.
                let kind = self.connection.is_autocommit().then_some(spoke_proto::ErrorKind::Transient);
                let error = error(cause);
                return Err(Error { kind: kind.unwrap_or(error.kind), ..error });
            }
        }
        Ok(())
    }
}

fn bind(statement: &mut Statement, number: usize, value: &Value, text: &mut String) -> rusqlite::Result<()> {
    match value {
        Value::Text(text) | Value::Json(text) => statement.raw_bind_parameter(number, text),
        Value::Integer(integer) => statement.raw_bind_parameter(number, integer),
        Value::Bool(flag) => statement.raw_bind_parameter(number, flag),
        Value::Number(decimal) if let Some(whole) = decimal.to_i64() => statement.raw_bind_parameter(number, whole),
        Value::Number(decimal) if let Some(real) = decimal.to_exact_f64() => statement.raw_bind_parameter(number, real),
        Value::Number(_) | Value::Date(_) | Value::Time(_) => {
            text.clear();
            write!(text, "{value}").expect("a String grows");
            statement.raw_bind_parameter(number, &*text)
        }
    }
}

impl Sql for Sqlite {
    fn schema(&self) -> Option<&str> {
        None
    }

    fn type_name(&self, ty: ColumnType) -> &'static str {
        match ty {
            ColumnType::Text | ColumnType::Json | ColumnType::Date | ColumnType::Time => "TEXT",
            ColumnType::Integer => "INTEGER",
            ColumnType::Bool => "BOOLEAN",
            // Any numeric type would round the exact text of a long number to a float.
            ColumnType::Number => "",
        }
    }

    fn execute(&mut self, sql: &str, parameters: &[&str]) -> Result<u64> {
        let rows = self.connection.execute(sql, params_from_iter(parameters)).map_err(error)?;
        self.has_deleted |= rows > 0 && sql.starts_with("DELETE");
        Ok(rows as u64)
    }

    fn query(&mut self, sql: &str, parameters: &[&str]) -> Result<Vec<Vec<String>>> {
        let mut statement = self.connection.prepare_cached(sql).map_err(error)?;
        let columns = statement.column_count();
        let rows =
            statement.query_map(params_from_iter(parameters), |row| (0..columns).map(|at| row.get(at)).collect());
        rows.and_then(Iterator::collect).map_err(error)
    }

    fn replace_view(&mut self, view: &str, select: &str) -> Result<()> {
        self.run(&format!("DROP VIEW IF EXISTS {view}; CREATE VIEW {view} AS {select}"))
    }

    fn create_index(&mut self, table: &Table, field: &Field) -> Result<()> {
        // A table that someone renamed has taken its index's name along.
        let index = format!("_spoke_{}_{}_{}", table.name, field.name, suffix(&uuid::Uuid::new_v4().to_string()));
        self.run(&format!("CREATE INDEX {} ON {} ({})", quoted(&index), quoted(&table.name), quoted(&field.name)))
    }
}
