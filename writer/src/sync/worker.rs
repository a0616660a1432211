//! The active instance of a sync: it reads its stream into the ledger, then sends what the ledger has queued.
//!
//! Nothing is sent before the stream has been read to its end. So a row's changes are folded, both of two rows that
//! match one record are known, and the gates count all that has arrived.

mod commands;
mod sending;

use std::time::{Duration, Instant};

use sending::Settling;
use spoke_log::{Catalog, Inbox, read};
use spoke_proto::codec::Codec;
use spoke_proto::status::Phase;
use spoke_proto::time::{self, DAY_MS};
use spoke_proto::{Error, ErrorKind, Result};

use super::columns::Columns;
use super::destination::Destination;
use super::hub::Hub;
use super::intake::Intake;
use super::ledger::{Ledger, Owner, Queue, WAVE_BYTES, subject};
use super::preview::{Preview, preview};
use super::run::Post;
use super::send::Sender;
use crate::follow::{Follower, Start, of_topic};

/// Changes that come this close together are sent together.
const LINGER: Duration = Duration::from_millis(50);
/// Topics keep their tombstones for 14 days. After a longer absence, removals may have been missed.
const LONGEST_ABSENCE_MS: i64 = 13 * DAY_MS;

pub struct Worker<'a> {
    post: &'a Post,
    hub: &'a Hub,
    to: Destination,
    /// When `to` was resolved, by HubSpot's clock.
    resolved_ms: i64,
    definitions: u64,
    ledger: Ledger,
    inbox: Inbox,
    follower: Follower,
    /// The follower's own may be a second old.
    catalog: Catalog,
    /// The queues may hold something that can be sent.
    due: bool,
    changes: Settling,
    removals: Settling,
    /// What the other syncs had announced when waiting rows were last tried.
    news: Option<u64>,
    held: u64,
    queued: u64,
    preview: Option<Preview>,
}

impl<'a> Worker<'a> {
    pub fn open(post: &'a Post, hub: &'a Hub) -> Result<Self> {
        let (ctx, to) = (&post.ctx, Destination::resolve(hub, &post.settings)?);
        let owner =
            Owner { name: &post.name, scope: to.scope(), object: &to.object.name, exclusive: to.is_exclusive() };
        let ledger = Ledger::open(ctx, &owner, post.started_ms)?;
        let mut worker = Self {
            inbox: Inbox::open(ctx.log.clone(), &ctx.topics, &ledger.positions())?,
            follower: Follower::new(ctx)?,
            catalog: Catalog::load(ctx.log.clone(), &ctx.topics)?,
            preview: if ctx.dry_run { Some(preview(&*ctx.log, &post.name)?.unwrap_or_default()) } else { None },
            resolved_ms: hub.client().now_ms(),
            definitions: to.definitions_digest(),
            due: true,
            changes: Settling::default(),
            removals: Settling::default(),
            news: None,
            held: 0,
            queued: 0,
            post,
            hub,
            to,
            ledger,
        };
        worker.inbox.save(&mut worker.ledger.pending);
        let progress = &mut worker.ledger.progress;
        let remap = std::mem::replace(&mut progress.settings, post.settings.digest()) != progress.settings;
        progress.remap |= remap;
        if remap || (!progress.rereading && time::now_ms() - progress.read_ms > LONGEST_ABSENCE_MS) {
            worker.reread()?;
        }
        worker.sender().recover()?;
        Ok(worker)
    }

    /// `true` once the stage has drained, `false` when this instance is no longer the active one.
    pub fn run(mut self) -> Result<bool> {
        let ctx = &self.post.ctx;
        while self.post.is_active() {
            // Commands come first: an approval is for what was held, not for what has arrived since.
            self.obey()?;
            let draining = ctx.drain.is_cancelled();
            let whole = match self.read(draining) {
                Err(error) if error.is(ErrorKind::OutOfRange) => self.reread().map(|()| None),
                whole => whole,
            }?;
            let Some(whole) = whole else { continue };
            let phase = match whole {
                // A single run sees all of its input before it sends any.
                true if draining || !ctx.once => self.work(draining)?,
                true => Phase::Loading,
                false if draining => return Err(self.not_loaded()),
                false => Phase::Waiting,
            };
            ctx.board.healed(&subject(&self.post.name));
            if draining && !self.due {
                self.report(if phase == Phase::Live { Phase::Done } else { phase })?;
                return Ok(true);
            }
            self.report(phase)?;
        }
        Ok(false)
    }

    fn topic(&self) -> String {
        self.post.ctx.topics.prefixed(&self.post.settings.from)
    }

    fn watched(&self) -> Option<&String> {
        self.post.settings.restore.then_some(&self.to.object.name)
    }

    /// Starts the stream again from its start. The ledger stays, so what was sent is not sent again.
    fn reread(&mut self) -> Result<()> {
        let ctx = &self.post.ctx;
        let topics =
            Vec::from_iter(self.watched().map(|object| ctx.topics.prefixed(object)).into_iter().chain([self.topic()]));
        self.ledger.pending.positions.extend(read::starts(&*ctx.log, &topics)?);
        self.ledger.progress.reading += 1;
        self.ledger.progress.rereading = true;
        self.follower = Follower::new(ctx)?;
        self.ledger.commit()
    }

