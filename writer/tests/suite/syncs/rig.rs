//! Stands in for the processor, and runs syncs on what it publishes.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use spoke_hubspot::{Client, ClientOptions, HubSpotSettings};
use spoke_log::{Board, Headers, Record, StageContext, read, send_command};
use spoke_proto::catalog::CatalogEntry;
use spoke_proto::codec::{Codec, EventFormat};
use spoke_proto::command::Action;
use spoke_proto::raw::{Entry, RawMessage};
use spoke_proto::reject::Reject;
use spoke_proto::schema::{VERSION, columns};
use spoke_proto::settings::Interval;
use spoke_proto::status::{SyncRun, SyncStatus};
use spoke_proto::{ColumnType, Event, Op, Result, Row, Schema, StreamKind, Value, stored, time};
use spoke_simulator::{Config, Kind, Property, Simulator};
use spoke_writer::sync::{self, Syncs};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio_util::sync::CancellationToken;

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// Over a stream of `id|name|score`.
pub const COMPANIES: &str = r#"
[s]
from = "rows"
object = "companies"
mode = "upsert"
match = { property = "wid", column = "id" }
fields = { name = "name", score = "score" }
"#;

/// Over a stream of `id|email|name`.
pub const CONTACTS: &str = r#"
[s]
from = "rows"
object = "contacts"
mode = "upsert"
match = { property = "email", column = "email" }
fields = { firstname = "name" }
"#;

/// An account whose contacts, companies and deals have a unique `wid` and a number `score`.
pub fn account(config: Config) -> Simulator {
    let sim = Simulator::start(config);
    for object in ["contacts", "companies", "deals"] {
        sim.add_property(object, Property::new("wid", Kind::String).unique());
        sim.add_property(object, Property::new("score", Kind::Number));
    }
    sim
}

/// A model of text columns, keyed by the first.
pub fn layout(stream: &str, names: &str) -> Schema {
    Schema::new(stream, StreamKind::Model, columns(names.split('|').map(|name| (name, ColumnType::Text))), &[0])
}

pub struct Rig {
    pub sim: Simulator,
    pub ctx: StageContext,
    pub settings: String,
    codecs: BTreeMap<String, Codec>,
    unsent: Vec<Record>,
    version: i64,
    _dir: TempDir,
}

impl Rig {
    pub fn new(columns: &str, settings: &str) -> Self {
        Self::on(account(Config::instant()), columns, settings)
    }

    pub fn companies(more: &str) -> Self {
        Self::new("id|name|score", &[COMPANIES, more].concat())
    }

    /// With a stream called `rows`.
    pub fn on(sim: Simulator, columns: &str, settings: &str) -> Self {
        let dir = TempDir::new().unwrap();
        let (ctx, settings) = (StageContext::embedded(dir.path()).unwrap(), settings.to_owned());
        let mut rig = Self { sim, ctx, settings, codecs: BTreeMap::new(), unsent: Vec::new(), version: 0, _dir: dir };
        rig.declare(&layout("rows", columns));
        rig
    }

    pub fn declare(&mut self, layout: &Schema) {
        let mut schema = self.codecs.get(&layout.stream).map_or(layout, Codec::schema).clone();
        schema.evolve(layout);
        let topics = &self.ctx.topics;
        self.ctx.log.ensure_topics(&[topics.public(&schema)]).unwrap();
        let entry = CatalogEntry {
            absent: schema.absent_from(layout),
            schema,
            avro_versions: vec![],
            loaded: true,
            refilled_topic: None,
        };
        self.unsent.push(Record::new(topics.catalog().name, &*layout.stream, Some(stored::to_json(&entry))));
        self.codecs.insert(layout.stream.clone(), Codec::new(topics.pipeline(), entry));
    }

    /// Rows of `rows`, each as its values joined by `|`, with nothing for null.
    pub fn put(&mut self, rows: impl IntoIterator<Item = impl AsRef<str>>) {
        rows.into_iter().for_each(|row| self.put_into("rows", row.as_ref()));
    }

