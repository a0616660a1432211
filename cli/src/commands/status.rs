//! `status`.

use std::collections::BTreeSet;

use serde_json::json;
use spoke_proto::status::{BudgetStatus, Heartbeat, Phase, Status};
use spoke_proto::time::now_ms;
use spoke_proto::{Result, reject};

use crate::app::App;
use crate::output::{Exit, count, counted, describe, listed, print, span, table, word};
use crate::pipeline::overview::combine;
use crate::pipeline::stages::Role;
use crate::pipeline::{Pipeline, spending};

const RUNS_SHOWN: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(app: &App, args: &Args) -> Result<Exit> {
    let settings = app.settings()?;
    let pipeline = Pipeline::look(app, &settings)?;
    let processes = pipeline.processes(&mut pipeline.roster()?)?;
    let status = Status { budget: spending::total(&*pipeline.log, &pipeline.topics)?, ..combine(&processes) };
    if args.json {
        let brief = |beat: &Heartbeat| {
            let Heartbeat { instance, stages, started_ms, at_ms, stopped, .. } = beat;
            json!({ "instance": instance, "stages": stages, "running": !stopped, "started_ms": started_ms, "at_ms": at_ms })
        };
        let mut report = json!(status);
        report["name"] = json!(settings.name);
        report["running"] = json!(processes.iter().any(|beat| !beat.stopped));
        report["processes"] = processes.iter().map(brief).collect();
        print(format!("{report:#}"))?;
    } else {
        print(report(&settings.name, &processes, &status, now_ms()))?;
    }
    Ok(Exit::Done)
}

fn report(name: &str, processes: &[Heartbeat], status: &Status, now: i64) -> String {
    if processes.is_empty() {
        return format!("The pipeline \"{name}\" has not run yet. Start it with `spoke run`.");
    }
    let ago = |ms: i64| format!("{} ago", span(now - ms));
    let (running, missing): (Vec<Role>, Vec<Role>) = Role::ALL.into_iter().partition(|role| role.is_running(processes));
    let last_seen = processes.iter().map(|beat| beat.at_ms).max().unwrap_or(now);
    let mut parts = vec![match (running.is_empty(), missing.is_empty()) {
        (true, _) => format!("The pipeline \"{name}\" stopped {}. `spoke run` goes on from there.", ago(last_seen)),
        (_, true) => format!("The pipeline \"{name}\" is running."),
        _ => format!(
            "The pipeline \"{name}\" is running without a {}.",
            listed(missing.iter().map(|role| role.name()), "or")
        ),
    }];
    let phase = |phase: Phase, role: Role| if running.contains(&role) { word(phase) } else { "stopped".to_owned() };
    let mut section =
        |header: &[&str], rows: Vec<Vec<String>>| parts.extend((!rows.is_empty()).then(|| table(header, rows)));

    let live = processes.iter().filter(|beat| !beat.stopped);
    section(
        &["process", "stages", "started"],
        live.map(|beat| vec![beat.instance.clone(), beat.stages.join(", "), ago(beat.started_ms)]).collect(),
    );

    let streams: BTreeSet<&String> = status.sources.keys().chain(status.streams.keys()).collect();
    let streams = streams.into_iter().map(|name| {
        let (source, stream) = (status.sources.get(name), status.streams.get(name).cloned().unwrap_or_default());
        let mut phase = source.map_or(phase(stream.phase, Role::Processor), |source| phase(source.phase, Role::Reader));
        if let Some(source) = source.filter(|source| source.phase == Phase::Loading)
            && let Some(percent) = (source.loaded * 100).checked_div(source.expected.unwrap_or(0))
        {
            phase += &format!(" {}%", percent.min(99));
        }
        let polled = source.and_then(|source| source.last_poll_ms).map(ago).unwrap_or_default();
        vec![name.clone(), phase, count(stream.rows), count(stream.events.values().sum()), polled]
    });
    section(&["stream", "phase", "rows", "events", "last read"], streams.collect());

    let targets = status.targets.iter().map(|(name, target)| {
        let (phase, delay) = (phase(target.phase, Role::Writer), target.latency_ms.map(span).unwrap_or_default());
        vec![name.clone(), target.kind.clone(), phase, count(target.written), count(target.lag), delay]
    });
    section(&["target", "kind", "phase", "written", "behind", "delay"], targets.collect());

    let syncs = status.syncs.iter().map(|(name, sync)| {
        let counts = [sync.lag, sync.held, sync.rejected].map(count);
        [name.clone(), sync.from.clone(), phase(sync.phase, Role::Writer)].into_iter().chain(counts).collect()
    });
    section(&["sync", "from", "phase", "behind", "held", "set aside"], syncs.collect());

    let recent = status
        .syncs
        .iter()
        .flat_map(|(name, sync)| sync.runs.iter().rev().take(RUNS_SHOWN).map(move |run| (name, run)));
    let recent = recent.map(|(name, run)| {
        let counts = [run.created, run.updated, run.removed, run.unchanged, run.set_aside, run.calls].map(count);
        [name.clone(), ago(run.finished_ms)].into_iter().chain(counts).collect()
    });
    section(
        &["run of", "finished", "created", "updated", "removed", "unchanged", "set aside", "calls"],
        recent.collect(),
    );

    parts.extend(Some(remarks(status, now).join("\n")).filter(|text| !text.is_empty()));
    parts.extend(status.problems.iter().map(|(subject, error)| format!("Problem with {subject}\n{}", describe(error))));
    parts.join("\n\n")
}

