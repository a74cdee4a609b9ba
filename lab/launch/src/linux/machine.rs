//! The emulated machine. Linux boots on it once for each kernel and topology, and every run starts from a snapshot.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Cursor};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::{Duration, SystemTime};

use lagvisor_abi::linux::{FAILED, Job, WORDS, Word};
use lagvisor_base::error::{Error, Result};
use lagvisor_base::text::printable;
use lagvisor_scenario::{Arch, LinuxKernel};

use super::channel::Channel;
use super::kernel;
use crate::qemu::{Qemu, files};
use crate::{images, interrupt, limits};

/// Each instruction takes 1 ns, and time leaps ahead while every CPU is idle. Nothing depends on this machine's clock.
const VIRTUAL_TIME: &str =
    "-accel tcg,tb-size=256 -icount shift=0,sleep=off -rtc base=2020-01-01,clock=vm -seed 1";
/// Linux takes the time-stamp counter for its clock, and leaves out what would only slow it down or wake a CPU.
/// The init starts the other CPUs.
const COMMAND_LINE: &str = "console=ttyS0 quiet panic=-1 reboot=t mitigations=off nokaslr norandmaps tsc=reliable \
    tsc_early_khz=1000000 maxcpus=1 no_timer_check nowatchdog cryptomgr.notests numa_balancing=disable init_on_alloc=0 \
    rcupdate.rcu_expedited=1";
const MEMORY_MIB: u16 = 768;

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// How many of those a boot may take: twenty minutes'.
const BOOT_ROUNDS: u32 = 60_000;
/// How many snapshots are kept, of about 100 MB each. Those that were used last stay.
const SNAPSHOTS: usize = 24;

pub struct Machine<'a> {
    pub qemu: Qemu,
    pub channel: Channel,
    kernel: &'a LinuxKernel,
    console: File,
}

