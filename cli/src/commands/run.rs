//! `run`, and one stage alone.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use spoke_hubspot::Client;
use spoke_log::{Board, StageContext};
use spoke_processor::QuerySettings;
use spoke_proto::status::Status;
use spoke_proto::{Error, Op, Result, reject};
use spoke_reader::{Mode, model};
use spoke_writer::sync::{self, Syncs};
use tokio_util::sync::CancellationToken;

use crate::app::App;
use crate::console::ConsoleArgs;
use crate::output::{Exit, count, counted, print, span, table};
use crate::pipeline::heartbeat::Heart;
use crate::pipeline::spending::Spending;
use crate::pipeline::stages::{Role, Supervisor, Worker};
use crate::pipeline::{Pipeline, loops};
use crate::settings::{Settings, names};
use crate::telemetry::listener::{self, Health};
use crate::telemetry::progress::{self, Progress};

#[derive(clap::Args, Default)]
pub struct Args {
    /// Poll, run every model, deliver it all and exit
    #[arg(long)]
    once: bool,
    /// Also do every periodic rescan now
    #[arg(long, requires = "once")]
    sweep: bool,
    /// Show what would be written, and write nothing
    #[arg(long, requires = "once")]
    dry_run: bool,
    #[command(flatten)]
    service: ServiceArgs,
    #[arg(skip)]
    repair: Option<Repair>,
}

/// A single run for `verify --repair`. It runs no model, and sends nothing but table rows and these syncs.
pub struct Repair {
    pub client: Option<Client>,
    pub syncs: Vec<String>,
}

impl From<Repair> for Args {
    fn from(repair: Repair) -> Self {
        Self { once: true, repair: Some(repair), ..Self::default() }
    }
}

#[derive(clap::Args, Default)]
pub struct ServiceArgs {
    /// Serve the console, /metrics, /healthz and /readyz here, such as 127.0.0.1:9464
    #[arg(long, env = "SPOKE_LISTEN", value_name = "ADDRESS")]
    pub listen: Option<SocketAddr>,
    #[command(flatten)]
    pub console: ConsoleArgs,
}

impl From<ServiceArgs> for Args {
    fn from(service: ServiceArgs) -> Self {
        Self { service, ..Self::default() }
    }
}

/// What these stages have to do. Making it reads their settings, and only theirs.
#[derive(Default)]
struct Work {
    workers: Vec<Worker>,
    client: Option<Client>,
    /// The reader only loads, so the run ends by itself.
    load_only: bool,
    /// Set when a sync is fed by something other than a model, and so perhaps by HubSpot.
    may_loop: Option<(Syncs, BTreeMap<String, QuerySettings>)>,
}

impl Work {
    fn plan(app: &App, settings: &Settings, roles: &[Role], args: &Args) -> Result<Self> {
        let (once, repair) = (args.once, args.repair.as_ref());
        let mut work = Self { client: repair.and_then(|repair| repair.client.clone()), ..Self::default() };
        if roles.contains(&Role::Reader) {
            if let Some(reader) = settings.reader()? {
                work.load_only = reader.mode == Mode::Initial;
                let client = work.client(app, settings, once)?;
                work.add_async(app, Role::Reader, move |ctx| spoke_reader::run(ctx, client.clone(), reader.clone()));
            }
            let models = settings.models()?;
            if !models.is_empty() && repair.is_none() {
                work.workers.push(Worker::new(Role::Reader, move |ctx| model::run(ctx, models.clone())));
            }
        }
        if roles.contains(&Role::Processor) {
            let queries = settings.queries()?;
            work.workers.push(Worker::new(Role::Processor, move |ctx| spoke_processor::run(ctx, queries.clone())));
        }
        if roles.contains(&Role::Writer) {
            let (mut targets, mut syncs) = (settings.targets()?, settings.syncs()?);
            if let Some(repair) = repair {
                targets.retain(|_, target| !target.is_http());
                syncs.retain(|name, _| repair.syncs.contains(name));
            }
            if !targets.is_empty() {
                work.workers
                    .push(Worker::new(Role::Writer, move |ctx| spoke_writer::run(ctx, targets.clone()).map(drop)));
            }
            if !syncs.is_empty() {
                let client = work.client(app, settings, once)?;
                let models = settings.names("models");
                if syncs.values().any(|sync| !models.contains(&sync.from.as_str())) {
                    work.may_loop = Some((syncs.clone(), settings.queries()?));
                }
                work.add_async(app, Role::Writer, move |ctx| sync::run(ctx, client.clone(), syncs.clone()));
            }
        }
        Ok(work)
    }

    /// One for the process, so that reader and writer share the rate limit.
    fn client(&mut self, app: &App, settings: &Settings, once: bool) -> Result<Client> {
        let client = self.client.take().map_or_else(|| app.client(settings, once), Ok)?;
        Ok(self.client.insert(client).clone())
    }

