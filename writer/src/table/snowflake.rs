//! The Snowflake target: a file for each batch, copied into a temporary table and merged from there.
//!
//! Any DDL commits the open transaction. So tables are changed outside one, and the temporary table, which has one
//! VARIANT column to suit every stream, is made before the first. Rows and positions then commit together.

use std::collections::HashMap;
use std::io::{self, BufWriter, Write};
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use spoke_proto::{ColumnType, Context, Error, ErrorKind, Result, Row};
use spoke_warehouse::adbc::{Connection, literal};
use spoke_warehouse::{Endpoint, RowSink, snowflake};

use super::plan::{Field, Own, Table};
use super::sql::{Sql, list, merge, quoted, staged};
use super::store::{Access, Dialect, Lock, Relation, Session};

const DIALECT: Dialect = Dialect {
    // A MERGE names each column up to twice, and a statement should stay under 1 MB.
    max_columns: 2000,
    max_name_bytes: 200,
    reserved_columns: &[
        "constraint",
        "current_date",
        "current_time",
        "current_timestamp",
        "current_user",
        "localtime",
        "localtimestamp",
    ],
    spell: str::to_ascii_uppercase,
    can_hold: |_| true,
    row_limit: None,
    merges_late: false,
    batch_bytes: 32 << 20,
    batch_rows: usize::MAX,
    // Each of these wakes the warehouse, which is then paid for a minute at least.
    batch_interval: Duration::from_secs(5 * 60),
    audit_interval: Duration::from_secs(6 * 60 * 60),
};

const STAGING: &str = "_SPOKE_BATCH";

pub struct Snowflake {
    connection: Connection,
    database: String,
    schema: String,
    version: String,
    access: Access,
    has_staging: bool,
    in_transaction: bool,
    /// What has been looked up since the last change. Each look is a round trip or two.
    described: HashMap<String, Option<Relation>>,
}

impl Snowflake {
    pub fn open(endpoint: &Endpoint, schema: Option<String>, access: Access) -> Result<Self> {
        let mut connection = snowflake::connect(endpoint)?;
        let session = connection.texts("SELECT CURRENT_DATABASE(), CURRENT_SCHEMA(), CURRENT_VERSION()", &[])?;
        let [database, default, version] = session.rows.concat().try_into().unwrap_or_default();
        let schema = schema.map_or(default, |schema| schema.to_ascii_uppercase());
        if database.is_empty() || schema.is_empty() {
            return Err(Error::settings("the database or schema in `url` does not exist, or the role may not use it")
                .hint("Correct `url`, or grant USAGE on both. To have a schema created, name it with `schema`."));
        }
        let described = HashMap::new();
        Ok(Self { connection, database, schema, version, access, has_staging: false, in_transaction: false, described })
    }

    fn run(&mut self, sql: &str) -> Result<()> {
        self.execute(sql, &[]).map(drop)
    }

    fn end(&mut self, statement: &str) -> Result<()> {
        if std::mem::take(&mut self.in_transaction) { self.run(statement) } else { Ok(()) }
    }

    /// Neither statement needs a running warehouse, as the information schema would.
    fn look_up(&mut self, name: &str) -> Result<Option<Relation>> {
        let pattern = literal(&name.replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
        let show = format!("SHOW OBJECTS LIKE {pattern} IN SCHEMA {}.{}", quoted(&self.database), quoted(&self.schema));
        let objects = unless_absent(self.connection.texts(&show, &[]))?;
        let found = objects.column("name").zip(objects.column("kind")).find(|(found, _)| *found == name);
        let Some(is_view) = found.map(|(_, kind)| kind.contains("VIEW")) else { return Ok(None) };
        let select = format!("SELECT * FROM {} LIMIT 0", self.qualified(name));
        let empty = self.connection.texts(&select, &[]);
        // A view may have lost its table.
        Ok(Some(Relation { is_view, columns: if is_view { unless_absent(empty)? } else { empty? }.columns }))
    }

    fn stage(&mut self, rows: &[Row]) -> Result<()> {
        let unwritable = "could not write a batch to the temporary folder";
        let file = tempfile::Builder::new().prefix("spoke_").rand_bytes(16).suffix(".json.gz").tempfile();
        let file = file.or_transient(unwritable)?;
        write_lines(file.as_file(), rows).or_transient(unwritable)?;
        let (path, name) = (file.path().display(), file.path().file_name().unwrap_or_default().display());
        self.run(&format!("PUT {} @%{STAGING} AUTO_COMPRESS = FALSE", literal(&format!("file://{path}"))))?;
        let copy = format!("COPY INTO {STAGING} FROM @%{STAGING}/{name} FILE_FORMAT = (TYPE = JSON) PURGE = TRUE");
        let copied = self.connection.texts(&copy, &[])?;
        // An upload that failed quietly would make a COPY of no files, which is no error.
        match copied.column("rows_loaded").filter_map(|count| count.parse::<usize>().ok()).sum::<usize>() {
            loaded if loaded == rows.len() => Ok(()),
            loaded => Err(Error::transient(format!("Snowflake loaded {loaded} of a batch's {} rows", rows.len()))),
        }
    }
}

/// A VARIANT may hold a long number as a float, so `_overflow` is kept as text.
fn stored_type(field: &Field) -> ColumnType {
    if field.name.eq_ignore_ascii_case(Own::Overflow.name()) { ColumnType::Text } else { field.ty }
}

/// Snowflake fails to compile a statement about something that does not exist.
fn unless_absent<T: Default>(result: Result<T>) -> Result<T> {
    result.or_else(|error| if error.is(ErrorKind::Failed) { Ok(T::default()) } else { Err(error) })
}

/// An object for each row, with every value as its exact text.
fn write_lines(file: impl Write, rows: &[Row]) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(64 << 10, GzEncoder::new(file, Compression::fast()));
    for row in rows {
        for (index, (at, value)) in row.iter().enumerate() {
            write!(out, "{}\"c{at}\":", if index == 0 { '{' } else { ',' })?;
            match value.as_str() {
                Some(text) => serde_json::to_writer(&mut out, text)?,
                None => write!(out, "\"{value}\"")?,
            }
        }
        out.write_all(b"}\n")?;
    }
    out.into_inner()?.finish().map(drop)
}

