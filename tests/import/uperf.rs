//! uperf's profiles.

use serde_json::json;

use super::{approximate, assert_says, exact, fixture, import, simulate, with};
use crate::support::{named, number};

/// A profile of one group, whose transactions start on line 2.
fn profile(threads: usize, transactions: &str) -> String {
    format!("<profile><group nthreads='{threads}'>\n{transactions}</group></profile>")
}

const CONNECT: &str =
    "<transaction><flowop type='connect' options='remotehost=a tcp_nodelay'/></transaction>\n";

#[test]
fn a_stream_is_mirrored_by_the_server_and_takes_the_duration_of_the_run() {
    let scenario = exact(&[&fixture("stream.xml")]);
    assert_eq!(scenario["duration"], "45s");
    for (vm, step) in [("client", "recv 30k"), ("server", "send 30k")] {
        let vm = named(&scenario["vm"], vm);
        assert_eq!((&vm["net"]["socket_buffer"], &vm["thread"][0]["count"]), (&json!("64k"), &json!(3)));
        assert_eq!(vm["thread"][0]["steps"], json!([{ "repeat": 4, "steps": [step] }]));
    }
    let report = simulate(&fixture("stream.xml"), "--duration 10ms");
    assert!(number(&named(&report["tasks"], "client/group0/2")["loops"]) > 0.0);
    assert_eq!(report["net"]["verified_bytes"], report["net"]["bytes"]);
}

#[test]
fn counted_transactions_move_exactly_their_bytes() {
    let exchange =
        "<transaction iterations='7'><flowop type='connect'/><flowop type='write' options='size=1.5k'/>
        <flowop type='read' options='size=2k count=4 rsize=4k'/><flowop type='disconnect'/></transaction>";
    let report = simulate(&profile(3, exchange), "");
    assert_eq!((&report["ending"], &report["net"]["bytes"]), (&json!("done"), &json!(3 * 7 * (1536 + 8192))));
}

#[test]
fn timed_transactions_follow_each_other_over_two_connections() {
    let report = simulate(&fixture("stages.xml"), "--strict");
    let thread = named(&report["tasks"], "client/chat/1");
    assert_eq!((&report["ending"], &thread["loops"]), (&json!("done"), &json!(5)));
    // 10 ms, 20 ms and five thinks of 1 ms.
    assert!((35e6..38e6).contains(&number(&thread["finished_ns"])), "{thread}");
}

#[test]
fn a_rate_is_kept_by_each_thread() {
    for flowop in ["write", "read"] {
        let paced = format!(
            "<transaction duration='0.1' rate='1k'><flowop type='{flowop}' options='size=10'/></transaction>"
        );
        let bytes = number(&simulate(&profile(2, &format!("{CONNECT}{paced}")), "")["net"]["bytes"]);
        assert_eq!(bytes, 2.0 * 102.0 * 10.0, "{flowop}");
    }
}

#[test]
fn every_variable_that_is_not_set_is_named() {
    let unset = "<transaction duration='$long'><flowop type='connect' options='remotehost=$peer2 port=${Port}'/></transaction>";
    assert_says(&import(&[&profile(1, unset)]).refusal(), &["$Port, $long, $peer2", "0:2:1"]);
}

#[test]
fn what_cannot_be_modelled_is_refused_with_its_line() {
    let text = profile(
        1,
        "<transaction><flowop type='connect' options='protocol=sctp sctp_in_streams=4'/></transaction>
        <transaction duration='5m'><flowop type='write' options='size=rand(1k, 3k)'/></transaction>",
    );
    let (scenario, refusal) = approximate(&[&text]);
    assert_says(
        &refusal,
        &["0:2: SCTP is not modelled: TCP", "0:2: the option `sctp_in_streams`", "0:3: random"],
    );
    assert_says(&scenario["caveats"].to_string(), &["0:2: SCTP", "0:3: `5m`"]);
    assert_eq!(
        (&scenario["duration"], &scenario["vm"][0]["thread"][0]["steps"]),
        (&json!("5ms"), &json!(["send 2k"]))
    );
    for line in ["import 0 --strict", "run 0 --platform sim --strict"] {
        assert_says(&with(&[text.as_bytes()], line).refusal(), &["SCTP", "`5m`", "--strict refuses"]);
    }
}

