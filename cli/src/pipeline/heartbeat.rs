//! Publishes this process's status, on a thread of its own so that a busy or blocked stage never looks dead.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use spoke_log::{Board, Record};
use spoke_proto::status::{Heartbeat, Status};
use spoke_proto::time::now_ms;
use spoke_proto::{Result, stored};

use super::roster::{BEAT, Member, Roster};
use super::spending::Spending;
use super::stages::Role;
use super::{Pipeline, instance};
use crate::output::listed;

/// How long a process that is gone stays in `spoke status` once others do its work.
const FORGET_AFTER: Duration = Duration::from_secs(10);
/// An unreachable log must not keep the process from exiting.
const LAST_BEAT_WAIT: Duration = Duration::from_secs(5);
/// How soon a change in the [`outline`] is told.
const GLANCE: Duration = Duration::from_millis(250);

/// Beats until dropped, then says that the process has stopped.
pub struct Pulse {
    stop: Option<Sender<()>>,
    stopped: Receiver<()>,
}

pub struct Heart {
    pipeline: Pipeline,
    board: Board,
    stages: Vec<String>,
    roster: Roster,
    spending: Option<Spending>,
}

impl Heart {
    pub fn new(pipeline: &Pipeline, board: &Board, roles: &[Role], spending: Option<Spending>) -> Result<Self> {
        let stages = roles.iter().map(|role| role.name().to_owned()).collect();
        Ok(Self { pipeline: pipeline.clone(), board: board.clone(), stages, roster: pipeline.roster()?, spending })
    }

    /// With `once`, it refuses to start beside another process. On the embedded log the locks have seen to that.
    pub fn start(mut self, once: bool) -> Result<Pulse> {
        let on_kafka = self.pipeline.kafka().is_some();
        if once
            && on_kafka
            && let Some(other) = self.roster.find_running()?
        {
            let stages = listed(&other.stages, "and");
            return Err(self.pipeline.already_running(format!("{} runs the {stages}", other.instance)));
        }
        let alone = once || !on_kafka;
        let mut beat = Heartbeat {
            instance: instance().to_owned(),
            stages: self.stages.clone(),
            started_ms: now_ms(),
            ..Heartbeat::default()
        };
        self.publish(&mut beat, alone)?;
        let (stop, stopping) = mpsc::channel::<()>();
        let (running, stopped) = mpsc::channel::<()>();
        std::thread::spawn(move || {
            let _running = running;
            let mut last = Instant::now();
            while !beat.stopped {
                beat.stopped = stopping.recv_timeout(GLANCE) == Err(RecvTimeoutError::Disconnected);
                let news = self.board.update(|status| outline(status) != outline(&beat.status));
                if beat.stopped || news || last.elapsed() >= BEAT {
                    last = Instant::now();
                    match self.beat(&mut beat) {
                        Ok(()) => self.board.healed("heartbeat"),
                        Err(error) => {
                            self.board.problem("heartbeat", &error);
                            // Someone may have deleted the topic. If this fails too, the problem stays on show.
                            let _ = beat.stopped || self.pipeline.ensure_topics().is_ok();
                        }
                    }
                }
            }
        });
        Ok(Pulse { stop: Some(stop), stopped })
    }

    fn beat(&mut self, beat: &mut Heartbeat) -> Result<()> {
        let exchanged = self.spending.as_mut().map_or(Ok(()), Spending::exchange);
        self.publish(beat, false)?;
        if !beat.stopped && self.roster.listen().is_err() {
            self.roster = self.pipeline.roster()?;
        }
        exchanged
    }

    /// `alone` says that no other process can be doing this one's work.
    fn publish(&self, beat: &mut Heartbeat, alone: bool) -> Result<()> {
        (beat.at_ms, beat.status) = (now_ms(), self.board.snapshot());
        let topic = self.pipeline.topics.status().name;
        // One that is wrongly forgotten is back with its next beat.
        let replaced = |member: &&Member| {
            let same_work = member.beat.stages.iter().any(|stage| self.stages.contains(stage));
            let gone = alone || member.beat.stopped || self.roster.silence(member) > FORGET_AFTER;
            same_work && gone && member.beat.instance != instance()
        };
        let forget = |member: &Member| Record::new(topic.as_str(), member.beat.instance.as_str(), None);
        let mut records: Vec<_> = self.roster.members().into_iter().filter(replaced).map(forget).collect();
        records.push(Record::new(topic.as_str(), instance(), Some(stored::to_json(beat))));
        self.pipeline.log.append(&records)
    }
}

/// What people wait for: phases, problems, held rows and the outcomes of commands.
fn outline(status: &Status) -> impl PartialEq {
    let phases = status.sources.values().map(|source| source.phase);
    let phases = phases.chain(status.streams.values().map(|stream| stream.phase));
    let phases = phases.chain(status.targets.values().map(|target| target.phase));
    let syncs = status.syncs.values().map(|sync| (sync.phase, sync.held));
    (Vec::from_iter(phases), Vec::from_iter(syncs), status.problems.len(), status.commands.last())
}

impl Drop for Pulse {
    fn drop(&mut self) {
        self.stop = None;
        if self.stopped.recv_timeout(LAST_BEAT_WAIT) == Err(RecvTimeoutError::Timeout) {
            tracing::warn!("could not tell the log that this process has stopped");
        }
    }
}
