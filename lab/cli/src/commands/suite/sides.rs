//! What a suite compares. The last side is the subject, and the others are its rivals.

use clap::Args;
use lagvisor_base::error::{Error, Result};
use lagvisor_scenario::Override;
use lagvisor_sched::Policy;

/// The rivals, if none is named.
const MODELS_OF_LINUX: [&str; 3] = ["cfs", "eevdf-6.6", "eevdf-6.12"];

#[derive(Args)]
pub struct SideOptions {
    /// A policy; repeatable. The last is held against the best of the others, or alone against lagvisor. Default: the models of Linux, then lagvisor
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    policy: Vec<String>,
    /// Run each policy with each value of one key, as in sched.push=true,false
    #[arg(long, value_name = "KEY=VALUES")]
    vary: Vec<String>,
}

pub struct Side {
    pub name: String,
    pub policy: String,
    /// Its value of the key that is varied.
    pub key: Option<Override>,
}

impl SideOptions {
    /// At least two.
    pub fn list(&self) -> Result<Vec<Side>> {
        let keys = match &self.vary[..] {
            [] => vec![None],
            [vary] => Override::parse_each(vary)?.into_iter().map(Some).collect(),
            _ => return Err(Error::input("a suite varies one key").help("use --set for the others")),
        };
        let default = Policy::LAGVISOR.name;
        let mut policies = Vec::from_iter(self.policy.iter().map(String::as_str));
        match (&policies[..], keys.len()) {
            ([], 2..) => policies.push(default),
            ([_, ..], 2..) | ([_, _, ..], _) => {}
            (&[one], _) if one != default => policies.insert(0, default),
            _ => policies = [&MODELS_OF_LINUX[..], &[default]].concat(),
        }
        let side = |policy: &str, key: &Option<Override>| {
            let name = match key.as_ref().map(|key| format!("{}={}", key.key(), key.value())) {
                Some(setting) if policies.len() == 1 => setting,
                Some(setting) => format!("{policy} {setting}"),
                None => policy.into(),
            };
            Side { name, policy: policy.into(), key: key.clone() }
        };
        Ok(policies.iter().flat_map(|policy| keys.iter().map(|key| side(policy, key))).collect())
    }
}
