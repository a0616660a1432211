//! What HubSpot checks before it writes a record's properties.

use serde_json::{Value, json};

use super::Call;
use super::call::{array, text};
use crate::clock::{self, DAY};
use crate::crm::Object;
use crate::crm::catalog::LIFECYCLE;
use crate::crm::changes::Values;
use crate::crm::property::External;
use crate::crm::table::{Row, Slot, Table};
use crate::refusal::{Refusal, Result};
use crate::world::World;
use crate::{Kind, Listing};

const LONGEST_TEXT: usize = 65_536;
/// Beside country codes. HubSpot knows the real list, and so refuses a slip such as `.con`.
const TOP_LEVEL_DOMAINS: [&str; 10] = ["com", "org", "net", "edu", "gov", "info", "biz", "app", "dev", "example"];

/// An error code and its message.
type Problem = (&'static str, String);

/// One record's write while it is checked.
struct Draft<'a> {
    world: &'a World,
    table: &'a Table,
    current: Option<Row<'a>>,
    values: Values,
    problems: Vec<(String, Problem)>,
}

/// The values to store for a write to `current`, or to a new record.
pub(super) fn validate(
    world: &World,
    call: &Call,
    object: Object,
    current: Option<Row>,
    given: &Value,
) -> Result<Values> {
    let table = &world.crm.tables[object];
    let given = given.as_object().ok_or_else(|| Refusal::invalid("Some required fields were not set: [properties]"))?;
    let mut draft = Draft { world, table, current, values: Vec::new(), problems: Vec::new() };
    for (name, value) in given {
        let Some(slot) = table.slot(name) else {
            draft
                .problems
                .push((name.clone(), ("PROPERTY_DOESNT_EXIST", format!("Property \"{name}\" does not exist"))));
            continue;
        };
        call.require_sensitivity(world, table, table.properties[slot].sensitivity, "write")?;
        // Only an empty string clears: null is passed over.
        if !value.is_null() {
            let value =
                text(value).ok_or_else(|| Refusal::bare(400, format!("Invalid input JSON: {name} is not a string")))?;
            match draft.normalise(slot, value) {
                Ok(value) => draft.values.push((slot, value)),
                Err(problem) => draft.problems.push((name.clone(), problem)),
            }
        }
    }
    if draft.problems.is_empty() {
        draft.check_stage()?;
        draft.check_lifecycle();
        draft.check_required();
    }
    if draft.problems.is_empty() { Ok(draft.values) } else { Err(refusal(&draft.problems)) }
}

fn refusal(problems: &[(String, Problem)]) -> Refusal {
    let embedded = problems
        .iter()
        .map(|(name, (code, message))| json!({ "isValid": false, "message": message, "error": code, "name": name }));
    let listed = problems.iter().map(
        |(name, (code, message))| json!({ "message": message, "code": code, "context": { "propertyName": [name] } }),
    );
    Refusal::invalid(format!("Property values were not valid: {}", embedded.collect::<Value>()))
        .with("errors", listed.collect::<Value>())
}

fn not_an_option(value: &str) -> Problem {
    ("INVALID_OPTION", format!("{value} was not one of the allowed options"))
}

