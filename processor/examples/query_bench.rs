//! Measures the processor alone on the embedded log: a load, then batches of changes under queries, at two sizes.
//!
//! `cargo run --release -p spoke-processor --example query_bench [DEALS]`

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use spoke_log::{Commit, Stage, StageContext};
use spoke_processor::QuerySettings;
use spoke_proto::ColumnType::{Number, Text};
use spoke_proto::raw::{Entry, Origin, RawCommit};
use spoke_proto::schema::{columns, link, object};
use spoke_proto::status::Phase;
use spoke_proto::{Column, Decimal, Result, Row, Schema, Value};

const BATCHES: usize = 60;
const BATCH: u64 = 100;
const DEALS_PER_COMPANY: u64 = 10;
const JOINED: &str = "from deals d join deals_to_companies l on l.from_id = d._id join companies c on c._id = l.to_id";

struct Bench {
    ctx: StageContext,
    reader: Box<dyn Stage>,
    _dir: tempfile::TempDir,
}

impl Bench {
    fn new() -> Result<Self> {
        let dir = tempfile::tempdir().expect("a temporary folder");
        let ctx = StageContext::embedded(dir.path())?;
        Ok(Self { reader: ctx.log.open_stage("reader")?, ctx, _dir: dir })
    }

    fn send(&mut self, entries: impl IntoIterator<Item = Entry>) -> Result<()> {
        let (mut entries, mut raw) = (entries.into_iter().peekable(), RawCommit::new("reader"));
        while let Some(entry) = entries.next() {
            raw.push(&entry);
            if raw.bytes() > 1 << 20 || entries.peek().is_none() {
                let mut commit = Commit::default();
                commit.send_raw(&self.ctx.topics, &mut raw);
                self.reader.commit(commit)?;
            }
        }
        Ok(())
    }

    fn load(&mut self, layout: Schema, rows: impl Iterator<Item = Row>) -> Result<()> {
        let stream = layout.stream.clone();
        let puts = rows.map(|row| Entry::Put { stream: stream.clone(), row, origin: Origin::Load });
        self.send([Entry::Layout(layout)].into_iter().chain(puts).chain([Entry::Loaded { stream: stream.clone() }]))
    }

    fn run_once(&self) -> Result<()> {
        let ctx = StageContext { drain: Default::default(), ..self.ctx.clone() };
        ctx.drain.cancel();
        spoke_processor::run(ctx, BTreeMap::new())
    }

    fn wait(&self, pause: Duration, is_done: impl Fn(&mut spoke_proto::status::Status) -> bool) {
        while !self.ctx.board.update(&is_done) {
            assert_eq!(self.ctx.board.update(|status| status.problems.clone()), BTreeMap::new());
            std::thread::sleep(pause);
        }
    }
}

/// The time that some work takes on the clock, and of the processor cores.
fn timed(work: impl FnOnce() -> Result<()>) -> Result<[Duration; 2]> {
    let cpu = || {
        let usage = getrusage(UsageWho::RUSAGE_SELF).expect("a process knows its own usage");
        Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds().unsigned_abs())
    };
    let (began, spent) = (Instant::now(), cpu());
    work()?;
    Ok([began.elapsed(), cpu() - spent])
}

fn record(id: u64, properties: impl IntoIterator<Item = (usize, Value)>) -> Row {
    let properties = properties.into_iter().map(|(at, value)| (object::FIRST_PROPERTY + at, value));
    [(object::ID, id.to_string().into())].into_iter().chain(properties).collect()
}

fn deal(id: u64, random: &mut StdRng) -> Row {
    let cents = random.random_range(1..100_000_000);
    let amount = Decimal::from_units(cents * Decimal::ONE / 100).expect("a million is within range");
    record(id, [(0, format!("stage{}", random.random_range(0..6)).into()), (1, Value::Number(amount))])
}

fn load_contacts(count: u64) -> Result<()> {
    let mut bench = Bench::new()?;
    let layout = Schema::object("contacts", (0..400).map(|at| Column::new(format!("property_{at}"), Text)));
    let contact = |id| record(id, (0..55).map(|at| (at * 7, format!("value {id} {at}").into())));
    bench.load(layout, (1_000_000..1_000_000 + count).map(contact))?;
    let [_, cpu] = timed(|| bench.run_once())?;
    println!("load of {count} contacts with 55 of 400 properties set: {:.1?} of CPU each", cpu / count as u32);
    Ok(())
}

