//! Records as JSON, written straight into a buffer.

use serde_json::{Map, Value, json};

use crate::clock;
use crate::crm::invent::Fill;
use crate::crm::table::{Row, Slot, Table};
use crate::crm::{Crm, Object};

const NULL: &str = "null,";

/// A property's place in [`Layout::nulls`]: its quoted name and colon run from `start` to `value`.
#[derive(Clone, Copy)]
struct Column {
    slot: Slot,
    start: usize,
    value: usize,
    /// Whether a seeded value can be written without escaping.
    plain: bool,
}

/// The properties of one request. Most values are null, so those are written once here and copied in runs.
pub(crate) struct Layout<'a> {
    crm: &'a Crm,
    table: &'a Table,
    nulls: String,
    columns: Vec<Column>,
    /// The columns that an unchanged record has values for.
    seeded: Vec<Column>,
    pub history: Vec<Slot>,
    /// Search does not know that a hit has been archived since it was indexed.
    pub all_live: bool,
}

impl<'a> Layout<'a> {
    /// With no slots, the object's default properties. The id and the two times are always included.
    pub fn new(crm: &'a Crm, object: Object, mut slots: Vec<Slot>) -> Self {
        let table = &crm.tables[object];
        let kind = &table.kind;
        let defaults = if slots.is_empty() { kind.default_properties() } else { &[] };
        let always = ["hs_object_id", kind.created_property(), kind.modified_property()];
        slots.extend(always.iter().chain(defaults).filter_map(|name| table.slot(name)));
        slots.sort_unstable_by_key(|&slot| table.properties[slot].name.as_str());
        slots.dedup();

        let (mut nulls, mut columns, mut seeded) = (String::new(), Vec::new(), Vec::new());
        for slot in slots {
            let (property, start) = (&table.properties[slot], nulls.len());
            nulls.extend(["\"", &property.name, "\":", NULL]);
            let plain = !matches!(property.fill, Fill::Given(_));
            let column = Column { slot, start, value: nulls.len() - NULL.len(), plain };
            columns.push(column);
            if !matches!(property.fill, Fill::Unset) {
                seeded.push(column);
            }
        }
        Self { crm, table, nulls, columns, seeded, history: Vec::new(), all_live: false }
    }

    /// Writes records joined with commas. `extra` may add members to each, starting with a comma.
    pub fn write_all(&self, out: &mut String, rows: &[Row<'a>], mut extra: impl FnMut(&mut String, &Row<'a>)) {
        out.reserve(rows.len() * (self.nulls.len() + 24 * self.seeded.len() + 160));
        for (n, row) in rows.iter().enumerate() {
            out.push_str(if n == 0 { "{\"id\":\"" } else { ",{\"id\":\"" });
            out.push_str(itoa::Buffer::new().format(row.id));
            out.push_str("\",\"properties\":{");
            let (created, modified) = (clock::iso(row.created), clock::iso(row.modified));
            self.write_properties(out, row, &created, &modified);
            out.extend(["},\"createdAt\":\"", &created, "\",\"updatedAt\":\"", &modified]);
            match row.stored.and_then(|stored| stored.archived_at).filter(|_| !self.all_live) {
                Some(at) => out.extend(["\",\"archived\":true,\"archivedAt\":\"", &clock::iso(at), "\""]),
                None => out.push_str("\",\"archived\":false"),
            }
            if !self.history.is_empty() {
                out.extend([",\"propertiesWithHistory\":", &self.history_of(row).to_string()]);
            }
            extra(out, row);
            out.push('}');
        }
    }

    pub fn render(&self, rows: &[Row<'a>]) -> String {
        let mut out = String::new();
        self.write_all(&mut out, rows, |_, _| {});
        out
    }

    fn write_properties(&self, out: &mut String, row: &Row<'a>, created: &str, modified: &str) {
        let (omit_unset, cleared_is_null) =
            (self.crm.switches.omit_unset_properties, self.crm.switches.cleared_is_null);
        let mut copied = 0;
        for column in if row.stored.is_some() { &self.columns } else { &self.seeded } {
            let value = match self.table.properties[column.slot].fill {
                Fill::Created => created.into(),
                Fill::Modified => modified.into(),
                Fill::Age => (self.crm.now - row.created).to_string().into(),
                _ => match self.table.value_as_of(row, column.slot, u64::MAX) {
                    Some(value) if !(cleared_is_null && value.is_empty()) => value,
                    _ => continue,
                },
            };
            out.push_str(&self.nulls[if omit_unset { column.start } else { copied }..column.value]);
            copied = column.value + NULL.len();
            if column.plain && row.stored.is_none() {
                out.push('"');
                out.push_str(&value);
                out.push_str("\",");
            } else {
                out.push_str(&Value::String(value.into_owned()).to_string());
                out.push(',');
            }
        }
        if !omit_unset {
            out.push_str(&self.nulls[copied..]);
        }
        if out.ends_with(',') {
            out.pop();
        }
    }

    /// Newest first. A seeded value dates from the record's creation.
    fn history_of(&self, row: &Row<'a>) -> Value {
        let entry = |value: &str, at, source| json!({ "value": value, "timestamp": clock::iso(at), "sourceType": source, "sourceId": "simulator" });
        let of_property = |&slot: &Slot| {
            let revisions = row.stored.and_then(|stored| stored.values.get(&slot)).into_iter().flatten().rev();
            let mut entries: Vec<_> = revisions.map(|change| entry(&change.value, change.at, change.source)).collect();
            entries.extend(self.table.value_as_of(row, slot, 0).map(|value| entry(&value, row.created, "IMPORT")));
            (self.table.properties[slot].name.clone(), entries.into())
        };
        self.history.iter().map(of_property).collect::<Map<_, _>>().into()
    }
}
