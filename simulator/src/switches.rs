//! One switch for each behaviour of HubSpot's that is unconfirmed or varies. A client must be right either way.

use crate::dice::{hash, mix};

macro_rules! switches {
    ($(#[doc = $doc:literal] $name:ident,)*) => {
        /// All are off by default, which is the likelier behaviour.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct Switches {
            $(#[doc = $doc] pub $name: bool,)*
        }

        impl Switches {
            /// Each switch's name and what turning it on does.
            pub const DESCRIPTIONS: &[(&str, &str)] = &[$((stringify!($name), $doc.trim_ascii()),)*];

            /// Turns on the switches whose name `on` accepts.
            pub fn from_names(on: impl Fn(&str) -> bool) -> Self {
                Self { $($name: on(stringify!($name)),)* }
            }
        }
    };
}

switches! {
    /// A merge keeps the primary's id instead of minting a third.
    merge_keeps_id,
    /// `hs_merged_object_ids` includes the survivor's own id.
    merge_lists_own_id,
    /// A survivor leaves out the ids that its loser had absorbed earlier.
    merge_forgets_ancestors,
    /// Merged-away records are listed in the recycle bin.
    merge_losers_in_bin,
    /// A merge moves the modified time of records linked to the loser.
    merge_touches_linked,
    /// A restore leaves the modified time alone.
    restore_keeps_modified,
    /// A restore brings the record back under a new id.
    restore_mints_id,
    /// The recycle bin of a custom object cannot be listed.
    custom_bin_unlisted,
    /// A recalculation moves the modified time.
    recalculation_moves_modified,
    /// Adding or removing a link moves both records' modified time.
    links_move_modified,
    /// Ids do not rise with creation time.
    ids_out_of_order,
    /// List cursors are opaque, and an invented one gives 400.
    list_refuses_invented_cursor,
    /// List cursors are opaque, and an invented one gives the first page.
    list_ignores_invented_cursor,
    /// Lists run from the highest id down, with opaque cursors.
    list_descending,
    /// Unset properties are left out instead of null.
    omit_unset_properties,
    /// A cleared property reads as null instead of an empty string.
    cleared_is_null,
    /// Dates read as epoch milliseconds.
    dates_as_epoch,
    /// Removing an option blanks the values that used it.
    removed_options_vanish,
    /// 414 begins at 8,000 characters instead of 16,200.
    short_url_limit,
    /// Numbered paths that have a dated spelling give 404.
    numbered_paths_retired,
    /// Property names count towards a search body's 3,000 characters.
    search_counts_properties,
    /// `IN` takes at most 100 values.
    search_caps_in,
    /// Search breaks ties by falling id.
    search_ties_reversed,
    /// Paging past 10,000 results gives a 400 with no category.
    search_cap_has_no_category,
    /// A time bound of 0 gives 500.
    search_epoch_zero_fails,
    /// Marketing events have no search.
    marketing_events_unsearchable,
    /// Search and association calls also spend the general window and daily counter.
    lanes_share_limits,
    /// A 429 carries `Retry-After`.
    retry_after_on_429,
    /// Association reads page at 100 instead of 500.
    association_pages_of_100,
    /// `toObjectId` is a string.
    association_ids_as_strings,
    /// Association writes other than `batch/create` take at most 100 inputs.
    association_writes_capped,
    /// Successful results leave out `objectWriteTraceId`.
    results_omit_trace_id,
    /// One conflicting row gives 409 for a whole upsert, trace ids or not.
    upsert_conflict_fails_batch,
    /// An upsert keyed on email is all or nothing, trace ids or not.
    email_upsert_all_or_nothing,
    /// A batch update with a bad value is all or nothing, trace ids or not.
    update_all_or_nothing,
    /// Companies can be upserted on `domain`.
    upsert_on_domain,
    /// An existing property can be made unique.
    unique_flag_can_be_added,
    /// A stage of another pipeline gives a 400 that names no property.
    foreign_stage_error_is_bare,
    /// Moving `lifecyclestage` backward gives 400 instead of being ignored.
    backward_lifecycle_refused,
    /// Writing an unchanged value moves the modified time.
    unchanged_write_moves_modified,
    /// HubSpot modifies a record again 7 to 17 seconds after a write.
    writes_echo,
    /// A date that is not at midnight gives `INVALID_LONG` instead of `INVALID_DATE`.
    bad_date_is_invalid_long,
    /// A custom event with a used `uuid` gives 409 instead of being dropped silently.
    repeated_event_refused,
    /// A timeline event with a used `id` is dropped silently instead of giving 409.
    repeated_timeline_event_ignored,
    /// Membership writes and timeline batches take at most 100 inputs.
    small_destination_batches,
    /// Email events and subscription changes come oldest first.
    email_events_oldest_first,
    /// Each refresh replaces the refresh token.
    refresh_token_rotates,
    /// A bad refresh token gives 401 instead of 400.
    bad_refresh_token_is_401,
    /// The consent page reads `optional_scopes` instead of `optional_scope`.
    optional_scopes_plural,
}

impl Switches {
    /// Every switch on.
    pub fn all() -> Self {
        Self::from_names(|_| true)
    }

    /// Each switch by the toss of a coin. An odd seed gives the opposite of the even one before it, so any two such
    /// seeds try every switch both ways.
    pub fn from_seed(seed: u64) -> Self {
        Self::from_names(|name| (mix(seed / 2, hash(name)) ^ seed) & 1 == 1)
    }
}
