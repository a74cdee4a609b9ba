//! Flowops as steps. uperf's remote side does the opposite of each, so each gives steps to both ends.

use std::collections::{BTreeMap, BTreeSet};

use lagvisor_base::error::Result;
use lagvisor_scenario::limits;

use super::super::draft::{Step, Traffic, repeated, size};
use super::super::source::At;
use super::profile::{Flowop, number, time};
use super::variables::Setting;
use super::{CLIENT, Ends, SERVER};

const FIRST_PORT: u16 = 20_000;
/// What a flowop that does nothing becomes, so that a loop of them takes time.
pub const NOTHING: &str = "run 10ns";
/// What stands in for a file of `sendfile`.
const FILE: u64 = 64 << 10;
/// Nagle's algorithm would hold back a write that is shorter than this.
const SEGMENT: u64 = 1448;

/// Follows one group's threads through their flowops.
pub struct Flow<'t, 'a> {
    pub traffic: &'t mut Traffic<'a>,
    /// The names of the client's VM and the server's.
    pub vms: &'t [String; 2],
    pub hosts: &'t mut BTreeSet<String>,
    /// The number that a scenario has for each `conn`.
    pub numbers: BTreeMap<u64, usize>,
    /// Whether the group has several connections, so that each step must say which it uses.
    pub has_several: bool,
    /// The open connections, and whether each would use Nagle's algorithm.
    pub open: BTreeMap<u64, bool>,
}

/// The end that starts what a flowop does, if it crosses the network.
pub fn initiator(flowop: &Flowop<'_>) -> Option<usize> {
    match flowop.kind.as_str() {
        "connect" | "write" | "send" | "sendfile" | "sendfilev" => Some(CLIENT),
        "accept" | "read" | "recv" => Some(SERVER),
        _ => None,
    }
}

/// The steps of the end that starts something and of the other, as the client's and the server's.
fn ends<'a>(initiator: usize, own: Vec<Step<'a>>, other: Vec<Step<'a>>) -> Ends<'a> {
    if initiator == CLIENT { [own, other] } else { [other, own] }
}

fn plain<'a>(step: impl Into<String>) -> Vec<Step<'a>> {
    vec![Step::Plain(step.into())]
}

