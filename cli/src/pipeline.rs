//! A pipeline's log, and the processes that work on it.

pub mod heartbeat;
mod lock;
pub mod loops;
pub mod overview;
pub mod roster;
pub mod spending;
pub mod stages;
pub mod watch;

use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use spoke_log::embedded::EmbeddedLog;
use spoke_log::kafka::{self, KafkaLog, KafkaSettings};
use spoke_log::{Catalog, Log, SchemaStore, TopicSchemas, private_dir};
use spoke_proto::codec::EventFormat;
use spoke_proto::status::{Heartbeat, Status};
use spoke_proto::{Context, Error, Result, Schema, Topics};
use tempfile::TempDir;

use self::lock::StageLock;
use self::roster::Roster;
use self::stages::Role;
use crate::app::App;
use crate::settings::Settings;

/// This process, among all that the pipeline has ever had. In Kubernetes it begins with the pod's name.
pub fn instance() -> &'static str {
    static INSTANCE: LazyLock<String> = LazyLock::new(|| {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "spoke".to_owned());
        format!("{host}-{}-{:08x}", std::process::id(), uuid::Uuid::new_v4().as_fields().0)
    });
    &INSTANCE
}

#[derive(Clone)]
pub struct Pipeline {
    pub log: Arc<dyn Log>,
    pub topics: Topics,
    pub cache_dir: PathBuf,
    home: Home,
}

#[derive(Clone)]
enum Home {
    Kafka(Arc<KafkaSettings>),
    Folder(PathBuf),
    /// An embedded log that goes when the command ends.
    Scratch {
        format: EventFormat,
        _dir: Arc<TempDir>,
    },
}

pub fn scratch_dir() -> Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    builder.prefix("spoke-").permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    builder
        .tempdir()
        .or_failed("could not make a temporary folder")
        .map_err(|error| error.hint("Set TMPDIR to a folder with room."))
}

impl Pipeline {
    /// For running stages: makes the folders and the topics that every stage uses.
    pub fn create(app: &App, settings: &Settings) -> Result<Self> {
        let cache_dir = app.cache_dir(settings);
        private_dir(&cache_dir).map_err(|error| error.hint("Name a folder that may be written with --cache-dir."))?;
        let pipeline = Self::connect(settings, settings.kafka()?, cache_dir)?;
        // It holds CRM data, which must not be committed with the settings. Without the folder there is no need.
        let _ = std::fs::write(settings.own_dir().join(".gitignore"), "*\n");
        pipeline.ensure_topics()?;
        Ok(pipeline)
    }

    /// For looking on: makes no topic, and no folder before the first run.
    pub fn look(app: &App, settings: &Settings) -> Result<Self> {
        let kafka = settings.kafka()?;
        if kafka.is_some() || EmbeddedLog::exists(settings.state_dir()) {
            return Self::connect(settings, kafka, app.cache_dir(settings));
        }
        let dir = scratch_dir()?;
        Ok(Self::scratch(Arc::new(EmbeddedLog::open(dir.path())?), Topics::new(&settings.name), EventFormat::Avro, dir))
    }

    /// [`Self::look`], for a command that has no meaning before the first run.
    pub fn existing(app: &App, settings: &Settings) -> Result<Self> {
        let pipeline = Self::look(app, settings)?;
        if pipeline.log.extents(&pipeline.topics.commands().name)?.is_empty() {
            let error = Error::failed(format!("the pipeline \"{}\" has not run yet", settings.name));
            return Err(error.hint("Start it with `spoke run`."));
        }
        Ok(pipeline)
    }

    /// A copy that a dry run may write to.
    pub fn copy(&self) -> Result<Self> {
        let copy = Self::scratch(self.log.scratch_copy()?, self.topics.clone(), self.format(), scratch_dir()?);
        copy.ensure_topics()?;
        Ok(copy)
    }

    fn scratch(log: Arc<dyn Log>, topics: Topics, format: EventFormat, dir: TempDir) -> Self {
        Self { log, topics, cache_dir: dir.path().to_owned(), home: Home::Scratch { format, _dir: Arc::new(dir) } }
    }

    fn connect(settings: &Settings, kafka: Option<KafkaSettings>, cache_dir: PathBuf) -> Result<Self> {
        let topics = Topics::new(&settings.name);
        let (log, home): (Arc<dyn Log>, _) = match kafka {
            Some(kafka) => (Arc::new(KafkaLog::connect(&kafka, &topics, &cache_dir)?), Home::Kafka(Arc::new(kafka))),
            None => (Arc::new(EmbeddedLog::open(settings.state_dir())?), Home::Folder(settings.state_dir())),
        };
        Ok(Self { log, topics, cache_dir, home })
    }

    fn ensure_topics(&self) -> Result<()> {
        let topics = &self.topics;
        self.log.ensure_topics(&[topics.raw(), topics.commands(), topics.catalog(), topics.status(), topics.spending()])
    }

    pub fn kafka(&self) -> Option<&KafkaSettings> {
        if let Home::Kafka(kafka) = &self.home { Some(kafka) } else { None }
    }

    pub fn format(&self) -> EventFormat {
        match &self.home {
            Home::Kafka(kafka) => kafka.format,
            Home::Folder(_) => EventFormat::Avro,
            Home::Scratch { format, .. } => *format,
        }
    }

    pub fn schemas(&self) -> Result<Arc<dyn SchemaStore>> {
        match self.kafka() {
            Some(settings) => kafka::schema_store(settings, self.log.clone(), &self.topics),
            None => Ok(Arc::new(TopicSchemas::new(self.log.clone(), &self.topics))),
        }
    }

    pub fn catalog(&self) -> Result<Catalog> {
        Catalog::load(self.log.clone(), &self.topics)
    }

    /// The schema of every stream that the log holds.
    pub fn streams(&self) -> Result<Vec<Schema>> {
        Ok(self.catalog()?.codecs().map(|codec| codec.schema().clone()).collect())
    }

    pub fn roster(&self) -> Result<Roster> {
        Roster::open(self.log.as_ref(), &self.topics)
    }

    /// On the embedded log, keeps any other process from running these stages until the files are dropped.
    pub fn lock(&self, roles: &[Role]) -> Result<Vec<File>> {
        let Home::Folder(dir) = &self.home else { return Ok(Vec::new()) };
        let take = |role: &Role| {
            let holder = format!("another process runs the {} in {}", role.name(), dir.display());
            StageLock::new(dir, role.name()).take()?.ok_or_else(|| self.already_running(holder))
        };
        roles.iter().map(take).collect()
    }

    pub fn already_running(&self, holder: String) -> Error {
        Error::failed(format!("the pipeline \"{}\" is already running", self.topics.pipeline()))
            .detail(holder)
            .hint("Stop it first, or ask it to do the work with `spoke trigger` or `spoke resync`.")
    }

    pub fn status(&self) -> Result<Status> {
        Ok(overview::combine(&self.processes(&mut self.roster()?)?))
    }

    /// Each process's latest heartbeat, oldest process first, with `stopped` also set for those that died.
    pub fn processes(&self, roster: &mut Roster) -> Result<Vec<Heartbeat>> {
        let Home::Folder(dir) = &self.home else { return roster.settle() };
        let judge = |beat: &Heartbeat| {
            let locked = beat.stages.iter().all(|stage| StageLock::new(dir, stage).is_held());
            Heartbeat { stopped: beat.stopped || !locked, ..beat.clone() }
        };
        Ok(roster.members().into_iter().map(|member| judge(&member.beat)).collect())
    }
}
