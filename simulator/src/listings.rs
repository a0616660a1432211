//! Everything that is not a CRM record: owners, pipelines, lists, forms, email and workflows. Each item is kept as the
//! JSON that HubSpot returns.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::clock::{self, DAY};
use crate::crm::catalog::{DEAL_STAGES, TICKET_STAGES};
use crate::crm::invent::{FIRST_NAMES, LAST_NAMES, OWNER_IDS, TOPICS};
use crate::crm::table::Table;
use crate::dice::Dice;
use crate::refusal::{Refusal, Result};

/// A kind of item. Members whose names start with `_` steer the simulator and are never sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Listing {
    /// `"archived": true` moves one to the archived listing, with a null `userId`.
    Owners,
    /// `_object` names the object, `deals` by default. A stage needs only `id` and `label`.
    Pipelines,
    /// A list whose `objectTypeId` is forbidden or unknown gives 400 for its members.
    Lists,
    /// One whose `formType` is `blog_comment` gives 400 for its submissions.
    Forms,
    /// `_form` is the form's id, the first form's by default.
    FormSubmissions,
    /// `_visibleAt`, in epoch milliseconds, makes one arrive late. It works in every listing.
    EmailEvents,
    /// HubSpot gives these no id, so the simulator's is in `_id`.
    SubscriptionChanges,
    EmailCampaigns,
    MarketingEmails,
    MarketingCampaigns,
    Workflows,
}

impl Listing {
    fn key(self) -> &'static str {
        match self {
            Self::Lists => "listId",
            Self::FormSubmissions => "conversionId",
            Self::SubscriptionChanges => "_id",
            _ => "id",
        }
    }

    pub(crate) fn id_of(self, item: &Value) -> String {
        let id = &item[self.key()];
        id.as_str().map_or_else(|| id.to_string(), String::from)
    }
}

pub(crate) struct Listings {
    items: BTreeMap<Listing, Vec<Value>>,
    /// By list: when each record joined.
    pub members: BTreeMap<String, BTreeMap<u64, i64>>,
    /// By fully qualified name.
    pub event_definitions: BTreeMap<String, Value>,
    pub events: Received,
    pub timeline: Received,
    added: usize,
    dice: Dice,
}

/// Events written through the API.
#[derive(Default)]
pub(crate) struct Received {
    pub kept: Vec<Value>,
    /// Each event's type and id.
    pub ids: BTreeSet<(String, String)>,
    pub repeats: u64,
}

/// An item as it is sent.
pub(crate) fn public(item: &Value) -> Value {
    let mut item = item.clone();
    item.as_object_mut().into_iter().for_each(|members| members.retain(|name, _| !name.starts_with('_')));
    item
}

fn overlay(item: &mut Value, members: Value) {
    if let (Some(item), Value::Object(members)) = (item.as_object_mut(), members) {
        item.extend(members);
    }
}

/// Fills in what follows from an item's other members.
fn complete(listing: Listing, item: &mut Value) {
    if listing == Listing::Owners {
        item["userId"] = if item["archived"] == true { Value::Null } else { item["userIdIncludingInactive"].clone() };
    }
    let created = item["createdAt"].clone();
    for (order, stage) in item.get_mut("stages").and_then(Value::as_array_mut).into_iter().flatten().enumerate() {
        let mut whole = json!({
            "displayOrder": order,
            "metadata": { "isClosed": "false" },
            "archived": false,
            "writePermissions": "CRM_PERMISSIONS_ENFORCEMENT",
            "createdAt": created,
            "updatedAt": created,
        });
        overlay(&mut whole, stage.take());
        *stage = whole;
    }
}

impl Listings {
    pub fn new(seed: u64, marketing: bool, contacts: &Table, now: i64) -> Self {
        let (items, members, event_definitions, events, timeline) = Default::default();
        let mut listings =
            Self { items, members, event_definitions, events, timeline, added: 0, dice: Dice::new(seed, "listings") };
        listings.seed_sales(now - 400 * DAY);
        if marketing {
            listings.seed_marketing(contacts, now - 30 * DAY);
        }
        listings
    }

