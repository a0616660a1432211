use std::process::Command;

use reqwest::blocking::Client;
use spoke_simulator::{Config, Kind, Property, Simulator};
use spoke_test_services::{free_port, install, output};
use spoke_tests::{Backend, Pipeline, repository};

const TOKEN: &str = "a-token-for-the-console";
const MARKUP: &str = "<img src=x onerror=\"document.title='ran'\"><b>bold</b>";

const SETTINGS: &str = r#"
[reader]
objects = ["deals"]
poll_interval = "300ms"

[queries.by_stage]
sql = "select dealstage, count(*) as deals from deals group by dealstage"

[queries.named]
sql = "select _id, dealname from deals where dealname like '<%'"

[syncs.scores]
from = "named"
object = "deals"
mode = "update"
match = { property = "hs_object_id", column = "_id" }
fields = { score = "dealname" }
"#;

#[test]
fn a_browser_sees_the_whole_pipeline_from_one_of_three_processes() {
    let sim = Simulator::start(Config::instant().records("deals", 40));
    sim.add_property("deals", Property::new("score", Kind::Number));
    let mut pipeline = Pipeline::new(&sim, Backend::kafka(), &[SETTINGS, Pipeline::TARGET].concat());
    pipeline.env.push(("SPOKE_CONSOLE_TOKEN".into(), TOKEN.into()));
    let address = format!("127.0.0.1:{}", free_port());
    let _stages = [&["reader"][..], &["processor", "--listen", &address], &["writer"]].map(|args| pipeline.start(args));
    pipeline.wait_for_rows("select count(*) from deals", &[40]);
    sim.edit("deals", sim.ids("deals")[0], &[("dealname", MARKUP)]);
    pipeline.wait_for_rows("select value from rejects", &[MARKUP]);

    let get = |path: &str| Client::new().get(format!("http://{address}{path}"));
    let status = |request: reqwest::blocking::RequestBuilder| request.send().unwrap().status().as_u16();
    assert_eq!(status(get("/api/streams/deals")), 401);
    assert_eq!(status(get("/api/streams/deals").bearer_auth(TOKEN).header("host", "other.example.com")), 421);
    assert_eq!(status(get("/api/streams/nothing").bearer_auth(TOKEN)), 404);
    assert_eq!(status(Client::new().post(format!("http://{address}/api/rejects")).bearer_auth(TOKEN)), 405);
    assert_eq!(status(get("/metrics").header("host", "other.example.com")), 200);

    let script = repository().join("tests/e2e/console/browse.py");
    let mut browse = Command::new(install::python("browser", &["playwright"]));
    assert_eq!(output(browse.arg(script).args([&format!("http://{address}/"), TOKEN, MARKUP])).trim(), "seen");
}
