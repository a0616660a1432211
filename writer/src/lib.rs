//! Delivers streams to warehouses, HTTP endpoints and HubSpot.

pub mod sync;
