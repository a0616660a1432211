//! Random sequences of every kind of change, with index lag, restarts and each simulator switch either way.

use std::collections::BTreeSet;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;
use spoke_proto::raw::Origin;
use spoke_simulator::{ChangeKind, Churn, Endpoint, IdLayout, IndexLag, Switches, When};

use super::replica::What;
use super::rig::{DAY, HOUR, MINUTE, Rig, account, scaled};

const OBJECTS: [&str; 4] = ["contacts", "companies", "meetings", "p_cars"];
const LINKS: [(&str, &str); 3] = [("contacts", "companies"), ("meetings", "contacts"), ("meetings", "companies")];

#[tokio::test]
async fn the_rows_converge_on_the_account_and_no_entry_changes_nothing() {
    let mut kinds = BTreeSet::new();
    // An odd seed turns every switch the other way from the even one before it.
    for seed in 0..scaled(6, 100) {
        kinds.extend(converge(seed).await);
    }
    assert_eq!(kinds, ChangeKind::all().into());
}

async fn converge(seed: u64) -> Vec<ChangeKind> {
    let mut dice = StdRng::seed_from_u64(seed);
    let lag = IndexLag { least: Duration::ZERO, most: 2 * MINUTE, stragglers: 0.15, straggler_most: 50 * MINUTE };
    let config = account(&[("contacts", 230), ("companies", 30), ("meetings", 30), ("cars", 20)]);
    let config = config.seed(seed).switches(Switches::from_seed(seed)).index_lag(lag).ids(IdLayout::Clustered);
    let mut rig = Rig::new(config, json!({ "objects": OBJECTS }));
    let (mut churn, mut kinds) = (Churn::new(&rig.sim, seed), Vec::new());
    // Changes also come between a reply being worked out and its arrival, during the load too.
    for endpoint in [Endpoint::List, Endpoint::BatchRead, Endpoint::AssociationRead] {
        let mut meanwhile = Churn::new(&rig.sim, seed * 1000 + endpoint as u64);
        rig.sim.after(When::rate(0.25).endpoint(endpoint), move |_| _ = meanwhile.step());
    }
    for _ in 0..20 {
        kinds.extend(churn.steps(dice.random_range(0..10)).into_iter().map(|change| change.kind));
        let calls = rig.sim.calls().total() + dice.random_range(1..25);
        match dice.random_range(0..6) {
            0 => rig.interrupt(|made| made.total() >= calls).await,
            1 => rig.try_after(dice.random_range(2..200) * MINUTE).await.unwrap(),
            _ => rig.try_after(MINUTE).await.unwrap(),
        }
    }
    rig.sim.clear_faults();

    // Within two hours all has arrived but recalculations, which are left to the full sweep.
    for _ in 0..3 {
        rig.after(HOUR).await;
    }
    for (from, to) in LINKS {
        assert_eq!(rig.replica.link_difference(&rig.sim, from, to), None, "seed {seed}");
    }
    let late = rig.after(DAY + MINUTE).await;
    assert!(late.iter().all(|(.., what)| *what == What::Put(Origin::Recalculation)), "seed {seed}: {late:?}");
    for object in OBJECTS {
        assert_eq!(rig.replica.difference(&rig.sim, object), None, "seed {seed}");
    }
    // A load that was cut short may send a page twice.
    rig.replica.needless.retain(|(.., what)| *what != What::Put(Origin::Load));
    assert_eq!(rig.replica.needless, [], "seed {seed}");
    kinds
}
