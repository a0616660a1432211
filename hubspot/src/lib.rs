//! The HubSpot API client: authentication, paths, rate limits, the daily budget, retries and wire types.

mod account;
mod answer;
mod auth;
mod budget;
mod client;
mod clock;
mod definitions;
mod hours;
mod lane;
mod links;
mod login;
mod oauth;
mod objects;
mod pace;
pub mod paths;
mod purpose;
mod read;
mod record;
mod request;
mod settings;
mod transport;
pub mod wire;
pub mod write;

pub use account::Account;
pub use answer::{ApiError, Outcome, Refusal};
pub use client::{Client, ClientOptions};
pub use definitions::{Owner, Pipeline, PipelineStage, Property, PropertyOption, Sensitivity};
pub use hours::AllowedHours;
pub use links::{LINK_BATCH, Link, LinkType};
pub use login::Login;
pub use objects::ObjectType;
pub use pace::{Demand, Pace};
pub use purpose::Purpose;
pub use read::{
    Batch, BatchRead, Filter, HISTORY_PAGE, Hits, ListRequest, PAGE, Page, SEARCH_PAGE, Search, fits_in_url,
};
pub use record::{Record, Version};
pub use request::Request;
pub use settings::{HubSpotSettings, RetrySettings};
