//! The consumers in `examples/consumers`, which share no code with Spoke, against real Kafka.

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value as Json, json};
use spoke_proto::codec::avro_schema;
use spoke_simulator::{Config, Kind, Property, Simulator};
use spoke_test_services::{Server, install, kafka, registry};
use spoke_tests::topics::{codec, story};
use spoke_tests::{Backend, Pipeline, equal, repository, wait_for};

const READER: &str = "[reader]\nobjects = [\"deals\"]\n";

fn example(file: &str) -> PathBuf {
    repository().join("examples/consumers").join(file)
}

fn text_of(file: &str) -> String {
    std::fs::read_to_string(example(file)).unwrap()
}

fn java(folder: &str, main: &str) -> Command {
    let jars = install::jars(&format!("{folder}-consumer"), &text_of(&format!("{folder}/pom.xml")));
    let mut java = install::java();
    java.args(["-Xmx1g", "-cp", &jars]).arg(example(folder).join(main));
    java
}

/// An account with no deals yet, and a pipeline with these lines under `[kafka]`.
fn setup(kafka: &str) -> (Simulator, Pipeline) {
    let simulator = Simulator::start(Config::instant().records("deals", 0));
    let mut pipeline = Pipeline::new(&simulator, Backend::kafka(), "");
    pipeline.kafka = kafka.to_owned();
    pipeline.configure(READER);
    (simulator, pipeline)
}

fn catch_up(pipeline: &Pipeline) {
    pipeline.run(&["run", "--once", "--sweep"]).exits(0);
}

/// Runs the consumer twice over one history: as each event was written, and holding the first schema.
fn reads_every_change_under_any_schema(simulator: &Simulator, pipeline: &Pipeline, consumer: impl Fn() -> Command) {
    let values = [("dealname", "Zoë's 日本 deal"), ("amount", "-12345678901234567890.123456789")];
    let [deal, erased] = [(); 2].map(|()| simulator.create("deals", &values));
    catch_up(pipeline);
    let first_schema = pipeline.path("first.avsc");
    std::fs::write(&first_schema, avro_schema(&pipeline.name, codec(pipeline, "deals").schema())).unwrap();
    simulator.add_property("deals", Property::new("tier", Kind::String));
    simulator.retype_property("deals", "amount", Kind::String);
    simulator.edit("deals", deal, &[("tier", "gold"), ("amount", "7.5")]);
    simulator.erase("deals", erased);
    catch_up(pipeline);

    let expected = [deal, erased].map(|id| story(pipeline, "deals", id).len());
    let consumers = [None, Some(&first_schema)]
        .map(|schema| Server::spawn(consumer().args(schema), &pipeline.path(&format!("{}.log", schema.is_some()))));
    let [current, old] = consumers.map(|mut consumer| {
        let events = |consumer: &Server| {
            // Java prints a bare number, and parsing that as a float would lose the digits under test.
            let log = consumer.log().replace(&format!(" {}", values[1].1), &format!(" \"{}\"", values[1].1));
            let lines = Vec::from_iter(log.lines().filter_map(|line| serde_json::from_str::<Json>(line).ok()));
            let of = |id: u64| lines.iter().filter(move |line| line["key"] == json!(id.to_string()));
            [deal, erased].map(|id| Vec::from_iter(of(id).map(|line| line["event"].clone())))
        };
        consumer.wait_until(|consumer| events(consumer).map(|events| events.len()) == expected);
        events(&consumer)
    });

    for [deal, erased] in [&current, &old] {
        let (first, last) = (&deal[0], &deal[deal.len() - 1]);
        assert_eq!((&first["op"], &first["before"]), (&json!("r"), &Json::Null));
        assert_eq!([&first["after"]["dealname"], &first["after"]["amount"]], values.map(|(_, value)| value));
        assert!(last["after"]["amount"].to_string().trim_matches('"').starts_with("7.5"), "{last}");
        let [.., delete, tombstone] = &erased[..] else { panic!("{erased:?}") };
        assert_eq!([&delete["op"], &delete["reason"], tombstone], [&json!("d"), &json!("erased"), &Json::Null]);
    }
    let [current, old] = [current, old].map(|[mut deal, _]| deal.pop().unwrap()["after"].take());
    assert_eq!([&current["tier"], &current["amount__text"]], ["gold", "7.5"]);
    assert_eq!([old.get("tier"), old.get("amount__text")], [None, None]);
}

#[test]
fn python_reads_avro_through_a_registry() {
    let python = install::python("python-consumer", &[text_of("python/requirements.txt").trim()]);
    let (simulator, pipeline) = setup(&format!("schema_registry = \"{}\"", registry::url()));
    reads_every_change_under_any_schema(&simulator, &pipeline, || {
        let mut command = Command::new(&python);
        command.arg(example("python/consume.py"));
        command.args([kafka::shared(), &registry::url(), &format!("{}.deals", pipeline.name)]);
        command
    });
}

#[test]
fn java_reads_avro_without_a_registry() {
    let (simulator, pipeline) = setup("");
    reads_every_change_under_any_schema(&simulator, &pipeline, || {
        let mut command = java("java", "Consume.java");
        command.env("LC_ALL", "C.UTF-8").args([kafka::shared(), &pipeline.name, "deals"]);
        command
    });
}

#[test]
fn flink_keeps_a_correct_total_though_it_starts_after_compaction() {
    let (simulator, pipeline) = setup(
        r#"format = "json"
        partitions = 1
        topic_options = { "min.compaction.lag.ms" = "3000", "max.compaction.lag.ms" = "3000" }"#,
    );
    let create = |amount| simulator.create("deals", &[("amount", amount)]);
    let [edited, archived, erased, busy] = ["1", "20", "300", "0"].map(create);
    catch_up(&pipeline);
    simulator.edit("deals", edited, &[("amount", "4000.10")]);
    simulator.archive("deals", archived);
    simulator.erase("deals", erased);
    let mut round = 0;
    wait_for("compaction", || {
        // Kafka closes a segment only when more is written.
        round += 1;
        simulator.edit("deals", busy, &[("dealname", &round.to_string())]);
        catch_up(&pipeline);
        equal(
            [edited, archived, erased].map(|id| story(&pipeline, "deals", id).join(",")).join(";"),
            "u;u archived;tombstone".into(),
        )
    });

    let sql = text_of("flink/total.sql").replace("localhost:9092", kafka::shared());
    std::fs::write(pipeline.path("total.sql"), sql.replace("hubspot.", &format!("{}.", pipeline.name))).unwrap();
    let mut flink =
        Server::spawn(java("flink", "RunSql.java").arg(pipeline.path("total.sql")), &pipeline.path("flink.log"));
    let mut comes_to = |total: &str| {
        catch_up(&pipeline);
        flink.wait_until(|flink| flink.log().trim_end().ends_with(total));
    };
    comes_to("[2, 4000.10]");
    let added = create("50000.05");
    simulator.edit("deals", edited, &[("amount", "6.01")]);
    comes_to("[3, 50006.06]");
    simulator.restore("deals", archived);
    simulator.archive("deals", added);
    comes_to("[3, 26.01]");
    simulator.erase("deals", edited);
    comes_to("[2, 20.00]");
}
