//! Rows, schemas, change events, their Avro and JSON forms, and topic names.
