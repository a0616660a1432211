//! Reads of owners, pipelines, forms, email and workflows.

use serde_json::{Value, json};

use super::read::paging;
use super::{Call, Reply};
use crate::listings::public;
use crate::refusal::{Refusal, Result};
use crate::world::World;
use crate::{Listing, clock};

/// The items that the caller may see, oldest first.
fn items<'a>(world: &'a World, call: &Call, listing: Listing) -> Result<Vec<&'a Value>> {
    call.require(
        world,
        match listing {
            Listing::Owners => "crm.objects.owners.read",
            Listing::Forms | Listing::FormSubmissions => "forms",
            Listing::MarketingCampaigns => "marketing.campaigns.read",
            Listing::Workflows => "automation",
            _ => "content",
        },
    )?;
    let archived = call.flag("archived");
    Ok(world.listings.visible(listing, world.crm.now).filter(|item| (item["archived"] == true) == archived).collect())
}

/// One page of `items`, and the cursor after it if there are more. Cursors are opaque.
fn slice(
    call: &Call,
    cursor: &str,
    items: &[&Value],
    limit: usize,
    show: impl Fn(&Value) -> Value,
) -> Result<(Value, Option<String>)> {
    let start = call
        .param(cursor)
        .filter(|text| !text.is_empty())
        .map_or(Some(0), |text| text.strip_prefix("MC")?.parse().ok());
    let start: usize = start.ok_or_else(|| Refusal::invalid(format!("Unable to parse the value of {cursor}")))?;
    let end = start.saturating_add(limit);
    Ok((
        items.iter().skip(start).take(limit).map(|item| show(item)).collect(),
        (end < items.len()).then(|| format!("MC{end}")),
    ))
}

/// `{"results", "paging"}`, paged by `after`.
pub(super) fn page_by_after(
    call: &Call,
    items: &[&Value],
    limit: usize,
    show: impl Fn(&Value) -> Value,
) -> Result<Reply> {
    let (results, next) = slice(call, "after", items, limit, show)?;
    let mut body = json!({ "results": results });
    if let Some(after) = next {
        body["paging"] = paging(call, &after);
    }
    Ok(Reply::json(&body))
}

/// `{<name>, "hasMore", "offset"}`, as the v1 email endpoints answer.
fn page_by_offset(call: &Call, name: &str, items: &[&Value], show: impl Fn(&Value) -> Value) -> Result<Reply> {
    let (results, next) = slice(call, "offset", items, call.limit(10, 1000)?, show)?;
    let more = next.is_some();
    Ok(Reply::json(&json!({ name: results, "hasMore": more, "offset": next.unwrap_or(format!("MC{}", items.len())) })))
}

fn one(world: &World, call: &Call, listing: Listing) -> Result<Reply> {
    let found = items(world, call, listing)?.into_iter().find(|item| listing.id_of(item) == call.segment(0));
    found.map(|item| Reply::json(&public(item))).ok_or_else(|| Refusal::not_found("The resource was not found"))
}

fn only(item: &Value, names: &[&str]) -> Value {
    names.iter().map(|&name| (name, item[name].clone())).collect()
}

fn time_param(call: &Call, name: &str) -> Result<Option<i64>> {
    let parse =
        |text| clock::parse(text).ok_or_else(|| Refusal::invalid(format!("Unable to parse the value of {name}")));
    call.param(name).map(parse).transpose()
}

fn updated(item: &Value) -> i64 {
    item["updatedAt"].as_str().and_then(clock::parse).unwrap_or_default()
}

fn sort_by_update(call: &Call, items: &mut [&Value]) {
    match call.param("sort") {
        Some("updatedAt") => items.sort_by_key(|item| updated(item)),
        Some("-updatedAt") => items.sort_by_key(|item| -updated(item)),
        _ => {}
    }
}

pub(super) fn owners(world: &mut World, call: &Call) -> Result<Reply> {
    let mut owners = items(world, call, Listing::Owners)?;
    owners.retain(|owner| call.param("email").is_none_or(|email| owner["email"] == email));
    page_by_after(call, &owners, call.limit(100, 500)?, public)
}

pub(super) fn owner(world: &mut World, call: &Call) -> Result<Reply> {
    one(world, call, Listing::Owners)
}

pub(super) fn pipelines(world: &mut World, call: &Call) -> Result<Reply> {
    let table = &world.crm.tables[call.object(world, "read")?];
    Ok(Reply::json(&json!({ "results": world.listings.pipelines(table).map(public).collect::<Value>() })))
}

