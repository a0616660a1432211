//! The log that joins the stages, on Kafka and on SQLite.
