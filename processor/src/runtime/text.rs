//! Functions of text, lists and JSON.

use std::collections::HashSet;
use std::sync::Arc;

use hmac::{Hmac, KeyInit, Mac};
use regex::{Regex, RegexBuilder};
use rusqlite::types::Value as Cell;
use serde_json::json;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};
use spoke_proto::Value;

use super::{Arguments, Function, Outcome, failure, from_cell};

/// The longest text that a query may make, which is also more than a row may hold.
pub const MAX_TEXT_BYTES: usize = 16 << 20;

pub(super) const FUNCTIONS: &[(&str, Function)] = &[
    ("lower", |a| Ok(a.text(0)?.to_lowercase().into())),
    ("upper", |a| Ok(a.text(0)?.to_uppercase().into())),
    ("left", |a| Ok(String::from_iter(a.text(0)?.chars().take(kept(a.text(0)?, a.whole(1)?))).into())),
    ("right", |a| Ok(last_chars(a.text(0)?, kept(a.text(0)?, a.whole(1)?)).into())),
    ("starts_with", |a| Ok(a.text(0)?.starts_with(a.text(1)?).into())),
    ("ends_with", |a| Ok(a.text(0)?.ends_with(a.text(1)?).into())),
    ("split", |a| Ok(json!(pieces(a)?).to_string().into())),
    ("split_part", split_part),
    ("options", |a| Ok(json!(options(a.text(0)?)).to_string().into())),
    ("has_item", |a| {
        let items = items(a.text(0)?)?;
        Ok(a.all()
            .skip(1)
            .any(|wanted| items.iter().flatten().any(|item| wanted.as_str().is_ok_and(|wanted| wanted == item)))
            .into())
    }),
    ("join", |a| {
        let items: Vec<String> = items(a.text(0)?)?.into_iter().flatten().collect();
        within_limit(items.len().saturating_mul(a.text(1)?.len()))?;
        Ok((!items.is_empty()).then_some(items.join(a.text(1)?)).into())
    }),
    ("json_items", |a| Ok(json!(items(a.text(0)?)?).to_string().into())),
    ("json_text", |a| Ok(json_text(a.text(0)?).into())),
    ("to_json", to_json),
    ("regexp_like", |a| Ok(pattern(a, 2)?.is_match(a.text(0)?).into())),
    ("regexp_extract", regexp_extract),
    ("regexp_replace", regexp_replace),
    ("email_domain", |a| Ok(email(a.text(0)?).map(|(_, domain)| domain.to_lowercase()).into())),
    ("sha256", |a| Ok(hex::encode(Sha256::digest(a.text(0)?)).into())),
    ("hmac_sha256", |a| {
        let mac = Hmac::<Sha256>::new_from_slice(a.text(1)?.as_bytes()).map_err(|_| failure("the key does not fit"))?;
        Ok(hex::encode(mac.chain_update(a.text(0)?).finalize().into_bytes()).into())
    }),
    ("mask", |a| Ok(mask(a.text(0)?, a.whole_or(1, 0)?).into())),
    ("mask_email", |a| {
        let masked =
            email(a.text(0)?).map(|(name, domain)| format!("{}***@{domain}", String::from_iter(name.chars().take(1))));
        Ok(masked.unwrap_or_else(|| "***".to_owned()).into())
    }),
];

fn within_limit(bytes: usize) -> Outcome<()> {
    if bytes > MAX_TEXT_BYTES { Err(failure("a text is too long")) } else { Ok(()) }
}

/// How many characters `left` and `right` keep. A negative count is all but so many.
fn kept(text: &str, count: i64) -> usize {
    usize::try_from(count).unwrap_or_else(|_| text.chars().count().saturating_sub(count.unsigned_abs() as usize))
}

fn last_chars(text: &str, count: usize) -> String {
    text.chars().skip(text.chars().count().saturating_sub(count)).collect()
}

/// Hides all but the last characters, and all of a text that is no longer than those.
fn mask(text: &str, shown: i64) -> String {
    let length = text.chars().count();
    let shown = usize::try_from(shown).ok().filter(|&shown| shown < length).unwrap_or(0);
    "*".repeat(length - shown) + &last_chars(text, shown)
}

fn email(text: &str) -> Option<(&str, &str)> {
    text.trim().rsplit_once('@').filter(|(name, domain)| !name.is_empty() && !domain.is_empty())
}

