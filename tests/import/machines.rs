//! The host, from lscpu and hwloc.

use serde_json::{Value, json};

use super::{assert_says, exact, fixture, import, parsed, simulate};

fn topology(text: &str) -> Value {
    parsed(import(&[text])).0["host"]["topology"].take()
}

#[test]
fn every_account_of_a_sparse_and_uneven_machine_agrees() {
    let expected = json!({ "cpus": "1-3,8-9", "cores": ["1,8"], "sockets": ["1-2,8", "3,9"] });
    for name in ["host.txt", "host-e.txt", "host.json", "host-1.xml", "host-3.xml"] {
        assert_eq!(exact(&[&fixture(name)])["host"]["topology"], expected, "{name}");
    }
    let report = simulate(&fixture("host-1.xml"), "--duration 10ms");
    assert_eq!(
        Vec::from_iter(report["cpus"].as_array().unwrap().iter().map(|cpu| &cpu["id"])),
        [1, 2, 3, 8, 9]
    );
    assert_says(&import(&[&fixture("host-1.xml")]).text(), &["5 CPUs, 4 cores, 2 sockets, 3 NUMA nodes"]);
}

#[test]
fn a_summary_is_laid_out_by_its_nodes_and_says_that_it_guesses() {
    let summary = fixture("summary.txt");
    let cores = ["0,4", "1,5", "2,6", "3,7"];
    let expected = json!({ "cpus": "0-7", "cores": cores, "sockets": ["0,2,4,6", "1,3,5,7"] });
    assert_eq!(topology(&summary), expected);
    assert_says(&import(&[&summary]).stderr, &["0:2: which CPUs share a core"]);
    assert_eq!(topology(&summary.replace("0-6:2", "0-3").replace("1,3,5,7", "4-7")), "2x2x2");

    let entry = |line: &str| {
        line.split_once(':').map(|(field, data)| json!({ "field": format!("{field}:"), "data": data }))
    };
    let children = Vec::from_iter(summary.lines().filter_map(entry));
    assert_eq!(
        topology(&json!({ "lscpu": [{ "field": "All:", "data": null, "children": children }] }).to_string()),
        expected
    );
}

#[test]
fn a_table_wins_over_a_summary_and_another_machine_is_refused() {
    let table =
        (0..8).fold("# CPU,Core,Socket\n".to_owned(), |rows, cpu| rows + &format!("{cpu},{},0\n", cpu / 2));
    let summary = fixture("summary.txt");
    for files in [&[&*summary, &table][..], &[&format!("{summary}\n{table}")]] {
        assert_eq!(exact(files)["host"]["topology"], "1x4x2");
    }
    assert_says(&import(&[&summary, &fixture("host.txt")]).refusal(), &["one host"]);
}

#[test]
fn hybrid_processors_keep_their_cores() {
    let restarting = "# CPU,Core,Socket,,L1d,L2\n0,0,0,,0,0\n1,1,0,,1,0\n2,0,0,,2,1\n3,1,0,,3,1";
    assert_eq!(topology(restarting), json!({ "cpus": "0-3", "caches": ["0-1", "2-3"] }));
    let uneven =
        "CPU(s): 6\nVendor ID: GenuineIntel\nThread(s) per core: 2\nCore(s) per socket: 4\nSocket(s): 1";
    assert_eq!(topology(uneven), json!({ "cpus": "0-5", "cores": ["0-1", "2-3"] }));
}

#[test]
fn big_and_little_cores_get_their_speeds() {
    let speeds = |text: &str| parsed(import(&[text])).0["host"]["speeds"].clone();
    assert_eq!(speeds("CPU CORE MAXMHZ\n0 0 1400,0\n1 1 2800,0\n2 2 1400,0"), json!({ "0,2": 0.5 }));
    assert_eq!(speeds("CPU CORE MAXMHZ\n0 0 4900.0\n1 1 5100.0"), json!(null));
    let model =
        |name, cores, mhz| format!("Model name: {name}\nCore(s) per socket: {cores}\nSocket(s): 1\n{mhz}\n");
    let summary = format!(
        "CPU(s): 3\n{}{}",
        model("A55", 2, "CPU max MHz: 1500"),
        model("A76", 1, "CPU max MHz: 2000")
    );
    assert_eq!(speeds(&summary), json!({ "0-1": 0.75 }));
    assert_says(&import(&[&summary.replace("max MHz", "other")]).refusal(), &["0:6: these CPUs differ"]);

    let kind = |mask, capacity, mhz| {
        let info = |name, value| format!("<info name='{name}' value='{value}'/>");
        format!(
            "<cpukind cpuset='{mask}'>{}{}</cpukind>",
            info("LinuxCapacity", capacity),
            info("FrequencyMaxMHz", mhz)
        )
    };
    let cpus = String::from_iter([0, 1, 64].map(|cpu| format!("<object type='PU' os_index='{cpu}'/>")));
    let hwloc = |capacity| {
        format!("<topology>{cpus}{}{}</topology>", kind("0x1,,0x2", capacity, 3000), kind("0x1", 1024, 5000))
    };
    assert_eq!(exact(&[&hwloc(256)])["host"]["speeds"], json!({ "1,64": 0.25 }));
    assert_eq!(speeds(&hwloc(1024)), json!({ "1,64": 0.6 }));
}

#[test]
fn s390_has_books_and_drawers_and_threads_with_caches_of_their_own() {
    let row = |cpu: usize| {
        format!(
            "{cpu} 0 {} {} {} {} {cpu}:{cpu}:{cpu}:{cpu} yes vert-high\n",
            cpu / 8,
            cpu / 4,
            cpu / 2,
            cpu / 2
        )
    };
    let table = format!(
        "CPU NODE DRAWER BOOK SOCKET CORE L1d:L1i:L2d:L2i ONLINE POLARIZATION\n{}",
        String::from_iter((0..12).map(row))
    );
    let (scenario, warnings) = parsed(import(&[&table]));
    let topology = &scenario["host"]["topology"];
    assert_eq!(
        (&topology["nodes"], &topology["cores"][5]),
        (&json!(["0-3", "4-7", "8-11"]), &json!("10-11"))
    );
    assert_says(&warnings, &["books are kept, drawers left out"]);
}

#[test]
fn a_table_may_have_tabs_and_no_line_of_it_is_lost_silently() {
    assert_eq!(topology("# CPU\tCore\t\tL2\n0\t0\t\t0\n1\t0\t\t0"), "1x1x2");
    assert_says(&import(&["CPU CORE SOCKET\n0 0 0\n[...]\n7 7 0"]).stderr, &["0:3: this line"]);
}

#[test]
fn an_impossible_machine_is_refused() {
    let cases = [
        ("# CPU,Core\n0,0\n0,1", "CPU 0 is listed twice"),
        ("# CPU,Core\n0,0\n1,x", "0:3:1"),
        ("# CPU,Core\n0,0\nn/a,1", "`n/a` is not a whole number"),
        ("# CPU,Core", "no CPU is online"),
        ("CPU(s): 1000000", "to 4096"),
        ("<topology><object type='PU'/></topology>", "needs `os_index`"),
    ];
    cases.iter().for_each(|(text, cause)| assert_says(&import(&[text]).refusal(), &[cause]));
}
