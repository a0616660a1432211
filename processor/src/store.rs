//! The streams and their current rows, and the commit in hand.

mod events;
pub mod keys;
mod lag;
mod pending;
mod stream;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

pub use events::{Change, Made};
pub use pending::Pending;
use serde::{Deserialize, Serialize};
use spoke_log::{Record, StageContext};
use spoke_proto::catalog::{AvroVersion, CatalogEntry};
use spoke_proto::codec::{Codec, EventFormat, avro_schema};
use spoke_proto::status::Phase;
use spoke_proto::stored::to_json;
use spoke_proto::{Error, ErrorKind, Op, Result, Row, Schema, StreamKind, TopicSpec, time};
pub use stream::{Definition, Progress, Stream, definitions, scan_rows};

use crate::STAGE;
use crate::run::wait_out;

/// The longest pause between tries at a schema registry that is down.
const REGISTRY_PAUSE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Clocks {
    /// The last `_version` given out. It moves with every change to a row, so it also names the state.
    pub version: i64,
    /// The latest time heard from HubSpot.
    pub hubspot_ms: i64,
}

impl Clocks {
    pub fn now_ms(self) -> i64 {
        time::now_ms().max(self.hubspot_ms)
    }
}

pub struct Store {
    pub ctx: StageContext,
    pub pending: Pending,
    pub clocks: Clocks,
    /// The trace and time of the raw message in hand.
    pub trace: Option<Arc<str>>,
    pub message_ms: i64,
    /// Rises when a stream appears, changes its columns or finishes loading.
    pub shape: u64,
    streams: BTreeMap<String, Stream>,
    watched: BTreeSet<String>,
    changes: Vec<Change>,
}

impl Store {
    /// Fences the previous processor and reads its streams.
    pub fn open(ctx: &StageContext) -> Result<Self> {
        let pending = Pending::new(ctx.log.open_stage(STAGE)?);
        let mut streams = BTreeMap::new();
        for (name, definition) in definitions(&pending)? {
            let progress = pending.read(&keys::progress(&name))?.unwrap_or_default();
            streams.insert(name, Stream::new(&ctx.topics, definition, progress));
        }
        Ok(Self {
            ctx: ctx.clone(),
            clocks: pending.read(keys::CLOCKS)?.unwrap_or_default(),
            pending,
            trace: None,
            message_ms: time::now_ms(),
            shape: 0,
            streams,
            watched: BTreeSet::new(),
            changes: Vec::new(),
        })
    }

    pub fn streams(&self) -> impl Iterator<Item = &Stream> {
        self.streams.values()
    }

    pub fn stream(&self, name: &str) -> Option<&Stream> {
        self.streams.get(name)
    }

    pub fn progress(&mut self, name: &str) -> Result<&mut Progress> {
        Ok(&mut declared(&mut self.streams, name)?.progress)
    }

    pub fn row(&self, stream: &str, key: &str) -> Result<Option<Row>> {
        self.pending.read(&keys::row(stream, key))
    }

