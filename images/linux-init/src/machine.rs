//! Setting Linux up: its file systems, its CPUs, its scheduler's settings and its cgroups.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use lagvisor_abi::linux::{Cgroup, Setting, WeightSetting};
use lagvisor_sched::Weight;

use crate::sys::{self, File};
use crate::{Result, cpu};

/// The error of a call that fails because the kernel lacks an `option`.
pub fn needs(option: &str) -> impl FnOnce(usize) -> String {
    move |_| format!("the kernel needs {option}")
}

pub fn mount() -> Result {
    for (kind, path, option) in [
        (c"proc", "/proc", "CONFIG_PROC_FS"),
        (c"sysfs", "/sys", "CONFIG_SYSFS"),
        (c"tracefs", "/tracing", "CONFIG_EVENT_TRACING, which CONFIG_FTRACE gives"),
    ] {
        sys::make_folder(path).and_then(|_| sys::mount(kind, path)).map_err(needs(option))?;
    }
    sys::read("/proc/self/schedstat").map_err(needs("CONFIG_SCHED_INFO, which CONFIG_SCHEDSTATS gives"))?;
    let word = 0.into();
    sys::futex(&word, sys::Futex::Wake, 1).map(drop).map_err(needs("CONFIG_FUTEX"))
}

/// Brings every CPU online, and returns their number. Linux 6.1 hangs in virtual time if it does that as it boots: with
/// all other CPUs idle, the clock jumps ahead of the one that is starting. So a thread keeps one busy meanwhile.
pub fn start_cpus() -> Result<usize> {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    let stay_busy = || {
        while !IS_DONE.load(Relaxed) {
            cpu::lap(100);
        }
    };
    sys::spawn(None, stay_busy).map_err(needs("the system call clone3, of Linux 5.7 or later"))?;
    let mut cpus = 1;
    while sys::write(&format!("/sys/devices/system/cpu/cpu{cpus}/online"), "1").is_ok() {
        cpus += 1;
    }
    IS_DONE.store(true, Relaxed);
    Ok(cpus)
}

pub fn apply(settings: &[Setting]) -> Result {
    const DEBUG: &str = "CONFIG_DEBUG_FS, and before Linux 6.15 CONFIG_SCHED_DEBUG, for [linux]";
    if settings.is_empty() {
        return Ok(());
    }
    sys::make_folder("/debug").and_then(|_| sys::mount(c"debugfs", "/debug")).map_err(needs(DEBUG))?;
    let features = sys::read("/debug/sched/features").map_err(needs(DEBUG))?;
    for setting in settings {
        match setting {
            Setting::Feature(name, on) => {
                let text = format!("{}{name}", if *on { "" } else { "NO_" });
                sys::write("/debug/sched/features", &text).map_err(|_| {
                    let names = features.split_whitespace().map(|name| name.trim_start_matches("NO_"));
                    format!("the kernel has no feature {name}. It has {}", Vec::from_iter(names).join(", "))
                })?
            }
            Setting::Tunable(name, value) => {
                let paths = [format!("/debug/sched/{name}"), format!("/proc/sys/kernel/sched_{name}")];
                let path = paths.iter().find(|path| sys::read(path).is_ok()).ok_or_else(|| {
                    format!("the kernel has no tunable {name}: neither sched/{name} in debugfs nor kernel.sched_{name}")
                })?;
                sys::write(path, value)
                    .map_err(|_| format!("the kernel refuses {value} for its tunable {name}"))?
            }
        };
    }
    Ok(())
}

/// A cgroup that has been made.
pub struct CgroupFolder {
    pub folder: File,
    path: String,
    weight: File,
    nice: File,
}

impl CgroupFolder {
    /// They are threaded, so a group can hold both threads and other groups.
    pub fn make_all(cgroups: &[Cgroup]) -> Result<Vec<Self>> {
        let mut made: Vec<Self> = Vec::new();
        if !cgroups.is_empty() {
            let mounted = sys::make_folder("/cgroup").and_then(|_| sys::mount(c"cgroup2", "/cgroup"));
            mounted.map_err(needs("CONFIG_CGROUPS"))?;
        }
        for (index, cgroup) in cgroups.iter().enumerate() {
            let parent = cgroup.parent.map_or("/cgroup", |parent| &made[parent].path);
            let new = Self::make(parent, index).map_err(needs("CONFIG_FAIR_GROUP_SCHED"))?;
            new.set_weight(cgroup.shares);
            if let Some((quota, period)) = cgroup.quota {
                let text = format!("{} {}", quota.0 / 1000, period.0 / 1000);
                sys::write(&format!("{}/cpu.max", new.path), &text).map_err(needs("CONFIG_CFS_BANDWIDTH"))?;
            }
            made.push(new);
        }
        Ok(made)
    }

    fn make(parent: &str, index: usize) -> sys::Result<Self> {
        let path = format!("{parent}/{index}");
        sys::write(&format!("{parent}/cgroup.subtree_control"), "+cpu")?;
        sys::make_folder(&path)?;
        sys::write(&format!("{path}/cgroup.type"), "threaded")?;
        let [weight, nice] =
            ["", ".nice"].map(|end| File::open(&format!("{path}/cpu.weight{end}"), File::WRITE));
        Ok(Self { folder: File::open(&path, File::READ)?, path, weight: weight?, nice: nice? })
    }

    pub fn set_weight(&self, weight: Weight) {
        let (file, number) = match WeightSetting::of_cgroup(weight).expect("the lab has checked each weight")
        {
            WeightSetting::Nice(nice) => (self.nice, nice),
            WeightSetting::CpuWeight(weight) => (self.weight, weight as i32),
        };
        let mut digits = [b' '; 8];
        let text = write_number(&mut digits, number);
        file.write(text).expect("the kernel takes every such weight");
    }
}

/// `number` as text, without the allocator: a thread may change its weight on every pass.
fn write_number(digits: &mut [u8; 8], number: i32) -> &[u8] {
    let (mut start, mut rest) = (digits.len(), number.unsigned_abs());
    while rest > 0 || start == digits.len() {
        start -= 1;
        (digits[start], rest) = (b'0' + (rest % 10) as u8, rest / 10);
    }
    digits[start - 1] = if number < 0 { b'-' } else { b'+' };
    &digits[start - 1..]
}
