//! What the user sees: standard output, messages and progress.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use lagvisor_base::error::{Error, Result};
use lagvisor_base::text::printable;
use serde::Serialize;

use crate::system::system;

/// Writes to standard output. If the reader has gone, as `head` does, that is no error.
pub fn write(produce: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(system().standard_output());
    match produce(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::failed(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Prints `text` as it is.
pub fn print(text: impl Display) -> Result<()> {
    write(|out| write!(out, "{text}"))
}

/// Prints `value` as JSON.
pub fn print_json(value: &impl Serialize) -> Result<()> {
    write(|out| {
        serde_json::to_writer_pretty(&mut *out, value).map_err(io::Error::from).and_then(|()| writeln!(out))
    })
}

/// Says `message` on standard error, after a `label` such as `note`, `warning` or `error`.
pub fn say(label: &str, message: impl Display) {
    system().say(label, &printable(&message.to_string()));
}

/// Prints each of `warnings` on standard error.
pub fn warn(warnings: impl IntoIterator<Item = impl Display>) {
    warnings.into_iter().for_each(|warning| say("warning", warning));
}

/// Shows that `fraction` of the work is done, with a `caption`. Any other output clears it.
pub fn progress(fraction: f64, caption: impl Fn() -> String) {
    system().progress(fraction, &caption);
}
