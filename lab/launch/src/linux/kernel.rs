//! Finds the kernel that `--kernel` names.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use lagvisor_base::error::{Error, Result};
use lagvisor_scenario::{LinuxKernel, Target};

/// Each numbered kernel, and the release of Debian that has it.
const NUMBERED: [(&str, &str); 2] = [("6.1", "bookworm"), ("6.12", "trixie")];
/// A `vmlinux` with debugging information is smaller than this.
const MOST_BYTES: u64 = 2 << 30;

/// The platform with the kernel of this number, or with this image. A numbered one is downloaded if it is not at hand.
pub fn find_linux(given: &str) -> Result<Target> {
    let (name, image) = match NUMBERED.iter().find(|(number, _)| *number == given.trim()) {
        Some((number, suite)) => (format!("linux-{number}"), download(number, suite)?),
        None => (given.to_owned(), given.into()),
    };
    let help = "give 6.1, 6.12, or the path of a bzImage or a vmlinux for x86_64";
    let refuse = |cause: String| Error::input(cause).at(format!("--kernel {given}")).help(help);
    let release =
        release(&image).map_err(|error| refuse(format!("cannot read {}: {error}", image.display())))?;
    let release =
        release.ok_or_else(|| refuse(format!("{} is no image of Linux for x86_64", image.display())))?;
    Ok(Target::Linux(Box::leak(Box::new(LinuxKernel { name, release, image }))))
}

/// The folder of the kernels and their snapshots.
pub fn cache() -> Result<PathBuf> {
    let cache = lagvisor_images::user_cache().map(|cache| cache.join("linux"));
    cache.filter(|folder| std::fs::create_dir_all(folder).is_ok()).ok_or_else(|| {
        Error::failed("cannot write to ~/.cache, where Linux's snapshots go")
            .help("set XDG_CACHE_HOME to another folder")
    })
}

fn download(number: &str, suite: &str) -> Result<PathBuf> {
    let image = cache()?.join(format!("vmlinuz-{number}"));
    lagvisor_images::debian::kernel(&image, suite).map_err(|why| {
        Error::failed(format!("cannot get Debian's Linux {number}: {why}")).help(format!(
            "give --kernel an image of your own, or copy boot/vmlinuz-* of the package that linux-image-cloud-amd64 \
             names in Debian {suite} to {}",
            image.display()
        ))
    })?;
    Ok(image)
}

/// What `uname -r` would say, if the file is a kernel.
fn release(image: &Path) -> io::Result<Option<String>> {
    let (mut file, mut bytes) = (File::open(image)?, Vec::new());
    (&mut file).take(64 << 10).read_to_end(&mut bytes)?;
    let number =
        |at: usize| bytes.get(at..at + 2).map(|two| usize::from(u16::from_le_bytes([two[0], two[1]])));
    let start = if bytes.get(0x202..0x206) == Some(b"HdrS") {
        // The boot protocol's header points to it.
        number(0x20e).map(|offset| offset + 0x200)
    } else if bytes.starts_with(b"\x7fELF") && number(18) == Some(62) {
        const BANNER: &[u8] = b"Linux version ";
        file.take(MOST_BYTES).read_to_end(&mut bytes)?;
        let is_banner = |text: &[u8]| text.starts_with(BANNER) && text[BANNER.len()].is_ascii_digit();
        bytes.windows(BANNER.len() + 1).position(is_banner).map(|at| at + BANNER.len())
    } else {
        None
    };
    let text = start.and_then(|start| bytes.get(start..)).unwrap_or_default();
    let release: String =
        text.iter().take(64).take_while(|c| c.is_ascii_graphic()).map(|&c| char::from(c)).collect();
    Ok(release.starts_with(|c: char| c.is_ascii_digit()).then_some(release))
}
