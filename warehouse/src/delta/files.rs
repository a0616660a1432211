//! A table's Parquet files, read a row group at a time and written in pieces of bounded size.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{BooleanArray, RecordBatch, new_null_array};
use arrow_schema::{Field, Schema, SchemaRef};
use bytes::Bytes;
use parquet::DecodeResult;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::push_decoder::ParquetPushDecoderBuilder;
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaDataPushDecoder};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};
use spoke_proto::time::now_ms;
use spoke_proto::{Context, Error, Result};

use super::actions::Add;
use super::folder::Folder;

/// Begins the name of every file that Spoke writes.
pub const OWN: &str = "spoke-";
/// A change to one row rewrites its file, so files stay small.
pub const FILE_BYTES: usize = 8 << 20;
const FILE_MEMORY: usize = 48 << 20;
/// Enough for most footers, and for the whole of a small file.
const TAIL_BYTES: u64 = 128 << 10;
const BATCH_ROWS: usize = 1024;
/// The columns by whose ranges files are passed over.
const RANGED: [&str; 3] = ["_id", "_key", "_version"];

pub struct ParquetFile {
    folder: Folder,
    name: String,
    /// Where it starts, and the bytes.
    tail: (u64, Bytes),
    metadata: ArrowReaderMetadata,
}

impl ParquetFile {
    pub(super) fn open(folder: &Folder, name: &str, size: u64) -> Result<Self> {
        let (unreadable, tail) = (|cause| unreadable(name, cause), size.saturating_sub(TAIL_BYTES)..size);
        let bytes = folder.get_ranges(name, std::slice::from_ref(&tail))?.pop().unwrap_or_default();
        let decoder = ParquetMetaDataPushDecoder::try_new(size).map_err(unreadable)?;
        let mut decoder = decoder.with_page_index_policy(PageIndexPolicy::Skip);
        decoder.push_range(tail.clone(), bytes.clone()).map_err(unreadable)?;
        let footer = loop {
            match decoder.try_decode().map_err(unreadable)? {
                DecodeResult::NeedsData(ranges) => {
                    let bytes = folder.get_ranges(name, &ranges)?;
                    decoder.push_ranges(ranges, bytes).map_err(unreadable)?;
                }
                DecodeResult::Data(footer) => break footer,
                DecodeResult::Finished => return Err(unreadable(ParquetError::EOF("no footer".into()))),
            }
        };
        // Parquet's own types, whichever program wrote the file.
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let metadata = ArrowReaderMetadata::try_new(Arc::new(footer), options).map_err(unreadable)?;
        Ok(Self { folder: folder.clone(), name: name.to_owned(), tail: (tail.start, bytes), metadata })
    }

    /// A file may lack columns of its table, which are then null.
    pub fn schema(&self) -> &SchemaRef {
        self.metadata.schema()
    }

    /// Fetches only the `wanted` columns.
    pub fn scan(&self, wanted: &dyn Fn(&str) -> bool, visit: &mut dyn FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        let unreadable = |cause| unreadable(&self.name, cause);
        let roots = self.schema().fields().iter().enumerate().filter(|(_, field)| wanted(field.name()));
        let columns = ProjectionMask::roots(self.metadata.parquet_schema(), roots.map(|(at, _)| at));
        let builder = ParquetPushDecoderBuilder::new_with_metadata(self.metadata.clone());
        let mut decoder = builder.with_projection(columns).with_batch_size(BATCH_ROWS).build().map_err(unreadable)?;
        loop {
            match decoder.try_decode().map_err(unreadable)? {
                DecodeResult::NeedsData(ranges) => {
                    let bytes = self.fetch(&ranges)?;
                    decoder.push_ranges(ranges, bytes).map_err(unreadable)?;
                }
                DecodeResult::Data(batch) => visit(batch)?,
                DecodeResult::Finished => return Ok(()),
            }
        }
    }

    fn fetch(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let (start, tail) = &self.tail;
        let in_tail = |range: &Range<u64>| {
            let (from, to) = (range.start.checked_sub(*start)? as usize, range.end.checked_sub(*start)? as usize);
            tail.get(from..to).map(|bytes| tail.slice_ref(bytes))
        };
        ranges.iter().map(in_tail).collect::<Option<_>>().map_or_else(|| self.folder.get_ranges(&self.name, ranges), Ok)
    }
}

fn unreadable(name: &str, cause: ParquetError) -> Error {
    Error::failed(format!("could not read the Parquet file {name}")).detail(cause)
}

pub fn filtered(batch: &RecordBatch, keep: impl IntoIterator<Item = bool>) -> Result<RecordBatch> {
    let keep = BooleanArray::from(Vec::from_iter(keep));
    arrow_select::filter::filter_record_batch(batch, &keep).or_failed("could not filter rows")
}

