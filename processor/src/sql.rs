//! Compiles users' SQL into SQLite's.
//!
//! sqlparser parses, and everything after that is typed here: names are resolved, each operator gets an exact
//! implementation for its operands' types, and whatever is not understood is refused. SQLite only ever sees SQL that
//! this module wrote, so none of its loose habits reach a result.

mod calendar;
mod calls;
mod error;
mod expr;
mod from;
mod functions;
mod operators;
mod parse;
mod plan;
mod query;
mod scope;
mod select;
mod term;
mod trace;
mod types;

use std::collections::{BTreeMap, BTreeSet};

pub use calls::before_name;
pub use error::SqlError;
use error::fault;
pub use from::KEY;
pub use plan::{Grouping, Incremental, Mode, Plan, Strategy, Trial};
pub use scope::{Input, Inputs, Read, Relation, View};
use sqlparser::ast::Query;
use sqlparser::tokenizer::Span;
pub use term::{FoldKind, Sources, commas};
pub use trace::{trace_of, traced_rows};

use crate::QuerySettings;

/// Enough for the deepest tree that the limits let through. Only the pages that are touched take memory.
const STACK_BYTES: usize = 512 << 20;

pub type Queries = BTreeMap<String, QuerySettings>;

/// One query of the settings, compiled as far as it goes.
#[derive(Clone, Debug)]
pub struct Compiled {
    pub name: String,
    /// The streams that it names, whether or not they exist.
    pub inputs: BTreeSet<String>,
    /// The stream whose changes it reads.
    pub events_of: Option<String>,
    pub plan: Result<Plan, SqlError>,
}

/// Compiles every enabled query. Each comes after those that it reads.
pub fn compile(queries: &Queries, streams: Inputs) -> Vec<Compiled> {
    on_deep_stack(|| {
        let mut planner = Planner { queries, streams, open: Vec::new(), done: Vec::new() };
        queries.keys().for_each(|name| planner.visit(name));
        planner.done
    })
}

/// Compiles a query that is run once.
pub fn compile_trial(sql: &str, streams: &Inputs) -> Result<Trial, SqlError> {
    on_deep_stack(|| parse::parse(sql).and_then(|query| plan::trial(&query, streams)))
        .map_err(|fault| fault.locate(sql))
}

/// The streams that SQL names. Nothing, if it does not parse.
pub fn streams_named(sql: &str, is_stream: impl Fn(&str) -> bool) -> BTreeSet<String> {
    let tables = on_deep_stack(|| parse::parse(sql).map(|query| parse::tables(&query)).unwrap_or_default());
    tables.iter().map(|(name, _)| from::split_name(name, &is_stream).0.to_owned()).collect()
}

fn on_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        thread.expect("a thread can be started").join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

struct Planner<'a> {
    queries: &'a Queries,
    streams: Inputs,
    /// The queries whose inputs are being visited, outermost first.
    open: Vec<String>,
    done: Vec<Compiled>,
}

impl Planner<'_> {
    fn visit(&mut self, name: &str) {
        let Some(settings) = self.queries.get(name).filter(|settings| settings.enabled) else { return };
        if self.done.iter().any(|compiled| compiled.name == name) {
            return;
        }
        let (mut inputs, mut events_of) = (BTreeSet::new(), None);
        self.open.push(name.to_owned());
        let plan = parse::parse(&settings.sql).and_then(|query: Query| {
            let mut read = Vec::new();
            for (table, span) in parse::tables(&query) {
                let (stream, view) =
                    from::split_name(&table, |name| self.queries.contains_key(name) || self.streams.contains_key(name));
                let stream =
                    self.streams.keys().find(|known| known.eq_ignore_ascii_case(stream)).map_or(stream, |known| known);
                inputs.insert(stream.to_owned());
                events_of = events_of.take().or((view == Some(View::Changes)).then(|| stream.to_owned()));
                read.push((stream.to_owned(), span));
            }
            read.iter().try_for_each(|(stream, span)| self.need(stream, *span))?;
            plan::plan(name, &settings.sql, &query, settings.key.as_deref(), &self.streams)
        });
        self.open.pop();
        let plan = plan.map_err(|fault| fault.locate(&settings.sql));
        let plan = plan.and_then(|plan| crate::engine::rehearse(&plan).map(|()| plan));
        if let Ok(plan) = &plan {
            self.streams
                .insert(name.to_owned(), Input { schema: plan.layout.clone(), lineage: Some(plan.lineage.clone()) });
        }
        self.done.push(Compiled { name: name.to_owned(), inputs, events_of, plan });
    }

    /// Compiles an input first, if it is a query.
    fn need(&mut self, stream: &str, span: Span) -> error::Checked<()> {
        if let Some(at) = self.open.iter().position(|open| open == stream) {
            let cycle = self.open[at..].join(" reads ");
            return Err(fault(span, format!("the queries form a cycle: {cycle} reads {stream}"))
                .hint("A query cannot read its own result. For a hierarchy, use WITH RECURSIVE."));
        }
        self.visit(stream);
        match self.done.iter().find(|compiled| compiled.name == stream).map(|compiled| &compiled.plan) {
            Some(Err(cause)) => {
                let mut error =
                    fault(span, format!("query \"{stream}\" has an error: {cause}")).hint("Mend that query first.");
                error.unknown_stream = cause.unknown_stream;
                Err(error)
            }
            _ => Ok(()),
        }
    }
}
