//! On the embedded log, a file lock tells who runs each stage. The system frees it however the process ends.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use spoke_log::private_file;
use spoke_proto::{Error, Result};

/// `spoke status` holds a lock for an instant, and a process that was just killed for a little longer.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct StageLock(PathBuf);

impl StageLock {
    pub fn new(state_dir: &Path, stage: &str) -> Self {
        Self(state_dir.join(format!("{stage}.lock")))
    }

    /// Held until the file is dropped. `None` if another process has it.
    pub fn take(&self) -> Result<Option<File>> {
        let failed = format!("could not lock {}", self.0.display());
        let file = private_file(&self.0)?;
        let began = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Some(file)),
                Err(TryLockError::WouldBlock) if began.elapsed() > PATIENCE => return Ok(None),
                Err(TryLockError::WouldBlock) => std::thread::sleep(PATIENCE / 20),
                Err(TryLockError::Error(cause)) => {
                    return Err(Error::failed(failed)
                        .detail(cause)
                        .hint("Keep the pipeline's folder on a local disk."));
                }
            }
        }
    }

    pub fn is_held(&self) -> bool {
        File::open(&self.0).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}
