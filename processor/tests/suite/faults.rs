//! Outages, unclear commits and second instances.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use spoke_log::{Commit, Consumer, Extent, Log, Membership, Positions, Record, SchemaStore, Stage, State, Visitor};
use spoke_proto::{Error, ErrorKind, Result, TopicSpec};

use crate::crm::{deal, deals, load};
use crate::rig::{Rig, kafka_context, wait_for};

/// A log on which every `every`th commit ends in an outage, in turn before and after it has taken effect.
pub struct Flaky {
    log: Arc<dyn Log>,
    every: u64,
    commits: Arc<AtomicU64>,
}

impl Flaky {
    /// Returns the count of commits.
    pub fn install(rig: &mut Rig, every: u64) -> Arc<AtomicU64> {
        let commits = Arc::new(AtomicU64::new(0));
        rig.ctx.log = Arc::new(Self { log: rig.ctx.log.clone(), every, commits: commits.clone() });
        commits
    }
}

struct FlakyStage(Box<dyn Stage>, u64, Arc<AtomicU64>);

impl Stage for FlakyStage {
    fn commit(&mut self, commit: Commit) -> Result<()> {
        let count = self.2.fetch_add(1, Relaxed) + 1;
        if !count.is_multiple_of(2 * self.1) {
            self.0.commit(commit)?;
        }
        if count.is_multiple_of(self.1) { Err(Error::transient("the reply was lost")) } else { Ok(()) }
    }
}

impl State for FlakyStage {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.0.get(key)
    }

    fn scan(&self, from: &[u8], to: &[u8], visit: &mut Visitor) -> Result<()> {
        self.0.scan(from, to, visit)
    }

    fn positions(&self) -> Positions {
        self.0.positions()
    }
}

impl Log for Flaky {
    fn open_stage(&self, stage: &str) -> Result<Box<dyn Stage>> {
        Ok(Box::new(FlakyStage(self.log.open_stage(stage)?, self.every, self.commits.clone())))
    }

    fn ensure_topics(&self, topics: &[TopicSpec]) -> Result<()> {
        self.log.ensure_topics(topics)
    }

    fn extents(&self, topic: &str) -> Result<Vec<Extent>> {
        self.log.extents(topic)
    }

    fn topic_id(&self, topic: &str) -> Result<Option<String>> {
        self.log.topic_id(topic)
    }

    fn scratch_copy(&self) -> Result<Arc<dyn Log>> {
        self.log.scratch_copy()
    }

    fn peek_state(&self, stage: &str) -> Result<Box<dyn State>> {
        self.log.peek_state(stage)
    }

    fn consume(&self, from: &Positions) -> Result<Box<dyn Consumer>> {
        self.log.consume(from)
    }

    fn append(&self, records: &[Record]) -> Result<()> {
        self.log.append(records)
    }

    fn join(&self, group: &str, topics: &[String]) -> Result<Box<dyn Membership>> {
        self.log.join(group, topics)
    }
}

#[test]
fn on_kafka_unclear_commits_and_a_lost_disk_lose_and_repeat_nothing() {
    let mut rig = Rig::kafka();
    rig.query("total", "select count(*) as deals, sum(amount) as total from deals");
    rig.query("moves", "select _id, before(amount) as was, amount from deals_changes");
    rig.query("stages", "select stage, count(*) as deals from deals group by stage");
    let commits = Flaky::install(&mut rig, 3);
    rig.send(load(&deals(), &["_id=1, amount=0.1", "_id=2, amount=0.2"]));
    for amount in 1..=3 {
        rig.send([deal(&format!("_id=1, amount={amount}"))]);
        rig.start(false).drain().unwrap();
    }
    assert!(commits.load(Relaxed) >= 6);
    let new_disk = tempfile::tempdir().unwrap();
    rig.ctx = kafka_context(rig.ctx.topics.pipeline(), new_disk.path());
    rig.apply([deal("_id=3, amount=0.1")]);
    assert_eq!(rig.story("deals"), ["r 1", "r 2", "u 1", "u 1", "u 1", "c 3"]);
    assert_eq!(rig.rows("moves"), ["1|0.1|1", "1|1|2", "1|2|3", "3||0.1"]);
    assert_eq!([rig.rows("total"), rig.rows("stages")], [["3|3.3"], ["|3"]]);
}

struct Registry(Arc<dyn SchemaStore>, Arc<AtomicU64>);

impl SchemaStore for Registry {
    fn register(&self, topic: &str, avro_schema: &str) -> Result<Vec<u8>> {
        if self.1.load(Relaxed) == 0 {
            Err(Error::transient("the registry is down"))
        } else {
            self.0.register(topic, avro_schema)
        }
    }
}

#[test]
fn a_registry_outage_is_shown_and_waited_out() {
    let (mut rig, is_up) = (Rig::new(), Arc::new(AtomicU64::new(0)));
    rig.ctx.schemas = Arc::new(Registry(rig.ctx.schemas.clone(), is_up.clone()));
    rig.send(load(&deals(), &["_id=1"]));
    let processor = rig.start(false);
    wait_for("the problem", || rig.problem("kafka.schema_registry").is_some());
    is_up.store(1, Relaxed);
    processor.drain().unwrap();
    assert_eq!(rig.story("deals"), ["r 1"]);
    assert_eq!(rig.problem("kafka.schema_registry"), None);
}

#[test]
fn a_replaced_processor_exits_and_its_cache_does_not_hold_up_the_new_one() {
    let mut rig = Rig::new();
    rig.query("total", "select sum(amount) as total from deals");
    rig.send(load(&deals(), &["_id=1, amount=1"]));
    let old = rig.start(false);
    wait_for("the total", || rig.catalog().get("total").is_some_and(|total| total.entry().loaded));
    rig.run();
    rig.apply([deal("_id=2, amount=2")]);
    assert_eq!(old.join().unwrap_err().kind, ErrorKind::Fenced);
    rig.apply([deal("_id=3, amount=4")]);
    assert_eq!(rig.rows("total"), ["7"]);
    assert_eq!(rig.story("total").len(), 3);
}

#[test]
fn a_damaged_cache_is_rebuilt_and_nothing_is_emitted_again() {
    let mut rig = Rig::new();
    rig.query("stages", "select stage, count(*) as deals from deals group by stage");
    rig.apply(load(&deals(), &["_id=1, stage=a", "_id=2, stage=b"]));
    std::fs::write(rig.ctx.cache_dir.join("queries.db"), "not a database, and long enough to be read as one").unwrap();
    rig.apply([deal("_id=2, stage=a")]);
    assert_eq!(rig.story("stages"), ["r a", "r b", "u a", "d b"]);
}
