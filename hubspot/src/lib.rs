//! The HubSpot API client.
