//! HubSpot to a topic to a table.

use std::time::Duration;

use rand::prelude::*;
use spoke_simulator::{ChangeKind, Churn, Config, Endpoint, IdLayout, IndexLag, Latency, MergeMode, Simulator};
use spoke_tests::topics::{assert_each_change_once, story};
use spoke_tests::truth::{links_equal_account, table_equals_account};
use spoke_tests::{Backend, Pipeline, Service, scaled, wait_for};

const STAGES: [&str; 3] = ["reader", "processor", "writer"];

fn reading(objects: &str) -> String {
    format!("[reader]\nobjects = {objects}\npoll_interval = \"300ms\"\n{}", Pipeline::TARGET)
}

fn changes_arrive(backend: Backend, kafka: &str) {
    let sim =
        Simulator::start(Config::instant().records("contacts", 250).records("companies", 40).records("deals", 60));
    let mut pipeline = Pipeline::new(&sim, backend, "");
    pipeline.kafka = kafka.to_owned();
    pipeline.configure(&reading(r#"["contacts", "companies", "deals"]"#));
    let running = pipeline.start(&["run"]);
    let converge = || {
        wait_for("the tables", || {
            ["contacts", "companies", "deals"]
                .iter()
                .try_for_each(|name| table_equals_account(&pipeline, &sim, name))?;
            links_equal_account(&pipeline, &sim, "contacts", "companies")?;
            links_equal_account(&pipeline, &sim, "deals", "contacts")
        });
    };
    converge();
    let [edited, archived, erased, first, second, third] = sim.ids("contacts")[..6] else { unreachable!() };
    sim.edit("contacts", edited, &[("city", "Tromsø")]);
    sim.archive("contacts", archived);
    sim.erase("contacts", erased);
    sim.merge_with("contacts", first, second, MergeMode::KeepPrimary);
    converge();
    sim.restore("contacts", archived);
    let survivor = sim.merge_with("contacts", first, third, MergeMode::NewId);
    converge();
    running.stop().exits(0);

    assert_each_change_once(&pipeline, "contacts");
    assert_eq!(story(&pipeline, "contacts", edited), ["r", "u"]);
    assert_eq!(story(&pipeline, "contacts", archived), ["r", "u archived", "u restored"]);
    assert_eq!(story(&pipeline, "contacts", erased), ["r", "d erased", "tombstone"]);
    assert_eq!(story(&pipeline, "contacts", second), ["r", "u merged", "u merged"]);
    assert_eq!(story(&pipeline, "contacts", survivor), ["c merged"]);
}

#[test]
fn changes_arrive_embedded() {
    changes_arrive(Backend::Embedded, "");
}

#[test]
fn changes_arrive_on_kafka_with_a_registry() {
    changes_arrive(Backend::kafka(), &format!("schema_registry = \"{}\"", spoke_test_services::registry::url()));
}

#[test]
fn changes_arrive_on_kafka_as_json() {
    changes_arrive(Backend::kafka(), "format = \"json\"");
}

/// Each stage is killed three times while the load is under way and the account changes.
fn killing_stages_changes_nothing(backend: Backend) {
    let contacts = scaled(4_000, 100_000);
    let config = Config::instant().records("contacts", contacts).records("companies", contacts / 10);
    let sim = Simulator::start(
        (config.properties("contacts", scaled(60, 400)).ids(IdLayout::Clustered))
            .latency(Latency { per_call: Duration::from_millis(150), ..Latency::NONE })
            .index_lag(IndexLag::up_to(Duration::from_secs(1))),
    );
    let pipeline = Pipeline::new(&sim, backend, &reading(r#"["contacts", "companies"]"#));
    use ChangeKind::*;
    let kinds = [Create, Edit, EditBehindLoad, Clear, Archive, MergeKeepingId, MergeToNewId];
    let churning = Churn::new(&sim, 5).objects(&["contacts"]).kinds(&kinds).spawn(scaled(20.0, 100.0));
    let mut services = STAGES.map(|stage| Service::start(&pipeline, stage));
    let (mut random, mut victims) = (StdRng::seed_from_u64(5), [0, 1, 2].repeat(3));
    victims.shuffle(&mut random);
    for (round, victim) in victims.into_iter().enumerate() {
        wait_for("the load to move on", || {
            let pages = sim.calls().object("contacts").endpoint(Endpoint::List) as usize;
            if pages * 100 > contacts * (round + 1) / 10 { Ok(()) } else { Err(format!("{pages} pages")) }
        });
        std::thread::sleep(Duration::from_millis(random.random_range(0..300)));
        assert!(services[victim].process.exited().is_none(), "{}", services[victim].process.stderr());
        services[victim].restart();
    }
    let changes = churning.stop();
    wait_for("the table", || table_equals_account(&pipeline, &sim, "contacts"));
    services.into_iter().for_each(|service| drop(service.stop().exits(0)));
    let rows = assert_each_change_once(&pipeline, "contacts").len();
    assert_eq!(pipeline.select("select count(*) from contacts_all").unwrap(), [rows.to_string()]);
    println!("{rows} rows after {changes} changes, in {} calls", sim.calls().total());
}

#[test]
fn killing_stages_changes_nothing_embedded() {
    killing_stages_changes_nothing(Backend::Embedded);
}

#[test]
fn killing_stages_changes_nothing_on_kafka() {
    killing_stages_changes_nothing(Backend::kafka());
}

#[test]
fn on_kafka_deleting_every_local_file_causes_no_reload() {
    let sim = Simulator::start(Config::instant().records("contacts", scaled(3_000, 100_000)));
    let pipeline = Pipeline::new(&sim, Backend::kafka(), &reading(r#"["contacts"]"#));
    pipeline.run(&["run", "--once"]).exits(0);
    std::fs::remove_dir_all(pipeline.path(".spoke")).unwrap();
    let id = sim.ids("contacts")[7];
    sim.edit("contacts", id, &[("city", "Tromsø")]);
    sim.reset_calls();

    pipeline.run(&["run", "--once"]).exits(0);
    let calls = sim.calls();
    assert!(calls.endpoint(Endpoint::List) <= 1 && calls.total() < 20, "{calls:?}");
    table_equals_account(&pipeline, &sim, "contacts").unwrap();
    assert_eq!(story(&pipeline, "contacts", id), ["r", "u"]);
}
