use std::time::Duration;

use serde_json::{Value, json};
use spoke_simulator::Listing;

use crate::http::{Hub, contacts};

#[test]
fn archived_owners_are_listed_apart_with_no_user() {
    let hub = Hub::new(contacts(0));
    assert_eq!(hub.all("/crm/owners/2026-09?limit=2").len(), 5);
    hub.change_item(Listing::Owners, "501", json!({ "archived": true }));
    let archived = hub.all("/crm/owners/2026-09?archived=true");
    assert_eq!((archived.len(), &archived[0]["userId"]), (2, &Value::Null));
    assert!(archived[0]["userIdIncludingInactive"].is_number());
}

#[test]
fn forms_need_their_types_named_and_submissions_come_newest_first() {
    let hub = Hub::new(contacts(0));
    assert_eq!((hub.all("/marketing/v3/forms").len(), hub.all("/marketing/v3/forms?formTypes=all").len()), (1, 3));
    let forms = hub.item_ids(Listing::Forms);
    let path = |form: &str| format!("/form-integrations/v1/submissions/forms/{form}?limit=2");
    let newest = hub.add_item(Listing::FormSubmissions, json!({ "_form": forms[0] }));
    let submissions = hub.all(&path(&forms[0]));
    assert_eq!(
        (submissions.len(), &submissions[0]["conversionId"], submissions[0].get("_form")),
        (6, &json!(newest), None)
    );
    assert_eq!(hub.get(&path(&forms[2])).status, 400);
}

#[test]
fn email_events_page_by_offset_and_can_arrive_late() {
    let hub = Hub::new(contacts(0));
    let first = hub.get("/email/public/v1/events").json;
    let rest = hub.get(&format!("/email/public/v1/events?offset={}", first["offset"].as_str().unwrap())).json;
    assert_eq!(
        (&first["hasMore"], &rest["hasMore"], rest["events"].as_array().unwrap().len()),
        (&json!(true), &json!(false), 2)
    );

    let now = hub.now();
    let id = hub.add_item(Listing::EmailEvents, json!({ "_visibleAt": now + 1000 }));
    let recent = || hub.get(&format!("/email/public/v1/events?startTimestamp={now}")).json["events"][0]["id"].clone();
    assert_eq!(recent(), Value::Null);
    hub.advance(Duration::from_secs(1));
    assert_eq!(recent(), id);
}

#[test]
fn marketing_emails_have_exclusive_bounds() {
    let hub = Hub::new(contacts(0));
    hub.change_item(Listing::MarketingEmails, &hub.item_ids(Listing::MarketingEmails)[0], json!({ "subject": "New" }));
    let since = |time: i64| hub.all(&format!("/marketing/emails/2026-09?updatedAfter={time}")).len();
    assert_eq!((since(hub.now() - 1), since(hub.now())), (1, 0));
}

#[test]
fn each_stream_has_items_and_needs_its_scope() {
    let hub = Hub::new(contacts(0));
    for (path, member, scope) in [
        ("/crm/pipelines/2026-09/deals", "results", "crm.objects.deals.read"),
        ("/email/public/v1/subscriptions/timeline", "timeline", "content"),
        ("/email/public/v1/campaigns/by-id", "campaigns", "content"),
        ("/marketing/campaigns/2026-09?sort=-updatedAt", "results", "marketing.campaigns.read"),
        ("/automation/v4/flows", "results", "automation"),
    ] {
        assert!(hub.get(path).json[member][0].is_object(), "{path}");
        hub.revoke_scope(scope);
        assert_eq!(hub.get(path).json["errors"][0]["context"]["requiredGranularScopes"][0], scope);
        hub.grant_scope(scope);
    }
}
