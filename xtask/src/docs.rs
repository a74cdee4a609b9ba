//! `cargo xtask docs`: writes into the docs what their commands print now.

use clap::Args;
use lagvisor_images::{Arch, Result};
use xshell::{Shell, cmd};

use crate::{lagvisor, tools};

#[derive(Args)]
pub struct Docs {
    /// Build no images, and skip the commands that need them
    #[arg(long)]
    sim: bool,
    /// Only the pages whose path contains one of these
    #[arg(value_name = "PAGE")]
    pages: Vec<String>,
}

impl Docs {
    /// Has the test of the docs rewrite the pages that it would find stale.
    pub fn run(self, sh: &Shell) -> Result {
        let mut test = cmd!(sh, "cargo test --quiet --package lagvisor --test end-to-end");
        if self.sim {
            test = test.arg("--no-default-features");
        } else {
            tools::qemu(sh, &Arch::ALL)?;
            lagvisor::first_images(sh)?;
        }
        let test = test.args(["--", "--nocapture", "docs::every_page"]);
        Ok(test.env("LAGVISOR_REWRITE_DOCS", self.pages.join(" ")).run()?)
    }
}
