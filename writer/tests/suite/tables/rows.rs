//! Conformance: what the tables hold.

use spoke_log::Record;
use spoke_proto::schema::columns;
use spoke_proto::{Column, ColumnType, ErrorKind, Reason, Schema, StreamKind};
use spoke_writer::check_target;

use super::Warehouse;
use super::pipeline::{Pipeline, TARGET, deals};

pub fn follows_a_record_through_its_life<W: Warehouse>() {
    let warehouse = W::new();
    let mut pipeline = Pipeline::new(warehouse.settings());
    pipeline.put_deals(1..=5);
    pipeline.put_deal(6, &[("dealname", "Renewal"), ("closedate", "2026-03-01T09:00:00Z")]);
    assert_eq!(pipeline.write().written, 6);
    assert_eq!(warehouse.number("SELECT sum(amount) FROM deals"), 15.0);

    pipeline.put_deal(1, &[("amount", "7")]);
    pipeline.put_deal(1, &[("amount", "100.5")]);
    pipeline.put_deal(6, &[("dealname", "Renewal")]);
    pipeline.flag_deal(2, Reason::Archived);
    pipeline.flag_deal(3, Reason::Merged);
    pipeline.erase_deal(4);
    pipeline.erase_deal(5);
    pipeline.compact_last_delete();
    let status = pipeline.write();
    assert_eq!((status.written, status.lag, status.latency_ms.is_some()), (6, 0, true));
    assert_eq!(warehouse.values("SELECT _id FROM deals ORDER BY _id"), ["1", "6"]);
    assert_eq!(warehouse.values("SELECT _id FROM deals_all ORDER BY _id"), ["1", "2", "3", "6"]);
    assert_eq!(warehouse.number("SELECT count(closedate) FROM deals_all"), 0.0);
    assert_eq!(
        warehouse.number(&format!("SELECT count(amount) FROM {} WHERE _id IN ('4', '5')", W::table("deals_all"))),
        0.0
    );

    pipeline.flag_deal(2, Reason::Restored);
    assert_eq!(pipeline.write().written, 1);
    assert_eq!(warehouse.number("SELECT sum(amount) FROM deals"), 102.5);
    assert_eq!(pipeline.write().written, 0);
}

