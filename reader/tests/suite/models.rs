use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use spoke_log::{StageContext, send_command};
use spoke_proto::command::Action;
use spoke_proto::raw::Origin;
use spoke_proto::{ErrorKind, Result};
use spoke_reader::model::{self, ModelSettings};
use tempfile::TempDir;

use crate::sent::{Sent, eventually};

struct Bench {
    ctx: StageContext,
    warehouse: rusqlite::Connection,
    settings: ModelSettings,
    _folder: TempDir,
}

impl Bench {
    fn new(rows: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let bench = Self {
            ctx: StageContext::embedded(folder.path()).unwrap(),
            warehouse: rusqlite::Connection::open(folder.path().join("warehouse.db")).unwrap(),
            settings: ModelSettings::new("sqlite:warehouse.db", "select * from health", &["id"]),
            _folder: folder,
        };
        bench.sql(&format!(
            "pragma journal_mode = wal; create table health (id text, score integer); insert into health {rows}"
        ));
        bench
    }

    fn with_rows(count: usize) -> Self {
        Self::new(&format!(
            "with recursive n(i) as (select 1 union all select i + 1 from n limit {count}) select i, i from n"
        ))
    }

    fn sql(&self, sql: &str) {
        self.warehouse.execute_batch(sql).unwrap();
    }

    fn run_on(&self, ctx: StageContext) -> Result<()> {
        model::run(StageContext { once: true, ..ctx }, [("health".to_owned(), self.settings.clone())].into())
    }

    fn run(&self) -> Sent {
        self.run_on(self.ctx.clone()).unwrap();
        self.sent()
    }

    fn sent(&self) -> Sent {
        Sent::of(&self.ctx, "health")
    }

    fn command(&self, action: Action) -> String {
        send_command(&*self.ctx.log, &self.ctx.topics, action).unwrap()
    }

    fn rejected(&self) -> u64 {
        self.ctx.board.snapshot().sources["health"].rejected
    }
}

#[test]
fn only_added_changed_and_removed_rows_are_sent() {
    let bench = Bench::new("values ('a', 1), ('b', 2), ('c', 3)");
    let first = bench.run();
    assert!(first.loaded && first.puts.iter().all(|(_, origin)| *origin == Origin::Load));
    assert_eq!(bench.run().puts.len(), 3);
    bench.sql("update health set score = null where id = 'a'; update health set id = 'd' where id = 'b'");
    let sent = bench.run();
    assert_eq!((sent.column("id"), sent.column("score")), (vec!["a", "c", "d"], vec!["", "3", "2"]));
    assert!(sent.puts.len() == 5 && sent.puts[3..].iter().all(|(_, origin)| *origin == Origin::Change));
    assert_eq!(sent.removes, ["b"]);
}

#[test]
fn null_and_repeated_keys_are_set_aside_and_keep_their_last_good_row() {
    let bench = Bench::new("values ('a', 1), ('b', 2)");
    bench.run();
    bench.sql("update health set score = 5 where id = 'a'; insert into health values ('a', 6), ('n', 7), ('n', 7), (null, 8), ('', 9)");
    assert_eq!(bench.run().column("score"), ["1", "2"]);
    assert_eq!(
        Sent::of(&bench.ctx, "rejects").column("code"),
        ["null_key", "null_key", "repeated_key", "repeated_key"]
    );
    assert_eq!(bench.rejected(), 6);

    bench.command(Action::ResyncStream { stream: "health".into() });
    assert_eq!((bench.run().column("score"), bench.rejected()), (vec!["1", "2"], 6));

    bench.sql("delete from health where score > 5");
    assert_eq!((bench.run().column("score"), bench.rejected()), (vec!["5", "2"], 0));
    assert!(Sent::of(&bench.ctx, "rejects").rows.is_empty());
}

#[test]
fn an_oversized_row_is_set_aside_and_the_rest_flow() {
    let mut bench = Bench::new("values ('a', 1), ('b', 3000000)");
    bench.settings.sql = "select id, hex(zeroblob(score)) as body from health".into();
    assert_eq!(bench.run().column("id"), ["a"]);
    assert_eq!(Sent::of(&bench.ctx, "rejects").column("code"), ["too_large"]);
}

#[test]
fn a_query_that_fails_halfway_or_loses_its_key_changes_nothing() {
    let mut bench = Bench::with_rows(3000);
    bench.settings.sql = "select id, abs(score) as score from health".into();
    bench.run();
    bench.sql("update health set score = case when score = 2500 then -9223372036854775808 else 0 end");
    assert!(bench.run_on(bench.ctx.clone()).is_err());
    bench.settings.sql = "select id as ids from health".into();
    let error = bench.run_on(bench.ctx.clone()).unwrap_err();
    assert!(error.is(ErrorKind::Settings) && error.to_string().contains("did you mean \"ids\""), "{error}");
    let sent = bench.sent();
    assert_eq!((sent.puts.len(), sent.removes.len()), (3000, 0));
}

