//! The simulator, tried over HTTP against the fact sheet and against real responses.

mod churn;
mod faults;
mod http;
mod limits;
mod links;
mod oauth;
mod reads;
mod recorded;
mod search;
mod streams;
mod switches;
mod writes;