pub(super) fn properties() -> WriterProperties {
    let builder = WriterProperties::builder().set_compression(Compression::SNAPPY);
    builder.set_statistics_enabled(EnabledStatistics::Chunk).set_offset_index_disabled(true).build()
}

impl Add {
    /// Whether Spoke wrote it.
    pub fn is_own(&self) -> bool {
        self.path.starts_with(OWN)
    }

    /// The least and greatest of a column's values, if known. Other writers may cut theirs short.
    pub fn range<T: DeserializeOwned>(&self, column: &str) -> Option<RangeInclusive<T>> {
        let stats: Json = serde_json::from_str(self.stats.as_ref().filter(|_| self.is_own())?).ok()?;
        let bound = |which: &str| T::deserialize(&stats[which][column]).ok();
        Some(bound("minValues")?..=bound("maxValues")?)
    }
}

/// Writes files, which belong to no table until a commit adds them.
pub struct FileWriter {
    folder: Folder,
    schema: SchemaRef,
    open: Option<(ArrowWriter<Vec<u8>>, Json)>,
    written: Vec<Add>,
}

impl FileWriter {
    pub(super) fn new<'a>(folder: &Folder, fields: impl Iterator<Item = &'a Arc<Field>>) -> Self {
        let fields = Vec::from_iter(fields.map(|field| Field::new(field.name(), field.data_type().clone(), true)));
        Self { folder: folder.clone(), schema: Arc::new(Schema::new(fields)), open: None, written: Vec::new() }
    }

    /// Takes the batch's columns by name. Those that it lacks are null. Even an empty batch makes a file.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let failed = "could not encode a Parquet file";
        let columns = self.schema.fields().iter().enumerate().map(|(at, field)| {
            let is_in_place = batch.schema_ref().fields().get(at).is_some_and(|other| other.name() == field.name());
            let found = if is_in_place { Some(batch.column(at)) } else { batch.column_by_name(field.name()) };
            found.cloned().unwrap_or_else(|| new_null_array(field.data_type(), batch.num_rows()))
        });
        let batch = RecordBatch::try_new(self.schema.clone(), columns.collect()).or_failed(failed)?;
        let (writer, stats) = match &mut self.open {
            Some(open) => open,
            None => {
                let options = ArrowWriterOptions::new().with_properties(properties()).with_skip_arrow_metadata(true);
                let writer = ArrowWriter::try_new_with_options(Vec::new(), self.schema.clone(), options);
                self.open.insert((writer.or_failed(failed)?, json!({ "minValues": {}, "maxValues": {} })))
            }
        };
        writer.write(&batch).or_failed(failed)?;
        count(stats, &batch);
        let is_full = writer.bytes_written() + writer.in_progress_size() >= FILE_BYTES;
        if is_full || writer.memory_size() >= FILE_MEMORY { self.close() } else { Ok(()) }
    }

    fn close(&mut self) -> Result<()> {
        let Some((writer, stats)) = self.open.take() else { return Ok(()) };
        let bytes = writer.into_inner().or_failed("could not encode a Parquet file")?;
        self.written.push(store(&self.folder, bytes, Some(stats.to_string()))?);
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<Add>> {
        self.close().map(|()| self.written)
    }
}

pub(super) fn store(folder: &Folder, bytes: Vec<u8>, stats: Option<String>) -> Result<Add> {
    let (path, size) = (format!("{OWN}{}.snappy.parquet", uuid::Uuid::new_v4()), bytes.len() as u64);
    folder.put(&path, bytes)?;
    Ok(Add { path, size, modification_time: now_ms(), stats, ..Add::default() })
}

/// Adds a batch to a file's statistics.
fn count(stats: &mut Json, batch: &RecordBatch) {
    fn widen<T: Ord + Clone + Into<Json>>(values: impl Iterator<Item = T>, known: [Option<T>; 2]) -> Option<[Json; 2]> {
        let mut values = values.chain(known.into_iter().flatten());
        let first = values.next()?;
        let bounds = |[least, greatest]: [T; 2], value: T| [least.min(value.clone()), greatest.max(value)];
        Some(values.fold([first.clone(), first], bounds).map(Into::into))
    }
    stats["numRecords"] = (stats["numRecords"].as_u64().unwrap_or(0) + batch.num_rows() as u64).into();
    for (name, column) in RANGED.into_iter().filter_map(|name| Some((name, batch.column_by_name(name)?))) {
        let known = [&stats["minValues"][name], &stats["maxValues"][name]];
        let texts = || widen(column.as_string_opt::<i32>()?.iter().flatten(), known.map(Json::as_str));
        let numbers = || widen(column.as_primitive_opt::<Int64Type>()?.iter().flatten(), known.map(Json::as_i64));
        if let Some([least, greatest]) = texts().or_else(numbers) {
            (stats["minValues"][name], stats["maxValues"][name]) = (least, greatest);
        }
    }
}
