//! Whole queries: WITH, set operations, VALUES, ORDER BY and LIMIT.

use sqlparser::ast::{
    Cte, Expr, LimitClause, OrderByExpr, OrderByKind, OrderBySort, Query, SetExpr, SetOperator, SetQuantifier, Spanned,
    Values,
};
use sqlparser::tokenizer::Span;

use super::error::{Checked, fault, unsupported};
use super::from::{Joined, rename};
use super::parse::{MAX_NESTING, too_deep};
use super::scope::{Compiler, Field, Frame, Table};
use super::term::{Node, Term, commas};
use super::trace::{self, TRACE};
use super::types::{coerce, unify};
use crate::runtime::Ty;

#[derive(Clone, Debug)]
pub struct Item {
    /// `None` for an expression that has no AS and suggests no name.
    pub name: Option<String>,
    pub term: Term,
}

/// One SELECT in SQLite's terms. Its columns are `c0`, `c1` and so on.
#[derive(Clone, Debug, Default)]
pub struct Block {
    pub with: String,
    pub distinct: bool,
    pub items: Vec<Item>,
    pub from: Vec<Joined>,
    pub filter: Option<Term>,
    /// Empty for an aggregate of all rows.
    pub groups: Option<Vec<Term>>,
    pub having: Option<Term>,
    pub order: Vec<String>,
    pub limit: String,
    /// The items that identify a row, where the SQL shows that.
    pub key: Option<Vec<usize>>,
    /// See [`trace`]. `None` if its rows are no record's.
    pub trace: Option<Term>,
}

impl Block {
    pub fn sql(&self) -> String {
        self.sql_ending_in(None)
    }

    /// With its trace, if it has one, as a last column.
    pub fn traced_sql(&self) -> String {
        self.sql_ending_in(self.trace.as_ref())
    }

    fn sql_ending_in(&self, trace: Option<&Term>) -> String {
        let items = self.items.iter().enumerate().map(|(at, item)| format!("{} as c{at}", item.term.sql()));
        let items = commas(items.chain(trace.map(|trace| format!("{} as {TRACE}", trace.sql()))));
        let clause = |word: &str, body: String| if body.is_empty() { body } else { format!(" {word} {body}") };
        [
            clause("with recursive", self.with.clone()),
            clause(if self.distinct { "select distinct" } else { "select" }, items),
            self.from.iter().map(Joined::sql).collect(),
            clause("where", self.filter.iter().map(Term::sql).collect()),
            clause("group by", commas(self.groups.iter().flatten().map(Term::key_sql))),
            clause("having", self.having.iter().map(Term::sql).collect()),
            clause("order by", self.order.join(", ")),
            clause("limit", self.limit.clone()),
        ]
        .concat()
    }

    pub fn as_table(&self, id: usize) -> Table {
        let field = |(at, item): (usize, &Item)| {
            let (name, term) = (item.name.as_deref().unwrap_or_default(), &item.term);
            Field { wall_clock: term.is_wall_clock(), ..Field::new(name, term.ty, format!("c{at}"), term.sources()) }
        };
        let fields = self.items.iter().enumerate().map(field).collect();
        let (key, is_traced) = (self.key.clone(), self.trace.is_some());
        Table { id, name: format!("subquery{id}"), fields, key, is_traced, ..Table::default() }
    }

    /// The item that an ORDER BY or GROUP BY entry names by position.
    pub fn item_at(&self, expr: &Expr) -> Checked<Option<usize>> {
        let Expr::Value(value) = expr else { return Ok(None) };
        let position = value.to_string().parse::<usize>().ok().filter(|at| (1..=self.items.len()).contains(at));
        position.map(|at| Some(at - 1)).ok_or_else(|| fault(value.span, format!("there is no column number {value}")))
    }

    pub fn item_named(&self, expr: &Expr) -> Option<usize> {
        let Expr::Identifier(ident) = expr else { return None };
        self.items
            .iter()
            .position(|item| item.name.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(&ident.value)))
    }
}

/// `desc nulls last` and the like. Nulls come last in both directions, so that a top ten is not ten blanks.
pub fn direction(order: &OrderByExpr) -> Checked<String> {
    let sort = match (&order.options.sort, &order.with_fill) {
        (None | Some(OrderBySort::Asc), None) => "asc",
        (Some(OrderBySort::Desc), None) => "desc",
        _ => return Err(unsupported(order.expr.span(), "this kind of order")),
    };
    Ok(format!("{sort} nulls {}", if order.options.nulls_first == Some(true) { "first" } else { "last" }))
}

