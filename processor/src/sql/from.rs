//! FROM: streams, subqueries, table functions and the joins between them.

use spoke_proto::StreamKind;
use spoke_proto::names::did_you_mean;
use spoke_proto::schema::{UNPARSED, object};
use sqlparser::ast::{
    BinaryOperator, Expr, Ident, JoinConstraint, JoinOperator, ObjectName, Spanned, TableAlias, TableFactor,
    TableWithJoins,
};
use sqlparser::tokenizer::Span;

use super::calendar;
use super::error::{Checked, fault, unsupported};
use super::parse::name_of;
use super::scope::{Compiler, Field, Relation, Table, View};
use super::term::{Node, Sources, Term};
use super::types::coerce;
use crate::runtime::Ty;

/// The name in SQLite of a row's key, which is also an object's `_id`.
pub const KEY: &str = "k";
/// An event's own columns: their names, types, and names in SQLite.
const EVENT_FIELDS: [(&str, Ty, &str); 3] =
    [("_op", Ty::Text, "op"), ("_reason", Ty::Text, "reason"), ("_changed_at", Ty::Time, "changed_at")];

/// One table of a FROM clause, and how it is joined to those before it.
#[derive(Clone, Debug)]
pub struct Joined {
    pub id: usize,
    pub relation: Option<Relation>,
    pub joiner: &'static str,
    pub source: String,
    pub on: Option<Term>,
}

impl Joined {
    pub fn sql(&self) -> String {
        let on = self.on.as_ref().map(|on| format!(" on {}", on.sql())).unwrap_or_default();
        format!(" {} {} as t{}{on}", self.joiner, self.source, self.id)
    }
}

/// The stream and view that a table's name means. A stream's own name comes first, so `subscription_changes` is itself.
pub fn split_name(name: &str, is_stream: impl Fn(&str) -> bool) -> (&str, Option<View>) {
    let suffixed = [("_all", View::All), ("_changes", View::Changes)]
        .into_iter()
        .find_map(|(suffix, view)| Some((name.strip_suffix(suffix)?, Some(view))));
    suffixed.filter(|_| !is_stream(name)).unwrap_or((name, None))
}

