//! Checks the script and style of `--html`, and tests them in Chromium.

use std::fs;
use std::path::Path;
use std::process::Command;

use lagvisor_images::{Result, repository, run};

use crate::cargo::{cargo, target_dir};
use crate::tools::{self, Manager};

/// prettier, eslint and tsc, and then the tests.
pub fn test() -> Result {
    let debug = target_dir()?.join("debug/lagvisor");
    // As the tests built it, so that nothing is built twice.
    run(&mut cargo("test --workspace --no-run --quiet"))?;
    run(tool("npm", &debug)?.args(["run", "--silent", "lint"]))?;
    run(tool("npm", &debug)?.args(["run", "--silent", "test"]))
}

/// `program` in the page's folder, with all that it needs to try the pages that `lagvisor` writes.
pub fn tool(program: &str, lagvisor: &Path) -> Result<Command> {
    tools::require("node", |manager| if manager == Manager::Homebrew { "node" } else { "nodejs" })?;
    tools::require("npm", |manager| if manager == Manager::Homebrew { "node" } else { "npm" })?;
    if std::env::var_os("CHROMIUM").is_none()
        && !["chromium-browser", "google-chrome"].into_iter().any(tools::exists)
    {
        tools::require("chromium", |_| "chromium")?;
    }
    let folder = repository().join("lab/web");
    let changed = |file| fs::metadata(folder.join(file)).and_then(|file| file.modified()).ok();
    if changed("node_modules/.package-lock.json") < changed("package-lock.json") {
        run(Command::new("npm")
            .args(["ci", "--no-audit", "--no-fund", "--ignore-scripts"])
            .current_dir(&folder))?;
    }
    let mut command = Command::new(program);
    command.current_dir(folder).env("LAGVISOR", lagvisor);
    Ok(command)
}
