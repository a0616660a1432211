//! Reads HubSpot and warehouse models into the raw topic.
