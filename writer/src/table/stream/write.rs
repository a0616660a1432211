//! Writing one batch of a stream, with its positions.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

use spoke_log::{Positions, StageContext, crash_point};
use spoke_proto::raw::Entry;
use spoke_proto::reject::{self, Reject};
use spoke_proto::schema::{SOURCE_ID, SOURCE_STREAM};
use spoke_proto::{Error, ErrorKind, Result, Row, StreamKind};

use super::{StreamTables, is_witnessed};
use crate::follow::Change;
use crate::table::books::{Claim, Notes, Progress, overtaken};
use crate::table::changes::{self, Folded, Origin};
use crate::table::names::stored_key;
use crate::table::plan::Table;
use crate::table::store::Store;

/// Rows after folding by key.
#[derive(Clone, Copy, Debug, Default)]
pub struct Written {
    pub accepted: u64,
    pub refused: u64,
}

impl StreamTables {
    /// The columns that these changes set, that have no place yet and could get one.
    pub fn lacking(&self, changes: &[Change]) -> BTreeSet<usize> {
        let rows = || changes.iter().filter_map(|change| change.event.as_ref()?.after.as_ref());
        let history = self.history.iter().filter(|_| self.claim.keeps_history);
        [&self.current].into_iter().chain(history).flat_map(|table| table.lacking(rows())).collect()
    }

    /// Call it under the shared lock. `to` is past the changes, which begin at [`Self::positions`].
    ///
    /// The error is `Fenced` if those positions no longer hold, as for a writer that wakes after its replacement has
    /// begun. Where there are no transactions the rows may be written even so, and their versions make that harmless.
    pub fn write(
        &mut self,
        store: &mut dyn Store,
        (ctx, source): (&StageContext, &str),
        changes: Vec<Change>,
        to: &Positions,
    ) -> Result<Written> {
        self.confirm(store, to)?;
        for change in &changes {
            let progress = self.progress_mut(change.partition.index)?;
            progress.as_of_ms = progress.as_of_ms.max(change.timestamp_ms);
            progress.landmark = Some((change.offset, change.timestamp_ms));
        }
        let mut rejects = Vec::new();
        if let Some(history) = &self.history {
            store.remove(history, &changes::erasures(history, &changes), self.claim.fill)?;
        }
        if let Some(history) = self.history.as_ref().filter(|_| self.claim.keeps_history) {
            let puts = changes::history(history, self.claim.fill, &changes);
            for (at, error) in put(store, history, &puts.rows, 0..puts.rows.len(), !self.is_refilling())? {
                let key = format!("{}@{}", puts.origins[at].key, puts.rows[at].version());
                rejects.push(self.reject(source, &key, (&puts.origins[at], &puts.rows[at]), &error));
            }
        }
        let folded = changes::fold(&self.current, self.claim.fill, changes);
        let Folded { puts, removals, likely_new } = &folded;
        store.remove(
            &self.current,
            &Vec::from_iter(removals.iter().map(|(_, removal)| removal.clone())),
            self.claim.fill,
        )?;
        let refused = put(store, &self.current, &puts.rows, 0..puts.rows.len(), *likely_new && !self.is_refilling())?;
        for (at, error) in &refused {
            let origin = &puts.origins[*at];
            self.progress_mut(origin.partition)?.refuse(&origin.key);
            rejects.push(self.reject(source, &origin.key, (origin, &puts.rows[*at]), error));
        }
        let written = Written {
            accepted: (puts.rows.len() + removals.len() - refused.len()) as u64,
            refused: rejects.len() as u64,
        };
        rejects.extend(self.record_accepted(source, &folded, &refused.iter().map(|(at, _)| *at).collect())?);
        // A refused reject would make another, without end.
        if self.claim.stream != reject::STREAM {
            crate::rejects::send(ctx, rejects)?;
        }
        crash_point("writer.after_rows_before_positions");
        for (partition, offset) in to {
            self.progress_mut(partition.index)?.offset = *offset;
        }
        self.save_progress(store)?;
        crash_point("writer.before_commit");
        Ok(written)
    }

