use spoke_log::Commit;
use spoke_proto::Error;
use spoke_simulator::{Config, Fault, Switches, When};

use super::links::{deals_and_companies, links};
use super::rig::{COMPANIES, CONTACTS, Rig, account};

#[test]
fn a_lost_reply_never_makes_a_duplicate() {
    let on_create = COMPANIES.replace("name = \"name\"", "name = { column = \"name\", write = \"on_create\" }");
    for settings in [COMPANIES.to_owned(), COMPANIES.replace("upsert", "create"), on_create] {
        for fault in [Fault::LostReply, Fault::StatusAfterEffect(502), Fault::Disconnect] {
            let mut rig = Rig::new("id|name|score", &settings);
            rig.sim.inject(fault, When::next(2).writes());
            rig.put_companies(120);
            rig.once();
            assert_eq!(
                (rig.sim.count("companies"), rig.status().runs[0].received, rig.codes()),
                (120, 120, String::new())
            );
        }
    }
}

#[test]
fn a_successor_reads_unconfirmed_intents_back() {
    let mut rig = Rig::new("id|email|name", CONTACTS);
    let log = rig.ctx.log.clone();
    // Another instance takes over between the write and its commit.
    rig.sim
        .after(When::next(1).writes(), move |_| log.open_stage("sync-s").unwrap().commit(Commit::default()).unwrap());
    rig.put(["a|a@example.com|A", "b|b@example.com|B"]);
    assert!(rig.try_once().is_err_and(|error: Error| error.is(spoke_proto::ErrorKind::Fenced)));
    rig.put(["a|moved@example.com|A"]);
    rig.remove(["b"]);
    rig.once();
    assert_eq!(
        (rig.table("contacts", "email"), rig.codes()),
        (vec!["b@example.com".into(), "moved@example.com".into()], "b review".into())
    );
}

#[test]
fn a_lost_ledger_makes_no_duplicate_and_respects_the_bin() {
    let mut rig = Rig::companies("");
    rig.put_companies(5);
    rig.once();
    rig.sim.archive("companies", rig.id("companies", "k0"));
    rig.lose_state();
    rig.put_companies(5);
    assert_eq!((rig.once(), rig.codes()), ("4 updated, 1 set aside".into(), "k0 archived".into()));
    assert_eq!(rig.sim.records("companies").count(), 5);
}

#[test]
fn a_position_that_the_log_has_lost_is_mended_by_reading_again() {
    let mut rig = Rig::companies("");
    rig.put_companies(5);
    rig.once();
    let mut stage = rig.ctx.log.open_stage("sync-s").unwrap();
    let beyond = stage
        .positions()
        .into_keys()
        .filter(|partition| partition.topic.ends_with("rows"))
        .map(|partition| (partition, 1 << 40));
    stage.commit(Commit { positions: beyond.collect(), ..Commit::default() }).unwrap();
    rig.put(["k1|Company 1|100"]);
    assert_eq!((rig.once(), rig.written().len()), ("1 updated".into(), 1));
}

#[test]
fn another_account_gets_a_ledger_of_its_own() {
    let mut rig = Rig::companies("");
    rig.put(["a|A|1", "b|B|many"]);
    assert_eq!(rig.once(), "1 created, 1 set aside");
    let production = account(Config { account_id: 42, ..Config::instant().records("companies", 20) });
    let sandbox = std::mem::replace(&mut rig.sim, production);
    rig.remove(["b"]);
    assert_eq!((rig.once(), rig.codes(), rig.sim.count("companies")), ("1 created".into(), String::new(), 21));
    rig.sim = sandbox;
    assert_eq!((rig.once(), rig.sim.calls().writes()), ("1 unchanged".into(), 0));
}

