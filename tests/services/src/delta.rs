//! Delta Lake on a local folder and on moto's S3, read and changed with Python's `deltalake`.

use crate::sealed::{Sealed, ask};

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