impl<'a> Flow<'_, 'a> {
    /// The steps of a flowop, in a transaction that `streams` one way or does not.
    pub fn steps(&mut self, mut flowop: Flowop<'a>, streams: bool) -> Result<Ends<'a>> {
        let at = flowop.at;
        let count = flowop.take("count").map_or(Ok(1), |count| at.integer(&count, 0..=i32::MAX as u64))?;
        let conn = flowop.take("conn").map_or(Ok(0), |conn| at.integer(&conn, 1..=u64::MAX))?;
        let mut steps = match (flowop.kind.as_str(), initiator(&flowop)) {
            _ if count == 0 => return Ok(Ends::default()),
            ("connect" | "accept", Some(end)) => {
                self.open(&mut flowop, conn, end)?.map(|it| repeated(count, it))
            }
            (_, Some(end)) => self.transfer(&mut flowop, conn, end, count, streams)?,
            ("disconnect", _) if self.open.remove(&conn).is_some() => [plain("close"), plain("close")],
            ("disconnect", _) => Ends::default(),
            ("think", _) => {
                let duration =
                    flowop.take_setting("duration").ok_or_else(|| at.error("a think needs a `duration`"))?;
                let duration = duration.param_or(time(&duration.text, at)?);
                let step = format!("{} {duration}", flowop.take("busy").map_or("sleep", |_| "busy"));
                [(); 2].map(|()| repeated(count, plain(&step)))
            }
            ("nop", _) => [(); 2].map(|()| repeated(count, plain(NOTHING))),
            (kind, _) => {
                at.approximate(format!("uperf has no flowop `{kind}`, so it is left out"));
                return Ok(Ends::default());
            }
        };
        if self.has_several && (initiator(&flowop).is_some() || flowop.kind == "disconnect") {
            let next = self.numbers.len();
            let number = *self.numbers.entry(conn).or_insert(next);
            limits::check(number + 1, 256, "connections of one thread").map_err(|error| at.locate(error))?;
            steps.iter_mut().for_each(|steps| steps.insert(0, Step::Plain(format!("connection {number}"))));
        }
        // These are labels, or make no difference here, where nothing fails and ports are chosen afresh.
        let harmless = [
            "remotehost",
            "localhost",
            "port",
            "protocol",
            "wndsz",
            "tcp_nodelay",
            "canfail",
            "idle",
            "timeout",
        ];
        for (key, _) in flowop.options.iter().filter(|(key, _)| !harmless.contains(&key.as_str())) {
            at.approximate(format!("the option `{key}` is not modelled, and is left out"));
        }
        Ok(steps)
    }

    /// Each flowop has a port of its own, so that both ends of a connection are at the same step.
    fn open(&mut self, flowop: &mut Flowop<'a>, conn: u64, initiator: usize) -> Result<Ends<'a>> {
        let at = flowop.at;
        let setting = flowop.take_setting("protocol");
        let asked = setting.as_ref().map_or("tcp".into(), |it| it.text.to_lowercase());
        let protocol = match asked.as_str() {
            "tcp" | "sctp" | "ssl" | "vsock" | "udapl" => "tcp",
            "udp" | "rds" => "udp",
            _ => {
                return Err(at
                    .error(format!("uperf has no protocol `{asked}`"))
                    .suggest(&asked, ["tcp", "udp"]));
            }
        };
        if protocol != asked {
            at.approximate(format!(
                "{} is not modelled: {} is used",
                asked.to_uppercase(),
                protocol.to_uppercase()
            ));
        }
        let protocol = setting.map_or(protocol.into(), |it| it.param_or(protocol));
        if let Some(host) = flowop.take("remotehost")
            && self.hosts.insert(host)
            && self.hosts.len() > 1
        {
            at.approximate("there is one server here, which stands for every `remotehost`");
        }
        let window = flowop.take("wndsz").map(|size| number(&size, at)).transpose()?.filter(|&size| size > 0);
        if window.zip(self.traffic.window).is_some_and(|(new, old)| new != old) {
            at.approximate("a VM's sockets all have one size: the largest `wndsz` is used");
        }
        self.traffic.window = self.traffic.window.max(window);
        self.open.insert(conn, asked == "tcp" && flowop.take("tcp_nodelay").is_none());
        limits::check(usize::from(self.traffic.ports) + 1, limits::ENDPOINTS / 2, "connects and accepts")
            .map_err(|it| at.locate(it))?;
        let (port, peer) = (FIRST_PORT + self.traffic.ports, &self.vms[1 - initiator]);
        self.traffic.ports += 1;
        Ok(ends(
            initiator,
            plain(format!("connect {peer}:{port} {protocol}")),
            plain(format!("accept {port} {protocol}")),
        ))
    }

    fn transfer(
        &mut self,
        flowop: &mut Flowop<'a>,
        conn: u64,
        sender: usize,
        count: u64,
        streams: bool,
    ) -> Result<Ends<'a>> {
        let at = flowop.at;
        let &nagle = self
            .open
            .get(&conn)
            .ok_or_else(|| at.error("no `connect` or `accept` has opened this connection"))?;
        let mut setting = None;
        let bytes = if flowop.kind.starts_with("sendfile") {
            flowop.options.retain(|(key, _)| !["dir", "nfiles", "size"].contains(&key.as_str()));
            at.approximate(format!(
                "no file is read: each {} becomes a write of {}",
                flowop.kind,
                size(FILE)
            ));
            FILE
        } else {
            setting = flowop.take_setting("size");
            message(&setting.as_ref().ok_or_else(|| at.error("this flowop needs a `size`"))?.text, at)?
        };
        // In a stream, the guest gathers short writes much as Nagle's algorithm does. Before a reply, it does not wait.
        let waits_for_ack = nagle && !streams && count > 1;
        if waits_for_ack && bytes < SEGMENT {
            at.approximate(
                "Nagle's algorithm is not modelled: short writes go out at once, as with tcp_nodelay",
            );
        }
        if waits_for_ack || flowop.options.iter().any(|(key, _)| key == "rsize") {
            setting.take().map(Setting::fixed);
        }
        self.traffic.moves_bytes = true;
        // The remote side may move the same bytes in longer pieces.
        let remote = match flowop.take("rsize").map(|size| number(&size, at)).transpose()? {
            Some(piece) if piece > 0 && (bytes * count).is_multiple_of(piece) => piece,
            Some(_) => {
                at.approximate("`rsize` does not divide this flowop's bytes, so the server uses `size` too");
                bytes
            }
            None => bytes,
        };
        Ok([(CLIENT, bytes), (SERVER, remote)].map(|(end, piece)| {
            let word = if end == sender { "send" } else { "recv" };
            let text = setting.as_ref().map_or(size(piece), |it| it.param_or(size(piece)));
            repeated(bytes * count / piece, plain(format!("{word} {text}")))
        }))
    }
}

/// The value of `size`.
fn message(text: &str, at: At<'_>) -> Result<u64> {
    let lower = text.to_lowercase();
    let bytes = match lower
        .strip_prefix("rand(")
        .and_then(|range| range.trim_end_matches(')').split_once(','))
    {
        Some((least, most)) => {
            let mean = number(least, at)?.midpoint(number(most, at)?);
            at.approximate(format!("random sizes are not modelled: {text} becomes its mean of {mean} bytes"));
            mean
        }
        None => number(text, at)?,
    };
    if bytes == 0 { Err(at.error("a size must be at least 1 byte")) } else { Ok(bytes) }
}
