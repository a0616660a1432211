//! The `spoke` binary.

fn main() {}
