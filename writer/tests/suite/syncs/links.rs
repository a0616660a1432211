use spoke_simulator::{Config, Switches};

use super::rig::{COMPANIES, Rig, account, layout};

/// Over a stream of `id|company`.
pub const DEALS: &str = r#"
[s]
from = "rows"
object = "deals"
mode = "upsert"
match = { property = "wid", column = "id" }
fields = { dealname = "id", dealstage = { value = "closedwon" } }
on_removed = "clear"
associations.company = { to = "companies", match = { property = "wid", column = "company" }, label = "Buyer" }
"#;

pub fn deals_and_companies(config: Config) -> Rig {
    let companies = COMPANIES.replace("[s]", "[z]").replace("\"rows\"", "\"accounts\"");
    let mut rig = Rig::on(account(config), "id|company", &[DEALS, &companies].concat());
    rig.declare(&layout("accounts", "id|name|score"));
    for label in ["Buyer", "Partner"] {
        rig.sim.add_label("deals", "companies", label);
    }
    rig
}

/// Each link as `from>to labels`.
pub fn links(rig: &Rig, from: &str) -> Vec<String> {
    let wid = |object, id| rig.sim.record(object, id).get("wid").unwrap().to_owned();
    let line = |link: spoke_simulator::Link| {
        let labels = link.labels.iter().filter(|label| *label != "Primary").map(|label| format!(" {label}"));
        format!("{}>{}{}", wid(from, link.from), wid("companies", link.to), String::from_iter(labels))
    };
    let mut lines: Vec<String> = rig.sim.links(from, "companies").map(line).collect();
    lines.sort();
    lines
}

