//! Function calls: aggregates, window functions, and `before` and `changed` of event queries.

use sqlparser::ast::{
    DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments, Ident,
    NamedWindowExpr, OrderByExpr, Spanned, WindowFrameBound, WindowFrameUnits, WindowSpec, WindowType,
};
use sqlparser::tokenizer::Span;

use super::error::{Checked, fault, unsupported};
use super::functions::{self, to_json, wrong_count};
use super::parse::name_of;
use super::query::direction;
use super::scope::{Compiler, View};
use super::term::{ColumnRef, Fold, FoldKind, Node, Term, holes};
use super::types::{as_text, coerce, convert, storable, unify};
use crate::runtime::Ty;

/// The name in SQLite of an event's column before the change.
pub fn before_name(stored: &str) -> String {
    format!("before_{stored}")
}

/// A piece of a template, with its arguments.
#[derive(Default)]
struct Clause(String, Vec<Term>);

/// An aggregate or window function before its FILTER and OVER.
struct Core {
    function: &'static str,
    arguments: Vec<Term>,
    ty: Ty,
    kind: Option<FoldKind>,
    /// Turns what SQLite's function gives into the result.
    finish: Finish,
}

enum Finish {
    AsIs,
    ToInteger(Ty),
    FromFloat,
    Join(Term),
    JsonArray,
}

