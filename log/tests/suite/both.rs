//! What both logs must do. Each test here runs on each of them.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use spoke_log::{
    Catalog, Change, Commit, Headers, Inbox, Log, MAX_MESSAGE_BYTES, Message, Partition, Positions, Record,
    SchemaStore, State, TopicSchemas, read, send_command,
};
use spoke_proto::catalog::{AvroVersion, CatalogEntry};
use spoke_proto::codec::{Codec, EventFormat, avro_schema};
use spoke_proto::command::Action;
use spoke_proto::{
    Column, ColumnType, ErrorKind, Event, Op, Row, Schema, StreamKind, TopicSpec, Topics, Value, stored,
};

/// A log of its own for one test.
pub struct Fixture {
    pub log: Arc<dyn Log>,
    pub topics: Topics,
    pub dir: tempfile::TempDir,
}

impl Fixture {
    /// Creates the public topic of [`things`].
    pub fn things(&self) -> String {
        let spec = self.topics.public(&things(&[]));
        self.log.ensure_topics(std::slice::from_ref(&spec)).unwrap();
        spec.name
    }

    pub fn messages(&self, topic: &str) -> Vec<Message> {
        messages(&*self.log, topic)
    }
}

pub fn things(columns: &[&str]) -> Schema {
    let columns = ["id"].iter().chain(columns).map(|name| Column::new(*name, ColumnType::Text));
    Schema::new("things", StreamKind::Model, columns, &[0])
}

pub fn record(topic: &str, key: &str, value: &str) -> Record {
    Record::new(topic, key, Some(value.into()))
}

pub fn messages(log: &dyn Log, topic: &str) -> Vec<Message> {
    let mut messages = Vec::new();
    read::to_end(log, &[topic], |message| {
        messages.push(message);
        Ok(())
    })
    .unwrap();
    messages.sort_by_key(|message| (message.partition.index, message.offset));
    messages
}

pub fn puts(entries: &[(&str, &str)]) -> Commit {
    let state = entries.iter().map(|(key, value)| (key.as_bytes().to_vec(), Some(value.as_bytes().to_vec())));
    Commit { state: state.collect(), ..Commit::default() }
}

/// The whole state as `key=value` texts.
pub fn dump(state: &dyn State) -> Vec<String> {
    let mut entries = Vec::new();
    let mut visit = |key: &[u8], value: &[u8]| {
        assert_eq!(state.get(key)?.as_deref(), Some(value));
        entries.push(format!("{}={}", String::from_utf8_lossy(key), String::from_utf8_lossy(value)));
        Ok(ControlFlow::Continue(()))
    };
    state.scan(b"", b"\xff", &mut visit).unwrap();
    entries
}

pub fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        if let Some(outcome) = attempt() {
            return outcome;
        }
        assert!(Instant::now() < deadline, "the condition never held");
        std::thread::sleep(Duration::from_millis(20));
    }
}