#[test]
fn a_link_is_written_once_both_records_exist() {
    let mut rig = deals_and_companies(Config::instant());
    rig.put(["d1|a", "d2|b", r#"d3|["a","b"]"#]);
    rig.put_into("accounts", "a|A|1");
    assert_eq!((rig.once(), rig.codes()), ("1 created, 2 set aside".into(), "d2 link_waiting, d3 link_waiting".into()));
    rig.put_into("accounts", "b|B|1");
    assert_eq!((rig.once(), rig.codes()), ("2 updated".into(), String::new()));
    assert_eq!(links(&rig, "deals"), ["d1>a Buyer", "d2>b Buyer", "d3>a Buyer", "d3>b Buyer"]);
    assert_eq!((rig.once(), rig.sim.calls().writes()), (String::new(), 0));
}

#[test]
fn links_and_labels_that_people_made_are_left_alone() {
    for switches in [Switches::default(), Switches::all()] {
        let mut rig = deals_and_companies(Config::instant().switches(switches));
        ["a|A|1", "b|B|1"].into_iter().for_each(|row| rig.put_into("accounts", row));
        rig.put(["d1|", "d2|a", "d3|a"]);
        rig.once();
        let (a, d1, d2) = (rig.id("companies", "a"), rig.id("deals", "d1"), rig.id("deals", "d2"));
        rig.sim.link("deals", d1, "companies", a);
        rig.sim.link_with("deals", d2, "companies", a, &["Buyer", "Partner"]);
        rig.put(["d1|a"]);
        assert_eq!(rig.once(), "1 updated");
        assert_eq!(links(&rig, "deals"), ["d1>a Buyer", "d2>a Buyer Partner", "d3>a Buyer"]);
        rig.put(["d1|", "d2|b", "d3|b"]);
        assert_eq!(rig.once(), "3 updated");
        assert_eq!(links(&rig, "deals"), ["d1>a", "d2>a Partner", "d2>b Buyer", "d3>b Buyer"]);
    }
}

#[test]
fn two_labels_on_one_link_are_both_written_and_leave_with_their_last_row() {
    let settings = r#"
        [s]
        from = "rows"
        object = "deals"
        mode = "update"
        match = { property = "wid", column = "deal" }
        on_removed = "clear"
        hold_removals_above = 10
        associations.buyer = { to = "companies", match = { property = "wid", column = "buyer" }, label = "buyer" }
        associations.partner = { to = "companies", match = { property = "wid", column = "partner" }, label = "Partner" }
    "#;
    let mut rig = deals_and_companies(Config::instant());
    rig.put(["d|"]);
    rig.put_into("accounts", "a|A|1");
    rig.once();
    let mut rig = Rig::on(rig.sim, "id|deal|buyer|partner", settings);
    rig.put(["1|d|a|a", "2|d|a|"]);
    assert_eq!((rig.once(), rig.written().len()), ("2 updated".into(), 1));
    assert_eq!(links(&rig, "deals"), ["d>a Buyer Partner"]);
    rig.remove(["1"]);
    assert_eq!((rig.once(), links(&rig, "deals")), ("1 removed".into(), vec!["d>a Buyer".into()]));
    rig.remove(["2"]);
    assert_eq!((rig.once(), links(&rig, "deals")), ("1 removed".into(), vec![]));
}

#[test]
fn a_company_is_linked_to_a_parent_that_comes_after_it() {
    let parent = "associations.parent = { to = \"companies\", match = { property = \"wid\", column = \"parent\" }, label = \"Parent Company\" }";
    let mut rig = Rig::new("id|name|score|parent", &[COMPANIES, parent].concat());
    rig.put(["a|A|1|z", "b|B|1|b", "z|Z|1|"]);
    assert_eq!((rig.once(), rig.codes()), ("2 created, 1 set aside".into(), "b invalid_link".into()));
    assert_eq!(links(&rig, "companies"), ["a>z Parent Company", "z>a Child Company"]);
}

#[test]
fn a_refused_link_sets_only_its_row_aside() {
    let mut rig = deals_and_companies(Config::instant());
    rig.sim.cap_links("deals", "companies", 1);
    ["a|A|1", "b|B|1"].into_iter().for_each(|row| rig.put_into("accounts", row));
    rig.put(["d1|a", r#"d2|["a","b"]"#, "d3|b"]);
    assert_eq!((rig.once(), links(&rig, "deals").len()), ("2 created, 1 set aside".into(), 3));
    assert_eq!(Vec::from_iter(rig.rejects().into_keys()), ["d2"]);
}

#[test]
fn a_row_that_still_waits_gives_the_processor_no_more_to_do() {
    let mut rig = deals_and_companies(Config::instant());
    rig.put(["d|missing"]);
    rig.once();
    let raw = |rig: &Rig| spoke_log::read::ends(&*rig.ctx.log, &[rig.ctx.topics.raw().name]).unwrap();
    let before = raw(&rig);
    assert_eq!((rig.once(), rig.codes(), raw(&rig)), ("1 set aside".into(), "d link_waiting".into(), before));
}

#[test]
fn a_link_that_a_merge_has_moved_is_still_taken_back() {
    for switches in [Switches::default(), Switches::all()] {
        let mut rig = deals_and_companies(Config::instant().switches(switches));
        ["a|A|1", "b|B|1", "c|C|1"].into_iter().for_each(|row| rig.put_into("accounts", row));
        rig.put(["d1|a", "d2|c"]);
        rig.once();
        rig.sim.merge("companies", rig.id("companies", "b"), rig.id("companies", "a"));
        let other = rig.sim.create("deals", &[("dealname", "Other"), ("wid", "other")]);
        rig.sim.merge("deals", other, rig.id("deals", "d2"));
        assert_eq!(links(&rig, "deals"), ["d1>b Buyer", "other>c Buyer"]);
        rig.put(["d1|c", "d2|b"]);
        assert_eq!((rig.once(), rig.codes()), ("2 updated".into(), String::new()));
        assert_eq!(links(&rig, "deals"), ["d1>c Buyer", "other>b Buyer"]);
    }
}

#[test]
fn a_link_outlives_a_value_that_is_unreadable_or_has_come_to_match_several_records() {
    let by_score =
        DEALS.replace(r#"property = "wid", column = "company""#, r#"property = "score", column = "company""#);
    let mut rig = Rig::on(deals_and_companies(Config::instant()).sim, "id|company", &by_score);
    rig.sim.create("companies", &[("wid", "a"), ("score", "1")]);
    rig.put(["d1|1", "d2|1"]);
    rig.once();
    rig.sim.create("companies", &[("wid", "twin"), ("score", "1")]);
    rig.put(["d1|n/a", "d2|[1]"]);
    rig.once();
    assert_eq!(links(&rig, "deals"), ["d1>a Buyer", "d2>a Buyer"]);
    assert_eq!(rig.codes(), "d1 invalid_number");
}
