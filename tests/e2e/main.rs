//! One binary for all end-to-end tests, since each costs a link.

mod bad_input;
mod chart;
mod commands;
mod console;
mod consumers;
mod faults;
mod formats;
mod http_target;
mod lakes;
mod limits;
mod main_job;
mod mistakes;
mod periodic;
mod queries;
mod running;
mod secrets;
mod secured;
mod verify;
mod write_back;