impl Compiler<'_> {
    pub fn query(&mut self, query: &Query) -> Checked<Block> {
        let Query {
            with,
            body,
            order_by,
            limit_clause,
            fetch,
            locks,
            for_clause,
            settings,
            format_clause,
            pipe_operators,
        } = query;
        let has_others = fetch.is_some() || for_clause.is_some() || settings.is_some() || format_clause.is_some();
        if has_others || !locks.is_empty() || !pipe_operators.is_empty() {
            return Err(unsupported(query.span(), "a clause after ORDER BY other than LIMIT and OFFSET"));
        }
        let in_sight = self.with_tables.len();
        let mut definitions = Vec::new();
        for (table, recursive) in
            with.iter().flat_map(|with| with.cte_tables.iter().map(|table| (table, with.recursive)))
        {
            self.needs_recompute("it has a WITH clause");
            definitions.push(self.with_table(table, recursive)?);
        }
        let order = match order_by.as_ref().map(|order| (&order.kind, &order.interpolate)) {
            None => &[][..],
            Some((OrderByKind::Expressions(order), None)) => order,
            Some(_) => return Err(unsupported(query.span(), "this kind of ORDER BY")),
        };
        let mut block = match &**body {
            SetExpr::Select(select) => self.select(select, order)?,
            other => {
                let mut block = self.set(other)?;
                for order in order {
                    let at = block.item_at(&order.expr)?.or_else(|| block.item_named(&order.expr));
                    let at =
                        at.ok_or_else(|| fault(order.expr.span(), "here ORDER BY can only name output columns"))?;
                    block.order.push(format!("{} {}", at + 1, direction(order)?));
                }
                block
            }
        };
        if let Some(limit) = limit_clause {
            self.needs_recompute("it has a LIMIT");
            block.limit = limit_sql(limit)?;
            // Ties would otherwise be broken by how the rows happen to be stored, and the result would flicker.
            block.order.extend((1..=block.items.len()).map(|at| at.to_string()));
            self.decide_rows_by(&block);
        }
        block.with = definitions.join(", ");
        self.with_tables.truncate(in_sight);
        Ok(block)
    }

    pub fn decide_rows_by(&mut self, block: &Block) {
        self.row_sources.extend(block.items.iter().flat_map(|item| item.term.sources()));
    }

    fn with_table(&mut self, cte: &Cte, may_recur: bool) -> Checked<String> {
        let id = self.new_id();
        let declare = |compiler: &mut Self, block: &Block| {
            let mut table = block.as_table(id);
            rename(&mut table, &cte.alias).map(|()| compiler.with_tables.push(table))
        };
        let name = cte.alias.name.value.to_lowercase();
        let recurs = may_recur && super::parse::tables(&cte.query).iter().any(|(table, _)| *table == name);
        let sql = match &*cte.query.body {
            SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right } if recurs => {
                let Query { with: None, order_by: None, limit_clause: None, .. } = &*cte.query else {
                    return Err(unsupported(cte.alias.name.span, "WITH, ORDER BY or LIMIT in a recursive table"));
                };
                let start = self.set(left)?;
                declare(self, &Block { key: None, trace: None, ..start.clone() })?;
                let mut step = self.set(right)?;
                same_width(&start, &step, right.span())?;
                for (item, first) in step.items.iter_mut().zip(&start.items) {
                    item.term = coerce(item.term.clone(), first.term.ty)?;
                }
                self.decide_rows_by(&step);
                let all = if *set_quantifier == SetQuantifier::All { "all" } else { "" };
                format!("{} union {all} {}", start.sql(), step.sql())
            }
            _ => {
                let block = self.query(&cte.query)?;
                declare(self, &block)?;
                block.traced_sql()
            }
        };
        Ok(format!("w{id} as ({sql})"))
    }

    /// A block with no WITH, ORDER BY or LIMIT of its own.
    fn set(&mut self, set: &SetExpr) -> Checked<Block> {
        self.depth += 1;
        if self.depth > MAX_NESTING {
            return Err(too_deep(Span::empty()));
        }
        let block = match set {
            SetExpr::Select(select) => self.select(select, &[])?,
            SetExpr::Query(query) => {
                let inner = self.query(query)?;
                self.wrap(&inner, inner.traced_sql())
            }
            SetExpr::Values(values) => self.values(values)?,
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                self.needs_recompute("it has UNION, INTERSECT or EXCEPT");
                let operator = match (op, set_quantifier) {
                    (SetOperator::Union, SetQuantifier::All) => "union all".to_owned(),
                    (SetOperator::Minus, _) => return Err(unsupported(right.span(), "MINUS").hint("Write EXCEPT.")),
                    (_, SetQuantifier::None | SetQuantifier::Distinct) => op.to_string(),
                    _ => return Err(unsupported(right.span(), &format!("{op} {set_quantifier}"))),
                };
                let (mut first, mut second) = (self.set(left)?, self.set(right)?);
                same_width(&first, &second, right.span())?;
                for (one, other) in first.items.iter_mut().zip(&mut second.items) {
                    let (_, both) = unify(vec![one.term.clone(), other.term.clone()])?;
                    (one.term, other.term) = (both[0].clone(), both[1].clone());
                }
                // Under any other operator, a trace would tell equal rows apart.
                let is_traced = operator == "union all" && (first.trace.is_some() || second.trace.is_some());
                for side in [&mut first, &mut second] {
                    side.trace = is_traced.then(|| side.trace.take().unwrap_or_else(|| Term::text("")));
                }
                let mut block = self.wrap(&first, format!("{} {operator} {}", first.traced_sql(), second.traced_sql()));
                for (item, other) in block.items.iter_mut().zip(&second.items) {
                    if let Node::Column(column) = &mut item.term.node {
                        column.sources.extend(other.term.sources());
                    }
                }
                block.key = (operator != "union all").then(|| (0..block.items.len()).collect());
                if block.key.is_some() {
                    self.decide_rows_by(&block);
                    block.trace = trace::of_shared(block.items.iter().map(|item| item.term.clone()));
                }
                block
            }
            _ => return Err(fault(set.span(), "a query must be one SELECT").hint("Queries only read.")),
        };
        self.depth -= 1;
        Ok(block)
    }

    fn values(&mut self, values: &Values) -> Checked<Block> {
        let mut columns: Vec<Vec<Term>> = vec![Vec::new(); values.rows.first().map_or(0, |row| row.content.len())];
        self.frames.push(Frame::default());
        for row in &values.rows {
            if row.content.len() != columns.len() {
                return Err(fault(row.opening_token.0.span, "the rows of VALUES differ in length"));
            }
            for (column, expr) in columns.iter_mut().zip(&row.content) {
                column.push(self.term(expr)?);
            }
        }
        self.frames.pop();
        let columns = columns.into_iter().map(|column| Ok(unify(column)?.1)).collect::<Checked<Vec<_>>>()?;
        let rows =
            (0..values.rows.len()).map(|row| format!("({})", commas(columns.iter().map(|column| column[row].sql()))));
        let names = commas((0..columns.len()).map(|at| format!("column{} as c{at}", at + 1)));
        let item = |(at, column): (usize, &Vec<Term>)| Item {
            name: Some(format!("column{}", at + 1)),
            term: column[0].clone(),
        };
        let first = Block { items: columns.iter().enumerate().map(item).collect(), ..Block::default() };
        Ok(self.wrap(&first, format!("select {names} from (values {})", commas(rows))))
    }

    /// Selects everything from `sql`, which has the columns of `like`, and its trace.
    fn wrap(&mut self, like: &Block, sql: String) -> Block {
        self.needs_recompute("it has a subquery");
        let table = like.as_table(self.new_id());
        let item = |(at, item): (usize, &Item)| Item { name: item.name.clone(), term: table.term(at, item.term.span) };
        Block {
            items: like.items.iter().enumerate().map(item).collect(),
            from: vec![Joined { id: table.id, relation: None, joiner: "from", source: format!("({sql})"), on: None }],
            key: like.key.clone(),
            trace: trace::passed_on(&table),
            ..Block::default()
        }
    }

    /// A query inside an expression, as a term of its only column's type. `shape` may change it before it is written.
    pub fn subquery(&mut self, query: &Query, shape: impl FnOnce(Block) -> Checked<(Ty, String)>) -> Checked<Term> {
        self.needs_recompute("it has a subquery");
        let earlier = self.frame().read_from_inside.len();
        let block = self.query(query)?;
        let outer = self.frame().read_from_inside.split_off(earlier);
        let sources = block.items.iter().flat_map(|item| item.term.sources()).collect();
        let trace = trace::of_value(&block);
        let (ty, sql) = shape(block)?;
        // EXISTS and IN show nothing of the rows that they look at.
        let trace = trace.filter(|_| ty != Ty::Bool);
        Ok(Term::new(ty, Node::Subquery { sql, sources, outer, trace }, query.span()))
    }
}

fn same_width(first: &Block, second: &Block, span: Span) -> Checked<()> {
    match (first.items.len(), second.items.len()) {
        (before, here) if before == here => Ok(()),
        (before, here) => {
            Err(fault(span, format!("this SELECT has {here} columns, and the one before it has {before}")))
        }
    }
}

fn limit_sql(clause: &LimitClause) -> Checked<String> {
    let (limit, offset) = match clause {
        LimitClause::LimitOffset { limit, offset, limit_by } if limit_by.is_empty() => {
            (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
        }
        LimitClause::OffsetCommaLimit { offset, limit } => (Some(limit), Some(offset)),
        LimitClause::LimitOffset { .. } => return Err(unsupported(clause.span(), "LIMIT BY")),
    };
    let count = |expr: Option<&Expr>, absent: i64| {
        expr.map_or(Ok(absent), |expr| {
            let count = expr.to_string().parse().ok().filter(|count| *count >= 0);
            count.ok_or_else(|| fault(expr.span(), "LIMIT and OFFSET take a whole number"))
        })
    };
    Ok(format!("{} offset {}", count(limit, -1)?, count(offset, 0)?))
}
