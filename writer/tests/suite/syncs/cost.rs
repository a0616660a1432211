//! Calls, as the simulator counts them.

use spoke_writer::sync;

use super::rig::{CONTACTS, RUNTIME, Rig};

/// One in a hundred is bad, in a way that only HubSpot can tell.
fn load(settings: &str, calls_per_100: u64) {
    let full = std::env::var("SPOKE_TEST_SCALE").is_ok_and(|scale| scale == "full");
    let (rows, spare) = if full { (100_000, 50) } else { (5000, 5) };
    let mut rig = Rig::new("id|email|name", settings);
    let put = |rig: &mut Rig| {
        rig.put((0..rows).map(|n| format!("k{n}|p{n}@example.{}|Pat", if n % 100 == 7 { "con" } else { "com" })))
    };
    put(&mut rig);
    assert_eq!(rig.once(), format!("{} created, {} set aside", rows / 100 * 99, rows / 100));
    let (calls, floor) = (rig.sim.calls().total(), rows / 100 * calls_per_100);
    println!("{rows} rows cost {calls} calls");
    assert!(calls <= floor + spare, "{calls} calls");
    let (client, syncs) = (rig.client(true, &rig.ctx.stop), rig.syncs());
    assert_eq!(
        RUNTIME.block_on(sync::check(&client, "s", &syncs["s"], None, Some(rows))).unwrap().first_run_calls,
        Some(floor)
    );
    put(&mut rig);
    assert_eq!((rig.once(), rig.sim.calls().writes()), (String::new(), 0));
}

#[test]
fn a_hundred_new_rows_cost_one_call() {
    load(CONTACTS, 1);
}

#[test]
fn and_two_where_a_field_needs_a_read_first() {
    load(&CONTACTS.replace("\"name\"", "{ column = \"name\", write = \"on_create\" }"), 2);
}