macro_rules! on_both_logs {
    ($($test:ident),* $(,)?) => {
        mod on_embedded {
            $(#[test] fn $test() { super::$test(&crate::embedded::fixture()) })*
        }
        mod on_kafka {
            $(#[test] fn $test() { super::$test(&crate::kafka::fixture()) })*
        }
    };
}

on_both_logs!(
    a_commit_lands_whole_and_outlives_its_stage,
    a_newer_instance_fences_the_older,
    peeking_is_a_snapshot_and_creates_nothing,
    a_consumer_follows_in_order_and_in_bounded_batches,
    a_position_outside_the_log_is_an_error,
    messages_may_have_ten_megabytes,
    a_topic_keeps_its_id_and_its_policy,
    a_group_shares_partitions_and_takes_over,
    commands_wait_for_a_worker_that_has_run,
    the_catalog_reads_every_schema_and_places_foreign_messages,
    a_scratch_copy_has_the_same_offsets_and_touches_nothing,
);

fn a_commit_lands_whole_and_outlives_its_stage(fixture: &Fixture) {
    let topic = fixture.things();
    let mut stage = fixture.log.open_stage("worker").unwrap();
    let headers = Headers { trace: Some("00-trace".into()), version: Some(7), erased: true };
    let mut commit = puts(&[("b", "2"), ("a", "1"), ("c", ""), ("d", "4")]);
    commit.records =
        vec![record(&topic, "k", ""), Record { headers: headers.clone(), ..Record::new(&*topic, "k", None) }];
    commit.positions = read::starts(&*fixture.log, &[&topic]).unwrap();
    let positions = commit.positions.clone();
    stage.commit(commit).unwrap();
    let mut commit = puts(&[("a", "one")]);
    commit.delete("d");
    stage.commit(commit).unwrap();
    assert_eq!(dump(&*stage), ["a=one", "b=2", "c="]);
    drop(stage);

    let stage = fixture.log.open_stage("worker").unwrap();
    assert_eq!(dump(&*stage), ["a=one", "b=2", "c="]);
    assert_eq!(stage.positions(), positions);
    assert!(dump(&*fixture.log.open_stage("another").unwrap()).is_empty());
    let seen: Vec<_> = fixture.messages(&topic).into_iter().map(|message| (message.value, message.headers)).collect();
    assert_eq!(seen, [(Some(vec![]), Headers::default()), (None, headers)]);
}

fn a_newer_instance_fences_the_older(fixture: &Fixture) {
    let topic = fixture.things();
    let mut older = fixture.log.open_stage("worker").unwrap();
    older.commit(puts(&[("a", "1")])).unwrap();
    let mut newer = fixture.log.open_stage("worker").unwrap();
    let late = Commit { records: vec![record(&topic, "k", "late")], ..puts(&[("a", "late")]) };
    assert_eq!(older.commit(late).unwrap_err().kind, ErrorKind::Fenced);
    newer.commit(puts(&[("b", "2")])).unwrap();
    assert_eq!(dump(&*newer), ["a=1", "b=2"]);
    assert_eq!(dump(&*fixture.log.peek_state("worker").unwrap()), ["a=1", "b=2"]);
    assert_eq!(fixture.messages(&topic), []);
}

fn peeking_is_a_snapshot_and_creates_nothing(fixture: &Fixture) {
    assert!(dump(&*fixture.log.peek_state("worker").unwrap()).is_empty());
    assert_eq!(fixture.log.extents(&fixture.topics.state("worker").name).unwrap(), []);
    let mut stage = fixture.log.open_stage("worker").unwrap();
    stage.commit(puts(&[("a", "1")])).unwrap();
    let peeked = fixture.log.peek_state("worker").unwrap();
    stage.commit(puts(&[("a", "2")])).unwrap();
    assert_eq!(dump(&*peeked), ["a=1"]);
}

fn a_consumer_follows_in_order_and_in_bounded_batches(fixture: &Fixture) {
    let topic = fixture.things();
    let mut consumer = fixture.log.consume(&read::starts(&*fixture.log, &[&topic]).unwrap()).unwrap();
    assert_eq!(consumer.poll(Duration::from_millis(10)).unwrap(), []);
    let mut stage = fixture.log.open_stage("worker").unwrap();
    for batch in 0..3 {
        let records = (0..2000).map(|n| record(&topic, &format!("{}", n % 7), &format!("{:01000}", batch * 2000 + n)));
        stage.commit(Commit { records: records.collect(), ..Commit::default() }).unwrap();
    }
    let ends = read::ends(&*fixture.log, &[&topic]).unwrap();
    let mut seen = Vec::new();
    eventually(|| {
        let batch = consumer.poll(Duration::from_millis(100)).unwrap();
        assert!(batch.len() < 4000);
        seen.extend(batch.into_iter().map(|message| (message.key, message.value)));
        read::reached(&consumer.positions(), &ends).then_some(())
    });
    assert_eq!(seen.len(), 6000);
    seen.sort_by(|a, b| a.0.cmp(&b.0));
    assert!(seen.is_sorted_by(|a, b| a < b));
    assert_eq!(read::lag(&*fixture.log, &consumer.positions()).unwrap(), 0);
}

fn a_position_outside_the_log_is_an_error(fixture: &Fixture) {
    let topic = fixture.things();
    for (topic, offset) in [(topic.clone(), 5), (topic, -1), (fixture.topics.prefixed("absent"), 5)] {
        let mut consumer = fixture.log.consume(&Positions::from([(Partition::new(&topic, 0), offset)])).unwrap();
        let error = eventually(|| consumer.poll(Duration::from_millis(100)).err());
        assert_eq!(error.kind, ErrorKind::OutOfRange, "{error}");
    }
}

fn messages_may_have_ten_megabytes(fixture: &Fixture) {
    let topic = fixture.things();
    let mut seed = 1u64;
    let noise = std::iter::repeat_with(|| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed ^ (seed >> 32)).to_le_bytes()
    });
    let largest = Vec::from_iter(noise.take(MAX_MESSAGE_BYTES / 8 - 1)).into_flattened();
    let commit =
        |key: &str| Commit { records: vec![Record::new(&*topic, key, Some(largest.clone()))], ..puts(&[(key, "")]) };
    let mut stage = fixture.log.open_stage("worker").unwrap();
    assert_eq!(stage.commit(commit("nine byte")).unwrap_err().kind, ErrorKind::Refused);
    stage.commit(commit("8 bytes.")).unwrap();
    assert_eq!(dump(&*stage), ["8 bytes.="]);
    assert!(fixture.messages(&topic).into_iter().map(|message| message.value).eq([Some(largest)]));
}

