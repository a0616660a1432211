//! Runs the continuous queries.
//!
//! The engine's database follows the stage's state: it commits just after it, tagged with the state's version. If a
//! crash comes between the two, the tag does not match and everything is rebuilt from the state. A rebuilt result is
//! compared with the stream's rows, so nothing is emitted twice.

mod db;
mod events;
mod groups;
mod maintained;
mod queue;
mod running;
mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use db::{Db, Done, Trouble, read_row};
use events::Trigger;
use maintained::{Extent, Maintained};
use queue::Queue;
pub use running::Round;
use running::{Running, Work};
use spoke_log::{State, crash_point};
use spoke_proto::status::Phase;
use spoke_proto::{Error, ErrorKind, Result, Row, Schema, StreamKind, reject};
use table::Table;
pub use table::position_of;
use tokio_util::sync::CancellationToken;
use xxhash_rust::xxh3::xxh3_64;

use crate::sql::{self, Compiled, Input, Plan, Queries, SqlError, Strategy, Trial, View};
use crate::store::{Change, Store, Stream, keys};

/// On a first run the reader declares its streams a moment after the processor starts.
const STREAMS_APPEAR_WITHIN: Duration = Duration::from_secs(60);

pub struct Engine {
    opened: Instant,
    settings: Queries,
    /// `None` when there are no queries.
    db: Option<Db>,
    /// Each after those that it reads.
    queries: Vec<Running>,
    tables: Vec<Table>,
    /// The [`Store::shape`] that the queries were compiled for.
    shape: Option<u64>,
    /// The keys of erased rows, until every query has caught up with them.
    erased: BTreeSet<String>,
}

impl Engine {
    pub fn open(store: &mut Store, settings: &Queries) -> Result<Self> {
        let ctx = store.ctx.clone();
        let mut settings = settings.clone();
        settings.retain(|_, query| query.enabled);
        let db = match (settings.is_empty(), ctx.dry_run) {
            (true, true) => Ok(None),
            (true, false) => Db::remove(&ctx.cache_dir).map(|()| None),
            (false, true) => Db::scratch(ctx.stop.clone()).map(Some),
            (false, false) => Db::open(&ctx.cache_dir, store.clocks.version, &ctx.stop).map(Some),
        };
        let queues: Vec<_> = settings.keys().map(|name| keys::queue(name)).collect();
        queue::delete_queued(store, keys::QUEUED_EVENTS, |key, _| !queues.iter().any(|queue| key.starts_with(queue)))?;
        let db = db.map_err(Trouble::into_error)?;
        Ok(Self {
            opened: Instant::now(),
            settings,
            db,
            queries: Vec::new(),
            tables: Vec::new(),
            shape: None,
            erased: BTreeSet::new(),
        })
    }

    /// Compiles the queries again if the streams have changed shape, and looks at the clock. Called between commits.
    pub fn prepare(&mut self, store: &mut Store, refresh_now: bool, round: Round) -> Result<()> {
        if self.db.is_some() && self.shape != Some(store.shape) {
            let planned = self.plan(store);
            self.guard(planned)?;
            self.shape = Some(store.shape);
            self.commit(store, Round::Replicating)?;
        }
        // A clock that went on ticking would keep the stage from ever finishing.
        if refresh_now || round != Round::Finishing {
            let now_ms = store.clocks.now_ms();
            self.queries.iter_mut().for_each(|query| query.tick(now_ms, refresh_now));
        }
        self.look_ahead(store, round)?;
        self.report(store, round);
        Ok(())
    }

    fn look_ahead(&mut self, store: &Store, round: Round) -> Result<()> {
        self.queries.iter_mut().try_for_each(|Running { queue, settings, .. }| {
            // The reader has ended its run, so what it has not brought is not coming.
            let patience = if round == Round::Finishing { Duration::ZERO } else { settings.lookup_wait.0 };
            queue.iter_mut().try_for_each(|queue| queue.look_ahead(store, patience))
        })
    }

    pub fn has_work(&self, round: Round) -> bool {
        (0..self.queries.len()).any(|at| self.may_advance(at, round))
    }

    /// Brings the queries up to the store's changes, as far as the round allows, and commits all of it together.
    pub fn commit(&mut self, store: &mut Store, round: Round) -> Result<()> {
        let advanced = self.advance(store, round);
        self.guard(advanced)?;
        store.commit()?;
        if let Some(db) = &self.db {
            crash_point("processor.before_cache_commit");
            let committed = db.commit(store.clocks.version, !self.erased.is_empty());
            self.guard(committed)?;
        }
        if self.queries.iter().all(|query| query.is_settled() || query.plan().is_none()) {
            self.erased.clear();
        }
        self.report(store, round);
        Ok(())
    }

