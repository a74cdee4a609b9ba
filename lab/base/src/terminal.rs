//! How text is shown to this user. The command sets that once; until then, text is plain.

use std::sync::OnceLock;

/// What is known of the user's terminal.
pub struct Terminal {
    /// Whether it shows bold text.
    pub styled: bool,
    /// What the user types in place of `lagvisor`, if a wrapper such as `cargo xtask` started it.
    pub wrapper: Option<String>,
    /// Shows a warning at once.
    pub warn: fn(&str),
}

static TERMINAL: OnceLock<Terminal> = OnceLock::new();

impl Terminal {
    /// Makes this the terminal, unless one has been set.
    pub fn set(self) {
        _ = TERMINAL.set(self);
    }
}

/// `text` in bold, if the terminal shows that.
pub fn bold(text: &str) -> String {
    if TERMINAL.get().is_some_and(|it| it.styled) { format!("\x1b[1m{text}\x1b[0m") } else { text.to_owned() }
}

/// A `lagvisor` command line as this user must type it.
pub fn as_typed(line: &str) -> String {
    match (line.strip_prefix("lagvisor "), TERMINAL.get().and_then(|it| it.wrapper.as_ref())) {
        (Some(rest), Some(wrapper)) => format!("{wrapper} {rest}"),
        _ => line.to_owned(),
    }
}

/// Warns of something that no report will hold.
pub fn warn(message: &str) {
    if let Some(terminal) = TERMINAL.get() {
        (terminal.warn)(message);
    }
}
