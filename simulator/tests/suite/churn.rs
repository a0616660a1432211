use std::collections::{BTreeMap, BTreeSet};

use clap::Parser;
use spoke_simulator::{Args, ChangeKind, Churn, Config, Simulator, State, Switches};

use crate::http::{CONTACTS, Hub, contacts, ids};

#[test]
fn after_every_kind_of_change_the_api_shows_the_truth() {
    for seed in 0..4 {
        let hub = Hub::new(contacts(150).records("companies", 30).seed(seed).switches(Switches::from_seed(seed)));
        let kinds: BTreeSet<_> = Churn::new(&hub, seed).steps(400).into_iter().map(|change| change.kind).collect();
        assert_eq!(kinds, ChangeKind::all().into());

        let names = hub.properties("contacts").into_iter().map(|property| property.name);
        let names: Vec<_> = names.filter(|name| name != "hs_time_in_lead").collect();
        let listed = hub.all(&format!("{CONTACTS}?limit=100&properties={}", names.join(",")));
        let set_values = listed.iter().map(|result| {
            let values = result["properties"].as_object().unwrap().iter();
            values
                .filter_map(|(name, value)| {
                    Some((name.clone(), value.as_str().filter(|text| !text.is_empty())?.into()))
                })
                .collect()
        });
        let served: BTreeMap<u64, BTreeMap<String, String>> = ids(&listed).into_iter().zip(set_values).collect();
        assert_eq!(served, hub.live("contacts").map(|record| (record.id, record.properties)).collect(), "seed {seed}");
        assert_eq!(hub.count("contacts"), listed.len());

        let mut bin = ids(&hub.all(&format!("{CONTACTS}?limit=100&archived=true")));
        bin.retain(|&id| !matches!(hub.record("contacts", id).state, State::MergedInto(_)));
        let archived = hub.records("contacts").filter(|record| record.state == State::Archived);
        assert_eq!(BTreeSet::from_iter(bin), archived.map(|record| record.id).collect(), "seed {seed}");

        let forward: BTreeSet<_> =
            hub.links("contacts", "companies").map(|link| (link.from, link.to, link.labels)).collect();
        assert_eq!(forward, hub.links("companies", "contacts").map(|link| (link.to, link.from, link.labels)).collect());
    }
}

#[test]
fn the_same_seed_makes_the_same_changes() {
    let changes = |seed| Churn::new(&Simulator::start(Config::demo().frozen()), seed).steps(100);
    assert_eq!(changes(1), changes(1));
    assert_ne!(changes(1), changes(2));
}

#[test]
fn neighbouring_seeds_try_every_switch_both_ways() {
    let on = |switches: Switches| {
        format!("{switches:?}").split(", ").map(|field| field.contains("true")).collect::<Vec<_>>()
    };
    assert!(on(Switches::from_seed(6)).into_iter().zip(on(Switches::from_seed(7))).all(|(even, odd)| even != odd));
}

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    args: Args,
}

#[test]
fn the_command_line_starts_an_account_that_changes() {
    let parse = |line: &str| Command::try_parse_from(line.split(' ')).map(|command| command.args);
    for bad in ["--records contacts", "--records contacts=-1", "--churn NaN", "--switch merge_keep_id"] {
        assert!(parse(&format!("simulate {bad}")).is_err(), "{bad}");
    }
    let args = parse("simulate --listen 127.0.0.1:0 --records Deals=5,cars=2 --switch writes_echo --churn 0").unwrap();
    let (simulator, idle) = args.start().unwrap();
    assert_eq!((simulator.count("deals"), simulator.count("cars"), idle.stop()), (5, 2, 0));
    assert!(simulator.switches().writes_echo);

    let churning = Churn::new(&simulator, 1).objects(&["cars"]).kinds(&[ChangeKind::Create]).spawn(200.0);
    let deadline = std::time::Instant::now() + std::time::Duration::from_secs(120);
    while simulator.count("cars") == 2 {
        assert!(std::time::Instant::now() < deadline, "nothing was created");
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    assert_eq!(churning.stop() + 2, simulator.count("cars") as u64);
}

#[test]
fn the_manual_lists_every_switch() {
    let manual = include_str!("../../../docs/simulator.md");
    for (name, description) in Switches::DESCRIPTIONS {
        assert!(manual.contains(&format!("| `{name}` | {description} |")), "docs/simulator.md lacks {name}");
    }
}