    /// Companies `k0` and on.
    pub fn put_companies(&mut self, count: usize) {
        self.put((0..count).map(|n| format!("k{n}|Company {n}|{n}")));
    }

    pub fn put_into(&mut self, stream: &str, values: &str) {
        let (codec, now_ms) = (&self.codecs[stream], time::now_ms());
        let value = |(at, text): (usize, &str)| Some((at, Value::parse(codec.schema().columns[at].ty, text)?));
        let mut row: Row = (Schema::FIRST_COLUMN..).zip(values.split('|')).filter_map(value).collect();
        self.version += 1;
        row.set(VERSION, Value::Integer(self.version));
        let (key, version) = (codec.schema().key_of(&row), self.version);
        let (op, after, changed) = (Op::Create, Some(row), Vec::new());
        let event = Event { op, before: None, after, changed, reason: None, version, source_ms: now_ms, ts_ms: now_ms };
        self.unsent.push(Record::new(
            self.ctx.topics.prefixed(stream),
            key,
            Some(codec.encode(EventFormat::Json, &event)),
        ));
    }

    pub fn remove(&mut self, keys: impl IntoIterator<Item = impl AsRef<str>>) {
        self.remove_from("rows", keys);
    }

    pub fn remove_from(&mut self, stream: &str, keys: impl IntoIterator<Item = impl AsRef<str>>) {
        for key in keys {
            self.version += 1;
            let headers = Headers { version: Some(self.version), ..Headers::default() };
            self.unsent.push(Record { headers, ..Record::new(self.ctx.topics.prefixed(stream), key.as_ref(), None) });
        }
    }

    pub fn flush(&mut self) {
        self.ctx.log.append(&std::mem::take(&mut self.unsent)).unwrap();
    }

    /// As if the state folder had been deleted. The streams are empty again.
    pub fn lose_state(&mut self) {
        let dir = TempDir::new().unwrap();
        (self.ctx, self._dir) = (StageContext::embedded(dir.path()).unwrap(), dir);
        std::mem::take(&mut self.codecs).values().for_each(|codec| self.declare(codec.schema()));
    }

    /// Says that the topic of `rows`, which was lost, holds every row again.
    pub fn finish_refilling(&mut self) {
        let topics = &self.ctx.topics;
        let refilled_topic = self.ctx.log.topic_id(&topics.prefixed("rows")).unwrap();
        let entry = CatalogEntry { refilled_topic, ..self.codecs["rows"].entry().clone() };
        self.unsent.push(Record::new(topics.catalog().name, "rows", Some(stored::to_json(&entry))));
    }

    pub fn syncs(&self) -> Syncs {
        toml::from_str(&self.settings).unwrap()
    }

    pub fn client(&self, once: bool, stop: &CancellationToken) -> Client {
        let mut settings = HubSpotSettings::with_token(&self.sim.url(), &self.sim.token());
        settings.searches_per_second = 1000;
        (settings.retry.min_delay, settings.retry.max_delay) =
            (Interval(Duration::from_millis(1)), Interval(Duration::from_millis(5)));
        Client::new(&settings, ClientOptions { once, stop: stop.clone(), ..ClientOptions::default() }).unwrap()
    }

    pub fn command(&self, action: Action) {
        send_command(&*self.ctx.log, &self.ctx.topics, action).unwrap();
    }

    pub fn approve(&self) {
        self.command(Action::Approve { sync: "s".to_owned() });
    }

    pub fn retry(&self) {
        self.command(Action::RetryRejects { source: None });
    }

    /// `run --once`. The simulator's counts start again.
    pub fn try_once(&mut self) -> Result<()> {
        self.flush();
        self.sim.reset_calls();
        self.ctx.board = Board::default();
        let ctx = StageContext { once: true, drain: CancellationToken::new(), ..self.ctx.clone() };
        ctx.drain.cancel();
        RUNTIME.block_on(sync::run(ctx.clone(), self.client(true, &ctx.stop), self.syncs()))
    }

