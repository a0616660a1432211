//! Starts the real services that tests need, on loopback.
