//! Runs the binary, and finds things in what it printed.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

/// How a command ended.
#[derive(Debug)]
pub struct Output {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Its standard output. It must have succeeded.
    #[track_caller]
    pub fn text(self) -> String {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self.stdout
    }

    /// Its standard output as JSON. It must have succeeded.
    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.text()).expect("standard output is JSON and nothing else")
    }

    /// Its standard error. It must have refused its input.
    #[track_caller]
    pub fn refusal(self) -> String {
        assert_eq!((self.status, self.stdout.as_str()), (Some(2), ""), "{}", self.stderr);
        self.stderr
    }
}

/// The binary with the arguments of `line`, which are split at white space.
pub fn command(line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lagvisor"));
    command.args(line.split_whitespace()).stdin(Stdio::null());
    command
}

/// Runs `command` to its end.
pub fn output(command: &mut Command) -> Output {
    let output = command.output().expect("the binary starts");
    let text = |bytes| String::from_utf8(bytes).expect("the output is UTF-8");
    Output { status: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

/// Runs `lagvisor LINE`.
pub fn lagvisor(line: &str) -> Output {
    output(&mut command(line))
}

/// A folder that lasts as long as one test.
pub struct Scratch(TempDir);

impl Scratch {
    /// A new folder that holds one file.
    pub fn with(name: &str, content: impl AsRef<[u8]>) -> Self {
        let scratch = Self(TempDir::new().expect("a temporary folder can be made"));
        std::fs::write(scratch.path(name), content).expect("it can be written");
        scratch
    }

    /// Where its file `name` is.
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The text of its file `name`.
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).expect("the file was written")
    }

    /// Runs `lagvisor LINE` inside it.
    pub fn lagvisor(&self, line: &str) -> Output {
        output(command(line).current_dir(self.0.path()))
    }

    /// Likewise, after `ulimit LIMIT`.
    pub fn limited(&self, limit: &str, line: &str) -> Output {
        let script = format!("ulimit {limit}; exec \"$0\" \"$@\"");
        let mut shell = Command::new("sh");
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_lagvisor")]).args(line.split_whitespace());
        output(shell.stdin(Stdio::null()).current_dir(self.0.path()))
    }

    /// Runs a shell's `script` inside it, in which `lagvisor` is the binary.
    pub fn shell(&self, script: &str) -> Output {
        let mut shell = Command::new("sh");
        let script = format!("lagvisor() {{ \"$0\" \"$@\"; }}; {script}");
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_lagvisor")]);
        output(shell.stdin(Stdio::null()).current_dir(self.0.path()))
    }
}

/// Runs `lagvisor run s.toml OPTIONS`, where `s.toml` holds `scenario`.
pub fn run(scenario: &str, options: &str) -> Output {
    Scratch::with("s.toml", scenario).lagvisor(&format!("run s.toml {options}"))
}

/// The report of `scenario` in the simulator.
#[track_caller]
pub fn simulate(scenario: &str, options: &str) -> Value {
    run(scenario, &format!("--platform sim --json {options}")).json()
}

/// The entry called `name` in an array of a report, such as `report["tasks"]`.
#[track_caller]
pub fn named<'a>(entries: &'a Value, name: &str) -> &'a Value {
    let found = entries.as_array().and_then(|entries| entries.iter().find(|entry| entry["name"] == name));
    found.unwrap_or_else(|| panic!("nothing is called {name}"))
}

/// A number of a report.
#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

/// Where the test guest `name` is. Both test guests are built at the first call.
#[cfg(feature = "images")]
pub fn test_image(arch: lagvisor_images::Arch, name: &str) -> PathBuf {
    static BUILT: std::sync::Once = std::sync::Once::new();
    let images =
        lagvisor_images::Images::prepare(PathBuf::from(env!("CARGO_TARGET_TMPDIR")).parent().unwrap());
    let images = images.unwrap();
    BUILT.call_once(|| images.build(&["rogue", "probe"]).unwrap());
    images.path(arch, name)
}

/// Has `command` and its children find Linux behaving as the `host` of `tests/mock-host`.
#[cfg(all(feature = "images", target_os = "linux", target_arch = "x86_64"))]
pub fn on_mock_host<'a>(command: &'a mut Command, host: &str) -> &'a mut Command {
    let library = std::env::current_exe().unwrap().with_file_name("liblagvisor_mock_host.so");
    assert!(library.exists(), "cargo has not built {}", library.display());
    // LD_PRELOAD cannot hold a path with a space in it.
    let command = command.env("LD_LIBRARY_PATH", library.parent().unwrap());
    command.env("LD_PRELOAD", library.file_name().unwrap()).env("MOCK_HOST", host)
}

/// Says that a test cannot judge something here, past the harness, which hides what a passing test prints.
#[cfg(feature = "images")]
pub fn skip(why: &str) {
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    let _ =
        std::io::Write::write_all(&mut std::io::stderr(), format!("skipped in {test}: {why}\n").as_bytes());
}
