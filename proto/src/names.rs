//! Matching the names that people type.

use wildmatch::WildMatch;

/// The known name closest to a mistyped one, if any is close.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let distances = known.into_iter().map(|name| (strsim::damerau_levenshtein(&typed, &name.to_lowercase()), name));
    distances.min().filter(|(distance, _)| *distance <= typed.len().div_ceil(3).max(1)).map(|(_, name)| name)
}

/// `; did you mean "amount"?`, or nothing: the end of a message.
pub fn did_you_mean<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    nearest(typed, known).map(|name| format!("; did you mean \"{name}\"?")).unwrap_or_default()
}

pub fn is_wildcard(pattern: &str) -> bool {
    pattern.contains(['*', '?'])
}

/// Whether a name matches any pattern, ignoring case. `*` is any text and `?` one character.
pub fn matches_any<S: AsRef<str>>(patterns: &[S], name: &str) -> bool {
    patterns.iter().any(|pattern| WildMatch::new_case_insensitive(pattern.as_ref()).matches(name))
}

/// Eight hex digits that keep two names apart after both were shortened or cleaned. Stable across releases.
pub fn suffix(name: &str) -> String {
    format!("{:08x}", xxhash_rust::xxh3::xxh3_64(name.as_bytes()) as u32)
}

/// The name if it fits and is free, and otherwise its beginning with a hash of the whole.
pub fn fitted(name: &str, max_bytes: usize, is_taken: impl Fn(&str) -> bool) -> String {
    if !name.is_empty() && name.len() <= max_bytes && !name.contains(char::is_control) && !is_taken(name) {
        return name.to_owned();
    }
    let clean = name.replace(char::is_control, "_");
    let mut hash = suffix(name);
    loop {
        let candidate = format!("{}_{hash}", &clean[..clean.floor_char_boundary(max_bytes - hash.len() - 1)]);
        if !is_taken(&candidate) {
            return candidate;
        }
        hash = suffix(&candidate);
    }
}
