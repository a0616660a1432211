//! The PostgreSQL target: binary COPY, and a set-based upsert from a temporary table.

mod copy;

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures::SinkExt;
use spoke_proto::names::suffix;
use spoke_proto::{ColumnType, Error, ErrorKind, Result, Row, Value};
use spoke_warehouse::Endpoint;
use spoke_warehouse::postgres::Connection;
use tokio_postgres::types::{ToSql, Type};
use xxhash_rust::xxh3::xxh3_64;

use super::plan::{Field, Table};
use super::sql::{Sql, list, names, on_conflict, quoted};
use super::store::{Access, Dialect, Lock, Relation, RowLimit, Session};

const DIALECT: Dialect = Dialect {
    // Of 1,600. The rest is for users' own columns, and for dropped ones, which still count.
    max_columns: 1550,
    max_name_bytes: 63,
    reserved_columns: &["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"],
    spell: str::to_owned,
    can_hold,
    // Of 8,160. The rest is for the row's header and for the columns that never spill.
    row_limit: Some(RowLimit { bytes: 7400, cost }),
    merges_late: false,
    batch_bytes: 8 << 20,
    batch_rows: usize::MAX,
    batch_interval: Duration::ZERO,
    audit_interval: Duration::from_secs(30),
};

/// The longest that one statement may take.
const STATEMENT: Duration = Duration::from_mins(30);
/// An `ALTER TABLE` that waits behind a long query holds up every later query, so it gives way and tries again. A
/// paused writer loses its locks, so that its replacement can go on.
const TIMEOUTS: &str = "SET LOCAL lock_timeout = '10s'; SET LOCAL idle_in_transaction_session_timeout = '60s'";

fn can_hold(value: &Value) -> bool {
    match value {
        Value::Text(text) => !text.contains('\0'),
        // `jsonb` takes neither a NUL nor half of a surrogate pair.
        Value::Json(json) if json.contains("\\u") => serde_json::from_str(json).is_ok_and(|json| !has_nul(&json)),
        _ => true,
    }
}

fn has_nul(json: &serde_json::Value) -> bool {
    match json {
        serde_json::Value::String(text) => text.contains('\0'),
        serde_json::Value::Array(items) => items.iter().any(has_nul),
        serde_json::Value::Object(members) => members.iter().any(|(name, item)| name.contains('\0') || has_nul(item)),
        _ => false,
    }
}

/// With the worst alignment. Anything longer than 24 bytes is moved out of the row when that is needed.
fn cost(value: &Value) -> usize {
    match value {
        Value::Bool(_) => 1,
        Value::Date(_) => 7,
        Value::Integer(_) | Value::Time(_) => 15,
        Value::Number(number) => 5 + 2 * (2 + number.units().unsigned_abs().checked_ilog10().unwrap_or(0) as usize / 4),
        Value::Text(text) => (text.len() + 1).min(28),
        Value::Json(_) => 28,
    }
}

pub struct Postgres {
    connection: Connection,
    /// Always named, so that a table of the same name further along the search path is never meant.
    schema: String,
    access: Access,
}

impl Postgres {
    pub fn open(endpoint: &Endpoint, schema: Option<String>, access: Access) -> Result<Self> {
        let mut postgres = Self { connection: Connection::open(endpoint)?, schema: String::new(), access };
        postgres.schema = match schema {
            Some(schema) if (1..=DIALECT.max_name_bytes).contains(&schema.len()) => schema,
            Some(_) => return Err(Error::settings("`schema` must have 1 to 63 bytes").hint("Choose another name.")),
            None => postgres
                .query("SELECT current_schema()::text WHERE current_schema() IS NOT NULL", &[])?
                .concat()
                .pop()
                .ok_or_else(|| Error::settings("the user has no default schema").hint("Set `schema` on the target."))?,
        };
        Ok(postgres)
    }

    fn run(&self, sql: &str) -> Result<()> {
        self.connection.wait(STATEMENT, self.connection.client.batch_execute(sql))
    }

    fn copy(&self, table: &str, fields: &[&Field], data: Bytes) -> Result<()> {
        let sql = format!("COPY {table} ({}) FROM STDIN (FORMAT binary)", names(fields.iter().copied()));
        self.connection.wait(STATEMENT, async {
            let mut sink = pin!(self.connection.client.copy_in(&sql).await?);
            sink.send(data).await?;
            sink.finish().await.map(drop)
        })
    }

    fn upsert(&self, table: &Table, fields: &[&Field], data: Bytes) -> Result<()> {
        let columns = list(table.fields(), |field| self.definition(field));
        // Named for its columns, so the session makes one for each shape and not for each batch.
        let staging = format!("pg_temp.spoke_{}", suffix(&columns));
        self.run(&format!(
            "CREATE TEMPORARY TABLE IF NOT EXISTS {staging} ({columns}) ON COMMIT DELETE ROWS; DELETE FROM {staging}"
        ))?;
        self.copy(&staging, fields, data)?;
        let (name, used) = (self.qualified(&table.name), names(fields.iter().copied()));
        self.run(&format!("INSERT INTO {name} AS old ({used}) SELECT {used} FROM {staging} {}", on_conflict(table)))
    }

