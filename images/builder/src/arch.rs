//! The architectures, and what each is called by the tools.

/// An instruction set that the images are built for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    /// 64-bit x86, little-endian.
    X86_64,
    /// z/Architecture, big-endian.
    S390x,
}

impl Arch {
    /// Both of them.
    pub const ALL: [Self; 2] = [Self::X86_64, Self::S390x];

    /// Its name in `--arch` and in `qemu-system-NAME`.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::S390x => "s390x",
        }
    }

    /// Its Rust target. Neither uses a floating-point or vector register.
    pub fn target(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64-unknown-none",
            Self::S390x => "s390x-unknown-none-softfloat",
        }
    }

    /// What the target's defaults leave to be said.
    pub(crate) fn rustflags(self) -> &'static [&'static str] {
        match self {
            Self::X86_64 => &["-Crelocation-model=static"],
            // The first model with atomic adds and conditional loads, which spare QEMU many branches.
            Self::S390x => &["-Ctarget-cpu=z196"],
        }
    }
}
