use std::collections::BTreeMap;

use spoke_hubspot::{BatchRead, Filter, ListRequest, ObjectType, Purpose, Record, Search, Sensitivity};
use spoke_proto::ErrorKind;
use spoke_simulator::{Config, Kind, MergeMode, Property, Simulator, Switches};

use crate::{account, command, first_page, object, settings};

#[tokio::test]
async fn listed_records_equal_the_accounts() {
    for switches in [Switches::default(), Switches { omit_unset_properties: true, ..Switches::default() }] {
        let sim = Simulator::start(Config::instant().records("contacts", 230).switches(switches));
        let (client, contacts) = (command(&settings(&sim)), object("contacts"));
        let defined = client.properties(Purpose::Metadata, &contacts, Sensitivity::Ordinary).await.unwrap();
        let names: Vec<_> = defined.into_iter().filter(|p| !p.computed_at_read_time()).map(|p| p.name).collect();
        let owned = |record: &Record| {
            let values = record.properties.iter().map(|(name, value)| (name.to_string(), value.to_string()));
            (record.id, record.updated_ms.unwrap(), values.collect::<BTreeMap<_, _>>())
        };
        let (mut read, mut after) = (Vec::new(), None::<String>);
        while read.is_empty() || after.is_some() {
            let list = ListRequest { properties: &names, after: after.as_deref(), ..ListRequest::default() };
            let page = client.list(Purpose::Load, &contacts, &list, owned).await.unwrap();
            read.extend(page.items);
            after = page.after;
        }
        let truth: Vec<_> = sim.live("contacts").map(|r| (r.id, r.updated_at, r.properties)).collect();
        assert_eq!(read, truth);
    }
}

#[tokio::test]
async fn search_counts_all_and_pages_by_id() {
    let sim = account(250);
    let (client, ids) = (command(&settings(&sim)), sim.ids("contacts"));
    let search = Search { filters: &[Filter::new(Filter::ID, "GT", ids[9])], limit: 500, ..Search::default() };
    let hits = client.search(Purpose::Poll, &object("contacts"), &search, |record| record.id).await.unwrap();
    assert_eq!((hits.total, &hits.items[..]), (240, &ids[10..210]));
    let last = Search { descending: true, limit: 1, ..Search::default() };
    let hits = client.search(Purpose::Audit, &object("contacts"), &last, |record| record.id).await.unwrap();
    assert_eq!((hits.total, hits.items), (250, vec![ids[249]]));
}

#[tokio::test]
async fn field_cases_7_and_30_a_batch_tells_missing_from_merged() {
    let sim = account(4);
    let (client, ids) = (command(&settings(&sim)), sim.ids("contacts"));
    sim.erase("contacts", ids[1]);
    let survivor = sim.merge_with("contacts", ids[2], ids[3], MergeMode::NewId);
    let read = BatchRead { ids: &ids, ..BatchRead::default() };
    let mut batch = client.batch_read(Purpose::Poll, &object("contacts"), &read, |record| record.id).await.unwrap();
    batch.items.sort_unstable();
    assert_eq!((batch.items, batch.not_found), (vec![ids[0], survivor], vec![ids[1]]));
}

#[tokio::test]
async fn field_case_26_links_are_one_for_each_pair_on_every_page() {
    let switches = Switches { association_pages_of_100: true, association_ids_as_strings: true, ..Switches::default() };
    let config = Config { links: false, ..Config::instant() };
    let sim = Simulator::start(config.records("deals", 2).records("companies", 250).switches(switches));
    let (deals, companies) = (sim.ids("deals"), sim.ids("companies"));
    companies.iter().for_each(|&company| sim.link("deals", deals[0], "companies", company));
    sim.link_with("deals", deals[0], "companies", companies[7], &["Primary", "Reseller"]);
    let client = command(&settings(&sim));
    let links = client.links(Purpose::Links, &object("deals"), &object("companies"), &deals).await.unwrap();
    assert!(links.keys().eq(&deals[..1]));
    assert!(links[&deals[0]].iter().map(|link| link.to_id).eq(companies));
    let types = &links[&deals[0]][7].types;
    assert_eq!((types.len(), types.iter().filter(|kind| kind.is_primary()).count()), (3, 1));
}

#[tokio::test]
async fn the_table_of_types_agrees_with_the_account() {
    let sim = account(0);
    let cars = sim.add_custom_object("cars", vec![Property::new("doors", Kind::Number)]);
    let client = command(&settings(&sim));
    let types = client.object_types().await.unwrap();
    assert_eq!(types.last(), Some(&ObjectType::custom("cars", &cars)));
    for object in &types {
        let defined = client.properties(Purpose::Metadata, object, Sensitivity::Ordinary).await.unwrap();
        assert!(defined.iter().any(|property| property.name == object.modified_property), "{}", object.name);
        assert!(object.created_among(&defined).is_some(), "{}", object.name);
        let bin =
            client.list(Purpose::Load, object, &ListRequest { archived: true, ..Default::default() }, |_| ()).await;
        assert_eq!(bin.err().map(|error| error.kind), (!object.bin_listable).then_some(ErrorKind::Refused));
    }
    assert_eq!(client.object_type("P_Cars").await.unwrap().path(), cars);
    assert!(client.object_type("contact").await.unwrap_err().message.contains("did you mean \"contacts\""));
}

#[tokio::test]
async fn field_case_28_a_missing_scope_is_named_and_stops_nothing_else() {
    let sim = account(1);
    sim.forbid("tickets");
    let client = command(&settings(&sim));
    let error = client.list(Purpose::Load, &object("tickets"), &ListRequest::default(), |_| ()).await.unwrap_err();
    assert!(error.is(ErrorKind::Denied) && error.hint.unwrap().contains("crm.objects.tickets.read"));
    assert_eq!(first_page(&client, Purpose::Load).await.unwrap().len(), 1);
}

#[tokio::test]
async fn owners_pipelines_and_labels_are_read() {
    let sim = account(0);
    let (client, deals) = (command(&settings(&sim)), object("deals"));
    let archived = client.owners(Purpose::Write, true).await.unwrap();
    assert!(!archived.is_empty() && archived.iter().all(|owner| owner.archived && owner.email.is_some()));
    let pipelines = client.pipelines(Purpose::Write, &deals).await.unwrap();
    assert!(pipelines[0].stages.iter().any(|stage| (&*stage.id, &*stage.label) == ("closedwon", "Closed Won")));
    let labels = client.link_labels(Purpose::Write, &deals, &object("companies")).await.unwrap();
    assert!(labels.iter().any(|label| label.is_primary()));
}
