//! The ClickHouse target: RowBinary inserts into ReplacingMergeTree tables, read through FINAL views.
//!
//! There are no transactions. A deleted key keeps a marker with its version, so a replay cannot bring it back.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::BufMut;
use spoke_proto::time::day_of;
use spoke_proto::{ColumnType, Result, Row, Value};
use spoke_warehouse::clickhouse::{Client, parameter, quoted};
use spoke_warehouse::{Endpoint, RowSink};
use tokio_util::sync::CancellationToken;

use super::plan::{Field, Role, Table, View, cells};
use super::sql::{list, view_filter};
use super::store::{Dialect, Lock, NOTES, Relation, Removal, Session, Store, Swap};

const DELETED: &str = "_deleted";

const DIALECT: Dialect = Dialect {
    max_columns: 3000,
    // A name becomes that of a file, with up to three bytes for each of its own.
    max_name_bytes: 200,
    reserved_columns: &[DELETED, "_row_exists", "_block_number", "_block_offset"],
    spell: str::to_owned,
    can_hold: |value| match value {
        Value::Date(days) => DAYS.contains(days),
        Value::Time(ms) => DAYS.contains(&day_of(*ms)),
        _ => true,
    },
    row_limit: None,
    merges_late: true,
    batch_bytes: 32 << 20,
    batch_rows: usize::MAX,
    batch_interval: Duration::from_secs(1),
    audit_interval: Duration::from_secs(60),
};

/// 1900 to 2299. Outside them `Date32`, and `DateTime64` on many servers, would clamp.
const DAYS: RangeInclusive<i32> = -25_567..=120_529;
/// Of keys in one request, which escaping makes up to four times as long. The server takes 128 KB.
const KEY_BYTES: usize = 24 << 10;

/// Keeps a batch's part in one file. By default it would have two for each of its hundreds of columns.
const PARTS: &str = "SETTINGS min_bytes_for_wide_part = 134217728";

/// A statement is done when it returns, a read sees every earlier write, and a repeated insert is not dropped.
const SETTINGS: &[(&str, &str)] = &[
    ("async_insert", "0"),
    ("insert_deduplicate", "0"),
    ("mutations_sync", "2"),
    ("select_sequential_consistency", "1"),
    ("wait_end_of_query", "1"),
    ("max_query_size", "4194304"),
];

pub struct ClickHouse {
    client: Client,
    database: String,
}

impl ClickHouse {
    pub fn open(endpoint: &Endpoint, schema: Option<String>) -> Result<Self> {
        let client = Client::new(endpoint, SETTINGS)?;
        let default = client.texts::<1>("SELECT currentDatabase()", &[])?.concat().concat();
        Ok(Self { client, database: schema.unwrap_or(default) })
    }

    fn qualified(&self, name: &str) -> String {
        format!("{}.{}", quoted(&self.database), quoted(name))
    }

    fn any(&self, from: &str, parameters: &[(&str, &str)]) -> Result<bool> {
        Ok(!self.client.texts::<1>(&format!("SELECT '' FROM {from} LIMIT 1"), parameters)?.is_empty())
    }

    /// Takes rows off the disk. That rewrites parts, so it first looks whether there are any.
    fn purge(&self, table: &Table, condition: &str, parameters: &[(&str, &str)]) -> Result<()> {
        let name = self.qualified(&table.name);
        if self.any(&format!("{name} WHERE {condition}"), parameters)? {
            self.client.execute(format!("ALTER TABLE {name} DELETE WHERE {condition}"), parameters)?;
        }
        Ok(())
    }

    /// The beginning of an insert, for its data to follow.
    fn insert(&self, table: &str, columns: &str) -> Vec<u8> {
        format!("INSERT INTO {} ({columns}) FORMAT RowBinary\n", self.qualified(table)).into()
    }
}

fn names<'a>(fields: impl IntoIterator<Item = &'a Field>) -> String {
    list(fields, |field| quoted(&field.name))
}

fn definition(field: &Field) -> String {
    let ty = match field.ty {
        ColumnType::Text | ColumnType::Json => "String",
        ColumnType::Number => "Decimal(38, 9)",
        ColumnType::Integer => "Int64",
        ColumnType::Bool => "Bool",
        ColumnType::Date => "Date32",
        ColumnType::Time => "DateTime64(3, 'UTC')",
    };
    let name = quoted(&field.name);
    if field.required { format!("{name} {ty}") } else { format!("{name} Nullable({ty})") }
}