fn pieces<'a>(arguments: &'a Arguments) -> Outcome<Vec<&'a str>> {
    let (text, separator) = (arguments.text(0)?, arguments.text(1)?);
    Ok(if separator.is_empty() { vec![text] } else { text.split(separator).collect() })
}

/// Counts from 1, or from the end if negative. Past the end it is empty, as in PostgreSQL.
fn split_part(arguments: &Arguments) -> Outcome {
    let (pieces, position) = (pieces(arguments)?, arguments.whole(2)?);
    let at = if position < 0 { pieces.len() as i64 + position } else { position - 1 };
    Ok(usize::try_from(at)
        .ok()
        .and_then(|at| pieces.get(at))
        .map_or_else(String::new, |piece| (*piece).to_owned())
        .into())
}

/// The values of a multi-select, each once.
fn options(text: &str) -> Vec<&str> {
    let mut seen = HashSet::new();
    text.split(';').map(str::trim).filter(|option| !option.is_empty() && seen.insert(*option)).collect()
}

/// A JSON string without its quotes, and any other value as it is written.
fn json_text(json: &str) -> Option<String> {
    serde_json::from_str(json).unwrap_or_else(|_| Some(json.to_owned()))
}

fn items(array: &str) -> Outcome<Vec<Option<String>>> {
    let items: Option<Vec<&RawValue>> =
        serde_json::from_str(array).map_err(|_| failure("a value is not a JSON array"))?;
    Ok(items.into_iter().flatten().map(|item| json_text(item.get())).collect())
}

fn to_json(arguments: &Arguments) -> Outcome {
    let value = from_cell(arguments.column_type(1)?, arguments.0.get_raw(0))?;
    let json = |value: Value| match value {
        Value::Text(_) | Value::Date(_) | Value::Time(_) => json!(value.to_string()).to_string(),
        bare => bare.to_string(),
    };
    Ok(value.map(json).into())
}

/// The regex crate matches in linear time, so no pattern can run away.
pub fn regex(pattern: &str, flags: &str) -> Result<Regex, regex::Error> {
    RegexBuilder::new(pattern).case_insensitive(flags.contains('i')).build()
}

fn flags<'a>(arguments: &'a Arguments, at: usize) -> &'a str {
    arguments.all().nth(at).and_then(|flags| flags.as_str().ok()).unwrap_or_default()
}

/// The second argument, compiled once for each statement.
fn pattern(arguments: &Arguments, flags_at: usize) -> Outcome<Arc<Regex>> {
    let (text, flags) = (arguments.text(1)?, flags(arguments, flags_at));
    let compile = |flags| regex(text, flags).map(Arc::new).map_err(|_| "a regular expression is not valid");
    let kept = arguments.0.get_or_create_aux(1, |_| compile(flags).map(|regex| (flags.to_owned(), regex)))?;
    if kept.0 == flags { Ok(kept.1.clone()) } else { compile(flags).map_err(failure) }
}

/// The first group if the pattern has one, and otherwise the whole match.
fn regexp_extract(arguments: &Arguments) -> Outcome {
    let regex = pattern(arguments, usize::MAX)?;
    let group = usize::try_from(arguments.whole_or(2, (regex.captures_len() > 1).into())?).unwrap_or(usize::MAX);
    Ok(regex.captures(arguments.text(0)?).and_then(|found| Some(found.get(group)?.as_str().to_owned())).into())
}

/// As in PostgreSQL: the first match unless the flags have `g`, and `\1` for a group.
fn regexp_replace(arguments: &Arguments) -> Outcome {
    let (text, regex) = (arguments.text(0)?, pattern(arguments, 3)?);
    let template = (0..10).fold(arguments.text(2)?.replace('$', "$$"), |template, group| {
        template.replace(&format!("\\{group}"), &format!("${{{group}}}"))
    });
    let limit = if flags(arguments, 3).contains('g') { usize::MAX } else { 1 };
    let (mut replaced, mut copied) = (String::new(), 0);
    for found in regex.captures_iter(text).take(limit) {
        replaced += &text[copied..found.get_match().start()];
        found.expand(&template, &mut replaced);
        copied = found.get_match().end();
        within_limit(replaced.len())?;
    }
    Ok(Cell::Text(replaced + &text[copied..]))
}
