//! Scalar functions. Only those listed here can be called, so none of SQLite's loose ones can.

use spoke_proto::names::did_you_mean;
use sqlparser::tokenizer::Span;

use super::calendar;
use super::error::{Checked, fault};
use super::operators::arithmetic;
use super::term::{Node, Term};
use super::types::{as_text, coerce, convert, unify};
use crate::runtime::Ty::{Bool, Integer, Json, Number, Text, Time};
use crate::runtime::{self, Ty};

/// The names that users write, what SQLite calls, the parameters, how many of them are needed, and the result.
type Signature = (&'static [&'static str], &'static str, &'static [Ty], usize, Ty);

const PLAIN: &[Signature] = &[
    (&["lower"], "spoke_lower", &[Text], 1, Text),
    (&["upper"], "spoke_upper", &[Text], 1, Text),
    (&["length", "char_length"], "length", &[Text], 1, Integer),
    (&["trim", "btrim"], "trim", &[Text, Text], 1, Text),
    (&["ltrim"], "ltrim", &[Text, Text], 1, Text),
    (&["rtrim"], "rtrim", &[Text, Text], 1, Text),
    (&["substr", "substring"], "substr", &[Text, Integer, Integer], 2, Text),
    (&["left"], "spoke_left", &[Text, Integer], 2, Text),
    (&["right"], "spoke_right", &[Text, Integer], 2, Text),
    (&["replace"], "replace", &[Text, Text, Text], 3, Text),
    (&["instr", "strpos"], "instr", &[Text, Text], 2, Integer),
    (&["starts_with"], "spoke_starts_with", &[Text, Text], 2, Bool),
    (&["ends_with"], "spoke_ends_with", &[Text, Text], 2, Bool),
    (&["split_part"], "spoke_split_part", &[Text, Text, Integer], 3, Text),
    (&["split", "string_to_array"], "spoke_split", &[Text, Text], 2, Json),
    (&["options"], "spoke_options", &[Text], 1, Json),
    (&["regexp_like"], "spoke_regexp_like", &[Text, Text, Text], 2, Bool),
    (&["regexp_extract", "regexp_substr"], "spoke_regexp_extract", &[Text, Text, Integer], 2, Text),
    (&["regexp_replace"], "spoke_regexp_replace", &[Text, Text, Text, Text], 3, Text),
    (&["email_domain"], "spoke_email_domain", &[Text], 1, Text),
    (&["sha256"], "spoke_sha256", &[Text], 1, Text),
    (&["hmac_sha256"], "spoke_hmac_sha256", &[Text, Text], 2, Text),
    (&["mask"], "spoke_mask", &[Text, Integer], 1, Text),
    (&["mask_email"], "spoke_mask_email", &[Text], 1, Text),
    (&["json_array_length"], "json_array_length", &[Text], 1, Integer),
    (&["json_valid"], "json_valid", &[Text], 1, Bool),
    (&["abs"], "spoke_abs", &[Number], 1, Number),
    (&["sign"], "spoke_sign", &[Number], 1, Integer),
    (&["round"], "spoke_round", &[Number, Integer], 1, Number),
    (&["trunc"], "spoke_trunc", &[Number, Integer], 1, Number),
    (&["floor"], "spoke_floor", &[Number], 1, Number),
    (&["ceil", "ceiling"], "spoke_ceil", &[Number], 1, Number),
    (&["power", "pow"], "spoke_power", &[Number, Number], 2, Number),
    (&["sqrt"], "spoke_sqrt", &[Number], 1, Number),
    (&["ln"], "spoke_ln", &[Number], 1, Number),
    (&["log10"], "spoke_log10", &[Number], 1, Number),
    (&["exp"], "spoke_exp", &[Number], 1, Number),
    (&["epoch_ms"], "", &[Time], 1, Integer),
    (&["from_epoch_ms"], "", &[Integer], 1, Time),
];

/// The functions whose types depend on their arguments', for suggestions.
const OTHERS: &str = "coalesce ifnull nullif iif greatest least mod concat concat_ws has_option option_count json \
    json_extract json_object json_array to_json before changed count sum avg min max bool_and bool_or string_agg \
    group_concat json_agg row_number rank dense_rank ntile lag lead first_value last_value";

/// Other databases' functions, and what does their work here.
const ELSEWHERE: [(&str, &str); 6] = [
    ("to_char", "strftime('%Y-%m', t), or cast(x as text)"),
    ("to_date", "cast(x as date), for text such as '2027-01-31'"),
    ("to_timestamp", "from_epoch_ms(seconds * 1000), or cast(x as timestamp)"),
    ("age", "date_diff('day', from, to)"),
    ("dateadd", "t + interval '30 days'"),
    ("lpad", "right('000' || x, 3)"),
];

pub fn scalar(name: &str, arguments: Vec<Term>, span: Span) -> Checked<Term> {
    let term = match PLAIN.iter().find(|(names, ..)| names.contains(&name)) {
        Some(signature) => plain(name, signature, arguments, span)?,
        None if calendar::NAMES.contains(&name) => calendar::call(name, arguments, span)?,
        None => generic(name, arguments, span)?,
    };
    Ok(Term { span, ..term })
}

pub fn wrong_count(name: &str, span: Span) -> Box<super::error::Fault> {
    fault(span, format!("{name} does not take this number of arguments")).hint("docs/queries.md lists the functions.")
}

