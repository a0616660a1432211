//! Times runs of a SQLite model against just reading its rows: `scripts/bench model`.

use std::time::{Duration, Instant};

use spoke_log::StageContext;
use spoke_proto::{Column, Result, Row};
use spoke_reader::model::{self, ModelSettings};
use spoke_warehouse::RowSink;

struct Discard;

impl RowSink for Discard {
    fn columns(&mut self, _: &[Column]) -> Result<()> {
        Ok(())
    }

    fn row(&mut self, row: Row) -> Result<()> {
        std::hint::black_box(row);
        Ok(())
    }
}

fn timed(work: impl Fn()) -> Duration {
    let began = Instant::now();
    work();
    began.elapsed()
}

fn peak_memory() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("unknown").trim().to_owned()
}

fn main() {
    let rows: u64 = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(1_000_000);
    let folder = tempfile::tempdir().unwrap();
    let warehouse = rusqlite::Connection::open(folder.path().join("warehouse.db")).unwrap();
    let fill = format!(
        "create table accounts (id text, name text, plan text, score real, seats integer, renews_on date);
         with recursive n(i) as (select 1 union all select i + 1 from n where i < {rows})
         insert into accounts select 'acct-' || i, 'Company number ' || i, 'plan ' || (i % 4), i % 1000 / 10.0,
             i % 300, date('2027-01-01', (i % 365) || ' days') from n"
    );
    warehouse.execute_batch(&fill).unwrap();
    let ctx = StageContext { once: true, ..StageContext::embedded(folder.path()).unwrap() };
    let settings = ModelSettings::new("sqlite:warehouse.db", "select * from accounts", &["id"]);
    let endpoint = settings.connection.endpoint(folder.path()).unwrap();
    let run = || model::run(ctx.clone(), [("accounts".to_owned(), settings.clone())].into()).unwrap();
    let read = || spoke_warehouse::read(&endpoint, &settings.sql, &ctx.stop, &mut Discard).unwrap();

    let first = timed(run);
    let rounds: Vec<_> = (0..5).map(|_| (timed(read), timed(run))).collect();
    let read = rounds.iter().map(|round| round.0).min().unwrap();
    let unchanged = rounds.iter().map(|round| round.1).min().unwrap();
    warehouse.execute("update accounts set seats = -1 where rowid % ? = 0", [(rows / 100).max(1) as i64]).unwrap();
    let changed = timed(run);
    for (what, time) in
        [("just reading", read), ("first run", first), ("unchanged", unchanged), ("100 changed", changed)]
    {
        println!("{what:<13} {:>7.2} s {:>6.2} x", time.as_secs_f64(), time.div_duration_f64(read));
    }
    println!("{rows} rows, peak memory {}", peak_memory());
}
