//! A column's value as the text that a property takes. Only what is unambiguous is converted.

use std::borrow::Cow;

use spoke_proto::names::did_you_mean;
use spoke_proto::{ColumnType, Decimal, Value, time};

use super::problem::Problem;

/// Below this, a whole number could be seconds or `20240501` as well as milliseconds. It is in March 1973.
const LEAST_EPOCH_MS: u64 = 100_000_000_000;

/// What a property takes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    Text { max_chars: usize },
    Email,
    RecordId,
    Number,
    Bool,
    Date,
    Time,
    Choice { options: Vec<Choice>, several: bool },
}

/// An option, a stage, a pipeline or an owner.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Choice {
    pub value: String,
    /// What people call it, in lower case: its label, or an owner's name and email.
    pub names: Vec<String>,
    /// A stage's pipeline.
    pub pipeline: Option<String>,
}

impl Choice {
    pub fn new<'a>(value: impl ToString, names: impl IntoIterator<Item = &'a str>) -> Self {
        let value = value.to_string();
        let mut names: Vec<_> = names.into_iter().map(|name| name.trim().to_lowercase()).collect();
        names.push(value.to_lowercase());
        Self { value, names, pipeline: None }
    }
}

impl Format {
    pub const TEXT: Self = Self::Text { max_chars: 65_536 };

    /// The text to send, which is empty to clear. `pipeline` tells stages of one name apart.
    pub fn convert(&self, value: &Value, pipeline: Option<&str>) -> Result<String, Problem> {
        let whole = value.as_str().map_or_else(|| Cow::Owned(value.to_string()), Cow::Borrowed);
        let text = whole.trim();
        let or = |converted: Option<String>, code, reason| converted.ok_or_else(|| Problem::new(code, reason));
        match self {
            Self::Text { max_chars } if whole.len() > *max_chars && whole.chars().count() > *max_chars => {
                Err(Problem::new("too_long", format!("HubSpot takes at most {max_chars} characters here")))
            }
            Self::Text { .. } => Ok(whole.into_owned()),
            _ if text.is_empty() => Ok(String::new()),
            Self::Email => or(email(text), "invalid_email", "it is not an email address"),
            Self::RecordId => or(record_id(text), "invalid_id", "it is not a record id"),
            Self::Number => or(number(text), "invalid_number", "it is not a plain number, such as 1234.5"),
            Self::Bool => or(parsed(ColumnType::Bool, text), "invalid_boolean", "it is neither true nor false"),
            Self::Date => or(date(text), "invalid_date", "it is not one certain date, such as 2027-01-31"),
            Self::Time => or(instant(text), "invalid_time", "it is not a time, such as 2027-01-31T09:00:00Z"),
            Self::Choice { options, several: false } => choose(options, text, pipeline).map(str::to_owned),
            Self::Choice { options, several: true } => {
                let parts = json_list(text).unwrap_or_else(|| text.split(';').map(str::to_owned).collect());
                let parts = parts.iter().map(|part| part.trim()).filter(|part| !part.is_empty());
                Ok(joined(parts.map(|part| choose(options, part, None)).collect::<Result<_, _>>()?))
            }
        }
    }

    /// One spelling for all the ways in which HubSpot may give a value back.
    pub fn canonical(&self, text: &str) -> String {
        let text = text.trim();
        let canonical = match self {
            Self::Email => Some(text.to_lowercase()),
            Self::Number => parsed(ColumnType::Number, text),
            Self::Bool => parsed(ColumnType::Bool, text),
            Self::Date => parsed(ColumnType::Date, text),
            Self::Time => parsed(ColumnType::Time, text),
            Self::Choice { several: true, .. } => Some(joined(text.split(';').filter(|v| !v.is_empty()).collect())),
            _ => None,
        };
        canonical.unwrap_or_else(|| text.to_owned())
    }

    pub fn same(&self, one: &str, other: &str) -> bool {
        one == other || self.canonical(one) == self.canonical(other)
    }

