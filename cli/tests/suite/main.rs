//! What the binary does with no settings. Its other tests are in the workspace's `tests/e2e`.

use std::process::{Command, Output};

fn spoke(args: &[&str]) -> Output {
    let empty = tempfile::tempdir().unwrap();
    Command::new(env!("CARGO_BIN_EXE_spoke")).args(args).current_dir(&empty).env_clear().output().unwrap()
}

#[test]
fn without_a_settings_file_it_points_to_init() {
    let output = spoke(&["run"]);
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("hint: Run `spoke init`"));
}

#[test]
fn a_dry_run_must_be_a_single_run() {
    let output = spoke(&["run", "--dry-run"]);
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("--once"));
}

#[test]
fn it_prints_its_schema_and_completions() {
    let schema: serde_json::Value = serde_json::from_slice(&spoke(&["schema"]).stdout).unwrap();
    let target = &schema["properties"]["targets"]["additionalProperties"];
    assert!(["url", "url_file", "password_file", "connection"].iter().all(|key| target["properties"][key].is_object()));
    assert!(String::from_utf8_lossy(&spoke(&["completions", "bash"]).stdout).contains("--dry-run"));
}

#[test]
fn the_manual_has_every_command() {
    let help = String::from_utf8(spoke(&["--help"]).stdout).unwrap();
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands: Vec<_> =
        listed.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help").collect();
    assert!(commands.len() > 15, "{help}");
    for command in commands {
        assert!(include_str!("../../../docs/commands.md").contains(&format!("`spoke {command}")), "{command}");
    }
}
