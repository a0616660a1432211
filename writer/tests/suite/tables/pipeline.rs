//! Stands in for the processor: publishes events, and remembers what each stream should hold.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use spoke_log::{Board, Headers, Record, StageContext, read, send_command};
use spoke_proto::catalog::{AvroVersion, CatalogEntry};
use spoke_proto::codec::{Codec, avro_schema};
use spoke_proto::command::Action;
use spoke_proto::raw::{Entry, RawMessage};
use spoke_proto::reject::{self, Reject};
use spoke_proto::schema::{VERSION, columns, object};
use spoke_proto::status::{Status, TargetStatus};
use spoke_proto::{ColumnType, Event, Op, Reason, Result, Row, Schema, Value, stored, time};
use spoke_writer::{Outcome, TargetSettings, differing_columns, read_back};
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

pub const TARGET: &str = "local";

struct Stream {
    codec: Arc<Codec>,
    rows: BTreeMap<String, Row>,
}

pub struct Pipeline {
    pub ctx: StageContext,
    pub settings: TargetSettings,
    /// That of the last event.
    pub version: i64,
    streams: BTreeMap<String, Stream>,
    unsent: Vec<Record>,
    pub dir: TempDir,
}

pub fn deals() -> Schema {
    use ColumnType::*;
    let properties = [
        ("dealname", Text),
        ("amount", Number),
        ("closedate", Time),
        ("renewal", Date),
        ("won", Bool),
        ("extra", Json),
    ];
    Schema::object("deals", columns(properties))
}

impl Pipeline {
    /// On the embedded log, with a stream of deals.
    pub fn new(settings: TargetSettings) -> Self {
        Self::on(settings, |dir| StageContext::embedded(dir).unwrap())
    }

    pub fn on(settings: TargetSettings, context: impl FnOnce(&Path) -> StageContext) -> Self {
        let dir = TempDir::new().unwrap();
        let (ctx, version) = (context(dir.path()), time::now_ms() * 1000);
        let mut pipeline = Self { ctx, settings, version, streams: BTreeMap::new(), unsent: Vec::new(), dir };
        pipeline.declare(&deals());
        pipeline
    }

    /// Adds a stream, or evolves it.
    pub fn declare(&mut self, layout: &Schema) {
        let known = self.streams.remove(&layout.stream);
        let new = || CatalogEntry {
            schema: layout.clone(),
            avro_versions: vec![],
            loaded: true,
            absent: vec![],
            refilled_topic: None,
        };
        let mut entry = known.as_ref().map_or_else(new, |stream| stream.codec.entry().clone());
        entry.schema.evolve(layout);
        let (topics, schema) = (&self.ctx.topics, &entry.schema);
        self.ctx.log.ensure_topics(&[topics.public(schema)]).unwrap();
        let prefix =
            self.ctx.schemas.register(&topics.public(schema).name, &avro_schema(topics.pipeline(), schema)).unwrap();
        entry.avro_versions.push(AvroVersion { prefix, columns: schema.columns.len() });
        self.announce(&entry);
        let (codec, rows) =
            (Arc::new(Codec::new(topics.pipeline(), entry)), known.map(|stream| stream.rows).unwrap_or_default());
        self.streams.insert(layout.stream.clone(), Stream { codec, rows });
    }

    fn announce(&self, entry: &CatalogEntry) {
        let record = Record::new(self.ctx.topics.catalog().name, &*entry.schema.stream, Some(stored::to_json(entry)));
        self.ctx.log.append(&[record]).unwrap();
    }

    /// Says that a topic which was lost holds every row again.
    pub fn finish_refilling_topic(&self, stream: &str) {
        let refilled_topic = self.ctx.log.topic_id(&self.ctx.topics.prefixed(stream)).unwrap();
        self.announce(&CatalogEntry { refilled_topic, ..self.streams[stream].codec.entry().clone() });
    }

    /// Sets a whole row from the texts of its values, and returns its key.
    pub fn put<S: AsRef<str>>(&mut self, stream: &str, values: &[(S, S)]) -> String {
        let codec = &self.streams[stream].codec;
        let value = |(name, text): &(S, S)| {
            let at = codec.position(name.as_ref()).unwrap();
            (at, Value::parse(codec.schema().columns[at].ty, text.as_ref()).unwrap())
        };
        let row: Row = values.iter().map(value).collect();
        let key = codec.schema().key_of(&row);
        self.publish(stream, &key, Some(row), None);
        key
    }

    pub fn put_deal(&mut self, id: u64, values: &[(&str, &str)]) {
        self.put(
            "deals",
            &[&[("_id", &*id.to_string()), ("_archived", "false"), ("_merged", "false")], values].concat(),
        );
    }

    /// Deals whose amount is their id.
    pub fn put_deals(&mut self, ids: impl IntoIterator<Item = u64>) {
        ids.into_iter().for_each(|id| self.put_deal(id, &[("amount", &id.to_string())]));
    }

    pub fn flag_deal(&mut self, id: u64, reason: Reason) {
        let mut row = self.streams["deals"].rows[&id.to_string()].clone();
        row.set(object::ARCHIVED, Value::Bool(reason == Reason::Archived));
        row.set(object::MERGED, Value::Bool(reason == Reason::Merged));
        self.publish("deals", &id.to_string(), Some(row), Some(reason));
    }

    pub fn erase_deal(&mut self, id: u64) {
        self.publish("deals", &id.to_string(), None, Some(Reason::Erased));
    }