pub(super) fn forms(world: &mut World, call: &Call) -> Result<Reply> {
    let (mut forms, kinds) = (items(world, call, Listing::Forms)?, call.names("formTypes"));
    let kinds = if kinds.is_empty() { vec!["hubspot"] } else { kinds };
    forms.retain(|form| kinds.iter().any(|&kind| kind == "all" || form["formType"] == kind));
    page_by_after(call, &forms, call.limit(20, 100)?, public)
}

pub(super) fn submissions(world: &mut World, call: &Call) -> Result<Reply> {
    let mut submissions = items(world, call, Listing::FormSubmissions)?;
    if world.listings.get(Listing::Forms, call.segment(0))?["formType"] == "blog_comment" {
        return Err(Refusal::bare(400, "Submissions of a blog comment form cannot be read"));
    }
    submissions.retain(|submission| submission["_form"] == call.segment(0));
    submissions.sort_by_key(|submission| submission["submittedAt"].as_i64());
    submissions.reverse();
    page_by_after(call, &submissions, call.limit(20, 50)?, public)
}

/// Items between `startTimestamp` and `endTimestamp`, both included.
fn timeline(world: &World, call: &Call, listing: Listing, name: &str, time: &str) -> Result<Reply> {
    let mut events = items(world, call, listing)?;
    let window =
        time_param(call, "startTimestamp")?.unwrap_or(0)..=time_param(call, "endTimestamp")?.unwrap_or(i64::MAX);
    events.retain(|event| event[time].as_i64().is_some_and(|at| window.contains(&at)));
    events.sort_by_key(|event| event[time].as_i64());
    if !world.crm.switches.email_events_oldest_first {
        events.reverse();
    }
    page_by_offset(call, name, &events, |event| {
        let mut event = public(event);
        event["portalId"] = world.config.account_id.into();
        // A null member is left out, which is how an unbounce comes to have no `type`.
        event.as_object_mut().into_iter().for_each(|members| members.retain(|_, value| !value.is_null()));
        event
    })
}

pub(super) fn email_events(world: &mut World, call: &Call) -> Result<Reply> {
    timeline(world, call, Listing::EmailEvents, "events", "created")
}

pub(super) fn subscription_changes(world: &mut World, call: &Call) -> Result<Reply> {
    timeline(world, call, Listing::SubscriptionChanges, "timeline", "timestamp")
}

pub(super) fn email_campaigns(world: &mut World, call: &Call) -> Result<Reply> {
    let campaigns = items(world, call, Listing::EmailCampaigns)?;
    page_by_offset(call, "campaigns", &campaigns, |campaign| only(campaign, &["id", "appId", "appName"]))
}

pub(super) fn email_campaign(world: &mut World, call: &Call) -> Result<Reply> {
    one(world, call, Listing::EmailCampaigns)
}

pub(super) fn marketing_emails(world: &mut World, call: &Call) -> Result<Reply> {
    let mut emails = items(world, call, Listing::MarketingEmails)?;
    let (after, before) = (time_param(call, "updatedAfter")?, time_param(call, "updatedBefore")?);
    emails.retain(|email| after.is_none_or(|at| updated(email) > at) && before.is_none_or(|at| updated(email) < at));
    sort_by_update(call, &mut emails);
    page_by_after(call, &emails, call.limit(10, 300)?, public)
}

pub(super) fn marketing_campaigns(world: &mut World, call: &Call) -> Result<Reply> {
    let (mut campaigns, names) = (items(world, call, Listing::MarketingCampaigns)?, call.names("properties"));
    sort_by_update(call, &mut campaigns);
    page_by_after(call, &campaigns, call.limit(50, 100)?, |campaign| {
        // Only the properties asked for are sent.
        let mut shown = public(campaign);
        shown["properties"] = only(&campaign["properties"], &names);
        shown
    })
}

pub(super) fn workflows(world: &mut World, call: &Call) -> Result<Reply> {
    let summary =
        ["id", "uuid", "name", "flowType", "isEnabled", "objectTypeId", "revisionId", "createdAt", "updatedAt"];
    page_by_after(call, &items(world, call, Listing::Workflows)?, call.limit(100, 100)?, |flow| only(flow, &summary))
}

pub(super) fn workflow(world: &mut World, call: &Call) -> Result<Reply> {
    one(world, call, Listing::Workflows)
}
