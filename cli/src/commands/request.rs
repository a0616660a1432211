//! The commands that ask the pipeline to do something: `resync`, `trigger` and `approve`.

use std::time::Instant;

use spoke_log::send_command;
use spoke_proto::command::Action;
use spoke_proto::names::did_you_mean;
use spoke_proto::settings::Interval;
use spoke_proto::status::SyncStatus;
use spoke_proto::{Error, ErrorKind, Result, StreamKind};

use crate::app::App;
use crate::output::{Exit, counted, listed, print, span};
use crate::pipeline::Pipeline;
use crate::pipeline::stages::Role;
use crate::pipeline::watch::Watch;
use crate::settings::Settings;

#[derive(clap::Args, Default)]
pub struct WaitArgs {
    /// Wait until it is done, and fail if it fails
    #[arg(long)]
    wait: bool,
    /// Give up waiting after this long, such as 30m
    #[arg(long, requires = "wait", value_name = "TIME")]
    timeout: Option<Interval>,
}

#[derive(clap::Args)]
pub struct ResyncArgs {
    /// A stream, model, target or sync. Where two share a name, write targets.NAME, syncs.NAME or streams.NAME
    name: String,
    #[command(flatten)]
    wait: WaitArgs,
}

#[derive(clap::Args)]
pub struct TriggerArgs {
    /// The model to run
    model: String,
    #[command(flatten)]
    wait: WaitArgs,
}

#[derive(clap::Args)]
pub struct ApproveArgs {
    /// The sync whose held rows are sent. May be left out when only one holds any
    sync: Option<String>,
    #[command(flatten)]
    wait: WaitArgs,
}

/// A command for one stage.
pub struct Request {
    pub action: Action,
    pub role: Role,
    /// Completes "The pipeline will …".
    pub deed: String,
}

pub fn resync(app: &App, args: &ResyncArgs) -> Result<Exit> {
    let settings = app.settings()?;
    let pipeline = Pipeline::existing(app, &settings)?;
    let catalog = pipeline.catalog()?;
    let read = [StreamKind::Object, StreamKind::Link, StreamKind::Listing, StreamKind::Model];
    let streams = catalog.codecs().map(|codec| codec.schema()).filter(|schema| read.contains(&schema.kind));
    let streams: Vec<_> = streams.map(|schema| schema.stream.as_str()).collect();
    let known = [("streams", streams), ("targets", settings.target_names()), ("syncs", settings.names("syncs"))];
    let typed = args.name.to_lowercase().replacen("models.", "streams.", 1);
    let all = || known.iter().flat_map(|(section, names)| names.iter().map(|name| (*section, *name)));
    let found: Vec<_> =
        all().filter(|(section, name)| typed == *name || typed == format!("{section}.{name}")).collect();
    let (section, name) = match found[..] {
        [one] => one,
        [] if settings.names("queries").contains(&typed.as_str()) => {
            return Err(Error::settings(format!("\"{typed}\" is a query, which follows its inputs by itself"))
                .hint("Resync one of its inputs, or the target that should hold it."));
        }
        [] => {
            let suggestion = did_you_mean(&typed, all().map(|(_, name)| name));
            let error = Error::settings(format!("there is no stream, target or sync \"{typed}\"{suggestion}"));
            return Err(error.hint("`spoke status` lists them."));
        }
        _ => {
            let choices = listed(found.iter().map(|(section, name)| format!("{section}.{name}")), "or");
            return Err(
                Error::settings(format!("more than one thing is called \"{typed}\"")).hint(format!("Write {choices}."))
            );
        }
    };
    require_enabled(&settings, if section == "streams" { "models" } else { section }, name)?;
    let (action, role, deed) = match section {
        "streams" => (Action::ResyncStream { stream: name.into() }, Role::Reader, format!("read {name} again")),
        "targets" => (
            Action::RefillTarget { target: name.into(), streams: Vec::new() },
            Role::Writer,
            format!("refill {name} from the log"),
        ),
        _ => (
            Action::ResendSync { sync: name.into(), keys: Vec::new() },
            Role::Writer,
            format!("send the records of {name} again"),
        ),
    };
    Request { action, role, deed }.send(&pipeline, &args.wait).map(|_| Exit::Done)
}

pub fn trigger(app: &App, TriggerArgs { model, wait }: &TriggerArgs) -> Result<Exit> {
    let settings = app.settings()?;
    let model = require(&settings, "models", "model", model)?;
    let pipeline = Pipeline::existing(app, &settings)?;
    let request =
        Request { action: Action::Trigger { model: model.clone() }, role: Role::Reader, deed: format!("run {model}") };
    match request.send(&pipeline, wait)? {
        Some(mut watch) => delivery(&mut watch, &model),
        None => Ok(Exit::Done),
    }
}

