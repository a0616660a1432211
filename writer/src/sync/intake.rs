//! Folds a stream's changes into the ledger, so that each row waits there once, with its latest values.

use spoke_proto::codec::Codec;
use spoke_proto::schema::object;
use spoke_proto::{Reason, Result, Row, StreamKind, Value};

use super::columns::Columns;
use super::destination::{Destination, Events, Target};
use super::ledger::{Claim, Entry, Ledger, Queue, Table};
use super::mapping::{Cells, Field};
use super::settings::{Backfill, SyncSettings, Write};
use super::value::instant_ms;
use crate::follow::Change;

pub struct Intake<'a> {
    pub settings: &'a SyncSettings,
    pub to: &'a Destination,
    pub ledger: &'a mut Ledger,
    /// The queues that have gained a row.
    pub touched: Vec<Queue>,
}

impl Intake<'_> {
    pub fn take(&mut self, codec: &Codec, changes: &[Change]) -> Result<()> {
        let (schema, to) = (codec.schema(), self.to);
        let columns = Columns::new(&self.settings.columns(), schema, &codec.entry().absent)?;
        for change in changes {
            let row = change.event.as_ref().and_then(|event| event.after.as_ref()).filter(|row| schema.is_live(row));
            match (&to.target, row.map(|row| columns.cells(row))) {
                (Target::Events(events), Some(cells)) => self.event_arrived(events, codec, change, cells)?,
                (Target::Events(_), None) => self.event_left(change)?,
                (_, Some(cells)) if schema.append_only => self.fold(change, cells)?,
                (_, Some(cells)) => {
                    let entry = self.ledger.book().entry(&change.key)?.unwrap_or_default();
                    self.row_arrived(&change.key, entry, cells, false)?;
                }
                // Only an erasure removes such a row. HubSpot is not told, but the ledger must not keep its values.
                (_, None) if schema.append_only => {
                    if let Some(key) = self.ledger.book().get::<String>(Table::Origins, &change.key)?
                        && let Some(entry) = self.ledger.book().entry(&key)?
                    {
                        self.drop_row(&key, entry)?;
                    }
                }
                (_, None) => {
                    if let Some(entry) = self.ledger.book().entry(&change.key)? {
                        self.row_left(&change.key, entry)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// The first match property for which the row has a value, and that value.
    fn match_value(&self, cells: &Cells) -> Option<(&str, String)> {
        self.to.mapping.keys.iter().find_map(|key| {
            let value = key.format.canonical(&key.cell(cells)?.to_string());
            (!value.is_empty()).then_some((key.property.as_str(), value))
        })
    }

    fn enqueue(&mut self, queue: Queue, key: &str) -> Result<()> {
        if !self.touched.contains(&queue) {
            self.touched.push(queue);
        }
        self.ledger.enqueue(queue, key)
    }

    /// An append-only stream tells of many things that happened to one record. They share an entry, which holds the
    /// latest.
    fn fold(&mut self, change: &Change, cells: Cells) -> Result<()> {
        let key = self.match_value(&cells).map_or_else(|| change.key.clone(), |(key, value)| Claim::text(key, &value));
        let mut entry = self.ledger.book().entry(&key)?.unwrap_or_default();
        if change.version < entry.stamp {
            return Ok(());
        }
        if let Some(former) = entry.origin.replace(change.key.clone()) {
            self.ledger.delete(Table::Origins, former);
        }
        self.ledger.put(Table::Origins, &change.key, &key);
        entry.stamp = change.version;
        self.row_arrived(&key, entry, cells, true)
    }

    fn row_arrived(&mut self, key: &str, mut entry: Entry, cells: Cells, edited: bool) -> Result<()> {
        let claim = self.match_value(&cells).map(|(key, value)| Claim::on_value(key, &value));
        let reading = self.ledger.progress.reading;
        if entry.left || entry.cells != cells || entry.claim != claim {
            self.enqueue(Queue::Changes, key)?;
        } else if entry.reading == reading && !edited {
            return Ok(());
        }
        (entry.cells, entry.claim, entry.left, entry.reading) = (cells, claim, false, reading);
        self.ledger.save(key, &mut entry)
    }

    fn row_left(&mut self, key: &str, mut entry: Entry) -> Result<()> {
        if entry.left {
            return Ok(());
        }
        if entry.record.is_none() && entry.former_members.is_empty() && entry.links.is_empty() {
            return self.drop_row(key, entry);
        }
        entry.left = true;
        self.enqueue(Queue::Removals, key)?;
        self.ledger.save(key, &mut entry)
    }

    fn drop_row(&mut self, key: &str, entry: Entry) -> Result<()> {
        self.ledger.dequeue(key)?;
        self.ledger.forget(key, entry)
    }

    fn event_arrived(&mut self, events: &Events, codec: &Codec, change: &Change, cells: Cells) -> Result<()> {
        let (Some(event), progress) = (&change.event, &self.ledger.progress) else { return Ok(()) };
        let known = self.ledger.book().entry(&change.key)?;
        if known.as_ref().is_some_and(|entry| entry.done) {
            return Ok(());
        }
        let is_past = match codec.schema() {
            schema if schema.append_only => event.ts_ms < progress.started_ms,
            // An edited query may bring in rows that are not new.
            schema => {
                !progress.backfilled || (schema.kind == StreamKind::Query && event.is_history() && known.is_none())
            }
        };
        let occurred_ms =
            events.occurred_at.as_ref().and_then(|field| instant_ms(field.cell(&cells)?.to_string().trim()));
        let skipped = is_past
            && match self.settings.backfill {
                Some(Backfill::All) => false,
                // A row whose time cannot be read is set aside when its turn comes.
                Some(Backfill::Since(since_ms)) => occurred_ms.is_some_and(|at| at < since_ms),
                Some(Backfill::Skip) | None => true,
            };
        let stamp = known.as_ref().map_or(event.source_ms, |entry| entry.stamp);
        let mut entry = known.unwrap_or_default();
        (entry.reading, entry.left, entry.done, entry.stamp) = (progress.reading, false, skipped, stamp);
        if skipped {
            entry.cells.clear();
            self.ledger.dequeue(&change.key)?;
        } else if entry.cells != cells {
            entry.cells = cells;
            self.enqueue(Queue::Changes, &change.key)?;
        }
        self.ledger.save(&change.key, &mut entry)
    }

    /// An event that leaves a model's window before its turn has still happened, so it is sent. Not so one that is
    /// being taken back: erased, set aside or possibly held.
    fn event_left(&mut self, change: &Change) -> Result<()> {
        let key = &change.key;
        let Some(mut entry) = self.ledger.book().entry(key)?.filter(|entry| !entry.done && !entry.left) else {
            return Ok(());
        };
        let erased = change.event.as_ref().is_none_or(|event| event.reason == Some(Reason::Erased));
        let doubtful = self.ledger.progress.rereading || self.settings.hold_above.is_some();
        if erased || doubtful || self.ledger.book().retry(key)?.is_some() {
            return self.drop_row(key, entry);
        }
        entry.left = true;
        self.ledger.save(key, &mut entry)
    }

    /// Ends a reading of the stream from its start. Rows that it did not see have left.
    pub fn end_reading(&mut self, append_only: bool) -> Result<()> {
        let (reading, remap) = (self.ledger.progress.reading, self.ledger.progress.remap);
        let (events, mut after) = (matches!(self.to.target, Target::Events(_)), None);
        loop {
            let wave = self.ledger.book().wave::<Entry>(Table::Entries, &mut after)?;
            // The first reading has seen and queued every entry.
            if wave.is_empty() || reading == 1 {
                break;
            }
            for (key, entry) in wave.into_iter().filter(|(_, entry)| !entry.done) {
                let unseen = entry.reading != reading;
                if (events || append_only) && unseen {
                    // It has merely expired, but its values are laid out for the old settings.
                    if remap {
                        self.drop_row(&key, entry)?;
                    }
                } else if unseen && !entry.left {
                    self.row_left(&key, entry)?;
                } else if remap {
                    self.enqueue(if entry.left && !events { Queue::Removals } else { Queue::Changes }, &key)?;
                }
            }
            self.ledger.commit()?;
        }
        let progress = &mut self.ledger.progress;
        (progress.rereading, progress.remap, progress.backfilled) = (false, false, true);
        self.ledger.commit()
    }

    /// Looks at the reader's view of the records for kept fields that no longer hold what was sent. That view may be
    /// behind, so it only has the record read again.
    pub fn watch(&mut self, codec: &Codec, changes: &[Change]) -> Result<()> {
        let kept = self.to.mapping.fields.iter().filter(|field| field.write == Write::Always);
        let kept: Vec<(&Field, usize)> =
            kept.filter_map(|field| Some((field, codec.position(&field.property)?))).collect();
        let rows = changes.iter().filter_map(|change| change.event.as_ref()?.after.as_ref());
        for row in rows.filter(|row| codec.schema().is_live(row)) {
            let Some(id) = row.text(object::ID).and_then(|id| id.parse().ok()) else { continue };
            for key in self.ledger.book().claimants(Claim::on_record(id), None)? {
                let Some(mut entry) = self.ledger.book().entry(&key)? else { continue };
                if kept.iter().all(|(field, at)| entry.sent.contains(&field.digest(&text(row, *at)))) {
                    continue;
                }
                (entry.recheck, entry.overwritten) = (true, true);
                self.ledger.save(&key, &mut entry)?;
                self.enqueue(Queue::Changes, &key)?;
            }
        }
        Ok(())
    }
}

fn text(row: &Row, column: usize) -> String {
    row.get(column).map(Value::to_string).unwrap_or_default()
}
