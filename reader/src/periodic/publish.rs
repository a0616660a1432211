//! Sends what differs between a snapshot and the rows sent before.
//!
//! Each key's hash is committed with its entry. The bucket sums are withdrawn in the first commit and put back in the
//! last, so after a crash in between, every bucket is compared.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use spoke_proto::codec::write_json_row;
use spoke_proto::raw::{Entry, Origin};
use spoke_proto::reject::Reject;
use spoke_proto::{Context, Result, stored};

use super::snapshot::{BUCKETS, Fault, Found, Spooled};
use super::spool::Spool;
use super::{Outbox, Snapshot, Tag};

/// Removals go last and in large commits, so that a sync sees a mass removal as one and can hold it.
const REMOVALS_IN_A_COMMIT: usize = 20_000;

/// Rows that are read and compared together: a model, a listing, or one list's members.
pub struct Part<'a> {
    pub stream: &'a str,
    /// Empty for a stream in one part.
    pub name: &'a str,
    /// As in the `rejects` stream.
    pub source: &'a str,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Summary {
    layout_hash: u64,
    /// Of the buckets that have rows. `None` while rows are being sent.
    sums: Option<BTreeMap<u16, u64>>,
    set_aside: u64,
}

/// What was last sent for a key.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Held {
    /// The hash of its last good row.
    row: Option<u64>,
    /// Its reject, and how many rows that stands for.
    reject: Option<(Fault, u64)>,
}

impl Held {
    fn set_aside(self) -> u64 {
        self.reject.map_or(0, |(_, rows)| rows)
    }

    fn after(self, found: Found) -> Self {
        match found.fault {
            Some(fault) => Self { row: self.row, reject: Some((fault, found.rows)) },
            None => Self { row: Some(found.hash), reject: None },
        }
    }
}

