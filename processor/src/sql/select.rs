//! One SELECT: its items, filter, groups and key.

use sqlparser::ast::{
    Distinct, Expr, GroupByExpr, OrderByExpr, Select, SelectItem, SelectItemQualifiedWildcardKind, Spanned,
    WildcardAdditionalOptions,
};
use sqlparser::tokenizer::Span;

use super::error::{Checked, fault, unsupported};
use super::parse::name_of;
use super::query::{Block, Item, direction};
use super::scope::{Compiler, Frame, Table};
use super::term::{Node, Term};
use super::types::{coerce, storable};
use crate::runtime::Ty;

impl Compiler<'_> {
    pub fn select(&mut self, select: &Select, order_by: &[OrderByExpr]) -> Checked<Block> {
        refuse_other_clauses(select)?;
        self.frames.push(Frame { windows: select.named_window.clone(), ..Frame::default() });
        let mut block = Block { from: self.from(&select.from)?, ..Block::default() };
        if block.from.is_empty() {
            self.needs_recompute("it does not begin with a stream");
        }
        block.distinct = select.distinct == Some(Distinct::Distinct);
        for item in &select.projection {
            block.items.extend(self.items(item)?);
        }
        if block.items.is_empty() {
            return Err(fault(select.select_token.0.span, "the SELECT has no columns"));
        }
        self.frame().aliases =
            block.items.iter().filter_map(|item| Some((item.name.clone()?, item.term.clone()))).collect();
        block.filter = select.selection.as_ref().map(|filter| self.condition(filter, "WHERE")).transpose()?;
        block.having = select.having.as_ref().map(|having| coerce(self.term(having)?, Ty::Bool)).transpose()?;
        let mut groups = self.group_by(select, &block)?;
        let mut order = Vec::new();
        for entry in order_by {
            let term = match block.item_at(&entry.expr)?.or_else(|| block.item_named(&entry.expr)) {
                Some(at) => block.items[at].term.clone(),
                None => storable(self.term(&entry.expr)?)?,
            };
            order.push(term);
        }
        self.row_sources.extend(groups.iter().chain(&block.having).chain(&order).flat_map(Term::sources));

        let has_aggregate =
            block.items.iter().map(|item| &item.term).chain(&order).any(|term| term.aggregate().is_some());
        if has_aggregate || !groups.is_empty() || block.having.is_some() {
            if groups.is_empty() && !has_aggregate {
                return Err(
                    fault(select.select_token.0.span, "HAVING needs GROUP BY or an aggregate").hint("Use WHERE.")
                );
            }
            // A company that is renamed is then the same row, and not one that leaves and one that arrives.
            let deciding = groups.iter().filter(|group| !self.follows_from_key(group, &groups));
            block.key = deciding.map(|group| block.items.iter().position(|item| item.term == *group)).collect();
            let terms = block.items.iter_mut().map(|item| &mut item.term).chain(&mut block.having).chain(&mut order);
            for term in terms {
                self.read_from_groups(term, &mut groups)?;
            }
            block.groups = Some(groups.into_iter().map(blank_as_null).collect());
        } else {
            block.key = self.natural_key(&block);
        }
        for (term, entry) in order.iter().zip(order_by) {
            block.order.push(format!("{} {}", term.key_sql(), direction(entry)?));
        }
        if block.distinct {
            self.decide_rows_by(&block);
            block.key = Some((0..block.items.len()).collect());
            block.items.iter_mut().for_each(|item| item.term = blank_as_null(item.term.clone()));
        }
        block.trace = self.trace(&block);
        self.frames.pop();
        Ok(block)
    }

    /// A condition on single rows.
    pub fn condition(&mut self, expr: &Expr, clause: &str) -> Checked<Term> {
        let term = coerce(self.term(expr)?, Ty::Bool)?;
        per_row(&term, clause)?;
        self.row_sources.extend(term.sources());
        Ok(term)
    }

    fn items(&mut self, item: &SelectItem) -> Checked<Vec<Item>> {
        let (expr, name) = match item {
            SelectItem::ExprWithAlias { expr, alias } => (expr, Some(alias.value.clone())),
            SelectItem::UnnamedExpr(expr) => (expr, None),
            SelectItem::Wildcard(options) => return self.star(None, options),
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), options) => {
                return self.star(Some((name_of(table), table.span())), options);
            }
            _ => return Err(unsupported(item.span(), "this kind of column")),
        };
        let term = storable(self.term(expr)?)?;
        Ok(vec![Item { name: name.or_else(|| suggested_name(expr, &term)), term }])
    }

    fn star(&mut self, only: Option<(String, Span)>, options: &WildcardAdditionalOptions) -> Checked<Vec<Item>> {
        let span = options.wildcard_token.0.span;
        if *options != WildcardAdditionalOptions::default() {
            return Err(unsupported(span, "* with options").hint("Name the columns."));
        }
        let wanted = |table: &Table| only.as_ref().is_none_or(|(name, _)| name.eq_ignore_ascii_case(&table.name));
        let tables = self.frame().tables.iter().enumerate().filter(|(_, table)| wanted(table));
        let fields: Vec<(usize, usize, String)> = tables
            .flat_map(|(at, table)| {
                let shown = table
                    .fields
                    .iter()
                    .enumerate()
                    .filter(|(_, field)| field.in_star || (only.is_some() && field.needs_table_name));
                shown.map(move |(position, field)| (at, position, field.name.clone()))
            })
            .collect();
        if let Some((name, span)) = only.as_ref().filter(|_| fields.is_empty()) {
            return Err(self.unknown_table(name, *span));
        }
        let frame = self.frames.len() - 1;
        let item = |(table, field, name): (_, _, String)| Item {
            name: (!name.is_empty()).then_some(name),
            term: self.read(frame, table, field, span),
        };
        Ok(fields.into_iter().map(item).collect())
    }

    fn group_by(&mut self, select: &Select, block: &Block) -> Checked<Vec<Term>> {
        let groups: Vec<Term> = match &select.group_by {
            GroupByExpr::Expressions(exprs, modifiers) if modifiers.is_empty() => {
                let group = |expr: &Expr| match block.item_at(expr)? {
                    Some(at) => Ok(block.items[at].term.clone()),
                    None => storable(self.term(expr)?),
                };
                exprs.iter().map(group).collect::<Checked<_>>()?
            }
            GroupByExpr::All(modifiers) if modifiers.is_empty() => {
                block.items.iter().map(|item| item.term.clone()).filter(|term| term.aggregate().is_none()).collect()
            }
            _ => return Err(unsupported(select.group_by.span(), "this kind of GROUP BY")),
        };
        let mut distinct = Vec::new();
        for group in groups {
            per_row(&group, "GROUP BY")?;
            if !distinct.contains(&group) {
                distinct.push(group);
            }
        }
        Ok(distinct)
    }

    /// Points a term at the GROUP BY expressions in it. SQLite would take any other column from an arbitrary row.
    fn read_from_groups(&mut self, term: &mut Term, groups: &mut Vec<Term>) -> Checked<()> {
        let is_constant = term.children().is_empty() && !matches!(term.node, Node::Column(_));
        if let Some(at) = groups.iter().position(|group| group == term).filter(|_| !is_constant) {
            term.node = Node::Group(at, Box::new(blank_as_null(term.clone())));
            return Ok(());
        }
        let follows = self.follows_from_key(term, groups);
        match &mut term.node {
            Node::Column(column) if self.frame().tables.iter().any(|table| table.id == column.table) => {
                if !follows {
                    return Err(fault(
                        term.span,
                        format!("column \"{}\" is neither grouped nor aggregated", column.name),
                    )
                    .hint(format!("Add it to GROUP BY, or write min({}).", column.name)));
                }
                groups.push(term.clone());
                self.read_from_groups(term, groups)
            }
            Node::Form(_, terms) | Node::Subquery { outer: terms, .. } => {
                terms.iter_mut().try_for_each(|term| self.read_from_groups(term, groups))
            }
            Node::Window(call) => self.read_from_groups(call, groups),
            _ => Ok(()),
        }
    }

    /// Whether a term is a column outside the key of a stream whose whole key is among the groups. Grouping by it too
    /// changes nothing.
    fn follows_from_key(&self, term: &Term, groups: &[Term]) -> bool {
        let Node::Column(column) = &term.node else { return false };
        let Some(table @ Table { relation: Some(_), key: Some(key), .. }) = self.table(column.table) else {
            return false;
        };
        key.iter().map(|&at| table.term(at, term.span)).all(|part| part != *term && groups.contains(&part))
    }

    /// An item called `_id`, or else the items that hold the first table's key.
    fn natural_key(&mut self, block: &Block) -> Option<Vec<usize>> {
        if let Some(at) = block.items.iter().position(|item| item.name.as_deref() == Some("_id")) {
            return Some(vec![at]);
        }
        let Some(first) = self.frame().tables.first() else { return Some(Vec::new()) };
        let item_of = |&at: &usize| block.items.iter().position(|item| item.term == first.term(at, Span::empty()));
        first.key.as_ref()?.iter().map(item_of).collect()
    }
}

