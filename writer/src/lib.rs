//! Delivers streams to warehouses, HTTP endpoints and HubSpot.

pub mod follow;
pub mod http;
mod rejects;
mod retry;
mod settings;
pub mod sync;
pub mod table;

use std::collections::BTreeMap;
use std::path::Path;

pub use settings::TargetSettings;
use spoke_log::StageContext;
use spoke_proto::{Context, Error, Result, Schema};
pub use table::{differing_columns, read_back};

/// What the targets did in one [`run`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// Rows and messages sent to `rejects`.
    pub set_aside: u64,
}

enum Target {
    Tables(Box<table::Target>),
    Http(Box<http::Target>),
}

impl Target {
    fn new(name: &str, settings: &TargetSettings, base_dir: &Path) -> Result<Self> {
        Ok(match settings.is_http() {
            true => Self::Http(Box::new(http::Target::new(name, settings, base_dir)?)),
            false => Self::Tables(Box::new(table::Target::new(name, settings, base_dir)?)),
        })
    }
}

/// Runs each target on a thread of its own, until `ctx` stops or has drained. Blocks.
///
/// A target that gives up ends the others too, except in a `run --once`, where they finish first.
pub fn run(ctx: StageContext, targets: BTreeMap<String, TargetSettings>) -> Result<Outcome> {
    let ctx = &StageContext { stop: ctx.stop.child_token(), ..ctx };
    let rejected = || ctx.board.update(|status| status.targets.values().map(|target| target.rejected).sum::<u64>());
    let before = rejected();
    let enabled = targets.iter().filter(|(_, settings)| settings.enabled);
    let targets = enabled.map(|(name, settings)| Ok((name, Target::new(name, settings, &ctx.base_dir)?)));
    let targets = targets.collect::<Result<Vec<_>>>()?;
    std::thread::scope(|scope| {
        let mut threads = Vec::new();
        for (name, target) in &targets {
            let work = move || {
                let ends_the_others = (!ctx.once).then(|| ctx.stop.clone().drop_guard());
                match target {
                    Target::Tables(target) => table::run(ctx, target)?,
                    Target::Http(target) => target.run(ctx)?,
                }
                ends_the_others.map(tokio_util::sync::DropGuard::disarm);
                Ok(())
            };
            let thread = std::thread::Builder::new().name(format!("target-{name}")).spawn_scoped(scope, work);
            threads.push(thread.or_failed("could not start a thread").inspect_err(|_| ctx.stop.cancel())?);
        }
        let joined = threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|_| Err(Error::failed("a target's thread panicked"))));
        joined.collect::<Vec<_>>().into_iter().collect::<Result<()>>()
    })?;
    Ok(Outcome { set_aside: rejected() - before })
}

/// What `spoke check` says of a target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TargetCheck {
    /// Without credentials.
    pub address: String,
    /// The engine and its version.
    pub server: String,
    /// Those of the given streams that it takes.
    pub streams: Vec<String>,
}

/// Connects, and checks that Spoke may write and that the tables for `streams` are free or its own. Changes nothing.
/// Blocks.
pub fn check_target(
    pipeline: &str,
    name: &str,
    settings: &TargetSettings,
    base_dir: &Path,
    streams: &[Schema],
) -> Result<TargetCheck> {
    match Target::new(name, settings, base_dir)? {
        Target::Tables(target) => table::check(pipeline, &target, streams)
            .map_err(|error| error.during(format!("target \"{name}\" is not ready"))),
        Target::Http(target) => Ok(TargetCheck {
            streams: streams.iter().filter(|schema| target.takes(schema)).map(|schema| schema.stream.clone()).collect(),
            address: target.address,
            server: "HTTP, not called".to_owned(),
        }),
    }
}
