//! One binary for all end-to-end tests, since each costs a link.

mod bad_input;
mod chart;
mod commands;
mod console;
mod consumers;
mod faults;
mod http_target;
mod lakes;
mod main_job;
mod periodic;
mod queries;
mod running;
mod secured;
mod verify;
mod write_back;
