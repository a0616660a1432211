//! A checkpoint: a table's whole state in Parquet, so that readers need not replay the log from its start.

use arrow_array::builder::*;
use arrow_array::cast::AsArray;
use arrow_array::{RecordBatch, StructArray};
use arrow_schema::{DataType, Field};
use parquet::arrow::ArrowWriter;
use serde_json::Value as Json;
use spoke_proto::{Context, Result};

use super::actions::Action;
use super::files::{ParquetFile, properties};
use super::folder::{Entry, Folder};
use crate::arrow::json;

const KINDS: [&str; 5] = ["protocol", "metaData", "txn", "add", "remove"];

pub fn read(log: &Folder, parts: &[&Entry]) -> Result<Vec<Action>> {
    let mut actions = Vec::new();
    for part in parts {
        ParquetFile::open(log, &part.name, part.size)?.scan(&|name| KINDS.contains(&name), &mut |batch| {
            let (count, rows) = (batch.num_rows(), StructArray::from(batch));
            for row in 0..count {
                actions.push(serde_json::from_value(json(&rows, row)).or_failed("a Delta checkpoint is unreadable")?);
            }
            Ok(())
        })?;
    }
    Ok(actions)
}

pub fn encode(actions: &[Action]) -> Result<Vec<u8>> {
    let ty = layout();
    let mut builder = make_builder(&ty, actions.len());
    for action in actions {
        append(&mut builder, &ty, &serde_json::to_value(action).or_failed("could not encode an action")?);
    }
    let batch = RecordBatch::from(builder.finish().as_struct());
    let written = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties()))
        .and_then(|mut writer| writer.write(&batch).and_then(|()| writer.into_inner()));
    written.or_failed("could not encode a Delta checkpoint")
}

fn layout() -> DataType {
    use DataType::{Boolean, Int32, Int64, Utf8};
    let record = |fields: &[(&str, DataType)]| {
        DataType::Struct(fields.iter().map(|(name, ty)| Field::new(*name, ty.clone(), true)).collect())
    };
    let texts = || DataType::List(Field::new("element", Utf8, true).into());
    let map = || {
        let entry = DataType::Struct(vec![Field::new("key", Utf8, false), Field::new("value", Utf8, true)].into());
        DataType::Map(Field::new("key_value", entry, false).into(), false)
    };
    let protocol = [
        ("minReaderVersion", Int32),
        ("minWriterVersion", Int32),
        ("readerFeatures", texts()),
        ("writerFeatures", texts()),
    ];
    let metadata = [
        ("id", Utf8),
        ("name", Utf8),
        ("description", Utf8),
        ("format", record(&[("provider", Utf8), ("options", map())])),
        ("schemaString", Utf8),
        ("partitionColumns", texts()),
        ("configuration", map()),
        ("createdTime", Int64),
    ];
    let add = [
        ("path", Utf8),
        ("partitionValues", map()),
        ("size", Int64),
        ("modificationTime", Int64),
        ("dataChange", Boolean),
        ("stats", Utf8),
        ("tags", map()),
    ];
    record(&[
        ("protocol", record(&protocol)),
        ("metaData", record(&metadata)),
        ("txn", record(&[("appId", Utf8), ("version", Int64)])),
        ("add", record(&add)),
        ("remove", record(&[("path", Utf8), ("deletionTimestamp", Int64), ("dataChange", Boolean)])),
    ])
}

type Any = Box<dyn ArrayBuilder>;

/// `builder` was made for `ty`, which is made of the types in [`layout`].
fn append(builder: &mut Any, ty: &DataType, value: &Json) {
    fn as_its<B: ArrayBuilder>(builder: &mut Any) -> &mut B {
        builder.as_any_mut().downcast_mut().expect("the builder is of its type")
    }
    match ty {
        DataType::Boolean => as_its::<BooleanBuilder>(builder).append_option(value.as_bool()),
        DataType::Int32 => as_its::<Int32Builder>(builder).append_option(value.as_i64().map(|number| number as i32)),
        DataType::Int64 => as_its::<Int64Builder>(builder).append_option(value.as_i64()),
        DataType::Struct(fields) => {
            let record = as_its::<StructBuilder>(builder);
            for (field, builder) in fields.iter().zip(record.field_builders_mut()) {
                append(builder, field.data_type(), &value[field.name()]);
            }
            record.append(!value.is_null());
        }
        DataType::List(item) => {
            let list = as_its::<ListBuilder<Any>>(builder);
            value.as_array().into_iter().flatten().for_each(|value| append(list.values(), item.data_type(), value));
            list.append(!value.is_null());
        }
        DataType::Map(..) => {
            let map = as_its::<MapBuilder<Any, Any>>(builder);
            for (key, value) in value.as_object().into_iter().flatten() {
                as_its::<StringBuilder>(map.keys()).append_value(key);
                append(map.values(), &DataType::Utf8, value);
            }
            map.append(!value.is_null()).expect("each key has a value");
        }
        _ => as_its::<StringBuilder>(builder).append_option(value.as_str()),
    }
}
