mod syncs;
mod tables;