    fn seed_sales(&mut self, at: i64) {
        for (n, id) in OWNER_IDS.iter().enumerate() {
            self.add(Listing::Owners, json!({ "id": id, "archived": n + 1 == OWNER_IDS.len() }), at);
        }
        let deal_stages = [
            ("Appointment Scheduled", "0.2"),
            ("Qualified To Buy", "0.4"),
            ("Presentation Scheduled", "0.6"),
            ("Decision Maker Bought-In", "0.8"),
            ("Contract Sent", "0.9"),
            ("Closed Won", "1.0"),
            ("Closed Lost", "0.0"),
        ];
        let stages = DEAL_STAGES.iter().zip(deal_stages).map(|(id, (label, probability))| {
            let metadata = json!({ "isClosed": id.starts_with("closed").to_string(), "probability": probability });
            json!({ "id": id, "label": label, "metadata": metadata })
        });
        self.add(
            Listing::Pipelines,
            json!({ "id": "default", "label": "Sales Pipeline", "stages": stages.collect::<Value>() }),
            at,
        );
        let stages =
            TICKET_STAGES.iter().zip(["New", "Waiting on contact", "Waiting on us", "Closed"]).map(|(id, label)| {
                let closed = label == "Closed";
                let metadata =
                    json!({ "isClosed": closed.to_string(), "ticketState": if closed { "CLOSED" } else { "OPEN" } });
                json!({ "id": id, "label": label, "metadata": metadata })
            });
        let stages: Value = stages.collect();
        self.add(
            Listing::Pipelines,
            json!({ "_object": "tickets", "id": "0", "label": "Support Pipeline", "stages": stages }),
            at,
        );
    }

    fn seed_marketing(&mut self, contacts: &Table, at: i64) {
        use Listing::*;
        for (name, processing, step) in [("Newsletter", "MANUAL", 2), ("Engaged this quarter", "DYNAMIC", 3)] {
            let id = self.add(Lists, json!({ "name": name, "processingType": processing }), at);
            self.members.insert(id, contacts.live_ids().step_by(step).take(40).map(|id| (id, at)).collect());
        }
        for (name, kind) in [("Contact us", "hubspot"), ("Exit pop-up", "flow"), ("Blog comments", "blog_comment")] {
            self.add(Forms, json!({ "name": name, "formType": kind }), at);
        }
        let counts = [(EmailCampaigns, 2), (MarketingEmails, 3), (MarketingCampaigns, 2), (Workflows, 2)];
        for (listing, count) in
            counts.into_iter().chain([(FormSubmissions, 5), (EmailEvents, 12), (SubscriptionChanges, 4)])
        {
            for n in 0..count {
                self.add(listing, json!({}), at + n * DAY);
            }
        }
    }

    pub fn all(&self, listing: Listing) -> &[Value] {
        self.items.get(&listing).map_or(&[], Vec::as_slice)
    }

    pub fn visible(&self, listing: Listing, now: i64) -> impl DoubleEndedIterator<Item = &Value> {
        self.all(listing).iter().filter(move |item| item["_visibleAt"].as_i64().is_none_or(|at| at <= now))
    }

    fn position(&self, listing: Listing, id: &str) -> Result<usize> {
        let position = self.all(listing).iter().position(|item| listing.id_of(item) == id);
        position.ok_or_else(|| Refusal::not_found(format!("{listing:?} have no item {id}")))
    }

    pub fn get(&self, listing: Listing, id: &str) -> Result<&Value> {
        Ok(&self.all(listing)[self.position(listing, id)?])
    }

    /// Adds an invented item with these members in place of its own, and returns its id.
    pub fn add(&mut self, listing: Listing, members: Value, now: i64) -> String {
        let mut item = self.invent(listing, now);
        overlay(&mut item, members);
        complete(listing, &mut item);
        let id = listing.id_of(&item);
        self.items.entry(listing).or_default().push(item);
        id
    }

    pub fn change(&mut self, listing: Listing, id: &str, members: Value, now: i64) -> Result<()> {
        let position = self.position(listing, id)?;
        let item = &mut self.items.entry(listing).or_default()[position];
        // Editing the user behind an owner does not move the owner's time.
        if listing != Listing::Owners && item.get("updatedAt").is_some() {
            item["updatedAt"] = clock::iso(now).into();
        }
        overlay(item, members);
        complete(listing, item);
        Ok(())
    }

    pub fn remove(&mut self, listing: Listing, id: &str) -> Result<()> {
        let position = self.position(listing, id)?;
        self.items.entry(listing).or_default().remove(position);
        Ok(())
    }

    /// An object's pipelines, the default first.
    pub fn pipelines<'a>(&'a self, table: &'a Table) -> impl Iterator<Item = &'a Value> {
        self.all(Listing::Pipelines).iter().filter(|pipeline| pipeline["_object"] == table.kind.name)
    }

