//! Keeping a table quick to read and small: checkpoints, compaction, and deleting what is no longer needed.

use std::collections::HashSet;

use arrow_schema::Schema;
use percent_encoding::percent_decode_str;
use serde_json::json;
use spoke_proto::Result;
use spoke_proto::time::now_ms;

use super::checkpoint;
use super::files::FILE_BYTES;
use super::table::{DeltaTable, checkpoints, log_name};

const CHECKPOINT_EVERY: i64 = 20;
/// So many files of under an eighth of the full size are made into one.
const SMALL_FILES: usize = 12;
/// A file that no commit names may be waiting for one.
const COMMIT_WITHIN_MS: i64 = 60 * 60 * 1000;

impl DeltaTable {
    fn files_kept_since_ms(&self) -> i64 {
        self.metadata().kept_since_ms("delta.deletedFileRetentionDuration", "7 days")
    }

    pub(super) fn checkpoint_if_due(&mut self, version: i64) -> Result<()> {
        if version == 0 || version % CHECKPOINT_EVERY != 0 {
            return Ok(());
        }
        let since = self.files_kept_since_ms();
        self.snapshot.removed.retain(|_, removed_ms| *removed_ms > since);
        let actions = self.snapshot.actions();
        self.log.put(&format!("{version:020}.checkpoint.parquet"), checkpoint::encode(&actions)?)?;
        self.log.put("_last_checkpoint", json!({ "version": version, "size": actions.len() }).to_string().into())
    }

    /// Joins small files, in a commit of its own. If another writer gets in first, that one does it.
    pub fn compact(&mut self) -> Result<()> {
        let mut small = self.files()?;
        small.retain(|file| file.size < FILE_BYTES as u64 / 8);
        if small.len() < SMALL_FILES {
            return Ok(());
        }
        small.sort_by_key(|file| file.size);
        small.truncate(2 * SMALL_FILES);
        let opened = small.iter().map(|file| self.open(file)).collect::<Result<Vec<_>>>()?;
        // Another program's files may store a column in another way.
        let mut schema = Schema::empty();
        let mut fitting = Vec::from_iter(small.iter().zip(opened));
        fitting.retain(|(_, file)| {
            Schema::try_merge([schema.clone(), Schema::clone(file.schema())]).map(|merged| schema = merged).is_ok()
        });
        let mut writer = self.writer(schema.fields());
        for (file, opened) in fitting {
            opened.scan(&|_| true, &mut |batch| writer.write(&batch))?;
            self.remove(file);
        }
        self.add(writer.finish()?);
        self.commit_as("OPTIMIZE", false).map(drop)
    }

    /// Deletes the files and commits that are older than the table's properties ask to keep.
    pub fn vacuum(&self) -> Result<()> {
        self.snapshot.check_writable()?;
        let since = self.files_kept_since_ms();
        let name = |path: &String| percent_decode_str(path).decode_utf8_lossy().into_owned();
        let recent = self.snapshot.removed.iter().filter(|(_, removed_ms)| **removed_ms > since).map(|(path, _)| path);
        let needed: HashSet<String> = self.snapshot.files.keys().chain(recent).map(name).collect();
        let mut files = self.folder.list()?;
        files.retain(|file| {
            let is_old = file.modified_ms < since.min(now_ms() - COMMIT_WITHIN_MS);
            let is_data = file.name.ends_with(".parquet") && file.size > 0;
            is_data && !needed.contains(&file.name) && (is_old || self.snapshot.removed.contains_key(&file.name))
        });
        self.folder.delete(files.iter().map(|file| file.name.as_str()))?;

        let (log, since) = (self.log.list()?, self.metadata().kept_since_ms("delta.logRetentionDuration", "30 days"));
        let old = checkpoints(&log).into_iter().filter(|(_, parts)| parts[0].modified_ms <= since);
        let first_kept = old.map(|(version, _)| version).max().unwrap_or(0);
        let expired = log.iter().filter(|entry| log_name(entry).is_some_and(|(version, _)| version < first_kept));
        self.log.delete(expired.map(|entry| entry.name.as_str()))
    }
}