fn a_topic_keeps_its_id_and_its_policy(fixture: &Fixture) {
    assert_eq!(fixture.log.topic_id(&fixture.topics.prefixed("things")).unwrap(), None);
    let id = fixture.log.topic_id(&fixture.things()).unwrap();
    assert!(id.is_some());
    assert_eq!(fixture.log.topic_id(&fixture.things()).unwrap(), id);
    let appended = fixture.topics.public(&things(&[]).append_only());
    let misnamed = TopicSpec { name: "a space".into(), ..appended.clone() };
    for spec in [appended, misnamed] {
        assert_eq!(fixture.log.ensure_topics(&[spec]).unwrap_err().kind, ErrorKind::Settings);
    }
}

fn a_group_shares_partitions_and_takes_over(fixture: &Fixture) {
    let topics = [fixture.things()];
    let starts = read::starts(&*fixture.log, &topics).unwrap();
    let all: BTreeSet<Partition> = starts.keys().cloned().collect();
    let join = || fixture.log.join(&fixture.topics.prefixed("group"), &topics).unwrap();
    let first = join();
    eventually(|| (first.assigned()? == all).then_some(()));
    first.report(&starts);
    let second = join();
    eventually(|| (&first.assigned()? ^ &second.assigned()? == all).then_some(()));
    drop(first);
    eventually(|| (second.assigned()? == all).then_some(()));
}

fn commands_wait_for_a_worker_that_has_run(fixture: &Fixture) {
    let Fixture { log, topics, .. } = fixture;
    let send = |model: &str| send_command(&**log, topics, Action::Trigger { model: model.into() }).unwrap();
    let run = || {
        let mut stage = log.open_stage("worker").unwrap();
        let mut inbox = Inbox::open(log.clone(), topics, &stage.positions()).unwrap();
        let ids: Vec<String> = inbox.poll(Duration::ZERO).unwrap().into_iter().map(|command| command.id).collect();
        let mut commit = Commit::default();
        inbox.save(&mut commit);
        stage.commit(commit).unwrap();
        ids
    };
    send("before the first run");
    assert!(run().is_empty());
    log.append(&[record(&topics.commands().name, "k", "not a command")]).unwrap();
    let id = send("while stopped");
    assert_eq!(run(), [id]);
    assert!(run().is_empty());
}

