//! The reference page, `docs/settings.md`, written from the JSON Schema.

use super::schema::json_schema;
use super::shape::Shape;

/// As they come in a file. The schema has them by the alphabet.
const SECTIONS: [&str; 8] = ["hubspot", "kafka", "reader", "queries", "targets", "connections", "models", "syncs"];

const INTRODUCTION: &str = r#"# Settings

<!-- Written by `spoke schema --markdown` from the doc comments of the settings types. Edit those. -->

Spoke reads `./spoke.toml`, or the file given with `--config`. Only the token is required:

```toml
[hubspot]
token = "${HUBSPOT_TOKEN}"
```

- The file is UTF-8, of 8 MB at most. Relative paths start from its folder.
- `${NAME}` in a string is replaced by that environment variable after the file is parsed, so the variable's text needs
  no escaping. `$${` is a plain `${`. A number or a flag may come from one too: `daily_calls = "${CALLS}"`.
- A key marked *secret* has a second form that names a file: `password_file = "/run/secrets/db"`. White space around
  the secret is dropped. In a table of secrets, so has each entry: `"sasl.password_file"`.
- A command reads only the variables and files of the sections that it uses, so each stage needs only its own secrets.
- An unknown key is an error. Errors give the line's number and never its text, which may hold a secret.
- Taking something out of the file, or setting `enabled = false` on it, stops it and deletes nothing.
- A length of time has a unit: `"500ms"`, `"15m"`, `"24h"`, `"30d"`.
- `NAME` is up to 48 lower-case letters, digits and underscores, and begins with a letter. Queries and models become
  topics and tables, so their names may not be those of other streams, begin with `p_` or `sqlite_`, or be another stream's
  with `_all` or `_changes` added.

For completion in an editor, run `spoke schema > spoke.schema.json` and begin the file with
`#:schema ./spoke.schema.json`.
"#;

pub fn markdown() -> String {
    let top = Shape::of(&json_schema());
    let mut page =
        format!("{INTRODUCTION}\n## At the top of the file\n\n{}", table(&top, |key| !SECTIONS.contains(&key)));
    for section in SECTIONS {
        describe(&mut page, section, &top.keys[section], "##");
    }
    page
}

/// The table whose keys Spoke names, at or just under this key.
fn nested<'a>(path: &str, shape: &'a Shape) -> Option<(String, &'a Shape)> {
    let named = shape.entries.as_deref().map(|entry| (format!("{path}.NAME"), entry));
    let candidates = [(path.to_owned(), shape)].into_iter().chain(named);
    candidates.into_iter().find(|(_, shape)| !shape.keys.is_empty())
}

fn describe(page: &mut String, path: &str, shape: &Shape, level: &str) {
    let Some((path, inner)) = nested(path, shape) else { return };
    *page += &format!("\n{level} `[{path}]`\n\n{}\n\n{}", shape.description, table(inner, |_| true));
    for (key, shape) in &inner.keys {
        describe(page, &format!("{path}.{key}"), shape, "###");
    }
}

fn table(shape: &Shape, shown: impl Fn(&str) -> bool) -> String {
    let mut keys: Vec<_> = shape.keys.iter().filter(|(key, shape)| shown(key) && !shape.file_form).collect();
    keys.sort_by_key(|(key, _)| !shape.required.contains(key) && !["token", "url"].contains(&key.as_str()));
    let mut text = String::from("| Key | Takes | Meaning |\n|---|---|---|\n");
    for (key, value) in keys {
        let secret = value.secret || value.entries.as_ref().is_some_and(|entry| entry.secret);
        let marks = [(secret, ", *secret*"), (shape.required.contains(key), ", **required**")];
        let marks: String = marks.into_iter().filter(|(applies, _)| *applies).map(|(_, mark)| mark).collect();
        let default = value.default.as_ref().filter(|default| !default.is_null() && !value.is_table());
        let default =
            default.filter(|default| *default != "" && default.as_array().is_none_or(|items| !items.is_empty()));
        let default = default
            .filter(|_| !value.description.contains("default"))
            .map(|default| format!(" The default is `{default}`."));
        let words = value.meanings.iter().map(|(word, meaning)| format!(" `{word}`: {meaning}"));
        let meaning = format!("{}{}{}", value.description, words.collect::<String>(), default.unwrap_or_default());
        text += &format!(
            "| `{key}` | {}{marks} | {} |\n",
            value.expected(),
            meaning.replace('\n', " ").replace('|', "\\|")
        );
    }
    text
}
