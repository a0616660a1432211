//! A stand-in HubSpot account.
