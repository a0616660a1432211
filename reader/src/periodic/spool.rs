//! Records sorted into buckets, in memory while they are few and in a file beyond that.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use spoke_proto::{Error, Result};

const CHUNK_BYTES: usize = 8192;

/// The file has no name, so no one else can open it, and it is gone even after a crash.
pub struct Spool {
    folder: PathBuf,
    file: Option<File>,
    file_bytes: u64,
    buckets: Vec<Bucket>,
}

#[derive(Clone, Default)]
struct Bucket {
    /// Offsets and lengths in the file.
    chunks: Vec<(u64, usize)>,
    tail: Vec<u8>,
}

impl Spool {
    pub fn new(folder: &Path, buckets: usize) -> Self {
        Self { folder: folder.to_owned(), file: None, file_bytes: 0, buckets: vec![Bucket::default(); buckets] }
    }

    /// Adds one record, given in pieces.
    pub fn push(&mut self, bucket: usize, pieces: &[&[u8]]) -> Result<()> {
        let length: usize = pieces.iter().map(|piece| piece.len()).sum();
        if self.buckets[bucket].tail.len() + 4 + length > CHUNK_BYTES {
            self.spill(bucket)?;
        }
        let tail = &mut self.buckets[bucket].tail;
        // Left to double by itself, it would end at up to twice a chunk.
        if tail.len() + 4 + length > CHUNK_BYTES / 8 {
            tail.reserve_exact(CHUNK_BYTES - tail.len());
        }
        tail.extend_from_slice(&(length as u32).to_le_bytes());
        pieces.iter().for_each(|piece| tail.extend_from_slice(piece));
        if tail.len() > CHUNK_BYTES {
            self.spill(bucket)?;
            self.buckets[bucket].tail = Vec::new();
        }
        Ok(())
    }

    /// Visits a bucket's records in the order in which they came.
    pub fn replay(&self, bucket: usize, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut records = |mut bytes: &[u8]| {
            while let Some((length, rest)) = bytes.split_first_chunk() {
                let record;
                (record, bytes) = rest.split_at(u32::from_le_bytes(*length) as usize);
                visit(record)?;
            }
            Ok(())
        };
        let (Bucket { chunks, tail }, mut chunk) = (&self.buckets[bucket], Vec::new());
        if let Some(file) = &self.file {
            for &(offset, length) in chunks {
                chunk.resize(length, 0);
                file.read_exact_at(&mut chunk, offset).map_err(|cause| unusable(&self.folder, &cause))?;
                records(&chunk)?;
            }
        }
        records(tail)
    }

    fn spill(&mut self, bucket: usize) -> Result<()> {
        let Bucket { chunks, tail } = &mut self.buckets[bucket];
        if tail.is_empty() {
            return Ok(());
        }
        let unusable = |cause| unusable(&self.folder, &cause);
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(&self.folder).map_err(unusable)?),
        };
        file.write_all_at(tail, self.file_bytes).map_err(unusable)?;
        chunks.push((self.file_bytes, tail.len()));
        self.file_bytes += tail.len() as u64;
        tail.clear();
        Ok(())
    }
}

fn unusable(folder: &Path, cause: &std::io::Error) -> Error {
    Error::transient(format!("could not keep rows in {} while they are compared", folder.display()))
        .detail(cause)
        .hint("The folder needs room for one copy of the rows.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_of_any_size_come_back_in_order() {
        let folder = tempfile::tempdir().unwrap();
        let mut spool = Spool::new(folder.path(), 2);
        let records: Vec<Vec<u8>> = (0..200).map(|n| vec![n as u8; n * n % 9001]).collect();
        for (n, record) in records.iter().enumerate() {
            spool.push(n % 2, &[&record[..record.len() / 2], &record[record.len() / 2..]]).unwrap();
        }
        let mut odd = Vec::new();
        let keep = |record: &[u8]| {
            odd.push(record.to_vec());
            Ok(())
        };
        spool.replay(1, keep).unwrap();
        assert!(odd.iter().eq(records.iter().skip(1).step_by(2)));
    }
}
