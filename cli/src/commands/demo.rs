//! `demo`.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use spoke_log::{Change, read};
use spoke_proto::schema::object;
use spoke_proto::settings::Interval;
use spoke_proto::status::{Phase, Status};
use spoke_proto::{Context, Error, Event, Op, Result, Row, Schema, StreamKind, Value};
use spoke_simulator::{Churn, Config, Simulator};
use spoke_writer::sync;

use super::run::{self, ServiceArgs};
use super::{query, setup};
use crate::app::App;
use crate::output::{Exit, count, print, printable, shortened, table};
use crate::pipeline::stages::Role;
use crate::pipeline::{Pipeline, scratch_dir};
use crate::settings::Settings;
use crate::telemetry::listener::{self, Health};

const SETTINGS: &str = include_str!("demo/spoke.toml");
const WAREHOUSE: &str = include_str!("demo/warehouse.sql");
const SHOWN_QUERY: &str = "select dealstage, deals, total from pipeline order by total desc";
/// Slow enough to read.
const CHANGES_PER_SECOND: f64 = 1.0;

#[derive(clap::Args)]
pub struct Args {
    /// Keep the files in this new or empty folder [default: a temporary one]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// Stop this long after the load, such as 1m [default: at Ctrl-C]
    #[arg(long = "for", value_name = "TIME")]
    duration: Option<Interval>,
    #[command(flatten)]
    service: ServiceArgs,
}

pub fn run(app: &App, args: &Args) -> Result<Exit> {
    app.stop_on_signal()?;
    let temporary = scratch_dir()?;
    let dir = args.dir.as_deref().unwrap_or(temporary.path());
    let simulator = Simulator::try_start(Config::demo()).or_failed("could not start the simulated account")?;
    let settings = prepare(dir, &simulator)?;
    let file = dir.join("spoke.toml");
    print(format!("Spoke is reading a simulated HubSpot account. Its settings are in {}.", file.display()))?;
    let health = Health::new(app);
    let address = args.service.listen.unwrap_or((Ipv4Addr::LOCALHOST, 0).into());
    let address = listener::serve(&app.runtime, address, &args.service.console, health.clone())?;
    print(format!("Watch it in a browser: http://{address}"))?;
    let client = app.client(&settings, true)?;
    let prepared = setup::plan(app, &settings, &client).and_then(|steps| app.wait(sync::apply_setup(&client, &steps)));
    if app.stop.is_cancelled() {
        return Ok(Exit::Done);
    }
    prepared?;

    std::thread::scope(|scope| {
        let narrator = scope.spawn(|| {
            let _ends_the_demo = app.stop.clone().drop_guard();
            Narrator { app, health: &health }.tell(&simulator, &file, args.duration)
        });
        let served = run::serve(app, &settings, &Role::ALL, &run::Args::default(), &health);
        app.stop.cancel();
        served.and(narrator.join().expect("a panic ends the process"))
    })?;
    print("\nNext, with your own account: spoke init").map(|_| Exit::Done)
}

/// Writes the settings and the warehouse that the model reads.
fn prepare(dir: &Path, simulator: &Simulator) -> Result<Settings> {
    if dir.read_dir().is_ok_and(|mut files| files.next().is_some()) {
        return Err(Error::settings(format!("{} is not empty", dir.display())).hint("Give the demo a new folder."));
    }
    spoke_log::private_dir(dir)?;
    let warehouse = rusqlite::Connection::open(dir.join("warehouse.db"));
    warehouse
        .and_then(|warehouse| warehouse.execute_batch(WAREHOUSE))
        .or_failed("could not make the demo's warehouse")?;
    let text = SETTINGS.replace("{url}", &simulator.url()).replace("{token}", &simulator.token());
    std::fs::write(dir.join("spoke.toml"), text).or_failed("could not write the demo's settings")?;
    Settings::load(&dir.join("spoke.toml"))
}

struct Narrator<'a> {
    app: &'a App<'a>,
    health: &'a Health,
}

