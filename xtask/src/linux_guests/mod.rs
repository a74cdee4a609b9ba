//! `cargo xtask linux-guests`: Debian's unmodified Linux under QEMU, with `lagvisor serve` as its network.

pub mod guest;
pub mod server;
pub mod tests;

use clap::Args;
use clap::builder::PossibleValuesParser;
use lagvisor_images::{Arch, Result, status};
use xshell::Shell;

use self::guest::{Guest, Image};
use self::server::Server;

#[derive(Args)]
pub struct LinuxGuests {
    /// The guests' architecture. Give it twice for one of each
    #[arg(long, default_value = "x86_64", value_parser = PossibleValuesParser::new(Arch::ALL.map(Arch::name)))]
    arch: Vec<String>,
    /// How long iperf3 sends
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=100))]
    seconds: u32,
    /// Further arguments of `lagvisor serve`, such as --html page.html. The ports are `server` and `client`
    #[arg(last = true, value_name = "ARGUMENT")]
    serve: Vec<String>,
}

impl LinuxGuests {
    pub fn run(self, sh: &Shell) -> Result {
        if self.arch.len() > 2 {
            return Err("there are two guests, so --arch can be given at most twice".into());
        }
        let arches = [self.arch.first(), self.arch.last()]
            .map(|name| Arch::ALL.into_iter().find(|arch| Some(arch.name()) == name.map(String::as_str)));
        let [Some(first), Some(second)] = arches else { unreachable!("clap has checked them") };
        let images = [Image::new(sh, first)?, Image::new(sh, second)?];
        let arguments: Vec<_> = self.serve.iter().map(String::as_str).collect();
        let server = Server::start(sh, &crate::lagvisor::build(sh)?, &["server", "client"], &arguments)?;

        status("Booting", "two Linux guests");
        let [mut receiver, mut sender] = Guest::boot_all([
            images[0].on_socket(&server.socket("server"), 1, "")?,
            images[1].on_socket(&server.socket("client"), 2, "")?,
        ])?;
        println!("{}", sender.run("uname -srm")?);
        println!("{}\n", iperf3(&mut receiver, &mut sender, &format!("-t {}", self.seconds))?);
        drop((receiver, sender));
        println!("{}", server.stop()?);
        Ok(())
    }
}

/// What iperf3 prints as it sends to guest number 1.
pub fn iperf3(receiver: &mut Guest, sender: &mut Guest, options: &str) -> Result<String> {
    receiver.run("iperf3 -s -1 -D && until netstat -ltn | grep -q 5201; do sleep 0.1; done")?;
    sender.run(&format!("iperf3 -c 10.0.0.1 {options}"))
}
