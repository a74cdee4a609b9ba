//! `cargo xtask fuzz`: runs the targets in `fuzz/` under cargo-fuzz, one after another.

use std::ffi::OsString;
use std::process::Command;
use std::time::Instant;

use lagvisor_images::{Result, repository, run, status};

use crate::cargo::{cargo, target_dir};
use crate::tools::{self, Manager};

const CARGO_FUZZ: &str = "cargo-fuzz@0.13.2";
/// Each target, and the folders whose files it starts from.
const TARGETS: [(&str, &[&str]); 6] = [
    ("queues", &[]),
    ("hypercalls", &[]),
    ("records", &[]),
    ("scenario", &["scenarios", "tests/fixtures/v1"]),
    ("import", &["tests/fixtures/import"]),
    ("trace", &["tests/fixtures"]),
];

/// Runs the targets that `arguments` name, or all of them, for `--minutes` each.
pub fn fuzz(arguments: &[OsString]) -> Result {
    let names = TARGETS.map(|(name, _)| name);
    let usage = format!("cargo xtask fuzz [{}]... [--minutes N]", names.join("|"));
    let (mut chosen, mut minutes) = (Vec::new(), 10);
    let mut words = arguments.iter().map(|word| word.to_str().unwrap_or_default());
    while let Some(word) = words.next() {
        match word {
            "--help" | "-h" => {
                println!("{usage}");
                return Ok(());
            }
            "--minutes" => {
                let number = words.next().and_then(|number| number.parse::<u16>().ok());
                minutes =
                    number.filter(|&number| number > 0).ok_or("--minutes needs a number from 1")?.into();
            }
            _ if names.contains(&word) => chosen.push(word),
            _ => return Err(format!("there is no target `{word}`: {usage}").into()),
        }
    }
    install()?;
    for (name, seeds) in TARGETS.into_iter().filter(|(name, _)| chosen.is_empty() || chosen.contains(name)) {
        run(&mut cargo_fuzz("build", name)?)?;
        // libFuzzer adds to the first folder alone.
        let (corpus, start) = (repository().join("fuzz/corpus").join(name), Instant::now());
        std::fs::create_dir_all(&corpus)?;
        let options =
            format!("-- -max_total_time={} -max_len=8192 -timeout=30 -print_final_stats=1", 60u32 * minutes);
        run(cargo_fuzz("run", name)?.arg(corpus).args(seeds).args(options.split(' ')))?;
        status("Fuzzed", &format!("{name} for {} s, with no finding", start.elapsed().as_secs()));
    }
    Ok(())
}

fn install() -> Result {
    tools::require("c++", |manager| match manager {
        Manager::Apt => "g++",
        Manager::Dnf => "gcc-c++",
        Manager::Homebrew => "gcc",
    })?;
    run(cargo("install --quiet --locked --debug")
        .arg(CARGO_FUZZ)
        .arg("--root")
        .arg(target_dir()?.join("tools")))
}

fn cargo_fuzz(command: &str, target: &str) -> Result<Command> {
    let mut fuzz = Command::new(target_dir()?.join("tools/bin/cargo-fuzz"));
    fuzz.args([command, "--codegen-units=16", "--target-dir"]).arg(target_dir()?.join("fuzz")).arg(target);
    // Sanitizers are not stable, but the stable toolchain has them.
    fuzz.env("RUSTC_BOOTSTRAP", "1").current_dir(repository());
    Ok(fuzz)
}
