//! Every listing, as data.

use std::time::Duration;

use spoke_hubspot::paths::{self, Endpoint};
use spoke_proto::ColumnType::{self, Bool, Integer, Json, Number, Text, Time};

const HOURLY: Duration = Duration::from_hours(1);
const FOUR_A_DAY: Duration = Duration::from_hours(6);
const DAILY: Duration = Duration::from_hours(24);

/// A column's name, its type, and where it is in an item.
///
/// `a.b` goes into an object, and `a|b` takes the first that is set. `^` is the parent's id, and `^a` is in the item
/// that holds a nested one.
pub type Field = (&'static str, ColumnType, &'static str);

pub struct Listing {
    pub name: &'static str,
    /// Empty where it is the parent object's.
    pub scope: &'static str,
    pub every: Duration,
    pub parents: Parents,
    pub feed: Feed,
    /// The rows are the entries of this array in each item.
    pub nested: Option<&'static str>,
    pub reading: Reading,
    /// How many of the first fields are the key.
    pub key: usize,
    pub fields: &'static [Field],
}

/// What the feed is called for, once each.
pub enum Parents {
    None,
    Objects,
    ObjectsWithPipelines,
    /// Another feed's items. The fields are the id and, if the feed tells it, the number of rows to expect.
    Items(Feed, &'static [Field]),
}

pub struct Feed {
    pub endpoint: Endpoint,
    pub paging: Paging,
    /// The body's array of items. Empty if the body is the one item.
    pub items: &'static str,
    /// The feed is read once with each of these queries.
    pub passes: &'static [&'static [(&'static str, &'static str)]],
}

