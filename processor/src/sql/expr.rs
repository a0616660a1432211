//! Expressions.

use sqlparser::ast::{
    BinaryOperator, CaseWhen, CastKind, CeilFloorKind, DataType, DateTimeField, Expr, InTarget, Query, Spanned,
    TimezoneInfo, TrimWhereField, UnaryOperator, Value, ValueWithSpan,
};

use super::error::{Checked, fault, unsupported};
use super::operators::{arithmetic, negate};
use super::parse::{MAX_NESTING, too_deep};
use super::query::Block;
use super::scope::Compiler;
use super::term::{Node, Term, holes};
use super::types::{self, coerce, convert, unify};
use super::{calendar, functions};
use crate::runtime::{Exact, Ty};

impl Compiler<'_> {
    pub fn term(&mut self, expr: &Expr) -> Checked<Term> {
        self.depth += 1;
        if self.depth > MAX_NESTING {
            return Err(too_deep(expr.span()));
        }
        let term = self.term_inside(expr)?;
        self.depth -= 1;
        Ok(term)
    }

    fn terms<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>) -> Checked<Vec<Term>> {
        exprs.into_iter().map(|expr| self.term(expr)).collect()
    }

    fn typed(&mut self, expr: &Expr, ty: Ty) -> Checked<Term> {
        coerce(self.term(expr)?, ty)
    }

    /// A test of values that are first brought to one type.
    fn test<'e>(&mut self, template: &str, exprs: impl IntoIterator<Item = &'e Expr>) -> Checked<Term> {
        Ok(Term::form(Ty::Bool, template, unify(self.terms(exprs)?)?.1))
    }

    /// Syntax that stands for a plain function.
    fn sugar<'e>(&mut self, name: &str, whole: &Expr, exprs: impl IntoIterator<Item = &'e Expr>) -> Checked<Term> {
        functions::scalar(name, self.terms(exprs)?, whole.span())
    }

    fn term_inside(&mut self, expr: &Expr) -> Checked<Term> {
        let truth = |compiler: &mut Self, template: &str, inner| {
            Ok(Term::form(Ty::Bool, template, [compiler.typed(inner, Ty::Bool)?]))
        };
        match expr {
            Expr::Identifier(name) => self.column(None, name),
            Expr::CompoundIdentifier(parts) if parts.len() == 2 => self.column(Some(&parts[0]), &parts[1]),
            Expr::Nested(inner) => self.term(inner),
            Expr::Value(value) => constant(value),
            Expr::TypedString(typed) => {
                coerce(constant(&typed.value)?, types::named(&typed.data_type, typed.value.span)?.0)
            }
            Expr::Interval(interval) => {
                let amount = self.term(&interval.value)?;
                let text =
                    amount.quoted().map(str::to_owned).or_else(|| amount.as_whole().map(|whole| whole.to_string()));
                let text = text.filter(|_| interval.last_field.is_none()).ok_or_else(|| {
                    fault(amount.span, "an interval must be a constant")
                        .hint("Multiply one, as in n * interval '1 day'.")
                })?;
                let unit = interval.leading_field.as_ref().map(|unit| format!(" {unit}")).unwrap_or_default();
                types::interval(&format!("{text}{unit}"), amount.span)
            }
            Expr::BinaryOp { left, op, right } => {
                let (left, right) = (self.term(left)?, self.term(right)?);
                self.binary(left, op, right)
            }
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => truth(self, "(not {})", expr),
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => negate(self.term(expr)?),
            Expr::UnaryOp { op: UnaryOperator::Plus, expr } => {
                arithmetic(Term::whole(Ty::Integer, 0), '+', self.term(expr)?)
            }
            Expr::IsNull(inner) => self.test("({} is null)", [&**inner]),
            Expr::IsNotNull(inner) => self.test("({} is not null)", [&**inner]),
            Expr::IsTrue(inner) => truth(self, "({} is 1)", inner),
            Expr::IsNotTrue(inner) => truth(self, "({} is not 1)", inner),
            Expr::IsFalse(inner) => truth(self, "({} is 0)", inner),
            Expr::IsNotFalse(inner) => truth(self, "({} is not 0)", inner),
            Expr::IsDistinctFrom(left, right) => self.test("({} is not {})", [&**left, right]),
            Expr::IsNotDistinctFrom(left, right) => self.test("({} is {})", [&**left, right]),
            Expr::Between { expr, negated, low, high } => {
                Ok(not_if(*negated, self.test("({} between {} and {})", [&**expr, low, high])?))
            }
            Expr::In { expr, target: InTarget::List(list), negated, .. } => {
                let template = format!("({{}} in ({}))", holes(list.len()));
                Ok(not_if(*negated, self.test(&template, [&**expr].into_iter().chain(list))?))
            }
            Expr::In { expr, target: InTarget::Subquery(query), negated, .. } => {
                Ok(not_if(*negated, self.in_subquery(expr, query)?))
            }
            Expr::Exists { subquery, negated } => {
                let rows = self.subquery(subquery, |block| Ok((Ty::Bool, block.sql())))?;
                Ok(not_if(*negated, Term::form(Ty::Bool, "(exists {})", [rows])))
            }
            // SQLite would take the first of several rows.
            Expr::Subquery(query) => self.subquery(query, |block| {
                Ok((only_item(&block)?.ty, format!("select spoke_only(c0) from ({})", block.sql())))
            }),
            Expr::Like { negated, any: false, expr: text, pattern, escape_char }
            | Expr::ILike { negated, any: false, expr: text, pattern, escape_char } => {
                let side = if matches!(expr, Expr::ILike { .. }) { "spoke_lower({})" } else { "{}" };
                let escape =
                    escape_char.as_ref().map_or(Ok(Term::text("\\")), |escape| self.typed(escape, Ty::Text))?;
                let arguments = [self.typed(text, Ty::Text)?, self.typed(pattern, Ty::Text)?, escape];
                Ok(not_if(*negated, Term::form(Ty::Bool, format!("({side} like {side} escape {{}})"), arguments)))
            }
            Expr::RLike { negated, expr: text, pattern, .. } => {
                Ok(not_if(*negated, self.sugar("regexp_like", expr, [&**text, pattern])?))
            }
            Expr::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            Expr::Cast { kind, expr: inner, data_type, format: None } => {
                let inner = self.term(inner)?;
                let (ty, places) = types::named(data_type, inner.span)?;
                let cast = convert(inner, ty, matches!(kind, CastKind::Cast | CastKind::DoubleColon))?;
                match places {
                    Some(places) => {
                        functions::scalar("round", vec![cast, Term::whole(Ty::Integer, places)], expr.span())
                    }
                    // It is no longer free to take another type.
                    None if cast.quoted().is_some() => Ok(Term::form(ty, "{}", [cast])),
                    None => Ok(cast),
                }
            }
            Expr::AtTimeZone { timestamp, time_zone } => {
                // As in PostgreSQL, a wall clock becomes an instant, and an instant a wall clock.
                let time = self.typed(timestamp, Ty::Time)?;
                let is_wall_clock = spells_wall_clock(timestamp).unwrap_or_else(|| time.is_wall_clock());
                let name = if is_wall_clock { "from_local" } else { "to_local" };
                functions::scalar(name, vec![time, self.term(time_zone)?], expr.span())
            }
            Expr::Extract { field, expr: time, .. } => {
                let time = self.term(time)?;
                calendar::part(Term { span: time.span, ..Term::text(&field.to_string()) }, time, Term::text("UTC"))
            }
            Expr::Ceil { expr: inner, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
                self.sugar("ceil", expr, [&**inner])
            }
            Expr::Floor { expr: inner, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
                self.sugar("floor", expr, [&**inner])
            }
            Expr::Position { expr: needle, r#in } => self.sugar("instr", expr, [&**r#in, needle]),
            Expr::Substring { expr: text, substring_from: Some(from), substring_for, .. } => {
                self.sugar("substr", expr, [&**text, from].into_iter().chain(substring_for.as_deref()))
            }
            Expr::Trim { trim_where, trim_what, expr: text, trim_characters } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    _ => "trim",
                };
                self.sugar(
                    name,
                    expr,
                    [&**text].into_iter().chain(trim_what.as_deref()).chain(trim_characters.iter().flatten()),
                )
            }
            Expr::Function(function) => self.function(function),
            _ => Err(unsupported(expr.span(), "this kind of expression")),
        }
    }

    fn in_subquery(&mut self, expr: &Expr, query: &Query) -> Checked<Term> {
        let mut needle = self.term(expr)?;
        let rows = self.subquery(query, |mut block| {
            let (ty, both) = unify(vec![needle.clone(), only_item(&block)?.clone()])?;
            (needle, block.items[0].term) = (both[0].clone(), both[1].clone());
            Ok((ty, block.sql()))
        })?;
        Ok(Term::form(Ty::Bool, "({} in {})", [needle, rows]))
    }

    fn case(&mut self, operand: Option<&Expr>, arms: &[CaseWhen], otherwise: Option<&Expr>) -> Checked<Term> {
        let tests = self.terms(operand.into_iter().chain(arms.iter().map(|arm| &arm.condition)))?;
        let tests = match operand {
            Some(_) => unify(tests)?.1,
            None => tests.into_iter().map(|test| coerce(test, Ty::Bool)).collect::<Checked<_>>()?,
        };
        let (ty, results) = unify(self.terms(arms.iter().map(|arm| &arm.result).chain(otherwise))?)?;
        let (mut tests, mut results) = (tests.into_iter(), results.into_iter());
        let mut arguments: Vec<Term> = tests.by_ref().take(operand.iter().len()).collect();
        arguments.extend(tests.zip(results.by_ref()).flat_map(<[Term; 2]>::from));
        arguments.extend(results);
        let [operand, otherwise] =
            [operand.map(|_| " {}"), otherwise.map(|_| " else {}")].map(Option::unwrap_or_default);
        Ok(Term::form(
            ty,
            format!("(case{operand}{}{otherwise} end)", " when {} then {}".repeat(arms.len())),
            arguments,
        ))
    }

    pub fn binary(&mut self, left: Term, op: &BinaryOperator, right: Term) -> Checked<Term> {
        use BinaryOperator as Op;
        let span = left.span.union(&right.span);
        match op {
            Op::And | Op::Or => {
                let template = if *op == Op::And { "({} and {})" } else { "({} or {})" };
                Ok(Term::form(Ty::Bool, template, [coerce(left, Ty::Bool)?, coerce(right, Ty::Bool)?]))
            }
            Op::Eq | Op::NotEq | Op::Lt | Op::LtEq | Op::Gt | Op::GtEq => {
                if left.node == Node::Null || right.node == Node::Null {
                    return Err(
                        fault(span, "a comparison with NULL is never true").hint("Write IS NULL or IS NOT NULL.")
                    );
                }
                let (_, sides) = unify(vec![left, right])?;
                if *op == Op::Eq {
                    self.index_equality([&sides[0], &sides[1]]);
                }
                Ok(Term::form(Ty::Bool, format!("({{}} {op} {{}})"), sides))
            }
            Op::Plus => arithmetic(left, '+', right),
            Op::Minus => arithmetic(left, '-', right),
            Op::Multiply => arithmetic(left, '*', right),
            Op::Divide => arithmetic(left, '/', right),
            Op::Modulo => arithmetic(left, '%', right),
            Op::StringConcat => Ok(Term::form(Ty::Text, "({} || {})", [types::as_text(left)?, types::as_text(right)?])),
            Op::Arrow => functions::json_at(left, right),
            Op::LongArrow => functions::scalar("json_extract", vec![left, right], span),
            Op::Regexp | Op::PGRegexMatch | Op::PGRegexNotMatch | Op::PGRegexIMatch | Op::PGRegexNotIMatch => {
                let flags = if matches!(op, Op::PGRegexIMatch | Op::PGRegexNotIMatch) { "i" } else { "" };
                let found = functions::scalar("regexp_like", vec![left, right, Term::text(flags)], span)?;
                Ok(not_if(matches!(op, Op::PGRegexNotMatch | Op::PGRegexNotIMatch), found))
            }
            _ => Err(unsupported(span, &format!("the operator {op}"))),
        }
    }
}

