use proptest::prelude::*;
use spoke_proto::{ColumnType, Decimal, Value};

use crate::arbitrary;

fn read(ty: ColumnType, text: &str) -> Option<String> {
    Value::parse(ty, text).map(|value| value.to_string())
}

#[test]
fn numbers_read_in_every_form_that_hubspot_sends() {
    for (text, number) in [
        ("12.50", "12.5"),
        (" -7 ", "-7"),
        ("+.5", "0.5"),
        ("5.", "5"),
        ("1,234,567.25", "1234567.25"),
        ("1.2E+3", "1200"),
        ("15e-10", "0.000000002"),
        ("-0.0000000005", "-0.000000001"),
        ("0.000", "0"),
        ("0e999999999", "0"),
        ("9223372036854775808", "9223372036854775808"),
        ("99999999999999999999999999999.999999999", "99999999999999999999999999999.999999999"),
        ("8.600000000000000477395900588817312382161617279052734375", "8.6"),
    ] {
        assert_eq!(read(ColumnType::Number, text).as_deref(), Some(number), "{text}");
    }
}

#[test]
fn what_is_no_number_or_does_not_fit_is_not_guessed() {
    let too_large = ["1e29", "99999999999999999999999999999.9999999995", "1e999999999"];
    let too_small = ["4e-10", "1e-999999999"];
    let other =
        ["", ".", "-", "1234;5678;9098", "1,5", "0,125", "1.234,56", "1,23,456", "NaN", "inf", "1e", "--1", "١"];
    for text in too_large.into_iter().chain(too_small).chain(other) {
        assert_eq!(read(ColumnType::Number, text), None, "{text}");
    }
}

#[test]
fn times_and_dates_read_in_every_form_in_utc() {
    for (text, time) in [
        ("1743465600000", "2025-04-01T00:00:00.000Z"),
        ("1633996800000.0", "2021-10-12T00:00:00.000Z"),
        ("-1", "1969-12-31T23:59:59.999Z"),
        ("2022-03-25T11:08:03.459000+00:00", "2022-03-25T11:08:03.459Z"),
        ("2022-03-25T23:30:00-02:00", "2022-03-26T01:30:00.000Z"),
        ("2022-03-25 11:08:03", "2022-03-25T11:08:03.000Z"),
        ("0202-05-01", "0202-05-01T00:00:00.000Z"),
        ("9999-12-31T23:59:59Z", "9999-12-31T23:59:59.000Z"),
    ] {
        assert_eq!(read(ColumnType::Time, text).as_deref(), Some(time), "{text}");
        assert_eq!(read(ColumnType::Date, text).as_deref(), Some(&time[..10]), "{text}");
    }
    for text in ["", "01/02/2024", "2024-02-30", "999999999999999999", "soon"] {
        assert_eq!(read(ColumnType::Time, text), None, "{text}");
    }
}

#[test]
fn booleans_read_in_any_case_but_not_from_lists() {
    assert_eq!(
        ["Yes", "True", "no", "FALSE", "true;false"].map(|text| read(ColumnType::Bool, text)),
        [Some("true".into()), Some("true".into()), Some("false".into()), Some("false".into()), None]
    );
}

proptest! {
    #![proptest_config(arbitrary::seeded())]

    #[test]
    fn a_value_reads_back_from_its_text(value in arbitrary::column_type().prop_flat_map(arbitrary::value)) {
        prop_assert_eq!(Value::parse(value.ty(), &value.to_string()), Some(value));
    }

    #[test]
    fn whatever_is_read_is_stable(ty in arbitrary::column_type(), text in "[-+0-9.,eE:TZ é]{0,30}") {
        if let Some(value) = Value::parse(ty, &text) {
            prop_assert_eq!(Value::parse(ty, &value.to_string()), Some(value));
        }
    }

    #[test]
    fn floats_agree_with_the_standard_parser(number in arbitrary::decimal()) {
        prop_assert_eq!(number.to_f64(), number.to_string().parse::<f64>().unwrap());
        let exact = Decimal::from_f64(number.to_f64()) == Some(number);
        prop_assert_eq!(number.to_exact_f64().is_some(), exact);
    }
}