    /// Whether a column of this type can ever hold a value that fits.
    pub fn can_take(&self, column: ColumnType) -> bool {
        use ColumnType::{Bool, Date, Integer, Number, Text, Time};
        match self {
            Self::Text { .. } | Self::Choice { .. } => true,
            Self::Email => column == Text,
            Self::RecordId | Self::Number => matches!(column, Text | Number | Integer),
            Self::Bool => matches!(column, Text | Number | Integer | Bool),
            Self::Date | Self::Time => matches!(column, Text | Number | Integer | Date | Time),
        }
    }
}

/// The items of a JSON array of texts or numbers.
pub fn json_list(text: &str) -> Option<Vec<String>> {
    let items: Vec<serde_json::Value> = serde_json::from_str(text).ok()?;
    let items = items.into_iter().filter(|item| !item.is_null());
    Some(items.map(|item| item.as_str().map_or_else(|| item.to_string(), str::to_owned)).collect())
}

/// Never with a leading `;`, which would append.
fn joined(mut values: Vec<&str>) -> String {
    values.sort_unstable();
    values.dedup();
    values.join(";")
}

fn parsed(ty: ColumnType, text: &str) -> Option<String> {
    Value::parse(ty, text).map(|value| value.to_string())
}

fn email(text: &str) -> Option<String> {
    let (name, domain) = text.rsplit_once('@')?;
    (!name.is_empty() && domain.contains('.') && !text.contains(char::is_whitespace)).then(|| text.to_lowercase())
}

fn record_id(text: &str) -> Option<String> {
    text.parse::<i64>().ok().filter(|id| *id > 0).map(|id| id.to_string())
}

fn number(text: &str) -> Option<String> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, "0"));
    if [whole, fraction].iter().all(|part| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit())) {
        return Some(text.to_owned());
    }
    // "1,234" is a thousand in one country and about one in the next.
    Decimal::parse(text).filter(|_| !text.contains(',')).map(|number| number.to_string())
}

/// ISO 8601, or epoch milliseconds.
pub fn instant_ms(text: &str) -> Option<i64> {
    time::parse_time(text).filter(|ms| is_iso(text) || ms.unsigned_abs() >= LEAST_EPOCH_MS)
}

fn is_iso(text: &str) -> bool {
    text.as_bytes().get(4) == Some(&b'-')
}

fn instant(text: &str) -> Option<String> {
    instant_ms(text).map(|ms| time::iso(ms).to_string())
}

/// A time whose offset puts it on another day than in UTC has two dates.
fn date(text: &str) -> Option<String> {
    let day = Value::Date(time::day_of(instant_ms(text)?)).to_string();
    (!is_iso(text) || text.starts_with(&day)).then_some(day)
}

