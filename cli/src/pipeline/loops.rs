//! Refuses syncs whose writes would come back through HubSpot as their own input.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use spoke_log::{Catalog, StageContext};
use spoke_processor::QuerySettings;
use spoke_proto::{ErrorKind, Result, Schema, StreamKind};
use spoke_writer::sync::{self, Dependency, Syncs};

const GLANCE: Duration = Duration::from_millis(200);

/// Judges the syncs whose sources can be made from `streams`, and says whether that was all of them.
pub fn refuse(syncs: &Syncs, queries: &BTreeMap<String, QuerySettings>, streams: &[Schema]) -> Result<bool> {
    let inputs: Vec<_> = streams.iter().filter(|schema| schema.kind != StreamKind::Query).cloned().collect();
    let reports = spoke_processor::check(queries, &inputs);
    let depends_on = |stream: &str| -> Option<BTreeSet<Dependency>> {
        match reports.get(stream) {
            Some(report) => Some(report.as_ref().ok()?.lineage.values().flatten().cloned().collect()),
            None => {
                // A sync straight from an object reads the columns that it maps.
                inputs.iter().find(|schema| schema.stream == stream)?;
                let fields = syncs.values().filter(|sync| sync.from == stream).flat_map(|sync| sync.fields.values());
                Some(fields.filter_map(|field| Some((stream.to_owned(), field.column()?.to_owned()))).collect())
            }
        }
    };
    sync::find_loops(syncs, &|stream| depends_on(stream).unwrap_or_default())?;
    Ok(syncs.values().all(|sync| depends_on(&sync.from).is_some()))
}

/// On a first run, what a query reads is known only once its inputs' columns have arrived. This waits for them.
pub fn watch(ctx: &StageContext, syncs: &Syncs, queries: &BTreeMap<String, QuerySettings>) -> Result<()> {
    let mut catalog = Catalog::load(ctx.log.clone(), &ctx.topics)?;
    let mut changed = true;
    loop {
        let last = ctx.stop.is_cancelled() || ctx.drain.is_cancelled();
        changed |=
            catalog.refresh().or_else(|error| if error.is(ErrorKind::Transient) { Ok(false) } else { Err(error) })?;
        let streams = || catalog.codecs().map(|codec| codec.schema().clone()).collect::<Vec<_>>();
        if std::mem::take(&mut changed) && refuse(syncs, queries, &streams())? || last {
            return Ok(());
        }
        std::thread::sleep(GLANCE);
    }
}
