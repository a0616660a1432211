//! Delta Lake on a local folder and on moto's S3, read and changed with Python's `deltalake`.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::output;
use crate::sealed::{self, Sealed, ask};

pub static DELTA: Sealed = Sealed::new(include_str!("delta_front.py"));

pub const BUCKET: &str = "lake";

/// Runs one statement on the tables under `root`, which is a path or an `s3://` URL.
pub fn query(root: &str, sql: &str) -> String {
    ask(root, sql)
}

/// Runs Python that has `deltalake`, `pyarrow as pa`, `table(name)` and `write(name, data, **options)`, and may set
/// `rows`.
pub fn python(root: &str, code: &str) -> String {
    ask(root, &format!("PYTHON {code}"))
}

/// How long `deltalake` takes to write copies of these local tables, each from one Parquet file.
pub fn time_copies(tables: &[&Path]) -> Duration {
    let printed = output(Command::new(sealed::python()).args(["-c", include_str!("delta_copy.py")]).args(tables));
    Duration::from_secs_f64(printed.trim().parse().unwrap())
}
