//! What names mean at a place in a query, and what the query has read so far.

use std::collections::{BTreeMap, BTreeSet};

use spoke_proto::names::did_you_mean;
use spoke_proto::{Column, Schema};
use sqlparser::ast::Ident;
use sqlparser::tokenizer::Span;

use super::error::{Checked, fault};
use super::term::{ColumnRef, Node, Sources, Term};
use crate::runtime::Ty;

/// Calls that never fail, so that an index over them cannot stop a table's rows from being stored.
const INDEXABLE: [&str; 10] = [
    "{}",
    "({} || {})",
    "coalesce(",
    "trim(",
    "substr(",
    "spoke_lower(",
    "spoke_upper(",
    "spoke_number(",
    "spoke_try_cast(",
    "spoke_email_domain(",
];

/// A stream that queries may read.
#[derive(Clone, Debug)]
pub struct Input {
    pub schema: Schema,
    /// For a query, what its columns and its choice of rows depend on.
    pub lineage: Option<Lineage>,
}

pub type Inputs = BTreeMap<String, Input>;

#[derive(Clone, Debug, Default)]
pub struct Lineage {
    pub columns: BTreeMap<String, Sources>,
    pub rows: Sources,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum View {
    /// An object without its archived and merged rows.
    Live,
    All,
    Changes,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Relation {
    pub stream: String,
    pub view: View,
}

impl Relation {
    /// Its table in SQLite. Stream names hold no quotes.
    pub fn table(&self) -> String {
        format!("\"{:?}:{}\"", self.view, self.stream)
    }
}

/// What a query needs of a relation.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Read {
    /// By their names in SQLite.
    pub columns: BTreeMap<String, Column>,
    /// Expressions that it joins on.
    pub indexes: BTreeSet<String>,
}

#[derive(Clone, Debug)]
pub struct Field {
    pub name: String,
    pub ty: Ty,
    pub stored: String,
    pub sources: Sources,
    /// The stream's column, if it comes straight from one.
    pub column: Option<Column>,
    pub in_star: bool,
    /// USING has joined it to an earlier table's column of the same name.
    pub needs_table_name: bool,
    /// See [`Term::is_wall_clock`].
    pub wall_clock: bool,
}

impl Field {
    pub fn new(name: &str, ty: Ty, stored: impl Into<String>, sources: Sources) -> Self {
        Self {
            name: name.into(),
            ty,
            stored: stored.into(),
            sources,
            column: None,
            in_star: true,
            needs_table_name: false,
            wall_clock: false,
        }
    }
}

/// One table of a FROM clause.
#[derive(Clone, Debug, Default)]
pub struct Table {
    pub id: usize,
    pub name: String,
    pub fields: Vec<Field>,
    pub relation: Option<Relation>,
    /// The fields that identify its rows, where that is known.
    pub key: Option<Vec<usize>>,
    /// It is a SELECT that has a trace.
    pub is_traced: bool,
    /// For a table function, the tables in its arguments.
    pub made_from: BTreeSet<usize>,
}

impl Table {
    pub fn position(&self, name: &str) -> Option<usize> {
        let exact = self.fields.iter().position(|field| field.name == name);
        exact.or_else(|| self.fields.iter().position(|field| field.name.eq_ignore_ascii_case(name)))
    }

    pub fn term(&self, at: usize, span: Span) -> Term {
        let Field { name, ty, stored, sources, wall_clock, .. } = self.fields[at].clone();
        Term::new(ty, Node::Column(Box::new(ColumnRef { table: self.id, stored, name, sources, wall_clock })), span)
    }
}

/// One SELECT's names.
#[derive(Default)]
pub struct Frame {
    pub tables: Vec<Table>,
    pub aliases: Vec<(String, Term)>,
    pub windows: Vec<sqlparser::ast::NamedWindowDefinition>,
    /// Its columns that the subquery being compiled has read.
    pub read_from_inside: Vec<Term>,
}

pub struct Compiler<'a> {
    pub inputs: &'a Inputs,
    pub frames: Vec<Frame>,
    /// WITH tables in sight, innermost last.
    pub with_tables: Vec<Table>,
    pub reads: BTreeMap<Relation, Read>,
    /// What decides which rows there are: filters, joins and groups.
    pub row_sources: Sources,
    /// The first thing met that rules out the incremental path.
    pub recompute: Option<&'static str>,
    pub depth: usize,
    next_id: usize,
}

impl<'a> Compiler<'a> {
    pub fn new(inputs: &'a Inputs) -> Self {
        Self {
            inputs,
            frames: Vec::new(),
            with_tables: Vec::new(),
            reads: BTreeMap::new(),
            row_sources: Sources::new(),
            recompute: None,
            depth: 0,
            next_id: 0,
        }
    }

    pub fn new_id(&mut self) -> usize {
        self.next_id += 1;
        self.next_id
    }

    pub fn needs_recompute(&mut self, because: &'static str) {
        self.recompute.get_or_insert(because);
    }

