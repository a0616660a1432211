//! Decides whether a row that a target holds differently is drift, or a change on its way.

use spoke_proto::schema::{BIN_MS, object};
use spoke_proto::time::DAY_MS;
use spoke_proto::{Row, Schema, StreamKind, Value};
use spoke_writer::differing_columns;

/// After this long HubSpot may have emptied a record from the bin, and Spoke keeps it as archived.
const EXPIRED_MS: i64 = BIN_MS - DAY_MS;

/// One key in three places.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// In HubSpot. For a stream that is not read from there, in the log.
    pub truth: Option<Row>,
    pub logged: Option<Row>,
    pub held: Option<Row>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Difference {
    Missing,
    Extra,
    /// The positions of the columns.
    Changed(Vec<usize>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Same,
    InFlight,
    /// The log is right, so the target must be refilled.
    TargetDrift(Difference),
    /// The log is wrong too, so the record must be read again.
    SourceDrift(Difference),
}

pub struct Judge {
    pub schema: Schema,
    /// By position. The rest differ on every read.
    pub compared: Vec<bool>,
    /// The truth may lack rows that rightly exist: those of a partial listing, or events that have expired.
    pub partial: bool,
    /// By HubSpot's clock.
    pub now_ms: i64,
    /// No poll so far had to see a change made after this.
    pub unpolled_since_ms: i64,
}

fn time(row: &Row, column: usize) -> Option<i64> {
    if let Some(Value::Time(ms)) = row.get(column) { Some(*ms) } else { None }
}

impl Judge {
    pub fn difference(&self, truth: Option<&Row>, copy: Option<&Row>) -> Option<Difference> {
        match (truth, copy) {
            (None, None) => None,
            (Some(_), None) => Some(Difference::Missing),
            (None, Some(_)) => Some(Difference::Extra),
            (Some(truth), Some(copy)) => {
                let mut columns = differing_columns(truth, copy);
                columns.retain(|at| self.compared.get(*at) == Some(&true));
                (!columns.is_empty()).then_some(Difference::Changed(columns))
            }
        }
    }

    fn is_object(&self) -> bool {
        self.schema.kind == StreamKind::Object
    }

    /// Whether the log is right to differ from HubSpot as it does.
    fn is_excused(&self, truth: Option<&Row>, logged: Option<&Row>) -> bool {
        match (truth, logged) {
            (None, Some(_)) if self.partial => true,
            (None, Some(row)) if self.is_object() => {
                row.flag(object::MERGED)
                    || time(row, object::ARCHIVED_AT).is_some_and(|at| self.now_ms - at > EXPIRED_MS)
            }
            // Not every bin can be listed.
            (Some(row), None) => !self.schema.is_live(row),
            _ => false,
        }
    }

    /// `writer_behind` says that a running writer has yet to give this target some of the log.
    pub fn verdict(&self, Evidence { truth, logged, held }: &Evidence, writer_behind: bool) -> Verdict {
        let (mut truth, logged, held) = (truth.as_ref(), logged.as_ref(), held.as_ref());
        if self.is_excused(truth, logged) {
            truth = logged;
        }
        let Some(difference) = self.difference(truth, held) else { return Verdict::Same };
        if self.partial && difference == Difference::Extra && self.schema.append_only {
            return Verdict::Same;
        }
        if self.difference(truth, logged).is_none() {
            let is_older = held.map(Row::version) != logged.map(Row::version);
            return if writer_behind && is_older { Verdict::InFlight } else { Verdict::TargetDrift(difference) };
        }
        let changed =
            |row: Option<&Row>| row.and_then(|row| time(row, object::UPDATED_AT).max(time(row, object::ARCHIVED_AT)));
        if self.is_object() && changed(truth) > changed(logged).max(Some(self.unpolled_since_ms)) {
            return Verdict::InFlight;
        }
        Verdict::SourceDrift(difference)
    }
}

#[cfg(test)]
mod tests {
    use spoke_proto::{Column, ColumnType};

    use super::*;

    const NOW: i64 = 1000 * DAY_MS;
    const NAME: usize = object::FIRST_PROPERTY;

    fn deal(name: &str, age_ms: i64, version: i64) -> Option<Row> {
        Some(Row::from_iter([
            (0, Value::Integer(version)),
            (object::UPDATED_AT, Value::Time(NOW - age_ms)),
            (NAME, name.into()),
        ]))
    }

    fn flagged(flag: usize, days_ago: i64) -> Option<Row> {
        Some(Row::from_iter([(flag, Value::Bool(true)), (object::ARCHIVED_AT, Value::Time(NOW - days_ago * DAY_MS))]))
    }

    fn verdict([truth, logged, held]: [&Option<Row>; 3], writer_behind: bool) -> Verdict {
        let schema = Schema::object("deals", [Column::new("name", ColumnType::Text)]);
        let judge = Judge {
            compared: vec![true; schema.columns.len()],
            schema,
            partial: false,
            now_ms: NOW,
            unpolled_since_ms: NOW - 60_000,
        };
        judge.verdict(&Evidence { truth: truth.clone(), logged: logged.clone(), held: held.clone() }, writer_behind)
    }

    #[test]
    fn a_recent_edit_is_in_flight_and_an_old_one_was_missed() {
        let old = deal("a", 2 * DAY_MS, 1);
        assert_eq!(verdict([&deal("b", 5000, 0), &old, &old], false), Verdict::InFlight);
        let missed = Verdict::SourceDrift(Difference::Changed(vec![object::UPDATED_AT, NAME]));
        assert_eq!(verdict([&deal("b", DAY_MS, 0), &old, &old], false), missed);
    }

    #[test]
    fn tampering_is_drift_however_recent_the_record_and_busy_the_writer() {
        let (right, tampered) = (deal("a", 5000, 2), deal("x", 5000, 2));
        assert_eq!(verdict([&right, &right, &tampered], true), Verdict::TargetDrift(Difference::Changed(vec![NAME])));
        assert_eq!(verdict([&right, &right, &None], false), Verdict::TargetDrift(Difference::Missing));
        assert_eq!(verdict([&right, &right, &deal("x", 9000, 1)], true), Verdict::InFlight);
    }

    #[test]
    fn what_hubspot_no_longer_shows_stays_unless_it_was_erased() {
        for kept in [flagged(object::MERGED, 1), flagged(object::ARCHIVED, 100)] {
            assert_eq!(verdict([&None, &kept, &kept], false), Verdict::Same);
            assert_eq!(verdict([&None, &kept, &None], false), Verdict::TargetDrift(Difference::Missing));
        }
        let erased = flagged(object::ARCHIVED, 10);
        assert_eq!(verdict([&None, &erased, &erased], false), Verdict::SourceDrift(Difference::Extra));
    }
}