    fn add_async<F>(&mut self, app: &App, role: Role, run: impl Fn(StageContext) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<()>>,
    {
        let runtime = app.runtime.clone();
        self.workers.push(Worker::new(role, move |ctx| runtime.block_on(run(ctx))));
    }
}

pub fn run(app: &App, roles: &[Role], args: &Args) -> Result<Exit> {
    let settings = app.settings()?;
    app.stop_on_signal()?;
    let health = Health::new(app);
    if let Some(address) = args.service.listen {
        let address = listener::serve(&app.runtime, address, &args.service.console, health.clone())?;
        tracing::info!("listening on http://{address}");
    }
    serve(app, &settings, roles, args, &health)
}

/// Runs the stages to their end.
pub fn serve(app: &App, settings: &Settings, roles: &[Role], args: &Args, health: &Health) -> Result<Exit> {
    let began = std::time::Instant::now();
    let Work { mut workers, client, load_only, may_loop } = Work::plan(app, settings, roles, args)?;
    let real = if args.dry_run { Pipeline::look(app, settings)? } else { Pipeline::create(app, settings)? };
    let pipeline = if args.dry_run { real.copy()? } else { real.clone() };
    let _locks = pipeline.lock(roles)?;
    if roles.contains(&Role::Writer) {
        for (name, target) in settings.targets()? {
            names::check_target(settings, &name, &target.streams, || pipeline.streams())?;
        }
    }
    if let Some((syncs, queries)) = may_loop
        && !loops::refuse(&syncs, &queries, &pipeline.streams()?)?
    {
        workers.push(Worker::new(Role::Writer, move |ctx| loops::watch(&ctx, &syncs, &queries)));
    }
    let spending = client.as_ref().map(|client| Spending::join(&real.log, &real.topics, client)).transpose()?;
    let board = &health.board;
    let _pulse =
        (!args.dry_run).then(|| Heart::new(&pipeline, board, roles, spending)?.start(args.once)).transpose()?;
    let ctx = StageContext {
        log: pipeline.log.clone(),
        topics: pipeline.topics.clone(),
        format: pipeline.format(),
        schemas: pipeline.schemas()?,
        board: board.clone(),
        base_dir: settings.base_dir.clone(),
        cache_dir: pipeline.cache_dir.clone(),
        stop: app.stop.clone(),
        drain: CancellationToken::new(),
        once: args.once,
        sweep: args.sweep,
        dry_run: args.dry_run,
    };
    health.pipeline.get_or_init(|| pipeline.clone());
    app.telemetry.export_metrics(board);
    let stages = roles.iter().map(|role| role.name()).collect::<Vec<_>>().join(",");
    let log = if real.kafka().is_some() { "kafka" } else { "embedded" };
    tracing::info!(pipeline = settings.name, stages, log, "started");
    if let Some(url) = settings.default_target().filter(|_| roles.contains(&Role::Writer) && !args.dry_run) {
        tracing::info!("the settings name no target, so the tables go to {url}");
    }
    if workers.is_empty() {
        tracing::info!("the settings give this stage nothing to do");
    }

    let mut progress = Progress::new(&app.telemetry.bars);
    let mut tick = || {
        client.iter().for_each(|client| show_client(board, client));
        progress.show(&board.snapshot());
    };
    let finite = args.once || load_only;
    let mut errors = Supervisor { ctx: &ctx, finite, tick: &mut tick }.run(workers);
    drop(progress);

    errors.dedup();
    let mut errors = errors.into_iter();
    if let Some(first) = errors.next() {
        errors.for_each(|error| tracing::error!("{error}"));
        return Err(first);
    }
    let status = board.snapshot();
    if app.stop.is_cancelled() && args.once {
        return Err(Error::failed("stopped before the run was complete").hint("Run it again: it goes on from here."));
    } else if app.stop.is_cancelled() {
        tracing::info!("stopped after {}", progress::summary(&status));
        return Ok(Exit::Done);
    } else if args.repair.is_some() {
        return Ok(Exit::Done);
    } else if args.dry_run {
        preview(settings, &pipeline, &status)?;
    } else {
        print(format!("Done in {}: {}.", span(began.elapsed().as_millis() as i64), progress::summary(&status)))?;
    }
    leftovers(&status, args.dry_run)
}

fn show_client(board: &Board, client: &Client) {
    let budget = client.budget();
    board.update(|status| status.budget = Some(budget));
    match client.trouble() {
        Some(error) => board.problem("hubspot", &error),
        None => board.healed("hubspot"),
    }
}

fn preview(settings: &Settings, copy: &Pipeline, status: &Status) -> Result<()> {
    let changed = status.streams.iter().filter(|(_, stream)| stream.events.values().any(|events| *events > 0));
    let rows: Vec<Vec<String>> = changed
        .map(|(name, stream)| {
            let events = Op::ALL.map(|op| count(stream.events.get(op.code()).copied().unwrap_or(0)));
            let targets = status.targets.iter().filter(|(_, target)| target.streams.contains(name));
            let targets = targets.map(|(target, _)| target.as_str()).collect::<Vec<_>>().join(", ");
            [name.clone()].into_iter().chain(events).chain([targets]).collect()
        })
        .collect();
    match rows.is_empty() {
        true => print("No stream would change.")?,
        false => print(table(&["stream", "load", "create", "update", "delete", "targets"], rows))?,
    };
    for (name, target) in &status.targets {
        print(format!("\nTarget {name}: {} to write", counted(target.written, "row")))?;
    }
    for name in settings.syncs()?.keys() {
        match sync::preview(&*copy.log, name)? {
            Some(preview) => print(format!("\nSync {name}: {preview}"))?,
            None => print(format!("\nSync {name}: nothing to send"))?,
        };
    }
    print("\nNothing was written. `spoke run --once` does it for real.").map(drop)
}

fn leftovers(status: &Status, dry_run: bool) -> Result<Exit> {
    let set_aside = status.streams.get(reject::STREAM).map_or(0, |rejects| rejects.rows);
    let verb = if dry_run { "would be" } else { "now" };
    if set_aside > 0 {
        let next = if dry_run { "" } else { " `spoke rejects` says why." };
        print(format!("{} {verb} set aside.{next}", counted(set_aside, "row")))?;
    }
    let held: Vec<_> = status.syncs.iter().filter(|(_, sync)| sync.held > 0).collect();
    for (name, sync) in &held {
        print(format!("{} {verb} held until `spoke approve {name}`.", counted(sync.held, "row")))?;
    }
    Ok(if set_aside > 0 || !held.is_empty() { Exit::SetAside } else { Exit::Done })
}
