//! Debian's Linux on the same QEMU as lagvisor, running one script from an initramfs.
//!
//! The kernel and busybox are unpacked under target/, never installed. Other programs are this
//! machine's own, copied in with their libraries. So this needs Debian on x86_64.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use lagvisor_images::{Arch, Result, status};
use xshell::{Shell, cmd};

use crate::shell::target_dir;
use crate::tools;

/// Debian 12's name for its 6.12 kernel, and then Debian 13's.
const KERNELS: [&str; 2] = ["linux-image-6.12-cloud-amd64", "linux-image-cloud-amd64"];
/// With `rep movsb`, which QEMU runs a byte at a time, Linux would copy three times slower.
const CPU: &str = "max,-erms,-fsrm";
/// Linux is spared its defences against speculation, and zeroing what it allocates: lagvisor has neither.
pub const COMMAND_LINE: &str = "console=ttyS0 quiet panic=-1 tsc=reliable mitigations=off init_on_alloc=0";
/// The longest that one boot may take, in seconds.
const TIME_LIMIT: &str = "600";

/// The files of an initramfs, while they are being gathered.
pub struct Initramfs<'a> {
    sh: &'a Shell,
    folder: PathBuf,
    pub kernel: PathBuf,
}

/// A kernel and a packed initramfs.
pub struct Linux<'a> {
    sh: &'a Shell,
    kernel: PathBuf,
    pub initramfs: PathBuf,
}

impl<'a> Initramfs<'a> {
    /// One with busybox, the kernel's modules, and this machine's `programs`.
    pub fn new(sh: &'a Shell, name: &str, programs: &[&str]) -> Result<Self> {
        tools::qemu(sh, &[Arch::X86_64])?;
        let (packages, folder) = (unpacked(sh)?, target_dir()?.join("bench").join(name));
        sh.remove_path(&folder)?;
        sh.create_dir(folder.join("lib"))?;
        // Debian 13 has moved these into /usr.
        let [busybox, modules] = ["bin/busybox", "lib/modules"].map(|path| match packages.join(path) {
            old if old.exists() => old,
            _ => packages.join("usr").join(path),
        });
        cmd!(sh, "cp -r {modules} {folder}/lib").quiet().run()?;
        // This unpacks every module, which would take an emulated machine many seconds at each boot.
        for version in sh.read_dir(modules)?.iter().filter_map(|folder| folder.file_name()) {
            cmd!(sh, "{busybox} depmod -b {folder} {version}").quiet().run()?;
        }

        let mut boot_files = sh.read_dir(packages.join("boot"))?.into_iter();
        let kernel = boot_files.find(|path| path.to_string_lossy().contains("vmlinuz"));
        let root = Self { sh, folder, kernel: kernel.ok_or("the kernel's package has no kernel")? };
        root.add(&busybox, "bin/busybox")?;
        for program in programs {
            tools::require(sh, program)?;
            let path = tools::find(sh, program).expect("it has just been installed");
            root.add_with_libraries(&path, &format!("bin/{program}"))?;
        }
        Ok(root)
    }

    /// Copies a file in, as `name`.
    pub fn add(&self, file: &Path, name: &str) -> Result {
        let copy = self.folder.join(name.trim_start_matches('/'));
        self.sh.create_dir(copy.parent().expect("it is inside the folder"))?;
        Ok(self.sh.copy_file(file, copy)?)
    }

    /// Copies a program in, as `name`, and the libraries that it needs.
    pub fn add_with_libraries(&self, program: &Path, name: &str) -> Result {
        self.add(program, name)?;
        let listing = cmd!(self.sh, "ldd {program}").read()?;
        let mut libraries = listing.split_whitespace().filter(|word| word.starts_with('/'));
        libraries.try_for_each(|library| self.add(library.as_ref(), library))
    }

    /// Adds an init that loads `modules`, runs `script` and powers off, and packs the files.
    pub fn pack(self, modules: &str, script: &str) -> Result<Linux<'a>> {
        let Self { sh, folder, kernel } = self;
        let init = format!(
            "#!/bin/busybox sh
            export PATH=/bin
            /bin/busybox --install -s /bin
            mkdir -p /proc /sys /dev /tmp
            mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
            for module in {modules}; do modprobe $module; done
            {script}
            poweroff -f"
        );
        sh.write_file(folder.join("init"), init)?;
        fs::set_permissions(folder.join("init"), Permissions::from_mode(0o755))?;
        let (initramfs, _inside) = (folder.with_extension("cpio"), sh.push_dir(&folder));
        let files = cmd!(sh, "find .").read()?;
        let archive = cmd!(sh, "{folder}/bin/busybox cpio -o -H newc").stdin(files).output()?;
        sh.write_file(&initramfs, archive.stdout)?;
        Ok(Linux { sh, kernel, initramfs })
    }
}

impl Linux<'_> {
    /// Boots it on `cpus` CPUs, and returns what it printed.
    pub fn boot(&self, cpus: usize) -> Result<String> {
        self.boot_with(cpus, "-accel tcg,thread=multi", COMMAND_LINE)
    }

    /// Likewise, with these options for QEMU, and this command line for the kernel.
    pub fn boot_with(&self, cpus: usize, options: &str, command_line: &str) -> Result<String> {
        let (Self { sh, kernel, initramfs }, cpus, options) = (self, cpus.to_string(), options.split(' '));
        let qemu = cmd!(
            sh,
            "timeout --foreground {TIME_LIMIT} qemu-system-x86_64 -nodefaults -nic none -display none -no-reboot
             -serial file:/dev/stdout {options...} -cpu {CPU} -smp {cpus} -m 2G
             -kernel {kernel} -initrd {initramfs} -append {command_line}"
        );
        Ok(qemu.read()?)
    }
}

/// The folder in which the kernel and busybox are unpacked.
fn unpacked(sh: &Shell) -> Result<PathBuf> {
    let (folder, partial) = (target_dir()?.join("bench/debian"), target_dir()?.join("bench/debian.partial"));
    if folder.exists() {
        return Ok(folder);
    }
    if tools::find(sh, "apt-get").is_none() || std::env::consts::ARCH != "x86_64" {
        return Err("Linux under QEMU comes from Debian's packages, so this needs Debian on x86_64".into());
    }
    let listing = cmd!(sh, "apt-cache depends {KERNELS...}").read()?;
    let mut names = listing.lines().filter_map(|line| line.trim().strip_prefix("Depends: "));
    let kernel = names.find(|name| name.contains("6.12"));
    let kernel = kernel.ok_or("apt knows of no Linux 6.12: run `apt-get update`")?;
    status("Downloading", &format!("{kernel} and busybox-static"));
    sh.remove_path(&partial)?;
    let _inside = sh.push_dir(sh.create_dir(&partial)?);
    cmd!(sh, "apt-get download -qq {kernel} busybox-static").quiet().run()?;
    for package in sh.read_dir(".")? {
        cmd!(sh, "dpkg-deb --extract {package} .").quiet().run()?;
    }
    fs::rename(partial, &folder)?;
    Ok(folder)
}
