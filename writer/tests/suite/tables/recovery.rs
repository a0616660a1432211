//! Conformance: crashes, outages and operators' mistakes. Each heals, or stops with the command that mends it.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use spoke_log::StageContext;
use spoke_log::embedded::EmbeddedLog;
use spoke_proto::schema::columns;
use spoke_proto::status::Phase;
use spoke_proto::time::{DAY_MS, now_ms};
use spoke_proto::{ColumnType, Schema, StreamKind, Topics};
use spoke_writer::TargetSettings;

use super::Warehouse;
use super::pipeline::{Pipeline, TARGET, wait_for, write_once};

/// The test runs itself again as the writer that is killed.
pub fn survives_a_kill_around_each_commit<W: Warehouse>() {
    if let (Ok(dir), Ok(url)) = (std::env::var("SPOKE_TEST_FOLDER"), std::env::var("SPOKE_TEST_TARGET")) {
        let settings = TargetSettings { history: true, ..W::settings_for(&url) };
        panic!(
            "the writer outlived its crash point: {:?}",
            write_once(&StageContext::embedded(dir).unwrap(), &settings)
        );
    }
    let warehouse = W::new();
    let mut pipeline = Pipeline::new(TargetSettings { history: true, ..warehouse.settings() });
    let points = [
        "after_claim_before_create",
        "after_rows_before_positions",
        "before_commit",
        "after_commit_before_ack",
        "after_sweep",
    ];
    for (round, point) in (0..).zip(points) {
        pipeline.put_deals(round * 10..round * 10 + 10);
        pipeline.put_deal(1, &[("dealname", point)]);
        pipeline.erase_deal(round * 10 + 5);
        pipeline.flush();
        if point == "after_sweep" {
            pipeline.resync();
        }
        let mut writer = Command::new(std::env::current_exe().unwrap());
        writer.args(["--exact", std::thread::current().name().unwrap()]).current_dir(pipeline.dir.path());
        writer
            .env("SPOKE_TEST_FOLDER", pipeline.dir.path())
            .env("SPOKE_TEST_TARGET", pipeline.settings.connection.url.expose());
        let ended = writer.env("SPOKE_CRASH_AT", format!("writer.{point}")).output().unwrap();
        assert!(ended.status.signal().is_some(), "{}", String::from_utf8_lossy(&ended.stdout));
        pipeline.write();
        assert_eq!(warehouse.number("SELECT count(*) FROM deals_history"), (round + 1) as f64 * 10.0, "{point}");
    }
}

pub fn outlasts_a_restart<W: Warehouse>() {
    let mut warehouse = W::alone();
    let mut pipeline = Pipeline::new(warehouse.settings());
    pipeline.put_deals(1..=10);
    let writer = pipeline.start();
    pipeline.converge();
    warehouse.interrupt(|| {
        pipeline.put_deals(5..=20);
        pipeline.erase_deal(1);
        pipeline.flush();
        wait_for("the outage to show", || writer.status().problems.contains_key("targets.local"));
    });
    pipeline.converge();
    wait_for("the outage to clear", || {
        writer.status().problems.is_empty() && writer.status().targets[TARGET].phase == Phase::Live
    });
}

pub fn refills_a_dropped_or_emptied_table<W: Warehouse>() {
    let warehouse = W::new();
    let mut pipeline = Pipeline::new(warehouse.settings());
    pipeline.declare(&Schema::new(
        "owners",
        StreamKind::Listing,
        columns([("id", ColumnType::Text), ("email", ColumnType::Text)]),
        &[0],
    ));
    pipeline.put("owners", &[("id", "1"), ("email", "ann@example.com")]);
    pipeline.put_deals(1..=10);
    pipeline.write();
    let deals = W::table("deals_all");
    warehouse.sql(&format!("ALTER TABLE {} RENAME COLUMN email TO address", W::table("owners")));
    warehouse.sql("DROP VIEW deals");
    pipeline.write();
    assert_eq!(warehouse.number("SELECT count(*) FROM deals"), 10.0);

    let _writer = pipeline.start();
    for (id, mistakes) in [
        (11, vec![format!("DELETE FROM {deals} WHERE true")]),
        (12, vec!["DROP VIEW deals".into(), format!("DROP TABLE {deals}")]),
    ] {
        pipeline.put_deals([id + 10]);
        pipeline.converge();
        mistakes.iter().for_each(|sql| drop(warehouse.sql(sql)));
        pipeline.put_deals([id]);
        pipeline.converge();
    }
    assert_eq!(warehouse.number("SELECT count(*) FROM deals"), 14.0);
}