impl Narrator<'_> {
    /// Above the progress bars. False once nobody reads.
    fn say(&self, text: String) -> Result<bool> {
        self.app.telemetry.bars.suspend(|| print(text))
    }

    fn tell(&self, simulator: &Simulator, file: &Path, duration: Option<Interval>) -> Result<()> {
        let (pipeline, status) = loop {
            let status = self.health.board.snapshot();
            match self.health.pipeline.get() {
                _ if self.app.stop.is_cancelled() => return Ok(()),
                Some(pipeline) if is_loaded(&status) => break (pipeline, status),
                _ => std::thread::sleep(Duration::from_millis(100)),
            }
        };
        let rows = status.streams.iter().map(|(name, stream)| [name.clone(), count(stream.rows)]);
        self.say(format!("\nLoaded into crm.db:\n\n{}", table(&["table", "rows"], rows)))?;
        self.say(format!(
            "\nA continuous query keeps these totals right:\n\n{}",
            query::render(pipeline, SHOWN_QUERY, 10)?
        ))?;
        let written = status.syncs.iter().map(|(name, sync)| {
            let rows: u64 = sync.runs.iter().map(|run| run.created + run.updated).sum();
            [name.clone(), sync.from.clone(), count(rows)]
        });
        self.say(format!("\nWritten back into HubSpot:\n\n{}", table(&["sync", "from", "records"], written)))?;
        self.say(format!(
            "\nIn another terminal, try:\n\n  export SPOKE_CONFIG={}\n  spoke status\n  spoke tail deals\n  \
             spoke query \"select count(*) from contacts\"\n  spoke verify\n\nNow people start changing the account. Ctrl-C stops.\n",
            file.display()
        ))?;
        self.follow(pipeline, simulator, duration)
    }

    fn follow(&self, pipeline: &Pipeline, simulator: &Simulator, duration: Option<Interval>) -> Result<()> {
        let mut catalog = pipeline.catalog()?;
        let shown = catalog.codecs().map(|codec| codec.schema()).filter(|schema| schema.kind != StreamKind::Link);
        let topics: Vec<_> = shown.map(|schema| pipeline.topics.prefixed(&schema.stream)).collect();
        let mut consumer = pipeline.log.consume(&read::ends(&*pipeline.log, &topics)?)?;
        let people =
            Churn::new(simulator, 1).objects(&["contacts", "companies", "deals"]).late_by(Duration::from_secs(20));
        let (_changing, began) = (people.spawn(CHANGES_PER_SECOND), std::time::Instant::now());
        while !self.app.stop.is_cancelled() && duration.is_none_or(|duration| began.elapsed() < duration.0) {
            for message in consumer.poll(Duration::from_millis(200))? {
                let Change::Event(event) = catalog.decode(&message)? else { continue };
                let schema = catalog.require(catalog.stream_of(&message.partition.topic))?.schema();
                let key = shortened(&String::from_utf8_lossy(&message.key), 22);
                if !self.say(printable(&format!("{:<15} {key:<22} {}", schema.stream, retell(schema, &event))))? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

fn is_loaded(status: &Status) -> bool {
    let written =
        !status.targets.is_empty() && status.targets.values().all(|target| target.written > 0 && target.lag == 0);
    let synced = status.syncs.values().all(|sync| !sync.runs.is_empty() && sync.lag == 0);
    let mut phases =
        status.sources.values().map(|source| source.phase).chain(status.streams.values().map(|stream| stream.phase));
    // The first write-backs come back as changes, which are too many to tell one by one.
    let sent: u64 = status.syncs.values().flat_map(|sync| &sync.runs).map(|run| run.updated).sum();
    let echoed = status.streams.get("companies").and_then(|companies| companies.events.get("u")) >= Some(&sent);
    written && synced && echoed && phases.all(|phase| matches!(phase, Phase::Live | Phase::Done))
}

fn retell(schema: &Schema, event: &Event) -> String {
    let text =
        |row: &Option<Row>, at| row.as_ref().and_then(|row| row.get(at)).map_or("empty".to_owned(), Value::to_string);
    let is_plain = |at: &&usize| {
        let name = &schema.columns[**at].name;
        !name.starts_with('_') && !name.ends_with("lastmodifieddate")
    };
    let change = event.changed.iter().find(is_plain).map(|&at| {
        let [before, after] = [&event.before, &event.after].map(|row| shortened(&text(row, at), 18));
        format!("{}: {before} → {after}", schema.columns[at].name)
    });
    match (event.reason.map(spoke_proto::Reason::name), event.op) {
        (Some("merged"), _) if schema.kind == StreamKind::Object => {
            format!("merged into {}", text(&event.after, object::MERGED_INTO))
        }
        (Some(reason), _) if schema.kind == StreamKind::Object => reason.to_owned(),
        (_, Op::Read | Op::Create) => "created".to_owned(),
        (_, Op::Delete) => "removed".to_owned(),
        (_, Op::Update) => change.unwrap_or_else(|| "touched".to_owned()),
    }
}
