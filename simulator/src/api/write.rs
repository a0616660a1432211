//! Writes to records.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

use super::associations::named_types;
use super::call::{array, inputs, required, text};
use super::read::{id_property, in_path, look_up, missing};
use super::render::Layout;
use super::validate::validate;
use super::{Call, Reply};
use crate::Endpoint;
use crate::crm::changes::Values;
use crate::crm::links::End;
use crate::crm::table::{Row, Slot, Table};
use crate::crm::{Crm, Object};
use crate::refusal::{Refusal, Result};
use crate::world::World;

const SOURCE: &str = "INTEGRATION";
const TRACE: &str = "objectWriteTraceId";

/// One input that has passed every check.
struct Write {
    /// `None` creates.
    target: Option<u64>,
    values: Values,
    links: Vec<(End, Vec<u32>)>,
}

/// Checks the inputs of one call, against the account and against each other.
struct Checker<'a> {
    world: &'a World,
    call: &'a Call<'a>,
    object: Object,
    table: &'a Table,
    claimed: HashSet<(Slot, String)>,
}

impl<'a> Checker<'a> {
    fn new(world: &'a World, call: &'a Call<'a>, object: Object) -> Self {
        Self { world, call, object, table: &world.crm.tables[object], claimed: HashSet::new() }
    }

    /// The property that an input's id is a value of, or `None` for record ids.
    fn key(&self, input: &Value) -> Result<Option<Slot>> {
        let name = input["idProperty"].as_str();
        match (self.call.route.endpoint, name) {
            (Endpoint::Upsert, None) => Err(Refusal::invalid("Some required fields were not set: [idProperty]")),
            (Endpoint::Upsert, Some("domain"))
                if self.world.crm.switches.upsert_on_domain && self.table.kind.is("companies") =>
            {
                Ok(self.table.slot("domain"))
            }
            _ => id_property(self.table, name),
        }
    }

    /// Refuses a whole batch for a bad key or a repeated id, trace ids or not.
    fn check_ids(&self, inputs: &[Value]) -> Result<()> {
        let (mut seen, mut repeated) = (HashSet::new(), BTreeSet::new());
        for input in inputs {
            let id = required(input, "id")?;
            if !seen.insert((self.key(input)?, id.to_lowercase())) {
                repeated.insert(id);
            }
        }
        if repeated.is_empty() {
            return Ok(());
        }
        let list = repeated.iter().cloned().collect::<Vec<_>>().join(", ");
        Err(Refusal::invalid(format!("Duplicate IDs found in batch input: [{list}]. IDs must be unique"))
            .context("ids", repeated))
    }

    fn check_in_batch(&mut self, input: &Value) -> Result<Write> {
        if self.call.route.endpoint == Endpoint::Create {
            return self.check(None, &input["properties"], &input["associations"]);
        }
        let (id, key) = (required(input, "id")?, self.key(input)?);
        let row = match key {
            Some(slot) => self.table.holder(slot, &id),
            // Unlike a single update, a batch does not follow merges.
            None => id.parse().ok().and_then(|id| self.table.live_row(id).ok()),
        };
        let mut properties = input["properties"].clone();
        match (row, key, properties.as_object_mut()) {
            (None, ..) if self.call.route.endpoint == Endpoint::Update => return Err(missing(self.table, &[id])),
            (None, Some(slot), Some(members)) => {
                members.entry(&self.table.properties[slot].name).or_insert(id.into());
            }
            _ => {}
        }
        self.check(row, &properties, &Value::Null)
    }

    fn check(&mut self, current: Option<Row>, properties: &Value, associations: &Value) -> Result<Write> {
        let values = validate(self.world, self.call, self.object, current, properties)?;
        let links = array(associations).iter().map(|link| self.check_link(link)).collect::<Result<_>>()?;
        let target = current.map(|row| row.id);
        let unique = || values.iter().filter(|(slot, value)| self.table.is_unique(*slot) && !value.is_empty());
        for (slot, value) in unique() {
            let holder = self.table.holder(*slot, value).map(|row| row.id);
            if (holder.is_some() && holder != target)
                || (holder.is_none() && self.claimed.contains(&(*slot, value.to_lowercase())))
            {
                return Err(self.conflict(*slot, value, holder));
            }
        }
        let claims: Vec<_> = unique().map(|(slot, value)| (*slot, value.to_lowercase())).collect();
        self.claimed.extend(claims);
        Ok(Write { target, values, links })
    }

