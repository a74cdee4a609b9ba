//! Checks the script and style of `--html`, and tests them in Chromium and Firefox.

use std::fs;
use std::path::Path;

use lagvisor_images::{Arch, Result};
use xshell::{PushDir, PushEnv, Shell, cmd};

use crate::{lagvisor, tools};

const FOLDER: &str = "lab/web";

/// prettier, eslint and tsc, and then the tests.
pub fn test(sh: &Shell) -> Result {
    let _inside = enter(sh, &lagvisor::build_for_tests(sh)?)?;
    require_firefox(sh)?;
    tools::qemu(sh, &Arch::ALL)?;
    cmd!(sh, "npm run --silent lint").run()?;
    cmd!(sh, "npm run --silent test").run()?;
    Ok(())
}

/// Gets Chromium, and then does as [`enter_without_browser`].
pub fn enter<'a>(sh: &'a Shell, lagvisor: &Path) -> Result<(PushDir<'a>, PushEnv<'a>)> {
    require_chromium(sh)?;
    enter_without_browser(sh, lagvisor)
}

pub fn require_firefox(sh: &Shell) -> Result {
    if tools::find(sh, "firefox").is_none() && sh.var_os("FIREFOX").is_none() {
        if cfg!(target_os = "macos") {
            return Err("install Firefox, and set FIREFOX to the path of its program".into());
        }
        tools::require(sh, "firefox")?;
    }
    Ok(())
}

pub fn require_chromium(sh: &Shell) -> Result {
    let has_browser =
        ["chromium-browser", "google-chrome"].iter().any(|name| tools::find(sh, name).is_some());
    if !has_browser && sh.var_os("CHROMIUM").is_none() {
        if cfg!(target_os = "macos") {
            return Err("install Google Chrome, and set CHROMIUM to the path of its program".into());
        }
        tools::require(sh, "chromium")?;
    }
    Ok(())
}

/// Gets Node.js and the packages. While the result is kept, `sh` is in their folder, and tests run `lagvisor`.
pub fn enter_without_browser<'a>(sh: &'a Shell, lagvisor: &Path) -> Result<(PushDir<'a>, PushEnv<'a>)> {
    install_packages(sh, FOLDER)?;
    Ok((sh.push_dir(FOLDER), sh.push_env("LAGVISOR", lagvisor)))
}

/// Gets Node.js, and the packages of the lock file in `folder`.
pub fn install_packages(sh: &Shell, folder: &str) -> Result {
    tools::require(sh, "node")?;
    tools::require(sh, "npm")?;
    let _inside = sh.push_dir(folder);
    let changed = |file| fs::metadata(sh.current_dir().join(file)).and_then(|file| file.modified()).ok();
    if changed("node_modules/.package-lock.json") < changed("package-lock.json") {
        cmd!(sh, "npm ci --no-audit --no-fund --ignore-scripts").run()?;
    }
    Ok(())
}
