//! Stages on Kafka: a transactional producer, a compacted state topic and its cache.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::error::KafkaError;
use rdkafka::producer::Producer;
use spoke_proto::{Error, ErrorKind, Result, stored, time};

use super::cache::{self, MARK, Source};
use super::cluster::Cluster;
use super::lag::LagReporter;
use super::producer::Sender;
use super::roll::{self, Rolls};
use super::{admin, errors, gone};
use crate::state::{Committer, OpenStage, SqliteState, StoredPosition};
use crate::{Commit, Positions, Stage, State, crash_point, database, rules};

/// Sending and then ending a transaction give up within its 60 s. A broker that times it out answers as if a newer
/// instance had started, and an outage must not look like that.
const TIMEOUTS: [(&str, &str); 2] = [("transaction.timeout.ms", "60000"), ("message.timeout.ms", "30000")];
const STEP_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a commit waits for the cluster before it begins.
const OUTAGE: Duration = Duration::from_secs(30);
const WIPE_EVERY: Duration = Duration::from_secs(60);

struct Transactions {
    cluster: Arc<Cluster>,
    name: String,
    state_topic: String,
    sender: Sender,
    /// Of every topic that this instance has touched.
    topic_ids: HashMap<String, String>,
    rolls: Rolls,
    lag: Option<LagReporter>,
    /// After a commit of unknown outcome the cache may be behind, so no other may follow.
    broken: Option<Error>,
    wiped: Instant,
    _cache_lock: Option<File>,
}

/// The state topic must exist.
pub fn open(cluster: &Arc<Cluster>, cache_dir: &Path, name: &str) -> Result<Box<dyn Stage>> {
    let (state_topic, id) = (cluster.topics.state(name).name, cluster.topics.prefixed(name));
    let sender = Sender::new(cluster, &[TIMEOUTS[0], TIMEOUTS[1], ("transactional.id", &id)])?;
    // librdkafka drops its first connection once it knows the brokers, and without another it waits half a second
    // before it looks for the coordinator. Any request to a leader makes one.
    let _ = sender.producer.client().fetch_watermarks(&state_topic, 0, Duration::from_secs(2));
    // Fence first. That also ends the previous instance's open transaction, so the end taken next is final.
    let fenced = sender.producer.init_transactions(OUTAGE);
    fenced.map_err(|error| errors::from_kafka(&format!("could not start transactions as {id}"), &error))?;
    let source = source(cluster, &state_topic)?.ok_or_else(|| gone(&state_topic))?;
    let (db, lock) = cache::open(cache_dir, &source)?;
    cache::catch_up(cluster, &db, &source)?;
    let state = cache::into_state(cluster, db)?;
    let committer = Transactions {
        cluster: cluster.clone(),
        name: name.to_owned(),
        topic_ids: HashMap::from([(state_topic.clone(), source.id)]),
        state_topic,
        sender,
        rolls: Rolls::load(&state, admin::segment_ms(cluster))?,
        lag: None,
        broken: None,
        wiped: Instant::now(),
        _cache_lock: lock,
    };
    Ok(Box::new(OpenStage { state, committer }))
}

pub fn peek(cluster: &Arc<Cluster>, name: &str) -> Result<Box<dyn State>> {
    let source = source(cluster, &cluster.topics.state(name).name)?;
    let db = cache::temporary(source.as_ref())?;
    source.map_or(Ok(()), |source| cache::catch_up(cluster, &db, &source))?;
    Ok(Box::new(cache::into_state(cluster, db)?))
}

fn source(cluster: &Cluster, topic: &str) -> Result<Option<Source>> {
    let found = cluster.description(topic)?.zip(cluster.extents(topic)?.into_iter().next());
    Ok(found.map(|(description, extent)| Source { id: description.id, extent }))
}

impl Committer for Transactions {
    fn commit(&mut self, state: &SqliteState, mut commit: Commit) -> Result<()> {
        if let Some(error) = &self.broken {
            return Err(error.clone());
        }
        self.check_topics(&commit)?;
        for (partition, &offset) in &commit.positions {
            let topic_id = self.topic_ids.get(&*partition.topic).cloned();
            commit.state.extend([StoredPosition { partition: partition.clone(), offset, topic_id }.entry()]);
        }
        let outcome = self.roll(&mut commit).and_then(|()| self.transact(&commit));
        let outcome = outcome.map_err(|error| self.abandon(error)).and_then(|mark_offset| {
            crash_point("log.after_commit_before_cache");
            // The commit marker takes the offset after the mark.
            self.update_cache(state, &commit, mark_offset + 2)
        });
        self.broken = outcome.clone().err().filter(|error| !error.is(ErrorKind::Refused));
        // The commit is durable, so its caller must not hear of a failure here.
        if outcome.is_ok()
            && let Err(error) = self.show_lag(commit.positions)
        {
            tracing::warn!("could not report the stage's lag: {error}");
        }
        outcome
    }
}