    fn conflict(&self, slot: Slot, value: &str, holder: Option<u64>) -> Refusal {
        match (self.table.is_email(slot), holder) {
            (true, Some(id)) => Refusal::new(409, "CONFLICT", format!("Contact already exists. Existing ID: {id}"))
                .context("existingId", [id]),
            (true, None) => Refusal::new(409, "CONFLICT", "Contact already exists"),
            (false, _) => Refusal::invalid(format!(
                "Cannot set PropertyValueCoordinates{{portalId={}, objectTypeId={}, propertyName={}, value={value}}}. {} already has that value.",
                self.world.config.account_id,
                self.table.kind.type_id,
                self.table.properties[slot].name,
                holder.map_or("Another input".into(), |id| id.to_string()),
            )),
        }
    }

    /// An association sent inside a create. Its type tells which object it leads to.
    fn check_link(&self, link: &Value) -> Result<(End, Vec<u32>)> {
        let crm = &self.world.crm;
        let typed = |to| Some((to, named_types(&crm.link_types(self.object, to), link).ok()?));
        let (to, types) =
            (0..crm.tables.len()).find_map(typed).ok_or_else(|| Refusal::invalid("Unknown association type"))?;
        let end = (to, required(&link["to"], "id")?.parse().unwrap_or_default());
        crm.check_link_end(end).map(|()| (end, types))
    }
}

