//! A checked query: its output, and the statements that keep it current.

use std::collections::BTreeMap;
use std::fmt;

use spoke_proto::names::did_you_mean;
use spoke_proto::schema::{SOURCE_ID, SOURCE_STREAM};
use spoke_proto::{Column, ColumnType, Schema, StreamKind};
use sqlparser::ast::{Query, Spanned};
use sqlparser::tokenizer::Span;

use super::error::{Checked, fault};
use super::from::{Joined, KEY};
use super::query::{Block, Item};
use super::scope::{Compiler, Inputs, Lineage, Read, Relation, View};
use super::term::{Fold, FoldKind, Node, Term, commas};
use super::{SqlError, parse};

/// The key of an event query.
pub const EVENT_ID: &str = "_event_id";

/// Which way a query runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Only the rows that a change touches are computed again.
    Incremental,
    /// The whole result is computed again and compared, for this reason.
    Recompute(&'static str),
    /// Once for each event.
    Events,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Incremental => f.write_str("incremental"),
            Self::Recompute(because) => write!(f, "recomputed, because {because}"),
            Self::Events => f.write_str("per event"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub layout: Schema,
    /// The whole result. It gives the user's columns in order, and then any trace.
    pub sql: String,
    pub strategy: Strategy,
    pub reads: BTreeMap<Relation, Read>,
    pub lineage: Lineage,
    /// What to report when two rows have one key.
    pub key_error: SqlError,
}

#[derive(Clone, Debug)]
pub enum Strategy {
    Incremental(Incremental),
    Recompute(&'static str),
    Events { changes: Relation },
}

/// Every row of the FROM clause belongs to one row of its first table: its root.
#[derive(Clone, Debug)]
pub struct Incremental {
    pub root: Relation,
    /// For each table, a SELECT of the roots that are joined to the keys in `changed`.
    pub probes: Vec<(Relation, String)>,
    /// The root's key, then what each row contributes. It ends in the expression that the wanted roots follow.
    pub rows: String,
    pub grouping: Option<Grouping>,
}

/// A row contributes its group's values, then an argument for each fold.
#[derive(Clone, Debug)]
pub struct Grouping {
    pub keys: usize,
    /// Each with whether it is DISTINCT.
    pub folds: Vec<(FoldKind, bool)>,
    /// The output row, if HAVING lets it through, from the group's values and its folds as parameters.
    pub output: String,
    /// The root's object, if a group's values hold its text. An emptied group then names those that left it last.
    pub shows_text_of: Option<String>,
}

impl Plan {
    pub fn mode(&self) -> Mode {
        match self.strategy {
            Strategy::Incremental(_) => Mode::Incremental,
            Strategy::Recompute(because) => Mode::Recompute(because),
            Strategy::Events { .. } => Mode::Events,
        }
    }

    /// Whether its key is made of nothing but the ids of records.
    pub fn is_keyed_by_ids(&self) -> bool {
        let is_id = |(_, column): &(String, String)| matches!(column.as_str(), "_id" | "from_id" | "to_id");
        let sources = |at: &usize| self.lineage.columns.get(&self.layout.columns[*at].name);
        self.layout.key.iter().all(|at| sources(at).is_some_and(|sources| sources.iter().all(is_id)))
    }

    pub fn reads_clock(&self) -> bool {
        self.sql.contains("spoke_now()")
    }
}

/// A query that is run once, for `spoke query`.
pub struct Trial {
    pub columns: Vec<Column>,
    pub sql: String,
    pub reads: BTreeMap<Relation, Read>,
}

pub fn trial(query: &Query, inputs: &Inputs) -> Checked<Trial> {
    let mut compiler = Compiler::new(inputs);
    let block = compiler.query(query)?;
    if let Some(changes) = compiler.reads.keys().find(|relation| relation.view == View::Changes) {
        return Err(fault(span_of(query, changes), "changes cannot be tried on the current rows")
            .hint(format!("Put the SQL under [queries.NAME], or watch them with `spoke tail {}`.", changes.stream)));
    }
    let column = |(at, item): (usize, &Item)| {
        Ok(Column::new(item.name.clone().unwrap_or_else(|| format!("column{}", at + 1)), output_type(&item.term)?))
    };
    let columns = block.items.iter().enumerate().map(column).collect::<Checked<_>>()?;
    Ok(Trial { columns, sql: block.sql(), reads: compiler.reads })
}

pub fn plan(name: &str, text: &str, query: &Query, key: Option<&[String]>, inputs: &Inputs) -> Checked<Plan> {
    let mut compiler = Compiler::new(inputs);
    let mut block = compiler.query(query)?;
    let Compiler { reads, row_sources, recompute, .. } = compiler;
    if block.limit.is_empty() {
        block.order.clear();
    }
    let changes: Vec<&Relation> = reads.keys().filter(|relation| relation.view == View::Changes).collect();
    let reserved = ["_version", "_unparsed", EVENT_ID, SOURCE_STREAM, SOURCE_ID];
    let columns = output_columns(&block, &reserved[..if changes.is_empty() { 2 } else { reserved.len() }])?;
    let column_sources =
        columns.iter().zip(&block.items).map(|(column, item)| (column.name.clone(), item.term.sources()));
    let mut lineage = Lineage { columns: column_sources.collect(), rows: row_sources };
    let whole = Span::union_iter(block.items.iter().map(|item| item.term.span));

    let (layout, strategy, key_span) = match changes.as_slice() {
        [] => {
            let key = key_of(&block, &columns, key, whole)?;
            let span = key.first().map_or(whole, |&at| block.items[at].term.span);
            let strategy = match recompute {
                Some(because) => Strategy::Recompute(because),
                None => incremental(&block, inputs)
                    .map_or(Strategy::Recompute("it has DISTINCT over groups"), Strategy::Incremental),
            };
            (Schema::new(name, StreamKind::Query, columns, &key), strategy, span)
        }
        [changes] => {
            if key.is_some() {
                return Err(fault(span_of(query, changes), "an event query has its own key")
                    .hint(format!("Take `key` out. Each row gets a stable {EVENT_ID}.")));
            }
            if !looks_at_the_change(&block.sql()) {
                lineage.rows.insert((changes.stream.clone(), "_version".to_owned()));
            }
            refuse_totals(&block, whole)?;
            let own = |name| Column::new(name, ColumnType::Text);
            let columns = columns.into_iter().chain([EVENT_ID, SOURCE_STREAM, SOURCE_ID].map(own)).collect::<Vec<_>>();
            let key = [columns.len() - 3];
            let layout = Schema::new(name, StreamKind::Query, columns, &key).append_only();
            (layout, Strategy::Events { changes: (*changes).clone() }, whole)
        }
        [_, second, ..] => {
            return Err(fault(span_of(query, second), "a query can read the changes of only one stream")
                .hint("Write an event query for each, and a third query that unites them."));
        }
    };
    let names = commas(layout.key.iter().map(|&at| layout.columns[at].name.clone()));
    let key_error = fault(key_span, format!("the key ({names}) is not unique: two rows of the result share it"))
        .hint("Add columns to `key`, or make one row of them with GROUP BY. A join through links can repeat a row.")
        .locate(text);
    Ok(Plan { layout, sql: block.traced_sql(), strategy, reads, lineage, key_error })
}

/// Whether an event query uses `before`, `changed`, `_op` or `_reason`. If not, any write to a row sets it off.
fn looks_at_the_change(sql: &str) -> bool {
    [".before_", ".op)", ".reason)"].iter().any(|stored| sql.contains(stored))
}

fn span_of(query: &Query, relation: &Relation) -> Span {
    let name = format!("{}_changes", relation.stream.to_lowercase());
    parse::tables(query).into_iter().find(|(table, _)| *table == name).map_or_else(|| query.span(), |(_, span)| span)
}

fn output_type(term: &Term) -> Checked<ColumnType> {
    let ty = if term.ty == crate::runtime::Ty::Null { Some(ColumnType::Text) } else { term.ty.column_type() };
    ty.ok_or_else(|| {
        fault(term.span, "a length of time cannot be a column")
            .hint("Give it a unit: date_diff('day', a, b), or (b - a) / interval '1 day'.")
    })
}

fn output_columns(block: &Block, reserved: &[&str]) -> Checked<Vec<Column>> {
    let mut columns: Vec<Column> = Vec::new();
    for Item { name, term } in &block.items {
        let problem = match name.as_deref() {
            None | Some("") => "this column has no name".to_owned(),
            Some(name) if reserved.iter().any(|own| own.eq_ignore_ascii_case(name)) => {
                format!("Spoke gives the result its own \"{name}\"")
            }
            Some(name) if columns.iter().any(|column| column.name.eq_ignore_ascii_case(name)) => {
                format!("two columns are called \"{name}\"")
            }
            Some(name) => {
                columns.push(Column::new(name, output_type(term)?));
                continue;
            }
        };
        return Err(fault(term.span, problem).hint("Name it with AS."));
    }
    Ok(columns)
}

fn key_of(block: &Block, columns: &[Column], named: Option<&[String]>, span: Span) -> Checked<Vec<usize>> {
    let Some(names) = named else {
        return block.key.clone().ok_or_else(|| {
            fault(span, "nothing says which columns identify a row")
                .hint("Add key = [\"…\"] to the query's settings, or select `_id`, or every column of the GROUP BY.")
        });
    };
    let position = |name: &String| {
        columns.iter().position(|column| column.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
            let suggestion = did_you_mean(name, columns.iter().map(|column| column.name.as_str()));
            fault(span, format!("the key names \"{name}\", which the query does not select{suggestion}"))
        })
    };
    names.iter().map(position).collect()
}

/// They would only ever cover one event.
fn refuse_totals(block: &Block, span: Span) -> Checked<()> {
    let is_window = |node: &Node| matches!(node, Node::Window(_));
    if block.groups.is_some() || block.items.iter().any(|item| item.term.find(&is_window).is_some()) {
        return Err(fault(span, "an event query sees one event at a time, so it cannot total or rank them")
            .hint("Select the events here and total them in a second query. To total a lookup, use a subquery."));
    }
    Ok(())
}

fn incremental(block: &Block, inputs: &Inputs) -> Option<Incremental> {
    let first = block.from.first()?;
    let root_key = format!("t{}.{KEY}", first.id);
    let mut probes = Vec::new();
    for (at, last) in block.from.iter().enumerate() {
        // No WHERE: a row that an anti join filters out is the very one whose match has come or gone.
        let Some(relation) = &last.relation else { continue };
        let last = Joined { joiner: if at == 0 { "from" } else { "join" }, ..last.clone() };
        let from: String = block.from[..at].iter().chain([&last]).map(Joined::sql).collect();
        probes.push((relation.clone(), format!("select {root_key}{from} where t{}.{KEY} in changed", last.id)));
    }
    let items = block.items.iter().map(|item| &item.term);
    let root = first.relation.clone()?;
    let shows_text_of = |keys: &[Term]| {
        let shows = keys.iter().any(|key| key.ty == crate::runtime::Ty::Text && key.tables().contains(&first.id));
        (shows && inputs[&root.stream].schema.kind == StreamKind::Object).then(|| root.stream.clone())
    };
    let (values, grouping): (Vec<Term>, _) = match (&block.groups, block.distinct) {
        (None, false) => (items.chain(&block.trace).cloned().collect(), None),
        (None, true) => {
            let keys: Vec<Term> = items.cloned().collect();
            let mut as_parameter = |term: &Term| Some(format!("?{}", keys.iter().position(|key| key == term)? + 1));
            let trace = block.trace.iter().map(|trace| trace.sql_with(&mut as_parameter));
            let output = format!("select {}", commas((1..=keys.len()).map(|at| format!("?{at}")).chain(trace)));
            let grouping =
                Grouping { keys: keys.len(), folds: Vec::new(), output, shows_text_of: shows_text_of(&keys) };
            (keys, Some(grouping))
        }
        (Some(groups), false) => {
            let (folds, output) = group_output(block, groups.len());
            let kinds = folds.iter().map(|fold| (fold.kind, fold.distinct)).collect();
            let values = groups.iter().cloned().chain(folds.into_iter().map(|fold| fold.argument)).collect();
            (values, Some(Grouping { keys: groups.len(), folds: kinds, output, shows_text_of: shows_text_of(groups) }))
        }
        (Some(_), true) => return None,
    };
    let values = commas([root_key.clone()].into_iter().chain(values.iter().map(Term::sql)));
    let from: String = block.from.iter().map(Joined::sql).collect();
    let filter = block.filter.as_ref().map(|filter| format!("{} and ", filter.sql())).unwrap_or_default();
    let rows = format!("select {values}{from} where {filter}{root_key} in");
    Some(Incremental { root, probes, rows, grouping })
}

/// The distinct folds of a grouped block, and its items and HAVING over parameters in place of groups and folds.
fn group_output(block: &Block, keys: usize) -> (Vec<Fold>, String) {
    let mut folds: Vec<Fold> = Vec::new();
    let mut as_parameter = |term: &Term| {
        let at = match &term.node {
            Node::Group(at, _) => *at,
            Node::Aggregate { fold: Some(fold), .. } => {
                keys + folds.iter().position(|known| *known == **fold).unwrap_or_else(|| {
                    folds.push((**fold).clone());
                    folds.len() - 1
                })
            }
            _ => return None,
        };
        Some(format!("?{}", at + 1))
    };
    let items = block.items.iter().map(|item| &item.term).chain(&block.trace);
    let items = commas(items.map(|term| term.sql_with(&mut as_parameter)));
    let having = block.having.as_ref().map(|having| format!(" where {}", having.sql_with(&mut as_parameter)));
    (folds, format!("select {items}{}", having.unwrap_or_default()))
}
