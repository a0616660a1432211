//! What the processor knows of one stream.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use spoke_log::{State, prefix_end};
use spoke_proto::catalog::CatalogEntry;
use spoke_proto::codec::Codec;
use spoke_proto::schema::{Projection, SOURCE_ID, SOURCE_STREAM};
use spoke_proto::stored::from_bytes;
use spoke_proto::time::{TIME_RANGE, midnight_of};
use spoke_proto::{Decimal, Op, Result, Row, Schema, Topics, Value};

use super::keys;

/// The part that is large and seldom changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub entry: CatalogEntry,
    /// The columns of the producer's rows. `None` after a gap in the raw topic, which may have held a newer one.
    pub layout: Option<Schema>,
    /// When the stream was first declared.
    pub since_ms: i64,
    /// For a query, the fingerprint of the SQL whose whole result the stream holds.
    pub built_by: Option<u64>,
}

/// The part that changes with most commits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub rows: u64,
    /// While every row is being sent again, the value of the `seen` marks.
    pub reload: Option<i64>,
    /// The next key to look at, while rows that did not come again are removed.
    pub sweep_from: Option<String>,
    /// The next key to send, while a lost topic is refilled.
    pub refill_from: Option<String>,
}

pub struct Stream {
    pub(super) topic: Arc<str>,
    pub(super) definition: Definition,
    pub(super) codec: Codec,
    pub(super) projection: Option<Projection>,
    pub progress: Progress,
    pub(super) saved_progress: Progress,
    pub(super) definition_changed: bool,
    /// This process has registered the current schema. Doing it once a run heals a registry that was emptied.
    pub(super) registered: bool,
    /// Events in the commit in hand, in the order of [`Op::ALL`].
    pub(super) events: [u64; Op::ALL.len()],
    /// A query reads it, so its changes are kept for the engine.
    pub(super) watched: bool,
    source_columns: Option<(usize, usize)>,
}

impl Stream {
    pub(super) fn new(topics: &Topics, mut definition: Definition, progress: Progress) -> Self {
        let projection = definition.layout.as_ref().map(|layout| definition.entry.schema.evolve(layout));
        if let Some(layout) = &definition.layout {
            definition.entry.absent = definition.entry.schema.absent_from(layout);
        }
        let schema = &definition.entry.schema;
        Self {
            topic: topics.public(schema).name.into(),
            source_columns: schema.position(SOURCE_STREAM).zip(schema.position(SOURCE_ID)),
            codec: Codec::new(topics.pipeline(), definition.entry.clone()),
            definition,
            projection,
            saved_progress: progress.clone(),
            progress,
            definition_changed: false,
            registered: false,
            events: Default::default(),
            watched: false,
        }
    }

    /// Folds a new layout in.
    pub(super) fn lay_out(&mut self, topics: &Topics, layout: Schema) {
        let definition = Definition { layout: Some(layout), ..self.definition.clone() };
        *self = Self {
            saved_progress: self.saved_progress.clone(),
            definition_changed: true,
            events: self.events,
            watched: self.watched,
            ..Self::new(topics, definition, self.progress.clone())
        };
    }

    pub fn definition(&self) -> &Definition {
        &self.definition
    }

    pub fn schema(&self) -> &Schema {
        &self.definition.entry.schema
    }

    pub fn name(&self) -> &str {
        &self.schema().stream
    }

    pub fn is_loaded(&self) -> bool {
        self.definition.entry.loaded
    }

    /// A producer's row at the public schema's positions. `None` if it does not fit the layout.
    pub fn project(&self, row: Row) -> Option<Row> {
        let (layout, projection) = self.definition.layout.as_ref().zip(self.projection.as_ref())?;
        (layout.fits(&row) && row.iter().all(|(_, value)| is_in_range(value))).then(|| projection.apply(row))
    }

    /// The object and id of the record that a row was made from.
    pub fn source_of<'a>(&self, row: &'a Row) -> Option<(&'a str, &'a str)> {
        let (stream, id) = self.source_columns?;
        row.text(stream).zip(row.text(id))
    }
}

/// A damaged value may still have the right type, and no consumer could read an event that held it.
fn is_in_range(value: &Value) -> bool {
    match value {
        Value::Time(ms) => TIME_RANGE.contains(ms),
        Value::Date(days) => TIME_RANGE.contains(&midnight_of(*days)),
        Value::Number(number) => Decimal::from_units(number.units()).is_some(),
        Value::Json(text) => serde_json::from_str::<IgnoredAny>(text).is_ok(),
        Value::Text(_) | Value::Integer(_) | Value::Bool(_) => true,
    }
}

/// Every stream in a stage's state.
pub fn definitions(state: &dyn State) -> Result<BTreeMap<String, Definition>> {
    let mut found = BTreeMap::new();
    state.scan(keys::DEFINITIONS, &prefix_end(keys::DEFINITIONS), &mut |_, value| {
        let definition: Definition = from_bytes(value)?;
        found.insert(definition.entry.schema.stream.clone(), definition);
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(found)
}

/// Visits a stream's rows in the order of their keys, starting at `from`.
pub fn scan_rows(
    state: &dyn State,
    stream: &str,
    from: &str,
    mut visit: impl FnMut(&str, Row) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let prefix = keys::row(stream, "");
    state.scan(&keys::row(stream, from), &prefix_end(&prefix), &mut |key, value| {
        visit(&String::from_utf8_lossy(&key[prefix.len()..]), from_bytes(value)?)
    })
}