fn put_text(out: &mut Vec<u8>, text: &str) {
    let mut length = text.len();
    while length >= 0x80 {
        out.put_u8(length as u8 | 0x80);
        length >>= 7;
    }
    out.put_u8(length as u8);
    out.put_slice(text.as_bytes());
}

fn put_value(out: &mut Vec<u8>, value: &Value) {
    match value {
        Value::Text(text) | Value::Json(text) => put_text(out, text),
        Value::Number(number) => out.put_i128_le(number.units()),
        Value::Integer(long) | Value::Time(long) => out.put_i64_le(*long),
        Value::Bool(flag) => out.put_u8(u8::from(*flag)),
        Value::Date(days) => out.put_i32_le(*days),
    }
}

impl Session for ClickHouse {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    /// A read-only user is refused the settings that go with it.
    fn probe(&mut self) -> Result<String> {
        Ok(format!("ClickHouse {}", self.client.texts::<1>("SELECT version()", &[])?.concat().concat()))
    }

    fn begin(&mut self, _: Lock) -> Result<()> {
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        Ok(())
    }

    fn rollback(&mut self) -> Result<()> {
        Ok(())
    }

    fn describe(&mut self, name: &str) -> Result<Option<Relation>> {
        let named = [("database", &*parameter(&self.database)), ("name", &*parameter(name))];
        let engine = "SELECT engine FROM system.tables WHERE database = {database:String} AND name = {name:String}";
        let Some([engine]) = self.client.texts(engine, &named)?.pop() else { return Ok(None) };
        let columns = "SELECT name FROM system.columns WHERE database = {database:String} AND table = {name:String} ORDER BY position";
        let mut columns = self.client.texts::<1>(columns, &named)?.concat();
        columns.retain(|column| column != DELETED);
        Ok(Some(Relation { is_view: engine == "View", columns }))
    }

    fn put(&mut self, table: &Table, rows: &[Row], _: bool) -> Result<()> {
        let fields = table.used_by(rows);
        let mut body = self.insert(&table.name, &names(fields.iter().copied()));
        for (field, value) in rows.iter().flat_map(|row| cells(&fields, row)) {
            if !field.required {
                body.put_u8(u8::from(value.is_none()));
            }
            value.inspect(|value| put_value(&mut body, value));
        }
        self.client.execute(body, &[])
    }
}

impl Store for ClickHouse {
    fn install(&mut self) -> Result<()> {
        // `IF NOT EXISTS` needs the right to create databases even where this one exists.
        if !self.any("system.databases WHERE name = {name:String}", &[("name", &parameter(&self.database))])? {
            self.client.execute(format!("CREATE DATABASE IF NOT EXISTS {}", quoted(&self.database)), &[])?;
        }
        let (notes, columns) = (self.qualified(NOTES), "name String, note String, at DateTime64(6) DEFAULT now64(6)");
        self.client.execute(
            format!("CREATE TABLE IF NOT EXISTS {notes} ({columns}) ENGINE = ReplacingMergeTree(at) ORDER BY name"),
            &[],
        )
    }

    fn notes(&mut self, prefix: &str) -> Result<BTreeMap<String, String>> {
        let sql =
            format!("SELECT name, note FROM {} FINAL WHERE startsWith(name, {{prefix:String}})", self.qualified(NOTES));
        Ok(self.client.texts::<2>(&sql, &[("prefix", &parameter(prefix))])?.into_iter().map(Into::into).collect())
    }

    /// Two writers can both pass the comparison. The later note stands, and the other writer finds out on its next
    /// batch; at worst some messages are replayed.
    fn swap_notes(&mut self, swaps: &[Swap]) -> Result<bool> {
        let stored = self.notes("")?;
        if swaps.iter().any(|swap| stored.get(&swap.name) != swap.old.as_ref()) {
            return Ok(false);
        }
        let mut body = self.insert(NOTES, "name, note");
        swaps.iter().flat_map(|swap| [&swap.name, &swap.new]).for_each(|text| put_text(&mut body, text));
        self.client.execute(body, &[]).map(|()| true)
    }

    fn create(&mut self, table: &Table) -> Result<()> {
        let (name, columns, key) =
            (self.qualified(&table.name), list(table.columns(), definition), names(table.primary_key()));
        let shape = match table.role {
            Role::Current => {
                format!("({columns}, {DELETED} UInt8 DEFAULT 0) ENGINE = ReplacingMergeTree(_version, {DELETED})")
            }
            Role::History => format!("({columns}) ENGINE = ReplacingMergeTree"),
        };
        self.client.execute(format!("CREATE TABLE IF NOT EXISTS {name} {shape} ORDER BY ({key}) {PARTS}"), &[])
    }