fn remarks(status: &Status, now: i64) -> Vec<String> {
    let set_aside = status.streams.get(reject::STREAM).map_or(0, |rejects| rejects.rows);
    let held = status.syncs.iter().filter(|(_, sync)| sync.held > 0);
    let general = [
        status.budget.as_ref().map(|budget| spent(budget, now)),
        (status.raw_lag > 0).then(|| format!("The processor is {} behind.", counted(status.raw_lag, "message"))),
        (set_aside > 0).then(|| format!("{} set aside. `spoke rejects` says why.", counted(set_aside, "row"))),
    ];
    let held = held.map(|(name, sync)| format!("{} held until `spoke approve {name}`.", counted(sync.held, "row")));
    general.into_iter().flatten().chain(held).collect()
}

fn spent(budget: &BudgetStatus, now: i64) -> String {
    let purposes: Vec<_> = budget.spent.iter().map(|(purpose, calls)| format!("{purpose} {}", count(*calls))).collect();
    let calls =
        format!("{} of {} ({})", count(budget.spent.values().sum()), count(budget.allowed), purposes.join(", "));
    match budget.resets_ms - now {
        left @ 1.. => format!("API calls today: {calls}. The day ends in {}.", span(left)),
        _ => format!("API calls on {}: {calls}.", budget.day),
    }
}

#[cfg(test)]
mod tests {
    use spoke_proto::Error;

    use super::*;

    fn process(stage: &str, stopped: bool, fill: impl FnOnce(&mut Status)) -> Heartbeat {
        let mut beat =
            Heartbeat { instance: stage.into(), stages: vec![stage.into()], stopped, ..Heartbeat::default() };
        fill(&mut beat.status);
        beat
    }

    #[test]
    fn running_writers_add_up_and_a_dead_one_is_left_out() {
        let writer = |stopped, written| process("writer", stopped, |status| status.target("local").written = written);
        let mut dead = writer(true, 1000);
        dead.status.problems.insert("targets.local".into(), Error::transient("down"));
        let whole = combine(&[dead, writer(false, 3), writer(false, 4)]);
        assert_eq!((whole.targets["local"].written, whole.problems.len()), (7, 0));
    }

    #[test]
    fn the_report_names_missing_stages_and_the_next_step() {
        let processes = [
            process("reader", false, |status| {
                let deals = status.source("deals");
                (deals.phase, deals.loaded, deals.expected, deals.last_poll_ms) =
                    (Phase::Loading, 500, Some(2000), Some(55_000));
            }),
            process("writer", true, |status| status.sync("health").held = 12),
        ];
        insta::assert_snapshot!(report("hubspot", &processes, &combine(&processes), 60_000), @r#"
        The pipeline "hubspot" is running without a processor or writer.

        process  stages  started
        reader   reader  60s ago

        stream  phase        rows  events  last read
        deals   loading 25%     0       0  5s ago

        sync    from  phase    behind  held  set aside
        health        stopped       0    12          0

        12 rows held until `spoke approve health`.
        "#);
    }
}