fn is_number(value: &str) -> bool {
    let digits = value.strip_prefix('-').unwrap_or(value).replacen('.', "", 1);
    !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_email(value: &str) -> bool {
    let Some((user, (host, top))) =
        value.split_once('@').and_then(|(user, domain)| Some((user, domain.rsplit_once('.')?)))
    else {
        return false;
    };
    let well_formed = !user.is_empty() && !host.is_empty() && !host.contains('@') && !value.contains([' ', ',', ';']);
    well_formed && (top.len() == 2 || TOP_LEVEL_DOMAINS.contains(&top))
}

impl Draft<'_> {
    /// The text that HubSpot stores for a value.
    fn normalise(&self, slot: Slot, value: String) -> Result<String, Problem> {
        let (property, switches) = (&self.table.properties[slot], &self.world.crm.switches);
        if property.read_only || matches!(property.kind, Kind::Json | Kind::ObjectCoordinates) {
            return Err((
                "READ_ONLY_VALUE",
                format!("\"{}\" is a read only property; its value cannot be set.", property.name),
            ));
        }
        let time = || clock::parse(&value).ok_or_else(|| ("INVALID_LONG", format!("{value} was not a valid long.")));
        match property.kind {
            _ if value.is_empty() => Ok(value),
            _ if self.table.is_email(slot) => match value.trim().to_lowercase() {
                email if is_email(&email) => Ok(email),
                _ => Err(("INVALID_EMAIL", format!("Email address {value} is invalid"))),
            },
            Kind::Number if !is_number(&value) => Err(("INVALID_INTEGER", format!("{value} was not a valid number."))),
            Kind::Bool if value != "true" && value != "false" => Err(not_an_option(&value)),
            Kind::DateTime => time().map(clock::iso),
            Kind::Date if time()? % DAY == 0 => Ok(clock::date(time()?, switches.dates_as_epoch)),
            Kind::Date => {
                let code = if switches.bad_date_is_invalid_long { "INVALID_LONG" } else { "INVALID_DATE" };
                Err((code, format!("{value} is not at midnight UTC")))
            }
            Kind::Enumeration if !self.is_option(slot, &value) => Err(not_an_option(&value)),
            Kind::MultiSelect => self.select(slot, &value),
            _ if value.chars().count() > LONGEST_TEXT => {
                Err(("INVALID_LENGTH", format!("A value has at most {LONGEST_TEXT} characters")))
            }
            _ => Ok(value),
        }
    }

    fn is_option(&self, slot: Slot, value: &str) -> bool {
        let (property, listings) = (&self.table.properties[slot], &self.world.listings);
        match property.external {
            Some(External::Owners) => listings.get(Listing::Owners, value).is_ok(),
            Some(External::Pipelines) => listings.pipelines(self.table).any(|pipeline| pipeline["id"] == value),
            Some(External::Stages) => listings.pipelines(self.table).any(|pipeline| has_stage(pipeline, value)),
            None => property.options.iter().any(|(option, _)| option == value),
        }
    }

    /// A leading `;` appends to what the record has.
    fn select(&self, slot: Slot, value: &str) -> Result<String, Problem> {
        let old = self.stored(slot).filter(|_| value.starts_with(';')).unwrap_or_default();
        let mut chosen: Vec<_> = old.split_terminator(';').collect();
        for part in value.split(';').filter(|part| !part.is_empty()) {
            if !self.is_option(slot, part) {
                return Err(not_an_option(part));
            } else if !chosen.contains(&part) {
                chosen.push(part);
            }
        }
        Ok(chosen.join(";"))
    }

    fn stored(&self, slot: Slot) -> Option<String> {
        self.table.value(self.current.as_ref()?, slot).map(String::from)
    }

    fn written(&self, slot: Slot) -> Option<&str> {
        self.values.iter().find(|(written, _)| *written == slot).map(|(_, value)| value.as_str())
    }

    /// What the record would hold after the write.
    fn resulting(&self, slot: Slot) -> Option<String> {
        self.written(slot).map(String::from).or_else(|| self.stored(slot)).filter(|value| !value.is_empty())
    }

    fn check_stage(&mut self) -> Result<()> {
        let (world, table) = (self.world, self.table);
        let slot_of = |source| {
            table.slot(
                if table.kind.is("deals") { ["pipeline", "dealstage"] } else { ["hs_pipeline", "hs_pipeline_stage"] }
                    [source],
            )
        };
        let (Some(pipeline_slot), Some(stage_slot)) = (slot_of(0), slot_of(1)) else { return Ok(()) };
        if self.current.is_none() && table.kind.is("deals") && self.resulting(pipeline_slot).is_none() {
            self.values.push((pipeline_slot, "default".into()));
        }
        let touched = self.written(pipeline_slot).or(self.written(stage_slot)).is_some();
        let (true, Some(id), Some(stage)) = (touched, self.resulting(pipeline_slot), self.resulting(stage_slot)) else {
            return Ok(());
        };
        if !world.listings.pipelines(table).any(|pipeline| pipeline["id"] == id && has_stage(pipeline, &stage)) {
            let message = format!("{stage} is not a stage of the pipeline {id}");
            if world.crm.switches.foreign_stage_error_is_bare {
                return Err(Refusal::invalid(message));
            }
            self.problems.push((table.properties[stage_slot].name.clone(), ("INVALID_OPTION", message)));
        }
        Ok(())
    }

    /// The stage only moves forward, unless it is cleared first.
    fn check_lifecycle(&mut self) {
        let Some(slot) = self.table.slot("lifecyclestage") else { return };
        let rank = |stage: &str| LIFECYCLE.iter().position(|known| *known == stage);
        let (new, old) = (self.written(slot).and_then(rank), self.stored(slot).as_deref().and_then(rank));
        if new.is_some() && new < old {
            self.values.retain(|(written, _)| *written != slot);
            if self.world.crm.switches.backward_lifecycle_refused {
                self.problems
                    .push(("lifecyclestage".into(), ("INVALID_OPTION", "The stage cannot move backward".into())));
            }
        }
    }

    fn check_required(&mut self) {
        let (table, kind) = (self.table, &self.table.kind);
        let blank = |name: &str| table.slot(name).is_some_and(|slot| self.resulting(slot).is_none());
        let built_in: &[&str] = match kind.type_id.as_str() {
            "0-2" if blank("domain") => &["name"],
            "0-3" => &["dealname", "dealstage"],
            "0-5" => &["subject", "hs_pipeline", "hs_pipeline_stage"],
            _ if kind.is_activity() => &["hs_timestamp"],
            _ => &[],
        };
        let on_create = built_in.iter().copied().chain(table.required.iter().map(String::as_str));
        let on_create = on_create.filter(|_| self.current.is_none()).map(|name| (name, "MISSING_REQUIRED_PROPERTY"));
        let triggered = table
            .conditions
            .iter()
            .filter(|(when, is, _)| table.slot(when).and_then(|slot| self.written(slot)) == Some(is));
        let triggered = triggered.map(|(_, _, name)| (name.as_str(), "MISSING_CONDITIONAL_REQUIRED_PROPERTY"));
        let missing = on_create.chain(triggered).filter(|(name, _)| blank(name));
        let missing: Vec<_> =
            missing.map(|(name, code)| (name.to_owned(), (code, format!("{name} is required")))).collect();
        self.problems.extend(missing);
    }
}

fn has_stage(pipeline: &Value, stage: &str) -> bool {
    array(&pipeline["stages"]).iter().any(|known| known["id"] == stage)
}
