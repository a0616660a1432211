//! What operators delete, and what expires.

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions};
use rdkafka::client::DefaultClientContext;
use spoke_log::Record;
use spoke_proto::command::Action;
use spoke_proto::raw::RawCommit;
use spoke_proto::time::{DAY_MS, now_ms};

use crate::crm::{deal, deals, erase, links, load, merge};
use crate::rig::{Rig, wait_for};

fn delete_topic(rig: &Rig, topic: &str) {
    let admin: AdminClient<DefaultClientContext> =
        ClientConfig::new().set("bootstrap.servers", spoke_test_services::kafka::shared()).create().unwrap();
    futures::executor::block_on(admin.delete_topics(&[topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
    wait_for("the topic to go", || rig.ctx.log.topic_id(topic).unwrap().is_none());
}

fn resync(stream: &str) -> Action {
    Action::ResyncStream { stream: stream.into() }
}

#[test]
fn a_corrupt_message_is_made_up_for_by_a_resync_that_also_finds_what_is_gone() {
    let mut rig = Rig::new();
    rig.send(load(&deals(), &["_id=1", "_id=2", "_id=3, _archived=true"]));
    rig.send(load(&links(), &["from_id=1, to_id=7", "from_id=2, to_id=7"]));
    let mut lost = RawCommit::new("reader");
    lost.push(&erase("deals", "2"));
    let mut bytes = lost.take_messages().remove(0);
    bytes.pop();
    rig.ctx.log.append(&[Record::new(rig.ctx.topics.raw().name, [], Some(bytes))]).unwrap();
    // The lost message may have held a layout, so this row's positions cannot be trusted.
    rig.send([deal("_id=1, amount=1")]);

    let error = rig.try_run().unwrap_err().to_string();
    assert!(error.contains("offset 2") && error.contains("spoke run --once"), "{error}");
    assert_eq!(rig.commands(), [resync("deals"), resync("deals_to_companies")]);

    rig.apply([load(&deals(), &["_id=1, amount=1"]), load(&links(), &["from_id=1, to_id=7"])].concat());
    assert_eq!(rig.rows_with("deals_to_companies", &["from_id"]), ["1"]);
    assert_eq!(rig.rows_with("deals", &["_id", "amount"]), ["1|1", "2|", "3|"]);
    assert_eq!(rig.commands()[2..], [Action::Reread { stream: "deals".into(), ids: vec!["2".into()] }]);
}

#[test]
fn a_reload_asks_after_archived_records_that_left_the_bin_early() {
    let mut rig = Rig::new();
    let archived = |id, days| format!("_id={id}, _archived=true, _archived_at={}", now_ms() - days * DAY_MS);
    rig.apply(load(&deals(), &["_id=1", "_id=2", &archived(3, 89), &archived(4, 91)]));
    rig.apply([merge("deals", "1", &["2"])]);
    rig.apply(load(&deals(), &["_id=1"]));
    assert_eq!(rig.commands(), [Action::Reread { stream: "deals".into(), ids: vec!["3".into()] }]);
}

#[test]
fn a_sweep_over_many_commits_removes_only_what_did_not_come_again() {
    let mut rig = Rig::new();
    let pairs: Vec<String> = (0..4500).map(|id| format!("from_id={id}, to_id=1")).collect();
    let pairs: Vec<&str> = pairs.iter().map(String::as_str).collect();
    rig.apply(load(&links(), &pairs));
    // A resync that never ended must not vouch for its rows in the next one.
    rig.send(load(&links(), &pairs[..10])[..12].to_vec());
    rig.apply(load(&links(), &pairs[100..4400]));
    assert_eq!(
        rig.ask("select count(*), min(from_id::int), max(from_id::int) from deals_to_companies"),
        ["4300|100|4399"]
    );
}

#[test]
fn deleted_topics_are_refilled_from_the_state_and_the_state_from_the_topics() {
    let mut rig = Rig::kafka();
    rig.query("total", "select sum(amount) as total from deals");
    rig.apply(
        [load(&deals(), &["_id=1, amount=1", "_id=2, amount=2", "_id=3, amount=4"]), vec![merge("deals", "1", &["2"])]]
            .concat(),
    );

    delete_topic(&rig, &rig.ctx.topics.prefixed("deals"));
    delete_topic(&rig, &rig.ctx.topics.catalog().name);
    rig.run();
    assert_eq!(rig.story("deals"), ["r 1", "r 3", "r 2"]);
    let topic_id = rig.ctx.log.topic_id(&rig.ctx.topics.prefixed("deals")).unwrap();
    assert_eq!(rig.catalog().require("deals").unwrap().entry().refilled_topic, topic_id);
    assert!(rig.commands().is_empty());

    delete_topic(&rig, &rig.ctx.topics.state(spoke_processor::STAGE).name);
    assert!(rig.try_run().unwrap_err().to_string().contains("state was lost"));
    assert_eq!(rig.commands(), [resync("deals")]);
    rig.apply([load(&deals(), &["_id=1, amount=1", "_id=3, amount=4"]), vec![erase("deals", "1")]].concat());
    assert_eq!(rig.story("deals")[3..], ["d 1 erased", "d 2 erased"]);
    assert_eq!(rig.rows("total"), ["4"]);
    assert_eq!(rig.story("total").len(), 2);

    delete_topic(&rig, &rig.ctx.topics.raw().name);
    assert!(rig.try_run().unwrap_err().to_string().contains("left the raw topic"));
    assert_eq!(rig.commands().len(), 2);
    rig.reopen_reader();
    rig.apply(load(&deals(), &["_id=3, amount=8"]));
    assert_eq!(rig.rows("total"), ["8"]);
}

#[test]
fn a_topic_that_holds_somebody_elses_messages_is_not_taken_over() {
    let mut rig = Rig::new();
    rig.ctx.log.ensure_topics(&[rig.ctx.topics.public(&deals())]).unwrap();
    rig.ctx.log.append(&[Record::new("hubspot.deals", "1", Some(b"theirs".to_vec()))]).unwrap();
    rig.send(load(&deals(), &["_id=1"]));
    assert!(rig.try_run().unwrap_err().hint.unwrap().contains("another `name`"));
    assert_eq!(rig.messages("hubspot.deals").len(), 1);
}
