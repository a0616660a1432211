//! What is particular to Kafka: caches, topics that others touch, outages and the registry.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::config::FromClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use spoke_log::kafka::{KafkaLog, KafkaSettings, check_registry, schema_store};
use spoke_log::{Commit, Log, Record, read};
use spoke_proto::codec::avro_schema;
use spoke_proto::settings::Secret;
use spoke_proto::{ErrorKind, Topics};
use spoke_test_services::kafka::{Cluster, shared};
use spoke_test_services::{Proxy, registry, unique_name};

use crate::both::{Fixture, dump, eventually, puts, record, things};

const WAIT: Duration = Duration::from_secs(120);

pub fn fixture() -> Fixture {
    fixture_with(&KafkaSettings::new(shared()))
}

fn fixture_with(settings: &KafkaSettings) -> Fixture {
    let (topics, dir) = (Topics::new(unique_name("log")), tempfile::tempdir().unwrap());
    Fixture { log: Arc::new(KafkaLog::connect(settings, &topics, dir.path()).unwrap()), topics, dir }
}

fn client<T: FromClientConfig>(brokers: &str, properties: &[(&str, &str)]) -> T {
    let all = [("bootstrap.servers", brokers)].into_iter().chain(properties.iter().copied());
    ClientConfig::from_iter(all.map(|(key, value)| (key.to_owned(), value.to_owned()))).create().unwrap()
}

fn admin() -> AdminClient<DefaultClientContext> {
    client(shared(), &[])
}