impl Compiler<'_> {
    pub fn arguments(&mut self, arguments: &[FunctionArg], span: Span) -> Checked<Vec<Term>> {
        let argument = |argument: &FunctionArg| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => self.term(expr),
            _ => Err(unsupported(span, "this kind of argument")),
        };
        arguments.iter().map(argument).collect()
    }

    pub fn function(&mut self, function: &Function) -> Checked<Term> {
        let (name, span) = (name_of(&function.name), function.name.span());
        let is_plain = function.within_group.is_empty()
            && function.null_treatment.is_none()
            && function.parameters == FunctionArguments::None;
        let (arguments, distinct, order) = match &function.args {
            FunctionArguments::None if is_plain => (&[][..], false, &[][..]),
            FunctionArguments::List(list) if is_plain => {
                let order = match list.clauses.as_slice() {
                    [] => &[][..],
                    [FunctionArgumentClause::OrderBy(order)] => order,
                    _ => return Err(unsupported(span, "this form of call")),
                };
                (list.args.as_slice(), list.duplicate_treatment == Some(DuplicateTreatment::Distinct), order)
            }
            _ => return Err(unsupported(span, "this form of call")),
        };
        let arguments = match (name.as_str(), arguments) {
            ("count", [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)]) => vec![Term::whole(Ty::Integer, 1)],
            ("before" | "changed", [FunctionArg::Unnamed(FunctionArgExpr::Expr(column))]) => {
                return self.before_or_changed(&name, column, span);
            }
            _ => self.arguments(arguments, span)?,
        };
        let core = match aggregate(&name, &arguments)? {
            Some(core) => core,
            None => match (window_only(&name, &arguments, span)?, &function.over) {
                (Some(core), Some(_)) => core,
                (Some(_), None) => return Err(fault(span, format!("{name} needs OVER"))),
                (None, None) if !distinct && order.is_empty() && function.filter.is_none() => {
                    return functions::scalar(&name, arguments, span);
                }
                (None, _) => {
                    functions::scalar(&name, arguments, span)?;
                    return Err(fault(span, format!("{name} is not an aggregate")));
                }
            },
        };
        self.finish_call(function, core, distinct, order)
    }

    fn finish_call(&mut self, function: &Function, core: Core, distinct: bool, order: &[OrderByExpr]) -> Checked<Term> {
        let (span, over) = (function.name.span(), function.over.as_ref());
        let filter = function.filter.as_ref().map(|filter| coerce(self.term(filter)?, Ty::Bool)).transpose()?;
        let mut sorting = self.order_clause(order)?;
        if over.is_none() && matches!(core.finish, Finish::Join(_) | Finish::JsonArray) {
            // Without a full order, the list would follow however the rows happen to be stored.
            sorting.0 += if order.is_empty() { " order by {}" } else { ", {}" };
            sorting.1.push(core.arguments[0].clone());
        }
        let fold = core.kind.map(|kind| {
            let value = core.arguments[0].clone();
            let counted =
                |test: &Term| Term::form(value.ty, "(case when {} then {} end)", [test.clone(), value.clone()]);
            Box::new(Fold { kind, distinct, argument: filter.as_ref().map_or_else(|| value.clone(), counted) })
        });
        let filter = filter.map(|test| Clause(" filter (where {})".into(), vec![test])).unwrap_or_default();
        let window = over.map(|over| self.window(over)).transpose()?.unwrap_or_default();
        let template = format!(
            "{}({}{}{}){}{}",
            core.function,
            if distinct { "distinct " } else { "" },
            holes(core.arguments.len()),
            sorting.0,
            filter.0,
            window.0
        );
        let call = Box::new(Term::form(core.ty, template, [core.arguments, sorting.1, filter.1, window.1].concat()));
        let nested =
            |node: &Node| matches!(node, Node::Window(_)) || (over.is_none() && matches!(node, Node::Aggregate { .. }));
        if let Some(inner) = call.find(&nested) {
            return Err(fault(inner.span, "aggregates and window functions cannot be nested").hint("Use a subquery."));
        }
        let node = match over {
            Some(_) if distinct || !order.is_empty() => {
                return Err(unsupported(span, "DISTINCT or ORDER BY inside a window function"));
            }
            Some(_) => {
                self.needs_recompute("it has a window function");
                Node::Window(call)
            }
            None => {
                if fold.is_none() {
                    self.needs_recompute("it gathers values into a list");
                }
                Node::Aggregate { fold, call }
            }
        };
        let term = Term::new(core.ty, node, span);
        Ok(match core.finish {
            Finish::AsIs => term,
            Finish::ToInteger(ty) => convert(term, Ty::Integer, true)?.retyped(ty),
            Finish::FromFloat => Term::call(Ty::Number, "spoke_from_float", [term]),
            Finish::Join(separator) => Term::call(Ty::Text, "spoke_join", [term, separator]),
            Finish::JsonArray => Term::form(Ty::Json, "('[' || spoke_join({}, ',') || ']')", [term]),
        })
    }

    fn order_clause(&mut self, order: &[OrderByExpr]) -> Checked<Clause> {
        let mut clause = Clause::default();
        for entry in order {
            clause.0 += &format!("{} {{}} {}", if clause.1.is_empty() { " order by" } else { "," }, direction(entry)?);
            clause.1.push(storable(self.term(&entry.expr)?)?);
        }
        Ok(clause)
    }

    fn window(&mut self, over: &WindowType) -> Checked<Clause> {
        let spec = match over {
            WindowType::NamedWindow(name) => self.named_window(name)?,
            WindowType::WindowSpec(spec) => match &spec.window_name {
                None => spec.clone(),
                Some(name) => {
                    let base = self.named_window(name)?;
                    let order_by = [base.order_by, spec.order_by.clone()].concat();
                    WindowSpec { partition_by: base.partition_by, order_by, ..spec.clone() }
                }
            },
        };
        let partition = spec.partition_by.iter().map(|expr| storable(self.term(expr)?)).collect::<Checked<Vec<_>>>()?;
        let order = self.order_clause(&spec.order_by)?;
        let mut sql =
            if partition.is_empty() { String::new() } else { format!("partition by {}", holes(partition.len())) };
        sql += &order.0;
        if let Some(frame) = &spec.window_frame {
            let offset_ty = match (&frame.units, order.1.first().map(|key| key.ty)) {
                (WindowFrameUnits::Range, Some(Ty::Time | Ty::Date | Ty::Interval)) => Some(Ty::Interval),
                (WindowFrameUnits::Range, key) if key != Some(Ty::Integer) => None,
                _ => Some(Ty::Integer),
            };
            let start = self.bound(&frame.start_bound, offset_ty)?;
            let end = self.bound(frame.end_bound.as_ref().unwrap_or(&WindowFrameBound::CurrentRow), offset_ty)?;
            sql += &format!(" {} between {start} and {end}", frame.units);
        }
        Ok(Clause(format!(" over ({sql})"), [partition, order.1].concat()))
    }

    fn named_window(&mut self, name: &Ident) -> Checked<WindowSpec> {
        let found = self.frame().windows.iter().find(|window| window.0.value.eq_ignore_ascii_case(&name.value));
        match found.map(|window| &window.1) {
            Some(NamedWindowExpr::WindowSpec(spec)) if spec.window_name.is_none() => Ok(spec.clone()),
            _ => Err(fault(name.span, format!("no window called \"{}\" is written out in WINDOW", name.value))),
        }
    }

    fn bound(&mut self, bound: &WindowFrameBound, offset_ty: Option<Ty>) -> Checked<String> {
        let (offset, side) = match bound {
            WindowFrameBound::Preceding(Some(offset)) => (offset, "preceding"),
            WindowFrameBound::Following(Some(offset)) => (offset, "following"),
            other => return Ok(other.to_string()),
        };
        let term = self.term(offset)?;
        let count = offset_ty.map(|ty| coerce(term, ty)).transpose()?.and_then(|term| term.as_whole());
        let error = || fault(offset.span(), "a frame's offset is a constant count of rows, or an interval over a time");
        Ok(format!("{} {side}", count.ok_or_else(error)?))
    }

    fn before_or_changed(&mut self, name: &str, column: &Expr, span: Span) -> Checked<Term> {
        let mut now = self.term(column)?;
        if now.quoted().is_some() {
            now = self.column(None, &Ident::with_span(now.span, now.quoted().unwrap_or_default()))?;
        }
        let of_event = |column: &ColumnRef| {
            let table = self.table(column.table)?;
            table.relation.as_ref().filter(|relation| relation.view == View::Changes)?;
            table.fields.iter().find(|field| field.stored == column.stored)?.column.as_ref()
        };
        let before = match &now.node {
            Node::Column(column) if of_event(column).is_some() => {
                let stored = before_name(&column.stored);
                Term::new(now.ty, Node::Column(Box::new(ColumnRef { stored, ..*column.clone() })), span)
            }
            _ => {
                return Err(fault(span, format!("{name} takes a column of a stream's changes"))
                    .hint(format!("Write it as in: select {name}(dealstage) from deals_changes")));
            }
        };
        Ok(if name == "before" { before } else { Term::form(Ty::Bool, "({} is not {})", [before, now]) })
    }
}

