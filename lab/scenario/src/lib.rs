//! Scenarios: from TOML, through layers of overrides, to a checked plan.
//!
//! Nothing past this crate checks a scenario again, so whatever a kernel assumes of its plan is made
//! true here.

#![expect(missing_docs, reason = "only the lab uses this crate")]

pub mod assignment;
pub mod builtin;
mod classes;
mod fields;
mod figure;
mod groups;
mod ignored;
mod kernel;
pub mod limits;
pub mod linux;
mod livelock;
mod machine;
mod net;
mod overrides;
mod params;
mod ports;
pub mod resources;
pub mod sched;
mod scripts;
mod setup;
mod steps;
mod target;
mod tree;
pub mod values;
mod vms;

use lagvisor_base::error::{Error, Result};
use lagvisor_base::text;

use self::fields::Fields;
pub use self::figure::{Figure, Metric, matches as names_task};
use self::ignored::Ignored;
pub use self::ignored::IgnoredSettings;
pub use self::machine::{Machine, list as cpu_list};
pub use self::overrides::Override;
pub use self::scripts::Script;
pub use self::setup::{About, Post, Resolved, Setup};
pub use self::target::{Arch, Launcher, LinuxKernel, Sink, Target};
use self::tree::{Node, same_word};
use lagvisor_base::place::{File, Place};

/// The word for `--policy` that applies a scenario's `[baseline]`.
pub const BASELINE: &str = "baseline";

/// A scenario as it was written.
pub struct Scenario {
    /// What the user called it.
    pub name: String,
    pub text: String,
    root: Node,
    baseline: Option<Vec<Override>>,
    variants: Vec<(String, Vec<Override>)>,
    is_built_in: bool,
}

/// What the command line changes.
#[derive(Clone, Debug, Default)]
pub struct Changes {
    /// A policy for every kernel, or [`BASELINE`].
    pub policy: Option<String>,
    /// A policy for the guests.
    pub guest_policy: Option<String>,
    /// Variants, of which the later win.
    pub variants: Vec<String>,
    /// Single keys, which win over those.
    pub keys: Vec<Override>,
    /// Further figures, each as `METRIC` or `METRIC:TASKS`.
    pub metrics: Vec<String>,
}

impl Changes {
    /// Whether they leave a scenario as it was written.
    pub fn is_empty(&self) -> bool {
        self.policy.is_none()
            && self.guest_policy.is_none()
            && self.variants.is_empty()
            && self.keys.is_empty()
    }
}

impl Scenario {
    /// The built-in scenario called `name`.
    pub fn builtin(name: &str) -> Result<Self> {
        match builtin::text(name) {
            Some(text) => Ok(Self { is_built_in: true, ..Self::parse(name, text)? }),
            None => Err(Error::input(format!("there is no built-in scenario `{name}`"))),
        }
    }

    /// The scenario in `text`, which messages call `name`.
    pub fn parse(name: &str, text: &str) -> Result<Self> {
        let parse = |text: String| {
            Node::parse_file(File { name: name.to_owned(), text: text.clone() }).map(|root| (text, root))
        };
        let (text, mut root) = parse(text.to_owned()).or_else(|_| parse(text::without_prompts(text)))?;
        if let Some(version) = root.get("version").filter(|it| it.text().ok().as_deref() != Some("1")) {
            return Err(version.error("this lagvisor reads scenarios of version 1"));
        }
        Fields::new(&root, "a scenario", &setup::KEYS)?;
        let baseline = root.remove("baseline").as_ref().map(Override::from_table).transpose()?;
        let mut variants = Vec::new();
        if let Some(tables) = root.remove("variant") {
            for variant in tables.entries()? {
                variants.push((variant.key.clone(), Override::from_table(&variant.node)?));
            }
        }
        Ok(Self { name: name.to_owned(), text, root, baseline, variants, is_built_in: false })
    }

    /// The setup of an earlier run, from the resolved scenario `text` that its trace holds.
    pub fn restore(name: &str, text: &str) -> Result<Setup> {
        Setup::read(name, Self::parse(name, text)?.root, &[], true)
    }

    /// Its title and other descriptions.
    pub fn about(&self) -> Result<About> {
        About::read(&Fields::new(&self.root, "a scenario", &setup::KEYS)?)
    }

