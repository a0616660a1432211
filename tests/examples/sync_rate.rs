//! How much of HubSpot's rate limit a sync holds, on a simulated Professional account with realistic latency.

use std::sync::mpsc;
use std::time::Instant;

use spoke_simulator::{Config, Kind, Latency, Limits, Property, Simulator, When};
use spoke_tests::{Backend, Pipeline};

const ROWS: u64 = 100_000;

fn main() {
    let sim = Simulator::start(Config::instant().limits(Limits::PROFESSIONAL).latency(Latency::REALISTIC));
    sim.add_property("companies", Property::new("warehouse_id", Kind::String).unique());
    let settings = format!(
        r#"
        [models.accounts]
        url = "sqlite:warehouse.db"
        key = ["id"]
        sql = """with recursive n (i) as (select 1 union all select i + 1 from n where i < {ROWS})
                 select 'acc-' || i as id, 'Account ' || i as name, i as employees from n"""

        [syncs.to_hubspot]
        from = "accounts"
        object = "companies"
        mode = "upsert"
        match = {{ property = "warehouse_id", column = "id" }}
        fields = {{ name = "name", numberofemployees = "employees" }}
        "#
    );
    let pipeline = Pipeline::new(&sim, Backend::Embedded, &settings);
    std::fs::write(pipeline.path("warehouse.db"), []).unwrap();
    let (sender, writes) = mpsc::channel();
    sim.before(When::always().writes(), move |_| sender.send(Instant::now()).unwrap());
    pipeline.run(&["run", "--once"]).exits(0);
    assert_eq!(sim.count("companies") as u64, ROWS);

    // The first ten seconds' calls may go as one burst, which would flatter the rate.
    let (writes, limit) = (Vec::from_iter(writes.try_iter()), Limits::PROFESSIONAL.per_ten_seconds);
    let seconds = (writes[writes.len() - 1] - writes[0]).as_secs_f64();
    let steady = &writes[limit as usize..];
    let rate = (steady.len() - 1) as f64 / (steady[steady.len() - 1] - steady[0]).as_secs_f64();
    let (calls, share) = (sim.calls(), 1000.0 * rate / limit as f64);
    println!("{ROWS} rows, {} calls, {} answered 429, written in {seconds:.1} s", calls.total(), calls.status(429));
    println!("{rate:.1} calls a second after the first burst: {share:.0}% of the limit");
}