fn delete(fixture: &Fixture, topic: &str) {
    block_on(admin().delete_topics(&[topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
    eventually(|| fixture.log.topic_id(topic).unwrap().is_none().then_some(()));
}

#[test]
fn a_cache_that_is_missing_behind_damaged_or_too_old_gives_the_same_state() {
    let fixture = fixture();
    let elsewhere = tempfile::tempdir().unwrap();
    let open = |dir: &Path| {
        KafkaLog::connect(&KafkaSettings::new(shared()), &fixture.topics, dir).unwrap().open_stage("worker").unwrap()
    };
    open(fixture.dir.path()).commit(puts(&[("a", "1"), ("b", "1")])).unwrap();
    let mut commit = puts(&[("c", "2")]);
    commit.delete("a");
    open(elsewhere.path()).commit(commit).unwrap();
    assert_eq!(dump(&*open(fixture.dir.path())), ["b=1", "c=2"]);

    // A row that only the file has shows whether the file was trusted.
    let file = fixture.dir.path().join(format!("{}.db", fixture.topics.state("worker").name));
    let edit = |sql: &str| rusqlite::Connection::open(&file).unwrap().execute_batch(sql).unwrap();
    edit("insert into state values (1, cast('cached' as blob), x'')");
    assert_eq!(dump(&*open(fixture.dir.path())), ["b=1", "c=2", "cached="]);
    edit("update progress set current_ms = current_ms - 8 * 86400000");
    assert_eq!(dump(&*open(fixture.dir.path())), ["b=1", "c=2"]);
    std::fs::write(&file, "damaged".repeat(1000)).unwrap();
    assert_eq!(dump(&*open(fixture.dir.path())), ["b=1", "c=2"]);
}

#[test]
fn a_dead_instance_leaves_nothing_of_its_open_transaction() {
    let fixture = fixture();
    let (topic, state) = (fixture.things(), fixture.topics.state("worker").name);
    fixture.log.open_stage("worker").unwrap().commit(puts(&[("a", "1")])).unwrap();
    let dead: BaseProducer = client(shared(), &[("transactional.id", &fixture.topics.prefixed("worker"))]);
    dead.init_transactions(WAIT).and_then(|()| dead.begin_transaction()).unwrap();
    for topic in [&topic, &state] {
        dead.send(BaseRecord::to(topic).key("a").payload("never committed")).unwrap();
    }
    dead.flush(WAIT).unwrap();
    assert_eq!(dump(&*fixture.log.open_stage("worker").unwrap()), ["a=1"]);
    assert_eq!(fixture.messages(&topic), []);
}

#[test]
fn a_recreated_topic_is_noticed_even_when_it_has_grown_past_the_old_offsets() {
    let fixture = fixture();
    let (log, raw, state) = (&fixture.log, fixture.topics.raw(), fixture.topics.state("worker"));
    let fill = |count| {
        log.ensure_topics(std::slice::from_ref(&raw)).unwrap();
        eventually(|| log.append(&vec![record(&raw.name, "", "v"); count]).ok());
    };
    fill(1);
    let positions = read::ends(&**log, &[&raw.name]).unwrap();
    log.open_stage("worker").unwrap().commit(Commit { positions: positions.clone(), ..puts(&[("a", "1")]) }).unwrap();
    let mut running = log.consume(&positions).unwrap();
    delete(&fixture, &raw.name);
    assert_eq!(eventually(|| running.poll(Duration::from_millis(200)).err()).kind, ErrorKind::OutOfRange);
    fill(5);
    let mut stage = log.open_stage("worker").unwrap();
    assert_eq!(log.consume(&stage.positions()).unwrap().poll(WAIT).unwrap_err().kind, ErrorKind::OutOfRange);

    delete(&fixture, &state.name);
    log.ensure_topics(std::slice::from_ref(&state)).unwrap();
    log.append(&vec![record(&state.name, "new", "1"); 20]).unwrap();
    assert_eq!(stage.commit(puts(&[("b", "2")])).unwrap_err().kind, ErrorKind::Transient);
    drop(stage);
    assert_eq!(dump(&*log.open_stage("worker").unwrap()), ["new=1"]);
}

#[test]
fn a_newer_state_format_is_refused() {
    let fixture = fixture();
    drop(fixture.log.open_stage("worker").unwrap());
    fixture.log.append(&[record(&fixture.topics.state("worker").name, "\0format", "\x63")]).unwrap();
    assert!(fixture.log.open_stage("worker").err().unwrap().message.contains("has format 99"));
}

#[test]
fn an_erased_value_leaves_a_topic_that_nothing_else_changes() {
    let eager = [("min.compaction.lag.ms", "0"), ("max.compaction.lag.ms", "500"), ("segment.ms", "500")];
    let topic_options = eager.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
    let fixture = fixture_with(&KafkaSettings { topic_options, ..KafkaSettings::new(shared()) });
    let topic = fixture.things();
    let records = vec![record(&topic, "kept", "1"), record(&topic, "gone", "1"), Record::new(&*topic, "gone", None)];
    fixture.log.open_stage("worker").unwrap().commit(Commit { records, ..Commit::default() }).unwrap();
    let mut stage = fixture.log.open_stage("worker").unwrap();
    eventually(|| {
        std::thread::sleep(Duration::from_millis(600));
        stage.commit(Commit::default()).unwrap();
        let mut left = Vec::from_iter(fixture.messages(&topic).into_iter().map(|message| (message.key, message.value)));
        left.sort();
        (left == [(b"gone".to_vec(), None), (b"kept".to_vec(), Some(b"1".to_vec()))]).then_some(())
    });
}

#[test]
fn topics_made_beforehand_work_unless_they_would_lose_data() {
    let fixture = fixture();
    let make = |stage: &str, partitions, policy, tombstone_ms| {
        let name = fixture.topics.state(stage).name;
        let topic = NewTopic::new(&name, partitions, TopicReplication::Fixed(1));
        let topic = topic.set("cleanup.policy", policy).set("delete.retention.ms", tombstone_ms);
        block_on(admin().create_topics([&topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
        fixture.log.open_stage(stage)
    };
    let refusal = |made: spoke_proto::Result<_>| made.err().unwrap().to_string();
    assert!(refusal(make("split", 2, "compact", "1209600000")).contains("must have one"));
    assert!(
        refusal(make("expiring", 1, "compact,delete", "1209600000")).contains("--add-config cleanup.policy=compact")
    );
    assert!(refusal(make("forgetful", 1, "compact", "1000")).contains("--add-config delete.retention.ms=1209600000"));

    // This one has Kafka's own limit of a megabyte.
    let mut stage = make("fine", 1, "compact", "1209600000").unwrap();
    let mut large = puts(&[("a", "lost with its commit")]);
    large.put("large", (0..100_000).flat_map(|_| uuid::Uuid::new_v4().into_bytes()).collect());
    assert_eq!(stage.commit(large).unwrap_err().kind, ErrorKind::Refused);
    stage.commit(puts(&[("b", "1")])).unwrap();
    assert_eq!(dump(&*fixture.log.peek_state("fine").unwrap()), ["b=1"]);
}

#[test]
fn lag_tools_see_stages_and_groups() {
    let fixture = fixture();
    let topics = [fixture.things()];
    fixture.log.append(&Vec::from_iter((0..20).map(|n| record(&topics[0], &n.to_string(), "v")))).unwrap();
    let positions = read::ends(&*fixture.log, &topics).unwrap();
    fixture.log.open_stage("stage").unwrap().commit(Commit { positions: positions.clone(), ..puts(&[]) }).unwrap();
    let member = fixture.log.join(&fixture.topics.prefixed("group"), &topics).unwrap();
    eventually(|| member.assigned());
    member.report(&positions);
    for group in ["stage", "group"] {
        let tool: BaseConsumer = client(shared(), &[("group.id", &fixture.topics.prefixed(group))]);
        let mut list = TopicPartitionList::new();
        list.add_partition_range(&topics[0], 0, 2);
        eventually(|| {
            let committed = tool.committed_offsets(list.clone(), WAIT).unwrap();
            let offsets = Vec::from_iter(committed.elements().iter().map(|element| element.offset()));
            offsets.into_iter().eq(positions.values().map(|at| Offset::Offset(*at))).then_some(())
        });
    }
}

#[test]
fn bad_settings_are_named_and_their_values_are_not() {
    let connect = |brokers: &str, options: &[(&str, &str)]| {
        let options = options.iter().map(|(key, value)| ((*key).to_owned(), Secret::new(value))).collect();
        let settings = KafkaSettings { options, ..KafkaSettings::new(brokers) };
        KafkaLog::connect(&settings, &Topics::new("bad"), "unused").err().unwrap()
    };
    let cut = Proxy::to(shared());
    cut.cut();
    let error = connect(&cut.address(), &[]);
    assert!(error.is(ErrorKind::Transient) && error.message.contains(&cut.address()), "{error}");
    for key in ["sasl.pasword", "security.protocol", "isolation.level"] {
        let error = connect(shared(), &[(key, "MARKED")]);
        assert!(error.is(ErrorKind::Settings) && error.message.contains(key) && !error.to_string().contains("MARKED"));
    }
}

#[test]
fn commits_survive_a_cut_connection_and_the_loss_of_one_broker_in_three() {
    let mut cluster = Cluster::start(3);
    let fixture = fixture_with(&KafkaSettings::new(cluster.proxied_brokers()));
    let topic = fixture.things();
    let observer: BaseConsumer = client(&cluster.brokers(), &[]);
    let metadata = observer.fetch_metadata(Some(&topic), WAIT).unwrap();
    assert!(metadata.topics()[0].partitions().iter().map(|partition| partition.replicas().len()).eq([3, 3, 3]));

    let mut stage = None;
    let mut count_to = |goal: u8| {
        eventually(|| {
            let mut open = stage.take().or_else(|| fixture.log.open_stage("counter").ok())?;
            let count = open.get(b"count").unwrap().map_or(0, |count| count[0]);
            let mut commit = Commit::default();
            commit.put("count", vec![count + 1]);
            commit.records.push(Record::new(&*topic, [count], Some(vec![])));
            match if count < goal { open.commit(commit) } else { Ok(()) } {
                Ok(()) => stage = Some(open),
                Err(error) => assert_eq!(error.kind, ErrorKind::Transient, "{error}"),
            }
            (count == goal).then_some(())
        });
    };
    count_to(5);
    std::thread::scope(|scope| {
        cluster.cut();
        scope.spawn(|| count_to(10));
        std::thread::sleep(Duration::from_secs(1));
        cluster.mend();
    });
    cluster.kill(0);
    count_to(15);
    let mut keys = Vec::from_iter(fixture.messages(&topic).iter().map(|message| message.key[0]));
    keys.sort_unstable();
    assert_eq!(keys, Vec::from_iter(0..15));
}

#[test]
fn the_registry_takes_a_password_and_gives_each_schema_one_id() {
    let fixture = fixture();
    let front = registry::with_password("spoke", "MARKED");
    let settings = |password: &str| KafkaSettings {
        schema_registry: Some(registry::url_at(&front.address())),
        schema_registry_user: Some("spoke".into()),
        schema_registry_password: Some(Secret::new(password)),
        ..KafkaSettings::default()
    };
    check_registry(&settings("MARKED")).unwrap();
    let refused = check_registry(&settings("MARKED wrong")).unwrap_err();
    assert!(refused.is(ErrorKind::Failed) && !refused.to_string().contains("MARKED"), "{refused}");
    let in_url = Some(format!("http://spoke:MARKED@127.0.0.1:{}", front.port()));
    let refused = check_registry(&KafkaSettings { schema_registry: in_url, ..KafkaSettings::default() }).unwrap_err();
    assert!(refused.is(ErrorKind::Settings) && !refused.to_string().contains("MARKED"), "{refused}");

    let store = schema_store(&settings("MARKED"), fixture.log.clone(), &fixture.topics).unwrap();
    let topic = fixture.topics.prefixed("things");
    let register = |columns| store.register(&topic, &avro_schema(fixture.topics.pipeline(), &things(columns)));
    let first = register(&[]).unwrap();
    assert_eq!((first.len(), first[0]), (5, 0));
    assert_ne!(register(&["name"]).unwrap(), first);
    assert_eq!(register(&[]).unwrap(), first);
    front.cut();
    assert_eq!(register(&["name"]).unwrap_err().kind, ErrorKind::Transient);
}
