//! DuckDB, Snowflake and Delta Lake through the binary: each as a target, and as the source of a model.

use spoke_simulator::{Config, Simulator};
use spoke_test_services::{duckdb, snowflake};
use spoke_tests::{Backend, Pipeline};

/// `model` reads the target's live contacts back, and `sql` is that system's own client.
fn is_filled_verified_mended_and_read(connection: &str, model: &str, sql: impl Fn(&str) -> String) {
    let sim = Simulator::start(Config::instant().records("contacts", 30));
    let settings = format!(
        "[reader]\nobjects = [\"contacts\"]\n[connections.lake]\n{connection}\n[targets.lake]\nconnection = \"lake\"\n"
    );
    let pipeline = Pipeline::new(&sim, Backend::Embedded, &settings);
    pipeline.run(&["check"]).exits(0);
    pipeline.run(&["run", "--once"]).exits(0);
    let ids = sim.ids("contacts");
    sim.edit("contacts", ids[0], &[("city", "Tromsø")]);
    sim.archive("contacts", ids[1]);
    pipeline.run(&["run", "--once", "--sweep"]).exits(0);
    assert_eq!(sql("SELECT count(*) FROM contacts").trim(), "29");
    pipeline.run(&["verify"]).exits(0);

    sql("UPDATE contacts_all SET city = 'Oslo' WHERE city = 'Tromsø'");
    pipeline.run(&["verify"]).exits(1);
    pipeline.run(&["resync", "lake"]).exits(0);
    pipeline.run(&["run", "--once"]).exits(0);
    pipeline.run(&["verify"]).exits(0);

    let local = format!("{}streams = [\"people\"]\n", Pipeline::TARGET);
    pipeline.configure(&format!("{settings}{local}[models.people]\nkey = [\"_id\"]\n{model}\n"));
    pipeline.run(&["run", "--once"]).exits(0);
    assert_eq!(pipeline.select("select count(*), sum(city = 'Tromsø') from people").unwrap(), ["29|1"]);
}

const BY_SQL: &str = "connection = \"lake\"\nsql = \"select _id, city from contacts\"";

#[test]
fn duckdb() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("crm.duckdb");
    let connection = format!("url = \"duckdb:{}\"\ndriver = {:?}", file.display(), duckdb::driver());
    is_filled_verified_mended_and_read(&connection, BY_SQL, |sql| duckdb::query(&file, sql));
}

#[test]
fn snowflake() {
    snowflake::SNOWFLAKE.enter(|| {
        let database = snowflake::database();
        let connection = format!("url = {:?}\ndriver = {:?}", database.url(), snowflake::driver());
        is_filled_verified_mended_and_read(&connection, BY_SQL, |sql| database.query(sql));
    });
}

#[cfg(feature = "delta")]
#[test]
fn delta() {
    use spoke_test_services::delta;

    delta::DELTA.enter(|| {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().to_str().unwrap();
        let [connection, model] = ["", "/contacts"].map(|table| format!("url = \"delta+file:{root}{table}\""));
        is_filled_verified_mended_and_read(&connection, &model, |sql| delta::query(root, sql));
    });
}
