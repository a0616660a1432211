//! `verify`.

mod audit;
mod judge;
mod sheet;

use std::collections::BTreeMap;

use indicatif::ProgressBar;
use spoke_hubspot::{Client, ObjectType};
use spoke_log::send_command;
use spoke_proto::command::Action;
use spoke_proto::names::did_you_mean;
use spoke_proto::settings::Interval;
use spoke_proto::status::{Phase, Status};
use spoke_proto::{Error, ErrorKind, Result, Schema, StreamKind};
use spoke_reader::listing::Selected;
use spoke_writer::sync::{self, SyncVerification, Syncs};

use self::audit::{Audit, Desk};
use self::sheet::Sheet;
use super::run::{self, Repair};
use crate::app::App;
use crate::output::{Exit, count, counted, describe, note, print, printable, table};
use crate::pipeline::Pipeline;
use crate::pipeline::overview::combine;
use crate::pipeline::spending::Spending;
use crate::pipeline::stages::Role;
use crate::pipeline::watch::Watch;
use crate::telemetry::listener::Health;

#[derive(clap::Args)]
pub struct Args {
    /// Only these streams, targets or syncs [default: all]
    names: Vec<String>,
    /// Mend what differs, then look again
    #[arg(long)]
    repair: bool,
    /// How long a running pipeline gets to catch up before a difference counts
    #[arg(long, default_value = "3m", value_name = "TIME")]
    settle: Interval,
}

struct Verification<'a> {
    desk: Desk<'a>,
    pipeline: Pipeline,
    client: Option<Client>,
    spending: Option<Spending>,
    syncs: Syncs,
    /// The stages that are running.
    running: Vec<Role>,
    audits: Vec<Audit>,
    sync_results: BTreeMap<String, SyncVerification>,
    /// What could not be compared. The rest goes on.
    failures: Vec<Error>,
}

pub fn run(app: &App, args: &Args) -> Result<Exit> {
    let settings = &app.settings()?;
    let pipeline = Pipeline::existing(app, settings)?;
    let (reader, mut targets, syncs) = (settings.reader()?, settings.targets()?, settings.syncs()?);
    targets.retain(|_, target| !target.is_http());
    let client = (reader.is_some() || !syncs.is_empty()).then(|| app.client(settings, true)).transpose()?;
    let spending = client.as_ref().map(|client| Spending::join(&pipeline.log, &pipeline.topics, client)).transpose()?;
    if let Some(client) = &client {
        spoke_reader::check_account(&*pipeline.log, &app.wait(client.account())?)?;
    }
    let processes = pipeline.processes(&mut pipeline.roster()?)?;
    let running: Vec<_> = Role::ALL.into_iter().filter(|role| role.is_running(&processes)).collect();
    let desk = Desk {
        app,
        settings,
        targets,
        hubspot: client.clone().zip(reader),
        objects: Vec::new(),
        catalog: pipeline.catalog()?,
        sheet: Sheet::new()?,
        status: combine(&processes),
        writer_runs: running.contains(&Role::Writer),
    };
    let (audits, sync_results, failures) = Default::default();
    let mut verification =
        Verification { desk, pipeline, client, spending, syncs, running, audits, sync_results, failures };
    let outcome = verification.run(args);
    verification.publish_spending().and(outcome)
}

fn not_loaded() -> Error {
    Error::failed("its load has not finished").hint("`spoke status` shows how far it is.")
}

fn unverified(what: &str, error: Error) -> Error {
    error.during(format!("could not verify {what}"))
}

