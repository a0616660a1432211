//! Following the target's streams and handing their changes to the courier.

use std::time::Duration;

use spoke_log::{Inbox, Membership, Positions, StageContext, crash_point};
use spoke_proto::command::Action;
use spoke_proto::names::matches_any;
use spoke_proto::reject::Reject;
use spoke_proto::status::Phase;
use spoke_proto::time::now_ms;
use spoke_proto::{Error, Result, StreamKind};

use super::Target;
use super::outbox::{Outbox, Sources};
use super::parcel::Parcel;
use crate::follow::{Batch, Follower, Start};
use crate::retry::{self, Health};

const BATCH_BYTES: usize = 2 << 20;
const RETRIED_AT_ONCE: usize = 100;
const STANDBY_LOOK: Duration = Duration::from_millis(100);

struct Worker<'a> {
    ctx: &'a StageContext,
    target: &'a Target,
    outbox: Outbox<'a>,
    follower: Follower,
    sources: Sources,
    streams: Vec<String>,
}

/// One writer sends, since order for a key needs one sender. The others stand by.
pub fn run(ctx: &StageContext, target: &Target, membership: &dyn Membership, health: &mut Health) -> Result<()> {
    let elected = || membership.assigned().map(|partitions| !partitions.is_empty());
    while !ctx.stop.is_cancelled() {
        match elected() {
            Some(true) if lead(ctx, target, health, || elected() != Some(false))? => break,
            Some(false) if ctx.drain.is_cancelled() => break,
            _ => std::thread::sleep(STANDBY_LOOK),
        }
    }
    Ok(())
}