impl Compiler<'_> {
    pub fn from(&mut self, clauses: &[TableWithJoins]) -> Checked<Vec<Joined>> {
        let mut parts = Vec::new();
        for clause in clauses {
            let joiner = if parts.is_empty() { "from" } else { "join" };
            parts.push(self.join(joiner, &clause.relation, &JoinConstraint::None)?);
            for join in &clause.joins {
                let (joiner, constraint) = match &join.join_operator {
                    JoinOperator::Join(on) | JoinOperator::Inner(on) | JoinOperator::CrossJoin(on) => ("join", on),
                    JoinOperator::Left(on) | JoinOperator::LeftOuter(on) => ("left join", on),
                    JoinOperator::Right(on) | JoinOperator::RightOuter(on) => ("right join", on),
                    JoinOperator::FullOuter(on) => ("full join", on),
                    _ => {
                        return Err(unsupported(join.relation.span(), "this kind of join")
                            .hint("For an anti join, write LEFT JOIN … WHERE other._id IS NULL."));
                    }
                };
                let part = self.join(joiner, &join.relation, constraint)?;
                let is_cross = matches!(join.join_operator, JoinOperator::CrossJoin(_));
                if part.on.is_none() && !is_cross && !part.source.starts_with("json_each(") {
                    return Err(fault(join.relation.span(), "this join has no ON")
                        .hint("Say how the tables match, or write CROSS JOIN for every pair."));
                }
                parts.push(part);
            }
        }
        Ok(parts)
    }

    fn join(&mut self, joiner: &'static str, factor: &TableFactor, constraint: &JoinConstraint) -> Checked<Joined> {
        let (source, table) = self.factor(factor)?;
        let (id, relation) = (table.id, table.relation.clone());
        if self.frame().tables.iter().any(|other| other.name.eq_ignore_ascii_case(&table.name)) {
            return Err(fault(factor.span(), format!("two tables are called \"{}\"", table.name))
                .hint("Give each its own name with AS."));
        }
        self.frame().tables.push(table);
        let is_outer_on_right = matches!(joiner, "right join" | "full join");
        let on = match constraint {
            JoinConstraint::None => None,
            JoinConstraint::On(on) => Some(self.condition(on, "ON")?),
            JoinConstraint::Using(names) if !is_outer_on_right => self.using(names)?,
            _ => return Err(unsupported(factor.span(), "this way to match tables").hint("Write the match with ON.")),
        };
        match (joiner, &relation) {
            ("from", None) => self.needs_recompute("it does not begin with a stream"),
            _ if is_outer_on_right => self.needs_recompute("it has a right or full join"),
            ("join" | "left join", Some(_)) if !on.as_ref().is_some_and(|on| ties(on, id)) => {
                self.needs_recompute("a join has no equality in its ON");
            }
            _ => {}
        }
        Ok(Joined { id, relation, joiner, source, on })
    }

    fn using(&mut self, names: &[ObjectName]) -> Checked<Option<Term>> {
        let mut all = None;
        for name in names {
            let ident = Ident::with_span(name.span(), name_of(name));
            let mut joined = self.frame().tables.pop().expect("the joined table was just added");
            let left = self.column(None, &ident);
            if let Some(at) = joined.position(&ident.value) {
                (joined.fields[at].needs_table_name, joined.fields[at].in_star) = (true, false);
            }
            let table = Ident::with_span(name.span(), &joined.name);
            self.frame().tables.push(joined);
            let right = self.column(Some(&table), &ident)?;
            let equal = self.binary(left?, &BinaryOperator::Eq, right)?;
            self.row_sources.extend(equal.sources());
            all = Some(match all {
                Some(all) => self.binary(all, &BinaryOperator::And, equal)?,
                None => equal,
            });
        }
        Ok(all)
    }

    fn factor(&mut self, factor: &TableFactor) -> Checked<(String, Table)> {
        let ((source, mut table), alias) = match factor {
            TableFactor::Table { name, alias, args: Some(call), with_ordinality: false, .. } => {
                let arguments = self.arguments(&call.args, name.span())?;
                (self.table_function(&name_of(name), arguments, alias.as_ref(), name.span())?, alias)
            }
            TableFactor::Function { name, args, alias, with_ordinality: false, .. } => {
                let arguments = self.arguments(args, name.span())?;
                (self.table_function(&name_of(name), arguments, alias.as_ref(), name.span())?, alias)
            }
            TableFactor::UNNEST { alias, array_exprs, with_offset: false, with_ordinality: false, .. } => {
                let arguments = array_exprs.iter().map(|expr: &Expr| self.term(expr)).collect::<Checked<_>>()?;
                (self.table_function("unnest", arguments, alias.as_ref(), factor.span())?, alias)
            }
            TableFactor::Table {
                name, alias, args: None, version: None, sample: None, partitions, with_hints, ..
            } if partitions.is_empty() && with_hints.is_empty() => {
                (self.named_table(&name_of(name), name.span())?, alias)
            }
            TableFactor::Derived { lateral: false, subquery, alias, sample: None } => {
                self.needs_recompute("it has a subquery");
                // It may read the tables of outer queries, but not those beside it.
                let beside = std::mem::take(&mut self.frame().tables);
                let block = self.query(subquery)?;
                self.frame().tables = beside;
                let id = self.new_id();
                ((format!("({})", block.traced_sql()), block.as_table(id)), alias)
            }
            _ => return Err(unsupported(factor.span(), "this kind of table")),
        };
        alias.iter().try_for_each(|alias| rename(&mut table, alias))?;
        Ok((source, table))
    }

    fn named_table(&mut self, name: &str, span: Span) -> Checked<(String, Table)> {
        let id = self.new_id();
        if let Some(own) = self.with_tables.iter().rfind(|table| table.name.eq_ignore_ascii_case(name)) {
            return Ok((format!("w{}", own.id), Table { id, ..own.clone() }));
        }
        let find = |name: &str| self.inputs.iter().find(|(stream, _)| stream.eq_ignore_ascii_case(name));
        let (stream, view) = split_name(name, |name| find(name).is_some());
        let is_object = |kind| kind == StreamKind::Object;
        let Some((stream, input)) =
            find(stream).filter(|(_, input)| view != Some(View::All) || is_object(input.schema.kind))
        else {
            let suggestion = did_you_mean(stream, self.inputs.keys().map(String::as_str));
            let mut error = fault(span, format!("there is no stream called \"{name}\"{suggestion}"))
                .hint("A query reads the reader's objects and associations, models, and other queries.");
            error.unknown_stream = true;
            return Err(error);
        };
        let schema = &input.schema;
        let view = view.unwrap_or(if is_object(schema.kind) { View::Live } else { View::All });
        let mut fields: Vec<Field> = Vec::with_capacity(schema.columns.len());
        for (at, column) in schema.columns.iter().enumerate() {
            let is_id = is_object(schema.kind) && at == object::ID;
            let sources = match &input.lineage {
                Some(lineage) => lineage.columns.get(&column.name).cloned().unwrap_or_default(),
                None => Sources::from([(stream.clone(), column.source().to_owned())]),
            };
            let stored = if is_id { KEY.to_owned() } else { format!("c{at}") };
            let field = Field::new(&column.name, column.ty.into(), stored, sources);
            fields.push(Field { column: Some(column.clone()), in_star: at > UNPARSED, ..field });
        }
        if view == View::Changes {
            fields.extend(EVENT_FIELDS.map(|(name, ty, stored)| Field::new(name, ty, stored, Sources::new())));
        }
        self.row_sources.extend(input.lineage.iter().flat_map(|lineage| lineage.rows.iter().cloned()));
        let relation = Relation { stream: stream.clone(), view };
        self.reads.entry(relation.clone()).or_default();
        let key = Some(schema.key.clone());
        Ok((
            relation.table(),
            Table { id, name: name.to_owned(), fields, relation: Some(relation), key, ..Table::default() },
        ))
    }

    /// Each is SQLite's `json_each` over an array that one of our functions makes.
    fn table_function(
        &mut self,
        name: &str,
        arguments: Vec<Term>,
        alias: Option<&TableAlias>,
        span: Span,
    ) -> Checked<(String, Table)> {
        let sources: Sources = arguments.iter().flat_map(Term::sources).collect();
        self.row_sources.extend(sources.iter().cloned());
        let made_from = arguments.iter().flat_map(Term::tables).collect();
        let field = |name: &str, ty, stored: &str| Field::new(name, ty, stored, sources.clone());
        let (array, fields) = match (name, arguments.as_slice()) {
            ("hop", _) => {
                let bounds =
                    [field("window_start", Ty::Time, "value ->> 0"), field("window_end", Ty::Time, "value ->> 1")];
                (calendar::hop(arguments, span)?, bounds.to_vec())
            }
            ("unnest" | "json_each", [list]) => {
                let function =
                    if list.ty == Ty::Json || name == "json_each" { "spoke_json_items" } else { "spoke_options" };
                let value = field("value", Ty::Text, "value");
                let by_alias = alias.filter(|alias| alias.columns.is_empty());
                let by_alias =
                    by_alias.map(|alias| Field { name: alias.name.value.clone(), in_star: false, ..value.clone() });
                (
                    Term::call(Ty::Json, function, [coerce(list.clone(), Ty::Text)?]),
                    [value].into_iter().chain(by_alias).collect(),
                )
            }
            _ => {
                return Err(unsupported(span, &format!("this call of {name} in FROM"))
                    .hint("The table functions are unnest(list) and hop(time, size, slide, zone)."));
            }
        };
        let table = Table { id: self.new_id(), name: name.to_owned(), fields, made_from, ..Table::default() };
        Ok((format!("json_each({})", array.sql()), table))
    }
}

pub fn rename(table: &mut Table, alias: &TableAlias) -> Checked<()> {
    table.name = alias.name.value.clone();
    if !alias.columns.is_empty() && (table.relation.is_some() || alias.columns.len() > table.fields.len()) {
        return Err(
            fault(alias.name.span, "these column names do not fit the table").hint("Rename columns in the SELECT.")
        );
    }
    table.fields.iter_mut().zip(&alias.columns).for_each(|(field, column)| field.name = column.name.value.clone());
    Ok(())
}

/// Whether a join's condition requires something of this table alone to equal something of those before it.
fn ties(on: &Term, table: usize) -> bool {
    let Node::Form(template, sides) = &on.node else { return false };
    let tied = |own: &Term, other: &Term| {
        own.tables().into_iter().eq([table]) && !other.tables().is_empty() && !other.tables().contains(&table)
    };
    match (template.as_str(), sides.as_slice()) {
        ("({} and {})", _) => sides.iter().any(|side| ties(side, table)),
        ("({} = {})", [left, right]) => tied(left, right) || tied(right, left),
        _ => false,
    }
}
