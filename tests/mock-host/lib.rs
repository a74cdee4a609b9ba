//! Preloaded into lagvisor and QEMU, this makes Linux behave as the host that `MOCK_HOST` names.
//!
//! | name | behaviour |
//! |---|---|
//! | `macos` | there is no `memfd_create`, and opening a descriptor by path shares its offset |
//! | `fail-entry`, `internal-error` | `KVM_RUN` ends with that exit |
//! | `no-threads` | `KVM_RUN` fails as when KVM cannot start a VM's worker thread |
//! | `unstable-tsc` | a vCPU's time-stamp offset does not stay 0 |
//!
//! On x86_64 a variadic function is called like any other, so these can replace the C library's.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_uint, c_ulong};
use std::{env, ptr};

const KVM_CREATE_VCPU: c_ulong = 0xae41;
const KVM_RUN: c_ulong = 0xae80;
const KVM_GET_DEVICE_ATTR: c_ulong = 0x4018_aee2;
const KVM_EXIT_FAIL_ENTRY: u64 = 9;
const KVM_EXIT_INTERNAL_ERROR: u64 = 17;

thread_local! {
    /// The `struct kvm_run` of the last vCPU that this thread made, which is its only one in the tests.
    static RUN_PAGE: Cell<*mut u64> = const { Cell::new(ptr::null_mut()) };
}

fn host() -> String {
    env::var("MOCK_HOST").unwrap_or_default()
}

fn fail(error: c_int) -> c_int {
    // SAFETY: the C library gives each thread a valid `errno`.
    unsafe { *libc::__errno_location() = error };
    -1
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memfd_create(name: *const c_char, flags: c_uint) -> c_int {
    if host() == "macos" {
        return fail(libc::ENOSYS);
    }
    // SAFETY: this is the call that the caller asked for.
    unsafe { libc::syscall(libc::SYS_memfd_create, name, flags) as c_int }
}

/// On macOS, the descriptor that opening `path` would duplicate.
fn descriptor_named(path: &CStr) -> Option<c_int> {
    let (_, number) = path.to_str().ok()?.rsplit_once("/fd/")?;
    number.parse().ok().filter(|_| host() == "macos")
}

#[unsafe(no_mangle)]
unsafe extern "C" fn open64(path: *const c_char, flags: c_int, mode: c_uint) -> c_int {
    // SAFETY: the caller passes a C string, and this is the call that it asked for.
    unsafe {
        match descriptor_named(CStr::from_ptr(path)) {
            Some(descriptor) => libc::dup(descriptor),
            None => libc::syscall(libc::SYS_open, path, flags, mode) as c_int,
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fopen64(path: *const c_char, mode: *const c_char) -> *mut libc::FILE {
    // SAFETY: the caller passes two C strings. On a 64-bit machine `fopen` is the same function.
    unsafe {
        match descriptor_named(CStr::from_ptr(path)) {
            Some(descriptor) => libc::fdopen(libc::dup(descriptor), mode),
            None => libc::fopen(path, mode),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(descriptor: c_int, request: c_ulong, argument: *mut u64) -> c_int {
    let exit = |reason, code| {
        // SAFETY: the page is mapped. Its second word begins with the reason, and its fifth with the code.
        unsafe { (*RUN_PAGE.get().add(1), *RUN_PAGE.get().add(4)) = (reason, code) };
        0
    };
    // SAFETY: the third word of a `struct kvm_device_attr` points to its value. A vCPU can be mapped, and
    // any other call is the one that the caller asked for.
    unsafe {
        match (request, host().as_str()) {
            (KVM_RUN, "fail-entry") => exit(KVM_EXIT_FAIL_ENTRY, 0x8000_0021),
            (KVM_RUN, "internal-error") => exit(KVM_EXIT_INTERNAL_ERROR, 3),
            (KVM_RUN, "no-threads") => fail(libc::EAGAIN),
            (KVM_GET_DEVICE_ATTR, "unstable-tsc") => {
                *(*argument.add(2) as *mut u64) = u64::MAX;
                0
            }
            _ => {
                let result = libc::syscall(libc::SYS_ioctl, descriptor, request, argument) as c_int;
                if request == KVM_CREATE_VCPU {
                    let access = libc::PROT_READ | libc::PROT_WRITE;
                    RUN_PAGE
                        .set(libc::mmap(ptr::null_mut(), 4096, access, libc::MAP_SHARED, result, 0).cast());
                }
                result
            }
        }
    }
}
