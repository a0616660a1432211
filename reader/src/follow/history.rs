//! Property history: one row for each value that a record's property has had.

use std::collections::{BTreeMap, BTreeSet};

use spoke_hubspot::{BatchRead, Record, Version};
use spoke_proto::raw::{Entry, Origin};
use spoke_proto::schema::{SOURCE_ID, SOURCE_STREAM, columns};
use spoke_proto::{ColumnType, MAX_ROW_BYTES, Result, Row, Schema, StreamKind, Value};
use xxhash_rust::xxh3::xxh3_64;

use super::{Batch, Update};
use crate::mask::{Mask, Treatment};
use crate::object::{Object, Reading};
use crate::shape::Shape;
use crate::state::Ledger;
use crate::state::keys::Table;
use crate::state::records::{held, set_aside};

/// By property, the times of the versions that were sent.
type Sent = BTreeMap<String, BTreeSet<i64>>;
type Versions = BTreeMap<String, Vec<Version>>;

pub fn layout(stream: &str) -> Schema {
    use ColumnType::{Text, Time};
    let table = [
        ("record_id", Text),
        ("property", Text),
        ("changed_at", Time),
        ("value", Text),
        ("source_type", Text),
        ("source_id", Text),
        ("source_label", Text),
        ("user_id", Text),
        (SOURCE_STREAM, Text),
        (SOURCE_ID, Text),
    ];
    Schema::new(stream, StreamKind::Listing, columns(table), &[0, 1, 2])
}

/// When it changes, every record's history is read again.
pub(super) fn fingerprint(shape: &Shape) -> u64 {
    // The mask counts too, since a property that it takes may have had its history read before.
    xxh3_64(format!("{:?} {:?}", shape.history, shape.mask).as_bytes())
}

pub(super) async fn read(object: &Object, stream: &str, batch: Batch, reading: Reading) -> Result<Update> {
    let (services, shape) = (&object.services, object.shape());
    let ids = if shape.history.is_empty() { &[] } else { &batch.ids[..] };
    let request = BatchRead { ids, history: &shape.history, ..BatchRead::default() };
    let _room = services.room(reading.purpose, shape.history.len()).await;
    let versions = |record: &Record| (record.id, record.history.clone());
    let mut records = services.client.batch_read(reading.purpose, &object.chosen.kind, &request, versions).await?.items;
    records.iter_mut().for_each(|(_, versions)| versions.retain(|name, _| shape.history.binary_search(name).is_ok()));

    let history =
        History { layout: layout(stream), object: object.name().to_owned(), mask: object.chosen.mask.clone() };
    Ok(Box::new(move |ledger| {
        batch.ranges.into_iter().try_for_each(|range| history.remove_masked(ledger, range))?;
        records.into_iter().try_for_each(|(id, versions)| history.send_new(ledger, id, versions, reading.resend))
    }))
}

struct History {
    layout: Schema,
    object: String,
    mask: Mask,
}

impl History {
    fn send_new(&self, ledger: &mut Ledger, id: u64, versions: Versions, resend: bool) -> Result<()> {
        // It may have been erased since the request.
        if !held(ledger, &self.object, id)?.is_some_and(|held| held.is_live()) {
            return Ok(());
        }
        let (stream, key) = (&self.layout.stream, Table::History.key(&self.layout.stream, &[id]));
        let before: Sent = ledger.get(&key)?.unwrap_or_default();
        let mut sent = before.clone();
        for (property, mut versions) in versions {
            // HubSpot lists the newest first, and of two in one millisecond that is the one to keep.
            versions.dedup_by_key(|version| version.at_ms);
            for version in versions.into_iter().rev() {
                let Some(at_ms) = version.at_ms else { continue };
                if sent.entry(property.clone()).or_default().insert(at_ms) || resend {
                    let row = self.row(key_row(id, &property, at_ms), id, version);
                    if row.size() > MAX_ROW_BYTES {
                        set_aside(ledger, stream, self.layout.key_of(&row), (&self.object, id), row.size());
                    } else {
                        let origin = if resend { Origin::Load } else { Origin::Change };
                        ledger.send(&Entry::Put { stream: stream.clone(), row, origin });
                    }
                }
            }
        }
        if sent != before {
            ledger.put(key, &sent);
        }
        Ok(())
    }

    /// A property that has been masked since must not live on in its history.
    fn remove_masked(&self, ledger: &mut Ledger, ids: std::ops::Range<u64>) -> Result<()> {
        let stream = &self.layout.stream;
        if self.mask.is_empty() {
            return Ok(());
        }
        for ([id], sent) in ledger.entries::<1, Sent>(Table::History, stream, ids, usize::MAX)? {
            let (kept, masked): (Sent, Sent) =
                sent.into_iter().partition(|(property, _)| self.mask.treatment(property) == Treatment::Keep);
            for (property, at_ms) in masked.iter().flat_map(|(name, times)| times.iter().map(move |at| (name, *at))) {
                let key = self.layout.key_of(&key_row(id, property, at_ms));
                ledger.send(&Entry::Remove { stream: stream.clone(), key });
            }
            if !masked.is_empty() {
                ledger.put(Table::History.key(stream, &[id]), &kept);
            }
        }
        Ok(())
    }

    fn row(&self, mut row: Row, id: u64, version: Version) -> Row {
        let Version { value, source_type, source_id, source_label, updated_by_user_id, .. } = version;
        let (object, id) = (Some(self.object.clone()), Some(id.to_string()));
        let texts = [value, source_type, source_id, source_label, updated_by_user_id, object, id];
        for (column, text) in (Schema::FIRST_COLUMN + self.layout.key.len()..).zip(texts) {
            row.set(column, text.unwrap_or_default());
        }
        row
    }
}

fn key_row(id: u64, property: &str, at_ms: i64) -> Row {
    (Schema::FIRST_COLUMN..).zip([id.to_string().into(), property.into(), Value::Time(at_ms)]).collect()
}
