//! Connections and SQL dialects, shared by models and targets.
