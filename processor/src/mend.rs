//! Healing after a loss: of raw messages, of a public topic, or of the processor's own state.
//!
//! The state and the public topics each hold every current row, so either is refilled from the other. Only the
//! sources can make up for raw messages, so they are asked to send everything again.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use spoke_log::{Extent, Message, Record, StageContext, State, read};
use spoke_proto::catalog::CatalogEntry;
use spoke_proto::codec::Codec;
use spoke_proto::command::{Action, Command};
use spoke_proto::schema::{BIN_MS, object};
use spoke_proto::stored::{from_json, to_json};
use spoke_proto::{Error, ErrorKind, Reason, Result, Row, Schema, StreamKind, Value, time};

use crate::run::stopping;
use crate::store::{Store, Stream, keys, scan_rows};

const SUBJECT: &str = "processor.raw";
const EVERY_STREAM: &str = "*";
const INSPECT_EVERY: Duration = Duration::from_secs(60);
/// A chore takes this many rows, or bytes of rows, for each commit.
const CHORE_ROWS: usize = 2000;
const CHORE_BYTES: usize = 2 << 20;

pub struct Mender {
    /// Streams whose sources this process has asked to send everything again, and that have not yet done so.
    awaited: BTreeSet<String>,
    gap: Option<Error>,
    inspected: Instant,
}

impl Mender {
    /// Compares the state with the topics, and begins whatever mending they need.
    pub fn open(store: &mut Store) -> Result<Self> {
        let mut mender = Self { awaited: BTreeSet::new(), gap: None, inspected: Instant::now() };
        let raw_is_new = store.claim_topic(&store.ctx.topics.raw())?;
        let raw = raw_extent(&store.ctx)?;
        let resume_at = |store: &mut Store, offset| store.pending.advance([(raw.partition.clone(), offset)].into());
        match store.pending.positions().get(&raw.partition).copied() {
            None if restore_from_topics(store)? => {
                // How far the lost state had read is unknown, and replaying would send old changes again.
                resume_at(store, raw.end);
                mender
                    .after_gap(store, Error::failed("the processor's state was lost, and rebuilt from the topics"))?;
            }
            Some(position) if !raw_is_new && (raw.start..=raw.end).contains(&position) => {}
            None if raw.start == 0 => resume_at(store, 0),
            position => {
                resume_at(store, raw.start);
                let error = Error::failed("changes left the raw topic before they were processed").detail(format!(
                    "the processor was at offset {}, and {} holds {} to {}",
                    position.unwrap_or_default(),
                    raw.partition,
                    raw.start,
                    raw.end
                ));
                mender.after_gap(store, error)?;
            }
        }
        inspect_topics(store)?;
        Ok(mender)
    }

    /// Raw entries of unknown streams are missing, perhaps layouts too.
    pub fn after_gap(&mut self, store: &mut Store, cause: Error) -> Result<()> {
        let rereadable = |stream: &&Stream| is_rereadable(stream.schema());
        let sources: Vec<String> = store.streams().filter(rereadable).map(|stream| stream.name().to_owned()).collect();
        let error = cause.hint(
            "The reader has been asked to send every row again, and does so when it next runs. \
             If it is not running, `spoke run --once` mends this.",
        );
        store.ctx.board.problem(SUBJECT, &error);
        self.gap = Some(error);
        self.awaited.clear();
        if sources.is_empty() {
            self.ask_for(store, EVERY_STREAM);
        }
        for name in sources {
            store.forget_layout(&name)?;
            self.ask_for(store, &name);
        }
        Ok(())
    }

    /// Asks a stream's source, once, for its layout and every row.
    pub fn ask_for(&mut self, store: &mut Store, stream: &str) {
        if self.awaited.insert(stream.to_owned()) {
            tracing::warn!(stream, "rows are missing, so the source is asked to send them all again");
            issue(store, Action::ResyncStream { stream: stream.to_owned() });
        }
    }

