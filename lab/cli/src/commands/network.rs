//! The options of `run` that reach into the network: `--publish`, `--tap` and `--pcap`.

use std::path::{Path, PathBuf};

use clap::Args;
use lagvisor_abi::{Clock, Protocol, Published, Step};
use lagvisor_base::error::{Error, Result};
use lagvisor_scenario::{Setup, Target, values};

use crate::system::system;

#[derive(Args)]
#[command(next_help_heading = "The network")]
pub struct NetworkOptions {
    /// For qemu: let programs on this machine reach a VM's TCP port, at 127.0.0.1:HOSTPORT; repeatable
    #[arg(long, value_name = "HOSTPORT:VM:PORT")]
    publish: Vec<String>,
    /// For kvm and `serve`: join the switch to this tap device. The VMs are 10.0.1.1, 10.0.1.2 and so on, in 10.0.0.0/16
    #[arg(long, value_name = "NAME")]
    tap: Option<String>,
    /// Write the frames that cross the switch to FILE, for Wireshark or tcpdump
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,
    /// Keep only the first N bytes of each frame
    #[arg(long, value_name = "N", requires = "pcap", value_parser = clap::value_parser!(u32).range(14..))]
    snaplen: Option<u32>,
}

impl NetworkOptions {
    /// Where the capture goes.
    pub fn pcap(&self) -> Option<&Path> {
        self.pcap.as_deref()
    }

    /// Writes these options into the plan.
    pub fn apply(&self, setup: &mut Setup, target: Target) -> Result<()> {
        if self.pcap.is_some() {
            if !setup.plan.has_network() {
                return Err(Error::input("there is nothing to capture: no VM has a [vm.net]").at("--pcap"));
            }
            setup.plan.switch.capture = self.snaplen.unwrap_or(u32::MAX).min(lagvisor_views::pcap::LONGEST);
        }
        for text in &self.publish {
            let published =
                publish(text, setup, target).map_err(|error| error.at(format!("--publish {text}")))?;
            setup.plan.switch.published.push(published);
        }
        if self.tap.is_some() {
            if !matches!(target, Target::Kvm | Target::Serve) {
                return Err(
                    Error::input("--tap is for --platform kvm alone").help("under QEMU, use --publish")
                );
            } else if !setup.plan.has_network() {
                return Err(Error::input("there is nothing to join: no VM has a [vm.net]").at("--tap"));
            }
            setup.plan.switch.tap.clone_from(&self.tap);
        }
        if !self.publish.is_empty() || self.tap.is_some() {
            setup.add_uplink()?;
        }
        Ok(())
    }
}

fn publish(text: &str, setup: &Setup, target: Target) -> Result<Published> {
    let &[outside, name, port] = &text.split(':').collect::<Vec<_>>()[..] else {
        return Err(Error::input("this is not HOSTPORT:VM:PORT")
            .help("write, say, 7000:server:7; the address is always 127.0.0.1"));
    };
    let number = values::integer(1..=u16::MAX);
    let (outside, port) = (number(outside)?, number(port)?);
    let vms = &setup.plan.vms;
    let Some(vm) = vms.iter().find(|vm| vm.name == name) else {
        return Err(
            Error::input(format!("there is no VM `{name}`")).suggest(name, vms.iter().map(|vm| &vm.name))
        );
    };
    let accept = Step::Accept { port, protocol: Protocol::Tcp };
    if !vm.guest.kernel.programs.iter().any(|program| program.steps.contains(&accept)) {
        return Err(Error::input(format!("no thread of `{name}` accepts TCP at port {port}"))
            .help(format!("give one the steps \"accept {port}\" and \"echo\"")));
    }
    if !matches!(target, Target::Qemu { clock: Clock::Real, .. }) {
        return Err(Error::input(format!("no port can be published on {target}"))
            .help("use --platform qemu --clock real, or --platform kvm --tap"));
    }
    if setup.plan.switch.published.iter().any(|other| other.outside == outside) {
        return Err(Error::input(format!("port {outside} is published twice")));
    }
    // A port that is taken is refused with the other mistakes, before anything runs.
    system()
        .check_port(outside)
        .map_err(|error| Error::input(format!("cannot listen on 127.0.0.1:{outside}: {error}")))?;
    Ok(Published { outside, vm: vm.guest.id, port })
}