    /// Whether it has a `[baseline]`.
    pub fn has_baseline(&self) -> bool {
        self.baseline.is_some()
    }

    /// The names of its variants.
    pub fn variants(&self) -> Vec<&str> {
        self.variants.iter().map(|(name, _)| name.as_str()).collect()
    }

    /// Gives it a `[[port]]` for each of `sockets`, in their order, where it has none.
    pub fn add_ports(&mut self, sockets: &[String]) -> Result<()> {
        ports::declare(&mut self.root, &ports::names(sockets))
    }

    /// Applies `changes`, and checks the result.
    pub fn resolve(&self, changes: &Changes) -> Result<Setup> {
        let baseline = changes.policy.as_deref().is_some_and(|policy| same_word(policy, BASELINE));
        let mut overrides = Vec::new();
        if baseline {
            overrides = self.baseline.clone().ok_or_else(|| {
                Error::input(format!("`{}` has no [baseline]", self.name))
                    .help("name a policy instead, such as `cfs`")
            })?;
        }
        let variants: Vec<_> = self.variants.iter().map(|(name, keys)| (name.as_str(), keys)).collect();
        for name in &changes.variants {
            let variant = values::choice("variant", &variants)(name)
                .map_err(|it| it.at(format!("--variant {name}")))?;
            overrides.extend_from_slice(variant);
        }
        let mut root = self.root.clone();
        overrides.iter().chain(&changes.keys).try_for_each(|change| change.apply(&mut root))?;

        let mut ignored = Vec::new();
        if let Some(policy) = changes.policy.as_ref().filter(|_| !baseline) {
            let option = format!("--policy {policy}");
            let known = lagvisor_policies::all().map(|policy| policy.name).chain([BASELINE]);
            sched::policy(policy).map_err(|error| error.at(&option).suggest(policy, known))?;
            ignored.extend(changes.keys.iter().filter_map(|key| key.replaced_by(&option, false)));
            Override::new("sched.policy", policy, &option)?.apply(&mut root)?;
            set_guest_policy(&mut root, policy, &option)?;
        }
        if let Some(policy) = &changes.guest_policy {
            let option = format!("--guest-policy {policy}");
            ignored.extend(changes.keys.iter().filter_map(|key| key.replaced_by(&option, true)));
            set_guest_policy(&mut root, policy, &option)?;
        }
        ignored.extend(params::expand(&mut root)?);
        changes.metrics.iter().try_for_each(|metric| figure::add(&mut root, metric))?;
        fit_warmup(&mut root)?;
        let may_lack_tasks = overrides.iter().chain(&changes.keys).any(Override::may_remove_tasks);
        let rules = scripts::load(&mut root)?;
        let mut setup = Setup::read(&self.name, root, &self.variants(), may_lack_tasks)?;
        setup.kernels_mut().for_each(|kernel| kernel.script.0 = rules.get(&kernel.policy).copied());
        (setup.baseline, setup.variants) = (baseline, changes.variants.clone());
        // What a built-in scenario says is not the user's setting.
        setup.ignored.retain(|ignored| !(self.is_built_in && ignored.is_in_file()));
        setup.ignored.extend(ignored);
        if let Some(policy) = changes.guest_policy.as_ref().filter(|_| setup.plan.vms.is_empty()) {
            setup.ignored.push(Ignored::guest_policy(Place::from(format!("--guest-policy {policy}"))));
        }
        Ok(setup)
    }
}

/// If the command line has made a run no longer than its file's warm-up, makes that a tenth of the run.
fn fit_warmup(root: &mut Node) -> Result<()> {
    let time = |key, in_file| {
        let node = root.get(key).filter(|node| node.place.is_in_file() == in_file);
        node?.parse(values::time).ok()
    };
    match (time("warmup", true), time("duration", false)) {
        (Some(warmup), Some(duration)) if warmup >= duration => {
            Override::new("warmup", &(duration / 10).to_string(), "--duration")?.apply(root)
        }
        _ => Ok(()),
    }
}

fn set_guest_policy(root: &mut Node, policy: &str, option: &str) -> Result<()> {
    sched::policy(policy).map_err(|error| error.at(option))?;
    if root.get("vm").is_some_and(|vms| !vms.items().is_empty()) {
        Override::new("vm.*.sched.policy", policy, option)?.apply(root)?;
    }
    Ok(())
}
