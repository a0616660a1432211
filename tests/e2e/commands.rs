//! Each command, as a user runs it.

use rusqlite::Connection;
use spoke_simulator::{CLIENT_ID, CLIENT_SECRET, Config, Simulator};
use spoke_tests::truth::table_equals_account;
use spoke_tests::{Backend, Pipeline, Process, equal, wait_for};

const ONCE: &[&str] = &["run", "--once"];
const DEALS: &str = r#"
[reader]
objects = ["deals"]
poll_interval = "300ms"
[targets.local]
url = "sqlite:crm.db"
[queries.totals]
sql = "select count(*) as deals from deals"
"#;
const HEALTH: &str = r#"
[models.accounts]
url = "sqlite:warehouse.db"
sql = "select id, name, score from accounts"
key = ["id"]
every = "manual"
[syncs.health]
from = "accounts"
object = "companies"
mode = "upsert"
match = { property = "warehouse_id", column = "id" }
fields = { name = "name", numberofemployees = "score" }
hold_above = 3
settle = "200ms"
"#;

fn deals() -> (Simulator, Pipeline) {
    let account = Simulator::start(Config::instant().records("deals", 25));
    let pipeline = Pipeline::new(&account, Backend::Embedded, DEALS);
    (account, pipeline)
}

/// The rest of the line after `text`, once the process has printed it.
fn printed_after(process: &Process, text: &str) -> String {
    let rest = || Some(process.stdout().split_once(text)?.1.split_once('\n')?.0.to_owned());
    wait_for(text, || rest().ok_or_else(|| process.stdout()))
}

#[test]
fn from_simulate_and_init_to_a_queried_table() {
    let (_unused, mut pipeline) = deals();
    let simulator = pipeline.start(&["simulate", "--listen", "127.0.0.1:0", "--churn", "0"]);
    let (token, url) = (printed_after(&simulator, "HUBSPOT_TOKEN="), printed_after(&simulator, "--base-url "));
    let init = ["init", "--base-url", &url, "--objects", "deals,owners", "--target", "sqlite:crm.db", "--force"];
    pipeline.run(&init[..7]).exits(2).says("--force");
    pipeline.env.clear();
    pipeline.run(&init).exits(2).says("export HUBSPOT_TOKEN");
    pipeline.env.push(("HUBSPOT_TOKEN".into(), token.clone()));
    pipeline.run(&init).exits(0).says("The load will cost about").says("spoke check");
    let file = std::fs::read_to_string(pipeline.path("spoke.toml")).unwrap();
    assert!(file.contains("account_id = \"1234567\"") && !file.contains(&token), "{file}");

    pipeline.run(&["check"]).exits(0).says("All is well");
    pipeline.run(ONCE).exits(0);
    assert_eq!(pipeline.select("select count(*) from deals").unwrap(), ["360"]);
    simulator.stop().exits(0);
}

#[test]
fn init_picks_the_objects_with_records_and_keeps_passwords_out_of_the_file() {
    let (account, pipeline) = deals();
    let target = "postgres://me:hunter2@127.0.0.1:1/db";
    let said = pipeline.run(&["init", "--force", "--base-url", &account.url(), "--target", target]).exits(0);
    let file = std::fs::read_to_string(pipeline.path("spoke.toml")).unwrap();
    assert!(file.contains("\"deals\"") && file.contains("\"owners\"") && !file.contains("tickets"), "{file}");
    assert!(!file.contains("hunter2") && !said.says("export SPOKE_TARGET_URL").stdout.contains("hunter2"));
}

#[test]
fn check_shows_every_failure_and_changes_nothing() {
    let (account, pipeline) = deals();
    pipeline.run(&["check"]).exits(0).says("queries.totals").says("targets.local").says("The load will cost about");
    assert_eq!((std::fs::read_dir(pipeline.folder()).unwrap().count(), account.calls().writes()), (1, 0));

    account.forbid("tickets");
    let wrong = DEALS.replace("[\"deals\"]", "[\"deals\", \"tickets\"]").replace("count(*)", "sum(amont)");
    pipeline.configure(&wrong.replace("crm.db\"", "crm.db\"\nstreams = [\"dealz\"]"));
    pipeline
        .run(&["check"])
        .exits(2)
        .says("error: reader.tickets")
        .says("\"amount\"")
        .says("\"dealz\"; did you mean \"deals\"?");
    pipeline.run(&["run", "--once"]).exits(2).says("\"dealz\"; did you mean \"deals\"?");
}