    /// A list's live members from an id on, with the time at which each joined.
    pub fn live_members<'a>(
        &'a self,
        list: &str,
        table: &'a Table,
        from: u64,
    ) -> impl Iterator<Item = (u64, i64)> + use<'a> {
        let members = self.members.get(list).into_iter().flat_map(move |members| members.range(from..));
        members.map(|(&id, &at)| (id, at)).filter(|&(id, _)| table.is_live(id))
    }

    pub fn define_event(&mut self, account_id: u64, name: &str, table: &Table, properties: Value) -> Result<&Value> {
        let qualified = format!("pe{account_id}_{name}");
        if self.event_definitions.contains_key(&qualified) {
            return Err(Refusal::new(409, "OBJECT_ALREADY_EXISTS", format!("The event {name} is already defined")));
        }
        let id = 9001 + self.event_definitions.len();
        Ok(self.event_definitions.entry(qualified.clone()).or_insert(json!({
            "id": id.to_string(),
            "objectTypeId": format!("6-{id}"),
            "name": name,
            "fullyQualifiedName": qualified,
            "labels": { "singular": name },
            "primaryObject": table.kind.singular.to_uppercase(),
            "primaryObjectId": table.kind.type_id,
            "trackingType": "MANUAL",
            "properties": properties,
            "associations": [],
            "archived": false,
        })))
    }

    fn invent(&mut self, listing: Listing, now: i64) -> Value {
        self.added += 1;
        let (n, uuid, time) = (self.added, self.dice.uuid(), clock::iso(now));
        let (number, topic) = (7000 + n, TOPICS[n % TOPICS.len()]);
        let (first, last) = (FIRST_NAMES[n * 7 % FIRST_NAMES.len()], LAST_NAMES[n * 11 % LAST_NAMES.len()]);
        let (id, email) = (number.to_string(), format!("{first}.{last}@example.com").to_lowercase());
        let first_of = |listing: Listing| self.all(listing).first().map(|item| item["id"].clone());
        match listing {
            Listing::Owners => json!({
                "id": id, "email": email, "type": "PERSON", "firstName": first, "lastName": last,
                "userIdIncludingInactive": 80_000 + n, "teams": [{ "id": "31", "name": "Sales", "primary": true }],
                "archived": false, "createdAt": time, "updatedAt": time,
            }),
            Listing::Pipelines => json!({
                "_object": "deals", "id": id, "label": topic, "displayOrder": 0, "stages": [],
                "archived": false, "createdAt": time, "updatedAt": time,
            }),
            Listing::Lists => json!({
                "listId": id, "listVersion": 1, "name": format!("{topic} {n}"), "objectTypeId": "0-1",
                "processingType": "MANUAL", "processingStatus": "COMPLETE", "createdById": "80001",
                "createdAt": time, "updatedAt": time, "filtersUpdatedAt": time,
            }),
            Listing::Forms => json!({
                "id": uuid, "name": topic, "formType": "hubspot", "configuration": { "language": "en" },
                "fieldGroups": [{
                    "groupType": "default_group",
                    "fields": [{ "objectTypeId": "0-1", "name": "email", "label": "Email", "fieldType": "email" }],
                }],
                "archived": false, "createdAt": time, "updatedAt": time,
            }),
            Listing::FormSubmissions => json!({
                "_form": first_of(Listing::Forms), "conversionId": uuid, "submittedAt": now,
                "pageUrl": "https://www.example.com/contact",
                "values": [
                    { "objectTypeId": "0-1", "name": "email", "value": email },
                    { "objectTypeId": "0-1", "name": "firstname", "value": first },
                ],
            }),
            Listing::EmailEvents => json!({
                "id": uuid, "created": now, "type": (["SENT", "DELIVERED", "OPEN", "CLICK"][n % 4]), "recipient": email,
                "emailCampaignId": first_of(Listing::EmailCampaigns), "appId": 113, "appName": "Batch",
            }),
            Listing::SubscriptionChanges => json!({
                "_id": id, "timestamp": now, "recipient": email,
                "changes": [{
                    "changeType": "SUBSCRIPTION_STATUS", "change": (["SUBSCRIBED", "UNSUBSCRIBED"][n % 2]),
                    "subscriptionId": 21, "source": "SOURCE_RECIPIENT", "timestamp": now,
                    "causedByEvent": { "id": uuid, "created": now },
                }],
            }),
            Listing::EmailCampaigns => json!({
                "id": number, "appId": 113, "appName": "Batch", "contentId": 90_000 + n, "name": topic, "subject": topic,
                "type": "BATCH_EMAIL", "numIncluded": 120, "counters": { "sent": 120, "delivered": 118, "open": 47, "click": 9 },
            }),
            Listing::MarketingEmails => json!({
                "id": id, "name": topic, "subject": topic, "state": "PUBLISHED", "type": "BATCH_EMAIL", "isPublished": true,
                "from": { "fromName": first, "replyTo": email }, "publishDate": time,
                "archived": false, "createdAt": time, "updatedAt": time,
            }),
            Listing::MarketingCampaigns => json!({
                "id": uuid, "properties": { "hs_name": topic, "hs_campaign_status": "active" },
                "createdAt": time, "updatedAt": time,
            }),
            Listing::Workflows => json!({
                "id": id, "uuid": uuid, "name": topic, "flowType": "WORKFLOW", "isEnabled": true, "objectTypeId": "0-1",
                "revisionId": "1", "type": "CONTACT_FLOW", "startActionId": "1",
                "actions": [{ "actionId": "1", "actionTypeId": "0-1", "type": "SINGLE_CONNECTION", "fields": { "delta": "60" } }],
                "createdAt": time, "updatedAt": time,
            }),
        }
    }
}
