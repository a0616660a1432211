//! The pipeline's processes, as their heartbeats show them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use spoke_log::{Consumer, Log, Message, read};
use spoke_proto::status::Heartbeat;
use spoke_proto::time::now_ms;
use spoke_proto::{Result, Topics, stored};

pub const BEAT: Duration = Duration::from_secs(2);
/// A process that has missed three beats is taken for dead.
pub const SILENCE: Duration = Duration::from_secs(6);
/// Only this many messages are read, however many the topic holds between compactions.
const WINDOW: i64 = 256;
/// For a mere look, a beat this old is not worth waiting on.
const WORST_CLOCK_MS: i64 = 3_600_000;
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

/// A consumer that has read a topic's last `messages` messages. `None` if there is no such topic.
pub fn read_last(
    log: &dyn Log,
    topic: &str,
    messages: i64,
    mut visit: impl FnMut(Message),
) -> Result<Option<Box<dyn Consumer>>> {
    let extents = log.extents(topic)?;
    if extents.is_empty() {
        return Ok(None);
    }
    let from = extents.iter().map(|extent| (extent.partition.clone(), extent.start.max(extent.end - messages)));
    let mut consumer = log.consume(&from.collect())?;
    let ends = extents.into_iter().map(|extent| (extent.partition, extent.end)).collect();
    read::until(&mut *consumer, &ends, |message| {
        visit(message);
        Ok(())
    })?;
    Ok(Some(consumer))
}

/// Applies a message of a topic that is keyed by instance. One that cannot be read must not stop the pipeline.
pub fn note<T: DeserializeOwned, V>(latest: &mut BTreeMap<String, V>, message: &Message, wrap: impl Fn(T) -> V) {
    let instance = String::from_utf8_lossy(&message.key).into_owned();
    match message.value.as_deref().map(stored::from_json) {
        Some(Ok(value)) => drop(latest.insert(instance, wrap(value))),
        Some(Err(error)) => tracing::warn!("ignored the message at {}: {}", message.place(), error.message),
        None => drop(latest.remove(&instance)),
    }
}

impl Roster {
    pub fn open(log: &dyn Log, topics: &Topics) -> Result<Self> {
        let mut members = BTreeMap::new();
        let old = |message| note(&mut members, &message, |beat| Member { beat, heard: None });
        let consumer = read_last(log, &topics.status().name, WINDOW, old)?;
        Ok(Self { consumer, opened: Instant::now(), members })
    }

    /// Takes in new beats, waiting a moment if there are none.
    pub fn listen(&mut self) -> Result<()> {
        let Some(consumer) = &mut self.consumer else { return Ok(()) };
        for message in consumer.poll(POLL)? {
            note(&mut self.members, &message, |beat| Member { beat, heard: Some(Instant::now()) });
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

    /// For one who has listened for a while: the latest beats of those that still beat, oldest process first.
    pub fn living(&self) -> Vec<Heartbeat> {
        let living = self.members().into_iter().filter(|member| !member.beat.stopped && self.silence(member) < SILENCE);
        living.map(|member| member.beat.clone()).collect()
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
        let doubtful =
            |member: &Member| !member.beat.stopped && !alive(member) && now - member.beat.at_ms < WORST_CLOCK_MS;
        while self.opened.elapsed() < SILENCE && self.members.values().any(doubtful) {
            self.listen()?;
        }
        let judged =
            |member: &Member| Heartbeat { stopped: member.beat.stopped || !alive(member), ..member.beat.clone() };
        Ok(self.members().into_iter().map(judged).collect())
    }
}

#[cfg(test)]
mod tests {
    use spoke_log::{Record, StageContext};

    use super::*;

    fn beat(ctx: &StageContext, instance: &str, clock_ahead_ms: i64, stopped: bool) {
        let beat =
            Heartbeat { instance: instance.into(), at_ms: now_ms() + clock_ahead_ms, stopped, ..Heartbeat::default() };
        ctx.log.append(&[Record::new(ctx.topics.status().name, instance, Some(stored::to_json(&beat)))]).unwrap();
    }

    #[test]
    fn life_is_told_by_new_beats_whatever_the_clocks_say() {
        let dir = tempfile::tempdir().unwrap();
        let ctx = StageContext::embedded(dir.path()).unwrap();
        let open = || Roster::open(&*ctx.log, &ctx.topics).unwrap();
        beat(&ctx, "killed, fast clock", 600_000, false);
        beat(&ctx, "stopped", 0, true);
        ctx.log.append(&[Record::new(ctx.topics.status().name, "foreign", Some(b"?".to_vec()))]).unwrap();
        let mut roster = open();
        roster.opened -= SILENCE;
        assert_eq!(roster.find_running().unwrap(), None);

        let mut roster = open();
        beat(&ctx, "alive, slow clock", -600_000, false);
        assert_eq!(roster.find_running().unwrap().unwrap().instance, "alive, slow clock");
        roster.opened -= SILENCE;
        let running = roster.settle().unwrap().into_iter().filter(|beat| !beat.stopped).map(|beat| beat.instance);
        assert_eq!(running.collect::<Vec<_>>(), ["alive, slow clock"]);
    }
}