    pub fn reloaded(&mut self, store: &Store, stream: &str) {
        self.awaited.retain(|awaited| awaited != stream && awaited != EVERY_STREAM);
        if self.awaited.is_empty() && self.gap.take().is_some() {
            store.ctx.board.healed(SUBJECT);
        }
    }

    /// The gap that this process found and that the sources have not yet made up for.
    pub fn open_gap(&self) -> Option<&Error> {
        self.gap.as_ref()
    }

    /// Does one commit's worth of refilling or sweeping. `false` if there is none to do.
    pub fn do_chore(&mut self, store: &mut Store) -> Result<bool> {
        if self.inspected.elapsed() >= INSPECT_EVERY {
            let raw = store.ctx.topics.raw();
            if store.claim_topic(&raw)? {
                return Err(Error::new(ErrorKind::OutOfRange, format!("topic {} was deleted", raw.name)));
            }
            inspect_topics(store)?;
            self.inspected = Instant::now();
        }
        let due = |stream: &&Stream| stream.progress.refill_from.is_some() || stream.progress.sweep_from.is_some();
        let Some(stream) = store.streams().find(due) else { return Ok(false) };
        let (schema, progress) = (stream.schema().clone(), stream.progress.clone());
        let name = &schema.stream;
        if let Some(from) = progress.refill_from {
            let (rows, next) = rows_from(store, name, &from)?;
            if next.is_none() {
                store.finish_refill(name)?;
            }
            store.progress(name)?.refill_from = next;
            rows.into_iter().try_for_each(|(key, row)| store.resend(name, &key, row))?;
        } else if let Some(from) = progress.sweep_from {
            let (rows, next) = rows_from(store, name, &from)?;
            sweep(store, &schema, rows, progress.reload)?;
            let progress = store.progress(name)?;
            progress.reload = progress.reload.filter(|_| next.is_some());
            progress.sweep_from = next;
        }
        Ok(true)
    }
}

fn is_rereadable(schema: &Schema) -> bool {
    matches!(schema.kind, StreamKind::Object | StreamKind::Link | StreamKind::Listing | StreamKind::Model)
}

fn issue(store: &mut Store, action: Action) {
    let command = Command { id: uuid::Uuid::new_v4().to_string(), issued_ms: time::now_ms(), action };
    store.pending.send(Record::new(store.ctx.topics.commands().name, command.id.clone(), Some(to_json(&command))));
}

type Chunk = Vec<(String, Row)>;

/// Some rows, and the key to go on from if there may be more.
fn rows_from(store: &Store, stream: &str, from: &str) -> Result<(Chunk, Option<String>)> {
    let (mut rows, mut bytes, mut next) = (Vec::new(), 0, None);
    scan_rows(&store.pending, stream, from, |key, row| {
        if rows.len() >= CHORE_ROWS || bytes >= CHORE_BYTES {
            next = Some(key.to_owned());
            return Ok(ControlFlow::Break(()));
        }
        bytes += row.size();
        rows.push((key.to_owned(), row));
        Ok(ControlFlow::Continue(()))
    })?;
    Ok((rows, next))
}

/// Deals with the rows that a complete load did not send again.
fn sweep(store: &mut Store, schema: &Schema, rows: Chunk, mark: Option<i64>) -> Result<()> {
    let mut ids = Vec::new();
    for (key, row) in rows {
        let seen = keys::seen(&schema.stream, &key);
        let found: Option<i64> = store.pending.read(&seen)?;
        if found.is_some() {
            store.pending.delete(seen);
        }
        match schema.kind {
            _ if found == mark => {}
            // Absence proves nothing about a record: only a direct read tells an archive from a merge or an erasure.
            StreamKind::Object => ids.extend(should_be_found(&row, store.clocks.now_ms()).then_some(key)),
            _ => store.remove(&schema.stream, &key, Some(Reason::Backfilled))?,
        }
    }
    if !ids.is_empty() {
        issue(store, Action::Reread { stream: schema.stream.clone(), ids });
    }
    Ok(())
}

