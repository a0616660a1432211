//! How commands talk: lines, aligned tables, numbers, errors and exit statuses.

use std::fmt::Display;
use std::io::{ErrorKind as IoKind, IsTerminal, Write};
use std::process::ExitCode;

use comfy_table::{CellAlignment, Table, presets};
use spoke_proto::{Context, Error, ErrorKind, Result};

/// How a command that ran to its end came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    /// The command has said why.
    Failed = 1,
    BadSettings = 2,
    /// Rows were set aside or held.
    SetAside = 3,
}

impl From<&Error> for Exit {
    fn from(error: &Error) -> Self {
        if error.is(ErrorKind::Settings) { Self::BadSettings } else { Self::Failed }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        (exit as u8).into()
    }
}

/// Prints a line. False once nobody reads any more, as after `| head`.
pub fn print(line: impl Display) -> Result<bool> {
    match writeln!(std::io::stdout().lock(), "{line}") {
        Err(cause) if cause.kind() == IoKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).or_failed("could not write the output"),
    }
}

/// A remark for the person, kept out of what a pipe receives.
pub fn note(line: impl Display) {
    // With the error stream gone there is nobody left to tell.
    let _ = writeln!(std::io::stderr().lock(), "{line}");
}

/// Whether there is a person to ask.
pub fn is_interactive() -> bool {
    std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
}

pub fn answer<T>(asked: dialoguer::Result<T>) -> Result<T> {
    asked.or_failed("could not read the answer")
}

pub fn confirm(question: &str) -> Result<bool> {
    answer(dialoguer::Confirm::new().with_prompt(question).default(false).interact())
}

pub fn describe(error: &Error) -> String {
    let parts = [("error", Some(&error.message)), ("detail", error.detail.as_ref()), ("hint", error.hint.as_ref())];
    let lines = parts.into_iter().filter_map(|(label, text)| {
        let lines: Vec<_> = text?.lines().map(printable).collect();
        Some(format!("{label}: {}", lines.join(&format!("\n{}", " ".repeat(label.len() + 2)))))
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// Text from outside, on one line and unable to steer the terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().collect() } else { String::from(c) }).collect()
}

/// At most `width` characters, the last of which then says that there were more.
pub fn shortened(text: &str, width: usize) -> String {
    if text.chars().count() <= width { text.to_owned() } else { text.chars().take(width - 1).chain(['…']).collect() }
}

/// Columns without rules. Those that hold only numbers are set to the right.
pub fn table<R: IntoIterator<Item = String>>(header: &[&str], rows: impl IntoIterator<Item = R>) -> String {
    let rows: Vec<Vec<String>> =
        rows.into_iter().map(|row| row.into_iter().map(|cell| printable(&cell)).collect()).collect();
    let is_number = |cell: &String| cell.chars().all(|c| c.is_ascii_digit() || ",.-".contains(c));
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows.clone());
    if !header.is_empty() {
        table.set_header(header.iter().map(|name| printable(name)));
    }
    for (at, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if rows.iter().all(|row| row.get(at).is_none_or(is_number)) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

/// `1,234,567`.
pub fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// `1 row`, `2,000 rows`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// A length of time in its largest unit: `350ms`, `12s`, `5m`, `3h`, `2d`.
pub fn span(ms: i64) -> String {
    let units = [(86_400_000, 2, "d"), (3_600_000, 2, "h"), (60_000, 2, "m"), (1000, 1, "s")];
    let unit = units.into_iter().find(|(size, least, _)| ms >= size * least);
    unit.map_or_else(|| format!("{}ms", ms.max(0)), |(size, _, name)| format!("{}{name}", ms / size))
}

/// `a, b and c`.
pub fn listed(items: impl IntoIterator<Item = impl Display>, joiner: &str) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    match items.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} {joiner} {last}", others.join(", ")),
        _ => items.concat(),
    }
}

/// The word that a status or kind has in JSON.
pub fn word(value: impl serde::Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_aligns_numbers_right_and_disarms_escapes() {
        let rows = [["a\u{1b}[2J".to_owned(), count(1200)], ["b".to_owned(), count(7)]];
        assert_eq!(table(&["name", "rows"], rows), "name         rows\na\\u{1b}[2J  1,200\nb               7");
    }

    #[test]
    fn an_error_shows_its_cause_and_next_step() {
        let error = Error::settings("bad SQL").detail("select amont\n       ^").hint("Try amount.");
        assert_eq!(describe(&error), "error: bad SQL\ndetail: select amont\n               ^\nhint: Try amount.");
        assert_eq!(Exit::from(&error), Exit::BadSettings);
    }

    #[test]
    fn spans_use_the_largest_unit_that_loses_little() {
        assert_eq!([-5, 350, 90_000, 300_000, 259_200_000].map(span), ["0ms", "350ms", "90s", "5m", "3d"]);
    }
}