pub fn catches_up_from_an_old_backup<W: Warehouse>() {
    let warehouse = W::new();
    let mut pipeline = Pipeline::new(warehouse.settings());
    pipeline.put_deals(1..=5);
    pipeline.write();
    let tables = [W::table("deals_all"), "_spoke_state".to_owned()];
    for table in &tables {
        warehouse.sql(&format!("CREATE TABLE backup_{table} AS SELECT * FROM {table}"));
    }
    pipeline.erase_deal(1);
    pipeline.put_deals(5..=6);
    pipeline.write();
    // All of the database, and then the one table without its bookkeeping.
    for (restored, rewritten) in [(&tables[..], 3), (&tables[..1], 6)] {
        for table in restored {
            warehouse.sql(&format!("DELETE FROM {table} WHERE true"));
            warehouse.sql(&format!("INSERT INTO {table} SELECT * FROM backup_{table}"));
        }
        assert_eq!(pipeline.write().written, rewritten);
    }
}

pub fn refills_when_past_the_tombstones<W: Warehouse>() {
    let warehouse = W::new();
    let (clock, mut log) = (Arc::new(AtomicI64::new(now_ms())), None);
    let mut pipeline = Pipeline::on(TargetSettings { history: true, ..warehouse.settings() }, |dir| {
        let clock = clock.clone();
        let log =
            log.insert(EmbeddedLog::open_with_clock(dir, Arc::new(move || clock.load(Ordering::Relaxed))).unwrap());
        StageContext::on(Arc::new(log.clone()), Topics::new("hubspot"), dir).unwrap()
    });
    pipeline
        .declare(&Schema::new("events", StreamKind::Query, columns([("id", ColumnType::Text)]), &[0]).append_only());
    pipeline.put("events", &[("id", "written")]);
    pipeline.put_deals(1..=3);
    pipeline.write();
    pipeline.put("events", &[("id", "expired")]);
    pipeline.erase_deal(1);
    pipeline.put_deals([4]);
    pipeline.flush();
    for _ in 0..2 {
        clock.fetch_add(20 * DAY_MS, Ordering::Relaxed);
        log.as_ref().unwrap().maintain().unwrap();
    }
    // Takes the first digit off the time, which puts it decades back.
    warehouse.update("_spoke_state", r#"note = replace(note, '"as_of_ms":1', '"as_of_ms":')"#, "true");
    pipeline.put("events", &[("id", "new")]);

    let error = pipeline.try_write().unwrap_err();
    assert!(error.message.contains("events") && error.to_string().contains("spoke resync local"), "{error}");
    assert_eq!(warehouse.values("SELECT DISTINCT _id FROM deals_history ORDER BY _id"), ["2", "3", "4"]);
    pipeline.resync();
    pipeline.try_write().unwrap();
    assert_eq!(warehouse.values("SELECT _id FROM deals ORDER BY _id"), ["2", "3", "4"]);
    assert_eq!(warehouse.values("SELECT id FROM events ORDER BY id"), ["new", "written"]);
}

pub fn repairs_on_command<W: Warehouse>() {
    let warehouse = W::new();
    let mut pipeline = Pipeline::new(warehouse.settings());
    pipeline.put_deals(1..=5);
    pipeline.erase_deal(3);
    let writer = pipeline.start();
    pipeline.converge();
    let table = W::table("deals_all");
    warehouse.update(&table, "amount = 99", "_id = '1'");
    warehouse.sql(&format!("DELETE FROM {table} WHERE _id = '2'"));
    warehouse.sql(&format!("INSERT INTO {table} (_id, _version, _fill) VALUES ('stray', 1, 1)"));
    assert!(pipeline.difference().is_some());

    let id = pipeline.resync();
    wait_for("the command", || {
        writer.status().commands.iter().any(|command| command.id == id && command.error.is_none())
    });
    assert_eq!(pipeline.difference(), None);
    drop(writer);
    assert_eq!(pipeline.write().written, 0, "a command is obeyed once");
}

pub fn sweeps_only_once_a_lost_topic_is_whole<W: Warehouse>() {
    let warehouse = W::new();
    let mut pipeline = Pipeline::new(warehouse.settings());
    pipeline.put_deals(1..=2);
    pipeline.write();
    // As if the table had been filled from an earlier topic, with a row that the new one does not have yet.
    warehouse.update("_spoke_state", r#"note = replace(note, '"topic":"', '"topic":"earlier')"#, "true");
    warehouse.sql(&format!("INSERT INTO {} (_id, _version, _fill) VALUES ('3', 1, 1)", W::table("deals_all")));
    pipeline.try_write().unwrap();
    assert_eq!(warehouse.number("SELECT count(*) FROM deals"), 3.0);
    pipeline.finish_refilling_topic("deals");
    pipeline.write();
}

/// A deleted state folder, a move to Kafka and a second pipeline of the same name all look like this.
pub fn stops_on_another_log_until_told<W: Warehouse>() {
    let warehouse = W::new();
    let [mut first, mut second] = [(); 2].map(|()| Pipeline::new(warehouse.settings()));
    first.put_deals(1..=3);
    first.resync();
    first.write();
    // Its clock is behind, so its versions are lower than those in the table.
    second.version -= DAY_MS * 1000;
    second.put_deals(3..=9);
    assert!(second.try_write().unwrap_err().hint.unwrap().contains("spoke resync local"));
    assert_eq!(first.difference(), None);

    second.resync();
    second.write();
    assert!(first.try_write().unwrap_err().hint.unwrap().contains("spoke resync local"));
    assert_eq!(second.difference(), None);
}

pub fn leaves_the_tables_of_others_alone<W: Warehouse>() {
    let warehouse = W::new();
    warehouse.sql("CREATE TABLE deals AS SELECT 'mine' AS note");
    let mut pipeline = Pipeline::new(warehouse.settings());
    pipeline.declare(&Schema::link("deals", "companies"));
    pipeline.put("deals_to_companies", &[("from_id", "1"), ("to_id", "7")]);
    pipeline.put_deals([1]);
    pipeline.resync();
    assert!(pipeline.try_write().unwrap_err().to_string().contains("Spoke did not create it"));
    assert_eq!(warehouse.values("SELECT * FROM deals"), ["mine"]);
    assert_eq!(warehouse.values("SELECT to_id FROM deals_to_companies"), ["7"]);
    warehouse.sql("DROP TABLE deals");
    pipeline.write();

    let mut sandbox = Pipeline::on(warehouse.settings(), |dir| {
        StageContext::on(Arc::new(EmbeddedLog::open(dir).unwrap()), Topics::new("sandbox"), dir).unwrap()
    });
    sandbox.put_deals([2]);
    sandbox.resync();
    assert!(sandbox.try_write().unwrap_err().to_string().contains("belongs to the pipeline \"hubspot\""));
    sandbox.settings.prefix = "sandbox_".into();
    sandbox.write();
    assert_eq!(pipeline.difference(), None);
}

pub fn takes_its_tables_back_when_told<W: Warehouse>() {
    let warehouse = W::new();
    let mut pipeline = Pipeline::new(warehouse.settings());
    pipeline.put_deals(1..=3);
    pipeline.write();
    warehouse.sql("DROP TABLE _spoke_state");
    pipeline.erase_deal(1);
    assert!(pipeline.try_write().unwrap_err().hint.unwrap().contains("spoke resync local"));
    pipeline.resync();
    pipeline.write();
}

pub fn refuses_newer_bookkeeping<W: Warehouse>() {
    let warehouse = W::new();
    let mut pipeline = Pipeline::new(warehouse.settings());
    pipeline.write();
    warehouse.update("_spoke_state", r#"note = replace(note, '"format":1', '"format":99')"#, "true");
    pipeline.put_deals([1]);
    assert!(pipeline.try_write().unwrap_err().hint.unwrap().contains("Upgrade"));
    assert_eq!(warehouse.number("SELECT count(*) FROM deals"), 0.0);
}

/// The first holds a batch back, as a paused process would, and writes it after the second has moved on.
pub fn two_writers_that_overlap_agree<W: Warehouse>() {
    let warehouse = W::new();
    let mut pipeline = Pipeline::new(warehouse.settings());
    pipeline.settings.batch_interval = Some("1h".parse().unwrap());
    pipeline.put_deals(1..=3);
    let paused = pipeline.start();
    wait_for("its tables", || pipeline.difference().is_some_and(|difference| difference.contains("lacks 3 rows")));
    pipeline.write();
    pipeline.erase_deal(1);
    pipeline.put_deal(2, &[("amount", "200")]);
    pipeline.write();
    let board = paused.board();
    drop(paused);
    assert_eq!(board.snapshot().targets[TARGET].written, 0);
    assert_eq!(pipeline.difference(), None);
    assert_eq!(pipeline.write().written, 0);
}