impl Verification<'_> {
    fn run(&mut self, args: &Args) -> Result<Exit> {
        self.compare(&args.names)?;
        if self.differences() > 0 && self.running == Role::ALL {
            note(format!("Some rows differ. Giving the pipeline up to {} to catch up.", args.settle));
            self.settle(args.settle, true)?;
            self.look_again()?;
        }
        self.report()?;
        self.failures.iter().for_each(|error| note(format!("\n{}", describe(error))));
        let found = self.differences();
        if found > 0 && args.repair && self.repair(args.settle)? {
            self.look_again()?;
            print(match self.differences() {
                0 => format!("Repaired {}.", counted(found, "difference")),
                left => format!("{} of them remain. `spoke status` and `spoke rejects` may say why.", count(left)),
            })?;
        } else if found > 0 && !args.repair {
            if self.audits.iter().any(|audit| !audit.reread.is_empty() && audit.schema().kind != StreamKind::Object) {
                print("A change to a link or a listing has no time, so one that awaits its next sweep counts too.")?;
            }
            print("Next: spoke verify --repair")?;
        }
        Ok(if self.differences() == 0 && self.failures.is_empty() { Exit::Done } else { Exit::Failed })
    }

    fn compare(&mut self, names: &[String]) -> Result<()> {
        let mut codecs: Vec<_> = self.desk.catalog.codecs().cloned().collect();
        // Links are judged by the records at their ends.
        codecs.sort_by_key(|codec| codec.schema().kind != StreamKind::Object);
        let read = self.streams_read()?;
        let mut unloaded = self.never_loaded(&read);
        let read: Vec<_> = read.into_iter().map(|stream| stream.name).collect();
        let schemas = codecs.iter().map(|codec| codec.schema()).chain(&unloaded);
        let streams: Vec<_> = schemas.map(|schema| schema.stream.clone()).collect();
        let (targets, syncs): (Vec<_>, Vec<_>) =
            (self.desk.targets.keys().cloned().collect(), self.syncs.keys().cloned().collect());
        let names: Vec<_> = names.iter().map(|name| name.to_lowercase()).collect();
        let known = [&streams[..], &targets, &syncs].concat();
        if let Some(name) = names.iter().find(|name| !known.contains(name)) {
            let suggestion = did_you_mean(name, known.iter().map(String::as_str));
            let error = Error::settings(format!("there is no stream, table target or sync \"{name}\"{suggestion}"));
            return Err(error.hint("`spoke status` lists them."));
        }
        let names_any = |kind: &[String]| names.iter().any(|name| kind.contains(name));
        let wanted = |name: &String, kind: &[String]| names.contains(name) || !names_any(kind);
        self.desk.targets.retain(|name, _| wanted(name, &targets));
        self.syncs.retain(|name, _| names.is_empty() || names.contains(name));
        let is_asked_for = |schema: &Schema| {
            self.desk.targets.values().any(|target| target.takes(schema))
                && wanted(&schema.stream, &streams)
                && (names.is_empty() || names_any(&streams) || names_any(&targets))
        };
        codecs.retain(|codec| is_asked_for(codec.schema()));
        unloaded.retain(is_asked_for);
        self.failures.extend(unloaded.iter().map(|schema| unverified(&schema.stream, not_loaded())));
        if codecs.is_empty() && unloaded.is_empty() && self.syncs.is_empty() {
            return Err(
                Error::failed("there is nothing to verify").hint("It takes a table target or a sync that has run.")
            );
        }

        let spinner = self
            .desk
            .app
            .telemetry
            .bars
            .add(ProgressBar::new_spinner().with_finish(indicatif::ProgressFinish::AndClear));
        spinner.enable_steady_tick(std::time::Duration::from_millis(200));
        for codec in codecs {
            let stream = codec.schema().stream.clone();
            spinner.set_message(format!("Comparing {stream}"));
            let audit = match codec.entry().loaded || !read.contains(&stream) {
                true => Audit::run(&mut self.desk, codec, read.contains(&stream)),
                false => Err(not_loaded()),
            };
            match audit {
                Ok(audit) => self.audits.push(audit),
                Err(error) => self.failures.push(unverified(&stream, error)),
            }
            self.publish_spending()?;
        }
        for name in self.syncs.keys().cloned().collect::<Vec<_>>() {
            spinner.set_message(format!("Comparing sync {name}"));
            self.compare_sync(name);
        }
        Ok(())
    }

    /// The HubSpot streams that the settings select now.
    fn streams_read(&mut self) -> Result<Vec<Selected>> {
        let Some((client, reader)) = &self.desk.hubspot else { return Ok(Vec::new()) };
        let (streams, objects): (_, Vec<ObjectType>) = self.desk.app.wait(spoke_reader::selected(client, reader))?;
        self.desk.objects = objects;
        Ok(streams)
    }

    /// The streams that should be in the catalog and are not. A wildcard also chooses some that the token cannot read.
    fn never_loaded(&self, read: &[Selected]) -> Vec<Schema> {
        let is_waiting =
            |name: &str| self.desk.status.sources.get(name).is_some_and(|source| source.phase == Phase::Waiting);
        let expected = read.iter().filter(|stream| stream.explicit || is_waiting(&stream.name));
        let absent = expected.filter(|stream| self.desk.catalog.get(&stream.name).is_none());
        absent.map(|stream| Schema::object(&stream.name, [])).collect()
    }

    fn compare_sync(&mut self, name: String) {
        let Some(client) = &self.client else { return };
        match self.desk.app.wait(sync::verify(self.pipeline.log.clone(), client, &name, &self.syncs[&name])) {
            Ok(result) => drop(self.sync_results.insert(name, result)),
            Err(error) => self.failures.push(unverified(&format!("sync {name}"), error)),
        }
    }

    fn publish_spending(&mut self) -> Result<()> {
        self.spending.as_mut().map_or(Ok(()), Spending::exchange)
    }

    fn differences(&self) -> u64 {
        let in_tables = self.audits.iter().flat_map(|audit| audit.tallies.values()).map(|tally| tally.differences());
        in_tables.chain(self.sync_results.values().map(|result| result.differing)).sum()
    }

    /// Waits, for at most `limit`, until the processor and the writer have nothing left to do.
    fn settle(&mut self, limit: Interval, after_polls: bool) -> Result<()> {
        let mut watch = Watch::new(self.pipeline.roster()?, Some(limit));
        let polled = |status: &Status, stream: &str| status.sources.get(stream).and_then(|source| source.last_poll_ms);
        // An erasure or a merge has no time to judge it by, and shows within two polls.
        let behind = self.audits.iter().filter(|audit| after_polls && !audit.reread.is_empty());
        let behind: Vec<_> = behind.map(Audit::schema).filter(|schema| schema.kind == StreamKind::Object).collect();
        let mut wait = || {
            for _ in 0..2 {
                let before = watch.status();
                watch.until(Role::Reader, |roster| {
                    let now = combine(&roster.living());
                    Ok(behind
                        .iter()
                        .all(|schema| polled(&now, &schema.stream) > polled(&before, &schema.stream))
                        .then_some(()))
                })?;
            }
            watch.until_idle(Role::Processor, |status| Ok(status.raw_lag == 0))?;
            watch.until_idle(Role::Writer, |status| {
                let mut targets = status.targets.iter().filter(|(name, _)| self.desk.targets.contains_key(*name));
                let syncs_idle = status.syncs.values().all(|sync| sync.lag == 0 || sync.phase == Phase::Failing);
                Ok(syncs_idle && targets.all(|(_, target)| target.lag == 0))
            })
        };
        match wait() {
            Err(error) if !error.is(ErrorKind::Transient) => return Err(error),
            _ => self.desk.status = watch.status(),
        }
        Ok(())
    }

    fn look_again(&mut self) -> Result<()> {
        for audit in self.audits.iter_mut().filter(|audit| audit.has_drift()) {
            audit.look_again(&mut self.desk)?;
        }
        for name in self.drifted_syncs() {
            self.compare_sync(name);
        }
        Ok(())
    }

    fn drifted_syncs(&self) -> Vec<String> {
        self.sync_results.iter().filter(|(_, result)| result.differing > 0).map(|(name, _)| name.clone()).collect()
    }

    fn report(&self) -> Result<()> {
        let tallies = || {
            self.audits.iter().flat_map(|audit| audit.tallies.iter().map(move |(target, tally)| (audit, target, tally)))
        };
        let rows = tallies().map(|(audit, target, tally)| {
            let against = if audit.is_from_hubspot() { "HubSpot" } else { "the log" };
            let counts = [
                tally.rows,
                tally.drift.missing,
                tally.drift.extra + tally.repeated,
                tally.drift.changed,
                tally.in_flight,
            ];
            [audit.schema().stream.clone(), target.clone(), against.to_owned()].into_iter().chain(counts.map(count))
        });
        if !self.audits.is_empty() {
            print(format!(
                "{}\n",
                table(&["stream", "target", "against", "rows", "missing", "extra", "differ", "in flight"], rows)
            ))?;
        }
        let rows = self.sync_results.iter().map(|(name, result)| {
            [name.clone()]
                .into_iter()
                .chain([result.checked, result.differing, result.in_flight, result.set_aside].map(count))
        });
        if !self.sync_results.is_empty() {
            print(format!("{}\n", table(&["sync", "rows", "differ", "in flight", "set aside"], rows)))?;
        }
        for (audit, target, tally) in tallies() {
            for example in &tally.drift.examples {
                print(printable(&format!("{} in {target}: {example}", audit.schema().stream)))?;
            }
        }
        for (name, result) in &self.sync_results {
            for difference in result.differences.iter().take(3) {
                print(printable(&format!("sync {name}: {}: {}", difference.key, difference.what)))?;
            }
        }
        let in_flight = tallies()
            .map(|(.., tally)| tally.in_flight)
            .chain(self.sync_results.values().map(|result| result.in_flight));
        print(match (self.differences(), in_flight.sum()) {
            (0, _) if !self.failures.is_empty() => "Not everything could be compared.".to_owned(),
            (0, 0) => "No differences.".to_owned(),
            (0, moving) => format!("No differences, beyond {} in flight.", counted(moving, "change")),
            (found, _) => format!("Found {}.", counted(found, "difference")),
        })
        .map(drop)
    }

    fn mends(&self) -> Vec<(Role, Action)> {
        let (mut mends, mut refills) = (Vec::new(), BTreeMap::<String, Vec<String>>::new());
        for audit in &self.audits {
            let stream = audit.schema().stream.clone();
            for (target, _) in audit.tallies.iter().filter(|(_, tally)| tally.drift.needs_refill || tally.repeated > 0)
            {
                refills.entry(target.clone()).or_default().push(stream.clone());
            }
            mends.extend((!audit.reread.is_empty()).then(|| match audit.can_reread_by_id() {
                true => (Role::Reader, Action::Reread { stream, ids: audit.reread.iter().cloned().collect() }),
                false => (Role::Reader, Action::ResyncStream { stream }),
            }));
        }
        mends.extend(
            refills.into_iter().map(|(target, streams)| (Role::Writer, Action::RefillTarget { target, streams })),
        );
        mends.extend(self.sync_results.iter().filter_map(|(sync, result)| Some((Role::Writer, result.repair(sync)?))));
        mends
    }

    /// Has a running pipeline do it, or else does it here. False if it must wait for a stage that is down.
    fn repair(&mut self, settle: Interval) -> Result<bool> {
        let mut watch = Watch::new(self.pipeline.roster()?, None);
        let send = |(role, action)| Ok((role, send_command(&*self.pipeline.log, &self.pipeline.topics, action)?));
        let commands: Vec<_> = self.mends().into_iter().map(send).collect::<Result<_>>()?;
        if self.running.is_empty() {
            let Desk { app, settings, .. } = self.desk;
            let repair = Repair { client: self.client.clone(), syncs: self.drifted_syncs() };
            run::serve(app, settings, &Role::ALL, &repair.into(), &Health::new(app))?;
        } else if self.running == Role::ALL {
            commands.iter().try_for_each(|(role, command)| watch.outcome(*role, command))?;
            self.settle(settle, false)?;
        } else {
            return print("The repairs wait for every stage to run. `spoke status` shows which is down.")
                .map(|_| false);
        }
        Ok(true)
    }
}
