//! Traces: a hidden column that says which stored rows a result's row shows, so that erasure can find it.
//!
//! A trace is text with one `["stream","key"],` for each such row. That form can be joined with `||`.

use spoke_proto::schema::SOURCE_ID;
use spoke_proto::{Schema, StreamKind};

use super::from::KEY;
use super::query::Block;
use super::scope::{Compiler, Table, View};
use super::term::{Node, Term};
use crate::runtime::Ty;

/// The column's name in SQLite.
pub const TRACE: &str = "trace";
const GATHER: &str = "select group_concat(trace, '')";

/// The streams and keys in a trace. An outer join leaves a key null.
pub fn traced_rows(trace: &str) -> serde_json::Result<Vec<(String, String)>> {
    let rows: Vec<(String, Option<String>)> = serde_json::from_str(&format!("[{}]", trace.trim_end_matches(',')))?;
    Ok(rows.into_iter().filter_map(|(stream, key)| Some((stream, key?))).collect())
}

pub fn trace_of(stream: &str, key: &str) -> String {
    format!("{},", serde_json::json!([stream, key]))
}

fn entry(stream: &str, key: Term) -> Term {
    Term::form(Ty::Text, format!("'[\"{stream}\",' || json_quote({{}}) || '],'"), [key])
}

fn joined(parts: impl IntoIterator<Item = Term>) -> Option<Term> {
    let parts = Vec::from_iter(parts);
    (!parts.is_empty()).then(|| Term::form(Ty::Text, format!("({})", vec!["{}"; parts.len()].join(" || ")), parts))
}

/// The trace of a subquery or a WITH table in FROM.
pub fn passed_on(table: &Table) -> Option<Term> {
    table.is_traced.then(|| Term::form(Ty::Text, format!("coalesce(t{}.{TRACE}, '')", table.id), []))
}

/// The SELECT that gives the trace of a subquery which stands for a value. Each runs its subquery a second time, so
/// they do not nest, or the SQL would double at every level.
pub fn of_value(block: &Block) -> Option<String> {
    let sql = block.traced_sql();
    (block.trace.is_some() && !sql.contains(GATHER)).then(|| format!("{GATHER} from ({sql})"))
}

/// The trace of a row that stands for several, as a group does: the records whose ids they all share.
pub fn of_shared(terms: impl IntoIterator<Item = Term>) -> Option<Term> {
    let entries = |term: Term| {
        let ids = term.sources().into_iter().filter(|(_, column)| column == "_id" && is_plain_text(&term));
        Vec::from_iter(ids.map(|(object, _)| entry(&object, term.clone())))
    };
    joined(terms.into_iter().flat_map(entries))
}

fn is_plain_text(term: &Term) -> bool {
    match &term.node {
        Node::Column(_) => term.ty == Ty::Text,
        Node::Group(_, inner) => is_plain_text(inner),
        Node::Form(template, inner) => template == "nullif({}, '')" && is_plain_text(&inner[0]),
        _ => false,
    }
}

fn can_be_erased(schema: &Schema) -> bool {
    matches!(schema.kind, StreamKind::Object | StreamKind::Query) || schema.position(SOURCE_ID).is_some()
}

impl Compiler<'_> {
    /// The trace of a finished SELECT. A table that only filters its rows shows in none of them.
    pub fn trace(&self, block: &Block) -> Option<Term> {
        let items = || block.items.iter().map(|item| &item.term);
        if block.distinct {
            return of_shared(items().cloned());
        }
        if let Some(groups) = &block.groups {
            let group =
                |(at, term): (usize, &Term)| Term::new(term.ty, Node::Group(at, term.clone().into()), term.span);
            return of_shared(groups.iter().enumerate().map(group));
        }
        let (mut shown, mut parts) = (std::collections::BTreeSet::new(), Vec::new());
        for item in items() {
            shown.extend(item.tables());
            item.visit(&mut |term| {
                if let Node::Subquery { trace: Some(sql), .. } = &term.node {
                    let (sql, sources) = (sql.clone(), Default::default());
                    let gathered = Node::Subquery { sql, sources, outer: Vec::new(), trace: None };
                    parts.push(Term::form(Ty::Text, "coalesce({}, '')", [Term::new(Ty::Text, gathered, term.span)]));
                }
            });
        }
        // Backwards, since a table function shows the tables before it that it is given.
        for part in block.from.iter().rev() {
            let Some(table) = self.table(part.id).filter(|_| shown.contains(&part.id)) else { continue };
            shown.extend(&table.made_from);
            parts.extend(match &table.relation {
                // An event's own row is in `_source_id`.
                Some(relation) if relation.view == View::Changes => None,
                Some(relation) => can_be_erased(&self.inputs[&relation.stream].schema)
                    .then(|| entry(&relation.stream, Term::form(Ty::Text, format!("t{}.{KEY}", table.id), []))),
                None => passed_on(table),
            });
        }
        joined(parts)
    }
}