    /// Keeps the changes of these streams for [`Self::take_changes`].
    pub fn watch(&mut self, streams: BTreeSet<String>) {
        self.streams.iter_mut().for_each(|(name, stream)| stream.watched = streams.contains(name));
        self.watched = streams;
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    /// Takes a producer's layout. A new stream gets its topic now, and its catalog entry with this commit.
    pub fn declare(&mut self, layout: Schema) -> Result<()> {
        match self.streams.get_mut(&layout.stream) {
            Some(stream) if stream.definition.layout.as_ref() == Some(&layout) => return Ok(()),
            Some(stream)
                if (stream.schema().kind, stream.schema().append_only) != (layout.kind, layout.append_only) =>
            {
                return Err(Error::settings(format!("\"{}\" already names another kind of stream", layout.stream))
                    .detail("its topic and tables keep the rows of what had that name before")
                    .hint("Give the new query or model another name."));
            }
            Some(stream) => stream.lay_out(&self.ctx.topics, layout),
            None => {
                crate::mend::refuse_foreign_topic(&self.ctx, &layout)?;
                let entry = CatalogEntry {
                    schema: layout.clone(),
                    avro_versions: Vec::new(),
                    loaded: false,
                    absent: Vec::new(),
                    refilled_topic: None,
                };
                self.adopt(entry, Some(layout))?;
            }
        }
        self.shape += 1;
        Ok(())
    }

    /// Adds a stream that holds no rows yet.
    pub fn adopt(&mut self, entry: CatalogEntry, layout: Option<Schema>) -> Result<()> {
        self.claim_topic(&self.ctx.topics.public(&entry.schema))?;
        let definition = Definition { entry, layout, since_ms: self.clocks.now_ms(), built_by: None };
        let mut stream = Stream::new(&self.ctx.topics, definition, Progress::default());
        (stream.definition_changed, stream.watched) = (true, self.watched.contains(stream.name()));
        self.streams.insert(stream.name().to_owned(), stream);
        Ok(())
    }

    /// Creates the topic if it is missing. `true` if it is not the one that the processor used before.
    pub fn claim_topic(&mut self, topic: &TopicSpec) -> Result<bool> {
        let key = keys::topic_id(&topic.name);
        let known: Option<String> = self.pending.read(&key)?;
        if known.is_some() && known == self.ctx.log.topic_id(&topic.name)? {
            return Ok(false);
        }
        self.ctx.log.ensure_topics(std::slice::from_ref(topic))?;
        let id = self.ctx.log.topic_id(&topic.name)?;
        let id = id.ok_or_else(|| Error::transient(format!("topic {} is missing", topic.name)))?;
        self.pending.write(key, &id);
        Ok(known.is_some_and(|known| known != id))
    }

    /// Notes that the stream holds its whole load, or the whole result of the query with this fingerprint.
    pub fn finish_load(&mut self, name: &str, built_by: Option<u64>) -> Result<()> {
        let stream = declared(&mut self.streams, name)?;
        if !stream.is_loaded() || stream.definition.built_by != built_by {
            (stream.definition.entry.loaded, stream.definition.built_by) = (true, built_by);
            stream.definition_changed = true;
            self.shape += 1;
        }
        Ok(())
    }

    /// Notes that rows are missing which will come back, so that no sync takes them to have left.
    pub fn mark_incomplete(&mut self, name: &str) -> Result<()> {
        let stream = declared(&mut self.streams, name)?;
        (stream.definition.entry.loaded, stream.definition_changed) = (false, true);
        Ok(())
    }

    /// Tells targets that a lost topic holds every row again, so that they may delete the keys that it lacks.
    pub fn finish_refill(&mut self, name: &str) -> Result<()> {
        let stream = declared(&mut self.streams, name)?;
        stream.definition.entry.refilled_topic = self.pending.read(&keys::topic_id(&stream.topic))?;
        stream.definition_changed = true;
        Ok(())
    }

    /// Refuses the stream's rows until its producer declares their columns again.
    pub fn forget_layout(&mut self, name: &str) -> Result<()> {
        let stream = declared(&mut self.streams, name)?;
        (stream.definition.layout, stream.projection, stream.definition_changed) = (None, None, true);
        // Rows of a load that is under way may be missing, so its end must remove nothing.
        (stream.progress.reload, stream.progress.sweep_from) = (None, None);
        Ok(())
    }

    pub fn rewrite_catalog(&mut self) {
        self.streams.values_mut().for_each(|stream| stream.definition_changed = true);
    }

    /// Commits the events, rows, catalog entries and position together.
    pub fn commit(&mut self) -> Result<()> {
        for (name, stream) in &mut self.streams {
            if stream.definition_changed {
                register(&self.ctx, stream)?;
                stream.definition_changed = false;
                self.pending.write(keys::definition(name), &stream.definition);
                let entry = to_json(&stream.definition.entry);
                self.pending.send(Record::new(self.ctx.topics.catalog().name, name.as_bytes(), Some(entry)));
            }
            if stream.progress != stream.saved_progress {
                self.pending.write(keys::progress(name), &stream.progress);
                stream.saved_progress = stream.progress.clone();
            }
        }
        if !self.pending.is_empty() {
            self.pending.write(keys::CLOCKS, &self.clocks);
            self.pending.commit()?;
            self.report();
        }
        Ok(())
    }

    pub fn report(&mut self) {
        self.ctx.board.update(|board| {
            for (name, stream) in &mut self.streams {
                let status = board.stream(name);
                status.rows = stream.progress.rows;
                for (op, count) in Op::ALL.into_iter().zip(std::mem::take(&mut stream.events)) {
                    if count > 0 {
                        *status.events.entry(op.code().to_owned()).or_default() += count;
                    }
                }
                // The engine says how the queries in the settings are doing. Any other has been taken out.
                status.phase = match stream.schema().kind {
                    StreamKind::Query if status.phase == Phase::Starting => Phase::Done,
                    StreamKind::Query => status.phase,
                    _ if stream.is_loaded() => Phase::Live,
                    _ => Phase::Loading,
                };
            }
        });
    }
}

fn declared<'a>(streams: &'a mut BTreeMap<String, Stream>, name: &str) -> Result<&'a mut Stream> {
    streams.get_mut(name).ok_or_else(|| Error::new(ErrorKind::Refused, format!("stream \"{name}\" was never declared")))
}

/// Makes the stream's codec ready to write its current schema.
fn register(ctx: &StageContext, stream: &mut Stream) -> Result<()> {
    if stream.registered || ctx.format == EventFormat::Json {
        return Ok(());
    }
    let text = avro_schema(ctx.topics.pipeline(), stream.schema());
    let prefix = wait_out(ctx, "kafka.schema_registry", REGISTRY_PAUSE, || ctx.schemas.register(&stream.topic, &text))?;
    let version = AvroVersion { prefix, columns: stream.schema().columns.len() };
    let entry = &mut stream.definition.entry;
    if entry.avro_versions.last() != Some(&version) {
        entry.avro_versions.push(version);
        stream.codec = Codec::new(ctx.topics.pipeline(), entry.clone());
        stream.definition_changed = true;
    }
    stream.registered = true;
    Ok(())
}
