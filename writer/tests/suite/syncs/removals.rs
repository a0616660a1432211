use super::rig::{CONTACTS, Rig, layout};

fn keys(range: std::ops::Range<usize>) -> impl Iterator<Item = String> {
    range.map(|n| format!("k{n}"))
}

fn filled(more: &str, rows: usize) -> Rig {
    let mut rig = Rig::companies(more);
    rig.put_companies(rows);
    assert_eq!(rig.once(), format!("{rows} created"));
    rig
}

#[test]
fn by_default_a_row_that_leaves_is_only_listed() {
    let mut rig = filled("", 3);
    rig.remove(keys(0..2));
    assert_eq!((rig.once(), rig.sim.calls().writes()), ("2 set aside".into(), 0));
    assert_eq!(rig.codes(), "k0 review, k1 review");
    rig.sim.archive("companies", rig.id("companies", "k0"));
    rig.put(["k1|Company 1|1"]);
    rig.retry();
    assert_eq!((rig.once(), rig.codes()), ("2 unchanged".into(), String::new()));
    rig.put(["k0|Company 0|0"]);
    assert_eq!((rig.once(), rig.codes()), ("1 set aside".into(), "k0 archived".into()));
}

#[test]
fn clear_archive_and_erase() {
    for (action, live, kept) in [("clear", 3, 3), ("archive", 2, 3), ("erase", 2, 2)] {
        let mut rig = Rig::new("id|email|name", &format!("{CONTACTS}on_removed = \"{action}\""));
        rig.put(["a|a@example.com|A", "b|b@example.com|B", "c|c@example.com|C"]);
        rig.once();
        rig.remove(["a"]);
        assert_eq!((rig.once(), rig.codes()), ("1 removed".into(), String::new()));
        assert_eq!((rig.sim.count("contacts"), rig.sim.records("contacts").count()), (live, kept));
        assert!(
            rig.table("contacts", "firstname").ends_with(&["B".into(), "C".into()])
                && rig.sim.find("contacts", "firstname", "A").is_none()
        );
    }
}

#[test]
fn an_emptied_view_is_held_until_approved_and_only_what_was_shown() {
    let mut rig = filled("on_removed = \"archive\"", 100);
    rig.approve();
    rig.remove(keys(0..40));
    rig.put(["k99|Renamed|1"]);
    assert_eq!((rig.once(), rig.status().held), ("1 updated, 40 held".into(), 40));
    assert_eq!(rig.sim.count("companies"), 100);
    rig.approve();
    rig.remove(keys(40..100));
    assert_eq!((rig.once(), rig.sim.count("companies")), ("40 removed, 60 held".into(), 60));

    rig.put((40..99).map(|n| format!("k{n}|Company {n}|{n}")));
    assert_eq!((rig.once(), rig.status().held), ("1 removed, 59 unchanged".into(), 0));
}

#[test]
fn removals_in_several_runs_add_up() {
    let mut rig = filled("on_removed = \"archive\"", 100);
    rig.remove(keys(0..8));
    assert_eq!(rig.once(), "8 removed");
    rig.remove(keys(8..16));
    assert_eq!(rig.once(), "8 held");
}

#[test]
fn turning_review_into_archive_goes_through_the_gate() {
    let mut rig = filled("", 30);
    rig.remove(keys(0..20));
    assert_eq!(rig.once(), "20 set aside");
    rig.settings += "on_removed = \"archive\"";
    rig.retry();
    assert_eq!((rig.once(), rig.sim.count("companies")), ("10 unchanged, 20 held".into(), 30));
}

#[test]
fn hold_above_gates_creates_and_updates() {
    let mut rig = Rig::companies("hold_above = 5");
    rig.put_companies(6);
    assert_eq!((rig.once(), rig.sim.calls().writes()), ("6 held".into(), 0));
    rig.approve();
    assert_eq!(rig.once(), "6 created");
    rig.put(["k1|New|1"]);
    assert_eq!(rig.once(), "1 updated");
}

#[test]
fn a_record_is_not_archived_under_another_row_or_after_a_merge() {
    let mut rig = Rig::new("id|email|name", &format!("{CONTACTS}on_removed = \"archive\"\nhold_removals_above = 10"));
    rig.put(["a|a@example.com|A", "b|b@example.com|B"]);
    rig.once();
    let other = rig.sim.create("contacts", &[("email", "other@example.com")]);
    rig.sim.merge("contacts", other, rig.sim.find("contacts", "firstname", "B").unwrap().id);
    rig.put(["renumbered|a@example.com|A"]);
    rig.remove(["a", "b"]);
    rig.once();
    assert_eq!((rig.codes(), rig.sim.count("contacts")), ("b review".into(), 2));
}

#[test]
fn an_erased_row_of_an_event_query_leaves_nothing_in_the_ledger() {
    let mut rig = Rig::new("id", &CONTACTS.replace("\"rows\"", "\"changes\""));
    rig.declare(&layout("changes", "event|email|name").append_only());
    ["e1|ann@example.com|Old", "e2|ann@example.com|Ann"].into_iter().for_each(|row| rig.put_into("changes", row));
    let mentions = |rig: &Rig| {
        let mut mentions = 0;
        let mut count = |key: &[u8], value: &[u8]| {
            mentions += usize::from(String::from_utf8_lossy(&[key, value].concat()).contains("ann@"));
            Ok(std::ops::ControlFlow::Continue(()))
        };
        rig.ctx.log.peek_state("sync-s").unwrap().scan(&[1], &[255], &mut count).unwrap();
        mentions
    };
    assert_eq!(rig.once(), "1 created");
    assert!(mentions(&rig) > 0);
    rig.remove_from("changes", ["e1", "e2"]);
    assert_eq!((rig.once(), mentions(&rig)), (String::new(), 0));
}
