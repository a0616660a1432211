//! One binary for all end-to-end tests, since each costs a link.

mod http_target;
