//! `cargo xtask docs`: writes into the docs what their commands print now.

use std::ffi::OsString;

use lagvisor_images::{Arch, Result, run};

use crate::cargo::cargo;
use crate::{lagvisor, tools};

const USAGE: &str = "\
cargo xtask docs [--sim] [PAGE...]

Runs the commands of each page whose path contains a PAGE, or of all, and rewrites the output shown.
With --sim it builds no images, and skips the commands that need them.";

/// Has the test of the docs rewrite the pages that it would find stale.
pub fn rewrite(arguments: &[OsString]) -> Result {
    let words: Vec<_> = arguments.iter().map(|word| word.to_string_lossy()).collect();
    let (options, pages): (Vec<_>, Vec<_>) =
        words.iter().map(|word| &**word).partition(|word| word.starts_with('-'));
    let mut test = cargo("test --quiet --package lagvisor --test end-to-end");
    match options[..] {
        [] => tools::qemu(&Arch::ALL).and_then(|()| lagvisor::first_images())?,
        ["--sim"] => _ = test.arg("--no-default-features"),
        ["--help" | "-h"] => {
            println!("{USAGE}");
            return Ok(());
        }
        _ => return Err(format!("usage: {USAGE}").into()),
    }
    run(test.args(["--", "--nocapture", "docs::every_page"]).env("LAGVISOR_REWRITE_DOCS", pages.join(" ")))
}