    /// The first query that is failing, or that waits for a stream that does not exist.
    pub fn failure(&self) -> Option<Error> {
        self.queries.iter().find_map(|query| query.work.failure.clone().or_else(|| compile_error(query)))
    }

    fn guard(&self, outcome: Done) -> Result<()> {
        outcome.map_err(|trouble| {
            let error = trouble.into_error();
            self.db.iter().filter(|_| error != crate::run::stopping()).for_each(Db::discard);
            error
        })
    }

    /// A query waits for those that it reads, so that it never joins a new result to an old one.
    fn may_advance(&self, at: usize, round: Round) -> bool {
        let query = &self.queries[at];
        query.has_work(round) && query.upstream.iter().all(|&input| self.queries[input].is_settled())
    }

    fn advance(&mut self, store: &mut Store, round: Round) -> Done {
        self.absorb(store)?;
        self.look_ahead(store, round)?;
        for at in 0..self.queries.len() {
            if let Some(db) = self.db.as_ref().filter(|_| self.may_advance(at, round)) {
                self.queries[at].advance(db, store, &self.erased)?;
                self.absorb(store)?;
            }
        }
        self.queries.iter_mut().filter_map(|query| query.queue.as_mut()).for_each(|queue| queue.keep(store));
        Ok(())
    }

    /// Copies the store's changes into the tables, one table at a time, and tells the queries that read them.
    fn absorb(&mut self, store: &mut Store) -> Done {
        let (Some(db), changes) = (&self.db, store.take_changes()) else { return Ok(()) };
        db.set_now(store.clocks.now_ms());
        self.erased.extend(changes.iter().filter(|change| change.cause.is_erasure()).map(|change| change.key.clone()));
        for table in &self.tables {
            let touching: Vec<&Change> = changes.iter().filter(|change| table.is_touched_by(change)).collect();
            if touching.is_empty() {
                continue;
            }
            let is_live = touching.iter().any(|change| !change.cause.history);
            let mut probe =
                || self.queries.iter_mut().try_for_each(|query| query.probe(db, &table.relation, is_live, store));
            touching
                .iter()
                .try_for_each(|change| db.run("insert or ignore into changed values (?)", [&change.key]).map(drop))?;
            probe()?;
            touching.iter().try_for_each(|change| table.apply(db, change))?;
            probe()?;
            db.run("delete from changed", [])?;
        }
        for Running { compiled, queue, .. } in &mut self.queries {
            let Some((queue, stream)) = queue.as_mut().zip(compiled.events_of.as_ref()) else { continue };
            changes
                .iter()
                .filter(|change| change.stream == *stream)
                .try_for_each(|change| queue.offer(change, store))?;
        }
        Ok(())
    }

    fn plan(&mut self, store: &mut Store) -> Done {
        let Some(db) = &self.db else { return Ok(()) };
        let sources = store.streams().map(Stream::schema).filter(|schema| schema.kind != StreamKind::Query);
        let compiled = sql::compile(&self.settings, inputs_of(sources.cloned()));
        let mut earlier: BTreeMap<String, Running> =
            self.queries.drain(..).map(|query| (query.name().to_owned(), query)).collect();
        for compiled in compiled {
            let mut query = start(compiled, &self.settings, &self.queries, db, store)?;
            if let Some(same) =
                earlier.remove(query.name()).filter(|old| old.signature.is_some() && old.signature == query.signature)
            {
                query.work = same.work;
            }
            self.queries.push(query);
        }
        store.watch(self.queries.iter().flat_map(|query| query.compiled.inputs.iter().cloned()).collect());

        let reads = table::combine(self.queries.iter().filter_map(Running::plan).map(|plan| &plan.reads));
        let table = |(relation, read): (&sql::Relation, _)| {
            Some(Table::new(relation, read, store.stream(&relation.stream)?.schema()))
        };
        self.tables = reads.iter().filter_map(table).collect();
        let mut wanted: BTreeMap<String, &str> =
            self.tables.iter().map(|table| (table.relation.table(), table.definition.as_str())).collect();
        for query in &self.queries {
            wanted.extend(
                query.signature.iter().flat_map(|signature| {
                    maintained::table_names(query.name()).map(|table| (table, signature.as_str()))
                }),
            );
        }
        db.retain_tables(|table, note| note.is_some() && wanted.get(table).copied() == note)?;
        self.tables.iter().try_for_each(|table| table.fill(db, &store.pending))
    }

