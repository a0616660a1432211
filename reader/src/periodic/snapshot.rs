//! One complete read of a source, kept until it is compared with the last.
//!
//! Rows fall into buckets by key, and each bucket has the sum of its rows' hashes. Only buckets whose sum has moved
//! are compared key by key, so an unchanged source costs little more than reading it, in whatever order it comes.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use spoke_proto::{Context, MAX_ROW_BYTES, Result, Row, Schema, stored};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::spool::Spool;

/// Part of the stored format, since a key's bucket is in its state key.
pub(super) const BUCKETS: usize = 1024;
/// A key is also a message's key, and a part of state keys.
const MAX_KEY_BYTES: usize = 4096;

/// Why a key's rows are set aside.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Fault {
    NullKey,
    RepeatedKey,
    TooLarge,
}

/// What to do with several rows of one key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Repeats {
    SetAside,
    /// A row that moved between pages is seen twice.
    KeepLast,
}

/// What a snapshot has for one key. The hash is of its last row.
#[derive(Clone, Copy)]
pub(super) struct Found {
    pub hash: u64,
    pub rows: u64,
    pub fault: Option<Fault>,
}

pub struct Snapshot {
    pub layout: Schema,
    pub rows: u64,
    pub(super) layout_hash: u64,
    pub(super) sums: Vec<u64>,
    pub(super) folder: PathBuf,
    repeats: Repeats,
    spool: Spool,
    encoded: Vec<u8>,
    key: String,
}

/// A spooled row: a byte for its fault, its key's length, its key, and the row.
pub(super) struct Spooled<'a> {
    pub key: &'a str,
    pub hash: u64,
    fault: Option<Fault>,
    encoded: &'a [u8],
}

impl Spooled<'_> {
    pub fn row(&self) -> Result<Row> {
        postcard::from_bytes(self.encoded).or_failed("a spooled row is corrupt")
    }
}

const FAULTS: [Option<Fault>; 3] = [None, Some(Fault::NullKey), Some(Fault::TooLarge)];

impl Snapshot {
    pub fn new(layout: Schema, repeats: Repeats, folder: &Path) -> Self {
        Self {
            layout_hash: xxh3_64(&stored::to_bytes(&layout)),
            layout,
            rows: 0,
            sums: vec![0; BUCKETS],
            folder: folder.to_owned(),
            repeats,
            spool: Spool::new(folder, BUCKETS),
            encoded: Vec::new(),
            key: String::new(),
        }
    }

    pub fn add(&mut self, row: &Row) -> Result<()> {
        self.encoded.clear();
        self.encoded = postcard::to_extend(row, std::mem::take(&mut self.encoded)).expect("a Vec grows");
        let hash = self.hash(&self.encoded);
        let (mut key, mut fault) = (key_of(&self.layout, row, &mut self.key), None);
        if self.layout.key.iter().any(|&at| row.get(at).is_none()) {
            (key, fault) = (format!("(null key {hash:016x})").into(), Some(Fault::NullKey));
        } else if key.len() > MAX_KEY_BYTES {
            (key, fault) = (format!("(long key {hash:016x})").into(), Some(Fault::TooLarge));
        } else if row.size() > MAX_ROW_BYTES {
            fault = Some(Fault::TooLarge);
        }
        let bucket = xxh3_64(key.as_bytes()) as usize % BUCKETS;
        self.sums[bucket] = self.sums[bucket].wrapping_add(hash);
        self.rows += 1;
        let tag = FAULTS.iter().position(|known| *known == fault).expect("it is one of them") as u8;
        let [low, high] = (key.len() as u16).to_le_bytes();
        self.spool.push(bucket, &[&[tag, low, high], key.as_bytes(), &self.encoded])
    }

    /// Whether any row will be set aside.
    pub fn has_faults(&self) -> Result<bool> {
        for bucket in 0..BUCKETS {
            if self.keys(bucket)?.values().any(|found| found.fault.is_some()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(super) fn keys(&self, bucket: usize) -> Result<BTreeMap<String, Found>> {
        let mut keys = BTreeMap::<String, Found>::new();
        self.replay(bucket, |Spooled { key, hash, fault, .. }| {
            let found = keys.entry(key.to_owned()).or_insert(Found { hash, rows: 0, fault });
            let repeated = found.rows > 0 && self.repeats == Repeats::SetAside;
            *found = Found { hash, rows: found.rows + 1, fault: fault.or(repeated.then_some(Fault::RepeatedKey)) };
            Ok(())
        })?;
        Ok(keys)
    }

    pub(super) fn replay(&self, bucket: usize, mut visit: impl FnMut(Spooled) -> Result<()>) -> Result<()> {
        self.spool.replay(bucket, |record| {
            let (key, encoded) = record[3..].split_at(u16::from_le_bytes([record[1], record[2]]).into());
            let key = str::from_utf8(key).or_failed("a spooled key is corrupt")?;
            visit(Spooled { key, hash: self.hash(encoded), fault: FAULTS[usize::from(record[0])], encoded })
        })
    }

    /// A row means something else under another layout, so the layout is part of its hash.
    fn hash(&self, encoded: &[u8]) -> u64 {
        xxh3_64_with_seed(encoded, self.layout_hash)
    }
}

/// [`Schema::key_of`], without an allocation for each row where the key is one column.
fn key_of<'a>(layout: &Schema, row: &'a Row, buffer: &'a mut String) -> Cow<'a, str> {
    let only = if let [at] = layout.key[..] { row.get(at) } else { None };
    let Some(value) = only else { return layout.key_of(row).into() };
    let text = value.as_str().unwrap_or_else(|| {
        buffer.clear();
        write!(buffer, "{value}").expect("a String grows");
        buffer
    });
    text.into()
}