impl<'a> Machine<'a> {
    /// A machine of this `shape` that is running `job`.
    pub fn start(kernel: &'a LinuxKernel, shape: [u16; 3], job: &Job) -> Result<Self> {
        let snapshot = snapshot(kernel, shape)?;
        let mut machine = Self::new(kernel, shape, &snapshot, " -S -incoming defer")?;
        machine.tell("migrate-incoming", &format!(r#"{{"uri": "fd:{}"}}"#, snapshot.as_raw_fd()));
        machine.wait_for_migration("could not load its snapshot")?;
        machine.channel.give(job)?;
        machine.tell("cont", "{}");
        Ok(machine)
    }

    /// It boots, unless the `further` options say otherwise.
    fn new(kernel: &'a LinuxKernel, shape: [u16; 3], snapshot: &File, further: &str) -> Result<Self> {
        let cannot = |error| limits::cannot("prepare Linux's machine", &error);
        let (channel, console) = (Channel::new().map_err(cannot)?, files::anonymous().map_err(cannot)?);
        let image = File::open(&kernel.image).map_err(cannot)?;
        let [shared, serial, kernel_file] = [channel.file(), &console, &image].map(File::as_raw_fd);
        let options = format!(
            "{} -qmp stdio -serial file:/dev/fd/{serial} -kernel /dev/fd/{kernel_file} \
             -object memory-backend-file,id=shared,size={},mem-path=/dev/fd/{shared},share=on \
             -device ivshmem-plain,memdev=shared,addr=5,master=on{further}",
            hardware(shape),
            WORDS * 8,
        );
        let arguments = Vec::from_iter(options.split(' ').chain(["-append", COMMAND_LINE]));
        let (initrd, inherited) = (initrd().map_err(cannot)?, [channel.file(), &console, &image, snapshot]);
        let qemu = Qemu::start(Arch::X86_64, &arguments, &[("-initrd", &initrd)], &inherited)?;
        let mut machine = Self { qemu, channel, kernel, console };
        machine.tell("qmp_capabilities", "{}");
        machine.tell(
            "migrate-set-capabilities",
            r#"{"capabilities": [{"capability": "events", "state": true}]}"#,
        );
        Ok(machine)
    }

    /// Gives QEMU a command of its machine protocol.
    fn tell(&mut self, command: &str, arguments: &str) {
        self.qemu.tell(&format!(r#"{{"execute": "{command}", "arguments": {arguments}}}"#));
    }

    /// Waits until the init is ready, and writes the machine's state to `file`.
    fn save(mut self, file: &File) -> Result<()> {
        self.wait_until(|machine| machine.channel.get(Word::Ready) != 0)?;
        self.tell("stop", "{}");
        self.tell("migrate-set-parameters", r#"{"max-bandwidth": 100000000000}"#);
        let (process, file) = (std::process::id(), file.as_raw_fd());
        self.tell("migrate", &format!(r#"{{"uri": "exec:cat >/proc/{process}/fd/{file}"}}"#));
        self.wait_for_migration("could not write a snapshot")?;
        // It waits for `cat` before it ends.
        self.tell("quit", "{}");
        self.wait_until(|machine| machine.qemu.exit_error().is_some())
    }

    fn wait_for_migration(&mut self, failure: &str) -> Result<()> {
        let has_said = |machine: &Self, word: &str| machine.qemu.printed().contains(&format!("\"{word}\""));
        self.wait_until(|machine| {
            ["completed", "failed", "error"].iter().any(|word| has_said(machine, word))
        })?;
        if has_said(self, "completed") { Ok(()) } else { Err(self.qemu.failure(failure)) }
    }

    /// Fails if the init has, or if QEMU has ended.
    pub fn check(&mut self) -> Result<()> {
        let (exit_error, console, release) =
            (self.qemu.exit_error(), files::tail(&self.console), &self.kernel.release);
        if let Some((cause, _)) = console.split_once(FAILED).and_then(|(_, rest)| rest.split_once('\n')) {
            return Err(Error::input(format!("on Linux {release}, {}", printable(cause.trim_end()))));
        }
        match exit_error {
            None => Ok(()),
            Some(error) if self.qemu.has_failed() => Err(error),
            Some(_) => Err(Error::failed(format!("Linux {release} has stopped{}", self.console())).help(
                "to start at all, a kernel needs CONFIG_BLK_DEV_INITRD, CONFIG_BINFMT_ELF and \
                 CONFIG_SERIAL_8250_CONSOLE, and a vmlinux CONFIG_PVH",
            )),
        }
    }

    /// The end of what the kernel has printed, to follow a message.
    pub fn console(&self) -> String {
        let text = files::tail(&self.console);
        let lines = Vec::from_iter(text.lines().map(|line| format!("\n  {}", printable(line.trim_end()))));
        lines[lines.len().saturating_sub(30)..].concat()
    }

    fn wait_until(&mut self, is_done: impl Fn(&mut Self) -> bool) -> Result<()> {
        for _ in 0..BOOT_ROUNDS {
            let health = self.check();
            if is_done(self) {
                return Ok(());
            } else if interrupt::requested() {
                return Err(Error::failed("interrupted while Linux was booting"));
            }
            health?;
            thread::sleep(POLL_INTERVAL);
        }
        Err(Error::failed(format!(
            "Linux {} did not boot in 20 minutes{}",
            self.kernel.release,
            self.console()
        )))
    }
}

/// Each socket has a cache and a NUMA node.
fn hardware([sockets, cores, threads]: [u16; 3]) -> String {
    let (cpus, memory) = (cores * threads, MEMORY_MIB.div_ceil(sockets));
    let node = |node: u16| {
        let (first, last) = (node * cpus, (node + 1) * cpus - 1);
        format!(
            " -object memory-backend-ram,id=n{node},size={memory}M -numa node,memdev=n{node},cpus={first}-{last}"
        )
    };
    format!(
        "{VIRTUAL_TIME} -cpu Westmere,+rdtscp -global migration.store-global-state=off -m {}M \
         -smp {},sockets={sockets},cores={cores},threads={threads}{}",
        memory * sockets,
        cpus * sockets,
        String::from_iter((0..sockets).map(node))
    )
}

fn initrd() -> io::Result<Vec<u8>> {
    let init = (cpio::NewcBuilder::new("init").mode(0o100_755), Cursor::new(images::LINUX_INIT));
    cpio::write_cpio([init].into_iter(), Vec::new())
}

/// The snapshot of `kernel` on a machine of this `shape`, from the cache. It boots the kernel if there is none.
fn snapshot(kernel: &LinuxKernel, shape: [u16; 3]) -> Result<File> {
    let cannot = |error| limits::cannot("keep a snapshot of Linux", &error);
    let (cache, mut key) = (kernel::cache()?, DefaultHasher::new());
    let qemu = Command::new("qemu-system-x86_64").arg("--version").output().map(|output| output.stdout).ok();
    (fs::read(&kernel.image).map_err(cannot)?, qemu, images::LINUX_INIT, COMMAND_LINE, hardware(shape))
        .hash(&mut key);
    let path = cache.join(format!("{:016x}.snapshot", key.finish()));

    // Whoever needs the same snapshot waits for it.
    let lock = File::create(path.with_extension("lock")).map_err(cannot)?;
    lock.lock().map_err(cannot)?;
    if !path.exists() {
        let [sockets, cores, threads] = shape;
        let what = format!("Linux {} on {sockets}x{cores}x{threads} CPUs, for a snapshot", kernel.release);
        lagvisor_images::status("Booting", &what);
        let partial = path.with_extension("partial");
        let file = File::create(&partial).map_err(cannot)?;
        Machine::new(kernel, shape, &file, "")?.save(&file)?;
        fs::rename(partial, &path).and_then(|()| remove_old_snapshots(&cache)).map_err(cannot)?;
    }
    let file = File::open(path).map_err(cannot)?;
    _ = file.set_modified(SystemTime::now());
    Ok(file)
}

fn remove_old_snapshots(cache: &Path) -> io::Result<()> {
    let files = fs::read_dir(cache)?.filter_map(|entry| Some(entry.ok()?.path()));
    let mut snapshots =
        Vec::from_iter(files.filter(|path| path.extension().is_some_and(|it| it == "snapshot")));
    snapshots.sort_by_cached_key(|path| path.metadata().and_then(|it| it.modified()).ok());
    snapshots.iter().rev().skip(SNAPSHOTS).for_each(|path| _ = fs::remove_file(path));
    Ok(())
}