/// `$1` becomes `?`, outside quoted names.
fn with_question_marks(sql: &str) -> String {
    let outside = |part: &str| {
        let mut pieces = part.split('$');
        let first = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(first, |sql, piece| sql + "?" + piece.trim_start_matches(|c: char| c.is_ascii_digit()))
    };
    let parts = sql.split('"').enumerate().map(|(at, part)| if at % 2 == 0 { outside(part) } else { part.to_owned() });
    Vec::from_iter(parts).join("\"")
}

impl Session for Snowflake {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    fn probe(&mut self) -> Result<String> {
        Ok(format!("Snowflake {}", self.version))
    }

    fn begin(&mut self, lock: Lock) -> Result<()> {
        self.described.clear();
        if lock == Lock::Exclusive || self.access == Access::Read {
            return Ok(());
        }
        if !self.has_staging {
            self.run(&format!("USE SCHEMA {}", quoted(&self.schema)))?;
            self.run(&format!(
                "CREATE OR REPLACE TEMPORARY TABLE {STAGING} (R VARIANT) DATA_RETENTION_TIME_IN_DAYS = 0"
            ))?;
            self.has_staging = true;
        }
        self.in_transaction = true;
        self.run("BEGIN")
    }

    fn commit(&mut self) -> Result<()> {
        self.end("COMMIT")
    }

    fn rollback(&mut self) -> Result<()> {
        // It may have gone with its schema.
        self.has_staging = false;
        self.end("ROLLBACK")
    }

    fn describe(&mut self, name: &str) -> Result<Option<Relation>> {
        if !self.described.contains_key(name) {
            let relation = self.look_up(name)?;
            self.described.insert(name.to_owned(), relation);
        }
        Ok(self.described[name].clone())
    }

    fn put(&mut self, table: &Table, rows: &[Row], _: bool) -> Result<()> {
        let fields = table.used_by(rows);
        let typed = |field: &&Field| match (staged(field), stored_type(field)) {
            (name, ColumnType::Text) => format!("R:{name}::VARCHAR AS {name}"),
            (name, ColumnType::Json) => format!("PARSE_JSON(R:{name}::VARCHAR) AS {name}"),
            (name, ty) => format!("R:{name}::VARCHAR::{} AS {name}", self.type_name(ty)),
        };
        let source = format!("(SELECT {} FROM {STAGING})", list(&fields, typed));
        let merge = merge(table, &self.qualified(&table.name), &fields, &source);
        match self.stage(rows).and_then(|()| self.run(&merge)) {
            Err(error) if !error.is(ErrorKind::Refused) => Err(error),
            merged => self.run(&format!("DELETE FROM {STAGING}")).and(merged),
        }
    }
}

impl Sql for Snowflake {
    fn schema(&self) -> Option<&str> {
        Some(&self.schema)
    }

    fn type_name(&self, ty: ColumnType) -> &'static str {
        match ty {
            ColumnType::Text => "VARCHAR",
            ColumnType::Number => "NUMBER(38, 9)",
            ColumnType::Integer => "BIGINT",
            ColumnType::Bool => "BOOLEAN",
            ColumnType::Date => "DATE",
            ColumnType::Time => "TIMESTAMP_TZ",
            ColumnType::Json => "VARIANT",
        }
    }

    fn definition(&self, field: &Field) -> String {
        format!("{} {}", quoted(&field.name), self.type_name(stored_type(field)))
    }

    fn execute(&mut self, sql: &str, parameters: &[&str]) -> Result<u64> {
        self.described.clear();
        let marked = (!parameters.is_empty()).then(|| with_question_marks(sql));
        self.connection.execute(marked.as_deref().unwrap_or(sql), parameters)
    }

    fn query(&mut self, sql: &str, parameters: &[&str]) -> Result<Vec<Vec<String>>> {
        Ok(self.connection.texts(&with_question_marks(sql), parameters)?.rows)
    }

    fn replace_view(&mut self, view: &str, select: &str) -> Result<()> {
        self.run(&format!("CREATE OR REPLACE VIEW {view} COPY GRANTS AS {select}"))
    }

    fn create_index(&mut self, _: &Table, _: &Field) -> Result<()> {
        Ok(())
    }

    fn append_columns(&mut self, table: &str, definitions: &[String]) -> Result<()> {
        self.run(&format!("ALTER TABLE {table} ADD COLUMN {}", definitions.join(", ")))
    }

    /// Keys are not enforced, and two INSERTs can run at once. Two MERGEs take turns.
    fn insert_note(&mut self, notes: &str, name: &str, note: &str) -> Result<u64> {
        let merge = format!(
            "MERGE INTO {notes} AS kept USING (SELECT $1 AS name, $2 AS note) AS fresh ON kept.name = fresh.name \
             WHEN NOT MATCHED THEN INSERT (name, note) VALUES (fresh.name, fresh.note)"
        );
        self.execute(&merge, &[name, note])
    }

    fn read_rows(&mut self, _: &Endpoint, select: &str, sink: &mut dyn RowSink) -> Result<()> {
        self.connection.read(select, sink)
    }
}