pub fn keeps_every_type_exactly<W: Warehouse>() {
    let warehouse = W::new();
    let mut pipeline = Pipeline::new(warehouse.settings());
    let largest = "99999999999999999999999999999.999999999";
    let amounts =
        ["0", "0.1", "-0.000000001", "10000", "-12345.6789", "9223372036854775807", "1234567890.123456789", largest];
    for (id, amount) in (1..).zip(amounts) {
        pipeline.put_deal(id, &[("amount", amount)]);
    }
    let name = "Zoë's \"deal\" \\ 100% '); DROP TABLE deals; -- 🦀";
    let extra = r#"{"b":[1,2.5,null],"a":"x"}"#;
    pipeline.put_deal(
        20,
        &[
            ("dealname", name),
            ("closedate", "1969-12-31T23:59:59.123Z"),
            ("renewal", "2024-02-29"),
            ("won", "true"),
            ("extra", extra),
        ],
    );
    pipeline
        .put_deal(21, &[("dealname", "007"), ("won", "false"), ("extra", "12"), ("_unparsed", r#"{"amount":"1;2"}"#)]);
    pipeline.write();
    assert_eq!(warehouse.values("SELECT amount FROM deals WHERE _id IN ('7', '8') ORDER BY _id"), amounts[6..]);
    assert_eq!(warehouse.values("SELECT dealname, renewal FROM deals WHERE won"), [name, "2024-02-29"]);
    assert_eq!(warehouse.values("SELECT _id FROM deals WHERE closedate < '1970-01-01'"), ["20"]);
}

pub fn widens_for_new_and_retyped_properties<W: Warehouse>() {
    let warehouse = W::new();
    let mut pipeline = Pipeline::new(warehouse.settings());
    pipeline.put_deals(1..=2);
    let _writer = pipeline.start();
    pipeline.converge();
    warehouse.sql("CREATE VIEW mine AS SELECT _id, amount FROM deals");

    pipeline.declare(&Schema::object("deals", columns([("amount", ColumnType::Text), ("region", ColumnType::Text)])));
    pipeline.put_deal(3, &[("amount__text", "a lot"), ("region", "north")]);
    pipeline.converge();
    assert_eq!(warehouse.values("SELECT amount__text, region FROM deals WHERE _id = '3'"), ["a lot", "north"]);
    assert_eq!(warehouse.number("SELECT sum(amount) FROM mine"), 3.0);
}

/// Field case 14.
pub fn holds_two_thousand_properties<W: Warehouse>() {
    let warehouse = W::new();
    let mut pipeline = Pipeline::new(warehouse.settings());
    let kinds = [
        (ColumnType::Time, "2026-01-01T00:00:00.5Z"),
        (ColumnType::Bool, "true"),
        (ColumnType::Number, "12345678901234567890.123456789"),
        (ColumnType::Text, "twenty-three characters"),
    ];
    let kind = |number: usize| kinds[number % kinds.len()];
    pipeline.declare(&Schema::object(
        "contacts",
        (0..2000).map(|number| Column::new(format!("p{number}"), kind(number).0)),
    ));
    let contact = |id: &str, numbers: std::ops::Range<usize>| {
        let values = numbers.map(|number| (format!("p{number}"), kind(number).1.to_owned()));
        Vec::from_iter(values.chain([("_id".to_owned(), id.to_owned())]))
    };
    pipeline.put("contacts", &contact("1", 1990..2000));
    pipeline.write();
    assert_eq!(warehouse.values("SELECT p1999 FROM contacts"), [kind(1999).1]);
    pipeline.put("contacts", &contact("2", 0..2000));
    pipeline.put("contacts", &contact("1", 900..2000));
    pipeline.write();
}

/// Field cases 36 and 39.
pub fn keeps_values_that_it_cannot_hold<W: Warehouse>() {
    let warehouse = W::new();
    let mut pipeline = Pipeline::new(warehouse.settings());
    pipeline.put_deal(1, &[("closedate", "0202-05-01"), ("renewal", "2999-01-01"), ("amount", "1")]);
    pipeline.put_deal(2, &[("closedate", "9999-12-31T23:59:59.999Z"), ("renewal", "0001-01-01"), ("amount", "1")]);
    pipeline.put_deal(3, &[("closedate", "2299-12-31T23:59:59.999Z"), ("renewal", "1900-01-01"), ("amount", "1")]);
    pipeline.put_deal(
        4,
        &[("dealname", "a\0b"), ("extra", r#"["\u0000"]"#), ("_unparsed", r#"{"won":"n\u0000"}"#), ("amount", "1")],
    );
    pipeline.put_deal(5, &[("dealname", &"An e-mail of 2 MB.\n\t".repeat(100_000)), ("amount", "1")]);
    pipeline.write();
    assert_eq!(warehouse.number("SELECT sum(amount) FROM deals"), 5.0);
}

/// Field cases 15 and 16.
pub fn keeps_awkward_names_apart<W: Warehouse>() {
    let warehouse = W::new();
    let mut pipeline = Pipeline::new(warehouse.settings());
    let long = "hs_analytics_last_touch_converting_campaign_timestamp_latest_value_81a64e30";
    let names = [
        "id",
        "total",
        "Total",
        "select",
        "xmin",
        "_key",
        "_fill",
        "_deleted",
        "a \"b\" `c` \\ {d:e} $1 ?",
        "é.ü",
        long,
        &format!("{long}_enabled"),
    ];
    for stream in ["deals_all", "Deals", &"long_".repeat(14)] {
        let layout =
            Schema::new(stream, StreamKind::Query, names.map(|name| Column::new(name, ColumnType::Text)), &[0]);
        pipeline.write();
        pipeline.declare(&layout);
        pipeline.put(stream, &names.map(|name| (name, name)));
    }
    pipeline.put_deals([1]);
    pipeline.write();
    assert_eq!(pipeline.write().written, 0);
    assert_eq!(warehouse.values("SELECT _id FROM deals_all"), ["1"]);
}

pub fn follows_null_composite_and_changing_keys<W: Warehouse>() {
    let warehouse = W::new();
    let mut pipeline = Pipeline::new(warehouse.settings());
    let totals = |key| {
        let table = [("stage", ColumnType::Text), ("owner", ColumnType::Text), ("total", ColumnType::Integer)];
        Schema::new("totals", StreamKind::Query, columns(table), key)
    };
    pipeline.declare(&totals(&[0]));
    pipeline.declare(&Schema::link("deals", "companies"));
    let long = "a long key ".repeat(1000);
    let keys =
        ["", "won", "Won", "a\0'", &long].map(|stage| pipeline.put("totals", &[("stage", stage), ("total", "1")]));
    pipeline.put("totals", &[("total", "2")]);
    let links = ["7", "8"]
        .map(|to| pipeline.put("deals_to_companies", &[("from_id", "1"), ("to_id", to), ("labels", r#"["a","b"]"#)]));
    pipeline.write();
    assert_eq!(warehouse.values("SELECT total FROM totals WHERE stage IS NULL AND total > 1"), ["2"]);

    pipeline.declare(&totals(&[0, 1]));
    keys.iter().for_each(|key| pipeline.publish("totals", key, None, Some(Reason::Erased)));
    pipeline.put("totals", &[("stage", "won"), ("total", "3")]);
    pipeline.put("totals", &[("stage", "won"), ("owner", "ann"), ("total", "4")]);
    pipeline.publish("deals_to_companies", &links[0], None, None);
    pipeline.write();
    assert_eq!(warehouse.number("SELECT sum(total) FROM totals"), 7.0);
    assert_eq!(warehouse.values("SELECT to_id FROM deals_to_companies"), ["8"]);

    pipeline.put("deals_to_companies", &[("from_id", "1"), ("to_id", "7")]);
    pipeline.write();
}

pub fn keeps_history_until_erasure<W: Warehouse>() {
    let warehouse = W::new();
    let mut pipeline = Pipeline::new(warehouse.settings());
    pipeline.declare(&Schema::link("deals", "companies"));
    pipeline.put_deals(1..=4);
    let link = pipeline.put("deals_to_companies", &[("from_id", "1"), ("to_id", "7")]);
    pipeline.write();

    pipeline.settings.history = true;
    pipeline.put_deal(1, &[("amount", "10")]);
    pipeline.flag_deal(1, Reason::Archived);
    pipeline.publish("deals_to_companies", &link, None, None);
    pipeline.erase_deal(4);
    pipeline.write();
    let story = warehouse.values("SELECT _op, _reason, _changed FROM deals_history WHERE _id = '1' ORDER BY _version");
    assert_eq!(story, ["c", "", "[]", "u", "", r#"["amount"]"#, "u", "archived", r#"["_archived"]"#]);
    assert_eq!(
        warehouse.values("SELECT _op, to_id FROM deals_to_companies_history ORDER BY _version"),
        ["c", "7", "d", "7"]
    );

    pipeline.erase_deal(1);
    pipeline.compact_last_delete();
    pipeline.write();
    pipeline.settings.history = false;
    pipeline.erase_deal(2);
    pipeline.put_deals([5]);
    pipeline.write();
    assert_eq!(warehouse.values(&format!("SELECT DISTINCT _id FROM {}", W::table("deals_history"))), ["3"]);
}

pub fn takes_only_its_streams_under_its_prefix<W: Warehouse>() {
    let warehouse = W::new();
    let mut pipeline = Pipeline::new(warehouse.settings());
    for (stream, kind) in [("usage", StreamKind::Model), ("health", StreamKind::Model), ("owners", StreamKind::Listing)]
    {
        pipeline.declare(&Schema::new(stream, kind, columns([("id", ColumnType::Text)]), &[0]));
        pipeline.put(stream, &[("id", "1")]);
    }
    let settings = &mut pipeline.settings;
    (settings.prefix, settings.streams, settings.exclude) =
        ("crm_".into(), vec!["*".into(), "health".into()], vec!["own*".into()]);
    assert_eq!(pipeline.write().streams, ["deals", "health"]);
    assert_eq!(warehouse.values("SELECT id FROM crm_health"), ["1"]);
    assert_eq!(warehouse.number("SELECT count(*) FROM crm_deals"), 0.0);
}

pub fn looks_without_touching<W: Warehouse>() {
    let warehouse = W::new();
    let mut pipeline = Pipeline::new(warehouse.settings());
    let check = check_target("hubspot", TARGET, &pipeline.settings, pipeline.dir.path(), &[deals()]).unwrap();
    assert!(check.streams == ["deals"] && check.server.contains(|c: char| c.is_ascii_digit()), "{check:?}");
    for (ids, unwritten) in [(1..=3, "no table"), (4..=5, "lacks 2 rows")] {
        pipeline.put_deals(ids.clone());
        pipeline.ctx.dry_run = true;
        pipeline.try_write().unwrap();
        assert_eq!(pipeline.ctx.board.snapshot().targets[TARGET].written, ids.clone().count() as u64);
        assert!(pipeline.difference().unwrap().contains(unwritten));
        pipeline.ctx.dry_run = false;
        assert_eq!(pipeline.write().written, ids.count() as u64);
    }
    let other = check_target("sandbox", TARGET, &pipeline.settings, pipeline.dir.path(), &[deals()]);
    assert_eq!(other.unwrap_err().kind, ErrorKind::Denied);
}

pub fn passes_over_a_foreign_message<W: Warehouse>() {
    let warehouse = W::new();
    let mut pipeline = Pipeline::new(warehouse.settings());
    pipeline.put_deals([1]);
    pipeline.flush();
    let foreign = [Some(b"hello".to_vec()), None].map(|value| Record::new("hubspot.deals", "1", value));
    pipeline.ctx.log.append(&foreign).unwrap();
    pipeline.put_deals([2]);
    assert_eq!(pipeline.try_write().unwrap().set_aside, 2);
    assert_eq!(pipeline.difference(), None);
    assert_eq!(pipeline.rejects()[0].key, "hubspot.deals partition 0 offset 1");
}
