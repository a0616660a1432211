//! `verify` finds drift on either side of the log, passes over changes in flight, and repairs.

use std::time::Duration;

use spoke_simulator::{Churn, Config, Simulator};
use spoke_tests::truth::{links_equal_account, table_equals_account};
use spoke_tests::{Backend, Outcome, Pipeline, wait_for};

const ONCE: &[&str] = &["run", "--once"];
const SETTINGS: &str = r#"
[reader]
objects = ["contacts", "companies", "owners"]
poll_interval = "300ms"
[targets.local]
url = "sqlite:crm.db"
[queries.totals]
sql = "select count(*) as contacts from contacts"
"#;

fn account() -> Simulator {
    Simulator::start(Config::instant().records("contacts", 150).records("companies", 20))
}

/// A stream's missing, extra, differing and in-flight rows.
fn counts(outcome: &Outcome, stream: &str) -> String {
    let line = outcome.stdout.lines().find(|line| line.starts_with(&format!("{stream} "))).expect(&outcome.stdout);
    let cells: Vec<_> = line.split_whitespace().collect();
    cells[cells.len() - 4..].join(" ")
}

/// Tampers with three contacts, an owner and a total, and changes a value and a link in ways that no poll shows.
fn spoil(account: &Simulator, pipeline: &Pipeline) {
    let ids = account.ids("contacts");
    let tampering = format!(
        "update contacts_all set firstname = 'Tampered' where _id = '{}';
         delete from contacts_all where _id = '{}';
         update contacts_all set _id = '42' where _id = '{}';
         update owners set email = 'x' where rowid = (select min(rowid) from owners);
         update totals set contacts = 1",
        ids[0], ids[1], ids[2]
    );
    pipeline.database().unwrap().execute_batch(&tampering).unwrap();
    account.recalculate("contacts", ids[3], "lastname", "Recalculated");
    account.link("contacts", ids[4], "companies", account.create("companies", &[("name", "New")]));
}

#[test]
fn a_stopped_pipeline_is_verified_and_repaired_in_place() {
    let account = account();
    let pipeline = Pipeline::new(&account, Backend::Embedded, SETTINGS);
    pipeline.run(ONCE).exits(0);
    Churn::new(&account, 1).steps(60);
    account.advance(Duration::from_secs(3600));
    pipeline.run(&["run", "--once", "--sweep"]).exits(0);
    pipeline.run(&["verify"]).exits(0).says("No differences.");

    let ids = account.ids("contacts");
    account.edit("contacts", ids[10], &[("firstname", "Recent")]);
    account.archive("contacts", ids[11]);
    assert_eq!(counts(&pipeline.run(&["verify", "contacts"]).exits(0), "contacts"), "0 0 0 2");

    spoil(&account, &pipeline);
    account.erase("contacts", ids[12]);
    let found = pipeline.run(&["verify"]).exits(1).says("differs in firstname").says("--repair");
    assert_eq!(counts(&found, "contacts"), "2 2 2 2");
    assert_eq!([counts(&found, "owners"), counts(&found, "totals")], ["0 0 1 0", "0 0 1 0"]);
    assert!(!found.stdout.contains("Tampered") && !found.stdout.contains("Recalculated"));

    pipeline.run(&["verify", "--repair"]).exits(0).says("Repaired");
    table_equals_account(&pipeline, &account, "contacts").unwrap();
    pipeline.run(&["verify", "contcts"]).exits(2).says("did you mean \"contacts\"?");
}

#[test]
fn a_stream_that_never_loaded_and_a_dropped_column_that_lingers_do_not_pass() {
    let account = account();
    let pipeline = Pipeline::new(&account, Backend::Embedded, SETTINGS);
    pipeline.run(ONCE).exits(0);
    pipeline.configure(&SETTINGS.replace("\"owners\"", "\"owners\", \"deals\""));
    for args in [&["verify"][..], &["verify", "deals"]] {
        let outcome = pipeline.run(args).exits(1).says("could not verify deals");
        assert!(!outcome.stdout.contains("No differences"));
    }
    pipeline.run(&["verify", "contacts"]).exits(0);
    pipeline.configure(&format!("{SETTINGS}[reader.streams.contacts]\ndrop = [\"email\"]\n"));
    pipeline.run(&["verify"]).exits(1).says("differs in email");
    pipeline.run(ONCE).exits(0);
    pipeline.run(&["verify"]).exits(0);
}

#[test]
fn a_running_pipeline_on_kafka_catches_up_first_and_does_the_repair() {
    let account = account();
    let pipeline = Pipeline::new(&account, Backend::kafka(), SETTINGS);
    let live = pipeline.start(&["run"]);
    pipeline.wait_for_rows("select contacts from totals", &[150]);
    wait_for("the load", || {
        Some(pipeline.run(&["verify", "--settle", "0s"]))
            .filter(|o| o.code != Some(0))
            .map_or(Ok(()), |o| Err(o.stdout))
    });
    spoil(&account, &pipeline);
    let found = pipeline.run(&["verify", "--repair"]).exits(0).says("Repaired");
    assert!(counts(&found, "contacts").starts_with("2 1 2"), "{}", found.stdout);
    table_equals_account(&pipeline, &account, "contacts").unwrap();
    links_equal_account(&pipeline, &account, "contacts", "companies").unwrap();
    live.stop().exits(0);
}