pub fn approve(app: &App, args: &ApproveArgs) -> Result<Exit> {
    let settings = app.settings()?;
    let named = args.sync.as_ref().map(|sync| require(&settings, "syncs", "sync", sync)).transpose()?;
    let pipeline = Pipeline::existing(app, &settings)?;
    let status = pipeline.status()?;
    // An approval sent in advance could release a batch that nobody has looked at.
    let holding =
        status.syncs.iter().filter(|(name, sync)| sync.held > 0 && named.as_ref().is_none_or(|named| named == *name));
    match holding.collect::<Vec<_>>()[..] {
        [] => print("No rows are held, so there is nothing to approve.").map(|_| Exit::Done),
        [(name, sync)] => {
            let deed = format!("send the {} that {name} holds", counted(sync.held, "row"));
            let request = Request { action: Action::Approve { sync: name.clone() }, role: Role::Writer, deed };
            request.send(&pipeline, &args.wait).map(|_| Exit::Done)
        }
        ref several => Err(Error::settings("more than one sync holds rows")
            .hint(format!("Name one: {}.", listed(several.iter().map(|(name, _)| name), "or")))),
    }
}

/// The name of an enabled entry, as the settings spell it.
fn require(settings: &Settings, section: &str, noun: &str, typed: &str) -> Result<String> {
    let name = typed.trim_start_matches(&format!("{section}.")).to_lowercase();
    let names = settings.names(section);
    if !names.contains(&name.as_str()) {
        let error = Error::settings(format!("there is no {noun} \"{name}\"{}", did_you_mean(&name, names)));
        return Err(error.hint(format!("Give the NAME of a [{section}.NAME] section.")));
    }
    require_enabled(settings, section, &name).map(|()| name)
}

fn require_enabled(settings: &Settings, section: &str, name: &str) -> Result<()> {
    let disabled = || Error::settings(format!("[{section}.{name}] has enabled = false")).hint("Enable it and restart.");
    settings.is_enabled(section, name)?.then_some(()).ok_or_else(disabled)
}

impl Request {
    /// After waiting, it returns the means to wait for more.
    pub fn send(self, pipeline: &Pipeline, args: &WaitArgs) -> Result<Option<Watch>> {
        let Self { action, role, deed } = self;
        let mut roster = pipeline.roster()?;
        let running = role.is_running(&pipeline.processes(&mut roster)?);
        if args.wait && !running {
            return Err(Error::failed(format!("no {} is running, so there is nothing to wait for", role.name()))
                .hint("Start `spoke run`. Or leave out --wait, then run `spoke run --once`."));
        }
        let id = send_command(&*pipeline.log, &pipeline.topics, action)?;
        if !args.wait {
            return match running {
                true => print(format!("The pipeline will {deed}. `spoke status` shows how far it is.")),
                false => print(format!("The pipeline is not running. It will {deed} on the next `spoke run`.")),
            }
            .map(|_| None);
        }
        let (mut watch, began) = (Watch::new(roster, args.timeout), Instant::now());
        watch.outcome(role, &id)?;
        print(format!("Done in {}: {deed}.", span(began.elapsed().as_millis() as i64)))?;
        Ok(Some(watch))
    }
}

/// Waits until the syncs that a model feeds, also through queries, have caught up with it.
fn delivery(watch: &mut Watch, model: &str) -> Result<Exit> {
    let before = watch.status();
    let mut fed = vec![model];
    while let Some((query, _)) = before.streams.iter().find(|(name, stream)| {
        !fed.contains(&name.as_str()) && stream.inputs.iter().any(|input| fed.contains(&input.as_str()))
    }) {
        fed.push(query);
    }
    let is_fed = |(_, sync): &(&String, &SyncStatus)| fed.contains(&sync.from.as_str());
    if !before.syncs.iter().any(|sync| is_fed(&sync)) {
        return Ok(Exit::Done);
    }
    watch.until_idle(Role::Processor, |status| Ok(status.raw_lag == 0))?;
    let after = watch.until_idle(Role::Writer, |status| {
        let failing =
            status.syncs.iter().filter(is_fed).filter_map(|(name, _)| status.problems.get(&format!("syncs.{name}")));
        match failing.into_iter().find(|error| !error.is(ErrorKind::Transient)) {
            Some(error) => Err(error.clone()),
            None => Ok(status.syncs.iter().filter(is_fed).all(|(_, sync)| sync.lag <= sync.held)),
        }
    })?;
    let mut exit = Exit::Done;
    for (name, sync) in after.syncs.iter().filter(is_fed) {
        match sync.held + sync.rejected {
            0 => print(format!("Sync {name} has caught up."))?,
            rows => {
                exit = Exit::SetAside;
                print(format!("Sync {name} has {} held or set aside. `spoke rejects` says why.", counted(rows, "row")))?
            }
        };
    }
    Ok(exit)
}
