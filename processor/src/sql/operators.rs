//! Arithmetic on numbers and times. None of it is SQLite's, which truncates quotients and overflows into floats.

use spoke_proto::time::DAY_MS;

use super::error::{Checked, fault};
use super::term::{Node, Term};
use super::types::{coerce, interval, literal};
use crate::runtime::Ty;

pub fn negate(term: Term) -> Checked<Term> {
    let node = match (&term.node, term.ty) {
        (Node::Whole(whole), Ty::Integer | Ty::Interval) => Node::Whole(whole.saturating_neg()),
        (Node::Months { months, ms }, _) => Node::Months { months: -months, ms: -ms },
        _ => return arithmetic(Term::whole(Ty::Integer, -1), '*', term),
    };
    Ok(Term { node, ..term })
}

pub fn arithmetic(left: Term, op: char, right: Term) -> Checked<Term> {
    use Ty::{Date, Integer, Interval, Months, Null, Number, Time};
    let (left_ty, right_ty) = (left.ty, right.ty);
    let (left, right) = (operand(left, right_ty)?, operand(right, left_ty)?);
    let whole = |ty, left, right| Term::form(ty, format!("spoke_whole('{op}', {{}}, {{}})"), [left, right]);
    let exact = |left: Term, right: Term| -> Checked<Term> {
        let [left, right] = [left, right].map(|term| if term.ty == Interval { term.retyped(Integer) } else { term });
        Ok(Term::form(
            Number,
            format!("spoke_exact('{op}', {{}}, {{}})"),
            [coerce(left, Number)?, coerce(right, Number)?],
        ))
    };
    Ok(match (left.ty, op, right.ty) {
        (Integer | Null, '+' | '-' | '*' | '%', Integer | Null) => whole(Integer, left, right),
        (Integer | Number | Null, _, Integer | Number | Null) | (Interval, '/', Interval) => exact(left, right)?,
        (Time | Date, '+' | '-', Interval) | (Interval, '+', Time | Date) => whole(Time, left, right),
        (Time | Date, '+' | '-', Months) => {
            let Node::Months { months, ms } = (if op == '-' { negate(right)? } else { right }).node else {
                return Err(fault(left.span, "a number of months must be a constant"));
            };
            Term::call(Time, "spoke_add_months", [left, Term::whole(Integer, months), Term::whole(Integer, ms)])
        }
        (Months | Integer, '+', Date) | (Months, '+', Time) => arithmetic(right, op, left)?,
        (Date, '+' | '-', Integer) => whole(Date, left, arithmetic(right, '*', Term::whole(Integer, DAY_MS))?),
        (Date, '-', Date) => Term::form(Integer, format!("(({{}} - {{}}) / {DAY_MS})"), [left, right]),
        (Time | Date, '-', Time | Date) | (Interval, '+' | '-', Interval) => whole(Interval, left, right),
        (Interval, '*' | '/', Integer | Number) | (Integer | Number, '*', Interval) => {
            Term::call(Interval, "spoke_integer", [exact(left, right)?])
        }
        (one, _, other) => {
            let hint = if one.is_time() || other.is_time() {
                "Add or subtract an interval, as in now() - interval '30 days'."
            } else {
                "Convert text with cast(x as numeric), and join texts with ||."
            };
            return Err(
                fault(left.span.union(&right.span), format!("{op} does not work on {one} and {other}")).hint(hint)
            );
        }
    })
}

/// Quoted text beside a time is a time or a length of time, and beside anything else a number.
fn operand(term: Term, other: Ty) -> Checked<Term> {
    match (term.quoted(), other) {
        (None, _) => Ok(term),
        (Some(text), Ty::Time | Ty::Date) => literal(text, other, term.span).or_else(|_| interval(text, term.span)),
        (Some(text), Ty::Interval | Ty::Months) => literal(text, Ty::Time, term.span),
        (Some(text), _) => literal(text, Ty::Number, term.span),
    }
}