/// The median time and CPU of a batch, for each query alone.
fn change_deals(count: u64, queries: &[(&str, String)]) -> Result<Vec<[Duration; 2]>> {
    let (mut bench, mut random) = (Bench::new()?, StdRng::seed_from_u64(count));
    let companies = count / DEALS_PER_COMPANY;
    let company = |id| record(id, [(0, format!("industry{}", id % 5).into())]);
    let link = |id: u64| {
        Row::from_iter([
            (link::FROM_ID, id.to_string().into()),
            (link::TO_ID, (id * 7919 % companies).to_string().into()),
        ])
    };
    bench.load(Schema::object("companies", columns([("industry", Text)])), (0..companies).map(company))?;
    bench.load(Schema::link("deals", "companies"), (0..count).map(link))?;
    bench.load(
        Schema::object("deals", columns([("stage", Text), ("amount", Number)])),
        (0..count).map(|id| deal(id, &mut random)),
    )?;
    bench.run_once()?;

    let mut medians = Vec::new();
    for (name, sql) in queries {
        let ctx = StageContext { stop: Default::default(), ..bench.ctx.clone() };
        let (stop, settings) = (ctx.stop.clone(), BTreeMap::from([((*name).to_owned(), QuerySettings::new(sql))]));
        let processor = std::thread::spawn(move || spoke_processor::run(ctx, settings));
        let [_, build] = timed(|| {
            bench.wait(Duration::from_millis(20), |status| status.stream(name).phase == Phase::Live);
            Ok(())
        })?;
        let mut batches = Vec::new();
        for _ in 0..BATCHES {
            let updates =
                |status: &mut spoke_proto::status::Status, stream| status.stream(stream).events.get("u").copied();
            let before = bench.ctx.board.update(|status| updates(status, name));
            let change = |_| Entry::Put {
                stream: "deals".into(),
                row: deal(random.random_range(0..count), &mut random),
                origin: Origin::Change,
            };
            let changes: Vec<Entry> = (0..BATCH).map(change).collect();
            // The board shows the events just before the cache commits, so the pause takes in the CPU of that too.
            let mut wall = Duration::ZERO;
            let [_, cpu] = timed(|| {
                let began = Instant::now();
                bench.send(changes)?;
                bench.wait(Duration::from_micros(500), |status| updates(status, name) > before);
                wall = began.elapsed();
                std::thread::sleep(Duration::from_millis(50));
                Ok(())
            })?;
            batches.push([wall, cpu]);
        }
        stop.cancel();
        processor.join().expect("the processor does not panic")?;
        let median = [0, 1].map(|which| {
            batches.sort_by_key(|batch| batch[which]);
            batches[BATCHES / 2][which]
        });
        println!(
            "{count:>9} deals, {name:<11} built in {build:>7.2?} of CPU; {BATCH} changes in {:.1?}, {:.1?} of CPU",
            median[0], median[1]
        );
        medians.push(median);
    }
    Ok(medians)
}

fn main() -> Result<()> {
    let large: u64 = std::env::args().nth(1).map_or(1_000_000, |count| count.parse().expect("a number of deals"));
    let queries = [
        ("by_company", format!("select c._id, count(*) as deals, sum(d.amount) as total {JOINED} group by c._id")),
        ("by_industry", format!("select c.industry, count(*) as deals, sum(d.amount) as total {JOINED} group by 1")),
        (
            "extremes",
            format!(
                "select c.industry, max(d.amount) as top, count(distinct d.amount) as amounts, avg(d.amount) {JOINED} group by 1"
            ),
        ),
    ];
    load_contacts(large / 10)?;
    let (at_small, at_large) = (change_deals(large / 10, &queries)?, change_deals(large, &queries)?);
    for (((name, _), small), large) in queries.iter().zip(at_small).zip(at_large) {
        let [wall, cpu] = [0, 1].map(|which| large[which].div_duration_f64(small[which]));
        println!("{name}: ten times the deals take {wall:.2} times as long, and {cpu:.2} times the CPU");
    }
    let peak = getrusage(UsageWho::RUSAGE_SELF).expect("a process knows its own usage").max_rss();
    println!("peak memory: {} MB", peak >> if cfg!(target_os = "macos") { 20 } else { 10 });
    Ok(())
}
