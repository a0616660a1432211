//! Names of tables and columns, and keys, in a form that the target keeps apart.

use std::borrow::Cow;
use std::collections::HashSet;

use sha2::{Digest, Sha256};
use spoke_proto::Schema;
pub use spoke_proto::names::fitted;

use super::plan::Own;
use super::store::Dialect;

/// Indexes limit the size of a key.
const KEY_BYTES: usize = 512;

/// A column's name depends only on the columns before it. Schemas only append, so it never changes, and writers agree
/// on it without asking each other.
pub fn column_names(schema: &Schema, dialect: &Dialect) -> Vec<String> {
    let reserved = Own::ALL.iter().map(|own| own.name()).chain(dialect.reserved_columns.iter().copied());
    let mut taken: HashSet<String> = reserved.map(str::to_owned).collect();
    let name = |column: &spoke_proto::Column| {
        let name = fitted(&column.name, dialect.max_name_bytes, |name| taken.contains(&name.to_lowercase()));
        taken.insert(name.to_lowercase());
        (dialect.spell)(&name)
    };
    schema.columns.iter().map(name).collect()
}

/// A message's key as `_key` holds it.
pub fn stored_key(key: &str) -> Cow<'_, str> {
    match key {
        // An empty text would be null.
        "" => "\\N".into(),
        _ if key.len() > KEY_BYTES || key.contains('\0') || key.starts_with('\\') => {
            format!("\\x{}", hex::encode(Sha256::digest(key))).into()
        }
        _ => key.into(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use spoke_proto::{Column, ColumnType};

    use super::*;
    use crate::table::sqlite;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn column_names_fit_differ_and_stay(names in prop::collection::vec("(_fill|xmin|[aAé\\x00]{0,3}|a{60}[aAé]{0,4})", 1..40)) {
            let dialect = Dialect { max_name_bytes: 63, reserved_columns: &["xmin"], ..sqlite::DIALECT };
            let schema = |names: &[String]| Schema::object("deals", names.iter().map(|name| Column::new(name, ColumnType::Text)));
            let all = column_names(&schema(&names), &dialect);
            let distinct: HashSet<_> = all.iter().map(|name| name.to_lowercase()).collect();
            prop_assert_eq!(distinct.len(), all.len());
            prop_assert!(!distinct.contains("xmin") && !distinct.contains("_fill"));
            prop_assert!(all.iter().all(|name| (1..=63).contains(&name.len()) && !name.contains('\0')));
            prop_assert!(all.starts_with(&column_names(&schema(&names[..names.len() / 2]), &dialect)));
        }
    }

    #[test]
    fn keys_stay_apart() {
        let keys = ["", "\\N", "a\0", "a", &"k".repeat(9000), &"k".repeat(9001)];
        let stored: HashSet<_> = keys.iter().map(|key| stored_key(key)).collect();
        assert_eq!(stored.len(), keys.len());
        assert!(stored.iter().all(|key| (1..=KEY_BYTES).contains(&key.len()) && !key.contains('\0')));
    }
}