    /// Checks that the tables are as this writer left them.
    fn confirm(&mut self, store: &mut dyn Store, to: &Positions) -> Result<()> {
        let (note, prefix) = (self.claim.note(), self.claim.progress_prefix());
        let mut is_current = Notes::read(store, &note)?.get::<Claim>(&note)?.as_ref() == Some(&self.claim);
        self.notes = Notes::read(store, &prefix)?;
        for (index, progress) in &self.progress {
            is_current &= self.notes.get::<Progress>(&format!("{prefix}{index}"))?.as_ref() == Some(progress);
        }
        // Before this batch makes new witnesses.
        let moving = to.keys().filter_map(|partition| self.progress.get(&partition.index));
        if is_current && is_witnessed(store, &self.current, moving)? { Ok(()) } else { Err(overtaken()) }
    }

    fn progress_mut(&mut self, partition: i32) -> Result<&mut Progress> {
        self.progress.get_mut(&partition).ok_or_else(overtaken)
    }

    /// Moves the witnesses on, and returns the entries that take these keys out of `rejects`.
    fn record_accepted(&mut self, source: &str, folded: &Folded, refused: &HashSet<usize>) -> Result<Vec<Entry>> {
        for (origin, removal) in &folded.removals {
            self.progress_mut(origin.partition)?.witness.take_if(|(key, _)| *key == removal.key);
        }
        let puts = folded.puts.origins.iter().zip(&folded.puts.rows).enumerate();
        let puts = puts.filter(|(at, _)| !refused.contains(at)).map(|(_, put)| put);
        let mut witnessed = BTreeSet::new();
        for (origin, row) in puts.clone().rev().filter(|(origin, _)| witnessed.insert(origin.partition)) {
            self.progress_mut(origin.partition)?.witness = Some((stored_key(&origin.key).into_owned(), row.version()));
        }
        let mut cleared = Vec::new();
        for origin in puts.map(|(origin, _)| origin).chain(folded.removals.iter().map(|(origin, _)| origin)) {
            if self.progress_mut(origin.partition)?.accept(&origin.key) {
                cleared.push(Reject::cleared(source, &self.reject_key(&origin.key)));
            }
        }
        Ok(cleared)
    }

    fn reject_key(&self, key: &str) -> String {
        format!("{}/{}", self.claim.stream, stored_key(key))
    }

    fn reject(&self, source: &str, key: &str, (origin, row): (&Origin, &Row), error: &Error) -> Entry {
        let text = |column| Some(row.text(self.codec.position(column)?)?.to_owned());
        let record = match self.codec.schema().kind {
            StreamKind::Object => Some((self.claim.stream.clone(), origin.key.clone())),
            _ => text(SOURCE_STREAM).zip(text(SOURCE_ID)),
        };
        let (source, key, code) = (source.to_owned(), self.reject_key(key), "refused".to_owned());
        Reject { source, key, code, reason: error.to_string(), record, ..Reject::default() }.into_entry()
    }
}

/// Writes `rows[range]`, halving it until it finds those that the target refuses.
fn put(
    store: &mut dyn Store,
    table: &Table,
    rows: &[Row],
    range: Range<usize>,
    likely_new: bool,
) -> Result<Vec<(usize, Error)>> {
    if range.is_empty() {
        return Ok(Vec::new());
    }
    match store.put(table, &rows[range.clone()], likely_new) {
        Ok(()) => Ok(Vec::new()),
        Err(error) if !error.is(ErrorKind::Refused) => Err(error),
        Err(error) if range.len() == 1 => Ok(vec![(range.start, error)]),
        Err(_) => {
            let middle = range.start.midpoint(range.end);
            let mut refused = put(store, table, rows, range.start..middle, false)?;
            refused.extend(put(store, table, rows, middle..range.end, false)?);
            Ok(refused)
        }
    }
}
