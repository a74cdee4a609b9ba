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

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::super::{Changes, Scenario};
    use super::*;

    #[test]
    fn every_file_is_built_in() {
        let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scenarios")).unwrap();
        let files = folder.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        assert_eq!(
            files.filter(|file| file.ends_with(".toml")).collect::<BTreeSet<_>>(),
            ALL.iter().map(|(name, _)| format!("{name}.toml")).collect()
        );
    }

    #[test]
    fn each_has_a_title_and_resolves_with_its_baseline_and_every_variant() {
        for (name, _) in ALL {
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
