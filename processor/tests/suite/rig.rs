//! A processor on a log of its own, with the test as its reader.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use spoke_log::kafka::{KafkaLog, KafkaSettings};
use spoke_log::{Catalog, Change, Commit, Message, Stage, StageContext, read};
use spoke_processor::QuerySettings;
use spoke_proto::command::{Action, Command};
use spoke_proto::raw::{Entry, RawCommit};
use spoke_proto::{Event, Op, Result, Row, Schema, Topics, stored};
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

pub struct Rig {
    pub ctx: StageContext,
    pub queries: BTreeMap<String, QuerySettings>,
    reader: Box<dyn Stage>,
    _dir: TempDir,
}

/// A processor that runs beside the test.
pub struct Background {
    ctx: StageContext,
    thread: JoinHandle<Result<()>>,
}

impl Background {
    pub fn drain(self) -> Result<()> {
        self.ctx.drain.cancel();
        self.join()
    }

    pub fn stop(self) -> Result<()> {
        self.ctx.stop.cancel();
        self.join()
    }

    pub fn join(self) -> Result<()> {
        self.thread.join().unwrap()
    }
}

pub fn wait_for(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(25));
    }
}

/// Values between bars, with nothing for null.
pub fn line(row: &Row, columns: impl IntoIterator<Item = usize>) -> String {
    columns.into_iter().map(|at| row.get(at).map(ToString::to_string).unwrap_or_default()).collect::<Vec<_>>().join("|")
}

pub fn kafka_context(pipeline: &str, dir: &std::path::Path) -> StageContext {
    let (settings, topics) = (KafkaSettings::new(spoke_test_services::kafka::shared()), Topics::new(pipeline));
    let log = KafkaLog::connect(&settings, &topics, dir.join(".spoke/cache")).unwrap();
    StageContext::on(Arc::new(log), topics, dir).unwrap()
}

