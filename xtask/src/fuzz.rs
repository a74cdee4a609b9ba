//! `cargo xtask fuzz`: runs the targets in `fuzz/` under cargo-fuzz, one after another.

use std::time::Instant;

use clap::{Args, value_parser};
use lagvisor_images::{Result, status};
use xshell::{Shell, cmd};

use crate::shell::target_dir;
use crate::tools;

const CARGO_FUZZ: &str = "cargo-fuzz@0.13.2";
/// Each target, and the folders whose files it starts from.
const TARGETS: [(&str, &[&str]); 7] = [
    ("queues", &[]),
    ("vhost-user", &[]),
    ("hypercalls", &[]),
    ("records", &[]),
    ("scenario", &["scenarios", "tests/fixtures/v1"]),
    ("import", &["tests/fixtures/import"]),
    ("trace", &["tests/fixtures"]),
];

#[derive(Args)]
pub struct Fuzz {
    /// Only these targets
    #[arg(value_name = "TARGET", value_parser = TARGETS.map(|(name, _)| name))]
    targets: Vec<String>,
    /// How long each target runs
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = value_parser!(u16).range(1..))]
    minutes: u16,
}

impl Fuzz {
    pub fn run(self, sh: &Shell) -> Result {
        let target = target_dir()?;
        tools::require(sh, "c++")?;
        cmd!(sh, "cargo install --quiet --locked --debug {CARGO_FUZZ} --root {target}/tools").run()?;
        // Sanitizers are not stable, but the stable toolchain has them.
        let _unstable = sh.push_env("RUSTC_BOOTSTRAP", "1");
        let fuzz = |action: &str| {
            cmd!(sh, "{target}/tools/bin/cargo-fuzz {action} --codegen-units=16 --target-dir {target}/fuzz")
        };
        let time = format!("-max_total_time={}", 60 * u32::from(self.minutes));
        let options = ["--", &time, "-max_len=8192", "-timeout=30", "-print_final_stats=1"];
        for (name, seeds) in TARGETS {
            if self.targets.is_empty() || self.targets.iter().any(|chosen| chosen == name) {
                fuzz("build").arg(name).run()?;
                // libFuzzer adds to the first folder alone.
                let (corpus, start) = (sh.create_dir(format!("fuzz/corpus/{name}"))?, Instant::now());
                fuzz("run").arg(name).arg(corpus).args(seeds).args(options).run()?;
                status("Fuzzed", &format!("{name} for {} s, with no finding", start.elapsed().as_secs()));
            }
        }
        Ok(())
    }
}
