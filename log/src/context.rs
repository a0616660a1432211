//! What the binary hands to each stage.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use spoke_proto::codec::EventFormat;
use spoke_proto::status::Status;
use spoke_proto::{Error, Result, Topics};
use tokio_util::sync::CancellationToken;

use crate::embedded::EmbeddedLog;
use crate::{Log, SchemaStore, TopicSchemas, private_dir};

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

impl StageContext {
    /// A pipeline called `hubspot` on an embedded log in `dir`, with its fixed topics made and every flag off.
    pub fn embedded(dir: impl AsRef<Path>) -> Result<Self> {
        let dir = dir.as_ref();
        Self::on(Arc::new(EmbeddedLog::open(dir.join(".spoke"))?), Topics::new("hubspot"), dir)
    }

    /// The same on any log, writing Avro with its schemas in a topic.
    pub fn on(log: Arc<dyn Log>, topics: Topics, dir: &Path) -> Result<Self> {
        log.ensure_topics(&[topics.raw(), topics.commands(), topics.catalog(), topics.status()])?;
        let cache_dir = dir.join(".spoke/cache");
        private_dir(&cache_dir)?;
        Ok(Self {
            schemas: Arc::new(TopicSchemas::new(log.clone(), &topics)),
            log,
            topics,
            format: EventFormat::Avro,
            board: Board::default(),
            base_dir: dir.to_owned(),
            cache_dir,
            stop: CancellationToken::new(),
            drain: CancellationToken::new(),
            once: false,
            sweep: false,
            dry_run: false,
        })
    }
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
