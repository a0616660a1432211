//! One status for the whole pipeline, however many processes it has.

use spoke_proto::status::{Heartbeat, Phase, Status, SyncStatus};

use super::stages::Role;

/// The whole pipeline, from its processes, oldest first. Each stage is told by those that run it, or else by the last
/// one that did.
pub fn combine(processes: &[Heartbeat]) -> Status {
    let mut whole = Status::default();
    for role in Role::ALL {
        let all: Vec<_> = processes.iter().filter(|beat| role.is_run_by(beat)).collect();
        let running: Vec<_> = all.iter().copied().filter(|beat| !beat.stopped).collect();
        let tellers = if running.is_empty() { &all[all.len().saturating_sub(1)..] } else { &running };
        for Heartbeat { status, .. } in tellers {
            whole.problems.extend(status.problems.clone());
            match role {
                Role::Reader => whole.sources = status.sources.clone(),
                Role::Processor => (whole.streams, whole.raw_lag) = (status.streams.clone(), status.raw_lag),
                Role::Writer => add_writer(&mut whole, status),
            }
        }
    }
    whole
}

/// Writers share each target's partitions, and one of them has each sync.
fn add_writer(whole: &mut Status, writer: &Status) {
    for (name, part) in &writer.targets {
        let target = whole.targets.entry(name.clone()).and_modify(|target| {
            target.written += part.written;
            target.rejected += part.rejected;
            target.lag += part.lag;
            target.latency_ms = target.latency_ms.max(part.latency_ms);
            if part.phase == Phase::Failing || matches!(target.phase, Phase::Starting | Phase::Waiting) {
                target.phase = part.phase;
            }
        });
        target.or_insert_with(|| part.clone());
    }
    for (name, sync) in &writer.syncs {
        let latest = |sync: &SyncStatus| {
            (!matches!(sync.phase, Phase::Starting | Phase::Waiting), sync.runs.last().map(|run| run.finished_ms))
        };
        if whole.syncs.get(name).is_none_or(|known| latest(known) <= latest(sync)) {
            whole.syncs.insert(name.clone(), sync.clone());
        }
    }
}
