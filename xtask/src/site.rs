//! `cargo xtask site`: the playground, as static files.

use std::path::PathBuf;

use clap::Args;
use lagvisor_images::{Result, status};
use xshell::{Cmd, Shell, cmd};

use crate::shell::target_dir;
use crate::{lagvisor, page};

const TARGET: &str = "wasm32-unknown-unknown";
const FOLDER: &str = "playground";

#[derive(Args)]
pub struct Site {
    /// Then serve them to this machine alone, until Ctrl-C
    #[arg(long)]
    serve: bool,
    /// The port to serve on, or 0 for any that is free
    #[arg(long, value_name = "N", default_value_t = 8000, requires = "serve")]
    port: u16,
    /// Do not optimise, and write to target/site-quick: for work on the playground itself
    #[arg(long)]
    quick: bool,
}

impl Site {
    pub fn run(self, sh: &Shell) -> Result {
        let site = build(sh, self.quick)?;
        if self.serve {
            cmd!(sh, "node {FOLDER}/tools/serve.js {site}").arg(self.port.to_string()).quiet().run()?;
        }
        Ok(())
    }
}

/// Builds the site, and says where it is.
pub fn build(sh: &Shell, is_quick: bool) -> Result<PathBuf> {
    let name = if is_quick { "site-quick" } else { "site" };
    let (folder, site) = (target_dir()?.join("wasm"), target_dir()?.join(name));
    page::install_packages(sh, FOLDER)?;
    let mut build = cmd!(sh, "cargo build --locked --package lagvisor-playground --profile {name}")
        .args(["--target", TARGET, "--target-dir"])
        .arg(&folder);
    if !sh.path_exists(cmd!(sh, "rustc --print target-libdir --target {TARGET}").read()?) {
        // rust-src, which the images need anyway, makes up for a target that is not installed.
        build = build.arg("-Zbuild-std=std,panic_abort").env("RUSTC_BOOTSTRAP", "1");
    }
    build.run()?;
    let program = folder.join(TARGET).join(name).join("lagvisor-playground.wasm");
    cmd!(sh, "node {FOLDER}/tools/build.js {program} {site}").run()?;
    status("Built", &site.display().to_string());
    Ok(site)
}

/// prettier, eslint and tsc, and the tests that an unoptimised build is fast enough for.
pub fn test(sh: &Shell) -> Result {
    let site = build(sh, true)?;
    cmd!(sh, "npm --prefix {FOLDER} run --silent lint").run()?;
    Ok(script(sh, "test", site, lagvisor::build_for_tests(sh)?)?.run()?)
}

/// Those tests and the long ones, on the site as it is published.
pub fn test_fully(sh: &Shell) -> Result {
    page::require_firefox(sh)?;
    Ok(script(sh, "test-full", build(sh, false)?, lagvisor::build_for_tests(sh)?)?.run()?)
}

/// One of the scripts in package.json, which compares the `site` with the program `lagvisor`.
pub fn script<'a>(sh: &'a Shell, name: &str, site: PathBuf, lagvisor: PathBuf) -> Result<Cmd<'a>> {
    page::require_chromium(sh)?;
    Ok(cmd!(sh, "npm --prefix {FOLDER} run --silent {name}").envs([("SITE", site), ("LAGVISOR", lagvisor)]))
}
