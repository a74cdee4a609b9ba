//! `lagvisor completions` and `lagvisor man`: the command line's own description, for shells and for `man`.

use std::path::PathBuf;

use clap::{Args, CommandFactory};
use clap_complete::Shell;
use lagvisor_base::error::{Error, Result};
use lagvisor_cli::files::{Kind, OutputFile};
use lagvisor_cli::output;

use crate::Command;

#[derive(Args)]
pub struct Completions {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Result<()> {
        // The generator panics if a write fails, as one to a closed pipe does.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Command::command(), "lagvisor", &mut script);
        output::write(|out| out.write_all(&script))
    }
}

#[derive(Args)]
pub struct Man {
    /// Where lagvisor.1 and a page for each command go, such as ~/.local/share/man/man1
    folder: PathBuf,
}

impl Man {
    pub fn run(self) -> Result<()> {
        let mut top = Command::command().disable_help_subcommand(true);
        top.build();
        for command in top.get_subcommands().chain([&top]) {
            let (page, mut text) = (clap_mangen::Man::new(command.clone()), Vec::new());
            page.render(&mut text).map_err(Error::output)?;
            OutputFile::save(&self.folder, &page.get_filename(), Kind::ManualPage, &text)?;
        }
        Ok(())
    }
}
