//! One binary for all end-to-end tests, since each costs a link.

mod chart;
mod console;
mod consumers;
mod faults;
mod http_target;
mod main_job;
mod periodic;
mod secured;
mod write_back;
