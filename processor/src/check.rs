//! Looking at queries without running the pipeline: for `spoke check` and `spoke query`.

use std::collections::{BTreeMap, BTreeSet};

use spoke_log::Log;
use spoke_proto::stored::from_bytes;
use spoke_proto::{Column, Result, Row, Schema, StreamKind};

use crate::engine::{inputs_of, position_of, try_once};
use crate::sql::{self, Mode, Sources, SqlError};
use crate::store::{Clocks, Definition, definitions, keys};
use crate::{QuerySettings, STAGE};

/// What a query that is in order will do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueryReport {
    /// Its output columns and key.
    pub layout: Schema,
    /// The streams that it reads directly, other queries included.
    pub inputs: BTreeSet<String>,
    pub mode: Mode,
    /// Whether it is also run again every `refresh`.
    pub reads_clock: bool,
    /// For each output column, the (stream, property) pairs that it depends on, through other queries too. Those that
    /// filter, join or group the rows count for every column.
    pub lineage: BTreeMap<String, Sources>,
}

/// Checks every enabled query against the layouts of the streams that are not queries.
pub fn check(
    queries: &BTreeMap<String, QuerySettings>,
    streams: &[Schema],
) -> BTreeMap<String, Result<QueryReport, SqlError>> {
    let sources = streams.iter().filter(|schema| schema.kind != StreamKind::Query).cloned();
    let report = |compiled: sql::Compiled| {
        let report = compiled.plan.map(|plan| {
            let with_rows = |(name, own): (&String, &Sources)| (name.clone(), own | &plan.lineage.rows);
            QueryReport {
                inputs: compiled.inputs,
                mode: plan.mode(),
                reads_clock: plan.reads_clock() && plan.mode() != Mode::Events,
                lineage: plan.lineage.columns.iter().map(with_rows).collect(),
                layout: plan.layout,
            }
        });
        (compiled.name, report)
    };
    sql::compile(queries, inputs_of(sources)).into_iter().map(report).collect()
}

/// A sentence for each column of a query's layout that its stream has under another name, because its type changed.
pub fn retyped_columns(published: &Schema, layout: &Schema) -> Vec<String> {
    let mut public = published.clone();
    public.evolve(layout);
    let tell = |column: &Column| {
        let now = &public.columns[position_of(&public, column)?];
        let first = public.columns.iter().find(|first| first.name == column.name && first.ty != column.ty)?;
        Some(format!(
            "\"{name}\" changed its type from {} to {}, so topics, targets and syncs have it as \"{}\". \
             There \"{name}\" holds only the values that fit the old type. To keep the name, cast it or rename the query",
            first.ty.name(),
            now.ty.name(),
            now.name,
            name = column.name,
        ))
    };
    layout.columns.iter().filter_map(tell).collect()
}

/// The streams, other than queries, that the enabled queries read. SQL that does not parse reads none.
///
/// `_all` and `_changes` are taken off, so `subscription_changes` comes back as `subscription`. Where such a stream
/// may be meant, use [`inputs_among`].
pub fn inputs(queries: &BTreeMap<String, QuerySettings>) -> BTreeSet<String> {
    inputs_among(queries, |_| false)
}

/// [`inputs`], leaving whole each name that `is_stream` knows.
pub fn inputs_among(queries: &BTreeMap<String, QuerySettings>, is_stream: impl Fn(&str) -> bool) -> BTreeSet<String> {
    let enabled = queries.values().filter(|query| query.enabled);
    let named =
        enabled.flat_map(|query| sql::streams_named(&query.sql, |name| queries.contains_key(name) || is_stream(name)));
    named.filter(|name| !queries.contains_key(name)).collect()
}

/// Every stream that the processor holds, as queries see it. Fences nobody.
pub fn stored_layouts(log: &dyn Log) -> Result<Vec<Schema>> {
    Ok(definitions(&*log.peek_state(STAGE)?)?.values().map(as_queries_see).collect())
}

/// A query has the columns of its present SQL. Any other stream keeps every column that it ever had.
fn as_queries_see(definition: &Definition) -> Schema {
    let layout = definition.layout.as_ref().filter(|layout| layout.kind == StreamKind::Query);
    layout.unwrap_or(&definition.entry.schema).clone()
}

/// Runs one SELECT on the current rows, fencing nobody, and returns its columns. A row's positions are theirs.
pub fn query(log: &dyn Log, sql: &str, mut visit: impl FnMut(&[Column], &Row) -> Result<()>) -> Result<Vec<Column>> {
    let state = log.peek_state(STAGE)?;
    let streams = definitions(&*state)?;
    let trial = sql::compile_trial(sql, &inputs_of(streams.values().map(as_queries_see))).map_err(|error| {
        let has_nothing = error.unknown_stream && streams.is_empty();
        let error = error.into_error(sql);
        if has_nothing { error.hint("Nothing has been loaded yet. Run `spoke run` first.") } else { error }
    })?;
    for relation in trial.reads.keys() {
        if streams.get(&relation.stream).is_some_and(|stream| !stream.entry.loaded) {
            tracing::warn!("{} has not finished loading, so rows may be missing", relation.stream);
        }
    }
    let clocks: Clocks = state.get(keys::CLOCKS)?.map(|bytes| from_bytes(&bytes)).transpose()?.unwrap_or_default();
    let schemas = streams.into_iter().map(|(name, definition)| (name, definition.entry.schema)).collect();
    try_once(&trial, state, &schemas, clocks.now_ms(), &mut |row| visit(&trial.columns, row))?;
    Ok(trial.columns)
}
