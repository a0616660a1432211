//! The client against real HubSpot replies, which are kept outside the repository, and against a few made-up ones.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use axum::http::{HeaderMap, HeaderName, StatusCode, Uri};
use parking_lot::Mutex;
use serde_json::{Value, json};
use spoke_hubspot::wire::Results;
use spoke_hubspot::write::{Found, LinkChange, LinkInput, RecordInput, RecordKey, RecordWrite, Verdict, Writer};
use spoke_hubspot::{BatchRead, Client, ListRequest, Outcome, Purpose, Record, Request, Search, Sensitivity, paths};
use spoke_proto::{ColumnType, ErrorKind};

use crate::{command, first_page, object, settings_for};

fn recorded(file: &str) -> String {
    let beside_checkout = || PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../shared/recorded");
    let path = std::env::var_os("SPOKE_RECORDED").map_or_else(beside_checkout, PathBuf::from).join(file);
    std::fs::read_to_string(&path).unwrap_or_else(|cause| panic!("{}: {cause}; set SPOKE_RECORDED", path.display()))
}

/// A client of a server that gives one reply to all but the account's details, and the paths that it was asked for.
async fn answering(status: u16, headers: &Value, body: Vec<u8>) -> (Client, Arc<Mutex<Vec<String>>>) {
    let header = |(name, value): (&String, &Value)| {
        (name.parse::<HeaderName>().unwrap(), value.as_str().unwrap().parse().unwrap())
    };
    let headers: HeaderMap = headers.as_object().into_iter().flatten().map(header).collect();
    let asked = Arc::new(Mutex::new(Vec::new()));
    let log = asked.clone();
    let reply = move |uri: Uri| async move {
        log.lock().push(uri.path().to_owned());
        (StatusCode::from_u16(status).unwrap(), headers, body)
    };
    let details = axum::routing::get(async || r#"{"portalId":1}"#);
    let routes = axum::Router::new().route("/account-info/2026-09/details", details).fallback(reply);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    (command(&settings_for(&url, "pat-na1-test")), asked)
}

async fn exchange(file: &str, index: usize) -> Client {
    let exchanges: Value = serde_json::from_str(&recorded(&format!("exchanges/{file}.json"))).unwrap();
    let (status, body) = (exchanges[index]["status"].as_u64().unwrap(), exchanges[index]["body"].as_str().unwrap());
    answering(status as u16, &exchanges[index]["headers"], body.into()).await.0
}

async fn body(status: u16, file: &str) -> Client {
    answering(status, &Value::Null, recorded(file).into()).await.0
}

async fn any_write(client: &Client) -> Outcome<Value> {
    client.call(Purpose::Write, &Request::post(paths::BATCH_CREATE, &["contacts"])).await.unwrap()
}

#[tokio::test]
async fn a_list_page_and_its_limits() {
    let client = exchange("contacts-list", 0).await;
    let keep = |record: &Record| (record.id, record.updated_ms, record.get("firstname").map(str::to_owned));
    let page = client.list(Purpose::Load, &object("contacts"), &ListRequest::default(), keep).await.unwrap();
    assert_eq!(page.items, [(51_854_903_509, Some(1_729_479_449_952), Some("Maria".to_owned()))]);
    assert_eq!((page.after.as_deref(), client.budget().allowed), (Some("51854903510"), 62_500));
}

#[tokio::test]
async fn a_search_page_and_a_batch_with_a_missing_id() {
    let (contacts, search) = (object("contacts"), Search::default());
    let hits = exchange("contacts-search", 0).await.search(Purpose::Poll, &contacts, &search, |r| r.id).await.unwrap();
    assert_eq!((hits.total, hits.items.len(), hits.items[0]), (10, 5, 73_183_578_356));
    let (client, read) =
        (body(207, "errors/207-update-not-found.json").await, BatchRead { ids: &[1], ..Default::default() });
    assert_eq!(client.batch_read(Purpose::Poll, &contacts, &read, |r| r.id).await.unwrap().items, [171_591_000_199]);
}

#[tokio::test]
async fn a_fresh_accounts_contact_properties() {
    let (client, contacts) = (body(200, "properties/contacts.v3.2024-10.json").await, object("contacts"));
    let lean = client.properties(Purpose::Metadata, &contacts, Sensitivity::Ordinary).await.unwrap();
    let full = client.properties_with_options(Purpose::Metadata, &contacts, Sensitivity::Ordinary).await.unwrap();
    assert!(lean.len() > 300 && lean.iter().all(|property| property.options.is_empty()));
    let named = |name: &str| full.iter().find(|property| property.name == name).unwrap();
    assert!(named("hs_lead_status").options.iter().any(|option| option.value == "NEW"));
    assert!(named("hs_object_id").read_only && !named("email").read_only && !named("email").unique);
    assert!(named("hs_time_in_lead").computed_at_read_time() && named("hs_time_in_lead").calculated);
    let types = ["annualrevenue", "hs_object_id", "createdate"].map(|name| named(name).column_type());
    assert_eq!(types, [ColumnType::Text, ColumnType::Number, ColumnType::Time]);
    assert_eq!(contacts.created_among(&lean), Some("createdate"));
}

#[tokio::test]
async fn every_kind_of_403_names_one_scope() {
    for client in [exchange("403-missing-scopes", 0).await, exchange("403-properties-no-category", 0).await] {
        let error = first_page(&client, Purpose::Poll).await.unwrap_err();
        assert_eq!(error.kind, ErrorKind::Denied);
        assert_eq!(error.hint.unwrap(), "In HubSpot, give the token the scope crm.objects.contacts.read.");
    }
    let error = body(403, "errors/403-schemas-scope.json").await.custom_types().await.unwrap_err();
    assert!(error.is(ErrorKind::Denied) && error.hint.unwrap().contains("crm.schemas.custom.read"));
}

#[tokio::test]
async fn refusals_keep_their_parts() {
    let refused = async |client: Client| match any_write(&client).await {
        Outcome::Refused(refusal) => refusal,
        other => panic!("{other:?}"),
    };
    let invalid = refused(body(400, "errors/400-property-doesnt-exist.json").await).await.body;
    assert_eq!(invalid.errors[1].code.as_deref(), Some("PROPERTY_DOESNT_EXIST"));
    assert_eq!(invalid.errors[1].values("propertyName"), ["last000name"]);
    assert_eq!(refused(body(400, "errors/400-duplicate-ids.json").await).await.body.values("ids"), ["123456"]);
    assert_eq!(refused(body(400, "errors/400-unknown-object-type.json").await).await.body.category, None);
    assert_eq!(refused(body(409, "errors/409-conflict.json").await).await.body.category.unwrap(), "CONFLICT");
    assert!(refused(exchange("400-invalid-long", 0).await).await.body.message.contains("INVALID_LONG"));
    assert_eq!(refused(exchange("company-create-get-delete-404", 3).await).await.status, 404);
    assert!(matches!(any_write(&exchange("contacts-batch-archive", 0).await).await, Outcome::Done(Value::Null)));
    let text = recorded("errors/207-create-conflict.json");
    let partial: Results<Record> = serde_json::from_str(&text).unwrap();
    assert_eq!((partial.results.len(), partial.errors[0].values("existingId")), (1, &["171591000198".to_owned()][..]));
}

/// What became of each contact: its id, or the refusal's code and property.
async fn verdicts(client: Client, write: RecordWrite, keys: &[RecordKey]) -> Vec<String> {
    let input =
        |key: &RecordKey| RecordInput { key: key.clone(), properties: [("first000name".into(), "Pat".into())].into() };
    let inputs = Vec::from_iter(keys.iter().map(input));
    let verdicts = Writer::new(client, Purpose::Write).write_records(&object("contacts"), write, &inputs).await;
    let shown = |verdict: Verdict<Found>| match verdict {
        Verdict::Done(record) => record.id.to_string(),
        Verdict::Refused(why) => [why.code].into_iter().chain(why.property).collect::<Vec<_>>().join(" "),
        Verdict::Unknown => "unknown".to_owned(),
    };
    verdicts.unwrap().into_iter().map(shown).collect()
}

#[tokio::test]
async fn each_input_of_a_write_gets_its_own_verdict() {
    use RecordWrite::{Create, Update};
    let email = |value: &str| RecordKey::Unique { property: "email".into(), value: value.into() };
    let new = [email("taken@example.com"), email("person@example.com")];
    let known = [email("unknownIdentifier888"), RecordKey::Id(171_591_000_199)];
    let cases = [
        (207, "create-conflict", Create, &new, ["conflict", "171596044870"]),
        (207, "update-not-found", Update, &known, ["object_not_found", "171591000199"]),
        (409, "conflict", Create, &new, ["conflict"; 2]),
        (400, "property-doesnt-exist", Update, &known, ["property_doesnt_exist first000name"; 2]),
        (400, "duplicate-ids", Update, &known, ["validation_error"; 2]),
        (400, "unknown-object-type", Create, &new, ["refused"; 2]),
    ];
    for (status, name, write, keys, expected) in cases {
        let client = body(status, &format!("errors/{status}-{name}.json")).await;
        assert_eq!(verdicts(client, write, keys).await, expected, "{name}");
    }
    assert!(verdicts(exchange("400-invalid-long", 0).await, Update, &known).await[0].starts_with("invalid_long "));

    let writer = Writer::new(body(207, "errors/207-association-invalid.json").await, Purpose::Write);
    let (companies, link) = (object("companies"), [LinkInput { from: 1, to: 1, types: Vec::new() }]);
    let linked = writer.change_links(&companies, &companies, LinkChange::Set, &link).await.unwrap();
    assert!(matches!(&linked[..], [Verdict::Refused(why)] if why.message.contains("not a valid ID")));
}

#[tokio::test]
async fn an_error_other_than_not_found_does_not_pass_for_no_links() {
    let client = body(207, "errors/207-association-invalid.json").await;
    assert!(client.links(Purpose::Links, &object("contacts"), &object("companies"), &[1]).await.is_err());
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let (client, asked) = answering(307, &json!({ "location": "/elsewhere" }), Vec::new()).await;
    assert!(first_page(&client, Purpose::Poll).await.unwrap_err().message.contains("redirected"));
    assert_eq!(*asked.lock(), ["/crm/objects/2026-09/contacts"]);
}

#[tokio::test]
async fn a_reply_that_inflates_past_the_limit_is_refused_and_not_retried() {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    let megabyte = vec![b' '; 1 << 20];
    (0..257).for_each(|_| gzip.write_all(&megabyte).unwrap());
    let (client, asked) = answering(200, &json!({ "content-encoding": "gzip" }), gzip.finish().unwrap()).await;
    assert!(first_page(&client, Purpose::Poll).await.unwrap_err().message.contains("larger than 256 MB"));
    assert_eq!(asked.lock().len(), 1);
}