/// Returns whether it has drained.
fn lead(ctx: &StageContext, target: &Target, health: &mut Health, elected: impl Fn() -> bool) -> Result<bool> {
    // Opening the outbox fences the last sender, so the positions read from it are final.
    let outbox = Outbox::open(ctx, target)?;
    let mut inbox = Inbox::open(ctx.log.clone(), &ctx.topics, &outbox.positions())?;
    let (sources, follower) = (outbox.sources()?, Follower::new(ctx)?);
    let mut worker = Worker { ctx, target, outbox, follower, sources, streams: Vec::new() };
    while !ctx.stop.is_cancelled() && elected() {
        worker.follow_new_streams()?;
        for command in inbox.poll(Duration::ZERO)? {
            worker.obey(&command.id, command.action, health)?;
        }
        inbox.save(&mut worker.outbox.commit);
        worker.outbox.flush()?;
        let done = worker.follower.drained()?;
        if !done {
            let batch = worker.follower.next(BATCH_BYTES, Duration::ZERO)?;
            worker.deliver(batch, health)?;
        }
        health.worked(ctx, &target.name);
        let lag = worker.follower.lag()?;
        ctx.board.update(|status| {
            let status = status.target(&target.name);
            (status.phase, status.lag) = (if done { Phase::Done } else { Phase::Live }, lag);
            status.streams.clone_from(&worker.streams);
        });
        if done {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Worker<'_> {
    fn follow_new_streams(&mut self) -> Result<()> {
        let mut from = Positions::new();
        for codec in self.follower.streams()? {
            let stream = &codec.schema().stream;
            if self.target.takes(codec.schema()) && !self.streams.contains(stream) {
                from.extend(self.first_positions(stream)?);
                self.streams.push(stream.clone());
            }
        }
        if !from.is_empty() || self.sources.patterns != self.target.settings.streams {
            self.sources.patterns.clone_from(&self.target.settings.streams);
            self.outbox.keep_sources(&self.sources);
            self.outbox.commit.positions.extend(from.clone());
        }
        self.follower.follow_streams(&self.streams, &from, Start::Beginning)
    }

    /// A stream that was there before the target asked for it starts at its end. One that appeared later starts at
    /// its beginning, so that a change right after its load is not missed.
    fn first_positions(&mut self, stream: &str) -> Result<Positions> {
        let topic = self.ctx.topics.prefixed(stream);
        let topic_id = self.ctx.log.topic_id(&topic)?.unwrap_or_default();
        let same_topic = self.sources.topics.insert(stream.to_owned(), topic_id.clone()) == Some(topic_id);
        let stored = if same_topic { self.outbox.positions() } else { Positions::new() };
        let wants_all = self.target.settings.http.send_existing || matches_any(&self.sources.patterns, stream);
        let mut from = Positions::new();
        for extent in self.ctx.log.extents(&topic)? {
            let offset = stored.get(&extent.partition).copied();
            if let Some(offset) = offset.filter(|&offset| offset < extent.start) {
                self.outbox.reject(Reject {
                    key: format!("{} offsets {offset} to {}", extent.partition, extent.start),
                    code: "expired".to_owned(),
                    reason: "these changes left the topic before they could be sent".to_owned(),
                    ..Reject::default()
                });
            }
            let offset = offset.unwrap_or(if wants_all { extent.start } else { extent.end });
            from.insert(extent.partition, offset.max(extent.start));
        }
        Ok(from)
    }

    fn deliver(&mut self, batch: Batch, health: &mut Health) -> Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        let _span = batch.span(&self.target.name).entered();
        let settings = &self.target.settings.http;
        let (mut parcels, mut versions, mut latest_ms) = (Vec::new(), Vec::new(), None);
        for stream in batch.streams {
            // Posting its own rejects would refuse them in turn, without end.
            let own = retry::subject(&self.target.name);
            let is_own = |row| stream.codec.schema().kind == StreamKind::Rejects && Reject::from_row(row).source == own;
            for (key, event) in stream.changes.iter().filter_map(|change| Some((&change.key, change.event.as_ref()?))) {
                let wanted = settings.send_existing || !event.is_history();
                if wanted && !event.after.iter().chain(&event.before).any(is_own) {
                    versions.push(event.version);
                    latest_ms = latest_ms.max(Some(event.source_ms));
                    if !self.outbox.was_delivered(event.version)? {
                        parcels.push(Parcel::new(&stream.codec, key.clone(), event.clone(), settings.body));
                    }
                }
            }
        }
        if !self.send(parcels, true, health)? {
            return Ok(());
        }
        for unreadable in batch.unreadable {
            let (key, reason) = (unreadable.place, unreadable.error.to_string());
            self.outbox.reject(Reject { key, code: "unreadable".to_owned(), reason, ..Reject::default() });
        }
        versions.into_iter().try_for_each(|version| self.outbox.forget_delivered(version))?;
        self.outbox.commit.positions.extend(batch.positions);
        self.outbox.flush()?;
        if let Some(ms) = latest_ms {
            self.ctx.board.update(|status| status.target(&self.target.name).latency_ms = Some(now_ms() - ms));
        }
        Ok(())
    }

    /// Returns false if the stage stopped first. The outcomes of the last round are left for the caller to flush.
    fn send(&mut self, mut parcels: Vec<Parcel>, from_log: bool, health: &mut Health) -> Result<bool> {
        if self.ctx.dry_run {
            self.ctx.board.update(|status| status.target(&self.target.name).written += parcels.len() as u64);
            return Ok(true);
        }
        while !parcels.is_empty() {
            let (replies, failure) = self.target.courier.round(self.ctx, &parcels);
            crash_point("http.after_send_before_commit");
            let mut answered = vec![false; parcels.len()];
            for (at, reply) in replies {
                self.outbox.record(&parcels[at], reply)?;
                if from_log {
                    self.outbox.mark_delivered(parcels[at].version);
                }
                answered[at] = true;
                health.worked(self.ctx, &self.target.name);
            }
            parcels = parcels.into_iter().zip(answered).filter(|(_, answered)| !answered).map(|(p, _)| p).collect();
            if !parcels.is_empty() {
                self.outbox.flush()?;
                failure.map_or(Ok(()), Err)?;
                if self.ctx.stop.is_cancelled() {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    fn obey(&mut self, id: &str, action: Action, health: &mut Health) -> Result<()> {
        let refusal = match action {
            Action::RetryRejects { source }
                if source.as_ref().is_none_or(|s| *s == retry::subject(&self.target.name)) =>
            {
                let mut parcels = self.outbox.refused("", RETRIED_AT_ONCE)?;
                while let Some(last) = parcels.last().map(Parcel::subject) {
                    self.send(parcels, false, health)?;
                    self.outbox.flush()?;
                    parcels = self.outbox.refused(&last, RETRIED_AT_ONCE)?;
                }
                None
            }
            Action::RefillTarget { target, .. } if target == self.target.name => Some(
                Error::settings("an HTTP target cannot be refilled, since its requests cannot be taken back")
                    .hint("To send every row, add it under a new name with send_existing = true."),
            ),
            _ => return Ok(()),
        };
        self.ctx.board.update(|status| status.finish_command(id, refusal));
        Ok(())
    }
}
