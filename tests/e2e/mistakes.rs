//! What operators do by mistake. Each heals, or stops with the command that mends it.

use std::process::Command;
use std::time::Duration;

use spoke_simulator::{ChangeKind, Churn, Config, Simulator};
use spoke_test_services::output;
use spoke_tests::topics::delete_topic;
use spoke_tests::truth::{links_equal_account, table_equals_account};
use spoke_tests::{Backend, Pipeline, Service, clock_env, equal, wait_for};

const QUERY: &str = "select city, count(*) as people from contacts group by city";

fn settings(objects: &str, more: &str) -> String {
    let reader = format!("[reader]\nobjects = [{objects}]\npoll_interval = \"300ms\"\n");
    format!("{reader}{}[queries.cities]\nsql = \"{QUERY}\"\n{more}", Pipeline::TARGET)
}

fn usual() -> String {
    settings(r#""contacts", "companies""#, "")
}

struct Scene {
    sim: Simulator,
    pipeline: Pipeline,
    churn: Churn,
}

impl Scene {
    /// A pipeline that has loaded and polled.
    fn new(backend: Backend) -> Self {
        let sim =
            Simulator::start(Config::instant().records("contacts", 120).records("companies", 30).records("deals", 10));
        let pipeline = Pipeline::new(&sim, backend, &usual());
        let churn = Churn::new(&sim, 11).objects(&["contacts", "companies"]).late_by(Duration::ZERO);
        let mut scene = Self { sim, pipeline, churn };
        scene.pipeline.run(&["run", "--once"]).exits(0);
        scene.carry_on();
        scene
    }

    fn carry_on(&mut self) {
        self.churn.steps(40);
        self.pipeline.run(&["run", "--once", "--sweep"]).exits(0);
    }

    fn is_right(&self) -> Result<(), String> {
        let Self { sim, pipeline, .. } = self;
        ["contacts", "companies"].iter().try_for_each(|object| table_equals_account(pipeline, sim, object))?;
        links_equal_account(pipeline, sim, "contacts", "companies")?;
        equal(
            pipeline.select("select city, people from cities order by 1")?,
            pipeline.select(&format!("{QUERY} order by 1"))?,
        )
    }

    /// Changes the account and runs, obeying each error's hint. A run that claims success must leave the tables right.
    /// Returns the commands that it was told to run.
    #[track_caller]
    fn recover(&mut self) -> Vec<String> {
        self.churn.steps(40);
        let mut obeyed = Vec::new();
        loop {
            let outcome = self.pipeline.run(&["run", "--once", "--sweep"]);
            if outcome.code == Some(0) {
                self.is_right().unwrap_or_else(|fault| panic!("{fault}\n{}", outcome.stderr));
                return obeyed;
            }
            let hint = outcome.stderr.rsplit_once("hint:").and_then(|(_, hint)| hint.split_once("`spoke "));
            let command = hint.and_then(|(_, rest)| rest.split('`').next()).filter(|_| obeyed.len() < 3);
            let command = command.unwrap_or_else(|| panic!("no command mends this:\n{}", outcome.stderr));
            self.pipeline.run(&command.split(' ').collect::<Vec<_>>()).exits(0);
            obeyed.push(command.to_owned());
        }
    }
}

#[test]
fn a_deleted_state_folder_and_a_move_to_kafka_stop_until_the_target_is_resynced() {
    let mut scene = Scene::new(Backend::Embedded);
    std::fs::remove_dir_all(scene.pipeline.path(".spoke")).unwrap();
    assert_eq!(scene.recover(), ["resync local"]);
    scene.pipeline.backend = Backend::kafka();
    scene.pipeline.configure(&usual());
    assert_eq!(scene.recover(), ["resync local"]);
}

#[test]
fn a_dropped_table_a_deleted_file_and_an_old_backup_heal() {
    let mut scene = Scene::new(Backend::Embedded);
    let (file, backup) = (scene.pipeline.path("crm.db"), scene.pipeline.path("backup.db"));
    let run = |scene: &Scene, sql: &str| scene.pipeline.database().unwrap().execute_batch(sql).unwrap();
    run(&scene, &format!("vacuum into '{}'", backup.display()));
    run(&scene, "drop table contacts_all; delete from cities");
    assert!(scene.recover().is_empty());
    std::fs::remove_file(&file).unwrap();
    assert!(scene.recover().is_empty());
    std::fs::rename(backup, file).unwrap();
    assert!(scene.recover().is_empty());
}

#[test]
fn a_state_folder_from_an_old_backup_heals_even_once_its_log_has_outgrown_the_targets_positions() {
    let mut scene = Scene::new(Backend::Embedded);
    let (folder, backup) = (scene.pipeline.path(".spoke"), scene.pipeline.path("backup"));
    output(Command::new("cp").arg("--archive").args([&folder, &backup]));
    scene.carry_on();
    std::fs::remove_dir_all(&folder).unwrap();
    std::fs::rename(backup, folder).unwrap();
    scene.pipeline.configure(&usual().replace("crm.db", "elsewhere.db"));
    // Erasures come first, so that they take offsets which the target has passed.
    scene.sim.ids("contacts").into_iter().take(5).for_each(|id| scene.sim.erase("contacts", id));
    (0..3).for_each(|_| scene.carry_on());
    scene.pipeline.configure(&usual());
    assert!(scene.recover().is_empty());
}

fn a_deleted_topic_is_mended(topics: &[&str]) {
    let mut scene = Scene::new(Backend::kafka());
    for topic in topics {
        // The writer is left behind first, so that the topic takes something with it.
        scene.churn.steps(40);
        let mut reader = Service::start(&scene.pipeline, "reader");
        let polls = scene.sim.calls().total();
        wait_for("a few polls", || equal(scene.sim.calls().total() > polls + 15 && !reader.revive(), true));
        reader.stop().exits(0);
        delete_topic(&scene.pipeline, topic);
        println!("{topic}: {:?}", scene.recover());
    }
}

#[test]
fn a_deleted_public_or_raw_topic_is_mended() {
    a_deleted_topic_is_mended(&["contacts", "cities", "raw"]);
}

#[test]
fn a_deleted_state_topic_is_mended() {
    a_deleted_topic_is_mended(&["state.reader", "state.processor", "state.catalog", "state.commands"]);
}

#[test]
fn a_second_pipeline_of_the_same_name_on_another_account_changes_nothing() {
    let mut scene = Scene::new(Backend::kafka());
    let other = Simulator::start(Config { account_id: 42, ..Config::instant().seed(9).records("contacts", 50) });
    let mut twin = Pipeline::new(&other, Backend::kafka(), "");
    twin.name.clone_from(&scene.pipeline.name);
    twin.configure(&usual());
    let outcome = twin.run(&["run", "--once"]);
    assert!(matches!(outcome.code, Some(1 | 2)), "{outcome:?}");
    outcome.says("account").says("name");
    assert!(scene.recover().is_empty());
}

#[test]
fn settings_can_be_rolled_out_and_back_one_stage_at_a_time() {
    let scene = Scene::new(Backend::kafka());
    let Scene { sim, pipeline, .. } = &scene;
    let newer = settings(
        r#""contacts", "companies", "deals""#,
        "[queries.total]\nsql = \"select count(*) as deals from deals\"\n\
         [reader.streams.contacts]\nexclude_properties = [\"jobtitle\"]\n",
    )
    .replace("group by city", "where city > 'M' group by city");
    let mut services = ["processor", "writer", "reader"].map(|stage| Service::start(pipeline, stage));
    // Only changes that a poll sees, so that no sweep or resync is needed to make up for the rollback.
    let kinds = [ChangeKind::Create, ChangeKind::Edit, ChangeKind::Clear, ChangeKind::Archive];
    let mut churn = Churn::new(sim, 12).objects(&["contacts"]).kinds(&kinds).late_by(Duration::ZERO);
    let mut roll = |settings: &str| {
        pipeline.configure(settings);
        for service in &mut services {
            service.restart();
            wait_for("it to start", || equal(service.process.stderr().contains("started"), true));
            churn.steps(10);
        }
    };
    roll(&newer);
    pipeline.wait_for_rows("select deals from total", &[10]);
    pipeline.wait_for_rows("select count(jobtitle) from contacts", &[0]);
    pipeline.wait_for_rows("select count(*) from cities where city <= 'M'", &[0]);
    roll(&usual());
    wait_for("the old settings' tables", || scene.is_right());
    assert_eq!(pipeline.select("select count(*) from deals").unwrap(), ["10"]);
}

#[test]
fn a_month_of_downtime_and_a_writer_left_behind_past_retention_heal() {
    let mut scene = Scene::new(Backend::Embedded);
    let month = Duration::from_hours(24 * 31);
    scene.pipeline.configure(&usual().replace("crm.db", "elsewhere.db"));
    scene.carry_on();
    for months in 1..=2 {
        scene.churn.steps(40);
        scene.sim.advance(month);
        scene.pipeline.env.extend(clock_env(months * month.as_secs() as i64, 1));
        scene.carry_on();
    }
    let log = scene.pipeline.path(".spoke").join(&scene.pipeline.name);
    let later = spoke_proto::time::now_ms() + 2 * month.as_millis() as i64;
    spoke_log::embedded::EmbeddedLog::open_with_clock(log, std::sync::Arc::new(move || later))
        .unwrap()
        .maintain()
        .unwrap();
    scene.pipeline.configure(&usual());
    assert!(scene.recover().is_empty());
}
