//! How an object's records become rows, given its property definitions and its settings. No I/O.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use spoke_hubspot::{Client, ObjectType, Purpose, Record, Sensitivity};
use spoke_proto::names::matches_any;
use spoke_proto::schema::object;
use spoke_proto::{Column, ColumnType, Error, ErrorKind, Result, Row, Schema, Value, time};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::Sensitive;
use crate::mask::{Mask, Treatment, check_names};
use crate::select::ChosenObject;
use crate::state::held::{Held, Standing};
use crate::state::records::Snapshot;

const MERGED_IDS: &str = "hs_merged_object_ids";
const MOST_PROPERTIES: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Definition {
    pub name: String,
    pub ty: ColumnType,
    /// It may differ on every read, so it stays out of the hash.
    pub read_time: bool,
}

/// The properties that HubSpot has for an object, sorted by name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Definitions {
    pub properties: Vec<Definition>,
    /// The property that holds the time of creation.
    pub created: Option<String>,
}

impl Definitions {
    pub async fn fetch(client: &Client, object: &ChosenObject) -> Result<Self> {
        let levels = [
            (Sensitive::None, Sensitivity::Ordinary),
            (Sensitive::Sensitive, Sensitivity::Sensitive),
            (Sensitive::HighlySensitive, Sensitivity::HighlySensitive),
        ];
        let mut listed = Vec::new();
        for (_, level) in levels.into_iter().filter(|(setting, _)| *setting <= object.settings.sensitive) {
            listed.extend(client.properties(Purpose::Metadata, &object.kind, level).await?);
        }
        listed.retain(|property| !property.archived && !property.name.starts_with('_'));
        listed.sort_by(|a, b| a.name.cmp(&b.name));
        listed.dedup_by(|a, b| a.name == b.name);
        let created = object.kind.created_among(&listed).map(str::to_owned);
        let properties = listed.into_iter().map(|property| Definition {
            ty: property.column_type(),
            read_time: property.computed_at_read_time(),
            name: property.name,
        });
        Ok(Self { properties: properties.collect(), created })
    }

    /// Whether it has each of the other's properties, unchanged.
    pub fn includes(&self, other: &Self) -> bool {
        let mut mine = self.properties.iter();
        other.properties.iter().all(|theirs| mine.any(|property| property == theirs))
    }

    /// Refuses settings that name a property which the object lacks.
    pub fn check(&self, object: &ChosenObject) -> Result<()> {
        let names: Vec<_> = self.properties.iter().map(|property| property.name.as_str()).collect();
        let settings = &object.settings;
        let patterns = settings.properties.iter().chain(&settings.exclude_properties).chain(&settings.history);
        check_names(patterns, object.name(), &names)?;
        object.mask.check(object.name(), &names)
    }
}

struct Field {
    column: usize,
    ty: ColumnType,
    hashed: bool,
    /// Stands for the column's name and type in the row's hash. `None` keeps the column out of it.
    seed: Option<u64>,
}

pub struct Shape {
    pub layout: Arc<Schema>,
    /// The properties to ask for: the columns, and those that the reader itself needs.
    pub names: Vec<String>,
    pub created: Option<String>,
    /// The properties whose history is read. Masked ones have none.
    pub history: Vec<String>,
    pub fingerprint: Fingerprint,
    pub mask: Mask,
    fields: HashMap<String, Field>,
}

/// Tells whether rows read under one shape may differ under another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    /// Of the columns that count towards a row's hash.
    pub compared: u64,
    /// Of the others.
    pub read_time: u64,
}

impl Shape {
    pub fn new(object: &ChosenObject, definitions: &Definitions) -> Self {
        let ChosenObject { kind, settings, mask, .. } = object;
        let (mut columns, mut fields, mut fingerprint) = (Vec::new(), HashMap::new(), Fingerprint::default());
        let (mut names, mut history) = (Vec::new(), Vec::new());
        for Definition { name, ty, read_time } in &definitions.properties {
            let treatment = mask.treatment(name);
            let chosen = matches_any(&settings.properties, name) && !matches_any(&settings.exclude_properties, name);
            let is_column = chosen && treatment != Treatment::Drop;
            if is_column || is_needed(name, kind, definitions) {
                names.push(name.clone());
            }
            if is_column && treatment == Treatment::Keep && !read_time && matches_any(&settings.history, name) {
                history.push(name.clone());
            }
            if is_column {
                let hashed = treatment == Treatment::Hash;
                let ty = if hashed { ColumnType::Text } else { *ty };
                let key = if hashed { mask.digest("") } else { String::new() };
                let seed = xxh3_64(format!("{name} {} {key}", ty.name()).as_bytes());
                *(if *read_time { &mut fingerprint.read_time } else { &mut fingerprint.compared }) ^= seed;
                let column = object::FIRST_PROPERTY + columns.len();
                fields.insert(name.clone(), Field { column, ty, hashed, seed: (!read_time).then_some(seed) });
                columns.push(Column::new(name, ty));
            }
        }
        let layout = Arc::new(Schema::object(object.name(), columns));
        Self { layout, names, created: definitions.created.clone(), history, fingerprint, fields, mask: mask.clone() }
    }