fn the_catalog_reads_every_schema_and_places_foreign_messages(fixture: &Fixture) {
    let Fixture { log, topics, .. } = fixture;
    let mut catalog = Catalog::load(log.clone(), topics).unwrap();
    let topic = fixture.things();
    log.ensure_topics(&[topics.catalog()]).unwrap();
    let schemas = TopicSchemas::new(log.clone(), topics);
    let mut avro_versions = Vec::new();
    let row =
        |texts: &[&str]| Row::from_iter((Schema::FIRST_COLUMN..).zip(texts.iter().map(|text| Value::from(*text))));
    let mut publish = |schema: Schema, rows: &[&[&str]]| {
        let prefix = schemas.register(&topic, &avro_schema(topics.pipeline(), &schema)).unwrap();
        avro_versions.push(AvroVersion { prefix, columns: schema.columns.len() });
        let entry = CatalogEntry {
            schema,
            avro_versions: avro_versions.clone(),
            loaded: true,
            absent: Vec::new(),
            refilled_topic: None,
        };
        log.append(&[Record::new(topics.catalog().name, "things", Some(stored::to_json(&entry)))]).unwrap();
        let codec = Codec::new(topics.pipeline(), entry);
        for texts in rows {
            let (op, after) = (Op::Create, Some(row(texts)));
            let event =
                Event { op, before: None, after, changed: vec![], reason: None, version: 1, source_ms: 0, ts_ms: 0 };
            log.append(&[Record::new(&*topic, texts[0], Some(codec.encode(EventFormat::Avro, &event)))]).unwrap();
        }
    };
    publish(things(&[]), &[&["c"], &["b"], &["a"]]);
    publish(things(&["name"]), &[&["a", "Ada"]]);
    log.append(&[Record::new(&*topic, "b", None)]).unwrap();

    let mut rows = Vec::new();
    let collect = |_: &str, row| {
        rows.push(row);
        Ok(())
    };
    catalog.current_rows("things", collect).unwrap();
    assert_eq!(rows, [row(&["a", "Ada"]), row(&["c"])]);
    assert_eq!(read::latest(&**log, &topics.schemas().name).unwrap().len(), 2);
    assert!(catalog.require("thnigs").unwrap_err().message.contains("did you mean \"things\""));

    log.append(&[record(&topic, "foreign", "\u{1}not ours")]).unwrap();
    for message in fixture.messages(&topic) {
        match catalog.decode(&message) {
            Ok(Change::Event(event)) => assert_eq!(event.after.unwrap().text(2).unwrap().as_bytes(), message.key),
            Ok(Change::Tombstone { .. }) => assert_eq!(message.key, b"b"),
            Err(error) => assert!(message.key == b"foreign" && error.message.contains(&message.place())),
        }
    }
}

fn a_scratch_copy_has_the_same_offsets_and_touches_nothing(fixture: &Fixture) {
    let topic = fixture.things();
    let batch = |value: &str| Commit {
        records: (0..20).map(|n| record(&topic, &"k".repeat(n + 1), value)).collect(),
        ..puts(&[("a", value)])
    };
    let mut stage = fixture.log.open_stage("worker").unwrap();
    let positions = read::starts(&*fixture.log, &[&topic]).unwrap();
    stage.commit(Commit { positions: positions.clone(), ..batch("real") }).unwrap();
    let real = fixture.messages(&topic);

    let scratch = fixture.log.scratch_copy().unwrap();
    assert_eq!(messages(&*scratch, &topic), real);
    assert_eq!(scratch.topic_id(&topic).unwrap(), fixture.log.topic_id(&topic).unwrap());
    let mut copy = scratch.open_stage("worker").unwrap();
    assert_eq!((dump(&*copy), copy.positions()), (vec!["a=real".to_owned()], positions));
    copy.commit(batch("dry")).unwrap();
    let homes = |messages: Vec<Message>| BTreeSet::from_iter(messages.into_iter().map(|m| (m.key, m.partition)));
    assert_eq!(homes(messages(&*scratch, &topic)), homes(real.clone()));

    stage.commit(puts(&[("b", "still mine")])).unwrap();
    assert_eq!(fixture.messages(&topic), real);
}
