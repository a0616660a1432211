//! The pipeline's processes, as their heartbeats show them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use spoke_log::{Consumer, Extent, Log, Message, Positions};
use spoke_proto::status::Heartbeat;
use spoke_proto::time::now_ms;
use spoke_proto::{Result, Topics, stored};

pub const BEAT: Duration = Duration::from_secs(2);
/// A process that has missed three beats is taken for dead.
pub const SILENCE: Duration = Duration::from_secs(6);
/// Only this many messages are read, however many the topic holds between compactions.
const WINDOW: i64 = 256;
const POLL: Duration = Duration::from_millis(200);

pub struct Member {
    pub beat: Heartbeat,
    /// When its latest beat arrived, if that was after the roster was opened.
    heard: Option<Instant>,
}

/// Judges by when beats arrive, not by the times written in them, since the processes' clocks may differ.
pub struct Roster {
    consumer: Option<Box<dyn Consumer>>,
    opened: Instant,
    members: BTreeMap<String, Member>,
}

/// A consumer of a small topic, which has been read from `start` to its present end. `None` if there is no such topic.
pub fn read_through(
    log: &dyn Log,
    topic: &str,
    start: impl Fn(&Extent) -> i64,
    mut visit: impl FnMut(Message),
) -> Result<Option<Box<dyn Consumer>>> {
    let extents = log.extents(topic)?;
    if extents.is_empty() {
        return Ok(None);
    }
    let from: Positions = extents.iter().map(|extent| (extent.partition.clone(), start(extent))).collect();
    let mut consumer = log.consume(&from)?;
    while !reached(&consumer.positions(), &extents) {
        consumer.poll(POLL)?.into_iter().for_each(&mut visit);
    }
    Ok(Some(consumer))
}

pub fn reached(positions: &Positions, extents: &[Extent]) -> bool {
    extents.iter().all(|extent| positions.get(&extent.partition).copied().unwrap_or(extent.start) >= extent.end)
}

fn note(members: &mut BTreeMap<String, Member>, message: Message, heard: Option<Instant>) {
    let instance = String::from_utf8_lossy(&message.key).into_owned();
    match message.value.as_deref().map(stored::from_json) {
        Some(Ok(beat)) => drop(members.insert(instance, Member { beat, heard })),
        Some(Err(error)) => tracing::warn!("passing over {}: {error}", message.place()),
        None => drop(members.remove(&instance)),
    }
}

impl Roster {
    pub fn open(log: &dyn Log, topics: &Topics) -> Result<Self> {
        let mut members = BTreeMap::new();
        let start = |extent: &Extent| extent.start.max(extent.end - WINDOW);
        let consumer = read_through(log, &topics.status().name, start, |message| note(&mut members, message, None))?;
        Ok(Self { consumer, opened: Instant::now(), members })
    }

    /// Takes in new beats, waiting a moment if there are none.
    pub fn listen(&mut self) -> Result<()> {
        let Some(consumer) = &mut self.consumer else { return Ok(()) };
        for message in consumer.poll(POLL)? {
            note(&mut self.members, message, Some(Instant::now()));
        }
        Ok(())
    }

    /// Oldest first.
    pub fn members(&self) -> Vec<&Member> {
        let mut members: Vec<_> = self.members.values().collect();
        members.sort_by_key(|member| member.beat.started_ms);
        members
    }

    pub fn silence(&self, member: &Member) -> Duration {
        member.heard.unwrap_or(self.opened).elapsed()
    }

    /// A process that is running for certain, because it beats while we listen. Takes [`SILENCE`] at most, and no time
    /// if all have stopped in good order.
    pub fn find_running(&mut self) -> Result<Option<Heartbeat>> {
        loop {
            let mut unstopped = self.members.values().filter(|member| !member.beat.stopped).peekable();
            let undecided = unstopped.peek().is_some() && self.opened.elapsed() < SILENCE;
            match unstopped.find(|member| member.heard.is_some()) {
                None if undecided => self.listen()?,
                found => return Ok(found.map(|member| member.beat.clone())),
            }
        }
    }

    /// Everyone's latest beat, with `stopped` also set for those that died. A beat dated just now is believed; about
    /// an older one, which may only come from a slow clock, it listens for a while.
    pub fn settle(&mut self) -> Result<Vec<Heartbeat>> {
        let now = now_ms();
        let alive = |member: &Member| {
            member.heard.is_some() || u128::from(now.abs_diff(member.beat.at_ms)) < SILENCE.as_millis()
        };
        while self.opened.elapsed() < SILENCE && self.members.values().any(|member| !member.beat.stopped && !alive(member)) {
            self.listen()?;
        }
        let judged = |member: &Member| Heartbeat { stopped: member.beat.stopped || !alive(member), ..member.beat.clone() };
        Ok(self.members().into_iter().map(judged).collect())
    }
}
