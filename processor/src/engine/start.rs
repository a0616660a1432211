//! Setting a compiled query up to run.

use std::collections::BTreeSet;

use spoke_proto::{ErrorKind, StreamKind, reject};
use xxhash_rust::xxh3::xxh3_64;

use super::db::{Db, Done};
use super::events::Trigger;
use super::maintained::{Extent, Maintained};
use super::queue::Queue;
use super::running::{Running, Work};
use crate::sql::{self, Compiled, Plan, Queries, View};
use crate::store::{Store, Stream};

/// Half a load would give totals that were never true.
fn is_ready(stream: &Stream) -> bool {
    stream.is_loaded() || matches!(stream.schema().kind, StreamKind::Rejects | StreamKind::Replies)
}

/// The streams whose rows a query reads, itself or through the queries in `earlier`.
fn lookups(compiled: &Compiled, earlier: &[Running]) -> BTreeSet<String> {
    let tables = compiled.plan.iter().flat_map(|plan| plan.reads.keys()).filter(|table| table.view != View::Changes);
    let mut streams: BTreeSet<String> = tables.map(|table| table.stream.clone()).collect();
    for query in earlier.iter().rev() {
        if streams.contains(query.name()) {
            streams.extend(query.compiled.inputs.iter().cloned());
        }
    }
    streams
}

/// Declares a query's stream and works out whether it can run. `earlier` holds the queries that it may read.
pub fn start(compiled: Compiled, settings: &Queries, earlier: &[Running], db: &Db, store: &mut Store) -> Done<Running> {
    let settings = settings[&compiled.name].clone();
    let direct = || earlier.iter().enumerate().filter(|(_, input)| compiled.inputs.contains(input.name()));
    let upstream = direct().flat_map(|(at, input)| input.upstream.iter().copied().chain([at])).collect();
    let inherited: Vec<u64> = direct().map(|(_, input)| input.fingerprint).collect();
    let fingerprint = xxh3_64(&spoke_proto::stored::to_bytes(&(&settings.sql, &settings.key, inherited)));
    let source = earlier.iter().find(|input| Some(input.name()) == compiled.events_of.as_deref());
    let tells_erasures = source.is_none_or(|source| source.compiled.plan.as_ref().is_ok_and(Plan::is_keyed_by_ids));
    let open_queue = |_| Queue::open(&compiled.name, lookups(&compiled, earlier), tells_erasures, store);
    let queue = compiled.events_of.as_ref().map(open_queue).transpose()?;
    let (mut work, mut signature, mut trigger) = (Work::unknown(Extent::Rebuild), None, None);
    if let Ok(plan) = &compiled.plan {
        if compiled.inputs.contains(reject::STREAM) {
            store.declare(reject::layout())?;
        }
        let is_ready = |relation: &sql::Relation| match earlier.iter().find(|input| input.name() == relation.stream) {
            Some(input) => input.plan().is_some(),
            None => store.stream(&relation.stream).is_some_and(is_ready),
        };
        let has_inputs = plan.reads.keys().all(is_ready);
        let edited =
            store.stream(&compiled.name).filter(|held| held.definition().layout.as_ref() != Some(&plan.layout));
        for note in edited.iter().flat_map(|held| crate::retyped_columns(held.schema(), &plan.layout)) {
            tracing::warn!(query = compiled.name, "{note}");
        }
        match store.declare(plan.layout.clone()) {
            Err(error) if matches!(error.kind, ErrorKind::Settings | ErrorKind::Failed) => work.failure = Some(error),
            Err(error) => return Err(error.into()),
            Ok(()) if !has_inputs => {}
            Ok(()) => {
                let made_for = format!(
                    "{:x}",
                    xxh3_64(format!("{fingerprint} {:?} {:?} {:?}", plan.sql, plan.layout, plan.reads).as_bytes())
                );
                let holds_stream = store
                    .stream(&compiled.name)
                    .is_some_and(|stream| stream.definition().built_by == Some(fingerprint));
                if holds_stream && (Maintained { db, plan }).is_built(&made_for)? {
                    work = Work::unknown(Extent::Touched);
                }
                (signature, trigger) = (Some(made_for), Trigger::new(plan, store));
            }
        }
    }
    Ok(Running { compiled, settings, upstream, fingerprint, signature, trigger, queue, work })
}
