//! A sync's settings joined with the account's definitions: what each row asks for, and what must be sent for it.

use std::collections::BTreeMap;

use spoke_proto::Value;
use xxhash_rust::xxh3::xxh3_64;

use super::problem::Problem;
use super::settings::{RECORD_ID, Write};
use super::value::Format;

pub const ADDITIONAL_EMAILS: &str = "hs_additional_emails";

/// A row's values, in the order of [`SyncSettings::columns`](super::SyncSettings::columns).
pub type Cells = Vec<Option<Value>>;

/// Property names and values. An empty value clears.
pub type Properties = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Column { name: String, at: usize },
    Constant(Value),
}

/// A property and where its value comes from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Field {
    pub property: String,
    pub source: Source,
    pub format: Format,
    pub write: Write,
    /// HubSpot lets only one record hold a value.
    pub unique: bool,
}

impl Field {
    pub fn cell<'a>(&'a self, cells: &'a Cells) -> Option<&'a Value> {
        match &self.source {
            Source::Column { at, .. } => cells.get(*at)?.as_ref(),
            Source::Constant(value) => Some(value),
        }
    }

    pub fn column(&self) -> Option<&str> {
        match &self.source {
            Source::Column { name, .. } => Some(name),
            Source::Constant(_) => None,
        }
    }

    pub fn is_record_id(&self) -> bool {
        self.property == RECORD_ID
    }

    /// Whether a record that is created can be given this key, and be found by it.
    pub fn identifies(&self) -> bool {
        self.unique && !self.is_record_id()
    }

    pub fn convert(&self, value: Option<&Value>, pipeline: Option<&str>) -> Result<String, Problem> {
        value.map_or(Ok(String::new()), |value| self.format.convert(value, pipeline)).map_err(|problem| {
            let reason = format!("the value does not fit {}: {}", self.property, problem.reason);
            Problem { reason, ..problem }.at(self.column(), value)
        })
    }

    pub fn blame(&self, problem: Problem, cells: &Cells) -> Problem {
        problem.at(self.column(), self.cell(cells))
    }

    /// Stands for "this property has this value" in the ledger.
    pub fn digest(&self, value: &str) -> u64 {
        xxh3_64(format!("{}={}", self.property, self.format.canonical(value)).as_bytes())
    }

    /// Whether a record already has the value. A contact has each of its addresses.
    pub fn is_held(&self, value: &str, current: &Properties) -> bool {
        let holds = |held: &str| self.format.same(value, held);
        let others = current.get(ADDITIONAL_EMAILS).filter(|_| self.format == Format::Email && !value.is_empty());
        holds(current.get(&self.property).map_or("", String::as_str))
            || others.is_some_and(|others| others.split(';').any(holds))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mapping {
    /// In the order in which they are tried.
    pub keys: Vec<Field>,
    /// A pipeline comes before its stage.
    pub fields: Vec<Field>,
}

/// A row as HubSpot's texts, in the order of the mapping's keys and fields. Null is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wanted {
    pub keys: Vec<String>,
    pub values: Vec<String>,
}

impl Wanted {
    /// The position of the first key that has a value.
    pub fn leading_key(&self) -> usize {
        self.keys.iter().position(|value| !value.is_empty()).unwrap_or(0)
    }
}

pub fn is_pipeline(property: &str) -> bool {
    matches!(property, "pipeline" | "hs_pipeline")
}

impl Mapping {
    pub fn key_values(&self, cells: &Cells) -> Result<Vec<String>, Problem> {
        let value = |key: &Field| key.convert(key.cell(cells), None).map(|value| value.trim().to_owned());
        let keys: Vec<String> = self.keys.iter().map(value).collect::<Result<_, _>>()?;
        if keys.iter().all(String::is_empty) {
            return Err(self.keys[0].blame(Problem::new("no_key", "the row has no value to match on"), cells));
        }
        Ok(keys)
    }

    pub fn wanted(&self, cells: &Cells) -> Result<Wanted, Problem> {
        let keys = self.key_values(cells)?;
        let mut values = Vec::with_capacity(self.fields.len());
        let mut pipeline = None;
        for field in &self.fields {
            let value = field.convert(field.cell(cells), pipeline.as_deref())?;
            if is_pipeline(&field.property) && !value.is_empty() {
                pipeline = Some(value.clone());
            }
            values.push(value);
        }
        Ok(Wanted { keys, values })
    }

    pub fn values<'a>(&'a self, wanted: &'a Wanted) -> impl Iterator<Item = (&'a Field, &'a String)> {
        self.fields.iter().zip(&wanted.values)
    }

    /// What the ledger keeps of a row that has been written.
    pub fn digests(&self, wanted: &Wanted) -> Vec<u64> {
        let repeated = self.values(wanted).filter(|(field, _)| field.write != Write::OnCreate);
        repeated.map(|(field, value)| field.digest(value)).collect()
    }

    /// All that a new record gets.
    pub fn for_new_record(&self, wanted: &Wanted) -> Properties {
        let keys = self.keys.iter().zip(&wanted.keys).filter(|(key, _)| key.identifies());
        owned(self.values(wanted).chain(keys).filter(|(_, value)| !value.is_empty()))
    }

