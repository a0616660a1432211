//! Keeps each sync running on exactly one writer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use spoke_hubspot::{Client, Purpose};
use spoke_log::{Membership, StageContext};
use spoke_proto::status::Phase;
use spoke_proto::{ErrorKind, Result, time};

use super::hub::{Hub, Imagined};
use super::ledger::subject;
use super::settings::{Mode, SyncSettings, Syncs};
use super::siblings::Siblings;
use super::worker::Worker;
use crate::retry;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// Each new start costs a few calls.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const ELECTION_POLL: Duration = Duration::from_millis(200);
const ATTEMPTS_ONCE: u32 = 3;

/// Runs every sync until the stage stops or has drained. One that fails does not hold up the others.
pub async fn run(ctx: StageContext, client: Client, syncs: Syncs) -> Result<()> {
    syncs.iter().try_for_each(|(name, settings)| settings.validate(name))?;
    let (siblings, started_ms) = (Arc::new(Siblings::default()), time::now_ms());
    let imagined = ctx.dry_run.then(Imagined::default);
    for (name, settings) in &syncs {
        ctx.board.update(|status| status.sync(name).from.clone_from(&settings.from));
        // A single run has no later chance, so the others wait for this sync from the start.
        if ctx.once && settings.mode.is_some_and(|mode| mode != Mode::Update) {
            siblings.begin_creating(name, None);
        }
    }
    let threads = syncs.into_iter().map(|(name, settings)| {
        let post = Post { ctx: ctx.clone(), name, settings, siblings: siblings.clone(), started_ms, seat: None };
        Hub::on_thread(&client, Purpose::Write, imagined.clone(), move |hub| post.keep(hub))
    });
    futures::future::join_all(threads).await.into_iter().collect()
}

/// One sync in this process, whether or not it is the active one.
pub struct Post {
    pub ctx: StageContext,
    pub name: String,
    pub settings: SyncSettings,
    pub siblings: Arc<Siblings>,
    pub started_ms: i64,
    /// The members share a topic of one partition, and whoever has it is elected.
    seat: Option<Box<dyn Membership>>,
}

impl Post {
    /// A single run holds no election: it has made sure that no other process is running.
    pub fn is_active(&self) -> bool {
        let elected = |seat: &dyn Membership| seat.assigned().is_some_and(|partitions| !partitions.is_empty());
        !self.ctx.stop.is_cancelled() && (self.ctx.once || self.seat.as_deref().is_some_and(elected))
    }

    pub fn show(&self, phase: Phase) {
        self.ctx.board.update(|status| status.sync(&self.name).phase = phase);
    }

    fn keep(mut self, hub: &Hub) -> Result<()> {
        let (subject, mut pause, mut attempts) = (subject(&self.name), FIRST_PAUSE, 0);
        while !self.ctx.stop.is_cancelled() {
            let began = Instant::now();
            let error = match self.serve(hub) {
                Ok(true) => break,
                Ok(false) => continue,
                Err(_) if self.ctx.stop.is_cancelled() => break,
                Err(error) => error,
            };
            attempts += 1;
            if began.elapsed() > LONGEST_PAUSE {
                pause = FIRST_PAUSE;
            }
            // Being fenced is how a sync moves to another writer. This one stands by.
            if self.ctx.once || !error.is(ErrorKind::Fenced) {
                let error = error.during(format!("[{subject}] has stopped"));
                self.ctx.board.problem(&subject, &error);
                self.show(Phase::Failing);
                if self.ctx.once && (attempts == ATTEMPTS_ONCE || !error.is(ErrorKind::Transient)) {
                    return Err(error);
                }
            }
            if !self.ctx.once {
                self.siblings.end_creating(&self.name);
            }
            retry::pause(&self.ctx, pause);
            pause = LONGEST_PAUSE.min(pause * 3 / 2);
        }
        Ok(())
    }

    /// `true` once the stage has drained.
    fn serve(&mut self, hub: &Hub) -> Result<bool> {
        if !self.ctx.once && self.seat.is_none() {
            let (topics, topic) = (&self.ctx.topics, self.ctx.topics.commands());
            self.ctx.log.ensure_topics(std::slice::from_ref(&topic))?;
            self.seat = Some(self.ctx.log.join(&topics.prefixed(&subject(&self.name)), &[topic.name])?);
        }
        if self.is_active() {
            return Worker::open(self, hub)?.run();
        }
        // The active writer reports the counts.
        self.ctx.board.healed(&subject(&self.name));
        self.ctx.board.update(|status| status.syncs.remove(&self.name));
        retry::pause(&self.ctx, ELECTION_POLL);
        Ok(self.ctx.drain.is_cancelled())
    }
}

impl Drop for Post {
    fn drop(&mut self) {
        self.siblings.end_creating(&self.name);
    }
}