    fn report(&self, store: &Store, round: Round) {
        let may_yet_come = round != Round::Finishing && self.opened.elapsed() < STREAMS_APPEAR_WITHIN;
        for query in &self.queries {
            let is_early = query.compiled.plan.as_ref().is_err_and(|error| error.unknown_stream) && may_yet_come;
            let problem = query.work.failure.clone().or_else(|| compile_error(query).filter(|_| !is_early));
            let is_held = query.upstream.iter().any(|&input| self.queries[input].work.failure.is_some());
            let subject = format!("queries.{}", query.name());
            match &problem {
                Some(error) => store.ctx.board.problem(&subject, error),
                None => store.ctx.board.healed(&subject),
            }
            store.ctx.board.update(|board| {
                let status = board.stream(query.name());
                status.inputs = query.compiled.inputs.iter().cloned().collect();
                status.phase = match problem {
                    Some(_) => Phase::Failing,
                    None if is_held => Phase::Waiting,
                    None => query.phase(store),
                };
            });
        }
    }
}

fn compile_error(query: &Running) -> Option<Error> {
    let error = query.compiled.plan.as_ref().err()?.clone().into_error(&query.settings.sql);
    Some(error.during(format!("query \"{}\" cannot run", query.name())))
}

/// Streams as queries see them. `rejects` is always there to be read, even before its first row.
pub fn inputs_of(schemas: impl IntoIterator<Item = Schema>) -> sql::Inputs {
    let input = |schema: Schema| (schema.stream.clone(), Input { schema, lineage: None });
    [reject::layout()].into_iter().chain(schemas).map(input).collect()
}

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
fn start(compiled: Compiled, settings: &Queries, earlier: &[Running], db: &Db, store: &mut Store) -> Done<Running> {
    let settings = settings[&compiled.name].clone();
    let direct = || earlier.iter().enumerate().filter(|(_, input)| compiled.inputs.contains(input.name()));
    let upstream = direct().flat_map(|(at, input)| input.upstream.iter().copied().chain([at])).collect();
    let inherited: Vec<u64> = direct().map(|(_, input)| input.fingerprint).collect();
    let fingerprint = xxh3_64(&spoke_proto::stored::to_bytes(&(&settings.sql, &settings.key, inherited)));
    let open_queue = |_| Queue::open(&compiled.name, lookups(&compiled, earlier), store);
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
                let source = earlier.iter().find(|input| Some(input.name()) == compiled.events_of.as_deref());
                (signature, trigger) = (Some(made_for), Trigger::new(plan, source.and_then(Running::plan), store));
            }
        }
    }
    Ok(Running { compiled, settings, upstream, fingerprint, signature, trigger, queue, work })
}

/// Has SQLite prepare a plan's statements, so that its own limits show when the query is checked.
pub fn rehearse(plan: &Plan) -> Result<(), SqlError> {
    let prepare = || -> Done {
        let db = Db::scratch(CancellationToken::new())?;
        for (relation, read) in &table::combine([&plan.reads]) {
            db.sql.execute_batch(&table::definition(relation, read))?;
        }
        let statements = match &plan.strategy {
            Strategy::Events { changes, .. } => vec![events::statement(plan, changes).0],
            Strategy::Recompute(_) => vec![plan.sql.clone()],
            Strategy::Incremental(incremental) => {
                let output = incremental.grouping.iter().map(|grouping| grouping.output.clone());
                output.chain([format!("{} changed", incremental.rows)]).collect()
            }
        };
        statements.iter().try_for_each(|sql| Ok(db.sql.prepare(sql).map(drop)?))
    };
    prepare().map_err(|trouble| SqlError {
        message: format!("SQLite cannot run this: {}", trouble.into_error().detail.unwrap_or_default()),
        hint: Some("Name fewer columns, or split it into queries that read each other.".to_owned()),
        span: None,
        unknown_stream: false,
    })
}

/// Runs SQL once on a copy of the rows that it reads. The state is let go before the SQL starts.
pub fn try_once(
    trial: &Trial,
    state: Box<dyn State>,
    schemas: &BTreeMap<String, Schema>,
    now_ms: i64,
    visit: &mut dyn FnMut(&Row) -> Result<()>,
) -> Result<()> {
    let run = || -> Done {
        let db = Db::scratch(CancellationToken::new())?;
        for (relation, read) in &table::combine([&trial.reads]) {
            let schema = schemas.get(&relation.stream).cloned().unwrap_or_else(reject::layout);
            Table::new(relation, read, &schema).fill(&db, &*state)?;
        }
        drop(state);
        db.set_now(now_ms);
        db.select(&trial.sql, &[], |row| Ok(visit(&read_row(row, 0, &trial.columns, 0)?)?))
    };
    run().map_err(|trouble| match trouble {
        Trouble::Query(cause) => Error::failed("the query failed").detail(cause),
        other => other.into_error(),
    })
}