    pub fn frame(&mut self) -> &mut Frame {
        self.frames.last_mut().expect("expressions are compiled inside a SELECT")
    }

    pub fn table(&self, id: usize) -> Option<&Table> {
        self.frames.iter().flat_map(|frame| &frame.tables).find(|table| table.id == id)
    }

    /// A field as a term, noting that the query reads it.
    pub fn read(&mut self, frame: usize, table: usize, field: usize, span: Span) -> Term {
        let from_inside = frame + 1 < self.frames.len();
        let frame = &mut self.frames[frame];
        let table = &frame.tables[table];
        if let (Some(relation), Field { stored, column: Some(column), .. }) = (&table.relation, &table.fields[field]) {
            self.reads.entry(relation.clone()).or_default().columns.insert(stored.clone(), column.clone());
        }
        let term = table.term(field, span);
        if from_inside {
            frame.read_from_inside.push(term.clone());
        }
        term
    }

    pub fn column(&mut self, table_name: Option<&Ident>, name: &Ident) -> Checked<Term> {
        let span = table_name.map_or(name.span, |table| table.span.union(&name.span));
        let named = |table: &Table| table_name.is_none_or(|wanted| wanted.value.eq_ignore_ascii_case(&table.name));
        for (depth, frame) in self.frames.iter().enumerate().rev() {
            let mut found =
                frame.tables.iter().enumerate().filter(|(_, table)| named(table)).filter_map(|(at, table)| {
                    let field = table.position(&name.value)?;
                    (table_name.is_some() || !table.fields[field].needs_table_name).then_some((at, field))
                });
            match (found.next(), found.next()) {
                (Some((first, _)), Some((second, _))) => {
                    let [first, second] = [first, second].map(|at| format!("{}.{}", frame.tables[at].name, name.value));
                    return Err(fault(span, format!("column \"{}\" is in more than one table", name.value))
                        .hint(format!("Write {first} or {second}.")));
                }
                (Some((table, field)), None) => return Ok(self.read(depth, table, field, span)),
                _ if table_name.is_some() && frame.tables.iter().any(named) => break,
                _ => {}
            }
        }
        let aliases = self.frames.last().filter(|_| table_name.is_none()).map_or(&[][..], |frame| &frame.aliases);
        if let Some((_, term)) = aliases.iter().find(|(alias, _)| alias.eq_ignore_ascii_case(&name.value)) {
            return Ok(Term { span, ..term.clone() });
        }

        let all = || self.frames.iter().flat_map(|frame| &frame.tables);
        if let Some(wanted) = table_name.filter(|_| !all().any(named)) {
            return Err(self.unknown_table(&wanted.value, wanted.span));
        }
        let tables: Vec<&Table> = all().filter(|table| named(table)).collect();
        let known = tables.iter().flat_map(|table| &table.fields).map(|field| field.name.as_str());
        let suggestion = did_you_mean(&name.value, known.chain(aliases.iter().map(|(alias, _)| alias.as_str())));
        let shown = |table: &&Table| table.relation.as_ref().map_or(&table.name, |relation| &relation.stream).clone();
        let place = tables.iter().map(shown).collect::<Vec<_>>().join(" or ");
        let place = if place.is_empty() { place } else { format!(" on {place}") };
        let error = fault(name.span, format!("column \"{}\" does not exist{place}{suggestion}", name.value));
        Err(match name.quote_style {
            Some('"') => error.hint(format!("Double quotes name a column. For text, write '{}'.", name.value)),
            _ => error.hint("Columns have HubSpot's internal property names."),
        })
    }

    pub fn unknown_table(&self, name: &str, span: Span) -> Box<super::error::Fault> {
        let known = self.frames.iter().flat_map(|frame| &frame.tables).map(|table| table.name.as_str());
        fault(span, format!("no table in FROM is called \"{name}\"{}", did_you_mean(name, known)))
    }

    /// Asks for an index on each side of an equality between tables.
    pub fn index_equality(&mut self, sides: [&Term; 2]) {
        let tables = sides.map(Term::tables);
        if tables.iter().any(BTreeSet::is_empty) || !tables[0].is_disjoint(&tables[1]) {
            return;
        }
        let may_fail = |node: &Node| match node {
            Node::Form(template, _) => !INDEXABLE.iter().any(|safe| template.starts_with(safe)),
            other => !matches!(other, Node::Column(_) | Node::Quoted(_) | Node::Whole(_) | Node::Exact(_)),
        };
        for (side, tables) in sides.into_iter().zip(tables) {
            let only = tables.first().filter(|_| tables.len() == 1 && side.find(&may_fail).is_none());
            if let Some(relation) = only.and_then(|&id| self.table(id)?.relation.clone()) {
                let bare = side.sql_with(&mut |term| match &term.node {
                    Node::Column(column) => Some(column.stored.clone()),
                    _ => None,
                });
                self.reads.entry(relation).or_default().indexes.insert(bare);
            }
        }
    }
}