    /// Whether the record must be read to know what to send: an `if_empty` field has a value not yet offered.
    pub fn needs_read(&self, wanted: &Wanted, sent: &[u64]) -> bool {
        let unsent = |field: &Field, value: &str| !value.is_empty() && !sent.contains(&field.digest(value));
        self.values(wanted).any(|(field, value)| field.write == Write::IfEmpty && unsent(field, value))
    }

    /// What to send to a record that exists. `always` fields are compared with `sent`, or failing that with
    /// `current`, which is the record as just read.
    pub fn changes(&self, wanted: &Wanted, sent: Option<&[u64]>, current: Option<&Properties>) -> Properties {
        let is_empty = |field: &Field| current.is_some_and(|current| field.is_held("", current));
        let differs = |&(field, value): &(&Field, &String)| match (field.write, sent, current) {
            (Write::OnCreate, ..) => false,
            (Write::IfEmpty, ..) => !value.is_empty() && is_empty(field),
            (Write::Always, Some(sent), _) => !sent.contains(&field.digest(value)),
            (Write::Always, None, current) => current.is_none_or(|current| !field.is_held(value, current)),
        };
        let mut changes = owned(self.values(wanted).filter(|(field, _)| !self.is_first_key(field)).filter(differs));
        // A record found by a fallback gets the first key, and is found by that from now on.
        let (key, value) = (&self.keys[0], &wanted.keys[0]);
        if key.identifies() && !value.is_empty() && is_empty(key) {
            changes.insert(key.property.clone(), value.clone());
        }
        changes
    }

    /// The fields that the sync keeps equal to their rows. The first key is not one: after a merge, the survivor
    /// keeps its own.
    pub fn kept<'a>(&'a self, wanted: &'a Wanted) -> impl Iterator<Item = (&'a Field, &'a String)> {
        self.values(wanted).filter(|(field, _)| field.write == Write::Always && !self.is_first_key(field))
    }

    /// What empties a record's `always` fields. It can still be found afterwards.
    pub fn cleared(&self) -> Properties {
        let is_key = |field: &Field| self.keys.iter().any(|key| key.property == field.property);
        let fields = self.fields.iter().filter(|field| field.write == Write::Always && !is_key(field));
        fields.map(|field| (field.property.clone(), String::new())).collect()
    }

    pub fn field(&self, property: &str) -> Option<&Field> {
        self.fields.iter().chain(&self.keys).find(|field| field.property == property)
    }

    /// Points a problem at the column that fills a property.
    pub fn blame(&self, property: Option<&str>, problem: Problem, cells: &Cells) -> Problem {
        match property.and_then(|property| self.field(property)) {
            Some(field) => field.blame(problem, cells),
            None => problem,
        }
    }

    fn is_first_key(&self, field: &Field) -> bool {
        field.property == self.keys[0].property
    }
}

fn owned<'a>(values: impl Iterator<Item = (&'a Field, &'a String)>) -> Properties {
    values.map(|(field, value)| (field.property.clone(), value.clone())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mapping() -> Mapping {
        let field = |at, property: &str, write| Field {
            property: property.to_owned(),
            source: Source::Column { name: format!("column_{at}"), at },
            format: if property == "score" { Format::Number } else { Format::TEXT },
            write,
            unique: at == 0,
        };
        let fields = [(1, "score", Write::Always), (2, "stage", Write::OnCreate), (3, "phone", Write::IfEmpty)];
        Mapping {
            keys: vec![field(0, "key", Write::OnCreate)],
            fields: fields.map(|(at, property, write)| field(at, property, write)).into(),
        }
    }

    fn wanted(texts: [&str; 4]) -> Result<Wanted, Problem> {
        mapping().wanted(&texts.map(|text| (!text.is_empty()).then(|| text.into())).into())
    }

    fn properties<const N: usize>(pairs: [(&str, &str); N]) -> Properties {
        pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
    }

    #[test]
    fn only_what_changed_is_sent_and_null_clears() {
        let sent = mapping().digests(&wanted(["k", "5", "new", "1"]).unwrap());
        let changes = |row| mapping().changes(&wanted(row).unwrap(), Some(&sent), None);
        assert_eq!(changes(["k", "5.0", "won", "1"]), properties([]));
        assert_eq!(changes(["k", "", "new", ""]), properties([("score", "")]));
        assert!(!mapping().needs_read(&wanted(["k", "6", "new", "1"]).unwrap(), &sent));
        assert!(mapping().needs_read(&wanted(["k", "5", "new", "2"]).unwrap(), &sent));
    }

    #[test]
    fn a_record_that_exists_keeps_what_people_set() {
        let row = wanted(["k", "5", "new", "1"]).unwrap();
        let changes = |current| mapping().changes(&row, None, Some(&current));
        assert_eq!(changes(properties([("key", "k"), ("score", "5"), ("phone", "9")])), properties([]));
        assert_eq!(changes(properties([])), properties([("key", "k"), ("score", "5"), ("phone", "1")]));
        assert_eq!(mapping().for_new_record(&row).len(), 4);
    }

    #[test]
    fn a_bad_value_names_its_column() {
        let problem = wanted(["k", "five", "", ""]).unwrap_err();
        assert_eq!((problem.column.as_deref(), problem.value.as_deref()), (Some("column_1"), Some("five")));
        assert_eq!(wanted([" ", "5", "", ""]).unwrap_err().code, "no_key");
    }
}
