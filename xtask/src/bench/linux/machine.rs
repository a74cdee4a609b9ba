//! Debian's Linux on the same QEMU as lagvisor, running one script from an initramfs.
//!
//! The kernel and busybox are unpacked under target/, never installed. Other programs are this
//! machine's own, copied in with their libraries. So this needs Debian on x86_64.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use lagvisor_images::{Arch, Result, output, run, status};

use crate::cargo::target_dir;
use crate::tools;

/// Debian 12's name for its 6.12 kernel, and then Debian 13's.
const KERNELS: [&str; 2] = ["linux-image-6.12-cloud-amd64", "linux-image-cloud-amd64"];
/// With `rep movsb`, which QEMU runs a byte at a time, Linux would copy three times slower.
pub const CPU: &str = "max,-erms,-fsrm";
/// Linux is spared its defences against speculation, and zeroing what it allocates: lagvisor has neither.
pub const COMMAND_LINE: &str = "console=ttyS0 quiet panic=-1 tsc=reliable mitigations=off init_on_alloc=0";
/// The longest that one boot may take, in seconds.
const TIME_LIMIT: &str = "600";

/// The files of an initramfs.
pub struct Root {
    folder: PathBuf,
    pub kernel: PathBuf,
}

impl Root {
    /// A root with busybox, the kernel's modules, and `programs`, each from Debian's package of that name.
    pub fn new(name: &str, programs: &[&'static str]) -> Result<Self> {
        tools::qemu(&[Arch::X86_64])?;
        let (base, folder) = (unpacked()?, target_dir()?.join("bench").join(name));
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(folder.join("lib"))?;
        let busybox = ["bin/busybox", "usr/bin/busybox"].map(|path| base.join(path));
        let modules = ["lib/modules", "usr/lib/modules"].map(|path| base.join(path));
        let existing = |paths: [PathBuf; 2]| {
            paths.into_iter().find(|path| path.exists()).ok_or("a package is incomplete")
        };
        run(Command::new("cp").arg("-r").arg(existing(modules)?).arg(folder.join("lib")))?;

        let boot = fs::read_dir(base.join("boot"))?.flatten();
        let kernel = boot.map(|file| file.path()).find(|path| path.to_string_lossy().contains("vmlinuz"));
        let root = Self { folder, kernel: kernel.ok_or("the kernel's package has no kernel")? };
        root.add(&existing(busybox)?, "bin/busybox")?;
        // This unpacks every module, which would take an emulated machine many seconds at each boot.
        for version in fs::read_dir(root.folder.join("lib/modules"))? {
            let mut depmod = Command::new(root.folder.join("bin/busybox"));
            run(depmod.args(["depmod", "-b"]).arg(&root.folder).arg(version?.file_name()))?;
        }
        for &program in programs {
            tools::require(program, |_| program)?;
            root.add_program(program)?;
        }
        Ok(root)
    }

    /// Copies a file in.
    pub fn add(&self, file: &Path, name: &str) -> Result {
        let copy = self.folder.join(name.trim_start_matches('/'));
        fs::create_dir_all(copy.parent().ok_or("a file has a folder")?)?;
        fs::copy(file, copy).map_err(|error| format!("cannot copy {}: {error}", file.display()))?;
        Ok(())
    }

    /// Copies in a program that is on the path, and its libraries.
    pub fn add_program(&self, program: &str) -> Result {
        let path = output(Command::new("which").arg(program).env("PATH", tools::path()))?;
        self.add(path.as_ref(), &format!("bin/{program}"))?;
        let libraries = output(Command::new("ldd").arg(&path))?;
        let mut libraries = libraries.split_whitespace().filter(|word| word.starts_with('/'));
        libraries.try_for_each(|library| self.add(library.as_ref(), library))
    }

    /// Makes an initramfs that loads `modules`, runs `script` and powers off.
    pub fn pack(&self, modules: &str, script: &str) -> Result<PathBuf> {
        let init = self.folder.join("init");
        let text = format!(
            "#!/bin/busybox sh
            export PATH=/bin
            /bin/busybox --install -s /bin
            mkdir -p /proc /sys /dev /tmp
            mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
            for module in {modules}; do modprobe $module; done
            {script}
            poweroff -f"
        );
        fs::write(&init, text)?;
        fs::set_permissions(&init, fs::Permissions::from_mode(0o755))?;
        let archive = self.folder.with_extension("cpio");
        let pack = "find . | bin/busybox cpio -o -H newc > \"$0\" 2> /dev/null";
        run(Command::new("sh").args(["-c", pack]).arg(&archive).current_dir(&self.folder))?;
        Ok(archive)
    }

    /// Boots an initramfs on `cpus` CPUs, and returns what it printed.
    pub fn boot(&self, initramfs: &Path, cpus: usize) -> Result<String> {
        self.boot_with(initramfs, cpus, "-accel tcg,thread=multi")
    }

    /// Likewise, with these options for how QEMU executes it.
    pub fn boot_with(&self, initramfs: &Path, cpus: usize, execution: &str) -> Result<String> {
        let machine = format!(
            "--foreground {TIME_LIMIT} qemu-system-x86_64 -nodefaults -nic none -display none -no-reboot \
             -serial file:/dev/stdout {execution} -cpu {CPU} -smp {cpus} -m 2G"
        );
        let mut qemu = Command::new("timeout");
        qemu.args(machine.split_whitespace()).args(["-append", COMMAND_LINE]);
        output(qemu.arg("-kernel").arg(&self.kernel).arg("-initrd").arg(initramfs))
    }
}

/// The folder in which the kernel and busybox are unpacked.
fn unpacked() -> Result<PathBuf> {
    let bench = target_dir()?.join("bench");
    let (folder, partial) = (bench.join("debian"), bench.join("debian.partial"));
    if folder.exists() {
        return Ok(folder);
    }
    if !tools::exists("apt-get") || std::env::consts::ARCH != "x86_64" {
        return Err("Linux under QEMU comes from Debian's packages, so this needs Debian on x86_64".into());
    }
    let listing = output(Command::new("apt-cache").arg("depends").args(KERNELS))?;
    let kernel = listing
        .lines()
        .filter_map(|line| line.trim().strip_prefix("Depends: "))
        .find(|name| name.contains("6.12"));
    let kernel = kernel.ok_or("apt knows of no Linux 6.12: run `apt-get update`")?;
    status("Downloading", &format!("{kernel} and busybox-static"));
    let _ = fs::remove_dir_all(&partial);
    fs::create_dir_all(&partial)?;
    run(Command::new("apt-get").args(["download", "-qq", kernel, "busybox-static"]).current_dir(&partial))?;
    for package in fs::read_dir(&partial)?.collect::<Vec<_>>() {
        run(Command::new("dpkg-deb").arg("-x").arg(package?.path()).arg(&partial))?;
    }
    fs::rename(partial, &folder)?;
    Ok(folder)
}
