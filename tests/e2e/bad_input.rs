//! Bad input gets the cause, the next step and a status that is not zero, and loses nothing.

use spoke_simulator::{Config, Simulator};
use spoke_test_services::free_port;
use spoke_tests::truth::table_equals_account;
use spoke_tests::{Backend, Outcome, Pipeline};

const CONTACTS: &str = "[reader]\nobjects = [\"contacts\"]\n[targets.local]\nurl = \"sqlite:crm.db\"\n";
const ONCE: &[&str] = &["run", "--once"];

fn account() -> Simulator {
    Simulator::start(Config::instant().records("contacts", 20))
}

#[track_caller]
fn refused(outcome: Outcome, status: i32, cause: &str) -> Outcome {
    assert!(!format!("{outcome:?}").contains("pat-na1"), "a token was shown: {outcome:?}");
    outcome.exits(status).says("error: ").says(cause).says("hint: ")
}

#[test]
fn a_wrong_token_stops_a_service_too() {
    let account = account();
    let mut pipeline = Pipeline::new(&account, Backend::Embedded, CONTACTS);
    pipeline.env = vec![("HUBSPOT_TOKEN".into(), "pat-na1-wrong".into()), ("SPOKE_LOG".into(), "debug".into())];
    for command in [ONCE, &["run"], &["check"]] {
        refused(pipeline.run(command), 1, "token");
    }
    assert!(!pipeline.run(&["status", "--json"]).exits(0).stdout.contains("pat-na1"));
}

#[test]
fn a_missing_variable_stops_only_the_stages_that_need_it() {
    let account = account();
    let mut pipeline = Pipeline::new(&account, Backend::Embedded, CONTACTS);
    pipeline.configure(&CONTACTS.replace("[reader]", "[reader]\nmode = \"initial\""));
    let token = std::mem::take(&mut pipeline.env);
    refused(pipeline.run(ONCE), 2, "spoke.toml:4: hubspot.token needs the variable HUBSPOT_TOKEN");
    assert!(!pipeline.path(".spoke").exists());

    let later_stages = [pipeline.start(&["processor"]), pipeline.start(&["writer"])];
    pipeline.env = token;
    pipeline.run(&["reader"]).exits(0);
    pipeline.wait_for_rows("select count(*) from contacts", &[20]);
    for stage in later_stages {
        stage.stop().exits(0);
    }
}

#[test]
fn a_mistyped_key_or_object_gets_a_suggestion() {
    let account = account();
    let pipeline = Pipeline::new(&account, Backend::Embedded, "[reader]\nobjcts = [\"contacts\"]\n");
    refused(pipeline.run(ONCE), 2, "spoke.toml:9: unknown key \"objcts\"").says("\"objects\"");
    pipeline.configure("[reader]\nobjects = [\"contcts\"]\n");
    for command in [ONCE, &["run"], &["check"]] {
        refused(pipeline.run(command), 2, "contcts").says("\"contacts\"");
    }
}

#[test]
fn a_token_under_the_wrong_key_is_not_printed_and_no_section_hides_another() {
    let mut pipeline = Pipeline::new(&account(), Backend::Embedded, "[reader.streams.Deals]\n[reader.streams.deals]\n");
    pipeline.run(&["run", "--once"]).exits(2).says("twice");
    pipeline.hubspot = pipeline.hubspot.replace("token = \"${HUBSPOT_TOKEN}", "token_file = \"pat-na1-planted");
    pipeline.configure("");
    assert!(!pipeline.run(&["run", "--once"]).exits(2).says("`token`").stderr.contains("planted"));
}

#[test]
fn an_unreachable_broker_is_named_without_its_password() {
    let (account, broker) = (account(), format!("127.0.0.1:{}", free_port()));
    let mut pipeline = Pipeline::new(&account, Backend::Kafka(broker.clone()), "");
    pipeline.kafka = "options = { \"sasl.password\" = \"pat-na1-password\" }".into();
    pipeline.configure(CONTACTS);
    refused(pipeline.run(ONCE), 1, &broker);
    assert_eq!(account.calls().total(), 0);
}

#[test]
fn a_token_for_another_account_changes_nothing() {
    let (ours, theirs) =
        (account(), Simulator::start(Config { account_id: 777, ..Config::instant().records("contacts", 3) }));
    let mut pipeline = Pipeline::new(&ours, Backend::Embedded, CONTACTS);
    pipeline.run(ONCE).exits(0);
    pipeline.hubspot = pipeline.hubspot.replace(&ours.url(), &theirs.url());
    pipeline.configure(CONTACTS);
    for command in [ONCE, &["run"], &["check"], &["verify", "--repair"]] {
        refused(pipeline.run(command), 1, "777");
    }
    table_equals_account(&pipeline, &ours, "contacts").unwrap();
}

#[test]
fn a_file_saved_on_windows_works_from_another_folder() {
    let account = account();
    let pipeline = Pipeline::new(&account, Backend::Embedded, "[reader]\nobjects = [\"Contacts\"]\n");
    let folder = pipeline.path("Mes données");
    std::fs::create_dir(&folder).unwrap();
    let text = std::fs::read_to_string(pipeline.path("spoke.toml")).unwrap();
    let text = text.replace("token = \"${HUBSPOT_TOKEN}\"", "token_file = \"token.txt\"").replace('\n', "\r\n");
    std::fs::write(folder.join("token.txt"), format!("{}\r\n", account.token())).unwrap();
    std::fs::write(folder.join("spoke.toml"), format!("\u{feff}{text}")).unwrap();
    let command = ["--config", "Mes données/spoke.toml", "run", "--once"];
    pipeline.run(&command).exits(0).says("20 rows written");
    assert!(folder.join("hubspot.db").exists() && folder.join(".spoke").exists());

    let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    std::fs::write(folder.join("spoke.toml"), utf16).unwrap();
    refused(pipeline.run(&command), 2, "Save it as UTF-8");
}

#[test]
fn json_logs_are_json_to_the_last_line() {
    let account = account();
    let pipeline = Pipeline::new(&account, Backend::Embedded, "[reader]\nobjects = [\"contcts\"]\n");
    let log = pipeline.run(&["run", "--log-format", "json"]).exits(2).stderr;
    let lines: Vec<serde_json::Value> = log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    let last = lines.last().unwrap();
    assert!(last["level"] == "ERROR" && last["kind"] == "settings" && last["hint"].is_string(), "{last}");
}