#[test]
fn a_sync_that_feeds_itself_is_refused_by_check_and_by_run() {
    let (_account, pipeline) = deals();
    let sync = "[queries.more]\nsql = \"select _id, amount + 1 as more from deals\"\n[syncs.again]\nfrom = \"more\"\n\
        object = \"deals\"\nmode = \"update\"\nmatch = { property = \"_id\", column = \"_id\" }\nfields = { amount = \"more\" }";
    pipeline.configure(&format!("{DEALS}{sync}"));
    for command in ["check", "run", "run"] {
        pipeline.run(&[command]).exits(2).says("would set itself off");
    }
}

#[test]
fn tail_query_status_and_resync_look_on_without_a_token() {
    let (account, mut pipeline) = deals();
    pipeline.run(&["tail", "deals"]).exits(1).says("spoke run");
    pipeline.run(&["status"]).exits(0).says("has not run yet");
    let live = pipeline.start(&["run"]);
    pipeline.wait_for_rows("select deals from totals", &[25]);
    pipeline.env.clear();

    assert_eq!(pipeline.run(&["tail", "deals", "--from-beginning", "--no-follow"]).exits(0).json_lines().len(), 25);
    let tail = pipeline.start(&["tail", "Deals", "-n", "2", "--limit", "3"]);
    wait_for("the past events", || equal(tail.stdout().lines().count(), 2));
    account.edit("deals", account.ids("deals")[0], &[("dealname", "Zoë \u{1b}[2J")]);
    let event = tail.wait().exits(0).json_lines().remove(2);
    assert!(event["op"] == "u" && event["after"]["dealname"] == "Zoë \u{1b}[2J", "{event}");
    pipeline.run(&["tail", "dealz"]).exits(2).says("did you mean \"deals\"?");

    let sql = "select dealname, 1 / 2 as half from deals where dealname like 'Zoë%'";
    assert_eq!(pipeline.run(&["query", sql]).exits(0).stdout, "dealname       half\nZoë \\u{1b}[2J   0.5\n(1 row)\n");
    assert_eq!(pipeline.run(&["query", "--json", sql]).exits(0).json_lines()[0]["half"], 0.5);
    pipeline.run(&["query", "select amont from deals"]).exits(2).says("amount");
    wait_for("a heartbeat", || equal(pipeline.run(&["status"]).exits(0).stdout.contains("API calls today"), true));
    pipeline.run(&["rejects"]).exits(0).says("No rows are set aside");

    pipeline.database().unwrap().execute("delete from deals_all", []).unwrap();
    pipeline.run(&["resync", "local", "--wait"]).exits(0);
    table_equals_account(&pipeline, &account, "deals").unwrap();
    account.recalculate("deals", account.ids("deals")[1], "amount", "7");
    pipeline.run(&["resync", "deals", "--wait"]).exits(0);
    wait_for("the resync", || table_equals_account(&pipeline, &account, "deals"));
    pipeline.run(&["resync", "locl"]).exits(2).says("did you mean \"local\"?");
    live.stop().exits(0);
    pipeline.run(&["resync", "local", "--wait"]).exits(1).says("nothing to wait for");
    pipeline.run(&["resync", "local"]).exits(0).says("on the next `spoke run`");
}

