//! Events and list members.

use spoke_proto::command::Action;
use spoke_simulator::{Config, Fault, Kind, Switches, When};

use super::rig::{Rig, account};

const EVENTS: &str = r#"
[s]
from = "rows"
event = "feature_used"
occurred_at = "at"
match = { property = "email", column = "email" }
fields = { feature = "feature" }
"#;

fn rig(switches: Switches, more: &str) -> Rig {
    let rig = Rig::on(account(Config::instant().switches(switches)), "id|email|at|feature", &[EVENTS, more].concat());
    rig.sim.define_event("feature_used", "contacts", &[("feature", Kind::String)]);
    rig.sim.create("contacts", &[("email", "a@example.com")]);
    rig
}

fn event(key: impl ToString, day: &str) -> String {
    format!("{}|a@example.com|2026-{day}|export", key.to_string())
}

#[test]
fn an_event_is_sent_once_whatever_happens_to_its_row() {
    let mut rig = rig(Switches::default(), "backfill = \"all\"");
    rig.put((0..600).map(|n| event(n, "01-01")));
    rig.put(["late|b@example.com|2026-01-01|x", &format!("long|a@example.com|2026-01-01|{}", "x".repeat(257))]);
    assert_eq!((rig.once(), rig.sim.calls().writes()), ("600 created, 2 set aside".into(), 2));
    assert_eq!((rig.codes(), rig.sim.count("contacts")), ("late no_match, long too_long".into(), 1));
    rig.sim.create("contacts", &[("email", "b@example.com")]);
    rig.remove(["1", "long"]);
    rig.put([event(0, "02-02"), event(1, "01-01")]);
    rig.command(Action::ResendSync { sync: "s".into(), keys: vec![] });
    assert_eq!((rig.once(), rig.codes()), ("1 created".into(), String::new()));
    assert_eq!((rig.sim.events().len(), rig.sim.repeated_events()), (601, 0));
    assert!(rig.ctx.board.snapshot().commands[0].error.is_some());
}

#[test]
fn backfill_decides_about_the_rows_of_the_first_run_only() {
    for (backfill, first) in [("skip", 0), ("2026-02-01", 1), ("all", 2)] {
        let mut rig = rig(Switches::default(), &format!("backfill = \"{backfill}\""));
        rig.put([event("old", "01-01"), event("recent", "03-01")]);
        rig.once();
        assert_eq!(rig.sim.events().len(), first);
        rig.put([event("late", "01-02")]);
        assert_eq!(rig.once(), "1 created");
    }
}

#[test]
fn neither_a_lost_reply_nor_a_lost_ledger_repeats_an_event() {
    for switches in [Switches::default(), Switches::all()] {
        for destination in ["event = \"feature_used\"", "timeline = 42", "timeline = \"ae1_used\""] {
            let mut rig = rig(switches, "backfill = \"all\"");
            rig.settings = rig.settings.replace("event = \"feature_used\"", destination);
            rig.sim.inject(Fault::LostReply, When::next(1).writes());
            rig.put((0..5).map(|n| event(n, "01-01")));
            assert_eq!(rig.once(), "5 created", "{destination}");
            rig.lose_state();
            rig.put((0..7).map(|n| event(n, "01-01")));
            assert_eq!(rig.once(), "7 created");
            assert_eq!(rig.sim.events().len() + rig.sim.timeline_events().len(), 7, "{destination}");
        }
    }
}

#[test]
fn list_members_come_and_go_with_their_rows() {
    let settings = "[s]\nfrom = \"rows\"\nlist = \"at risk\"\nmatch = { property = \"wid\", column = \"contact\" }";
    let mut rig = Rig::on(account(Config::instant().switches(Switches::all())), "id|contact", settings);
    let list = rig.sim.add_list("At risk", "contacts");
    rig.sim.add_list("At risk, old", "contacts");
    let ids = Vec::from_iter((0..150).map(|n| rig.sim.create("contacts", &[("wid", &format!("c{n}"))])));
    let is_member = |rig: &Rig, n: usize| rig.sim.members(&list).contains(&ids[n]);
    rig.sim.add_members(&list, &[ids[149]]);
    rig.put((0..120).map(|n| format!("k{n}|c{n}")).chain(["twin|c0".into(), "nobody|c999".into()]));
    assert_eq!((rig.once(), rig.sim.members(&list).len()), ("121 created, 1 set aside".into(), 121));
    rig.remove(["k0", "k1", "nobody"]);
    rig.put(["k2|c130"]);
    assert_eq!(rig.once(), "1 created, 1 removed, 1 unchanged");
    assert_eq!([0, 1, 2, 130, 149].map(|n| is_member(&rig, n)), [true, false, false, true, true]);
    rig.remove((3..120).map(|n| format!("k{n}")));
    assert_eq!(rig.once(), "117 held");
}
