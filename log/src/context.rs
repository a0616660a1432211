//! What the binary hands to each stage.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use spoke_proto::codec::EventFormat;
use spoke_proto::status::Status;
use spoke_proto::{Error, Topics};
use tokio_util::sync::CancellationToken;

use crate::{Log, SchemaStore};

#[derive(Clone)]
pub struct StageContext {
    pub log: Arc<dyn Log>,
    pub topics: Topics,
    pub format: EventFormat,
    pub schemas: Arc<dyn SchemaStore>,
    pub board: Board,
    /// The folder of the settings file, which relative paths start from.
    pub base_dir: PathBuf,
    /// A private folder for files that can be rebuilt from the log.
    pub cache_dir: PathBuf,
    /// Finish the commit in hand and return.
    pub stop: CancellationToken,
    /// No more input will come: do what is there or due, then return. Set at once for the reader of a `run --once`,
    /// and for each later stage when the one before it has returned.
    pub drain: CancellationToken,
    /// `run --once`: retries are bounded, and what still fails is the stage's result.
    pub once: bool,
    /// `--sweep`: do every periodic rescan now.
    pub sweep: bool,
    /// `--dry-run`: the log is a scratch copy, and nothing may be sent to a target or to HubSpot.
    pub dry_run: bool,
}

/// The process's [`Status`], which its stages keep current.
#[derive(Clone, Debug, Default)]
pub struct Board(Arc<Mutex<Status>>);

impl Board {
    pub fn update<T>(&self, change: impl FnOnce(&mut Status) -> T) -> T {
        change(&mut self.0.lock())
    }

    pub fn snapshot(&self) -> Status {
        self.0.lock().clone()
    }

    /// Shows a problem until it is healed, and logs it unless it is already shown.
    pub fn problem(&self, subject: &str, error: &Error) {
        if self.update(|status| status.problems.insert(subject.to_owned(), error.clone())).as_ref() != Some(error) {
            tracing::warn!(subject, "{error}");
        }
    }

    pub fn healed(&self, subject: &str) {
        if self.update(|status| status.problems.remove(subject)).is_some() {
            tracing::info!(subject, "working again");
        }
    }
}
