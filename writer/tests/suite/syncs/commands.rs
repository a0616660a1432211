//! `check`, `setup`, `verify` and the dry run.

use std::collections::{BTreeMap, BTreeSet};

use spoke_log::StageContext;
use spoke_proto::schema::columns;
use spoke_proto::{ColumnType, Schema, StreamKind};
use spoke_simulator::{Config, Simulator};
use spoke_writer::sync::{self, SyncVerification, Syncs};

use super::links::deals_and_companies;
use super::rig::{COMPANIES, RUNTIME, Rig};

fn typed() -> Schema {
    use ColumnType::{Bool, Number, Text};
    Schema::new(
        "rows",
        StreamKind::Model,
        columns([("id", Text), ("name", Text), ("score", Number), ("paying", Bool)]),
        &[0],
    )
}

#[test]
fn check_names_what_is_wrong() {
    let mut rig = Rig::companies("");
    let cases = [
        ("mode = \"upsert\"", "", "`mode` is missing"),
        ("mode = \"upsert\"", "mode = \"upsert\"\nlist = \"x\"", "exactly one thing"),
        ("mode = \"upsert\"", "mode = \"upsert\"\non_removed = \"erase\"", "erases only contacts"),
        ("mode = \"upsert\"", "mode = \"create\"\non_removed = \"archive\"", "did not make"),
        ("mode = \"upsert\"", "mode = \"upsert\"\nbackfill = \"all\"", "only for a sync of events"),
        ("object = \"companies\"\nmode = \"upsert\"", "event = \"used\"", "`backfill` is missing"),
        ("\"wid\"", "\"_id\"", "cannot be matched on its id"),
        ("\"companies\"", "\"companys\"", "did you mean \"companies\""),
        ("score = \"score\"", "scor = \"score\"", "did you mean \"score\""),
        ("score = \"score\"", "score = \"scor\"", "has no column \"scor\"; did you mean \"score\""),
        ("score = \"score\"", "score = \"paying\"", "bool column \"paying\""),
        ("score = \"score\"", "score = { value = \"lots\" }", "not a plain number"),
        ("score = \"score\"", "hs_lastmodifieddate = \"score\"", "read-only"),
    ];
    for (right, wrong, message) in cases {
        rig.settings = COMPANIES.replace(right, wrong);
        let (client, syncs) = (rig.client(true, &rig.ctx.stop), rig.syncs());
        let error = RUNTIME.block_on(sync::check(&client, "s", &syncs["s"], Some(&typed()), None)).unwrap_err();
        assert!(error.to_string().contains(message), "{error}");
    }
    assert_eq!(rig.sim.calls().writes(), 0);
}

#[test]
fn a_sync_that_feeds_itself_is_refused_unless_it_writes_once() {
    let loops = |settings: &str| {
        let reads = |stream: &str| {
            BTreeSet::from([("companies".to_owned(), if stream == "rows" { "score" } else { "rank" }.to_owned())])
        };
        sync::find_loops(&toml::from_str::<Syncs>(settings).unwrap(), &reads).map_err(|error| error.to_string())
    };
    assert!(loops(COMPANIES).unwrap_err().contains("syncs.s changes companies.score"));
    assert_eq!(
        loops(&COMPANIES.replace("score = \"score\"", "score = { column = \"score\", write = \"if_empty\" }")),
        Ok(())
    );
    let writes_rank = COMPANIES.replace("score = ", "rank = ");
    assert_eq!(loops(&writes_rank), Ok(()));
    let writes_score = COMPANIES.replace("[s]", "[t]").replace("\"rows\"", "\"ranks\"");
    assert!(loops(&[writes_rank, writes_score].concat()).unwrap_err().contains("syncs.t changes companies.score"));
}