    /// Takes in all that the stream holds now, and says whether that is its whole first load. `None` if stopped.
    fn read(&mut self, draining: bool) -> Result<Option<bool>> {
        let (post, topic) = (self.post, self.topic());
        let streams = Vec::from_iter([post.settings.from.clone()].into_iter().chain(self.watched().cloned()));
        self.follower.follow_streams(&streams, &self.ledger.positions(), Start::Beginning)?;
        // The catalog is asked before the end is: once it says loaded, the load lies before the end.
        let codec = self.follower.streams()?.into_iter().find(|codec| codec.schema().stream == post.settings.from);
        let followed = of_topic(self.follower.positions(), &topic).next().is_some();
        let Some(codec) = codec.filter(|_| followed) else {
            self.take_batch()?;
            return Ok(Some(false));
        };
        if let Err(error) = Columns::new(&post.settings.columns(), codec.schema(), &codec.entry().absent) {
            self.ledger.progress.interrupted = true;
            return self.ledger.commit().and(Err(error));
        }
        // Also when there seems to be nothing to read: a position past the end shows only as an error here.
        self.take_batch()?;
        if draining || self.due || self.ledger.progress.rereading {
            let topics =
                if draining { streams.iter().map(|it| post.ctx.topics.prefixed(it)).collect() } else { vec![topic] };
            let ends = read::ends(&*post.ctx.log, &topics)?;
            while !read::reached(self.follower.positions(), &ends) {
                if !post.is_active() {
                    return Ok(None);
                }
                self.take_batch()?;
            }
        }
        let loaded = codec.entry().loaded || codec.schema().append_only;
        if loaded && self.ledger.progress.rereading {
            self.end_reading(&codec)?;
        }
        if time::now_ms() - self.ledger.progress.read_ms > DAY_MS / 24 {
            self.ledger.progress.read_ms = time::now_ms();
            self.ledger.commit()?;
        }
        Ok(Some(loaded && !self.ledger.progress.remap))
    }

    /// A topic that was deleted lacks rows until the processor has filled it again. They have not left.
    fn end_reading(&mut self, codec: &Codec) -> Result<()> {
        let (topic, append_only) = (self.topic(), codec.schema().append_only);
        let id = self.post.ctx.log.topic_id(&topic)?;
        let replaced = self.ledger.progress.topic.as_ref().is_some_and(|(name, old)| *name == topic && *old != id);
        if replaced && !append_only && codec.entry().refilled_topic != id {
            return Ok(());
        }
        self.ledger.progress.topic = Some((topic, id));
        self.intake(|intake| intake.end_reading(append_only))
    }

    fn take_batch(&mut self) -> Result<()> {
        let batch = self.follower.next(WAVE_BYTES, LINGER)?;
        let _span = (!batch.is_empty()).then(|| batch.span(&subject(&self.post.name)).entered());
        for message in &batch.unreadable {
            tracing::error!(sync = self.post.name, "passed over the message at {}: {}", message.place, message.error);
        }
        let (from, watched) = (&self.post.settings.from, self.watched().cloned());
        for stream in &batch.streams {
            let name = &stream.codec.schema().stream;
            if name == from {
                // The nulls of a column that has gone must not be taken in, and the catalog is the only witness.
                self.catalog.refresh()?;
                let codec = self.catalog.require(from)?.clone();
                self.intake(|intake| intake.take(&codec, &stream.changes))?;
            }
            if Some(name) == watched.as_ref() {
                self.intake(|intake| intake.watch(&stream.codec, &stream.changes))?;
            }
        }
        self.ledger.pending.positions.extend(batch.positions);
        self.ledger.commit()
    }

    fn intake(&mut self, take: impl FnOnce(&mut Intake) -> Result<()>) -> Result<()> {
        self.ledger.progress.sequence += 1;
        let mut intake =
            Intake { settings: &self.post.settings, to: &self.to, ledger: &mut self.ledger, touched: Vec::new() };
        take(&mut intake)?;
        for queue in intake.touched {
            if queue == Queue::Changes { &mut self.changes } else { &mut self.removals }.stir(Instant::now());
        }
        self.due = true;
        Ok(())
    }

    fn sender(&mut self) -> Sender<'_> {
        self.ledger.now_ms = self.hub.client().now_ms();
        Sender { hub: self.hub, to: &self.to, ledger: &mut self.ledger, preview: self.preview.as_mut() }
    }

    fn not_loaded(&self) -> Error {
        Error::failed(format!("\"{}\" has not been loaded, so nothing was sent", self.post.settings.from))
            .hint("`spoke status` shows what holds it up.")
    }

    fn report(&mut self, phase: Phase) -> Result<()> {
        let (lag, progress) = (self.follower.lag()? + self.queued, &self.ledger.progress);
        self.post.ctx.board.update(|status| {
            let sync = status.sync(&self.post.name);
            (sync.phase, sync.lag, sync.held, sync.rejected) = (phase, lag, self.held, progress.rejected);
            sync.from.clone_from(&self.post.settings.from);
            sync.runs.clone_from(&progress.runs);
        });
        Ok(())
    }
}