/// With the size of a page.
#[derive(Clone, Copy)]
pub enum Paging {
    None,
    /// `after`, from `paging.next.after`.
    Cursor(u32),
    /// `offset`, while `hasMore`.
    Offset(u32),
    /// The same in a posted body.
    PostedOffset(u32),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    /// Read whole each time, and compared with the last.
    Whole,
    /// Events, which HubSpot filters by this time column.
    Between(&'static str),
    /// Events that come newest first by this column, so that reading can stop early.
    NewestFirst(&'static str),
}

const fn feed(endpoint: Endpoint, paging: Paging, items: &'static str) -> Feed {
    Feed { endpoint, paging, items, passes: &[&[]] }
}

const fn with_archived(endpoint: Endpoint) -> Feed {
    Feed { passes: &[&[], &[("archived", "true")]], ..feed(endpoint, Paging::Cursor(100), "results") }
}

const fn whole(name: &'static str, scope: &'static str, feed: Feed, fields: &'static [Field]) -> Listing {
    let (parents, reading) = (Parents::None, Reading::Whole);
    Listing { name, scope, every: HOURLY, parents, feed, nested: None, reading, key: 1, fields }
}

const PIPELINES: Feed = feed(paths::PIPELINES, Paging::None, "results");
const PROPERTIES: Feed = feed(paths::PROPERTIES, Paging::None, "results");
const LISTS: Feed = feed(paths::LISTS_SEARCH, Paging::PostedOffset(500), "lists");
const ALL_FORMS: (&str, &str) = ("formTypes", "all");
const LIVE_FORMS: Feed = Feed { passes: &[&[ALL_FORMS]], ..feed(paths::FORMS, Paging::Cursor(100), "results") };
const ID: &[Field] = &[("id", Text, "id")];
const LIST_SIZE: Field = ("size", Integer, "additionalProperties.hs_list_size|size");
const CREATED: Field = ("created_at", Time, "createdAt");
const UPDATED: Field = ("updated_at", Time, "updatedAt");
const ARCHIVED: Field = ("archived", Bool, "archived");
const DISPLAY_ORDER: Field = ("display_order", Integer, "displayOrder");

#[rustfmt::skip]
pub static LISTINGS: [Listing; 15] = [
    whole("owners", "crm.objects.owners.read", with_archived(paths::OWNERS), &[
        ("id", Text, "id"), ("email", Text, "email"), ("first_name", Text, "firstName"),
        ("last_name", Text, "lastName"), ("type", Text, "type"), ("user_id", Text, "userId|userIdIncludingInactive"),
        ("teams", Json, "teams"), ARCHIVED, CREATED, UPDATED,
    ]),
    Listing { parents: Parents::ObjectsWithPipelines, key: 2, ..whole("pipelines", "", PIPELINES, &[
        ("object", Text, "^"), ("id", Text, "id"), ("label", Text, "label"), DISPLAY_ORDER, ARCHIVED, CREATED, UPDATED,
    ]) },
    Listing {
        parents: Parents::ObjectsWithPipelines, nested: Some("stages"), key: 3,
        ..whole("pipeline_stages", "", PIPELINES, &[
            ("object", Text, "^"), ("pipeline_id", Text, "^id"), ("id", Text, "id"), ("label", Text, "label"),
            DISPLAY_ORDER, ("is_closed", Bool, "metadata.isClosed"), ("probability", Number, "metadata.probability"),
            ("metadata", Json, "metadata"), ARCHIVED, CREATED, UPDATED,
        ])
    },
    Listing { parents: Parents::Objects, every: FOUR_A_DAY, key: 2, ..whole("properties", "", PROPERTIES, &[
        ("object", Text, "^"), ("name", Text, "name"), ("label", Text, "label"), ("description", Text, "description"),
        ("type", Text, "type"), ("field_type", Text, "fieldType"), ("group_name", Text, "groupName"), DISPLAY_ORDER,
        ("calculated", Bool, "calculated"), ("calculation_formula", Text, "calculationFormula"),
        ("has_unique_value", Bool, "hasUniqueValue"), ("read_only", Bool, "modificationMetadata.readOnlyValue"),
        ("hidden", Bool, "hidden"), ("hubspot_defined", Bool, "hubspotDefined"),
        ("referenced_object_type", Text, "referencedObjectType"), CREATED, UPDATED,
    ]) },
    Listing {
        parents: Parents::Objects, every: FOUR_A_DAY, nested: Some("options"), key: 3,
        ..whole("property_options", "", PROPERTIES, &[
            ("object", Text, "^"), ("property", Text, "^name"), ("value", Text, "value"), ("label", Text, "label"),
            ("description", Text, "description"), DISPLAY_ORDER, ("hidden", Bool, "hidden"),
        ])
    },
    whole("lists", "crm.lists.read", LISTS, &[
        ("id", Text, "listId"), ("name", Text, "name"), ("object_type_id", Text, "objectTypeId"),
        ("processing_type", Text, "processingType"), ("processing_status", Text, "processingStatus"),
        ("list_version", Integer, "listVersion"), LIST_SIZE, ("created_by_id", Text, "createdById"),
        ("updated_by_id", Text, "updatedById"), ("filters_updated_at", Time, "filtersUpdatedAt"), CREATED, UPDATED,
    ]),
    Listing {
        parents: Parents::Items(LISTS, &[("id", Text, "listId"), LIST_SIZE]), every: DAILY, key: 2,
        ..whole("list_memberships", "crm.lists.read", feed(paths::LIST_MEMBERS, Paging::Cursor(250), "results"), &[
            ("list_id", Text, "^"), ("record_id", Text, "recordId"), ("added_at", Time, "membershipTimestamp"),
        ])
    },
    whole("forms", "forms", Feed { passes: &[&[ALL_FORMS], &[ALL_FORMS, ("archived", "true")]], ..LIVE_FORMS }, &[
        ("id", Text, "id"), ("name", Text, "name"), ("form_type", Text, "formType"),
        ("field_groups", Json, "fieldGroups"), ("configuration", Json, "configuration"),
        ("display_options", Json, "displayOptions"), ("legal_consent_options", Json, "legalConsentOptions"),
        ARCHIVED, CREATED, UPDATED,
    ]),
    Listing {
        parents: Parents::Items(LIVE_FORMS, ID), reading: Reading::NewestFirst("submitted_at"), key: 3,
        ..whole("form_submissions", "forms", feed(paths::FORM_SUBMISSIONS, Paging::Cursor(50), "results"), &[
            ("form_id", Text, "^"), ("submitted_at", Time, "submittedAt"), ("conversion_id", Text, "conversionId"),
            ("page_url", Text, "pageUrl"), ("values", Json, "values"),
        ])
    },
    Listing {
        every: Duration::from_mins(5), reading: Reading::Between("created_at"), key: 2,
        ..whole("email_events", "content", feed(paths::EMAIL_EVENTS, Paging::Offset(1000), "events"), &[
            ("id", Text, "id"), ("created_at", Time, "created"), ("type", Text, "type"),
            ("recipient", Text, "recipient"), ("email_campaign_id", Text, "emailCampaignId"), ("app_id", Text, "appId"),
            ("app_name", Text, "appName"), ("sent_by_id", Text, "sentBy.id"), ("caused_by_id", Text, "causedBy.id"),
            ("subject", Text, "subject"), ("from_address", Text, "from"), ("url", Text, "url"),
            ("status", Text, "status"), ("category", Text, "category"), ("response", Text, "response"),
            ("drop_reason", Text, "dropReason"), ("device_type", Text, "deviceType"), ("user_agent", Text, "userAgent"),
            ("browser", Json, "browser"), ("location", Json, "location"), ("duration", Integer, "duration"),
            ("filtered_event", Bool, "filteredEvent"), ("source", Text, "source"),
            ("subscriptions", Json, "subscriptions"),
        ])
    },
    Listing {
        every: Duration::from_mins(5), reading: Reading::Between("changed_at"), key: 2,
        ..whole("subscription_changes", "content", feed(paths::SUBSCRIPTION_CHANGES, Paging::Offset(1000), "timeline"), &[
            ("changed_at", Time, "timestamp"), ("recipient", Text, "recipient|normalizedEmailId"),
            ("changes", Json, "changes"),
        ])
    },
    Listing {
        parents: Parents::Items(feed(paths::EMAIL_CAMPAIGNS, Paging::Offset(500), "campaigns"), ID), every: DAILY,
        ..whole("email_campaigns", "content", feed(paths::EMAIL_CAMPAIGN, Paging::None, ""), &[
            ("id", Text, "^"), ("name", Text, "name"), ("subject", Text, "subject"), ("type", Text, "type"),
            ("app_id", Text, "appId"), ("app_name", Text, "appName"), ("content_id", Text, "contentId"),
            ("num_included", Integer, "numIncluded"), ("sent", Integer, "counters.sent"),
            ("delivered", Integer, "counters.delivered"), ("opened", Integer, "counters.open"),
            ("clicked", Integer, "counters.click"), ("counters", Json, "counters"),
            ("processing_state", Text, "processingState"), ("scheduled_at", Time, "scheduledAt"),
        ])
    },
    whole("marketing_emails", "content", with_archived(paths::MARKETING_EMAILS), &[
        ("id", Text, "id"), ("name", Text, "name"), ("subject", Text, "subject"), ("state", Text, "state"),
        ("type", Text, "type"), ("subcategory", Text, "subcategory"), ("language", Text, "language"),
        ("campaign_id", Text, "campaign"), ("campaign_name", Text, "campaignName"),
        ("email_campaign_ids", Json, "allEmailCampaignIds"), ("from_name", Text, "from.fromName"),
        ("reply_to", Text, "from.replyTo"), ("recipients", Json, "to"), ("is_published", Bool, "isPublished"),
        ("is_transactional", Bool, "isTransactional"), ("published_at", Time, "publishDate|publishedAt"),
        ARCHIVED, CREATED, UPDATED,
    ]),
    whole("marketing_campaigns", "marketing.campaigns.read", Feed {
        passes: &[&[("properties", "hs_name,hs_campaign_status,hs_start_date,hs_end_date,hs_notes,hs_audience,hs_utm")]],
        ..feed(paths::MARKETING_CAMPAIGNS, Paging::Cursor(100), "results")
    }, &[
        ("id", Text, "id"), ("name", Text, "properties.hs_name"), ("status", Text, "properties.hs_campaign_status"),
        ("start_date", ColumnType::Date, "properties.hs_start_date"),
        ("end_date", ColumnType::Date, "properties.hs_end_date"), ("notes", Text, "properties.hs_notes"),
        ("audience", Text, "properties.hs_audience"), ("utm", Text, "properties.hs_utm"), CREATED, UPDATED,
    ]),
    Listing {
        parents: Parents::Items(feed(paths::WORKFLOWS, Paging::Cursor(100), "results"), ID), every: FOUR_A_DAY,
        ..whole("workflows", "automation", feed(paths::WORKFLOW, Paging::None, ""), &[
            ("id", Text, "^"), ("name", Text, "name"), ("description", Text, "description"), ("type", Text, "type"),
            ("flow_type", Text, "flowType"), ("object_type_id", Text, "objectTypeId"),
            ("is_enabled", Bool, "isEnabled"), ("revision_id", Text, "revisionId"),
            ("enrollment_criteria", Json, "enrollmentCriteria"), ("actions", Json, "actions"), CREATED, UPDATED,
        ])
    },
];
