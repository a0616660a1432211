//! End-to-end tests and benchmarks, which drive the spoke binary.