#[test]
fn setup_creates_what_the_syncs_need() {
    let events = "[e]\nfrom = \"rows\"\nevent = \"paid\"\nbackfill = \"skip\"\nmatch = { property = \"email\", column = \"name\" }\nfields = { sum = \"score\" }";
    let settings = COMPANIES.replace("score = \"score\"", "score = \"score\", paying = \"paying\"") + events;
    let mut rig = Rig::on(Simulator::start(Config::instant()), "id|name|score|paying", &settings);
    assert!(rig.try_once().unwrap_err().to_string().contains("spoke setup"));
    let (client, schemas) = (rig.client(true, &rig.ctx.stop), BTreeMap::from([("rows".to_owned(), typed())]));
    let steps = RUNTIME.block_on(sync::plan_setup(&client, &rig.syncs(), &schemas)).unwrap();
    let shown: Vec<String> = steps.iter().map(|step| step.to_string().split(';').next().unwrap().to_owned()).collect();
    let expected = [
        "event paid on contacts, sum (number)",
        "property companies.wid (string, unique values)",
        "property companies.paying (bool)",
        "property companies.score (number)",
    ];
    assert_eq!((shown, rig.sim.calls().writes()), (expected.map(String::from).into(), 0));
    (0..2).for_each(|_| RUNTIME.block_on(sync::apply_setup(&client, &steps)).unwrap());
    assert_eq!(RUNTIME.block_on(sync::plan_setup(&client, &rig.syncs(), &schemas)).unwrap(), []);
    rig.put(["a|A|1|yes"]);
    assert_eq!(rig.once(), "1 created");
}

fn verify(rig: &Rig) -> SyncVerification {
    RUNTIME
        .block_on(sync::verify(rig.ctx.log.clone(), &rig.client(true, &rig.ctx.stop), "s", &rig.syncs()["s"]))
        .unwrap()
}

#[test]
fn verify_finds_drift_and_its_repair_mends_it() {
    let mut rig = deals_and_companies(Config::instant());
    rig.put_into("accounts", "a|A|1");
    rig.put(["d1|a", "d2|a", "d3|a", "d4|a"]);
    rig.once();
    assert_eq!(verify(&rig), SyncVerification { checked: 4, ..SyncVerification::default() });
    rig.sim.edit("deals", rig.id("deals", "d1"), &[("dealname", "Mine")]);
    rig.sim.unlink("deals", rig.id("deals", "d2"), "companies", rig.id("companies", "a"));
    rig.sim.archive("deals", rig.id("deals", "d3"));
    let report = verify(&rig);
    let differences = Vec::from_iter(report.differences.iter().map(|it| format!("{}: {}", it.key, it.what)));
    assert_eq!(differences, ["d1: dealname differs", "d2: the link company is missing", "d3: its record is archived"]);
    rig.command(report.repair("s").unwrap());
    assert_eq!(rig.once(), "2 updated, 1 set aside");
    assert_eq!(verify(&rig), SyncVerification { checked: 3, set_aside: 1, ..SyncVerification::default() });
}

#[test]
fn a_dry_run_tells_what_a_real_run_then_does() {
    let mut rig = deals_and_companies(Config::instant());
    rig.settings = rig.settings.replace("\"clear\"", "\"archive\"");
    rig.put(["kept|", "changed|", "gone|"]);
    rig.put_into("accounts", "first|A|1");
    rig.once();
    rig.remove(["gone"]);
    rig.put((0..150).map(|n| format!("d{n}|a")).chain(["changed|a".to_owned()]));
    rig.put_into("accounts", "a|A|1");
    rig.flush();
    let scratch = StageContext { log: rig.ctx.log.scratch_copy().unwrap(), dry_run: true, ..rig.ctx.clone() };
    let real = std::mem::replace(&mut rig.ctx, scratch);
    let counts = "150 created, 1 updated, 1 removed";
    assert_eq!((rig.once(), rig.sim.calls().writes()), (counts.into(), 0));
    let preview = sync::preview(&*rig.ctx.log, "s").unwrap().unwrap();
    assert!(preview.to_string().contains("d0: create dealname=\"d0\""), "{preview}");

    rig.ctx = real;
    assert_eq!(rig.once(), counts);
    assert_eq!(rig.status().runs.iter().skip(1).map(|run| run.calls).sum::<u64>(), preview.totals.calls);
}