fn plain(name: &str, signature: &Signature, arguments: Vec<Term>, span: Span) -> Checked<Term> {
    let &(_, function, parameters, needed, result) = signature;
    if !(needed..=parameters.len()).contains(&arguments.len()) {
        return Err(wrong_count(name, span));
    }
    if let Some((pattern, text)) =
        arguments.get(1).filter(|_| name.starts_with("regexp")).and_then(|term| Some((term, term.quoted()?)))
    {
        runtime::regex(text, "").map_err(|_| fault(pattern.span, "this is not a valid regular expression"))?;
    }
    let stays_whole = matches!(name, "abs" | "floor" | "ceil" | "ceiling") && arguments[0].ty == Integer;
    let typed = |(argument, &ty): (Term, &Ty)| match (argument.ty, ty) {
        // HubSpot has no integers, so a count or a time in a property is a number.
        (Number, Integer) => convert(argument, ty, true),
        _ => coerce(argument, ty),
    };
    let call =
        Term::call(result, function, arguments.into_iter().zip(parameters).map(typed).collect::<Checked<Vec<_>>>()?);
    if stays_whole { convert(call, Integer, true) } else { Ok(call) }
}

fn generic(name: &str, mut arguments: Vec<Term>, span: Span) -> Checked<Term> {
    let texts = |terms: Vec<Term>| terms.into_iter().map(as_text).collect::<Checked<Vec<_>>>();
    let same_type = |function: &str, terms| unify(terms).map(|(ty, terms)| Term::call(ty, function, terms));
    match (name, arguments.len()) {
        ("coalesce", 1) => Ok(arguments.remove(0)),
        ("coalesce", 2..) | ("ifnull", 2) => same_type("coalesce", arguments),
        ("nullif", 2) => same_type("nullif", arguments),
        ("greatest", 1..) | ("max", 2..) => same_type("spoke_greatest", arguments),
        ("least", 1..) | ("min", 2..) => same_type("spoke_least", arguments),
        ("iif" | "if", 3) => {
            let test = coerce(arguments.remove(0), Bool)?;
            let (ty, results) = unify(arguments)?;
            Ok(Term::call(ty, "iif", [vec![test], results].concat()))
        }
        ("mod", 2) => arithmetic(arguments.remove(0), '%', arguments.remove(0)),
        ("concat", 1..) | ("concat_ws", 2..) => Ok(Term::call(Text, name, texts(arguments)?)),
        ("has_option", 2..) => {
            arguments[0] = as_list(arguments[0].clone())?;
            Ok(Term::form(Bool, "coalesce({}, 0)", [Term::call(Bool, "spoke_has_item", texts(arguments)?)]))
        }
        ("option_count", 1) => {
            Ok(Term::form(Integer, "coalesce(json_array_length({}), 0)", [as_list(arguments.remove(0))?]))
        }
        ("json", 1) => convert(arguments.remove(0), Json, true),
        ("json_extract", 2) => {
            Ok(Term::call(Text, "spoke_json_text", [json_at(arguments.remove(0), arguments.remove(0))?]))
        }
        ("to_json", 1) => to_json(arguments.remove(0)),
        ("json_array" | "json_build_array", _) => {
            Ok(Term::call(Json, "json_array", arguments.into_iter().map(json_value).collect::<Checked<Vec<_>>>()?))
        }
        ("json_object" | "json_build_object", count) if count % 2 == 0 => {
            let member = |(at, term): (usize, Term)| if at % 2 == 0 { as_text(term) } else { json_value(term) };
            Ok(Term::call(
                Json,
                "json_object",
                arguments.into_iter().enumerate().map(member).collect::<Checked<Vec<_>>>()?,
            ))
        }
        ("unnest" | "hop", _) => {
            Err(fault(span, format!("{name} gives rows, so it belongs in FROM")).hint(match name {
                "hop" => {
                    "Write it as in: select w.window_start from calls c, hop(c.hs_timestamp, '14 days', '7 days') w"
                }
                _ => "Write it as in: select c._id, u.value from contacts c, unnest(c.hs_buying_role) u",
            }))
        }
        _ if OTHERS.split_whitespace().any(|known| known == name) => Err(wrong_count(name, span)),
        _ => {
            if let Some((_, instead)) = ELSEWHERE.iter().find(|(other, _)| *other == name) {
                return Err(
                    fault(span, format!("there is no function called \"{name}\"")).hint(format!("Write {instead}."))
                );
            }
            let plain = PLAIN.iter().flat_map(|(names, ..)| names.iter().copied());
            let suggestion = did_you_mean(name, plain.chain(calendar::NAMES).chain(OTHERS.split_whitespace()));
            Err(fault(span, format!("there is no function called \"{name}\"{suggestion}"))
                .hint("docs/queries.md lists the functions."))
        }
    }
}

/// A JSON array as it is, and a multi-select value as an array.
fn as_list(term: Term) -> Checked<Term> {
    if term.ty == Json { Ok(term) } else { Ok(Term::call(Json, "spoke_options", [coerce(term, Text)?])) }
}

/// `->`, which keeps a number's digits where SQLite's `->>` would make a float of them.
pub fn json_at(document: Term, step: Term) -> Checked<Term> {
    let step = if step.ty == Integer { step } else { coerce(step, Text)? };
    Ok(Term::form(Json, "({} -> {})", [coerce(document, Text)?, step]))
}

pub fn to_json(term: Term) -> Checked<Term> {
    if term.node != Node::Null && term.ty.column_type().is_none() {
        return as_text(term);
    }
    let code = term.ty.code();
    Ok(Term::call(Json, "spoke_to_json", [term, code]))
}

fn json_value(term: Term) -> Checked<Term> {
    Ok(Term::call(Json, "json", [to_json(term)?]))
}
