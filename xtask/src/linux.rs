//! Debian's Linux on the same QEMU as lagvisor, running one script from an initramfs.
//!
//! The kernel and busybox are unpacked under target/, never installed. On x86_64 other programs are this
//! machine's own, copied in with their libraries. On s390x there is only iperf3, from its packages. So this needs Debian on x86_64.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use lagvisor_images::{Arch, Result, status};
use xshell::{Shell, cmd};

use crate::shell::target_dir;
use crate::tools;

/// Debian 12's name for its 6.12 kernel, and then Debian 13's.
const KERNELS: [&str; 2] = ["linux-image-6.12-cloud-amd64", "linux-image-cloud-amd64"];
/// The packages of iperf3 and its libraries. Debian 13 has renamed one.
const IPERF3: &str = "^(iperf3|libiperf0|libc6|libsctp1|libssl3(t64)?)$";
/// With `rep movsb`, which QEMU runs a byte at a time, Linux would copy three times slower.
const CPU: &str = "max,-erms,-fsrm";
/// Linux is spared its defences against speculation, and zeroing what it allocates: lagvisor has neither.
pub const COMMAND_LINE: &str = "console=ttyS0 quiet panic=-1 tsc=reliable mitigations=off init_on_alloc=0";
/// The longest that one boot may take, in seconds.
const TIME_LIMIT: &str = "600";

/// The files of an initramfs, while they are being gathered.
pub struct Initramfs<'a> {
    sh: &'a Shell,
    arch: Arch,
    folder: PathBuf,
    pub kernel: PathBuf,
    /// The folder of that kernel's modules.
    modules: PathBuf,
}

/// A kernel and a packed initramfs.
pub struct Linux<'a> {
    sh: &'a Shell,
    arch: Arch,
    kernel: PathBuf,
    pub initramfs: PathBuf,
}

impl<'a> Initramfs<'a> {
    /// One for x86_64, with busybox and this machine's `programs`.
    pub fn new(sh: &'a Shell, name: &str, programs: &[&str]) -> Result<Self> {
        let root = Self::basic(sh, Arch::X86_64, name)?;
        for program in programs {
            tools::require(sh, program)?;
            let path = tools::find(sh, program).expect("it has just been installed");
            root.add_with_libraries(&path, &format!("bin/{program}"))?;
        }
        Ok(root)
    }

    /// One for either architecture, with busybox and iperf3.
    pub fn with_iperf3(sh: &'a Shell, arch: Arch, name: &str) -> Result<Self> {
        if arch == Arch::X86_64 {
            return Self::new(sh, name, &["iperf3"]);
        }
        let (root, packages) = (Self::basic(sh, arch, name)?, unpacked(sh, arch)?);
        root.add(&packages.join("usr/bin/iperf3"), "bin/iperf3")?;
        for folder in ["lib/s390x-linux-gnu", "usr/lib/s390x-linux-gnu"] {
            for library in
                sh.read_dir(packages.join(folder)).unwrap_or_default().iter().filter(|it| it.is_file())
            {
                root.add(library, &format!("lib/{}", library.file_name().unwrap_or_default().display()))?;
            }
        }
        Ok(root)
    }

    fn basic(sh: &'a Shell, arch: Arch, name: &str) -> Result<Self> {
        tools::qemu(sh, &[arch])?;
        let (packages, folder) = (unpacked(sh, arch)?, target_dir()?.join("bench").join(name));
        sh.remove_path(&folder)?;
        sh.create_dir(folder.join("lib"))?;
        let modules =
            sh.read_dir(in_usr(&packages, "lib/modules"))?.pop().ok_or("the kernel has no modules")?;
        if !modules.join("modules.dep").exists() {
            let (busybox, version) = (own_busybox(sh)?, modules.file_name().unwrap_or_default());
            let base = modules.ancestors().nth(3).expect("it is in lib/modules");
            cmd!(sh, "{busybox} depmod -b {base} {version}").quiet().run()?;
        }
        let mut boot_files = sh.read_dir(packages.join("boot"))?.into_iter();
        let kernel = boot_files.find(|path| path.to_string_lossy().contains("vmlinuz"));
        let kernel = kernel.ok_or("the kernel's package has no kernel")?;
        let root = Self { sh, arch, folder, kernel, modules };
        root.add(&in_usr(&packages, "bin/busybox"), "bin/busybox")?;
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

    /// Copies in the modules with these `names`, unless they are built in, and those that they need.
    fn add_modules(&self, names: &str) -> Result {
        let folder = format!("lib/modules/{}", self.modules.file_name().unwrap_or_default().display());
        let listing = self.sh.read_file(self.modules.join("modules.dep"))?;
        let is_named = |line: &&str| {
            let file =
                line.split([':', '.']).next().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
            names.split_whitespace().any(|name| name == file.replace('-', "_"))
        };
        let files = listing
            .lines()
            .filter(is_named)
            .flat_map(|line| line.split([':', ' ']))
            .filter(|it| !it.is_empty());
        files
            .chain(["modules.dep"])
            .try_for_each(|file| self.add(&self.modules.join(file), &format!("{folder}/{file}")))
    }

    /// Adds an init that loads `modules`, runs `script` and powers off, and packs the files.
    pub fn pack(self, modules: &str, script: &str) -> Result<Linux<'a>> {
        self.add_modules(modules)?;
        let Self { sh, arch, folder, kernel, .. } = self;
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
        let busybox = own_busybox(sh)?;
        let archive = cmd!(sh, "{busybox} cpio -o -H newc").stdin(files).output()?;
        sh.write_file(&initramfs, archive.stdout)?;
        Ok(Linux { sh, arch, kernel, initramfs })
    }
}

