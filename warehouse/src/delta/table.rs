//! One table: following its log, and adding to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow_schema::Field;
use bytes::Bytes;
use percent_encoding::percent_decode_str;
use serde_json::json;
use spoke_proto::time::now_ms;
use spoke_proto::{Context, Error, Result};

use super::actions::{Action, Add, Metadata, Protocol, Remove, Snapshot, Txn};
use super::checkpoint;
use super::files::{FileWriter, OWN, ParquetFile};
use super::folder::{Entry, Folder};

const LOG: &str = "_delta_log";

pub struct DeltaTable {
    pub(super) folder: Folder,
    pub(super) log: Folder,
    pub(super) snapshot: Snapshot,
    /// The last commit's number and bytes. The bytes show if the table has been made anew.
    head: Option<(i64, Bytes)>,
    pending: Pending,
}

/// The next commit.
#[derive(Default)]
struct Pending {
    metadata: Option<Metadata>,
    transactions: Vec<Txn>,
    added: Vec<Add>,
    removed: BTreeSet<String>,
}

fn commit_name(version: i64) -> String {
    format!("{version:020}.json")
}

/// The version that a file of the log belongs to, and the rest of its name.
pub(super) fn log_name(entry: &Entry) -> Option<(i64, &str)> {
    let (version, rest) = entry.name.split_once('.').filter(|(version, _)| version.len() == 20)?;
    Some((version.parse().ok()?, rest))
}

/// The checkpoints that have all their parts, by version.
pub(super) fn checkpoints(log: &[Entry]) -> BTreeMap<i64, Vec<&Entry>> {
    let mut parts = BTreeMap::<(i64, usize), Vec<&Entry>>::new();
    for (entry, (version, rest)) in log.iter().filter_map(|entry| Some((entry, log_name(entry)?))) {
        match Vec::from_iter(rest.split('.'))[..] {
            ["checkpoint", "parquet"] => parts.entry((version, 1)).or_default().push(entry),
            ["checkpoint", _, of, "parquet"] if let Ok(of) = of.parse() => {
                parts.entry((version, of)).or_default().push(entry);
            }
            _ => {}
        }
    }
    parts
        .into_iter()
        .filter(|((_, of), parts)| parts.len() == *of)
        .map(|((version, _), parts)| (version, parts))
        .collect()
}

impl DeltaTable {
    /// Knows nothing of it until [`Self::refresh`].
    pub fn at(folder: Folder) -> Result<Self> {
        Ok(Self {
            log: folder.child(LOG)?,
            folder,
            snapshot: Snapshot::default(),
            head: None,
            pending: Pending::default(),
        })
    }

    /// Reads the commits that are new, and forgets what was not committed.
    pub fn refresh(&mut self) -> Result<()> {
        self.pending = Pending::default();
        let mut version = match self.head.take() {
            Some((version, bytes)) if self.log.get(&commit_name(version))?.as_ref() == Some(&bytes) => {
                self.head = Some((version, bytes));
                version + 1
            }
            _ => self.restart()?,
        };
        while let Some(bytes) = self.log.get(&commit_name(version))? {
            let actions = serde_json::Deserializer::from_slice(&bytes).into_iter().collect::<Result<_, _>>();
            self.snapshot.apply(actions.or_failed(&format!("commit {version} of \"{}\" is unreadable", self.name()))?);
            (self.head, version) = (Some((version, bytes)), version + 1);
        }
        Ok(())
    }

    /// Starts from the last checkpoint, and returns the first commit to read. Its own is harmless to apply again.
    fn restart(&mut self) -> Result<i64> {
        self.snapshot = Snapshot::default();
        let entries = self.log.list()?;
        let checkpoint = checkpoints(&entries).pop_last();
        let first = checkpoint.as_ref().map_or(0, |(version, _)| *version);
        let names = entries.iter().filter_map(log_name);
        let commits = Vec::from_iter(names.filter(|&(version, rest)| rest == "json" && version >= first));
        let has_gap = commits.iter().zip(first..).any(|((version, _), expected)| *version != expected);
        if has_gap || (commits.is_empty() && checkpoint.is_some()) {
            return Err(Error::failed(format!("the log of the Delta table \"{}\" has a gap", self.name()))
                .detail("commits were deleted, or it has version 2 checkpoints, which Spoke cannot read")
                .hint("If Spoke wrote the table, delete its folder, and Spoke refills it."));
        }
        if let Some((_, parts)) = checkpoint {
            self.snapshot.apply(checkpoint::read(&self.log, &parts)?);
        }
        Ok(first)
    }

    pub fn name(&self) -> &str {
        self.folder.name()
    }

    /// `None` if there is no table.
    pub fn version(&self) -> Option<i64> {
        self.head.as_ref().map(|(version, _)| *version)
    }

