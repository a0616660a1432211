//! Times the simulator's own calls on a million realistic contacts, one at a time, so that a benchmark of Spoke can
//! tell how much of its time is the simulator's.

use std::error::Error;
use std::time::{Duration, Instant};

use reqwest::blocking::{Client, RequestBuilder};
use serde_json::{Value, json};
use spoke_simulator::{Churn, Config, IdLayout, Simulator};

const REPEATS: u32 = 30;

fn main() -> Result<(), Box<dyn Error>> {
    let started = Instant::now();
    let config =
        Config::instant().ids(IdLayout::Clustered).records("contacts", 1_000_000).records("companies", 100_000);
    let simulator = Simulator::try_start(config.properties("contacts", 400).frozen())?;
    println!("start: {:.0?}", started.elapsed());

    let (started, mut churn) = (Instant::now(), Churn::new(&simulator, 1));
    for _ in 0..50_000 {
        churn.step();
        simulator.advance(Duration::from_millis(1728));
    }
    println!("a day of 50,000 changes: {:.1?}", started.elapsed());

    // The client does not decompress, so that little but the simulator is timed.
    let client = Client::builder().no_proxy().no_gzip().build()?;
    let time = |name: &str, request: RequestBuilder| -> Result<(), Box<dyn Error>> {
        let (request, started, mut size) = (request.bearer_auth(simulator.token()), Instant::now(), 0);
        for _ in 0..REPEATS {
            size =
                request.try_clone().ok_or("the request cannot be repeated")?.send()?.error_for_status()?.bytes()?.len();
        }
        println!("{name}: {:.1?} a call, {size} bytes", started.elapsed() / REPEATS);
        Ok(())
    };
    let (url, ids, now) =
        (simulator.url() + "/crm/objects/2026-09/contacts", simulator.ids("contacts"), simulator.now());
    let names: Vec<_> = simulator.properties("contacts").into_iter().map(|property| property.name).collect();
    let page = format!("{url}?limit=100&after={}", ids[500_000]);
    let whole_page = format!("{page}&properties={}", names.join(","));
    time("list 100 ids", client.get(format!("{page}&properties=hs_object_id")))?;
    time("list 100 whole records", client.get(&whole_page))?;
    time("the same with gzip", client.get(&whole_page).header("accept-encoding", "gzip"))?;

    let search = |property: &str, operator: &str, value: i64, limit: u32| {
        let filter = json!({ "propertyName": property, "operator": operator, "value": value });
        let body = json!({ "filterGroups": [{ "filters": [filter] }], "sorts": ["hs_object_id"], "limit": limit });
        client.post(format!("{url}/search")).json(&body)
    };
    time("search the last five minutes", search("lastmodifieddate", "GTE", now - 300_000, 200))?;
    time("count by created time", search("createdate", "LT", now - 300_000, 1))?;
    let inputs: Value = ids[500_000..501_000].iter().map(|id| json!({ "id": id })).collect();
    let links = client.post(simulator.url() + "/crm/associations/2026-09/contacts/companies/batch/read");
    time("links of 1,000 records", links.json(&json!({ "inputs": inputs })))
}