impl Rig {
    pub fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self::on(StageContext::embedded(dir.path()).unwrap(), dir)
    }

    pub fn kafka() -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self::on(kafka_context(&spoke_test_services::unique_name("processor"), dir.path()), dir)
    }

    fn on(ctx: StageContext, dir: TempDir) -> Self {
        Self { reader: ctx.log.open_stage("reader").unwrap(), ctx, queries: BTreeMap::new(), _dir: dir }
    }

    pub fn reopen_reader(&mut self) {
        self.reader = self.ctx.log.open_stage("reader").unwrap();
    }

    pub fn query(&mut self, name: &str, sql: &str) -> &mut QuerySettings {
        self.queries.entry(name.to_owned()).insert_entry(QuerySettings::new(sql)).into_mut()
    }

    pub fn send(&mut self, entries: impl IntoIterator<Item = Entry>) {
        let (mut raw, mut commit) = (RawCommit::new("reader"), Commit::default());
        entries.into_iter().for_each(|entry| raw.push(&entry));
        commit.send_raw(&self.ctx.topics, &mut raw);
        self.reader.commit(commit).unwrap();
    }

    pub fn start(&self, once: bool) -> Background {
        let (stop, drain) = (CancellationToken::new(), CancellationToken::new());
        let ctx = StageContext { stop, drain, once, ..self.ctx.clone() };
        if once {
            ctx.drain.cancel();
        }
        let (own, queries) = (ctx.clone(), self.queries.clone());
        Background { ctx, thread: std::thread::spawn(move || spoke_processor::run(own, queries)) }
    }

    /// As `run --once` does.
    pub fn try_run(&self) -> Result<()> {
        self.start(true).join()
    }

    #[track_caller]
    pub fn run(&self) {
        self.try_run().unwrap_or_else(|error| panic!("{error}"));
    }

    #[track_caller]
    pub fn apply(&mut self, entries: impl IntoIterator<Item = Entry>) {
        self.send(entries);
        self.run();
    }

    pub fn catalog(&self) -> Catalog {
        Catalog::load(self.ctx.log.clone(), &self.ctx.topics).unwrap()
    }

    pub fn schema(&self, stream: &str) -> Schema {
        self.catalog().require(stream).unwrap().schema().clone()
    }

    pub fn messages(&self, topic: &str) -> Vec<Message> {
        let mut messages = Vec::new();
        read::to_end(&*self.ctx.log, &[topic], |message| {
            messages.push(message);
            Ok(())
        })
        .unwrap();
        messages
    }

    /// A stream's events with their keys, in order. It fails unless each one follows from the one before it, changes
    /// something, and has a tombstone after it if it is a delete.
    pub fn events(&self, stream: &str) -> Vec<(String, Event)> {
        let messages = self.messages(&self.ctx.topics.prefixed(stream));
        let (mut catalog, mut events) = (self.catalog(), Vec::new());
        let (mut last, mut unburied) = (BTreeMap::<String, Event>::new(), BTreeMap::new());
        for message in messages {
            let key = String::from_utf8(message.key.clone()).unwrap();
            let event = match catalog.decode(&message).unwrap() {
                Change::Event(event) => event,
                Change::Tombstone { version } if message.headers.erased => {
                    assert!(last[&key].after.is_none(), "{stream} {key} had not left");
                    let erasure = Event::erasure(catalog.require(stream).unwrap().schema(), &key, version.unwrap(), 0);
                    events.push((key, erasure));
                    continue;
                }
                Change::Tombstone { version } => {
                    assert_eq!(unburied.remove(&key), Some(version.unwrap()));
                    continue;
                }
            };
            let previous = last.insert(key.clone(), event.clone());
            assert!(previous.as_ref().is_none_or(|previous| previous.version < event.version), "{stream} {key}");
            assert_eq!(event.before, previous.and_then(|previous| previous.after), "{stream} {key}");
            if let Some((before, after)) = event.before.as_ref().zip(event.after.as_ref()) {
                assert!(event.op == Op::Update && !event.changed.is_empty());
                assert_eq!(event.changed, after.changed_from(before));
            }
            unburied.extend((event.op == Op::Delete).then(|| (key.clone(), event.version)));
            events.push((key, event));
        }
        assert!(unburied.is_empty());
        events.sort_by_key(|(_, event)| event.version);
        events
    }

    /// Each event as `op key reason`.
    pub fn story(&self, stream: &str) -> Vec<String> {
        let tell = |(key, event): (String, Event)| {
            format!("{} {key} {}", event.op.code(), event.reason.map_or("", |reason| reason.name())).trim().to_owned()
        };
        self.events(stream).into_iter().map(tell).collect()
    }

    /// The rows that a consumer of the topic ends up with, sorted. No `columns` means those of a query's SELECT.
    pub fn rows_with(&self, stream: &str, columns: &[&str]) -> Vec<String> {
        let rows: BTreeMap<_, _> = self.events(stream).into_iter().map(|(key, event)| (key, event.after)).collect();
        let schema = self.schema(stream);
        let positions: Vec<usize> = match columns {
            [] => (Schema::FIRST_COLUMN..schema.columns.len() - if schema.append_only { 3 } else { 0 }).collect(),
            named => named.iter().map(|name| schema.position(name).unwrap()).collect(),
        };
        let mut lines: Vec<_> = rows.values().flatten().map(|row| line(row, positions.iter().copied())).collect();
        lines.sort();
        lines
    }

    pub fn rows(&self, stream: &str) -> Vec<String> {
        self.rows_with(stream, &[])
    }

    /// `spoke query`.
    pub fn try_ask(&self, sql: &str) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        spoke_processor::query(&*self.ctx.log, sql, |columns, row| {
            lines.push(line(row, 0..columns.len()));
            Ok(())
        })?;
        Ok(lines)
    }

    #[track_caller]
    pub fn ask(&self, sql: &str) -> Vec<String> {
        let mut lines = self.try_ask(sql).unwrap_or_else(|error| panic!("{sql}: {error}"));
        lines.sort();
        lines
    }

    pub fn commands(&self) -> Vec<Action> {
        let action = |message: Message| stored::from_json::<Command>(&message.value.unwrap()).unwrap().action;
        self.messages(&self.ctx.topics.commands().name).into_iter().map(action).collect()
    }

    pub fn problem(&self, subject: &str) -> Option<String> {
        self.ctx.board.snapshot().problems.get(subject).map(ToString::to_string)
    }
}
