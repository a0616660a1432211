//! Property definitions.

use super::invent::Fill;

/// A property's `type`, and for enumerations whether several values can be chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    String,
    Number,
    Bool,
    Date,
    DateTime,
    Enumeration,
    MultiSelect,
    PhoneNumber,
    Json,
    ObjectCoordinates,
}

impl Kind {
    const WIRE: [(Self, &str, &str); 10] = [
        (Self::String, "string", "text"),
        (Self::Number, "number", "number"),
        (Self::Bool, "bool", "booleancheckbox"),
        (Self::Date, "date", "date"),
        (Self::DateTime, "datetime", "date"),
        (Self::Enumeration, "enumeration", "select"),
        (Self::MultiSelect, "enumeration", "checkbox"),
        (Self::PhoneNumber, "phone_number", "phonenumber"),
        (Self::Json, "json", "text"),
        (Self::ObjectCoordinates, "object_coordinates", "text"),
    ];

    pub(crate) fn type_name(self) -> &'static str {
        Self::WIRE[self as usize].1
    }

    pub(crate) fn from_wire(type_name: &str, field_type: &str) -> Option<Self> {
        let of_type = || Self::WIRE.iter().filter(|entry| entry.1 == type_name);
        of_type().find(|entry| entry.2 == field_type).or(of_type().next()).map(|entry| entry.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sensitivity {
    None,
    Sensitive,
    HighlySensitive,
}

impl Sensitivity {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::None => "non_sensitive",
            Self::Sensitive => "sensitive",
            Self::HighlySensitive => "highly_sensitive",
        }
    }
}

/// Where an enumeration's options live when they are not in its definition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum External {
    Owners,
    Pipelines,
    Stages,
}

/// A property's definition.
#[derive(Clone, Debug)]
pub struct Property {
    pub name: String,
    pub label: String,
    /// Empty for the object's default group.
    pub group: String,
    pub kind: Kind,
    /// Value and label.
    pub options: Vec<(String, String)>,
    pub unique: bool,
    pub read_only: bool,
    pub sensitivity: Sensitivity,
    /// A `fieldType` that starts with `calculation_`.
    pub(crate) calculation: Option<&'static str>,
    pub(crate) external: Option<External>,
    pub(crate) built_in: bool,
    pub(crate) removed: bool,
    pub(crate) fill: Fill,
    pub(crate) salt: u64,
}

impl Property {
    pub fn new(name: &str, kind: Kind) -> Self {
        Self {
            name: name.into(),
            label: label_of(name.strip_prefix("hs_").unwrap_or(name)),
            group: String::new(),
            kind,
            options: Vec::new(),
            unique: false,
            read_only: false,
            sensitivity: Sensitivity::None,
            calculation: None,
            external: None,
            built_in: false,
            removed: false,
            fill: Fill::Unset,
            salt: 0,
        }
    }

    /// Options by value. The label of `gold_plan` is `Gold plan`.
    pub fn options(self, values: &[&str]) -> Self {
        Self { options: values.iter().map(|&value| (value.into(), label_of(value))).collect(), ..self }
    }

    /// Options by value and label.
    pub fn labelled_options(self, options: &[(&str, &str)]) -> Self {
        Self { options: options.iter().map(|&(value, label)| (value.into(), label.into())).collect(), ..self }
    }

    pub fn unique(self) -> Self {
        Self { unique: true, ..self }
    }

    pub fn read_only(self) -> Self {
        Self { read_only: true, ..self }
    }

    pub fn sensitive(self) -> Self {
        Self { sensitivity: Sensitivity::Sensitive, ..self }
    }

    pub fn highly_sensitive(self) -> Self {
        Self { sensitivity: Sensitivity::HighlySensitive, ..self }
    }

    /// A formula, changed with [`crate::Account::recalculate`]. As in HubSpot, its `calculated` flag is false.
    pub fn calculated(self) -> Self {
        Self { calculation: Some("calculation_equation"), ..self.read_only() }
    }

    /// Reads as the milliseconds since the record was created, so it differs on each read.
    pub fn read_time(self) -> Self {
        Self { calculation: Some("calculation_read_time"), fill: Fill::Age, ..self.read_only() }
    }

    /// Gives every seeded record one of these values, without moving its modified time.
    pub fn filled_with(self, values: &[&str]) -> Self {
        self.fill(Fill::Given(values.iter().map(|&value| value.into()).collect()))
    }

    pub(crate) fn fill(self, fill: Fill) -> Self {
        Self { fill, ..self }
    }

    pub(crate) fn field_type(&self) -> &'static str {
        self.calculation.unwrap_or(Kind::WIRE[self.kind as usize].2)
    }
}

fn label_of(name: &str) -> String {
    let mut letters = name.chars().map(|letter| if letter == '_' { ' ' } else { letter.to_ascii_lowercase() });
    letters.next().map(|first| first.to_ascii_uppercase()).into_iter().chain(letters).collect()
}