impl Linux<'_> {
    /// Boots it on `cpus` CPUs, and returns what it printed.
    pub fn boot(&self, cpus: usize) -> Result<String> {
        self.boot_with(cpus, "-accel tcg,thread=multi", COMMAND_LINE)
    }

    /// Likewise, with these options for QEMU, and this command line for the kernel.
    pub fn boot_with(&self, cpus: usize, options: &str, command_line: &str) -> Result<String> {
        let mut qemu = self.qemu(&["timeout", "--foreground", TIME_LIMIT], cpus, command_line);
        qemu.args(["-no-reboot", "-serial", "file:/dev/stdout", "-m", "2G"]).args(options.split(' '));
        Ok(self.sh.cmd(qemu.get_program()).args(qemu.get_args()).read()?)
    }

    /// A command that boots it under `wrapper`, on a machine that has yet to be given memory and devices.
    pub fn qemu(&self, wrapper: &[&str], cpus: usize, command_line: &str) -> Command {
        let (Self { sh, arch, kernel, initramfs }, cpus) = (self, cpus.to_string());
        let machine = if *arch == Arch::X86_64 { ["-cpu", CPU] } else { ["-machine", "s390-ccw-virtio"] };
        let arch = arch.name();
        cmd!(
            sh,
            "env {wrapper...} qemu-system-{arch} -nodefaults -nic none -display none {machine...} -smp {cpus}
             -kernel {kernel} -initrd {initramfs} -append {command_line}"
        )
        .into()
    }
}

/// Fails unless this machine can get Debian's Linux.
pub fn check_host(sh: &Shell) -> Result {
    if tools::find(sh, "apt-get").is_none() || std::env::consts::ARCH != "x86_64" {
        return Err("Linux under QEMU comes from Debian's packages, so this needs Debian on x86_64".into());
    }
    Ok(())
}

/// Where `path` is among unpacked `packages`. Debian 13 has moved it into /usr.
fn in_usr(packages: &Path, path: &str) -> PathBuf {
    if packages.join(path).exists() { packages.join(path) } else { packages.join("usr").join(path) }
}

/// A busybox that runs on this machine.
fn own_busybox(sh: &Shell) -> Result<PathBuf> {
    Ok(in_usr(&unpacked(sh, Arch::X86_64)?, "bin/busybox"))
}

/// The folder in which the packages for `arch` are unpacked.
fn unpacked(sh: &Shell, arch: Arch) -> Result<PathBuf> {
    let folder = target_dir()?.join(format!("bench/debian-{}", arch.name()));
    let partial = folder.with_extension("partial");
    if folder.exists() {
        return Ok(folder);
    }
    check_host(sh)?;
    sh.remove_path(&partial)?;
    let _inside = sh.push_dir(sh.create_dir(&partial)?);
    let (apt, kernels, version, programs): (&[&str], &[&str], _, _) = match arch {
        Arch::X86_64 => (&[], &KERNELS, "6.12", None),
        Arch::S390x => {
            // Its package lists are kept apart from the machine's own.
            let settings = r#"Dir::State "./"; Dir::State::status "/dev/null"; Dir::Cache "./"; APT::Sandbox::User "root";
                APT::Architecture "s390x"; APT::Architectures "s390x"; #clear APT::Update;"#;
            sh.write_file("apt.conf", settings)?;
            sh.create_dir("lists/partial")?;
            cmd!(sh, "apt-get -c apt.conf -qq update").quiet().run()?;
            (&["-c", "apt.conf"], &["linux-image-s390x"], "6.", Some(IPERF3))
        }
    };
    let listing = cmd!(sh, "apt-cache {apt...} depends {kernels...}").read()?;
    let mut names = listing.lines().filter_map(|line| line.trim().strip_prefix("Depends: "));
    let kernel = names.find(|name| name.contains(version));
    let kernel = kernel.ok_or_else(|| format!("apt knows of no Linux {version}: run `apt-get update`"))?;
    status("Downloading", &format!("{kernel} and busybox-static"));
    cmd!(sh, "apt-get {apt...} download -qq {kernel} busybox-static {programs...}").quiet().run()?;
    for package in sh.read_dir(".")?.iter().filter(|file| file.extension().is_some_and(|it| it == "deb")) {
        cmd!(sh, "dpkg-deb --extract {package} .").quiet().run()?;
    }
    fs::rename(partial, &folder)?;
    Ok(folder)
}
