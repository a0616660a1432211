//! Links, and their ends coming and going.

use serde_json::json;
use spoke_proto::raw::Lag;
use spoke_reader::Source;
use spoke_simulator::{Config, Endpoint, Fault, MergeMode, Switches, When};

use super::rig::{DAY, HOUR, MINUTE, Rig, account};

const STREAM: &str = "deals_to_companies";

async fn deals_and_companies(config: Config) -> Rig {
    let rig = Rig::loaded(config, json!({ "objects": ["deals", "companies"] })).await;
    rig.assert_links_equal("deals", "companies");
    assert!(rig.replica.loaded.contains(STREAM));
    rig
}

#[tokio::test]
async fn links_made_and_removed_alone_arrive_with_the_sweep_as_one_row_a_pair_cases_24_to_26() {
    let mut rig = deals_and_companies(account(&[("deals", 40), ("companies", 10)])).await;
    let old = rig.sim.links("deals", "companies").next().unwrap();
    rig.sim.edit("deals", old.from, &[("dealname", "edited")]);
    assert_eq!(rig.poll().await.len(), 1);

    let (deal, company) = (rig.id("deals", 39), rig.sim.create("companies", &[("name", "New")]));
    rig.poll().await;
    rig.sim.unlink("deals", old.from, "companies", old.to);
    rig.sim.link_with("deals", deal, "companies", company, &["Reseller", "Billing", "Primary"]);
    assert_eq!(rig.poll().await, []);
    rig.after(HOUR).await;
    rig.assert_links_equal("deals", "companies");
    let row = rig.replica.row(STREAM, json!([deal.to_string(), company.to_string()])).unwrap();
    assert_eq!(row.get("labels").unwrap(), r#"["Billing","Primary","Reseller"]"#);
    assert_eq!(row.get("is_primary").unwrap(), "true");
    assert_eq!(rig.replica.needless, []);
}

#[tokio::test]
async fn links_follow_an_archive_a_restore_a_merge_and_an_erasure_of_either_end_with_no_sweep() {
    let switches = Switches { restore_keeps_modified: true, ..Switches::default() };
    let mut rig = deals_and_companies(account(&[("deals", 60), ("companies", 10)]).switches(switches)).await;
    for object in ["companies", "deals"] {
        let link = rig.sim.links("deals", "companies").next().unwrap();
        let mut id = if object == "deals" { link.from } else { link.to };
        for step in 0..4 {
            match step {
                0 => rig.sim.archive(object, id),
                1 => id = rig.sim.restore(object, id),
                2 => {
                    id = rig.sim.merge_with(
                        object,
                        *rig.sim.ids(object).iter().rfind(|other| **other != id).unwrap(),
                        id,
                        MergeMode::NewId,
                    )
                }
                _ => rig.sim.erase(object, id),
            }
            assert!(rig.two_polls().await.iter().any(|(stream, ..)| stream == STREAM), "{object}, step {step}");
            rig.assert_links_equal("deals", "companies");
        }
    }
}

#[tokio::test]
async fn links_past_one_page_arrive_though_their_other_end_is_not_read() {
    let switches = Switches { association_pages_of_100: true, association_ids_as_strings: true, ..Switches::default() };
    let config = account(&[("companies", 2), ("contacts", 400)]).switches(switches);
    let mut rig =
        Rig::loaded(config, json!({ "objects": ["companies"], "associations": ["companies:contacts"] })).await;
    assert!(rig.replica.rows("companies_to_contacts").count() > 300);
    rig.assert_links_equal("companies", "contacts");

    let source = Source::open(&rig.client(), &rig.settings, "companies_to_contacts").await.unwrap();
    let mut keys = Vec::new();
    let keep = |row| {
        keys.push(source.layout().key_of(&row));
        Ok(())
    };
    source.scan(keep).await.unwrap();
    assert_eq!(keys.len(), rig.replica.rows("companies_to_contacts").count());
    assert!(keys.iter().all(|key| rig.replica.row("companies_to_contacts", key).is_some()));

    rig.sim.erase("contacts", rig.sim.links("companies", "contacts").next().unwrap().to);
    assert_eq!(rig.after(HOUR + MINUTE).await.len(), 1);
}

#[tokio::test]
async fn a_link_stream_that_was_off_for_a_while_drops_what_went_meanwhile() {
    let mut rig = deals_and_companies(account(&[("deals", 20), ("companies", 5)])).await;
    rig.change_settings(json!({ "objects": ["deals", "companies"], "associations": [] })).await;
    rig.sim.erase("deals", rig.sim.links("deals", "companies").last().unwrap().from);
    assert_eq!(rig.after(HOUR).await.len(), 1);
    rig.change_settings(json!({ "objects": ["deals", "companies"] })).await;
    rig.poll().await;
    rig.assert_links_equal("deals", "companies");
}

#[tokio::test]
async fn links_load_beside_a_long_load_and_resume_with_it() {
    let settings = json!({
        "objects": ["deals"],
        "associations": ["deals:companies"],
        "streams": { "deals": { "properties": ["hs_object_id"] } },
    });
    let mut rig = Rig::new(account(&[("deals", 15_000), ("companies", 50)]), settings);
    rig.sim.inject(Fault::Hang, When::always().endpoint(Endpoint::List).after(135));
    let ctx = rig.ctx.clone();
    rig.interrupt(|_| ctx.board.snapshot().sources.get(STREAM).is_some_and(|links| links.loaded >= 10_000)).await;
    assert!(rig.replica.loaded.is_empty());
    rig.sim.clear_faults();
    rig.sim.reset_calls();
    rig.poll().await;
    rig.assert_links_equal("deals", "companies");
    assert!(rig.replica.loaded.contains(STREAM) && rig.sim.calls().endpoint(Endpoint::AssociationRead) <= 6);
}

#[tokio::test]
async fn a_run_from_cron_that_is_a_minute_early_still_makes_the_sweeps_and_checks() {
    let mut rig = deals_and_companies(account(&[("deals", 40), ("companies", 10)])).await;
    let (link, binned) = (rig.sim.links("deals", "companies").next().unwrap(), rig.id("deals", 39));
    rig.sim.archive("deals", binned);
    rig.after(DAY).await;
    rig.stop().await;
    rig.ctx.once = true;

    rig.sim.unlink("deals", link.from, "companies", link.to);
    rig.sim.erase("deals", binned);
    rig.after(HOUR - MINUTE).await;
    rig.assert_links_equal("deals", "companies");
    assert!(rig.replica.row("deals", binned).is_none());

    rig.stop().await;
    rig.sim.recalculate("deals", link.from, "hs_deal_score", "2");
    rig.after(DAY - HOUR).await;
    assert_eq!(rig.replica.value("deals", link.from, "hs_deal_score").unwrap(), "2");
}

#[tokio::test]
async fn links_that_fail_hold_up_no_record_and_are_behind_until_they_are_turned_off() {
    let objects = ["deals", "companies"];
    let mut rig = Rig::loaded(account(&[("deals", 2), ("companies", 1)]), json!({ "objects": objects })).await;
    let said = |lags: &[Lag]| Vec::from_iter(lags.iter().map(|lag| (STREAM.to_owned(), lag.clone())));
    rig.replica.lags.clear();
    rig.sim.inject(Fault::Status(403), When::always().endpoint(Endpoint::AssociationRead));
    rig.sim.advance(MINUTE);
    rig.sim.edit("deals", rig.id("deals", 0), &[("dealname", "edited")]);
    rig.poll().await;
    rig.assert_equal("deals");
    assert_eq!(std::mem::take(&mut rig.replica.lags), said(&[Lag::Behind, Lag::Reading]));

    rig.change_settings(json!({ "objects": objects, "associations": [] })).await;
    rig.poll().await;
    assert_eq!(rig.replica.lags, said(&[Lag::Reading, Lag::Read]));
}
