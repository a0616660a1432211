//! The conformance suite, which every table target passes, and what is particular to each.
//!
//! A target joins by implementing [`Warehouse`] and calling [`conformance!`] in a module of its own.

/// One test for each case of the suite.
macro_rules! conformance {
    ($warehouse:ty) => {
        conformance!($warehouse, rows: follows_a_record_through_its_life, keeps_every_type_exactly,
            widens_for_new_and_retyped_properties, holds_two_thousand_properties, keeps_values_that_it_cannot_hold,
            keeps_awkward_names_apart, follows_null_composite_and_changing_keys, keeps_history_until_erasure,
            takes_only_its_streams_under_its_prefix, looks_without_touching, passes_over_a_foreign_message);
        conformance!($warehouse, recovery: survives_a_kill_around_each_commit, outlasts_a_restart,
            refills_a_dropped_or_emptied_table, catches_up_from_an_old_backup, refills_when_past_the_tombstones,
            repairs_on_command, sweeps_only_once_a_lost_topic_is_whole, stops_on_another_log_until_told, leaves_the_tables_of_others_alone,
            takes_its_tables_back_when_told, refuses_newer_bookkeeping, two_writers_that_overlap_agree);
    };
    ($warehouse:ty, $module:ident: $($case:ident),*) => {
        $(#[test]
        fn $case() {
            <$warehouse as crate::tables::Warehouse>::around(crate::tables::$module::$case::<$warehouse>);
        })*
    };
}

mod clickhouse;
#[cfg(feature = "delta")]
mod delta;
mod duckdb;
mod pipeline;
mod postgres;
mod recovery;
mod rows;
mod snowflake;
mod sqlite;

use spoke_proto::{Column, Result, Row, Schema};
use spoke_warehouse::RowSink;
use spoke_writer::TargetSettings;
use tokio_util::sync::CancellationToken;

/// A place for tables, and that system's own client.
pub trait Warehouse: Sized {
    /// Runs the whole of a test, wherever it must run.
    fn around(test: impl FnOnce()) {
        test();
    }

    /// An empty one.
    fn new() -> Self;

    /// An empty one that no other test shares, for [`Self::interrupt`].
    fn alone() -> Self {
        Self::new()
    }

    /// Makes it unreachable for as long as `meanwhile` takes, as abruptly as it can.
    fn interrupt(&mut self, meanwhile: impl FnOnce());

    fn settings(&self) -> TargetSettings;

    /// The same, in another process that knows only their URL.
    fn settings_for(url: &str) -> TargetSettings {
        TargetSettings::new(url)
    }

    /// Runs one statement. Rows come as lines, with tabs between the columns and nothing for null.
    fn sql(&self, sql: &str) -> String;

    /// The table behind a name that users query.
    fn table(name: &str) -> String {
        name.to_owned()
    }

    fn update(&self, table: &str, assignment: &str, condition: &str) {
        self.sql(&format!("UPDATE {table} SET {assignment} WHERE {condition}"));
    }

    /// Every value of a query's result, in order.
    fn values(&self, sql: &str) -> Vec<String> {
        self.sql(sql).lines().flat_map(|line| line.split('\t')).map(str::to_owned).collect()
    }

    fn number(&self, sql: &str) -> f64 {
        self.sql(sql).trim().parse().unwrap()
    }
}

/// For a target that would otherwise collect changes for long.
fn eager(url: &str) -> TargetSettings {
    TargetSettings { batch_interval: Some("10ms".parse().unwrap()), ..TargetSettings::new(url) }
}

/// A query's result, with each value as text.
#[derive(Debug, Default)]
struct Read {
    columns: Vec<Column>,
    rows: Vec<Vec<String>>,
}

impl RowSink for Read {
    fn columns(&mut self, columns: &[Column]) -> Result<()> {
        self.columns = columns.to_vec();
        Ok(())
    }

    fn row(&mut self, row: Row) -> Result<()> {
        let text = |(at, column): (usize, &Column)| {
            let unparsed = || row.unparsed().get(&column.name).map(|text| format!("unparsed {text}"));
            row.get(Schema::FIRST_COLUMN + at).map(ToString::to_string).or_else(unparsed).unwrap_or_default()
        };
        self.rows.push(self.columns.iter().enumerate().map(text).collect());
        Ok(())
    }
}

/// What a model with the target's connection would read.
fn model(settings: &TargetSettings, sql: &str) -> Result<Read> {
    let (endpoint, mut read) = (settings.connection.endpoint("".as_ref())?, Read::default());
    spoke_warehouse::read(&endpoint, sql, &CancellationToken::new(), &mut read)?;
    assert_eq!(spoke_warehouse::describe(&endpoint, sql)?, read.columns);
    Ok(read)
}
