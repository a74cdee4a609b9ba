//! The commands of `lab/cli` as a WebAssembly program. The page starts a new instance for each command line, as a
//! shell starts a process, so nothing is left from one to the next.

mod browser;
#[allow(unsafe_code)]
mod page;

use std::panic;
use std::process::ExitCode;

use clap::Parser;
use lagvisor_base::terminal::Terminal;
use lagvisor_cli::system::{self, System};
use lagvisor_cli::{commands, output};

use self::browser::Browser;

/// lagvisor in a browser, where every run is simulated.
#[derive(Parser)]
#[command(name = "lagvisor", version, args_override_self = true)]
enum Command {
    #[command(flatten)]
    Portable(commands::Command),
}

fn main() -> ExitCode {
    // Other targets only check this crate. They have no page to link with.
    if cfg!(target_family = "wasm") { run().into() } else { ExitCode::FAILURE }
}

fn run() -> u8 {
    system::start(&Browser);
    Terminal { styled: false, wrapper: None, warn: |message| output::say("warning", message) }.set();
    panic::set_hook(Box::new(|panic| output::say("error", panic)));
    match Command::try_parse_from(["lagvisor".into()].into_iter().chain(Browser.arguments())) {
        Ok(Command::Portable(command)) => match command.run() {
            Ok(()) => 0,
            Err(error) => {
                output::say("error", &error);
                error.status()
            }
        },
        Err(usage) if usage.use_stderr() => {
            output::say("error", usage.to_string().trim_start_matches("error: ").trim_end());
            2
        }
        Err(help) => output::print(help).map_or(1, |()| 0),
    }
}
