//! Commands, lost state, downtime, a wrong clock, a wrong account and unclear commits.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::json;
use spoke_log::{Commit, Consumer, Extent, Log, Membership, Positions, Record, Stage, State, Visitor};
use spoke_proto::command::Action;
use spoke_proto::{Error, ErrorKind, Result, TopicSpec, time};
use spoke_simulator::{Churn, Config, Simulator};

use super::rig::{DAY, MINUTE, Rig, account};

fn sales() -> (Config, serde_json::Value) {
    (account(&[("deals", 150), ("companies", 30)]), json!({ "objects": ["deals", "companies"] }))
}

#[track_caller]
fn assert_all_equal(rig: &Rig) {
    rig.assert_equal("deals");
    rig.assert_equal("companies");
    rig.assert_links_equal("deals", "companies");
}

#[tokio::test]
async fn a_resync_sends_every_row_again_and_says_when_it_is_done() {
    let (config, settings) = sales();
    let mut rig = Rig::loaded(config, settings).await;
    rig.stop().await;
    let id = rig.command(Action::ResyncStream { stream: "deals".to_owned() });
    rig.command(Action::ResyncStream { stream: "owners".to_owned() });
    assert_eq!((rig.poll().await.len(), rig.replica.needless.len()), (0, 150));
    let outcomes = rig.ctx.board.snapshot().commands;
    assert_eq!(Vec::from_iter(outcomes.into_iter().map(|outcome| (outcome.id, outcome.error))), [(id, None)]);

    rig.stop().await;
    rig.command(Action::ResyncStream { stream: "*".to_owned() });
    rig.poll().await;
    assert_eq!(rig.replica.needless.len(), 150 + 180 + rig.sim.links("deals", "companies").count());
    assert_all_equal(&rig);
}

#[tokio::test]
async fn lost_state_leaves_no_row_that_hubspot_lacks() {
    let (config, settings) = sales();
    let mut rig = Rig::loaded(config, settings).await;
    rig.lose_state().await;
    Churn::new(&rig.sim, 4).steps(150);
    rig.sim.flush_index();
    rig.poll().await;
    assert!(rig.replica.difference(&rig.sim, "deals").is_some());
    for (stream, ids) in std::mem::take(&mut rig.replica.left_over) {
        rig.command(Action::Reread { stream, ids });
    }
    rig.poll().await;
    assert_all_equal(&rig);
}

#[tokio::test]
async fn one_run_makes_up_for_a_month_of_downtime() {
    let (config, settings) = sales();
    let mut rig = Rig::loaded(config, settings).await;
    rig.stop().await;
    let mut churn = Churn::new(&rig.sim, 5);
    for _ in 0..30 {
        churn.steps(10);
        rig.sim.advance(DAY);
    }
    rig.poll().await;
    assert_all_equal(&rig);
}

#[tokio::test]
async fn a_local_clock_that_is_off_loses_no_edit() {
    for minutes in [-10, 10] {
        let config = Config { start: Some(time::now_ms() + minutes * 60_000), ..account(&[("deals", 3)]) };
        let mut rig = Rig::loaded(config, json!({ "objects": ["deals"] })).await;
        rig.sim.edit("deals", rig.id("deals", 0), &[("dealname", "edited")]);
        assert_eq!(rig.poll().await.len(), 1);
    }
}

#[tokio::test]
async fn the_token_of_another_account_is_refused_and_changes_nothing() {
    let mut rig = Rig::of("deals", 5).await;
    rig.stop().await;
    let other = Simulator::start(Config { account_id: 7, ..account(&[("deals", 2)]) });
    rig.hubspot.base_url = other.url();
    let error = spoke_reader::run(rig.ctx.clone(), rig.client(), rig.settings.clone()).await.unwrap_err();
    assert!(error.is(ErrorKind::Failed) && error.message.contains("account 7"), "{error}");
    rig.replica.catch_up(&rig.ctx);
    assert_eq!((rig.replica.events.len(), other.calls().total()), (0, 1));
}

#[tokio::test]
async fn a_fenced_reader_exits() {
    let mut rig = Rig::new(account(&[("deals", 3)]), json!({ "objects": ["deals"], "poll_interval": "50ms" }));
    let running = tokio::spawn(spoke_reader::run(rig.ctx.clone(), rig.client(), rig.settings.clone()));
    rig.eventually(|rig| rig.replica.loaded.contains("deals")).await;
    let _successor = rig.ctx.log.open_stage("reader").unwrap();
    assert_eq!(running.await.unwrap().unwrap_err().kind, ErrorKind::Fenced);
}

#[tokio::test]
async fn commits_with_an_unknown_outcome_lose_and_repeat_nothing() {
    let (config, settings) = sales();
    let mut rig = Rig::loaded(config, settings).await;
    rig.stop().await;
    Churn::new(&rig.sim, 6).steps(60);
    rig.sim.advance(DAY + MINUTE);
    let mut ctx = rig.ctx.clone();
    let failures = Arc::new(AtomicU64::new(2));
    ctx.log = Arc::new(Unsure { inner: ctx.log, failures: failures.clone() });
    ctx.once = true;
    ctx.drain.cancel();
    spoke_reader::run(ctx, rig.client(), rig.settings.clone()).await.unwrap();
    rig.replica.catch_up(&rig.ctx);
    assert_all_equal(&rig);
    assert_eq!((failures.load(Ordering::Relaxed), &rig.replica.needless), (0, &vec![]));
}

/// Its first commits with records fail: by turns, one after it was made and one before.
struct Unsure<T> {
    inner: T,
    failures: Arc<AtomicU64>,
}

impl Stage for Unsure<Box<dyn Stage>> {
    fn commit(&mut self, commit: Commit) -> Result<()> {
        if commit.records.is_empty() || self.failures.load(Ordering::Relaxed) == 0 {
            return self.inner.commit(commit);
        }
        if self.failures.fetch_sub(1, Ordering::Relaxed) % 2 == 1 {
            self.inner.commit(commit)?;
        }
        Err(Error::transient("the broker went away"))
    }
}

impl State for Unsure<Box<dyn Stage>> {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.inner.get(key)
    }

    fn scan(&self, from: &[u8], to: &[u8], visit: &mut Visitor) -> Result<()> {
        self.inner.scan(from, to, visit)
    }

    fn positions(&self) -> Positions {
        self.inner.positions()
    }
}

impl Log for Unsure<Arc<dyn Log>> {
    fn open_stage(&self, stage: &str) -> Result<Box<dyn Stage>> {
        Ok(Box::new(Unsure { inner: self.inner.open_stage(stage)?, failures: self.failures.clone() }))
    }

    fn ensure_topics(&self, topics: &[TopicSpec]) -> Result<()> {
        self.inner.ensure_topics(topics)
    }

    fn extents(&self, topic: &str) -> Result<Vec<Extent>> {
        self.inner.extents(topic)
    }

    fn topic_id(&self, topic: &str) -> Result<Option<String>> {
        self.inner.topic_id(topic)
    }

    fn peek_state(&self, stage: &str) -> Result<Box<dyn State>> {
        self.inner.peek_state(stage)
    }

    fn consume(&self, from: &Positions) -> Result<Box<dyn Consumer>> {
        self.inner.consume(from)
    }

    fn append(&self, records: &[Record]) -> Result<()> {
        self.inner.append(records)
    }

    fn join(&self, group: &str, topics: &[String]) -> Result<Box<dyn Membership>> {
        self.inner.join(group, topics)
    }

    fn scratch_copy(&self) -> Result<Arc<dyn Log>> {
        self.inner.scratch_copy()
    }
}