impl Transactions {
    /// Kafka would let a producer go on writing to a topic that was deleted and made again, and so leave half a state.
    fn check_topics(&mut self, commit: &Commit) -> Result<()> {
        let mut written = Vec::from_iter(commit.records.iter().map(|record| &*record.topic));
        written.dedup();
        written.push(&self.state_topic);
        let read = commit.positions.keys().map(|partition| &*partition.topic);
        let found = self.cluster.describe(written.iter().copied().chain(read), OUTAGE)?;
        if let Some(topic) = written.iter().find(|topic| !found.contains_key(**topic)) {
            return Err(gone(topic));
        }
        for (topic, now) in found {
            if *self.topic_ids.entry(topic.clone()).or_insert_with(|| now.id.clone()) != now.id {
                return Err(gone(&topic));
            }
        }
        Ok(())
    }

    fn roll(&mut self, commit: &mut Commit) -> Result<()> {
        let failed = |error: KafkaError| errors::from_kafka("could not close the topics' segments", &error);
        let now_ms = time::now_ms();
        let due = self.rolls.due(now_ms);
        if !due.is_empty() {
            self.sender.producer.begin_transaction().map_err(failed)?;
            for (topic, found) in self.cluster.describe(due.iter().map(String::as_str), OUTAGE)? {
                (0..found.partitions).try_for_each(|index| self.sender.send_tombstone(&topic, index, roll::KEY))?;
            }
            self.sender.deliver()?;
            self.sender.producer.abort_transaction(STEP_TIMEOUT).map_err(failed)?;
        }
        self.rolls.note(due, commit, now_ms);
        Ok(())
    }

    /// Returns the offset of the mark.
    fn transact(&mut self, commit: &Commit) -> Result<i64> {
        let failed = |error: KafkaError| errors::from_kafka("could not commit to Kafka", &error);
        self.sender.producer.begin_transaction().map_err(failed)?;
        commit.records.iter().try_for_each(|record| self.sender.send_record(record))?;
        for (key, value) in &commit.state {
            self.sender.send_state(&self.state_topic, key, value.as_deref(), false)?;
        }
        // So even an empty commit writes something, and learns whether it has been fenced.
        self.sender.send_state(&self.state_topic, MARK, Some(&stored::to_bytes(&())), true)?;
        let mark_offset = self.sender.deliver()?;
        crash_point("log.after_send_before_commit");
        self.sender.producer.commit_transaction(STEP_TIMEOUT).map_err(failed)?;
        Ok(mark_offset)
    }

    fn show_lag(&mut self, mut positions: Positions) -> Result<()> {
        let commands = self.cluster.topics.commands().name;
        positions.retain(|at, offset| *at.topic != commands && *offset >= 0 && self.topic_ids.contains_key(&*at.topic));
        if !positions.is_empty() {
            let start = || LagReporter::start(&self.cluster, self.cluster.topics.prefixed(&self.name));
            let reporter = self.lag.take().map_or_else(start, Ok)?;
            self.lag.insert(reporter).show(positions);
        }
        Ok(())
    }

    /// Aborts, so that consumers need not wait for the timeout. The answer also tells whether the cause was fencing.
    fn abandon(&self, error: Error) -> Error {
        self.sender.discard();
        let aborted = self.sender.producer.abort_transaction(STEP_TIMEOUT / 4);
        let abort_error = aborted.err().map(|cause| errors::from_kafka("could not abort", &cause));
        let fatal =
            self.sender.producer.client().fatal_error().map(|(code, reason)| errors::from_code("", code, reason));
        if [Some(&error), abort_error.as_ref(), fatal.as_ref()].into_iter().flatten().any(|e| e.is(ErrorKind::Fenced)) {
            return rules::fenced(&self.name);
        }
        match abort_error {
            Some(_) if error.is(ErrorKind::Refused) => Error { kind: ErrorKind::Transient, ..error },
            _ => error,
        }
    }

    fn update_cache(&mut self, state: &SqliteState, commit: &Commit, next_offset: i64) -> Result<()> {
        let mut updated = cache::apply(&state.db, &commit.state, next_offset, true);
        if self.wiped.elapsed() >= WIPE_EVERY {
            self.wiped = Instant::now();
            updated = updated.and_then(|()| database::empty_write_ahead_log(&state.db));
        }
        // Kafka has the commit, so opening the stage again mends this.
        updated.map_err(|error| Error { kind: ErrorKind::Transient, ..error })
    }
}
