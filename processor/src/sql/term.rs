//! Typed expressions, and their form in SQLite's SQL.

use std::collections::BTreeSet;

use sqlparser::tokenizer::Span;

use crate::runtime::{Exact, Ty};

/// Columns of source streams, as (stream, property).
pub type Sources = BTreeSet<(String, String)>;

/// Two terms are equal when they compute the same thing, wherever they were written.
#[derive(Clone, Debug)]
pub struct Term {
    pub ty: Ty,
    pub node: Node,
    pub span: Span,
}

impl PartialEq for Term {
    fn eq(&self, other: &Self) -> bool {
        self.ty == other.ty && self.node == other.node
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Node {
    Null,
    /// Text in quotes, which takes the type of what it meets.
    Quoted(String),
    /// A constant of any type that SQLite holds as an integer.
    Whole(i64),
    Exact(Exact),
    /// An interval with months in it, which has no fixed length.
    Months {
        months: i64,
        ms: i64,
    },
    Column(Box<ColumnRef>),
    /// SQL with a `{}` for each argument. The user's text is only ever in arguments.
    Form(String, Vec<Term>),
    Aggregate {
        fold: Option<Box<Fold>>,
        call: Box<Term>,
    },
    Window(Box<Term>),
    Subquery {
        sql: String,
        sources: Sources,
        outer: Vec<Term>,
        /// A SELECT of the trace of its value.
        trace: Option<String>,
    },
    /// The GROUP BY expression with this index.
    Group(usize, Box<Term>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct ColumnRef {
    /// The number in the alias of its table.
    pub table: usize,
    /// Its name in SQLite, perhaps with an accessor after it.
    pub stored: String,
    pub name: String,
    pub sources: Sources,
    pub wall_clock: bool,
}

/// An aggregate that can be corrected one row at a time.
#[derive(Clone, Debug, PartialEq)]
pub struct Fold {
    pub kind: FoldKind,
    pub distinct: bool,
    /// Null for a row that does not count.
    pub argument: Term,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FoldKind {
    Count,
    Sum,
    Avg,
    Min,
    Max,
}

/// Gives the SQL of the terms that it wants written another way.
pub type Rewrite<'a> = dyn FnMut(&Term) -> Option<String> + 'a;

impl Term {
    pub fn new(ty: Ty, node: Node, span: Span) -> Self {
        Self { ty, node, span }
    }

    pub fn whole(ty: Ty, value: i64) -> Self {
        Self::new(ty, Node::Whole(value), Span::empty())
    }

    pub fn text(text: &str) -> Self {
        Self::new(Ty::Text, Node::Quoted(text.to_owned()), Span::empty())
    }

    pub fn form(ty: Ty, template: impl Into<String>, arguments: impl Into<Vec<Term>>) -> Self {
        let arguments = arguments.into();
        let span = Span::union_iter(arguments.iter().map(|argument| argument.span));
        Self::new(ty, Node::Form(template.into(), arguments), span)
    }

    pub fn call(ty: Ty, function: &str, arguments: impl Into<Vec<Term>>) -> Self {
        let arguments = arguments.into();
        Self::form(ty, format!("{function}({})", holes(arguments.len())), arguments)
    }

    /// The same value under another type that SQLite holds in the same way.
    pub fn retyped(self, ty: Ty) -> Self {
        if self.ty == ty { self } else { Self::form(ty, "{}", [self]) }
    }

    pub fn quoted(&self) -> Option<&str> {
        if let Node::Quoted(text) = &self.node { Some(text) } else { None }
    }

    pub fn as_whole(&self) -> Option<i64> {
        if let Node::Whole(value) = self.node { Some(value) } else { None }
    }

    pub fn children(&self) -> &[Term] {
        match &self.node {
            Node::Form(_, terms) | Node::Subquery { outer: terms, .. } => terms,
            Node::Aggregate { call: term, .. } | Node::Window(term) | Node::Group(_, term) => {
                std::slice::from_ref(term)
            }
            _ => &[],
        }
    }

    pub fn visit<'a>(&'a self, visit: &mut impl FnMut(&'a Term)) {
        visit(self);
        self.children().iter().for_each(|child| child.visit(visit));
    }

    pub fn find(&self, test: &impl Fn(&Node) -> bool) -> Option<&Term> {
        if test(&self.node) { Some(self) } else { self.children().iter().find_map(|child| child.find(test)) }
    }

    pub fn aggregate(&self) -> Option<&Term> {
        self.find(&|node| matches!(node, Node::Aggregate { .. }))
    }

    /// Whether this is a reading of some zone's clocks and not an instant: a date, a local time, or made of those.
    pub fn is_wall_clock(&self) -> bool {
        match &self.node {
            _ if self.ty != Ty::Time => self.ty == Ty::Date,
            Node::Column(column) => column.wall_clock,
            Node::Form(template, _) if template.starts_with("spoke_from_local(") => false,
            // In `t at time zone 'UTC' at time zone 'Europe/Paris'`, the first only says that `t` is in UTC.
            Node::Form(template, arguments) if template.starts_with("spoke_to_local(") => {
                !arguments[1].quoted().is_some_and(|zone| zone.eq_ignore_ascii_case("utc"))
            }
            _ => {
                let times = self.children().iter().filter(|child| child.ty.is_time() && child.as_whole().is_none());
                times.map(Self::is_wall_clock).min() == Some(true)
            }
        }
    }

    /// The tables whose columns it reads.
    pub fn tables(&self) -> BTreeSet<usize> {
        let mut tables = BTreeSet::new();
        self.visit(&mut |term| {
            if let Node::Column(column) = &term.node {
                tables.insert(column.table);
            }
        });
        tables
    }

    pub fn sources(&self) -> Sources {
        let mut all = Sources::new();
        self.visit(&mut |term| match &term.node {
            Node::Column(column) => all.extend(column.sources.iter().cloned()),
            Node::Subquery { sources, .. } => all.extend(sources.iter().cloned()),
            _ => {}
        });
        all
    }

    pub fn sql(&self) -> String {
        self.sql_with(&mut |_| None)
    }

    /// For GROUP BY and ORDER BY, where SQLite would take a bare integer for a position.
    pub fn key_sql(&self) -> String {
        if self.tables().is_empty() { format!("coalesce({}, null)", self.sql()) } else { self.sql() }
    }

    pub fn sql_with(&self, rewrite: &mut Rewrite) -> String {
        rewrite(self).unwrap_or_else(|| match &self.node {
            // An interval of months is taken apart by whatever accepts one.
            Node::Null | Node::Months { .. } => "null".to_owned(),
            Node::Quoted(text) => format!("'{}'", text.replace('\'', "''")),
            Node::Whole(value) => format!("({value})"),
            Node::Exact(number) => format!("x'{}'", hex::encode(number.to_blob())),
            Node::Column(column) => format!("(t{}.{})", column.table, column.stored),
            Node::Form(template, arguments) => {
                let mut arguments = arguments.iter().map(|argument| argument.sql_with(rewrite));
                template
                    .split("{}")
                    .flat_map(|piece| [piece.to_owned(), arguments.next().unwrap_or_default()])
                    .collect()
            }
            Node::Aggregate { call: term, .. } | Node::Window(term) | Node::Group(_, term) => term.sql_with(rewrite),
            Node::Subquery { sql, .. } => format!("({sql})"),
        })
    }
}

/// `{}, {}, …`
pub fn holes(count: usize) -> String {
    vec!["{}"; count].join(", ")
}

pub fn commas(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().collect::<Vec<_>>().join(", ")
}