impl Part<'_> {
    /// The names of a stream's parts that have been published.
    pub fn names(outbox: &Outbox, stream: &str) -> Result<Vec<String>> {
        let entries = outbox.entries(&Tag::Summary.key(&[stream]))?;
        Ok(entries.into_keys().map(|name| String::from_utf8_lossy(&name[..name.len() - 1]).into_owned()).collect())
    }

    /// How many of its rows are in `rejects`.
    pub fn set_aside(&self, outbox: &Outbox) -> Result<u64> {
        Ok(self.summary(outbox)?.map_or(0, |summary| summary.set_aside))
    }

    /// Whether publishing the snapshot would remove any row.
    pub fn would_remove(&self, outbox: &Outbox, snapshot: &Snapshot) -> Result<bool> {
        for bucket in changed_buckets(self.summary(outbox)?.as_ref(), snapshot) {
            let found = snapshot.keys(bucket)?;
            if self.held(outbox, bucket)?.keys().any(|key| !found.contains_key(key)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// With `reload`, every row is sent, whatever the hashes say. The caller sends the layout first, and commits after.
    pub fn publish(&self, outbox: &mut Outbox, snapshot: &Snapshot, reload: bool) -> Result<()> {
        let mut before = self.summary(outbox)?;
        if let Some(before) = before.as_mut().filter(|_| reload) {
            before.sums = None;
        }
        let buckets = changed_buckets(before.as_ref(), snapshot);
        if buckets.is_empty() && before.is_some() {
            return Ok(());
        }
        let before = before.unwrap_or_default();
        outbox.put(self.key(Tag::Summary), &Summary { sums: None, ..before });
        let mut run = Run {
            part: self,
            snapshot,
            reload,
            same_layout: before.layout_hash == snapshot.layout_hash,
            set_aside: if before.sums.is_some() { before.set_aside as i64 } else { 0 },
            recount: before.sums.is_none(),
            gone: Spool::new(&snapshot.folder, 1),
        };
        buckets.into_iter().try_for_each(|bucket| run.compare(outbox, bucket))?;
        run.remove_gone(outbox)?;
        let sums = (0..).zip(snapshot.sums.iter().copied()).filter(|(_, sum)| *sum != 0).collect();
        let summary = Summary { layout_hash: snapshot.layout_hash, sums: Some(sums), set_aside: run.set_aside as u64 };
        outbox.put(self.key(Tag::Summary), &summary);
        Ok(())
    }

    /// Removes the part's rows, and then the part. `empty` is a snapshot without rows.
    pub fn retire(&self, outbox: &mut Outbox, empty: &Snapshot) -> Result<()> {
        self.publish(outbox, empty, false)?;
        outbox.delete(self.key(Tag::Summary));
        Ok(())
    }

    fn summary(&self, outbox: &Outbox) -> Result<Option<Summary>> {
        outbox.get(&self.key(Tag::Summary))
    }

    fn held(&self, outbox: &Outbox, bucket: usize) -> Result<BTreeMap<String, Held>> {
        let entries = outbox.entries(&self.row_key(bucket, ""))?.into_iter();
        let read = |(key, value): (Vec<u8>, Vec<u8>)| {
            Ok((String::from_utf8(key).or_failed("a stored key is corrupt")?, stored::from_bytes(&value)?))
        };
        entries.map(read).collect()
    }

    fn key(&self, tag: Tag) -> Vec<u8> {
        tag.key(&[self.stream, self.name])
    }

    fn row_key(&self, bucket: usize, key: &str) -> Vec<u8> {
        [&self.key(Tag::Row), &(bucket as u16).to_be_bytes()[..], key.as_bytes()].concat()
    }
}

fn changed_buckets(before: Option<&Summary>, snapshot: &Snapshot) -> Vec<usize> {
    let changed = |&bucket: &usize| match before.map(|summary| &summary.sums) {
        None => snapshot.sums[bucket] != 0,
        Some(None) => true,
        Some(Some(sums)) => sums.get(&(bucket as u16)).copied().unwrap_or(0) != snapshot.sums[bucket],
    };
    (0..BUCKETS).filter(changed).collect()
}

struct Run<'a> {
    part: &'a Part<'a>,
    snapshot: &'a Snapshot,
    reload: bool,
    same_layout: bool,
    set_aside: i64,
    /// Every bucket is compared, so `set_aside` counts from nothing.
    recount: bool,
    /// The state keys of rows that have left.
    gone: Spool,
}

impl Run<'_> {
    fn compare(&mut self, outbox: &mut Outbox, bucket: usize) -> Result<()> {
        let (mut found, held) = (self.snapshot.keys(bucket)?, self.part.held(outbox, bucket)?);
        self.set_aside += found.values().map(|found| Held::default().after(*found).set_aside() as i64).sum::<i64>();
        for (key, held) in &held {
            self.set_aside -= if self.recount { 0 } else { held.set_aside() as i64 };
            if !found.contains_key(key) {
                if held.reject.is_some() {
                    outbox.send_reject(Reject::cleared(self.part.source, key));
                }
                match held.row {
                    Some(_) => self.gone.push(0, &[&self.part.row_key(bucket, key)])?,
                    None => outbox.delete(self.part.row_key(bucket, key)),
                }
            }
        }
        self.snapshot.replay(bucket, |spooled| {
            // Each key is settled once, by the row whose hash it has.
            if let Some(&settled) = found.get(spooled.key).filter(|found| found.hash == spooled.hash) {
                found.remove(spooled.key);
                self.settle(outbox, bucket, &spooled, settled, held.get(spooled.key).copied().unwrap_or_default())?;
            }
            Ok(())
        })?;
        outbox.commit_if_full()
    }

    fn settle(&self, outbox: &mut Outbox, bucket: usize, spooled: &Spooled, found: Found, was: Held) -> Result<()> {
        let now = was.after(found);
        if now == was && !self.reload {
            return Ok(());
        }
        if let Some(fault) = found.fault {
            outbox.send_reject(self.reject(spooled, fault, found.rows)?.into_entry());
        } else {
            let origin = match was.row {
                _ if self.reload => Origin::Load,
                Some(_) if !self.same_layout => Origin::Backfill,
                _ => Origin::Change,
            };
            outbox.send(&Entry::Put { stream: self.part.stream.to_owned(), row: spooled.row()?, origin });
            if was.reject.is_some() {
                outbox.send_reject(Reject::cleared(self.part.source, spooled.key));
            }
        }
        if now != was {
            outbox.put(self.part.row_key(bucket, spooled.key), &now);
        }
        outbox.commit_if_full()
    }

    fn reject(&self, spooled: &Spooled, fault: Fault, rows: u64) -> Result<Reject> {
        let (layout, row) = (&self.snapshot.layout, spooled.row()?);
        let (code, reason) = match fault {
            Fault::NullKey => ("null_key", format!("the key is null, empty or unreadable in {rows} such row(s)")),
            Fault::RepeatedKey => ("repeated_key", format!("{rows} rows have this key, so none of them is used")),
            Fault::TooLarge => ("too_large", "the row is larger than 4 MB, or its key than 4 kB".to_owned()),
        };
        let key_names: Vec<_> = layout.key.iter().map(|&at| layout.columns[at].name.as_str()).collect();
        Ok(Reject {
            source: self.part.source.to_owned(),
            key: spooled.key.to_owned(),
            code: code.to_owned(),
            reason,
            column: (fault != Fault::TooLarge).then(|| key_names.join(", ")),
            value: Some(write_json_row(layout, &row)),
            record: None,
        })
    }

    fn remove_gone(&self, outbox: &mut Outbox) -> Result<()> {
        let (key_starts_at, mut removed) = (self.part.row_key(0, "").len(), 0);
        self.gone.replay(0, |state_key| {
            let key = String::from_utf8_lossy(&state_key[key_starts_at..]).into_owned();
            outbox.send(&Entry::Remove { stream: self.part.stream.to_owned(), key });
            outbox.delete(state_key.to_vec());
            removed += 1;
            if removed % REMOVALS_IN_A_COMMIT == 0 { outbox.commit().and_then(|()| outbox.go_on()) } else { Ok(()) }
        })
    }
}
