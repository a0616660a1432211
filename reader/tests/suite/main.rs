mod listings;
mod models;
mod sent;
