//! Runs the continuous queries.
//!
//! The engine's database follows the stage's state: it commits just after it, tagged with the state's version. If a
//! crash comes between the two, the tag does not match and everything is rebuilt from the state. A rebuilt result is
//! compared with the stream's rows, so nothing is emitted twice.

mod db;
mod events;
mod groups;
mod maintained;
mod outbox;
mod queue;
mod running;
mod start;
mod table;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use db::{Db, Done, Trouble, read_row};
pub use running::Round;
use running::Running;
use spoke_log::{State, crash_point};
use spoke_proto::status::Phase;
use spoke_proto::{Error, Result, Row, Schema, StreamKind, reject};
use start::start;
use table::Table;
pub use table::position_of;
use tokio_util::sync::CancellationToken;

use crate::erase::{erase_doomed, is_any_doomed};
use crate::sql::{self, Input, Plan, Queries, SqlError, Strategy, Trial};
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
    /// A row was erased, and not every query has caught up with that.
    is_erasing: bool,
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
            is_erasing: false,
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
            let committed = db.commit(store.clocks.version, self.is_erasing);
            self.guard(committed)?;
        }
        if self.queries.iter().all(|query| query.is_settled() || query.plan().is_none()) {
            self.is_erasing = false;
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
        self.queries[at].has_work(round) && self.has_settled_inputs(at)
    }

    fn has_settled_inputs(&self, at: usize) -> bool {
        self.queries[at].upstream.iter().all(|&input| self.queries[input].is_settled())
    }

    /// Whether it, or a query that it reads, is failing or cannot start.
    fn is_stuck(&self, at: usize) -> bool {
        let mut chain = self.queries[at].upstream.iter().chain([&at]).map(|&at| &self.queries[at]);
        chain.any(|query| query.plan().is_none() || query.work.failure.is_some())
    }

    /// An erasure does not wait for a query that is stuck, disabled or taken out of the settings.
    fn erase_from_stopped(&mut self, store: &mut Store) -> Done {
        let mut goes_on = is_any_doomed(store)?;
        while std::mem::take(&mut goes_on) {
            for name in Vec::from_iter(store.streams().map(|stream| stream.name().to_owned())) {
                let at = self.queries.iter().position(|query| query.name() == name);
                if at.is_none_or(|at| self.is_stuck(at)) && erase_doomed(store, &name, false)? {
                    store.mark_incomplete(&name)?;
                    at.zip(self.db.as_ref()).map_or(Ok(()), |(at, db)| self.queries[at].start_over(db))?;
                    goes_on = true;
                }
            }
        }
        self.absorb(store)
    }

    fn advance(&mut self, store: &mut Store, round: Round) -> Done {
        self.absorb(store)?;
        self.look_ahead(store, round)?;
        for at in 0..self.queries.len() {
            if let Some(db) = self.db.as_ref().filter(|_| self.may_advance(at, round)) {
                self.queries[at].advance(db, store)?;
            }
            // What is still doomed made no difference to the result: it left before, or shows other records by now.
            if self.queries[at].is_settled() && self.has_settled_inputs(at) {
                erase_doomed(store, self.queries[at].name(), true)?;
            }
            self.absorb(store)?;
        }
        self.erase_from_stopped(store)?;
        self.queries.iter_mut().filter_map(|query| query.queue.as_mut()).for_each(|queue| queue.keep(store));
        Ok(())
    }

    /// Copies the store's changes into the tables, one table at a time, and tells the queries that read them.
    fn absorb(&mut self, store: &mut Store) -> Done {
        let (Some(db), changes) = (&self.db, store.take_changes()) else { return Ok(()) };
        db.set_now(store.clocks.now_ms());
        self.is_erasing |= changes.iter().any(|change| change.cause.is_erasure());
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

/// Has SQLite prepare a plan's statements, so that its own limits show when the query is checked.
pub fn rehearse(plan: &Plan) -> Result<(), SqlError> {
    let prepare = || -> Done {
        let db = Db::scratch(CancellationToken::new())?;
        for (relation, read) in &table::combine([&plan.reads]) {
            db.sql.execute_batch(&table::definition(relation, read))?;
        }
        let statements = match &plan.strategy {
            Strategy::Events { changes } => vec![events::statement(plan, changes).0],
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
