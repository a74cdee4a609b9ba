//! What a user is told where KVM cannot do as asked.

use super::{in_namespaces, shell, unprivileged};
use crate::support::{self, Scratch, lagvisor};

#[test]
fn more_cpus_than_there_are_is_refused_with_the_alternatives() {
    let told = lagvisor("run three-hogs --platform kvm --set host.topology=4096").refusal();
    for words in ["4096 CPUs", "--platform sim", "--clock virtual", "host.topology=auto"] {
        assert!(told.contains(words), "{told}");
    }
}

#[test]
fn a_missing_forbidden_or_false_device_is_explained_by_run_and_by_doctor() {
    in_namespaces(|| {
        let scratch =
            Scratch::with("s.toml", "[[vm]]\nname = 'a'\nthread = [{ name = 't', steps = ['run 1ms'] }]");
        let lagvisor = |line| support::output(&mut unprivileged(&scratch, line));
        // Only this test's own mounts have this /dev.
        shell("mount -t tmpfs none /dev; : > /dev/null");
        let cases = [
            ("", "No such file", "--device /dev/kvm"),
            (": > /dev/kvm", "not a KVM device", "--device /dev/kvm"),
            ("chmod 0 /dev/kvm", "Permission denied", "setfacl"),
        ];
        for (change, cause, cure) in cases {
            shell(change);
            let run = lagvisor("run s.toml --platform kvm");
            assert_eq!((run.status, &*run.stdout), (Some(1), ""));
            assert!(run.stderr.contains(cause) && run.stderr.contains(cure), "{}", run.stderr);
        }
        let doctor = lagvisor("doctor").text();
        let kvm = &doctor[doctor.find("--platform kvm").unwrap()..];
        assert!(
            ["does not work", "Permission denied", "setfacl"].iter().all(|it| kvm.contains(it)),
            "{doctor}"
        );
    });
}

#[test]
fn a_tap_that_cannot_be_used_is_refused_with_its_cure() {
    in_namespaces(|| {
        shell("ip tuntap add dev low mode tap; ip tuntap add dev tun mode tun; ip link set tun up");
        let cases = [
            ("none", "ip tuntap add dev none mode tap"),
            ("low", "ip link set low up"),
            ("tun", "not a tap"),
            ("lo", "not a tap"),
            ("tap%d", "not the name"),
            ("sixteen-letters.", "not the name"),
        ];
        for (name, words) in cases {
            let told = lagvisor(&format!("run --platform kvm --set host.topology=1 --tap {name}")).refusal();
            assert!(told.contains(words), "{told}");
        }
        assert!(lagvisor("run --platform sim --tap low").refusal().contains("--platform kvm"));
        assert!(lagvisor("run three-hogs --platform kvm --tap low").refusal().contains("[vm.net]"));
    });
}

#[test]
fn doctor_finds_that_kvm_works_and_says_how_to_get_qemu() {
    let findings = support::output(support::command("doctor --json").env("PATH", "/nowhere")).json();
    let platforms = findings["platforms"].as_array().unwrap();
    let verdicts: Vec<_> =
        platforms.iter().map(|it| format!("{} {}", it["options"].as_str().unwrap(), it["works"])).collect();
    assert_eq!(
        verdicts,
        ["--platform sim true", "--arch x86_64 false", "--arch s390x false", "--platform kvm true"],
        "{findings}"
    );
    assert!(platforms[2]["help"].as_str().unwrap().contains("install"));
}
