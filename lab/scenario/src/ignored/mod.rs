//! Finds the settings that would have no effect, so that none is ignored in silence.
//!
//! One on the command line is refused. One in a file is only warned of, because a file serves for many runs:
//! a variant or another platform may use it. One that only the policy ignores is always a warning.

mod reasons;
mod scan;

use lagvisor_abi::Clock;
use lagvisor_base::error::{Error, Result};
use lagvisor_base::place::Place;

pub(super) use self::scan::find;
use crate::Target;
use crate::setup::Setup;

/// What keeps a setting from having an effect.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Cause {
    Scenario,
    Policy,
    RealClock,
    Linux,
    LinuxWithoutSlices,
    NotLinux,
}

impl Cause {
    fn holds_on(self, target: Target) -> bool {
        match self {
            Self::Scenario => true,
            Self::Policy | Self::NotLinux => target.linux().is_none(),
            Self::RealClock => target.clock() == Clock::Real,
            Self::Linux => target.linux().is_some(),
            Self::LinuxWithoutSlices => target.linux().is_some_and(|kernel| !kernel.has_task_slices()),
        }
    }
}

/// A cause, the words that follow "has no effect", and what to do.
type Reason = (Cause, String, String);

/// A setting that has no effect anywhere in one run.
#[derive(Clone, Debug)]
pub struct Ignored {
    cause: Cause,
    text: String,
    help: String,
    place: Place,
}

impl Ignored {
    fn new(key: &str, (cause, why, help): Reason, place: Place) -> Self {
        Self { cause, text: format!("`{key}` has no effect {why}"), help, place }
    }

    /// `--guest-policy`, in a scenario without guests.
    pub(super) fn guest_policy(place: Place) -> Self {
        Self::new("--guest-policy", (Cause::Scenario, "without a VM".into(), "use --policy".into()), place)
    }

    /// A parameter that stands nowhere.
    pub(super) fn unused_param(name: &str, place: Place) -> Self {
        let help = format!("write {{{name}}} in a step or a value");
        Self::new(&format!("params.{name}"), (Cause::Scenario, "as nothing uses it".into(), help), place)
    }

    /// A `key` that names a policy, which `option` replaces.
    pub(super) fn replaced_policy(key: &str, option: &str, place: Place) -> Self {
        Self::new(
            key,
            (Cause::Policy, format!("as {option} replaces it"), "give only one of them".into()),
            place,
        )
    }

    fn warning(&self) -> String {
        format!("{}: {}; {}", self.place.brief(), self.text, self.help)
    }

    pub(super) fn is_in_file(&self) -> bool {
        self.place.is_in_file()
    }
}

/// The ignored settings of all the runs of one command.
#[derive(Default)]
pub struct IgnoredSettings {
    runs: usize,
    /// Each one, and in how many runs it is ignored.
    found: Vec<(Ignored, usize)>,
}

impl IgnoredSettings {
    /// Those of a command that makes one run.
    pub fn of(setup: &Setup) -> Self {
        let mut settings = Self::default();
        settings.add(setup);
        settings
    }

    /// Adds a run.
    pub fn add(&mut self, setup: &Setup) {
        self.runs += 1;
        for ignored in &setup.ignored {
            match self.found.iter_mut().find(|(known, _)| known.text == ignored.text) {
                Some((_, runs)) => *runs += 1,
                None => self.found.push((ignored.clone(), 1)),
            }
        }
    }

    /// Leaves `setup` with the warnings, among `all`, that are about it on `target`.
    pub fn attach(all: &[String], setup: &mut Setup, target: Target) {
        let own = setup.ignored.iter().filter(|it| it.cause.holds_on(target)).map(Ignored::warning);
        setup.warnings = own.filter(|warning| all.contains(warning)).collect();
    }

    /// Refuses an option that none of the runs would use on any of `targets`. Otherwise returns the warnings.
    pub fn check(&self, targets: &[Target]) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        for (ignored, runs) in &self.found {
            let Ignored { cause, text, help, place } = ignored;
            let holding = targets.iter().filter(|&&target| cause.holds_on(target)).count();
            match cause {
                _ if holding == 0 => {}
                Cause::Policy | Cause::LinuxWithoutSlices => warnings.push(ignored.warning()),
                Cause::Scenario if *runs < self.runs => {}
                Cause::NotLinux if holding < targets.len() => {}
                _ if holding == targets.len() && !ignored.is_in_file() => {
                    return Err(Error::input(text).at(place).help(help));
                }
                _ => warnings.push(ignored.warning()),
            }
        }
        Ok(warnings)
    }
}