    fn add_columns(&mut self, table: &Table, fields: &[&Field]) -> Result<()> {
        let additions = list(fields, |field| format!("ADD COLUMN IF NOT EXISTS {}", definition(field)));
        self.client.execute(format!("ALTER TABLE {} {additions}", self.qualified(&table.name)), &[])
    }

    fn define_view(&mut self, table: &Table, view: &View) -> Result<()> {
        let (name, columns, filter) =
            (self.qualified(&view.name), names(table.shown()), view_filter(table, view, quoted));
        let select = format!("SELECT {columns} FROM {} FINAL{filter}", self.qualified(&table.name));
        self.client.execute(format!("CREATE OR REPLACE VIEW {name} AS {select}"), &[])
    }

    fn remove(&mut self, table: &Table, removals: &[Removal], fill: i64) -> Result<()> {
        let key = quoted(&table.key().name);
        if table.role == Role::Current && !removals.is_empty() {
            let mut body = self.insert(&table.name, &format!("{key}, _version, _fill, {DELETED}"));
            for removal in removals {
                put_text(&mut body, &removal.key);
                body.put_i64_le(removal.version);
                body.put_i64_le(fill);
                body.put_u8(1);
            }
            self.client.execute(body, &[])?;
        }
        // Only versions below the marker's, so that neither it nor a row that has come back since is touched.
        let keys = "{keys:Array(String)}";
        let condition =
            format!("{key} IN {keys} AND _version < arrayElement({{versions:Array(Int64)}}, indexOf({keys}, {key}))");
        let erased = Vec::from_iter(removals.iter().filter(|removal| removal.erased));
        let longest = erased.iter().map(|removal| removal.key.len()).max().unwrap_or(0);
        for erased in erased.chunks(KEY_BYTES / (longest + 8)) {
            let keys = format!("[{}]", list(erased, |removal| format!("'{}'", parameter(&removal.key))));
            let versions = format!("[{}]", list(erased, |removal| removal.version.to_string()));
            self.purge(table, &condition, &[("keys", &keys), ("versions", &versions)])?;
        }
        Ok(())
    }

    /// Markers count, since another writer may have deleted the row and not yet said so.
    fn version_of(&mut self, table: &Table, key: &str) -> Result<Option<i64>> {
        let (name, column) = (self.qualified(&table.name), quoted(&table.key().name));
        let sql = format!("SELECT toString(_version) FROM {name} WHERE {column} = {{key:String}}");
        let versions = self.client.texts::<1>(&sql, &[("key", &parameter(key))])?;
        Ok(versions.iter().filter_map(|[version]| version.parse().ok()).max())
    }

    fn sweep(&mut self, table: &Table, fill: i64) -> Result<bool> {
        let (name, key) = (self.qualified(&table.name), quoted(&table.key().name));
        // The old copy of a row that the refill wrote again does not count.
        let any = self.any(&format!("{name} GROUP BY {key} HAVING argMax(_fill, (_version, _fill)) < {fill}"), &[])?;
        self.purge(table, &format!("_fill < {fill}"), &[]).map(|()| any)
    }

    /// A mutation that reads another table can stick, and hold up all later ones, so the keys are fetched first.
    fn sweep_history(&mut self, history: &Table, current: &Table) -> Result<()> {
        let (key, current) = (quoted(&current.key().name), self.qualified(&current.name));
        // Another writer may have written a new key's history and not yet its row. That has the current `_fill`.
        let orphans = format!(
            "SELECT {key} FROM {} WHERE {key} NOT IN (SELECT {key} FROM {current} FINAL)
            GROUP BY {key} HAVING max(_fill) != (SELECT max(_fill) FROM {current}) LIMIT 10000",
            self.qualified(&history.name)
        );
        while let keys @ [_, ..] = &*self.client.texts::<1>(&orphans, &[])? {
            let removal = |[key]: &[String; 1]| Removal { key: key.clone(), version: i64::MAX, erased: true };
            self.remove(history, &Vec::from_iter(keys.iter().map(removal)), 0)?;
        }
        Ok(())
    }

    fn read(&mut self, endpoint: &Endpoint, table: &Table, sink: &mut dyn RowSink) -> Result<()> {
        let select = format!("SELECT {} FROM {} FINAL", names(table.fields()), self.qualified(&table.name));
        spoke_warehouse::read(endpoint, &select, &CancellationToken::new(), sink)
    }
}