/// Carries out a write, and returns the record as JSON with `extra` members.
fn apply(world: &mut World, object: Object, write: Write, extra: &str) -> Result<String> {
    let crm = &mut world.crm;
    let slots = write.values.iter().map(|(slot, _)| *slot).collect();
    let id = write.target.unwrap_or_else(|| crm.mint_id(object));
    if write.target.is_none() {
        crm.create(object, id, write.values, SOURCE)?;
    } else if !crm.edit(object, id, write.values, SOURCE)? && crm.switches.unchanged_write_moves_modified {
        crm.touch(object, id);
    }
    write.links.iter().try_for_each(|(to, types)| crm.link((object, id), *to, types))?;
    crm.schedule_echo(object, id);
    let (account, kind) = (world.config.account_id, &crm.tables[object].kind.type_id);
    let extra = format!(r#","url":"https://app.example.com/contacts/{account}/record/{kind}/{id}"{extra}"#);
    let mut out = String::new();
    Layout::new(crm, object, slots)
        .write_all(&mut out, &[crm.tables[object].live_row(id)?], |out, _| out.push_str(&extra));
    Ok(out)
}

/// Whether the good inputs of a batch are written when others are bad.
fn is_partial(crm: &Crm, endpoint: Endpoint, inputs: &[Value]) -> bool {
    let traces: HashSet<_> = inputs.iter().filter_map(|input| text(&input[TRACE])).collect();
    let all_or_nothing = match endpoint {
        Endpoint::Update => crm.switches.update_all_or_nothing,
        Endpoint::Upsert => {
            crm.switches.email_upsert_all_or_nothing && inputs.iter().any(|input| input["idProperty"] == "email")
        }
        _ => false,
    };
    traces.len() == inputs.len() && !all_or_nothing
}

/// A row's error as a 207 has it: the codes of a validation failure are only in its message.
fn as_row_error(mut refusal: Refusal, input: &Value) -> Refusal {
    refusal.body.as_object_mut().map(|members| members.remove("errors"));
    match text(&input[TRACE]) {
        Some(trace) => refusal.context(TRACE, [trace]),
        None => refusal,
    }
}

/// Batch create, update and upsert.
pub(super) fn batch(world: &mut World, call: &Call) -> Result<Reply> {
    let (object, body, endpoint) = (call.object(world, "write")?, call.json()?, call.route.endpoint);
    let (inputs, switches) = (inputs(&body, 100)?, world.crm.switches);
    let mut checker = Checker::new(world, call, object);
    if endpoint != Endpoint::Create {
        checker.check_ids(inputs)?;
    }
    let partial = is_partial(&world.crm, endpoint, inputs);
    let conflict_is_fatal = endpoint == Endpoint::Upsert && switches.upsert_conflict_fails_batch;
    let (mut writes, mut errors) = (Vec::new(), Vec::new());
    for input in inputs {
        match checker.check_in_batch(input) {
            Ok(write) => writes.push((input, write)),
            Err(refusal) => match refusal.status {
                404 => errors.push(as_row_error(refusal, input)),
                400 if partial => errors.push(as_row_error(refusal, input)),
                409 if partial && !conflict_is_fatal => errors.push(as_row_error(refusal, input)),
                _ => return Err(refusal),
            },
        }
    }

    // Shuffled before they are written, so that new ids do not follow the inputs' order either.
    world.dice.shuffle(&mut writes);
    let mut results = Vec::new();
    for (input, write) in writes {
        let mut extra =
            if endpoint == Endpoint::Upsert { format!(",\"new\":{}", write.target.is_none()) } else { String::new() };
        if let Some(trace) = text(&input[TRACE]).filter(|_| !switches.results_omit_trace_id) {
            extra.push_str(&format!(",\"{TRACE}\":{}", Value::from(trace)));
        }
        match apply(world, object, write, &extra) {
            Ok(result) => results.push(result),
            Err(refusal) => errors.push(as_row_error(refusal, input)),
        }
    }
    let reply = Reply::batch(&results.join(","), results.len(), errors, world.crm.now);
    Ok(if endpoint == Endpoint::Create { reply.created() } else { reply })
}

pub(super) fn create(world: &mut World, call: &Call) -> Result<Reply> {
    let (object, body) = (call.object(world, "write")?, call.json()?);
    let write = Checker::new(world, call, object).check_in_batch(&body)?;
    Ok(Reply::written(apply(world, object, write, "")?, 1).created())
}

pub(super) fn update(world: &mut World, call: &Call) -> Result<Reply> {
    let (object, body) = (call.object(world, "write")?, call.json()?);
    let row = in_path(&world.crm.tables[object], call)?;
    let write = Checker::new(world, call, object).check(Some(row), &body["properties"], &Value::Null)?;
    Ok(Reply::written(apply(world, object, write, "")?, 1))
}

/// An id that is not live is passed over.
fn archive_all(crm: &mut Crm, object: Object, ids: &[String]) -> Result<Reply> {
    for id in ids.iter().filter_map(|id| id.parse().ok()) {
        if crm.tables[object].is_live(id) {
            crm.archive(object, id)?;
        }
    }
    Ok(Reply { records: ids.len(), ..Reply::empty(204) })
}

pub(super) fn archive(world: &mut World, call: &Call) -> Result<Reply> {
    let object = call.object(world, "write")?;
    archive_all(&mut world.crm, object, &call.route.segments)
}

pub(super) fn archive_batch(world: &mut World, call: &Call) -> Result<Reply> {
    let (object, body) = (call.object(world, "write")?, call.json()?);
    let ids = inputs(&body, 100)?.iter().map(|input| required(input, "id")).collect::<Result<Vec<_>>>()?;
    archive_all(&mut world.crm, object, &ids)
}

pub(super) fn merge(world: &mut World, call: &Call) -> Result<Reply> {
    let (object, body) = (call.object(world, "write")?, call.json()?);
    let id = |key| required(&body, key).map(|id| id.parse().unwrap_or_default());
    let crm = &mut world.crm;
    let survivor = crm.merge(object, id("primaryObjectId")?, id("objectIdToMerge")?, crm.merge_mode())?;
    Ok(Reply::written(Layout::new(crm, object, Vec::new()).render(&[crm.tables[object].live_row(survivor)?]), 1))
}

pub(super) fn erase(world: &mut World, call: &Call) -> Result<Reply> {
    let (object, body) = (call.object(world, "write")?, call.json()?);
    let table = &world.crm.tables[object];
    if !table.kind.is("contacts") {
        return Err(Refusal::invalid("Only contacts can be deleted permanently"));
    }
    let row = look_up(table, id_property(table, body["idProperty"].as_str())?, &required(&body, "objectId")?, true);
    if let Some(id) = row.map(|row| row.id) {
        world.crm.erase(object, id)?;
    }
    Ok(Reply::empty(204))
}
