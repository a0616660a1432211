//! The log on Apache Kafka. A local disk holds only caches.

mod admin;
mod cache;
mod clients;
mod cluster;
mod consumer;
mod errors;
mod lag;
mod membership;
mod native;
mod producer;
mod registry;
mod roll;
mod settings;
mod stage;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
pub use registry::{check_registry, schema_store};
pub use settings::KafkaSettings;
use spoke_proto::{Error, Result, TopicSpec, Topics};

use self::admin::Admin;
use self::cluster::Cluster;
use self::producer::Sender;
use crate::embedded::Import;
use crate::{Consumer, Extent, Log, Membership, Positions, Record, Stage, State, rules};

/// [`MAX_MESSAGE_BYTES`](crate::MAX_MESSAGE_BYTES), and room for headers and framing.
const WIRE_BYTES: &str = "11534336";
const APPEND_TIMEOUT: (&str, &str) = ("message.timeout.ms", "10000");
/// For heartbeats and spending, which are harmless to repeat. An idempotent producer often waits half a second for its
/// id, and a stage cannot start before its first heartbeat.
const REPORTING: &[(&str, &str)] = &[APPEND_TIMEOUT, ("enable.idempotence", "false"), ("max.in.flight", "1")];

pub struct KafkaLog {
    cluster: Arc<Cluster>,
    cache_dir: PathBuf,
    /// These are made when first needed, since a command that only looks on needs none.
    admin: Mutex<Option<Admin>>,
    appender: Mutex<Option<Sender>>,
    reporter: Mutex<Option<Sender>>,
}

impl KafkaLog {
    /// Fails within seconds if no broker answers or the credentials are refused. It creates nothing.
    pub fn connect(settings: &KafkaSettings, topics: &Topics, cache_dir: impl AsRef<Path>) -> Result<Self> {
        let cluster = Arc::new(Cluster::connect(settings, topics)?);
        Ok(Self {
            cluster,
            cache_dir: cache_dir.as_ref().to_owned(),
            admin: Mutex::default(),
            appender: Mutex::default(),
            reporter: Mutex::default(),
        })
    }

    fn admin(&self) -> Result<MappedMutexGuard<'_, Admin>> {
        made(&self.admin, || Admin::new(&self.cluster))
    }
}

fn made<T>(slot: &Mutex<Option<T>>, make: impl FnOnce() -> Result<T>) -> Result<MappedMutexGuard<'_, T>> {
    let mut guard = slot.lock();
    let value = guard.take().map_or_else(make, Ok)?;
    Ok(MutexGuard::map(guard, |slot| slot.insert(value)))
}

/// Opening the stage again creates the topic, and shows its owner that it is a new one.
fn gone(topic: &str) -> Error {
    Error::transient(format!("the topic {topic} is missing, or was deleted and created again"))
}

impl Log for KafkaLog {
    fn ensure_topics(&self, topics: &[TopicSpec]) -> Result<()> {
        self.admin()?.ensure(&self.cluster, topics)
    }

    fn extents(&self, topic: &str) -> Result<Vec<Extent>> {
        self.cluster.extents(topic)
    }

    fn topic_id(&self, topic: &str) -> Result<Option<String>> {
        Ok(self.cluster.description(topic)?.map(|description| description.id))
    }

    fn open_stage(&self, stage: &str) -> Result<Box<dyn Stage>> {
        self.ensure_topics(&[self.cluster.topics.state(stage)])?;
        stage::open(&self.cluster, &self.cache_dir, stage)
    }

    fn peek_state(&self, stage: &str) -> Result<Box<dyn State>> {
        stage::peek(&self.cluster, stage)
    }

    fn consume(&self, from: &Positions) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(consumer::KafkaConsumer::new(&self.cluster, from)?))
    }

    fn append(&self, records: &[Record]) -> Result<()> {
        rules::check_records(records)?;
        let topics = &self.cluster.topics;
        let reports = [topics.status().name, topics.spending().name];
        let (slot, properties) = match records.iter().all(|record| reports.iter().any(|name| *name == *record.topic)) {
            true => (&self.reporter, REPORTING),
            false => (&self.appender, &[APPEND_TIMEOUT][..]),
        };
        let mut sender = made(slot, || Sender::new(&self.cluster, properties))?;
        let sent = records.iter().try_for_each(|record| sender.send_record(record)).and_then(|()| sender.deliver());
        drop(sender);
        // Some errors leave an idempotent producer unusable.
        sent.map(drop).inspect_err(|_| *slot.lock() = None)
    }

    fn join(&self, group: &str, topics: &[String]) -> Result<Box<dyn Membership>> {
        Ok(Box::new(membership::GroupMembership::new(&self.cluster, group, topics)?))
    }

    /// Topics are copied one by one while the pipeline may be running. State goes first, so that no position points
    /// past the copy of its topic, and the catalog last, so that it knows every schema in them.
    fn scratch_copy(&self) -> Result<Arc<dyn Log>> {
        let topics = &self.cluster.topics;
        let (state_prefix, last) = (topics.state("").name, [topics.commands().name, topics.catalog().name]);
        let mut names = self.cluster.own_topics()?;
        names.sort_by_key(|name| (last.contains(name), !name.starts_with(&state_prefix)));
        let import = Import::new()?;
        for name in &names {
            let compacted = self.admin()?.config(&self.cluster, name)?[admin::POLICY] == "compact";
            import.topic(self, name, compacted)?;
            if let Some(stage) = name.strip_prefix(&state_prefix) {
                import.state(name, cache::MARK, stage)?;
            }
        }
        Ok(Arc::new(import.finish()))
    }
}
