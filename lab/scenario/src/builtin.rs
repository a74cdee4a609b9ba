//! The scenarios that the binary carries: the files in `scenarios/`, in the order that `list` shows.

macro_rules! embed {
    ($($name:literal,)*) => {
        &[$(($name, include_str!(concat!("../../../scenarios/", $name, ".toml")))),*]
    };
}

/// Each one's name and text.
pub const ALL: &[(&str, &str)] = embed![
    "stream",
    "three-hogs",
    "vhost-stall",
    "nine-on-eight",
    "nice-hogs",
    "halted-vcpus",
    "oltp-vs-hogs",
    "schbench",
    "priority-inversion",
    "two-way",
    "ping-pong",
    "small-packets",
    "raw-frames",
    "stream-vs-hogs",
    "echo",
];

/// Likewise, the ordinary workloads that `lagvisor suite` runs.
pub const SUITE: &[(&str, &str)] = embed![
    "suite/pipe",
    "suite/pairs",
    "suite/hackbench",
    "suite/schbench",
    "suite/build",
    "suite/fan-out",
    "suite/pool",
    "suite/pipeline",
    "suite/mutex",
    "suite/fork-join",
    "suite/sleepers",
    "suite/cache",
    "suite/interactive",
    "suite/guest-barrier",
    "suite/guest-spinlock",
    "suite/guest-pairs",
    "suite/guest-database",
    "suite/streams",
];

/// The text of the one called `name`, from either list.
pub fn text(name: &str) -> Option<&'static str> {
    ALL.iter().chain(SUITE).find(|(builtin, _)| *builtin == name).map(|(_, text)| *text)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::super::{Changes, Scenario};
    use super::*;

    #[test]
    fn every_file_is_built_in() {
        for (folder, list) in [("", ALL), ("suite/", SUITE)] {
            let entries =
                std::fs::read_dir(format!("{}/../../scenarios/{folder}", env!("CARGO_MANIFEST_DIR")));
            let files =
                entries.unwrap().map(|entry| format!("{folder}{}", entry.unwrap().file_name().display()));
            assert_eq!(
                files.filter(|file| file.ends_with(".toml")).collect::<BTreeSet<_>>(),
                list.iter().map(|(name, _)| format!("{name}.toml")).collect()
            );
        }
    }

    #[test]
    fn each_has_a_title_and_resolves_with_its_baseline_and_every_variant() {
        for (name, _) in ALL.iter().chain(SUITE) {
            let scenario = Scenario::builtin(name).unwrap_or_else(|error| panic!("{error}"));
            assert!(scenario.about().unwrap().title.is_some(), "{name} has no title");
            for policy in [None, scenario.has_baseline().then(|| "baseline".to_owned())] {
                for variant in scenario.variants().into_iter().map(Some).chain([None]) {
                    let variants = variant.into_iter().map(String::from).collect();
                    let changes = Changes { policy: policy.clone(), variants, ..Changes::default() };
                    scenario.resolve(&changes).unwrap_or_else(|error| panic!("{error}"));
                }
            }
        }
    }
}