#[test]
fn variables_become_parameters_that_a_sweep_can_vary() {
    let exchange =
        "<transaction iterations='$passes'><flowop type='write' options='size=$size'/></transaction>";
    let text = format!("<profile><group nthreads='$threads'>{CONNECT}{exchange}</group></profile>");
    let bytes =
        |options: &str| number(&simulate(&text, &format!("--set params.passes=5 {options}"))["net"]["bytes"]);
    assert_eq!(bytes("--set params.size=3k"), 2.0 * 5.0 * 3072.0);
    assert_eq!(bytes("--set params.size=10 --set params.threads=1"), 50.0);
    let sweep =
        with(&[text.as_bytes()], "sweep 0 --vary params.size=10,8k --vary params.passes=9 --json").json();
    let rates = [0, 1].map(|point| number(&sweep["points"][point]["score"]["mean"]));
    assert!(rates[1] > 2.0 * rates[0], "{rates:?}");
}

#[test]
fn a_variable_is_a_parameter_only_if_that_changes_all_of_its_places() {
    let params =
        |transaction: &str| exact(&[&profile(1, &format!("{CONNECT}{transaction}"))])["params"].clone();
    let write = "<flowop type='write' options='size=$threads'/>";
    assert_eq!(
        params(&format!("<transaction duration='1'>{write}</transaction>")),
        json!({ "threads": "2" })
    );
    assert_eq!(
        params(&format!("<transaction duration='1' rate='$threads'>{write}</transaction>")),
        json!(null)
    );
    let timed = "<transaction duration='$threads'><flowop type='nop'/></transaction>";
    assert_eq!(params(timed), json!({ "threads": "2s" }));
    assert_eq!(params(&timed.repeat(2)), json!(null));
}

#[test]
fn thousands_of_threads_get_buffers_that_fit() {
    let text = fixture("stream.xml").replace("\"3\"", "\"4000\"");
    assert_says(&approximate(&[&text]).1, &["buffers of 64k", "become 32k"]);
    assert_says(&import(&[&text.replace("4000", "1g")]).refusal(), &["over the limit"]);
}

#[test]
fn a_flowop_without_its_connection_or_its_size_is_refused_where_it_stands() {
    for (options, cause) in [("size=1 conn=2", "has opened"), ("", "needs a `size`"), ("size=big", "`big`")] {
        let text = profile(
            1,
            &format!("{CONNECT}<transaction><flowop type='read' options='{options}'/></transaction>"),
        );
        assert_says(&import(&[&text]).refusal(), &[cause, "0:3:14"]);
    }
}

#[test]
fn the_first_two_domains_are_the_client_and_the_server() {
    let web = "<domain><name>web</name><cputune><shares>512</shares></cputune></domain>";
    let scenario = exact(&[&fixture("stream.xml"), &fixture("db.xml"), web]);
    assert_eq!(scenario["vm"].as_array().unwrap().len(), 2);
    assert_eq!(named(&scenario["vm"], "db")["thread"][0]["setup"][0], "connect web:20000 tcp");
    assert_eq!(named(&scenario["vm"], "db")["net"]["mtu"], 9000);
}

#[cfg(feature = "images")]
#[test]
fn a_profile_runs_under_qemu() {
    for arch in ["x86_64", "s390x"] {
        let line = format!("run 0 --arch {arch} --clock virtual --json");
        let report = with(&[fixture("stages.xml").as_bytes()], &line).json();
        assert_eq!((&report["ending"], &report["net"]["corrupt"]), (&json!("done"), &json!(0)), "{arch}");
        assert!(number(&report["net"]["bytes"]) > 8192.0, "{arch}");
    }
}
