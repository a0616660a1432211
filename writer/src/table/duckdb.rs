//! The DuckDB target: Arrow batches merged into a file that is open only during a transaction.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use spoke_proto::{ColumnType, Error, Result, Row};
use spoke_warehouse::duckdb::{Engine, READ_PATIENCE, ROW_GROUP};
use spoke_warehouse::{Endpoint, RowSink};

use super::columnar::record_batch;
use super::plan::{Field, Table};
use super::sql::{Sql, list, merge, names, quoted, staged};
use super::store::{Access, Dialect, Lock, Relation, Session};

const DIALECT: Dialect = Dialect {
    max_columns: 3000,
    max_name_bytes: 255,
    reserved_columns: &["rowid"],
    spell: str::to_owned,
    can_hold: |_| true,
    row_limit: None,
    merges_late: false,
    batch_bytes: 48 << 20,
    // A whole group is written once. Parts of groups are written again, to merge them.
    batch_rows: ROW_GROUP,
    // The file is free for others in between.
    batch_interval: Duration::from_secs(5),
    audit_interval: Duration::from_secs(300),
};

/// Not the file's own name, which a schema may share.
const DATABASE: &str = "_spoke_target";
const STAGING: &str = "_spoke_batch";
/// After this the lock is reported, and the worker tries again.
const WRITE_PATIENCE: Duration = Duration::from_secs(5);
/// The first with MERGE.
const OLDEST: [u32; 2] = [1, 4];

pub struct DuckDb {
    engine: Engine,
    path: PathBuf,
    version: String,
    schema: Option<String>,
    access: Access,
}

impl DuckDb {
    pub fn open(endpoint: &Endpoint, schema: Option<String>, access: Access) -> Result<Self> {
        let mut engine = Engine::start(endpoint)?;
        let version = engine.connection.texts("SELECT ltrim(version(), 'v')", &[])?.rows.concat().concat();
        if version.split('.').map(|number| number.parse().unwrap_or(0)).lt(OLDEST) {
            return Err(Error::settings(format!("the DuckDB library is version {version}"))
                .hint("Install 1.4 or later, and set `driver` to its path."));
        }
        Ok(Self { engine, path: endpoint.file()?, version, schema, access })
    }

    fn run(&mut self, sql: &str) -> Result<()> {
        self.execute(sql, &[]).map(drop)
    }

    fn end(&mut self, statement: &str) -> Result<()> {
        let ended = self.run(statement).and_then(|()| self.engine.detach(DATABASE));
        // Only a new connection is sure to have let go of the file.
        ended.map_err(|error| Error { kind: spoke_proto::ErrorKind::Transient, ..error })
    }
}

impl Session for DuckDb {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    fn probe(&mut self) -> Result<String> {
        super::sqlite::may_write(&self.path)?;
        self.begin(Lock::Shared).and_then(|()| self.rollback())?;
        Ok(format!("DuckDB {}", self.version))
    }

    fn begin(&mut self, _: Lock) -> Result<()> {
        let (read_only, began) = (self.access == Access::Read, Instant::now());
        let patience = if read_only { READ_PATIENCE } else { WRITE_PATIENCE };
        if !read_only || self.path.exists() {
            self.engine.attach(DATABASE, read_only, || began.elapsed() < patience)?;
        }
        self.run("BEGIN")
    }

    fn commit(&mut self) -> Result<()> {
        self.end("COMMIT")
    }

    fn rollback(&mut self) -> Result<()> {
        self.end("ROLLBACK")
    }

    fn describe(&mut self, name: &str) -> Result<Option<Relation>> {
        let schema = self.schema.clone().unwrap_or_else(|| "main".to_owned());
        let find = "SELECT table_type FROM information_schema.tables WHERE table_catalog = current_database()
            AND lower(table_schema) = lower($1) AND lower(table_name) = lower($2)";
        let Some(kind) = self.query(find, &[&schema, name])?.concat().pop() else { return Ok(None) };
        // The catalog's own record, since a view may have lost its table.
        let columns = "SELECT column_name FROM duckdb_columns() WHERE database_name = current_database()
            AND lower(schema_name) = lower($1) AND lower(table_name) = lower($2) ORDER BY column_index";
        Ok(Some(Relation { is_view: kind == "VIEW", columns: self.query(columns, &[&schema, name])?.concat() }))
    }

    fn put(&mut self, table: &Table, rows: &[Row], likely_new: bool) -> Result<()> {
        let (fields, name) = (table.used_by(rows), self.qualified(&table.name));
        self.engine.connection.ingest(STAGING, record_batch(&fields, rows, staged)?)?;
        let key = table.key();
        let known = format!(
            "SELECT '' FROM {name} WHERE {} IN (SELECT {} FROM {STAGING}) LIMIT 1",
            quoted(&key.name),
            staged(key)
        );
        if likely_new && self.query(&known, &[])?.is_empty() {
            let values = list(&fields, |field| staged(field));
            self.run(&format!("INSERT INTO {name} ({}) SELECT {values} FROM {STAGING}", names(fields)))?;
        } else {
            self.run(&merge(table, &name, &fields, STAGING))?;
        }
        self.run(&format!("DROP TABLE temp.{STAGING}"))
    }
}

impl Sql for DuckDb {
    fn schema(&self) -> Option<&str> {
        self.schema.as_deref()
    }

    fn type_name(&self, ty: ColumnType) -> &'static str {
        match ty {
            ColumnType::Text => "VARCHAR",
            ColumnType::Number => "DECIMAL(38, 9)",
            ColumnType::Integer => "BIGINT",
            ColumnType::Bool => "BOOLEAN",
            ColumnType::Date => "DATE",
            ColumnType::Time => "TIMESTAMPTZ",
            ColumnType::Json => "JSON",
        }
    }

    /// The count comes as the statement's one row.
    fn execute(&mut self, sql: &str, parameters: &[&str]) -> Result<u64> {
        Ok(self.query(sql, parameters)?.concat().concat().parse().unwrap_or(0))
    }

    fn query(&mut self, sql: &str, parameters: &[&str]) -> Result<Vec<Vec<String>>> {
        Ok(self.engine.connection.texts(sql, parameters)?.rows)
    }

    /// An index would have to fit in memory. There is one writer, and it merges by key.
    fn key_constraint(&self, _: &Table) -> String {
        String::new()
    }

    fn create_index(&mut self, _: &Table, _: &Field) -> Result<()> {
        Ok(())
    }

    /// A view looks in its own schema first, and a schema's name would be ambiguous if the file had it too.
    fn name_in_view(&self, table: &str) -> String {
        quoted(table)
    }

    fn read_rows(&mut self, _: &Endpoint, select: &str, sink: &mut dyn RowSink) -> Result<()> {
        self.begin(Lock::Shared)?;
        self.engine.connection.read(select, sink)?;
        self.rollback()
    }
}
