//! Files as people really save them, and files that are not what they should be.

use super::{assert_says, exact, fixture, import, parsed, with};

#[test]
fn every_way_of_saving_a_file_gives_the_same_scenario() {
    for name in ["stream.xml", "player.json", "db.xml", "host.txt", "host-e.txt", "summary.txt", "host-1.xml"]
    {
        let clean = fixture(name);
        // A caveat starts with its line, which differs.
        let parsed = |output| {
            let (mut scenario, warnings) = parsed(output);
            scenario["caveats"] = scenario["caveats"].as_array().map(Vec::len).into();
            (scenario, warnings)
        };
        let expected = parsed(import(&[&clean]));
        let pasted = format!("\n[me@box ~]$ cat {name}\n\n{}[me@box ~]$ \n", clean.replace('\n', " \n\n"));
        let windows = format!("\u{feff}PS C:\\> type {name}\n{clean}").replace('\n', "\r\n");
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [pasted.as_bytes(), windows.as_bytes(), &utf16] {
            let (scenario, warnings) = parsed(with(&[saved], "import 0"));
            assert_eq!(
                (&scenario, warnings.lines().count()),
                (&expected.0, expected.1.lines().count()),
                "{name}"
            );
        }
        let shouted = parsed(import(&[&clean.to_uppercase()])).0;
        assert_eq!(shouted.to_string().to_lowercase(), expected.0.to_string().to_lowercase(), "{name}");
    }
}

#[test]
fn every_spelling_of_a_time_and_a_size_is_the_same() {
    let profile = |time: &str, size: &str| {
        let text = fixture("stream.xml")
            .replace("30k\"/>", &format!("{size}\"/><flowop type='think' options='duration={time}'/>"));
        exact(&[&text])
    };
    for (time, size) in [("1500 us", "30K"), ("1500µs", "30KiB"), ("0.0015", "30 kB"), ("1500000NS", "30720")]
    {
        assert_eq!(profile(time, size), profile("1.5ms", "30k"), "{time} {size}");
    }
}

#[test]
fn colours_and_whole_numbers_with_a_point_are_read() {
    let table = "CPU SOCKET CORE\n0 0 0\n1 0 0\n";
    assert_eq!(exact(&[&table.replace("CPU", "\x1b[1mCPU\x1b[0m")]), exact(&[table]));
    let workload = |numbers: [&str; 3]| {
        let [count, nice, time] = numbers;
        exact(&[&format!(
            r#"{{"tasks": {{"t": {{"instance": {count}, "priority": {nice}, "run": {time}}}}}}}"#
        )])
    };
    assert_eq!(workload(["2.0", "-5.0", "1e3"]), workload(["2", "-5", "1000"]));
    assert_says(
        &import(&[r#"{"tasks": {"t": {"instance": 2.5, "run": 1}}}"#]).refusal(),
        &["not a whole number"],
    );
}

#[test]
fn a_table_with_tabs_may_have_a_row_for_an_offline_cpu() {
    let table = "# CPU,Core,Socket\n0,0,0\n1,,\n2,1,0\n";
    assert_eq!(exact(&[&table.replace(',', "\t")]), exact(&[table]));
}

#[test]
fn latin_1_is_read_or_named_as_the_cause() {
    let (scenario, _) = parsed(with(&[b"<domain><name>r\xe9seau-priv\xe9</name></domain>"], "import 0"));
    assert_eq!(scenario["vm"][0]["name"], "réseau-privé");
    let lone = b"thread = [{ name = 't', steps = ['run 5\xb5s'] }]";
    assert_says(&with(&[lone], "show 0").refusal(), &["encoding", "save it as UTF-8"]);
}

#[test]
fn a_file_that_is_cut_short_too_large_or_of_another_kind_is_refused() {
    let cut = |name| fixture(name)[..300].to_owned();
    let (cpus, phases) = (Vec::from_iter(0..4000), r#""p": {"run": 1},"#.repeat(300));
    let pinned =
        format!(r#"{{"tasks": {{"t": {{"cpus": {cpus:?}, "phases": {{{phases} "q": {{"cpus": [0]}}}}}}}}}}"#);
    let cases = [
        (cut("db.xml"), "ends before this <cputune>"),
        (cut("player.json"), "JSON"),
        (String::new(), "0 is empty"),
        ("Dear diary".into(), "not a kind of file"),
        ("<idle>-0 [000] 1.0: sched_switch: prev_comm=a\n".repeat(70), "use `lagvisor report 0`"),
        (include_str!("../fixtures/v1/scenario.toml").into(), "use `lagvisor run 0`"),
        ("<\0d\0".into(), "UTF-16 without a byte order mark"),
        ("<html></html>".into(), "<html>"),
        ("<domain>".repeat(10_000), "over the limit of 64"),
        (format!("<profile>{}</profile>", "<group/>".repeat(2000)), "over the limit of 1024"),
        (pinned, "steps are over the limit"),
        (format!("{{\"tasks\": {}", "[".repeat(10_000)), "over the limit of 64"),
    ];
    cases.iter().for_each(|(text, cause)| assert_says(&import(&[text]).refusal(), &[cause]));
}

#[test]
fn a_scenario_with_a_mistake_is_not_taken_for_json() {
    let scenario = "[[thread]]\nname = \"a\"\nsteps = [\n  { repeat = 2, steps = [run] },\n]";
    assert_says(&with(&[scenario.as_bytes()], "run 0 --platform sim").refusal(), &["not valid TOML"]);
}
