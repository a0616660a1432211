use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::sync::Arc;

use spoke_log::StageContext;
use spoke_log::kafka::{KafkaLog, KafkaSettings};
use spoke_proto::command::Action;
use spoke_proto::schema::columns;
use spoke_proto::{ColumnType, ErrorKind, Schema, Topics};
use spoke_test_services::postgres::{self, Database, PASSWORD};
use spoke_test_services::{free_port, kafka, unique_name};
use spoke_writer::{TargetSettings, check_target};

use super::Warehouse;
use super::pipeline::{Pipeline, wait_for};

struct Postgres {
    database: Database,
    server: Option<postgres::Postgres>,
}

impl Warehouse for Postgres {
    fn new() -> Self {
        Self { database: postgres::database(), server: None }
    }

    fn alone() -> Self {
        let server = postgres::Postgres::start();
        Self { database: server.database(), server: Some(server) }
    }

    fn interrupt(&mut self, meanwhile: impl FnOnce()) {
        let server = self.server.as_mut().unwrap();
        server.kill();
        meanwhile();
        server.revive();
    }

    fn settings(&self) -> TargetSettings {
        TargetSettings::new(&self.database.url())
    }

    fn sql(&self, sql: &str) -> String {
        self.database.psql(sql)
    }
}

conformance!(Postgres);

#[test]
fn rows_that_a_constraint_refuses_are_set_aside_until_they_land() {
    let warehouse = Postgres::new();
    let mut pipeline = Pipeline::new(TargetSettings { schema: Some("My CRM".into()), ..warehouse.settings() });
    pipeline.write();
    warehouse.sql(r#"ALTER TABLE "My CRM".deals_all ADD CONSTRAINT small CHECK (amount NOT IN (13, 77))"#);
    pipeline.put_deals(1..=100);
    assert_eq!(pipeline.try_write().unwrap().set_aside, 2);
    assert_eq!(warehouse.number(r#"SELECT count(*) FROM "My CRM".deals"#), 98.0);
    let reject = pipeline.rejects().remove(0);
    assert_eq!(
        (&*reject.source, &*reject.key, reject.record),
        ("targets.local", "deals/13", Some(("deals".into(), "13".into())))
    );
    assert!(reject.reason.contains("small"));

    pipeline.put_deal(13, &[("amount", "14")]);
    pipeline.try_write().unwrap();
    assert_eq!(pipeline.rejects().len(), 1);
    warehouse.sql(r#"ALTER TABLE "My CRM".deals_all DROP CONSTRAINT small"#);
    pipeline.command(Action::RetryRejects { source: None });
    pipeline.write();
    assert_eq!(pipeline.rejects(), []);
}

#[test]
fn certificates_and_passwords_are_checked() {
    let database = postgres::database();
    let check = |url: String, trusted: bool| {
        let mut settings = TargetSettings::new(&url);
        settings.connection.ca_certificate = trusted.then(|| database.certificate.clone());
        let result = check_target("hubspot", "crm", &settings, ".".as_ref(), &[]);
        assert!(!format!("{result:?}").contains(PASSWORD));
        result.map(drop).map_err(|error| error.kind)
    };
    let named = database.url().replace("127.0.0.1", "localhost");
    assert_eq!(check(named.clone(), true), Ok(()));
    assert_eq!(check(format!("{named}?sslmode=verify-full"), false), Err(ErrorKind::Settings));
    assert_eq!(check(database.url(), true), Err(ErrorKind::Settings), "the certificate is for another name");
    assert_eq!(check(database.url() + "?sslmode=verify-ca", true), Ok(()));
    assert_eq!(check(named.replace(PASSWORD, &format!("{PASSWORD}x")), false), Err(ErrorKind::Settings));
    assert_eq!(check(Database { port: free_port(), ..database.clone() }.url(), false), Err(ErrorKind::Transient));
}

#[test]
fn a_target_that_is_down_holds_up_no_other() {
    let warehouse = Postgres::new();
    let mut pipeline = Pipeline::new(warehouse.settings());
    let down = TargetSettings::new(&Database { port: free_port(), ..warehouse.database.clone() }.url());
    let targets = BTreeMap::from([("down".to_owned(), down), ("up".to_owned(), warehouse.settings())]);
    let ctx = pipeline.ctx.clone();
    let writer = std::thread::spawn(move || spoke_writer::run(ctx, targets));
    pipeline.put_deals(1..=3);
    pipeline.converge();
    wait_for("the problem", || Vec::from_iter(pipeline.ctx.board.snapshot().problems.into_keys()) == ["targets.down"]);
    pipeline.ctx.stop.cancel();
    assert!(writer.join().unwrap().is_ok());
}

#[test]
fn writers_share_it_through_a_consumer_group() {
    let warehouse = Postgres::new();
    let mut pipeline = Pipeline::on(warehouse.settings(), |dir| {
        let settings = KafkaSettings { partitions: NonZeroU16::new(4), ..KafkaSettings::new(kafka::shared()) };
        let topics = Topics::new(unique_name("tables"));
        StageContext::on(Arc::new(KafkaLog::connect(&settings, &topics, dir).unwrap()), topics, dir).unwrap()
    });
    let (first, second, mut round) = (pipeline.start(), pipeline.start(), 0);
    wait_for("both to write", || {
        round += 1;
        let column = format!("added{}", round.min(5));
        pipeline.declare(&Schema::object("deals", columns([(&*column, ColumnType::Integer)])));
        (1..=20).for_each(|id| pipeline.put_deal(id, &[(&column, &round.to_string())]));
        pipeline.flush();
        round >= 5 && first.written() > 0 && second.written() > 0
    });
    pipeline.converge();
    warehouse.sql("INSERT INTO deals_all (_id, _version, _fill) VALUES ('stray', 1, 1)");
    pipeline.resync();
    pipeline.converge();
    drop(first);
    pipeline.put_deals(10..=30);
    pipeline.erase_deal(1);
    pipeline.converge();
    assert_eq!(second.status().problems, BTreeMap::new());
}