    pub fn check_size(&self) -> Result<()> {
        let (stream, count) = (&self.layout.stream, self.fields.len());
        if count <= MOST_PROPERTIES {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::Refused,
            format!("{stream} has {count} properties, and the limit is {MOST_PROPERTIES}"),
        )
        .hint(format!("Leave some out with `exclude_properties` under [reader.streams.{stream}].")))
    }

    /// The positions of the columns that may differ on every read.
    pub fn read_time_columns(&self) -> Vec<usize> {
        self.fields.values().filter(|field| field.seed.is_none()).map(|field| field.column).collect()
    }

    pub fn snapshot(&self, record: &Record) -> Snapshot {
        let mut values = Vec::with_capacity(record.properties.len() + object::FIRST_PROPERTY);
        values.push((object::ID, Value::Text(record.id.to_string())));
        values.extend(record.created_ms.map(|ms| (object::CREATED_AT, Value::Time(ms))));
        values.extend(record.updated_ms.map(|ms| (object::UPDATED_AT, Value::Time(ms))));
        values.push((object::ARCHIVED, Value::Bool(record.archived)));
        let archived_ms = record.archived_ms.filter(|_| record.archived);
        values.extend(archived_ms.map(|ms| (object::ARCHIVED_AT, Value::Time(ms))));

        // A sum, so that neither the order of the properties nor the position of their columns matters.
        let mut hash = record.created_ms.unwrap_or_default() as u64;
        let (mut unparsed, mut losers, mut created_ms) = (Vec::new(), Vec::new(), 0);
        for (name, text) in &record.properties {
            if name == MERGED_IDS {
                losers.extend(text.split(';').filter_map(|id| id.trim().parse::<u64>().ok()));
            } else if self.created.as_deref() == Some(name) {
                created_ms = time::parse_time(text).unwrap_or_default();
            }
            let Some(field) = self.fields.get(&**name) else { continue };
            let value =
                if field.hashed { Some(Value::Text(self.mask.digest(text))) } else { Value::parse(field.ty, text) };
            if let Some(seed) = field.seed {
                hash = hash.wrapping_add(hash_of(value.as_ref(), text, seed));
            }
            match value {
                Some(value) => values.push((field.column, value)),
                None => unparsed.push((name.to_string(), text.to_string())),
            }
        }
        let mut row = Row::from_iter(values);
        row.keep_unparsed(unparsed);
        let standing = match record.archived {
            true => Standing::Archived { at_ms: archived_ms.unwrap_or_default() },
            false => Standing::Live,
        };
        let modified_ms = record.updated_ms.unwrap_or_default();
        Snapshot { id: record.id, held: Held { hash, modified_ms, created_ms, ..Held::gone(standing) }, row, losers }
    }
}

fn is_needed(name: &str, kind: &ObjectType, definitions: &Definitions) -> bool {
    name == MERGED_IDS || name == kind.modified_property || definitions.created.as_deref() == Some(name)
}

/// Goes by the typed value, since HubSpot may spell the same one in two ways.
fn hash_of(value: Option<&Value>, unparsed: &str, seed: u64) -> u64 {
    let number = match value {
        None => return xxh3_64_with_seed(unparsed.as_bytes(), !seed),
        Some(Value::Text(text) | Value::Json(text)) => return xxh3_64_with_seed(text.as_bytes(), seed),
        Some(Value::Number(number)) => number.units(),
        Some(Value::Integer(whole) | Value::Time(whole)) => (*whole).into(),
        Some(Value::Date(days)) => (*days).into(),
        Some(Value::Bool(flag)) => (*flag).into(),
    };
    xxh3_64_with_seed(&number.to_le_bytes(), seed)
}