fn choose<'a>(options: &'a [Choice], text: &str, pipeline: Option<&str>) -> Result<&'a str, Problem> {
    let within = |option: &&Choice| option.pipeline.as_deref().zip(pipeline).is_none_or(|(its, row)| its == row);
    let options = options.iter().filter(within);
    if let Some(option) = options.clone().find(|option| option.value == text) {
        return Ok(&option.value);
    }
    let name = text.to_lowercase();
    let mut named = options.clone().filter(|option| option.names.contains(&name));
    match (named.next(), named.next()) {
        (Some(option), None) => Ok(&option.value),
        (Some(one), Some(other)) => {
            let way_out = if one.pipeline == other.pipeline { "give the id" } else { "map the pipeline too" };
            let reason = format!("\"{text}\" names both {} and {}; {way_out}", one.value, other.value);
            Err(Problem::new("ambiguous_option", reason))
        }
        (None, _) => {
            // Comparing costs the product of the lengths, and no label is that long.
            let names = options.flat_map(|option| &option.names).map(String::as_str).filter(|_| text.len() < 200);
            let shown = &text[..text.floor_char_boundary(200)];
            Err(Problem::new("invalid_option", format!("\"{shown}\" is not an option{}", did_you_mean(text, names))))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn convert(format: &Format, value: impl Into<Value>) -> Result<String, String> {
        format.convert(&value.into(), None).map_err(|problem| problem.code)
    }

    fn choices(several: bool) -> Format {
        let options = [("a", "Gold"), ("b", "Silver"), ("c", "Tin"), ("d", "tin")];
        Format::Choice { options: options.map(|(value, label)| Choice::new(value, [label])).into(), several }
    }

    #[test]
    fn converts_what_is_unambiguous() {
        let cases = [
            (Format::Number, " 12.50 ", "12.50"),
            (Format::Number, "1e3", "1000"),
            (Format::Number, "0.0000000000001", "0.0000000000001"),
            (Format::Bool, "True", "true"),
            (Format::Bool, "0", "false"),
            (Format::Date, "2024-05-01T15:00:00Z", "2024-05-01"),
            (Format::Date, "2024-05-01 09:00:00+02:00", "2024-05-01"),
            (Format::Date, "1714521600000", "2024-05-01"),
            (Format::Time, "2024-05-01 09:00:00+02:00", "2024-05-01T07:00:00.000Z"),
            (Format::Email, " Ann@Example.com", "ann@example.com"),
            (Format::Number, "  ", ""),
            (choices(false), "GOLD", "a"),
            (choices(true), ";Silver; a;b", "a;b"),
            (choices(true), r#"["Silver","Gold"]"#, "a;b"),
            (choices(true), "[]", ""),
        ];
        for (format, text, expected) in cases {
            assert_eq!(convert(&format, text).as_deref(), Ok(expected), "{text}");
        }
        assert_eq!(convert(&Format::Bool, Value::Integer(1)).unwrap(), "true");
    }

    #[test]
    fn refuses_what_could_mean_two_things() {
        let cases = [
            (Format::Number, "1,234", "invalid_number"),
            (Format::Number, "NaN", "invalid_number"),
            (Format::Bool, "2", "invalid_boolean"),
            (Format::Date, "05/01/2024", "invalid_date"),
            (Format::Date, "20240501", "invalid_date"),
            (Format::Date, "2024-05-01T23:00:00-05:00", "invalid_date"),
            (Format::Time, "1714521600", "invalid_time"),
            (Format::RecordId, "-4", "invalid_id"),
            (Format::Text { max_chars: 2 }, "abc", "too_long"),
            (choices(false), "tin", "ambiguous_option"),
            (choices(false), "a;b", "invalid_option"),
        ];
        for (format, text, code) in cases {
            assert_eq!(convert(&format, text), Err(code.to_owned()), "{text}");
        }
        assert_eq!(convert(&Format::Text { max_chars: 2 }, "éé").unwrap(), "éé");
    }

    #[test]
    fn a_pipeline_tells_stages_apart() {
        let stage = |id, pipeline: &str| Choice { pipeline: Some(pipeline.to_owned()), ..Choice::new(id, ["Won"]) };
        let format = Format::Choice { options: vec![stage(1, "sales"), stage(2, "renewals")], several: false };
        assert_eq!(format.convert(&"won".into(), Some("renewals")).unwrap(), "2");
        assert_eq!(format.convert(&"1".into(), Some("renewals")).unwrap_err().code, "invalid_option");
        assert_eq!(format.convert(&"won".into(), None).unwrap_err().code, "ambiguous_option");
    }

    #[test]
    fn other_spellings_are_the_same_value() {
        assert!(Format::Number.same("12.50", "12.5"));
        assert!(Format::Date.same("2024-05-01", "1714521600000"));
        assert!(Format::Time.same("2024-05-01T07:00:00.000Z", "2024-05-01T07:00:00Z"));
        assert!(choices(true).same("a;b", "b;a"));
        assert!(!Format::Number.same("0", ""));
    }
}
