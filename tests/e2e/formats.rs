//! What earlier releases stored. Each folder in `tests/fixtures` is a stopped pipeline that every later release must
//! carry on with. `SPOKE_WRITE_FIXTURE=NAME` adds one from this build; never replace one that was released.

use std::path::Path;
use std::process::Command;

use spoke_simulator::{Config, Kind, MergeMode, Property, Simulator};
use spoke_test_services::output;
use spoke_tests::receiver::Receiver;
use spoke_tests::topics::story;
use spoke_tests::{Backend, Pipeline, clock_env, repository};

/// 2027-01-02T12:00:00Z.
const STORED_AT: i64 = 1_798_891_200;

const SETTINGS: &str = r#"
[reader]
objects = ["deals", "companies", "owners"]
streams.deals = { properties = ["dealname", "dealstage", "amount", "closedate"], history = ["amount"] }
streams.companies = { properties = ["name"] }

[queries.totals]
sql = "select dealstage, count(*) as deals, sum(amount) as total from deals group by dealstage"

[queries.moves]
sql = "select _id, before(amount) as was, amount from deals_changes where changed(amount)"

[models.parts]
url = "sqlite:warehouse.db"
sql = "select sku, name from parts"
key = ["sku"]

[syncs.parts]
from = "parts"
object = "products"
mode = "upsert"
match = { property = "warehouse_id", column = "sku" }
fields = { name = "name" }

[targets.local]
url = "sqlite:crm.db"
history = true

[targets.hook]
streams = ["moves"]
"#;

struct Scene {
    sim: Simulator,
    hook: Receiver,
    pipeline: Pipeline,
}

impl Scene {
    /// The same account each time, on the day that the fixtures were made.
    fn new() -> Self {
        let sim = Simulator::start(Config { start: Some(STORED_AT * 1000), ..Config::instant().frozen() });
        sim.add_property("products", Property::new("warehouse_id", Kind::String).unique());
        sim.create_with_id("companies", 1, &[("name", "Fjord")]);
        for (id, amount) in [(1, "10.25"), (2, "20"), (3, "30"), (4, "not a number")] {
            sim.create_with_id("deals", id, &[("dealname", "Gears"), ("dealstage", "closedwon"), ("amount", amount)]);
        }
        sim.link("deals", 1, "companies", 1);
        let hook = Receiver::start(|_| (200, r#"{"id":"a"}"#.into()));
        let mut pipeline = Pipeline::new(&sim, Backend::Embedded, "");
        pipeline.name = "stored".into();
        pipeline.env.extend(clock_env(STORED_AT - spoke_proto::time::now_ms() / 1000, 1));
        pipeline.configure(&format!("{SETTINGS}url = \"{}\"\n", hook.url));
        let warehouse = rusqlite::Connection::open(pipeline.path("warehouse.db")).unwrap();
        warehouse
            .execute_batch("create table parts (sku text, name text); insert into parts values ('a', 'Axle')")
            .unwrap();
        Self { sim, hook, pipeline }
    }

    fn change(&self) {
        self.sim.advance(std::time::Duration::from_secs(60));
        self.sim.edit("deals", 1, &[("amount", "11.5")]);
        self.sim.merge_with("deals", 1, 2, MergeMode::KeepPrimary);
        self.sim.archive("deals", 3);
    }

    fn once(&self) {
        self.pipeline.run(&["run", "--once", "--sweep"]).exits(0);
    }
}

fn tar(action: &str, archive: &Path, folder: &Path, files: &[&str]) {
    output(Command::new("tar").arg(action).arg(archive).arg("-C").arg(folder).args(files));
}

#[test]
fn every_stored_pipeline_carries_on() {
    let fixtures = repository().join("tests/fixtures");
    if let Ok(name) = std::env::var("SPOKE_WRITE_FIXTURE") {
        let scene = Scene::new();
        scene.once();
        scene.change();
        scene.once();
        tar("-czf", &fixtures.join(format!("{name}.tar.gz")), scene.pipeline.folder(), &[".spoke/stored", "crm.db"]);
    }
    let archives: Vec<_> = fixtures.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!archives.is_empty());
    for archive in archives {
        let scene = Scene::new();
        let Scene { sim, hook, pipeline } = &scene;
        sim.create("products", &[("warehouse_id", "a"), ("name", "Axle")]);
        scene.change();
        tar("-xzf", &archive, pipeline.folder(), &[]);
        sim.advance(std::time::Duration::from_secs(60));
        sim.edit("deals", 1, &[("amount", "12")]);
        sim.restore("deals", 3);
        scene.once();

        assert_eq!(story(pipeline, "deals", 1), ["r", "u", "u"], "{archive:?}");
        assert_eq!(story(pipeline, "deals", 2), ["r", "u merged"]);
        assert_eq!(story(pipeline, "deals", 3), ["r", "u archived", "u restored"]);
        assert_eq!(story(pipeline, "parts", "a"), ["r"]);
        assert_eq!(pipeline.select("select dealstage, deals, total from totals").unwrap(), ["closedwon|3|42"]);
        assert_eq!(pipeline.select("select was, amount from moves order by 1").unwrap(), ["10.25|11.5", "11.5|12"]);
        assert_eq!(pipeline.select("select count(*) from deals_history where _id = '1'").unwrap(), ["3"]);
        assert_eq!((hook.posted().len(), sim.calls().writes()), (1, 0));
    }
}
