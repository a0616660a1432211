//! Avro datums, straight from and to sparse rows. apache-avro's `Value` would allocate for each of a contact's 345
//! nulls; here a null is one zero byte. The tests hold both directions against apache-avro.

use super::{CONNECTOR, Codec, DecodeError, EVENT_FORMAT, malformed};
use crate::stored::check_format;
use crate::time::{TIME_RANGE, midnight_of};
use crate::{Column, ColumnType, Decimal, Event, Op, Reason, Row, Value};

/// The branches of `["null", T]`.
const NULL: u8 = 0;
const SET: u8 = 2;

pub fn write(codec: &Codec, prefix: &[u8], event: &Event) -> Vec<u8> {
    let columns = &codec.schema().columns;
    let rows = [&event.before, &event.after];
    let mut out = Writer(Vec::with_capacity(rows.into_iter().flatten().map(|row| row.size() + columns.len()).sum()));
    out.0.extend_from_slice(prefix);
    out.long(EVENT_FORMAT);
    for text in [CONNECTOR, &codec.pipeline, &codec.schema().stream] {
        out.text(text);
    }
    out.long(event.version);
    out.long(event.source_ms);
    out.text(event.op.code());
    out.long(event.ts_ms);
    for row in rows {
        out.nullable(row.as_ref(), |out, row| out.row(row, columns.len()));
    }
    if !event.changed.is_empty() {
        out.long(event.changed.len() as i64);
        event.changed.iter().for_each(|&at| out.text(&columns[at].name));
    }
    out.long(0);
    out.nullable(event.reason, |out, reason| out.text(reason.name()));
    out.0
}

struct Writer(Vec<u8>);

impl Writer {
    fn long(&mut self, value: i64) {
        let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
        while zigzag >= 0x80 {
            self.0.push(zigzag as u8 | 0x80);
            zigzag >>= 7;
        }
        self.0.push(zigzag as u8);
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.long(bytes.len() as i64);
        self.0.extend_from_slice(bytes);
    }

    fn text(&mut self, text: &str) {
        self.bytes(text.as_bytes());
    }

    fn nullable<T>(&mut self, value: Option<T>, write: impl FnOnce(&mut Self, T)) {
        self.0.push(if value.is_some() { SET } else { NULL });
        if let Some(value) = value {
            write(self, value);
        }
    }

    fn row(&mut self, row: &Row, columns: usize) {
        let mut next = 0;
        for (at, value) in row.iter() {
            self.0.resize(self.0.len() + at - next, NULL);
            self.0.push(SET);
            self.value(value);
            next = at + 1;
        }
        self.0.resize(self.0.len() + columns - next, NULL);
    }

    fn value(&mut self, value: &Value) {
        match value {
            Value::Text(text) | Value::Json(text) => self.text(text),
            Value::Integer(long) | Value::Time(long) => self.long(*long),
            Value::Date(days) => self.long(i64::from(*days)),
            Value::Bool(flag) => self.0.push(u8::from(*flag)),
            Value::Number(number) => {
                // Big-endian two's complement, less the leading bytes that only repeat the sign.
                let units = number.units();
                let sign_bits = if units < 0 { units.leading_ones() } else { units.leading_zeros() };
                self.bytes(&units.to_be_bytes()[(sign_bits as usize - 1) / 8..]);
            }
        }
    }
}

pub fn read(codec: &Codec, columns: usize, bytes: &[u8]) -> Result<Event, DecodeError> {
    let mut input = Reader(bytes);
    let format = input.long().and_then(|format| u64::try_from(format).ok()).ok_or_else(malformed)?;
    check_format("an event", format, EVENT_FORMAT as u64)?;
    input.event(codec, columns).filter(|_| input.0.is_empty()).ok_or_else(malformed)
}

/// Every length is checked against the bytes that are left, so a corrupt message allocates no more than its own size.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn event(&mut self, codec: &Codec, columns: usize) -> Option<Event> {
        let columns = codec.schema().columns.get(..columns)?;
        let (_connector, _pipeline, _stream) = (self.bytes()?, self.bytes()?, self.bytes()?);
        Some(Event {
            version: self.long()?,
            source_ms: self.long()?,
            op: Op::from_code(self.text()?)?,
            ts_ms: self.long()?,
            before: self.nullable(|input| input.row(columns))?,
            after: self.nullable(|input| input.row(columns))?,
            changed: self.changed(codec)?,
            reason: self.nullable(|input| Reason::from_name(input.text()?))?,
        })
    }

    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn long(&mut self) -> Option<i64> {
        let mut zigzag = 0u64;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        None
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = usize::try_from(self.long()?).ok()?;
        self.0.split_off(..length)
    }

    fn text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }

    fn nullable<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<Option<T>> {
        match self.byte()? {
            NULL => Some(None),
            SET => read(self).map(Some),
            _ => None,
        }
    }

    fn row(&mut self, columns: &[Column]) -> Option<Row> {
        let mut row = Row::with_capacity(columns.len().min(64));
        let mut at = 0;
        loop {
            let nulls = self.0.iter().take(columns.len() - at).take_while(|&&byte| byte == NULL).count();
            self.0 = &self.0[nulls..];
            at += nulls;
            let Some(column) = columns.get(at) else { return Some(row) };
            row.set(at, self.nullable(|input| input.value(column.ty))??);
            at += 1;
        }
    }

    fn value(&mut self, ty: ColumnType) -> Option<Value> {
        Some(match ty {
            ColumnType::Text | ColumnType::Json => Value::parse(ty, self.text()?)?,
            ColumnType::Integer => Value::Integer(self.long()?),
            ColumnType::Bool => Value::Bool(self.byte()? != 0),
            ColumnType::Time => Value::Time(self.long().filter(|ms| TIME_RANGE.contains(ms))?),
            ColumnType::Date => {
                Value::Date(i32::try_from(self.long()?).ok().filter(|&days| TIME_RANGE.contains(&midnight_of(days)))?)
            }
            ColumnType::Number => {
                let bytes = self.bytes()?;
                let mut units = [if *bytes.first()? >= 0x80 { 0xff } else { 0 }; 16];
                units[16usize.checked_sub(bytes.len())?..].copy_from_slice(bytes);
                Value::Number(Decimal::from_units(i128::from_be_bytes(units))?)
            }
        })
    }

    fn changed(&mut self, codec: &Codec) -> Option<Vec<usize>> {
        let mut changed = Vec::new();
        while let block @ 1.. = u64::try_from(self.long()?).ok()? {
            for _ in 0..block {
                changed.push(codec.position(self.text()?)?);
            }
        }
        Some(changed)
    }
}
