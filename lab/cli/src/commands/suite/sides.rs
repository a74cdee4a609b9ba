//! What a suite compares. The last side is the subject, and the others are its rivals.

use clap::Args;
use lagvisor_base::error::{Error, Result};
use lagvisor_scenario::{Override, Target};
use lagvisor_sched::Policy;

use crate::commands::options::PlatformOptions;

/// The rivals, if none is named.
const MODELS_OF_LINUX: [&str; 3] = ["cfs", "eevdf-6.6", "eevdf-6.12"];

#[derive(Args)]
pub struct SideOptions {
    /// A policy; repeatable. The last is held against the best of the others, or alone against lagvisor.
    /// Default: the models of Linux, then lagvisor
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    policy: Vec<String>,
    /// Run each policy with each value of one key, as in sched.push=true,false
    #[arg(long, value_name = "KEY=VALUES")]
    vary: Vec<String>,
}

#[derive(Clone)]
pub struct Side {
    pub name: String,
    /// The value of `--policy` or `--kernel` that chooses it.
    pub argument: String,
    /// Its platform, if it is a kernel.
    pub kernel: Option<Target>,
    /// Its value of the key that is varied.
    pub key: Option<Override>,
}

impl Side {
    fn of_policy(policy: &str) -> Self {
        Self { name: policy.into(), argument: policy.into(), kernel: None, key: None }
    }

    fn of_kernel((argument, kernel): (&str, Target)) -> Self {
        let name = kernel.linux().map_or(argument, |kernel| &kernel.name).into();
        Self { name, argument: argument.into(), kernel: Some(kernel), key: None }
    }

    pub fn policy(&self) -> Option<&str> {
        self.kernel.is_none().then_some(&self.argument)
    }
}

impl SideOptions {
    /// The kernels, and then the policies. There are at least two sides.
    pub fn list(&self, platform: &PlatformOptions) -> Result<Vec<Side>> {
        let kernels = platform.kernel_names().zip(platform.kernels()?).map(Side::of_kernel);
        let mut sides =
            Vec::from_iter(kernels.chain(self.policy.iter().map(|policy| Side::of_policy(policy))));
        let keys = match &self.vary[..] {
            [] => Vec::new(),
            [_] if sides.len() > 1 && sides[0].kernel.is_some() => {
                return Err(Error::input("--vary takes policies, or one kernel alone").help("use --set"));
            }
            [vary] => Override::parse_each(vary)?,
            _ => return Err(Error::input("a suite varies one key").help("use --set for the others")),
        };
        let default = Side::of_policy(Policy::LAGVISOR.name);
        match &sides[..] {
            _ if keys.len() == 1 => {
                return Err(Error::input("--vary needs two values or more").help("use --set for one"));
            }
            [_, _, ..] => {}
            [_] if !keys.is_empty() => {}
            [] if !keys.is_empty() => sides.push(default),
            [one] if one.kernel.is_some() => sides.push(default),
            [one] if one.name != default.name => sides.insert(0, default),
            _ => sides = MODELS_OF_LINUX.map(Side::of_policy).into_iter().chain([default]).collect(),
        }
        let with = |side: &Side, key: &Override| {
            let owner = if sides.len() > 1 { format!("{} ", side.name) } else { String::new() };
            Side {
                name: format!("{owner}{}={}", key.key(), key.value()),
                key: Some(key.clone()),
                ..side.clone()
            }
        };
        let varied = sides.iter().flat_map(|side| keys.iter().map(|key| with(side, key)));
        Ok(if keys.is_empty() { sides.clone() } else { varied.collect() })
    }
}