/// Whether only an erasure can keep a direct read from finding this record. A merged one shares its survivor's fate.
fn should_be_found(record: &Row, now_ms: i64) -> bool {
    let is_in_bin = matches!(record.get(object::ARCHIVED_AT), Some(Value::Time(at_ms)) if now_ms - at_ms < BIN_MS);
    !record.flag(object::MERGED) && (is_in_bin || !record.flag(object::ARCHIVED))
}

pub fn raw_extent(ctx: &StageContext) -> Result<Extent> {
    let topic = ctx.topics.raw().name;
    ctx.log.extents(&topic)?.into_iter().next().ok_or_else(|| Error::transient(format!("topic {topic} is missing")))
}

/// Finds topics that were deleted, whether or not something has created them again, and begins to refill them.
fn inspect_topics(store: &mut Store) -> Result<()> {
    let ctx = store.ctx.clone();
    if store.claim_topic(&ctx.topics.catalog())? {
        tracing::warn!("the catalog topic was lost, and is written again");
        store.rewrite_catalog();
    }
    let streams: Vec<_> =
        store.streams().map(|stream| (stream.name().to_owned(), ctx.topics.public(stream.schema()))).collect();
    for (name, topic) in streams {
        if store.claim_topic(&topic)? {
            tracing::warn!(topic = topic.name, "the topic was lost, and is refilled with its current rows");
            store.progress(&name)?.refill_from = Some(String::new());
        }
    }
    store.commit()
}

/// Holds again every row that the public topics have. `false` if the pipeline has published nothing.
fn restore_from_topics(store: &mut Store) -> Result<bool> {
    let ctx = store.ctx.clone();
    let mut catalog = BTreeMap::new();
    read_topic(&ctx, &ctx.topics.catalog().name, |message| {
        if let Some(value) = &message.value {
            let entry: CatalogEntry = from_json(value)?;
            catalog.insert(entry.schema.stream.clone(), entry);
        }
        Ok(())
    })?;
    for (name, entry) in &catalog {
        if store.stream(name).is_none() {
            store.adopt(entry.clone(), Some(entry.schema.clone()))?;
        }
        let codec = Codec::new(ctx.topics.pipeline(), entry.clone());
        read_topic(&ctx, &ctx.topics.prefixed(name), |message| {
            let event = message.value.as_deref().map(|value| codec.decode(value)).transpose()?;
            let version = event.as_ref().map(|event| event.version).or(message.headers.version);
            store.clocks.version = store.clocks.version.max(version.unwrap_or_default());
            let key = String::from_utf8_lossy(&message.key);
            let before = store.row(name, &key)?;
            store.hold(name, &key, before.as_ref(), event.and_then(|event| event.after).as_ref())?;
            if store.pending.is_full() { store.commit() } else { Ok(()) }
        })?;
    }
    Ok(!catalog.is_empty())
}

/// A topic with events that neither the state nor the catalog knows of would end up with rows that nobody deletes.
pub fn refuse_foreign_topic(ctx: &StageContext, layout: &Schema) -> Result<()> {
    let topic = ctx.topics.public(layout).name;
    read_topic(ctx, &topic, |_| {
        Err(Error::failed(format!("topic {topic} holds messages that this pipeline has no record of"))
            .hint("Delete the topic if it is left over, or give this pipeline another `name`."))
    })
}

/// Visits the committed messages that a topic holds now.
fn read_topic(ctx: &StageContext, topic: &str, mut visit: impl FnMut(&Message) -> Result<()>) -> Result<()> {
    let visit = |message: Message| {
        if ctx.stop.is_cancelled() {
            return Err(stopping());
        }
        visit(&message).map_err(|error| error.during(format!("could not go on from {}", message.place())))
    };
    read::to_end(&*ctx.log, &[topic], visit).map(drop)
}
