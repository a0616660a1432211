//! The whole system under seeded faults: two targets, queries, a model and a sync, while the account changes.
//!
//! `SPOKE_TEST_SEED` picks another run. At full scale each test applies 220 faults.

mod checks;
mod havoc;

use std::collections::BTreeMap;
use std::time::Duration;

use rand::prelude::*;
use rusqlite::Connection;
use spoke_simulator::{CLIENT_ID, CLIENT_SECRET, Churn, Config, IndexLag, Kind, Property, Simulator, Switches};
use spoke_test_services::kafka::Cluster;
use spoke_test_services::{Proxy, postgres, registry};
use spoke_tests::{Backend, Pipeline, Service, scaled, wait_for};

use self::havoc::{Havoc, Trouble};

const OBJECTS: [&str; 3] = ["contacts", "companies", "deals"];

/// Name, key and SQL that both Spoke and plain SQLite run.
const QUERIES: [(&str, &str, &str); 3] = [
    (
        "by_stage",
        "dealstage",
        "select dealstage, count(*) as deals, max(amount) as largest from deals group by dealstage",
    ),
    (
        "staff",
        "company",
        "select l.to_id as company, count(*) as people from contacts c
         join contacts_to_companies l on l.from_id = c._id join companies k on k._id = l.to_id group by l.to_id",
    ),
    ("largest", "_id", "select _id, amount from deals where amount is not null order by amount desc, _id limit 5"),
];

fn settings(postgres_url: &str) -> String {
    let queries = QUERIES.map(|(name, key, sql)| format!("[queries.{name}]\nkey = [\"{key}\"]\nsql = '''{sql}'''\n"));
    format!(
        r#"
[reader]
objects = {OBJECTS:?}
poll_interval = "500ms"
link_sweep = "10s"
full_sweep = "20s"

[targets.warehouse]
url = "{postgres_url}"

[models.catalogue]
url = "sqlite:warehouse.db"
sql = "select sku, name, price from catalogue"
key = ["sku"]
every = "1s"

[syncs.catalogue]
from = "catalogue"
object = "products"
mode = "upsert"
match = {{ property = "warehouse_id", column = "sku" }}
fields = {{ name = "name", list_price = "price" }}
{}{}"#,
        Pipeline::TARGET,
        queries.concat()
    )
}

fn survives(on_kafka: bool, default_seed: u64) {
    let seed = std::env::var("SPOKE_TEST_SEED").map_or(default_seed, |seed| seed.parse().unwrap());
    // No client survives a kill between the rotation of its refresh token and storing the new one.
    let switches = Switches { refresh_token_rotates: false, ..Switches::from_seed(seed) };
    let config = Config::instant().seed(seed).records("contacts", 400).records("companies", 80).records("deals", 150);
    let sim = Simulator::start(config.switches(switches).index_lag(IndexLag::up_to(Duration::from_secs(1))));
    sim.add_property("products", Property::new("warehouse_id", Kind::String).unique());
    sim.add_property("products", Property::new("list_price", Kind::Number));

    let database = postgres::database();
    let mut url: reqwest::Url = database.url().parse().unwrap();
    let to_target = Proxy::to(&format!("127.0.0.1:{}", url.port().unwrap()));
    url.set_port(Some(to_target.port())).unwrap();
    let kafka = on_kafka.then(|| (Cluster::start(3), Proxy::to(registry::address())));
    let backend = kafka.as_ref().map_or(Backend::Embedded, |(cluster, _)| Backend::Kafka(cluster.proxied_brokers()));
    let mut pipeline = Pipeline::new(&sim, backend, "");
    pipeline.hubspot = format!(
        "client_id = \"{CLIENT_ID}\"\nclient_secret = \"{CLIENT_SECRET}\"\nrefresh_token = \"{}\"\n\
         base_url = \"{}\"\nsearches_per_second = 1000\ntimeout = \"3s\"\n",
        sim.refresh_token(),
        sim.url()
    );
    if let Some((_, to_registry)) = &kafka {
        pipeline.kafka = format!("schema_registry = \"{}\"", registry::url_at(&to_registry.address()));
    }
    pipeline.configure(&settings(url.as_str()));
    let warehouse = Connection::open(pipeline.path("warehouse.db")).unwrap();
    warehouse.execute_batch("create table catalogue (sku text primary key, name text, price integer)").unwrap();

    let services = ["reader", "processor", "writer"].map(|stage| Service::start(&pipeline, stage)).into();
    let random = StdRng::seed_from_u64(seed);
    let mut havoc = Havoc { pipeline: &pipeline, account: &sim, services, kafka, to_target, random };
    let churning = Churn::new(&sim, seed).objects(&OBJECTS).late_by(Duration::from_secs(5)).spawn(8.0);
    let mut applied = BTreeMap::<Trouble, usize>::new();
    for trouble in havoc.deck(scaled(0, 220)) {
        for _ in 0..20 {
            let (sku, price) = (havoc.random.random_range(0..2_000), havoc.random.random_range(1..1_000));
            warehouse.execute("replace into catalogue values ('sku-' || ?1, 'Part ' || ?1, ?2)", [sku, price]).unwrap();
        }
        havoc.inflict(trouble);
        *applied.entry(trouble).or_default() += 1;
    }
    let changes = churning.stop();
    sim.clear_faults();

    wait_for("everything to agree", || {
        havoc.revive_all();
        checks::targets_equal_the_account(&pipeline, &sim, &database)?;
        checks::queries_equal_a_recompute(&pipeline)?;
        checks::hubspot_holds_each_row_once(&warehouse, &sim)
    });
    havoc.services.clear();
    checks::topics_hold_each_change_once(&pipeline);
    println!(
        "seed {seed}: {} faults, {changes} changes, {} calls",
        applied.values().sum::<usize>(),
        sim.calls().total()
    );
    println!("{applied:?}");
}

#[test]
fn the_embedded_pipeline_survives_every_fault() {
    survives(false, 2);
}

#[test]
fn the_kafka_pipeline_survives_every_fault() {
    survives(true, 3);
}