/// For a constant or a cast, whether it is written without a zone.
fn spells_wall_clock(expr: &Expr) -> Option<bool> {
    let is_bare = |value: &Value| {
        let text = value.to_string().to_lowercase();
        text.get("'2027-01-31".len()..).is_some_and(|clock| !clock.contains(['z', '+', '-']))
    };
    let is_zoneless =
        |ty: &DataType| !matches!(ty, DataType::Timestamp(_, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone));
    match expr {
        Expr::Nested(inner) => spells_wall_clock(inner),
        Expr::Value(constant) => Some(is_bare(&constant.value)),
        Expr::TypedString(typed) => Some(is_zoneless(&typed.data_type) && is_bare(&typed.value.value)),
        Expr::Cast { expr, data_type, .. } => Some(is_zoneless(data_type) && spells_wall_clock(expr).unwrap_or(true)),
        _ => None,
    }
}

fn not_if(negated: bool, test: Term) -> Term {
    if negated { Term::form(Ty::Bool, "(not {})", [test]) } else { test }
}

fn only_item(block: &Block) -> Checked<&Term> {
    match block.items.as_slice() {
        [_, extra, ..] => Err(fault(extra.term.span, "this subquery must have one column")),
        items => Ok(&items[0].term),
    }
}

fn constant(value: &ValueWithSpan) -> Checked<Term> {
    let (ty, node) = match &value.value {
        Value::Null => (Ty::Null, Node::Null),
        Value::Boolean(flag) => (Ty::Bool, Node::Whole((*flag).into())),
        Value::SingleQuotedString(text) | Value::EscapedStringLiteral(text) if !text.contains('\0') => {
            (Ty::Text, Node::Quoted(text.clone()))
        }
        Value::Number(digits, _) => match (digits.parse(), Exact::parse(digits)) {
            (Ok(whole), _) => (Ty::Integer, Node::Whole(whole)),
            (_, Some(number)) => (Ty::Number, Node::Exact(number)),
            _ => return Err(fault(value.span, format!("the number {digits} is out of range"))),
        },
        _ => return Err(unsupported(value.span, "this kind of constant")),
    };
    Ok(Term::new(ty, node, value.span))
}