fn aggregate(name: &str, arguments: &[Term]) -> Checked<Option<Core>> {
    let core = |function, argument: Term, ty, kind, finish| {
        Some(Core { function, arguments: vec![argument], ty, kind, finish })
    };
    let [value, rest @ ..] = arguments else { return Ok(None) };
    let value = storable(value.clone())?;
    let ty = value.ty;
    Ok(match (name, rest) {
        ("count", []) => core("count", value, Ty::Integer, Some(FoldKind::Count), Finish::AsIs),
        ("min", []) => core("min", value, ty, Some(FoldKind::Min), Finish::AsIs),
        ("max", []) => core("max", value, ty, Some(FoldKind::Max), Finish::AsIs),
        ("bool_and" | "every", []) => {
            core("min", coerce(value, Ty::Bool)?, Ty::Bool, Some(FoldKind::Min), Finish::AsIs)
        }
        ("bool_or", []) => core("max", coerce(value, Ty::Bool)?, Ty::Bool, Some(FoldKind::Max), Finish::AsIs),
        ("sum" | "avg", []) => {
            let finish = match (name, ty) {
                (_, Ty::Interval) => Finish::ToInteger(ty),
                ("sum", Ty::Integer | Ty::Bool) => Finish::ToInteger(Ty::Integer),
                _ => Finish::AsIs,
            };
            let number = coerce(
                if matches!(ty, Ty::Bool | Ty::Interval) { value.retyped(Ty::Integer) } else { value },
                Ty::Number,
            )?;
            let (function, kind) =
                if name == "sum" { ("spoke_sum", FoldKind::Sum) } else { ("spoke_avg", FoldKind::Avg) };
            core(function, number, Ty::Number, Some(kind), finish)
        }
        ("string_agg" | "group_concat", [] | [_]) => {
            let separator =
                rest.first().map_or(Ok(Term::text(",")), |separator| coerce(separator.clone(), Ty::Text))?;
            // Joining with nothing drops the mark by which SQLite would embed JSON in place of quoting it.
            let text = Term::form(Ty::Text, "({} || '')", [as_text(value)?]);
            core("json_group_array", text, Ty::Json, None, Finish::Join(separator))
        }
        ("json_agg" | "json_group_array" | "array_agg", []) => {
            core("json_group_array", to_json(value)?, Ty::Json, None, Finish::JsonArray)
        }
        _ => None,
    })
}

fn window_only(name: &str, arguments: &[Term], span: Span) -> Checked<Option<Core>> {
    const NAMES: [&str; 11] = [
        "row_number",
        "rank",
        "dense_rank",
        "percent_rank",
        "cume_dist",
        "ntile",
        "lag",
        "lead",
        "first_value",
        "last_value",
        "nth_value",
    ];
    let Some(function) = NAMES.into_iter().find(|known| *known == name) else { return Ok(None) };
    let count = |term: &Term| coerce(term.clone(), Ty::Integer);
    let (arguments, ty, finish) = match (name, arguments) {
        ("row_number" | "rank" | "dense_rank", []) => (vec![], Ty::Integer, Finish::AsIs),
        ("percent_rank" | "cume_dist", []) => (vec![], Ty::Number, Finish::FromFloat),
        ("ntile", [tiles]) => (vec![count(tiles)?], Ty::Integer, Finish::AsIs),
        ("lag" | "lead" | "first_value" | "last_value", [value]) => {
            (vec![storable(value.clone())?], value.ty, Finish::AsIs)
        }
        ("lag" | "lead" | "nth_value", [value, offset]) => {
            (vec![storable(value.clone())?, count(offset)?], value.ty, Finish::AsIs)
        }
        ("lag" | "lead", [value, offset, otherwise]) => {
            let (ty, mut both) = unify(vec![value.clone(), otherwise.clone()])?;
            both.insert(1, count(offset)?);
            (both, ty, Finish::AsIs)
        }
        _ => return Err(wrong_count(name, span)),
    };
    Ok(Some(Core { function, arguments, ty, kind: None, finish }))
}
