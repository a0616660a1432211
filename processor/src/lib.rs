//! Flags archives and merges, adds before images and runs continuous SQL.
