//! What is too large or not Spoke's, under a cap on memory.

use std::process::Command;

use spoke_simulator::{Config, Kind, Property, Simulator};
use spoke_tests::topics::produce;
use spoke_tests::truth::table_equals_account;
use spoke_tests::{Backend, Outcome, Pipeline, Process, spoke_binary};

const CONTACTS: &str = "[reader]\nobjects = [\"contacts\"]\n";

/// The cap counts every thread's whole stack, so it is far above the memory in use.
fn capped(pipeline: &Pipeline, args: &[&str]) -> Outcome {
    under(&["prlimit", &format!("--data={}", 2u64 << 30)], pipeline, args)
}

fn under(wrapper: &[&str], pipeline: &Pipeline, args: &[&str]) -> Outcome {
    let mut command = Command::new(wrapper[0]);
    command.args(&wrapper[1..]).arg(spoke_binary()).args(args);
    Process::spawn(command.current_dir(pipeline.folder()).envs(pipeline.env.iter().cloned())).wait()
}

/// Text that compression cannot shrink by much.
fn noise(bytes: usize) -> String {
    use rand::prelude::*;
    StdRng::seed_from_u64(1).sample_iter(rand::distr::Alphanumeric).take(bytes).map(char::from).collect()
}

#[test]
fn a_two_megabyte_email_gets_through_kafka_and_a_larger_one_is_set_aside() {
    let sim = Simulator::start(Config::instant().records("emails", 5));
    let pipeline =
        Pipeline::new(&sim, Backend::kafka(), &["[reader]\nobjects = [\"emails\"]\n", Pipeline::TARGET].concat());
    let [large, huge, small] = sim.ids("emails")[..3] else { unreachable!() };
    sim.edit("emails", large, &[("hs_email_text", &noise(2 << 20))]);
    capped(&pipeline, &["run", "--once"]).exits(0);
    sim.edit("emails", large, &[("hs_email_text", &noise((2 << 20) + 1))]);
    sim.edit("emails", huge, &[("hs_email_text", &noise(5 << 20))]);
    sim.edit("emails", small, &[("hs_email_text", "hello")]);
    capped(&pipeline, &["run", "--once"]).exits(3);
    let lengths = format!("select length(hs_email_text) from emails where _id in ('{large}', '{small}') order by 1");
    assert_eq!(pipeline.select(&lengths).unwrap(), ["5", "2097153"]);
    assert_eq!(pipeline.select("select key, code from rejects").unwrap(), [format!("{huge}|too_large")]);
}

#[test]
fn twenty_objects_of_two_thousand_properties_with_long_option_lists_take_bounded_memory() {
    let objects = "contacts companies deals tickets products line_items quotes communications tasks notes meetings calls \
                   emails invoices subscriptions orders leads carts services courses";
    let objects = Vec::from_iter(objects.split(' '));
    let wide = |config: Config, object: &&str| config.records(object, 3).properties(object, 1_900);
    let sim = Simulator::start(objects.iter().fold(Config::instant(), wide));
    let options = Vec::from_iter((0..250).map(|number| format!("option_{number}")));
    let options = Vec::from_iter(options.iter().map(String::as_str));
    for (object, number) in objects.iter().flat_map(|object| (0..100).map(move |number| (object, number))) {
        sim.add_property(object, Property::new(&format!("choice_{number}"), Kind::Enumeration).options(&options));
    }
    let settings = format!("[reader]\nobjects = {objects:?}\nassociations = []\n{}", Pipeline::TARGET);
    let pipeline = Pipeline::new(&sim, Backend::Embedded, &settings);
    for args in [&["check"][..], &["run", "--once"]] {
        under(&["/usr/bin/time", "--format=%M", "--output=peak"], &pipeline, args).exits(0);
        let kibibytes: u64 = std::fs::read_to_string(pipeline.path("peak")).unwrap().trim().parse().unwrap();
        println!("{args:?} took {} MB", kibibytes >> 10);
        assert!(kibibytes < 256 << 10);
    }
    assert_eq!(pipeline.select("select count(*) from courses").unwrap(), ["3"]);
}

#[test]
fn too_many_properties_and_too_much_sql_are_refused_with_the_limit() {
    let sim = Simulator::start(Config::instant().records("contacts", 3).properties("contacts", 10_001));
    let pipeline = Pipeline::new(&sim, Backend::Embedded, CONTACTS);
    capped(&pipeline, &["run", "--once"]).exits(1).says("10000").says("exclude_properties");
    let nested = format!("select {}1{} as one", "(".repeat(5_000), ")".repeat(5_000));
    let long = format!("select '{}' as text", "x".repeat(300 << 10));
    for (sql, limit) in [(nested, "200"), (long, "256")] {
        pipeline.configure(&format!("[reader]\nobjects = []\n[queries.big]\nsql = \"{sql}\"\n"));
        let outcome = capped(&pipeline, &["check"]).exits(2).says(limit);
        assert!(outcome.stdout.len() + outcome.stderr.len() < 5_000);
    }
}

#[test]
fn foreign_messages_are_reported_with_their_position_and_the_rest_flows() {
    let sim = Simulator::start(Config::instant().records("contacts", 20));
    let pipeline = Pipeline::new(&sim, Backend::kafka(), &[CONTACTS, Pipeline::TARGET].concat());
    pipeline.run(&["run", "--once"]).exits(0);
    // The last two begin as Spoke's own do, and then claim a length near 2^63.
    let endless = |start: &[u8]| [start, &[0xfe; 8], &[0x7f]].concat();
    for topic in ["raw", "contacts", "state.commands", "state.status"] {
        for value in [b"hello".to_vec(), b"{\"op\":\"c\"}".to_vec(), endless(&[1, 0]), endless(&[1, 0, 1, b'x', 2])] {
            produce(&pipeline, topic, b"stranger", &value);
        }
    }
    sim.edit("contacts", sim.ids("contacts")[0], &[("city", "Tromsø")]);
    // A damaged raw message makes the reader send everything again: in this run if it is still at work, else the next.
    let mut outcome = capped(&pipeline, &["run", "--once"]).says("raw partition 0 offset");
    if outcome.code == Some(1) {
        outcome.says("`spoke run --once` mends this");
        outcome = capped(&pipeline, &["run", "--once"]);
    }
    assert!(matches!(outcome.code, Some(0 | 3)), "{outcome:?}");
    table_equals_account(&pipeline, &sim, "contacts").unwrap();
    let places = pipeline.select("select key from rejects").unwrap();
    for topic in ["raw", "contacts"] {
        let on_topic = |place: &&String| place.contains(&format!(".{topic} partition")) && place.contains("offset");
        assert!(places.iter().filter(on_topic).count() == 4, "{places:?}");
    }
}
