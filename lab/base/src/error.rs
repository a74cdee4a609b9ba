//! Errors: their exit status, and how they are shown.

use std::{fmt, io};

use crate::place::Place;

/// The result of anything that can fail in a way that the user must hear of.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a command stopped.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    status: u8,
    cause: String,
    place: Option<Place>,
    help: Option<String>,
    kind: Option<Kind>,
}

/// The failures that a command which makes many runs treats differently from the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// This machine refused something, so the failure says nothing of the scenario or the policy.
    System,
    /// A policy never returned.
    Hang,
    /// A policy sent a task to a CPU that it may not use.
    OutsideMask,
}

impl Error {
    /// Bad input or usage: exit status 2.
    pub fn input(cause: impl Into<String>) -> Self {
        Self(Box::new(Details {
            status: 2,
            cause: abridged(cause.into()),
            place: None,
            help: None,
            kind: None,
        }))
    }

    /// The run failed: exit status 1.
    pub fn failed(cause: impl Into<String>) -> Self {
        Self(Box::new(Details { status: 1, cause: cause.into(), place: None, help: None, kind: None }))
    }

    /// A write to an output failed: exit status 1. The output's own error names it.
    pub fn output(error: io::Error) -> Self {
        Self::failed(error.to_string())
    }

    /// Says where the cause is, unless a more exact place has been given.
    #[must_use]
    pub fn at(mut self, place: impl Into<Place>) -> Self {
        self.0.place.get_or_insert_with(|| place.into());
        self
    }

    /// Says what to do about it.
    #[must_use]
    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.0.help = Some(abridged(help.into()));
        self
    }

    /// Says which kind of failure it is.
    #[must_use]
    pub fn of_kind(mut self, kind: Kind) -> Self {
        self.0.kind = Some(kind);
        self
    }

    /// Suggests the word in `known` that is nearest to `word`, or else lists them.
    #[must_use]
    pub fn suggest(self, word: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        const MOST_LISTED: usize = 16;
        let known: Vec<String> = known.into_iter().map(|word| word.as_ref().to_owned()).collect();
        let word: String = word.to_lowercase().chars().take(64).collect();
        let distance = |other: &String| strsim::damerau_levenshtein(&word, &other.to_lowercase());
        let likely = |other: &&String| {
            distance(other) <= word.len().max(other.len()).div_ceil(3).min(other.len() / 2)
                || word.len() >= 3 && other.len() >= 3 && (other.contains(&word) || word.contains(*other))
        };
        match known.iter().filter(likely).min_by_key(|other| distance(other)) {
            Some(nearest) => self.help(format!("did you mean `{nearest}`?")),
            None if known.is_empty() => self,
            None if known.len() <= MOST_LISTED => self.help(format!("choose from: {}", known.join(", "))),
            None => self.help(format!("choose from: {}, ...", known[..MOST_LISTED].join(", "))),
        }
    }

    /// What went wrong, and what to do about it.
    pub fn cause_and_help(&self) -> (&str, Option<&str>) {
        (&self.0.cause, self.0.help.as_deref())
    }

    /// Where the cause is, if that is known.
    pub fn place(&self) -> Option<&Place> {
        self.0.place.as_ref()
    }

    /// Its kind, if it has been given one.
    pub fn kind(&self) -> Option<Kind> {
        self.0.kind
    }

    /// The process's exit status.
    pub fn status(&self) -> u8 {
        self.0.status
    }
}

/// `text` without its middle, if it quotes so much of the input that it would fill the screen.
fn abridged(text: String) -> String {
    const KEPT: usize = 400;
    if text.len() <= 3 * KEPT {
        return text;
    }
    let (head, tail) = (text.floor_char_boundary(KEPT), text.floor_char_boundary(text.len() - KEPT));
    format!("{} ... {}", &text[..head], &text[tail..])
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.cause)?;
        if let Some(place) = &self.0.place {
            write!(f, "\n{}", place.snippet())?;
        }
        if let Some(help) = &self.0.help {
            write!(f, "\n  help: {help}")?;
        }
        Ok(())
    }
}