#[test]
fn setup_trigger_rejects_and_approve_see_a_sync_through() {
    let account = Simulator::start(Config::instant());
    let pipeline = Pipeline::new(&account, Backend::Embedded, HEALTH);
    let warehouse = Connection::open(pipeline.path("warehouse.db")).unwrap();
    let sql = |sql: &str| warehouse.execute_batch(sql).unwrap();
    sql("create table accounts (id text, name text, score text); insert into accounts values ('a', 'Alder', '5')");

    pipeline.run(&["check"]).says("spoke setup");
    pipeline.run(&["setup"]).exits(1).says("warehouse_id").says("--yes");
    assert_eq!(account.calls().writes(), 0);
    pipeline.run(&["setup", "--yes"]).exits(0);
    pipeline.run(&["setup"]).exits(0).says("has all that the syncs need");
    pipeline.run(&["run", "--once", "--dry-run"]).exits(0).says("Sync health");
    assert_eq!(account.count("companies"), 0);

    let live = pipeline.start(&["run"]);
    wait_for("the pipeline", || equal(pipeline.run(&["status"]).stdout.contains("is running"), true));
    sql("insert into accounts values ('b', 'Birch', 'many')");
    pipeline.run(&["trigger", "accounts", "--wait"]).exits(3).says("spoke rejects");
    assert_eq!(account.count("companies"), 1);
    pipeline.run(&["rejects"]).exits(0).says("syncs.health").says("many");
    assert_eq!(pipeline.run(&["rejects", "health", "--json"]).exits(0).json_lines()[0]["key"], "b");
    pipeline.run(&["rejects", "helth"]).exits(2).says("did you mean \"health\"?");
    pipeline.run(&["rejects", "--retry"]).exits(0).says("try the rows of syncs.health again");
    pipeline.run(&["approve"]).exits(0).says("nothing to approve");
    live.stop().exits(0);

    sql("update accounts set score = '6'; insert into accounts values ('c', 'C', 1), ('d', 'D', 1), ('e', 'E', 1)");
    pipeline.run(&["trigger", "accounts"]).exits(0);
    pipeline.run(ONCE).exits(3).says("spoke approve health");
    assert_eq!(account.count("companies"), 1);
    pipeline.run(&["approve"]).exits(0);
    pipeline.run(ONCE).exits(0);
    assert_eq!(account.count("companies"), 5);

    pipeline.run(&["verify"]).exits(0).says("No differences");
    let alder = account.find("companies", "warehouse_id", "a").unwrap().id;
    account.edit("companies", alder, &[("numberofemployees", "99")]);
    pipeline.run(&["verify"]).exits(1).says("sync health: a");
    pipeline.run(&["verify", "--repair"]).exits(0).says("Repaired 1 difference");
    assert!(account.find("companies", "numberofemployees", "99").is_none());
}

#[test]
fn login_keeps_a_token_that_run_then_uses() {
    let (account, mut pipeline) = deals();
    let url = account.url();
    pipeline.hubspot = format!(
        "client_id = \"{CLIENT_ID}\"\nclient_secret = \"{CLIENT_SECRET}\"\nbase_url = \"{url}\"\nconsent_url = \"{url}/oauth/authorize\"\n"
    );
    pipeline.configure(DEALS);
    assert_ne!(pipeline.run(ONCE).says("spoke login").code, Some(0));
    let login = pipeline.start(&["login", "--port", "0"]);
    let page = format!("{url}{}", printed_after(&login, &url));
    assert!(page.contains("crm.objects.deals.read") && !page.contains("contacts"), "{page}");
    reqwest::blocking::get(page).unwrap().error_for_status().unwrap();
    login.wait().exits(0).says("Signed in");
    pipeline.run(ONCE).exits(0);
    table_equals_account(&pipeline, &account, "deals").unwrap();
}

#[test]
fn the_demo_loads_queries_writes_back_and_tells_of_changes() {
    let (_unused, mut pipeline) = deals();
    pipeline.env.clear();
    pipeline.run(&["demo", "--dir", "."]).exits(2).says("is not empty");
    let demo = pipeline.start(&["demo", "--dir", "demo"]);
    printed_after(&demo, " → ");
    pipeline.run(&["-c", "demo/spoke.toml", "rejects"]).exits(0);
    let scored = [
        "-c",
        "demo/spoke.toml",
        "query",
        "--json",
        "select count(health_score) > 0 and count(deal_total) > 0 as back from companies",
    ];
    wait_for("the write-backs to be read again", || equal(pipeline.run(&scored).stdout.contains("true"), true));
    demo.stop().exits(0).says("closedwon").says("spoke init");
}