#[test]
fn random_changes_converge_through_faults_with_every_switch_either_way() {
    for seed in 0..4 {
        let mut rig = deals_and_companies(Config::instant().seed(seed).switches(Switches::from_seed(seed)));
        rig.settings = rig.settings.replace("\"clear\"", "\"archive\"\nhold_removals_above = 1000");
        for fault in [Fault::LostReply, Fault::HalfBody, Fault::Status(502)] {
            rig.sim.inject(fault, When::rate(0.06));
        }
        (0..5).for_each(|n| rig.put_into("accounts", &format!("c{n}|Company|1")));
        let mut expected = std::collections::BTreeMap::new();
        for step in 0..120_u64 {
            let draw = xxhash_rust::xxh3::xxh3_64_with_seed(&step.to_le_bytes(), seed);
            let (deal, company) = (format!("d{}", draw % 30), draw / 30 % 7);
            if company < 5 {
                rig.put([format!("{deal}|c{company}")]);
                expected.insert(deal.clone(), format!("{deal}>c{company} Buyer"));
            } else {
                rig.remove([&deal]);
                expected.remove(&deal);
            }
            if step % 20 == 19 {
                rig.once();
            }
        }
        let mut expected = Vec::from_iter(expected.into_values());
        expected.sort();
        assert!(rig.sim.faults_injected() > 0);
        assert_eq!(
            (rig.sim.count("deals"), rig.sim.count("companies"), rig.codes()),
            (expected.len(), 5, String::new())
        );
        assert_eq!(links(&rig, "deals"), expected, "seed {seed}");
    }
}

#[test]
fn the_rejects_of_a_lost_ledger_are_unlisted() {
    let mut rig = Rig::companies("");
    rig.put(["a|A|many", "b|B|many"]);
    assert_eq!(rig.once(), "2 set aside");
    rig.declare(&spoke_proto::reject::layout());
    ["syncs.s|a", "syncs.s|b"].into_iter().for_each(|row| rig.put_into("rejects", row));
    lose_ledger(&rig);
    rig.put(["a|A|1"]);
    assert_eq!((rig.once(), rig.codes()), ("1 created, 1 set aside".into(), "b invalid_number".into()));
}

fn lose_ledger(rig: &Rig) {
    let (mut stage, mut wipe) = (rig.ctx.log.open_stage("sync-s").unwrap(), Commit::default());
    let mut delete = |key: &[u8], _: &[u8]| {
        wipe.delete(key);
        Ok(std::ops::ControlFlow::Continue(()))
    };
    stage.scan(&[1], &[255], &mut delete).unwrap();
    stage.commit(wipe).unwrap();
}

#[test]
fn a_record_that_a_lost_ledger_had_listed_as_erased_is_not_created_again() {
    let mut rig = Rig::new("id|email|name", CONTACTS);
    rig.put(["a|a@example.com|A"]);
    rig.once();
    rig.sim.erase("contacts", rig.sim.ids("contacts")[0]);
    rig.put(["a|a@example.com|Ann"]);
    assert_eq!((rig.once(), rig.codes()), ("1 set aside".into(), "a erased".into()));
    rig.declare(&spoke_proto::reject::layout());
    rig.put_into("rejects", "syncs.s|a|erased");
    lose_ledger(&rig);
    assert_eq!((rig.once(), rig.codes(), rig.sim.count("contacts")), ("1 set aside".into(), "a erased".into(), 0));
    rig.sim.create("contacts", &[("email", "a@example.com")]);
    rig.retry();
    assert_eq!((rig.once(), rig.table("contacts", "firstname")), ("1 updated".into(), vec!["Ann".into()]));
}

#[test]
fn rows_that_a_deleted_topic_lacks_leave_only_once_it_has_been_refilled() {
    let mut rig = Rig::companies("on_removed = \"archive\"\nhold_removals_above = 100");
    rig.put_companies(5);
    rig.once();
    // The same ledger beside new, empty topics, in which its position is out of range.
    let (old, mut copy) = (rig.ctx.log.peek_state("sync-s").unwrap(), Commit::default());
    let mut keep = |key: &[u8], value: &[u8]| {
        copy.put(key, value.to_vec());
        Ok(std::ops::ControlFlow::Continue(()))
    };
    old.scan(&[1], &[255], &mut keep).unwrap();
    let read = old.positions().into_keys().filter(|partition| partition.topic.ends_with("rows"));
    copy.positions = read.map(|partition| (partition, 1 << 40)).collect();
    drop(old);
    rig.lose_state();
    rig.ctx.log.open_stage("sync-s").unwrap().commit(copy).unwrap();

    rig.put(["k0|Company 0|0", "k1|Renamed|1"]);
    assert_eq!((rig.once(), rig.sim.count("companies")), ("1 updated".into(), 5));
    rig.put(["k2|Company 2|2", "k3|Company 3|3"]);
    rig.finish_refilling();
    assert_eq!(rig.once(), "1 removed");
    assert_eq!(rig.table("companies", "wid"), ["k0", "k1", "k2", "k3"]);
}
