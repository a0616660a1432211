mod listings;
mod models;
mod objects;
mod sent;
