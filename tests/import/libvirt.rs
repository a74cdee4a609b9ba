//! libvirt's domains.

use serde_json::json;

use super::{assert_says, exact, fixture, import, parsed, simulate};
use crate::support::{named, number};

#[test]
fn a_domain_gives_its_active_vcpus_their_topology_pins_and_limits() {
    let vm = &exact(&[&fixture("db.xml"), &fixture("host.txt")])["vm"][0];
    let expected = json!({
        "name": "db", "vcpus": 3, "topology": { "cpus": "0-2", "cores": ["0-1"] },
        "shares": 2048, "quota": "75ms", "period": "50ms", "pin": ["1-2,8-9", "9", "1-2,8-9"],
        "net": { "queues": 2, "mtu": 9000, "worker_cpus": "8" },
        "thread": [{ "name": "busy", "count": 3, "steps": ["run forever"] }],
    });
    assert_eq!(*vm, expected);
}

#[test]
fn alone_it_gets_a_host_that_has_its_pins() {
    let report = simulate(&fixture("db.xml"), "--duration 10ms");
    assert_eq!(report["cpus"].as_array().unwrap().len(), 10);
    assert!(number(&report["cpus"][9]["busy_ns"]) >= number(&named(&report["tasks"], "db/vcpu1")["run_ns"]));
}

#[test]
fn a_pin_loses_offline_cpus_and_is_never_moved() {
    let [domain, host] = ["db.xml", "host.txt"].map(fixture);
    let (scenario, warnings) = parsed(import(&[&host, &domain.replace("cpuset='9'", "cpuset='4-8'")]));
    assert_eq!(scenario["vm"][0]["pin"][1], "8");
    assert_says(&warnings, &["1:12: the host has no CPU 4-7"]);
    assert_says(
        &import(&[&host, &domain.replace("cpuset='9'", "cpuset='5'")]).refusal(),
        &["1:12:", "1-3,8-9"],
    );
}

#[test]
fn what_has_no_bearing_is_a_note_with_its_line() {
    let domain = "<domain><vcpu current='2'>4</vcpu>
        <vcpus><vcpu id='0' enabled='yes'/><vcpu id='1' enabled='no'/><vcpu id='3' enabled='yes'/></vcpus>
        <cputune><shares>0</shares>
        <iothreadpin iothread='1' cpuset='0'/></cputune>
        <devices><interface type='network'><model type='e1000'/></interface>
        <interface type='bridge'><model type='virtio'/><mtu size='1400'/></interface></devices></domain>";
    let (scenario, notes) = parsed(import(&[domain]));
    assert_says(
        &notes,
        &["0:3: shares of 0 become 2", "0:4: <iothreadpin>", "0:5: a VM has one", "0:6: an MTU"],
    );
    assert_eq!([&scenario["vm"][0]["topology"]["cpus"], &scenario["caveats"]], [&json!("0,3"), &json!(null)]);
}

#[test]
fn a_quota_holds_for_each_vcpu() {
    let domain = "<domain><name>db</name><vcpu>4</vcpu><cputune><quota>25000</quota></cputune></domain>";
    for (threads, percent) in [(1, 25.0), (4, 100.0)] {
        let report = simulate(domain, &format!("--set vm.db.thread.busy.count={threads} --duration 1s"));
        let used = number(&report["vms"][0]["run_ns"]) / 1e7;
        assert!((used - percent).abs() < 0.5, "{threads} threads used {used}%");
    }
}

#[test]
fn vcpusched_gives_each_vcpu_its_class() {
    let vm = |sched: &str| {
        exact(&[&format!("<domain><vcpu>3</vcpu><cputune>{sched}</cputune></domain>")])["vm"][0].clone()
    };
    let all = vm("<vcpusched vcpus='0-2' scheduler='rr' priority='7'/>");
    assert_eq!([&all["class"], &all["priority"]], [&json!("rr"), &json!(7)]);
    let mixed = vm(
        "<vcpusched vcpus='0-2,^1' scheduler='fifo' priority='1'/><vcpusched vcpus='1' scheduler='idle'/>",
    );
    assert_eq!([&mixed["class"], &mixed["priority"]], [&json!(["fifo", "idle", "fifo"]), &json!([1, 0, 1])]);
}

#[test]
fn the_vms_of_one_partition_share_its_part_of_the_host() {
    let domain = |path: &str| format!("<domain><resource><partition>{path}</partition></resource></domain>");
    assert_eq!(exact(&[&domain("/machine")])["group"], json!(null));
    let [test, production] = ["/machine/test", "/machine/production"].map(domain);
    let text = import(&[&test, &test, &test, &production]).text();
    let report = simulate(&text, "--set host.topology=1");
    let shares = [0, 3].map(|vm| (number(&report["vms"][vm]["run_ns"]) / 2e7).round());
    assert_eq!(shares, [17.0, 50.0]);
    let outside = exact(&[&domain("/other/a"), "<domain/>"]);
    assert_eq!(
        outside["group"],
        json!([{ "name": "other" }, { "name": "a", "parent": "other" }, { "name": "machine" }])
    );
}

#[test]
fn the_list_of_vcpus_overrides_their_number() {
    let list = "<vcpu id='0' enabled='yes'/><vcpu id='1' enabled='no'/><vcpu id='2' enabled='no'/>";
    let scenario = exact(&[&format!("<domain><vcpu>3</vcpu><vcpus>{list}</vcpus></domain>")]);
    assert_eq!(scenario["vm"][0]["vcpus"], 1);
}

#[test]
fn shares_beside_a_default_are_on_the_scale_of_the_hosts_cgroups() {
    let shares = |first: u32, second: &str, options: &str| {
        let first = format!("<domain><cputune><shares>{first}</shares></cputune></domain>");
        let second = format!("<domain><cputune>{second}</cputune></domain>");
        let (scenario, warnings) =
            parsed(super::with(&[first.as_bytes(), second.as_bytes()], &format!("import 0 1 {options}")));
        (
            [0, 1].map(|vm| scenario["vm"][vm]["shares"].as_u64().unwrap_or(1024)),
            warnings.contains("--cgroup"),
        )
    };
    assert_eq!(shares(400, "", ""), ([4096, 1024], true));
    assert_eq!(shares(400, "", "--cgroup v2 --strict"), ([4096, 1024], false));
    assert_eq!(shares(400, "", "--cgroup v1"), ([400, 1024], false));
    assert_eq!(shares(400, "<shares>100</shares>", ""), ([400, 100], false));
    assert_eq!(shares(20_000, "", ""), ([20_000, 1024], false));
}

#[test]
fn no_entity_or_include_is_fetched() {
    let domain = "<!DOCTYPE domain [<!ENTITY other SYSTEM '1'><!ENTITY a '&other;&other;'>]>
        <domain xmlns:xi='http://www.w3.org/2001/XInclude'><name>&other;&a;&lt;</name><xi:include href='1'/></domain>";
    let (scenario, warnings) = parsed(super::with(&[domain.as_bytes(), b"secret"], "import 0"));
    assert_eq!(scenario["vm"][0]["name"], "&other;&a;<");
    assert_says(&warnings, &["0:2: an include is never fetched", "&other; is never expanded"]);
}