#[test]
fn an_added_column_is_backfilled() {
    let bench = Bench::new("values ('a', 1)");
    bench.run();
    bench.sql("alter table health add column plan text default 'pro'");
    let sent = bench.run();
    assert_eq!((sent.column("plan"), sent.puts[1].1), (vec!["pro"], Origin::Backfill));
    assert_eq!(model::layout("health", &bench.settings, &bench.ctx.base_dir).ok(), sent.layout);
}

#[test]
fn a_mass_removal_comes_in_large_commits() {
    let bench = Bench::with_rows(21_000);
    bench.run_on(bench.ctx.clone()).unwrap();
    bench.sql("delete from health");
    assert_eq!(bench.run().removals_by_commit, [20_000, 1000]);
}

#[test]
fn a_run_stopped_between_commits_is_mended_even_if_the_source_changes_back() {
    let mut bench = Bench::with_rows(2000);
    bench.settings.sql = "select *, hex(zeroblob(4000)) as padding from health".into();
    let before = bench.run().rows;
    bench.sql("update health set score = 0");
    let ctx = StageContext { stop: bench.ctx.stop.child_token(), ..bench.ctx.clone() };
    let (watcher, raw) = (ctx.clone(), ctx.topics.raw().name);
    let end = move || watcher.log.extents(&raw).unwrap()[0].end;
    let (start, stop) = (end(), ctx.stop.clone());
    let stopper = std::thread::spawn(move || {
        eventually(|| end() > start);
        stop.cancel();
    });
    bench.run_on(ctx).unwrap();
    stopper.join().unwrap();
    assert!(bench.sent().rows != before);
    bench.sql("update health set score = id");
    assert!(bench.run().rows == before);
}

#[test]
fn random_changes_end_at_the_querys_rows() {
    let (bench, mut random) = (Bench::with_rows(40), StdRng::seed_from_u64(5));
    bench.run();
    for _ in 0..12 {
        for _ in 0..random.random_range(1..12) {
            let (id, score) = (random.random_range(1..50), random.random_range(0..3));
            bench.sql(&match random.random_range(0..3) {
                0 => format!("insert into health values ('{id}', {score})"),
                1 => format!("delete from health where id = '{id}'"),
                _ => format!("update health set score = {score} where id = '{id}'"),
            });
        }
        bench.run();
    }
    bench.sql("delete from health where rowid not in (select max(rowid) from health group by id)");
    let mut query = bench.warehouse.prepare("select id, cast(score as text) from health order by id").unwrap();
    let truth: Vec<(String, String)> =
        query.query_map([], |row| row.try_into()).unwrap().map(|row| row.unwrap()).collect();
    let sent = bench.run();
    assert_eq!(sent.rows.iter().map(|(id, row)| (id.clone(), row["score"].clone())).collect::<Vec<_>>(), truth);
    assert_eq!((Sent::of(&bench.ctx, "rejects").rows.len(), bench.rejected()), (0, 0));
}

#[test]
fn a_manual_model_runs_when_triggered_and_an_interval_by_itself() {
    let bench = Bench::new("values ('a', 1)");
    let every = |schedule: &str| ModelSettings { every: schedule.parse().unwrap(), ..bench.settings.clone() };
    let models = [("health".to_owned(), every("manual")), ("often".to_owned(), every("100ms"))].into();
    let ctx = bench.ctx.clone();
    let service = std::thread::spawn(move || model::run(ctx, models));
    eventually(|| Sent::of(&bench.ctx, "often").loaded && bench.ctx.board.snapshot().sources.contains_key("health"));
    bench.sql("update health set score = 2");
    eventually(|| Sent::of(&bench.ctx, "often").column("score") == ["2"]);
    assert!(bench.sent().layout.is_none());

    let outcome_of = |id: String| {
        let outcome = || bench.ctx.board.snapshot().commands.into_iter().find(|outcome| outcome.id == id);
        eventually(|| outcome().is_some());
        outcome().unwrap().error
    };
    let trigger = || bench.command(Action::Trigger { model: "health".into() });
    assert_eq!(outcome_of(trigger()), None);
    assert_eq!(bench.sent().column("score"), ["2"]);

    bench.sql("alter table health rename to elsewhere");
    assert!(outcome_of(trigger()).is_some());
    eventually(|| bench.ctx.board.snapshot().problems.contains_key("models.often"));
    bench.sql("alter table elsewhere rename to health");
    eventually(|| !bench.ctx.board.snapshot().problems.contains_key("models.often"));
    bench.ctx.stop.cancel();
    service.join().unwrap().unwrap();
    assert!(Sent::of(&bench.ctx, "often").removes.is_empty());
}
