//! Runs one page's commands in a folder of its own, as a reader would at the top of the repository.

use std::collections::HashMap;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;
use std::{env, fs, thread};

use tempfile::TempDir;

use super::{files, repository};

/// Stands in for cargo, which must not build under a running test. xtask's own commands do nothing here:
/// one of them is this test.
const PRELUDE: &str = r#"exec 2>&1
cargo() {
    case "$1 $2" in
        "xtask "|"xtask test"|"xtask docs"|"xtask bench"|"xtask soak"|"xtask fuzz"|"xtask dist"|"xtask site"|"xtask linux-guests") ;;
        "xtask "*|"sim "*) shift; lagvisor "$@" ;;
        *) echo "mark this block: <!-- not run: REASON -->"; return 1 ;;
    esac
}
"#;

/// A command that takes longer is killed.
const TIME_LIMIT: Duration = Duration::from_secs(600);

/// How a command ended, and its standard output and error together.
#[derive(Clone)]
pub struct Ran {
    pub status: Option<i32>,
    pub text: String,
}

/// What came of each command that neither read nor left a file, so that any other page can use it.
#[derive(Default)]
pub struct Cache(Mutex<HashMap<String, Arc<OnceLock<Option<Ran>>>>>);

pub struct Shell<'a> {
    folder: TempDir,
    cache: &'a Cache,
}

impl<'a> Shell<'a> {
    pub fn new(cache: &'a Cache) -> Self {
        Self { folder: TempDir::new().expect("a temporary folder can be made"), cache }
    }

    /// Makes a file for later commands.
    pub fn save(&self, name: &str, text: &str) -> Result<(), String> {
        fs::write(self.folder.path().join(name), text).map_err(|error| format!("{name}: {error}"))
    }

    /// Runs `command`. `None` if this build lacks the platform for it.
    pub fn run(&self, command: &str) -> Option<Ran> {
        self.fetch_files(command);
        let before = files(self.folder.path());
        let names = fs::read_dir(self.folder.path()).into_iter().flatten().flatten();
        let reads = names.into_iter().any(|it| command.contains(&*it.file_name().to_string_lossy()));
        let mut own = None;
        if !reads && !command.contains('*') {
            let slot = Arc::clone(self.cache.0.lock().unwrap().entry(command.into()).or_default());
            let shared = slot.get_or_init(|| {
                own = Some(self.bash(command));
                own.clone().filter(|_| files(self.folder.path()) == before)
            });
            own = own.or(shared.clone());
        }
        let ran = own.unwrap_or_else(|| self.bash(command));
        if !cfg!(feature = "images") && ran.text.contains("this build ") {
            println!("skipped in a build without images: {command}");
            return None;
        }
        Some(ran)
    }

    /// Has `lagvisor` read the options of a command that is not to be run. `None` for another program's.
    pub fn parse(&self, command: &str) -> Option<Ran> {
        let words = command.split(['|', '>', '<', ';', '&', '#', '$', '`']).next()?;
        let is_ours =
            ["lagvisor ", "cargo xtask ", "cargo sim "].iter().any(|start| words.starts_with(start));
        is_ours.then(|| self.bash(&format!("{words} --help")))
    }

    /// Copies in the repository's files that `command` names, so that it cannot change the real ones.
    fn fetch_files(&self, command: &str) {
        let paths = command.split([' ', '\'', '"', '=', '<', ',']).filter(|word| word.contains('/'));
        for word in paths.filter(|word| word.starts_with(char::is_alphabetic) && !word.starts_with("target/"))
        {
            let path =
                word.split_once('*').map_or(word, |(stem, _)| stem.rsplit_once('/').map_or(stem, |it| it.0));
            for file in files(&repository().join(path)) {
                let copy =
                    self.folder.path().join(file.strip_prefix(repository()).expect("it was found there"));
                if !copy.exists() {
                    let folder = copy.parent().expect("a file is in a folder");
                    fs::create_dir_all(folder)
                        .and_then(|()| fs::copy(&file, &copy))
                        .expect("it can be copied");
                }
            }
        }
    }

    fn bash(&self, command: &str) -> Ran {
        let binaries = Path::new(env!("CARGO_BIN_EXE_lagvisor")).parent().expect("it is in a folder");
        let child = Command::new("bash")
            .args(["-o", "pipefail", "-c", &format!("{PRELUDE}{command}")])
            .env("PATH", format!("{}:{}", binaries.display(), env::var("PATH").unwrap_or_default()))
            .env("LC_ALL", "C")
            .env_remove("LAGVISOR_COMMAND")
            .current_dir(self.folder.path())
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .process_group(0)
            .spawn()
            .expect("bash starts");
        let (group, (_running, ended)) = (child.id(), mpsc::channel::<()>());
        thread::spawn(move || {
            if ended.recv_timeout(TIME_LIMIT) == Err(RecvTimeoutError::Timeout) {
                let _ = Command::new("bash").args(["-c", &format!("kill -KILL -- -{group}")]).status();
            }
        });
        let output = child.wait_with_output().expect("its output can be read");
        Ran { status: output.status.code(), text: String::from_utf8_lossy(&output.stdout).into_owned() }
    }
}