    /// Lets the transaction go on if `work` is refused.
    fn attempt(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        self.run("SAVEPOINT attempt")?;
        match work() {
            Ok(()) => self.run("RELEASE attempt"),
            Err(error) if error.is(ErrorKind::Refused) => {
                self.run("ROLLBACK TO attempt; RELEASE attempt").and(Err(error))
            }
            Err(error) => Err(error),
        }
    }
}

fn typed<'a>(parameters: &'a [&str]) -> Vec<(&'a (dyn ToSql + Sync), Type)> {
    parameters.iter().map(|text| (text as &(dyn ToSql + Sync), Type::TEXT)).collect()
}

impl Session for Postgres {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    fn probe(&mut self) -> Result<String> {
        let sql = "SELECT current_setting('server_version'), current_setting('transaction_read_only'), coalesce(
            (SELECT has_schema_privilege(oid, 'CREATE') FROM pg_namespace WHERE nspname = $1),
            has_database_privilege(current_database(), 'CREATE'))::text";
        let schema = self.schema.clone();
        match self.query(sql, &[&schema])?.concat().as_slice() {
            [_, read_only, _] if read_only == "on" => {
                Err(Error::settings("the server is read-only").hint("Point `url` at the primary."))
            }
            [version, _, may_create] if may_create == "true" => Ok(format!("PostgreSQL {version}")),
            _ => {
                Err(Error::new(ErrorKind::Denied, format!("the user may not create tables in the schema \"{schema}\""))
                    .hint("Create the schema if it is missing, and grant CREATE and USAGE on it to the user in `url`."))
            }
        }
    }

    fn begin(&mut self, lock: Lock) -> Result<()> {
        if self.access == Access::Read {
            return self.run("BEGIN READ ONLY");
        }
        let key = xxh3_64(format!("spoke/{}", self.schema).as_bytes()) >> 1;
        let take = if lock == Lock::Shared { "pg_advisory_xact_lock_shared" } else { "pg_advisory_xact_lock" };
        // Each statement must see what was committed while this one waited for the lock.
        self.run(&format!("BEGIN ISOLATION LEVEL READ COMMITTED; {TIMEOUTS}; SELECT {take}({key})"))
    }

    fn commit(&mut self) -> Result<()> {
        self.run("COMMIT")
    }

    fn rollback(&mut self) -> Result<()> {
        self.run("ROLLBACK")
    }

    fn describe(&mut self, name: &str) -> Result<Option<Relation>> {
        let sql = "SELECT c.relkind::text, coalesce(a.attname::text, '') FROM pg_class c
            JOIN pg_namespace n ON n.oid = c.relnamespace
            LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
            WHERE n.nspname = $1::name AND c.relname = $2::name ORDER BY a.attnum";
        let rows = self.query(sql, &[&self.schema.clone(), name])?;
        let is_view = rows.first().map(|row| row[0] == "v");
        Ok(is_view
            .map(|is_view| Relation { is_view, columns: rows.into_iter().filter_map(|mut row| row.pop()).collect() }))
    }

    fn put(&mut self, table: &Table, rows: &[Row], likely_new: bool) -> Result<()> {
        let fields = table.used_by(rows);
        let data = Bytes::from(copy::encode(&fields, rows));
        if likely_new {
            match self.attempt(|| self.copy(&self.qualified(&table.name), &fields, data.clone())) {
                Err(error) if error.is(ErrorKind::Refused) => {}
                done => return done,
            }
        }
        self.attempt(|| self.upsert(table, &fields, data))
    }
}

impl Sql for Postgres {
    fn schema(&self) -> Option<&str> {
        Some(&self.schema)
    }

    fn type_name(&self, ty: ColumnType) -> &'static str {
        match ty {
            ColumnType::Text => "text",
            ColumnType::Number => "numeric(38,9)",
            ColumnType::Integer => "bigint",
            ColumnType::Bool => "boolean",
            ColumnType::Date => "date",
            ColumnType::Time => "timestamptz",
            ColumnType::Json => "jsonb",
        }
    }

    fn execute(&mut self, sql: &str, parameters: &[&str]) -> Result<u64> {
        self.connection.wait(STATEMENT, self.connection.client.execute_typed(sql, &typed(parameters)))
    }

    fn query(&mut self, sql: &str, parameters: &[&str]) -> Result<Vec<Vec<String>>> {
        self.connection.wait(STATEMENT, async {
            let rows = self.connection.client.query_typed(sql, &typed(parameters)).await?;
            rows.iter().map(|row| (0..row.len()).map(|at| row.try_get(at)).collect()).collect()
        })
    }

    fn create_index(&mut self, table: &Table, field: &Field) -> Result<()> {
        self.run(&format!("CREATE INDEX ON {} ({})", self.qualified(&table.name), quoted(&field.name)))
    }
}
