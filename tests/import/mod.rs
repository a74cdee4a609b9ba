//! `lagvisor import`, and `lagvisor run` on another tool's file.

mod caveats;
mod libvirt;
mod machines;
mod rt_app;
mod saved;
mod uperf;

use serde_json::Value;

use crate::support::{Output, Scratch, command, output};

/// The text of a file in `fixtures/import`.
fn fixture(name: &str) -> String {
    std::fs::read_to_string(format!("{}/../tests/fixtures/import/{name}", env!("CARGO_MANIFEST_DIR")))
        .unwrap()
}

/// Runs `lagvisor LINE` beside `files`, which are called `0`, `1` and so on.
fn with(files: &[&[u8]], line: &str) -> Output {
    let scratch = Scratch::with("0", files[0]);
    files
        .iter()
        .enumerate()
        .for_each(|(index, file)| std::fs::write(scratch.path(&index.to_string()), file).unwrap());
    output(command(line).current_dir(scratch.path("")).env_clear().envs([("threads", "2"), ("peer", "far")]))
}

fn import(files: &[&str]) -> Output {
    import_with(files, "")
}

fn import_with(files: &[&str], options: &str) -> Output {
    let names: Vec<_> = (0..files.len()).map(|index| index.to_string()).collect();
    with(
        &Vec::from_iter(files.iter().map(|file| file.as_bytes())),
        &format!("import {} {options}", names.join(" ")),
    )
}

/// What an import printed, as a tree, and its warnings.
#[track_caller]
fn parsed(output: Output) -> (Value, String) {
    let warnings = output.stderr.clone();
    (toml::from_str(&output.text()).expect("the scenario is TOML"), warnings)
}

/// The scenario of `files` with `--approximate`, and the refusal without.
#[track_caller]
fn approximate(files: &[&str]) -> (Value, String) {
    (parsed(import_with(files, "--approximate")).0, import(files).refusal())
}

/// The scenario of `files`, all of which must be modelled.
#[track_caller]
fn exact(files: &[&str]) -> Value {
    let (scenario, warnings) = parsed(import(files));
    assert_eq!(warnings, "");
    scenario
}

/// The report of one file in the simulator.
#[track_caller]
fn simulate(file: &str, options: &str) -> Value {
    with(&[file.as_bytes()], &format!("run 0 --platform sim --json {options}")).json()
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no `{part}` in:\n{text}"));
}