    /// Whether the folder holds something other than a table, or what is left of one of Spoke's.
    pub fn is_other_data(&self) -> Result<bool> {
        let is_other =
            |entry: &Entry| !entry.name.starts_with(OWN) && entry.name != LOG && !entry.name.starts_with('.');
        Ok(self.head.is_none() && self.folder.list()?.iter().any(is_other))
    }

    pub fn metadata(&self) -> &Metadata {
        &self.snapshot.metadata
    }

    /// The version that an application has recorded.
    pub fn transaction(&self, application: &str) -> Option<i64> {
        self.snapshot.transactions.get(application).copied()
    }

    /// With the changes that are yet to be committed.
    pub fn files(&self) -> Result<Vec<Add>> {
        self.snapshot.check_readable()?;
        let kept = self.snapshot.files.values().filter(|file| !self.pending.removed.contains(&file.path));
        Ok(kept.chain(&self.pending.added).cloned().collect())
    }

    pub fn open(&self, file: &Add) -> Result<ParquetFile> {
        if file.path.starts_with('/') || file.path.contains("://") {
            return Err(Error::settings("the Delta table has files outside its folder, as a shallow clone does")
                .hint("Read the table that it was cloned from, or make a deep clone."));
        }
        ParquetFile::open(&self.folder, &percent_decode_str(&file.path).decode_utf8_lossy(), file.size)
    }

    pub fn writer<'a>(&self, fields: impl IntoIterator<Item = &'a Arc<Field>>) -> FileWriter {
        FileWriter::new(&self.folder, fields.into_iter())
    }

    /// Copies one of Spoke's own files from another table. Readers pass over the columns that this one lacks.
    pub fn copy_from(&self, source: &Self, file: &Add) -> Result<Add> {
        let bytes = source.folder.get_ranges(&file.path, std::slice::from_ref(&(0..file.size)))?.concat();
        super::files::store(&self.folder, bytes, file.stats.clone())
    }

    pub fn add(&mut self, files: Vec<Add>) {
        self.pending.added.extend(files);
    }

    pub fn remove(&mut self, file: &Add) {
        if self.pending.added.extract_if(.., |added| added.path == file.path).count() == 0 {
            self.pending.removed.insert(file.path.clone());
        }
    }

    /// The commit creates the table if there is none.
    pub fn set_metadata(&mut self, metadata: Metadata) {
        self.pending.metadata = Some(metadata);
    }

    pub fn set_transaction(&mut self, application: &str, version: i64) {
        self.pending.transactions.push(Txn { app_id: application.to_owned(), version });
    }

    pub fn has_changes(&self) -> bool {
        let Pending { metadata, transactions, added, removed } = &self.pending;
        metadata.is_some() || !transactions.is_empty() || !added.is_empty() || !removed.is_empty()
    }

    /// False if anyone else has committed since the last refresh. The changes are then forgotten.
    pub fn commit(&mut self) -> Result<bool> {
        self.commit_as("WRITE", true)
    }

    pub(super) fn commit_as(&mut self, operation: &str, data_change: bool) -> Result<bool> {
        if !self.has_changes() {
            return Ok(true);
        }
        let Pending { metadata, transactions, added, removed } = std::mem::take(&mut self.pending);
        let (version, now) = (self.version().map_or(0, |version| version + 1), now_ms());
        let mut actions = Vec::new();
        if version > 0 {
            self.snapshot.check_writable()?;
        } else if metadata.is_some() {
            actions.push(Action { protocol: Some(Protocol::PLAIN), ..Action::default() });
        } else {
            return Ok(false);
        }
        let remove = |path| Remove { path, deletion_timestamp: Some(now), data_change };
        actions.extend(metadata.map(|metadata| Action { meta_data: Some(metadata), ..Action::default() }));
        actions.extend(transactions.into_iter().map(|txn| Action { txn: Some(txn), ..Action::default() }));
        actions.extend(removed.into_iter().map(|path| Action { remove: Some(remove(path)), ..Action::default() }));
        actions
            .extend(added.into_iter().map(|add| Action { add: Some(Add { data_change, ..add }), ..Action::default() }));

        let (engine, id) = (concat!("Spoke/", env!("CARGO_PKG_VERSION")), uuid::Uuid::new_v4().to_string());
        let info = json!({
            "timestamp": now, "operation": operation, "operationParameters": {}, "engineInfo": engine, "txnId": id,
        });
        let lines = [json!({ "commitInfo": info })].into_iter().chain(actions.iter().map(|action| json!(action)));
        let (name, bytes) =
            (commit_name(version), Bytes::from(String::from_iter(lines.map(|line| format!("{line}\n")))));
        // A request whose reply was lost is sent again, and then finds its own file.
        if !self.log.create(&name, bytes.clone())? && self.log.get(&name)?.as_ref() != Some(&bytes) {
            return Ok(false);
        }
        self.snapshot.apply(actions);
        self.head = Some((version, bytes));
        self.checkpoint_if_due(version).map(|()| true)
    }
}
