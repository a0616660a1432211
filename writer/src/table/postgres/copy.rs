//! PostgreSQL's binary COPY format, straight from sparse rows.

use bytes::BufMut;
use spoke_proto::time::DAY_MS;
use spoke_proto::{Decimal, Row, Value};

use crate::table::plan::{Field, cells};

/// The signature, no flags and no extension.
const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
/// PostgreSQL counts from 2000.
const EPOCH_DAYS: i32 = 10_957;
const JSONB_VERSION: u8 = 1;
/// A `numeric` has digits of this base.
const BASE: u128 = 10_000;
const NEGATIVE: u16 = 0x4000;

pub fn encode(fields: &[&Field], rows: &[Row]) -> Vec<u8> {
    let mut out = HEADER.to_vec();
    for row in rows {
        out.put_i16(fields.len() as i16);
        for (_, value) in cells(fields, row) {
            out.put_i32(-1);
            if let Some(value) = value {
                let start = out.len();
                put_value(&mut out, value);
                let length = (out.len() - start) as i32;
                out[start - 4..start].copy_from_slice(&length.to_be_bytes());
            }
        }
    }
    out.put_i16(-1);
    out
}

fn put_value(out: &mut Vec<u8>, value: &Value) {
    match value {
        Value::Text(text) => out.put_slice(text.as_bytes()),
        Value::Json(json) => {
            out.put_u8(JSONB_VERSION);
            out.put_slice(json.as_bytes());
        }
        Value::Integer(integer) => out.put_i64(*integer),
        Value::Bool(flag) => out.put_u8(u8::from(*flag)),
        Value::Date(days) => out.put_i32(days - EPOCH_DAYS),
        Value::Time(ms) => out.put_i64((ms - i64::from(EPOCH_DAYS) * DAY_MS) * 1000),
        Value::Number(number) => put_numeric(out, *number),
    }
}

/// Nine decimal places take three digits, the last of them padded. The server strips zeros at either end.
fn put_numeric(out: &mut Vec<u8>, number: Decimal) {
    let units = number.units().unsigned_abs();
    let (mut digits, mut count, mut rest) = ([0; 12], 1, units / 10);
    digits[0] = (units % 10) as u16 * 1000;
    while rest > 0 {
        (digits[count], rest) = ((rest % BASE) as u16, rest / BASE);
        count += 1;
    }
    out.put_i16(count as i16);
    out.put_i16(count as i16 - 4);
    out.put_u16(if number.units() < 0 { NEGATIVE } else { 0 });
    out.put_u16(Decimal::SCALE as u16);
    digits[..count].iter().rev().for_each(|digit| out.put_u16(*digit));
}
