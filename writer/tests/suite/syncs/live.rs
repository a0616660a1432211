//! Syncs that keep running.

use std::time::Duration;

use spoke_proto::status::Phase;
use spoke_proto::{Column, ColumnType, Schema};
use spoke_simulator::Config;

use super::links::{deals_and_companies, links};
use super::rig::{Rig, wait_until};

#[test]
fn a_mass_removal_in_many_batches_is_held_before_the_first_is_sent() {
    let mut rig = Rig::companies("on_removed = \"archive\"\nsettle = \"3s\"");
    rig.put_companies(60);
    let running = rig.start();
    wait_until("all are created", || running.status().runs.len() == 1);
    for batch in 0..12 {
        rig.remove((0..5).map(|n| format!("k{}", batch * 5 + n)));
        rig.flush();
        std::thread::sleep(Duration::from_millis(100));
    }
    wait_until("all are held", || running.status().held == 60);
    assert_eq!(rig.sim.count("companies"), 60);
    rig.approve();
    wait_until("all are archived", || rig.sim.count("companies") == 0 && running.status().held == 0);
}

#[test]
fn one_of_two_writers_is_active_and_the_other_takes_over() {
    let mut rig = Rig::companies("");
    rig.put_companies(3);
    let mut writers = vec![rig.start(), rig.start()];
    let active = |writers: &[super::rig::Running]| {
        Vec::from_iter((0..writers.len()).filter(|at| !writers[*at].status().runs.is_empty()))
    };
    wait_until("one has written", || rig.sim.count("companies") == 3 && active(&writers).len() == 1);
    writers.remove(active(&writers)[0]);
    rig.sim.reset_calls();
    rig.put(["k3|Company 3|3"]);
    rig.flush();
    wait_until("the other has", || rig.sim.count("companies") == 4);
    assert_eq!(rig.written().len(), 1);
}

#[test]
fn a_waiting_link_follows_another_syncs_record_at_once() {
    let mut rig = deals_and_companies(Config::instant().frozen());
    rig.put(["d|a"]);
    let running = rig.start();
    wait_until("the link waits", || running.status().rejected == 1);
    rig.put_into("accounts", "a|A|1");
    rig.flush();
    wait_until("it is written", || running.status().rejected == 0);
    assert_eq!(links(&rig, "deals"), ["d>a Buyer"]);
}

#[test]
fn writes_wait_for_their_hours() {
    let mut rig = Rig::companies("hours = \"22:00-06:00 UTC\"");
    let noon = rig.sim.now() / 86_400_000 * 86_400_000 + 36 * 3_600_000;
    rig.sim.advance(Duration::from_millis((noon - rig.sim.now()) as u64));
    rig.put_companies(2);
    assert_eq!((rig.once(), rig.status().phase, rig.status().lag), (String::new(), Phase::Waiting, 2));
    let running = rig.start();
    wait_until("it waits", || running.status().phase == Phase::Waiting);
    assert_eq!(rig.sim.count("companies"), 0);
    rig.sim.advance(Duration::from_hours(11));
    wait_until("it has written", || rig.sim.count("companies") == 2);
}

#[test]
fn an_overwritten_field_is_restored_but_not_fought_over() {
    let mut rig = Rig::companies("restore = true");
    rig.declare(&Schema::object("companies", [Column::new("score", ColumnType::Number)]));
    rig.put(["a|A|5"]);
    rig.once();
    let id = rig.id("companies", "a");
    let reader_sees = |rig: &mut Rig, score: &str| {
        rig.sim.edit("companies", id, &[("score", score)]);
        rig.put_into("companies", &format!("{id}|||false||false||{score}"));
        rig.once()
    };
    assert_eq!(reader_sees(&mut rig, "5"), "");
    for _ in 0..10 {
        assert_eq!(
            (reader_sees(&mut rig, "9"), rig.table("companies", "score")),
            ("1 updated".into(), vec!["5".into()])
        );
    }
    assert_eq!((reader_sees(&mut rig, "9"), rig.codes()), ("1 set aside".into(), "a contested".into()));
}