/// Empty text is null in a stream, so the two must make one group, or two rows would have one key.
fn blank_as_null(term: Term) -> Term {
    let is_stored = matches!(&term.node, Node::Column(column) if column.stored == super::from::KEY);
    if term.ty == Ty::Text && !is_stored { Term::form(Ty::Text, "nullif({}, '')", [term]) } else { term }
}

fn per_row(term: &Term, clause: &str) -> Checked<()> {
    match term.find(&|node| matches!(node, Node::Aggregate { .. } | Node::Window(_))) {
        Some(found) => Err(fault(found.span, format!("{clause} cannot use an aggregate or a window function"))
            .hint("Filter groups with HAVING, and window functions in an outer query.")),
        None => Ok(()),
    }
}

fn suggested_name(expr: &Expr, term: &Term) -> Option<String> {
    match (expr, &term.node) {
        (Expr::Identifier(_) | Expr::CompoundIdentifier(_), Node::Column(column)) => Some(column.name.clone()),
        (Expr::Identifier(name), _) => Some(name.value.clone()),
        (Expr::Function(function), _) => Some(name_of(&function.name)),
        (Expr::Nested(inner), _) => suggested_name(inner, term),
        _ => None,
    }
}

/// The parser reads many dialects. A clause that was dropped without a word would give a wrong answer.
fn refuse_other_clauses(select: &Select) -> Checked<()> {
    let others = [
        ("DISTINCT ON", matches!(select.distinct, Some(Distinct::On(_)))),
        ("TOP", select.top.is_some()),
        ("SELECT INTO", select.into.is_some()),
        ("EXCLUDE", select.exclude.is_some()),
        ("LATERAL VIEW", !select.lateral_views.is_empty()),
        ("PREWHERE", select.prewhere.is_some()),
        ("CONNECT BY", !select.connect_by.is_empty()),
        ("CLUSTER BY", !select.cluster_by.is_empty()),
        ("DISTRIBUTE BY", !select.distribute_by.is_empty()),
        ("SORT BY", !select.sort_by.is_empty()),
        ("QUALIFY", select.qualify.is_some()),
        ("SELECT AS", select.value_table_mode.is_some()),
    ];
    others.iter().find(|(_, used)| *used).map_or(Ok(()), |(name, _)| Err(unsupported(select.select_token.0.span, name)))
}