    /// What the sync `s` did in one more run: the counts that are not zero, as `2 created, 1 set aside`.
    #[track_caller]
    pub fn once(&mut self) -> String {
        std::thread::sleep(Duration::from_millis(2));
        let began_ms = time::now_ms();
        self.try_once().unwrap();
        let runs: Vec<SyncRun> = self.status().runs.into_iter().filter(|run| run.started_ms >= began_ms).collect();
        let sum = |count: fn(&SyncRun) -> u64| runs.iter().map(count).sum::<u64>();
        let counts = [
            (sum(|run| run.created), "created"),
            (sum(|run| run.updated), "updated"),
            (sum(|run| run.removed), "removed"),
            (sum(|run| run.unchanged), "unchanged"),
            (sum(|run| run.set_aside), "set aside"),
            (sum(|run| run.held), "held"),
        ];
        assert_eq!(sum(|run| run.received), counts.iter().map(|(count, _)| count).sum::<u64>());
        let shown = counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}"));
        shown.collect::<Vec<_>>().join(", ")
    }

    /// `spoke run`, until dropped.
    pub fn start(&mut self) -> Running {
        self.flush();
        let ctx = StageContext { stop: CancellationToken::new(), board: Board::default(), ..self.ctx.clone() };
        let task = RUNTIME.spawn(sync::run(ctx.clone(), self.client(false, &ctx.stop), self.syncs()));
        Running { ctx, task }
    }

    pub fn status(&self) -> SyncStatus {
        self.ctx.board.snapshot().sync("s").clone()
    }

    /// The `rejects` stream, by key.
    pub fn rejects(&self) -> BTreeMap<String, Reject> {
        let (mut rejects, layout) = (BTreeMap::new(), spoke_proto::reject::layout());
        read::to_end(&*self.ctx.log, &[self.ctx.topics.raw().name], |message| {
            for entry in RawMessage::parse(&message.value.unwrap())? {
                match entry? {
                    Entry::Put { row, .. } => drop(rejects.insert(layout.key_of(&row), Reject::from_row(&row))),
                    Entry::Remove { key, .. } => drop(rejects.remove(&key)),
                    _ => {}
                }
            }
            Ok(())
        })
        .unwrap();
        rejects.into_values().map(|reject| (reject.key.clone(), reject)).collect()
    }

    /// The same as `key code, key code`.
    pub fn codes(&self) -> String {
        self.rejects().values().map(|reject| format!("{} {}", reject.key, reject.code)).collect::<Vec<_>>().join(", ")
    }

    #[track_caller]
    pub fn id(&self, object: &str, wid: &str) -> u64 {
        self.sim.find(object, "wid", wid).unwrap().id
    }

    /// The live records, each as these properties joined by `|`, sorted.
    pub fn table(&self, object: &str, properties: &str) -> Vec<String> {
        let line = |record: spoke_simulator::Record| {
            properties.split('|').map(|name| record.get(name).unwrap_or_default()).collect::<Vec<_>>().join("|")
        };
        let mut lines: Vec<String> = self.sim.live(object).map(line).collect();
        lines.sort();
        lines
    }

    /// The inputs of the writes since the last run began.
    pub fn written(&self) -> Vec<serde_json::Value> {
        let writes = self.sim.requests().into_iter().filter(|request| request.endpoint.writes());
        writes.flat_map(|request| request.json()["inputs"].as_array().cloned().unwrap_or_default()).collect()
    }
}

pub struct Running {
    pub ctx: StageContext,
    task: tokio::task::JoinHandle<Result<()>>,
}

impl Running {
    pub fn status(&self) -> SyncStatus {
        self.ctx.board.snapshot().sync("s").clone()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.ctx.stop.cancel();
        let result = RUNTIME.block_on(&mut self.task);
        assert!(std::thread::panicking() || matches!(result, Ok(Ok(()))), "{result:?}");
    }
}

#[track_caller]
pub fn wait_until(what: &str, condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