    pub fn publish(&mut self, stream: &str, key: &str, mut after: Option<Row>, reason: Option<Reason>) {
        self.version += 1;
        let (version, topic) = (self.version, self.ctx.topics.prefixed(stream));
        let Stream { codec, rows } = self.streams.get_mut(stream).unwrap();
        let before = rows.remove(key);
        if let Some(row) = &mut after {
            row.set(VERSION, Value::Integer(version));
            rows.insert(key.to_owned(), row.clone());
        }
        let (op, changed) = match (&before, &after) {
            (Some(before), Some(after)) => (Op::Update, after.changed_from(before)),
            (None, _) => (Op::Create, vec![]),
            (_, None) => (Op::Delete, vec![]),
        };
        let event =
            Event { op, before, after, changed, reason, version, source_ms: time::now_ms(), ts_ms: time::now_ms() };
        self.unsent.push(Record::new(&*topic, key, Some(codec.encode(self.ctx.format, &event))));
        if op == Op::Delete {
            self.unsent.push(Record {
                headers: Headers { version: Some(version), ..Headers::default() },
                ..Record::new(topic, key, None)
            });
        }
    }

    /// As the log looks once compaction has taken the delete that was just published, and left its tombstone.
    pub fn compact_last_delete(&mut self) {
        self.unsent.remove(self.unsent.len() - 2);
    }

    pub fn flush(&mut self) {
        self.ctx.log.append(&std::mem::take(&mut self.unsent)).unwrap();
    }

    pub fn resync(&self) -> String {
        self.command(Action::RefillTarget { target: TARGET.into(), streams: vec![] })
    }

    pub fn command(&self, action: Action) -> String {
        send_command(&*self.ctx.log, &self.ctx.topics, action).unwrap()
    }

    /// A `run --once`, with a board of its own.
    pub fn try_write(&mut self) -> Result<Outcome> {
        self.flush();
        self.ctx.board = Default::default();
        write_once(&self.ctx, &self.settings)
    }

    /// Writes, and holds the target against what it should have.
    #[track_caller]
    pub fn write(&mut self) -> TargetStatus {
        assert_eq!(self.try_write(), Ok(Outcome::default()));
        assert_eq!(self.difference(), None);
        self.ctx.board.snapshot().targets.remove(TARGET).unwrap()
    }

    /// A writer that goes on until it is dropped.
    pub fn start(&mut self) -> Writer {
        self.flush();
        let ctx = StageContext { stop: CancellationToken::new(), board: Default::default(), ..self.ctx.clone() };
        let (its, targets) = (ctx.clone(), BTreeMap::from([(TARGET.to_owned(), self.settings.clone())]));
        Writer { ctx, thread: Some(std::thread::spawn(move || spoke_writer::run(its, targets))) }
    }

    #[track_caller]
    pub fn converge(&mut self) {
        self.flush();
        wait_for("the target to match", || self.difference().is_none());
    }

    /// The first way in which the target's tables differ from their streams.
    pub fn difference(&self) -> Option<String> {
        let mut streams = self.streams.iter().filter(|(_, stream)| self.settings.takes(stream.codec.schema()));
        streams.find_map(|(name, Stream { codec, rows })| {
            let mut missing: BTreeMap<i64, &Row> = rows.values().map(|row| (row.version(), row)).collect();
            let mut wrong = None;
            let visit = |row: Row| {
                let differing = missing.remove(&row.version()).map(|expected| differing_columns(expected, &row));
                if differing != Some(vec![]) {
                    wrong = Some(format!("{name} has {}, differing in {differing:?}", codec.schema().key_of(&row)));
                }
                Ok(())
            };
            let read = read_back(self.ctx.topics.pipeline(), (TARGET, &self.settings), self.dir.path(), codec, visit);
            read.err()
                .map(|error| error.to_string())
                .or(wrong)
                .or((!missing.is_empty()).then(|| format!("{name} lacks {} rows", missing.len())))
        })
    }

    /// What `rejects` would hold.
    pub fn rejects(&self) -> Vec<Reject> {
        let mut rejects = BTreeMap::new();
        read::to_end(&*self.ctx.log, &[self.ctx.topics.raw().name], |message| {
            for entry in RawMessage::parse(message.value.as_deref().unwrap())? {
                match entry? {
                    Entry::Put { row, .. } => rejects.insert(reject::layout().key_of(&row), Reject::from_row(&row)),
                    Entry::Remove { key, .. } => rejects.remove(&key),
                    _ => None,
                };
            }
            Ok(())
        })
        .unwrap();
        rejects.into_values().collect()
    }
}

pub fn write_once(ctx: &StageContext, settings: &TargetSettings) -> Result<Outcome> {
    let ctx = StageContext { once: true, drain: CancellationToken::new(), ..ctx.clone() };
    ctx.drain.cancel();
    spoke_writer::run(ctx, BTreeMap::from([(TARGET.to_owned(), settings.clone())]))
}

pub struct Writer {
    ctx: StageContext,
    thread: Option<JoinHandle<Result<Outcome>>>,
}

impl Writer {
    pub fn status(&self) -> Status {
        self.ctx.board.snapshot()
    }

    /// Waits for it to end as it does once the processor has.
    pub fn drain(self) {
        self.ctx.drain.cancel();
        wait_for("the writer to end", || self.thread.as_ref().is_some_and(JoinHandle::is_finished));
    }

    pub fn board(&self) -> Board {
        self.ctx.board.clone()
    }

    pub fn written(&self) -> u64 {
        self.status().target(TARGET).written
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.ctx.stop.cancel();
        let outcome = self.thread.take().unwrap().join().unwrap();
        assert!(outcome.is_ok() || std::thread::panicking(), "{outcome:?}");
    }
}

#[track_caller]
pub fn wait_for(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(120), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(250));
    }
}
