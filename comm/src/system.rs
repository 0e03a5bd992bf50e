//! Every call that is particular to Linux.
//!
//! S1. Each pointer that is passed to the C library is to a live value of the type and the length that it expects. What
//!     a call fills is read only if the call has succeeded, or if it was valid before.
//! S2. `owned` is given only what a call that makes a descriptor has just returned.

use std::fs::{self, File};
use std::io::{self, Read};
use std::mem::ManuallyDrop;
use std::net::{SocketAddrV4, TcpStream};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileTypeExt;
use std::time::Duration;

use libloading::Library;

use crate::links::Interface;

pub(crate) fn random() -> io::Result<u128> {
    let mut bytes = [0; 16];
    File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    Ok(u128::from_le_bytes(bytes))
}

/// The room that is left in the file system of `path`.
pub(crate) fn free_bytes(path: &std::ffi::CStr) -> Option<u64> {
    let mut about = std::mem::MaybeUninit::<libc::statvfs>::uninit();
    // SAFETY: S1; the path ends in a zero, and the call fills `about` if it succeeds.
    let about = unsafe {
        (libc::statvfs(path.as_ptr(), about.as_mut_ptr()) == 0).then(|| about.assume_init())
    }?;
    Some(about.f_bavail.saturating_mul(about.f_frsize))
}

pub(crate) fn user() -> u32 {
    // SAFETY: S1; the call takes no pointers.
    unsafe { libc::geteuid() }
}

/// Names the running kernel.
pub(crate) fn host() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

/// Names this thread's namespaces of the given kinds.
pub(crate) fn namespaces(kinds: &[&str]) -> String {
    let name = |kind| fs::read_link(format!("/proc/thread-self/ns/{kind}")).unwrap_or_default();
    kinds.iter().map(|kind| name(kind).display().to_string()).collect()
}

/// Whether the kernel has a device of a class, such as `infiniband`.
pub(crate) fn has_device(class: &str) -> bool {
    fs::read_dir(format!("/sys/class/{class}")).is_ok_and(|mut devices| devices.next().is_some())
}

/// Whether this process is in another process group than `shell`, as a command that is typed there is.
pub(crate) fn is_in_own_process_group(shell: u32) -> bool {
    // SAFETY: S1; the calls take no pointers, and only look processes up.
    let [own, its] = [0, shell].map(|pid| unsafe { libc::getpgid(pid as _) });
    its > 0 && own != its
}

pub(crate) fn at_exit(handler: extern "C" fn()) {
    // SAFETY: S1; the handler is a safe function, which may run at any time.
    unsafe { libc::atexit(handler) };
}

/// The process's present limit on a resource, if it has one.
pub(crate) fn limit(resource: Limit) -> Option<u64> {
    let resource = match resource {
        Limit::Descriptors => libc::RLIMIT_NOFILE,
        Limit::LockedBytes => libc::RLIMIT_MEMLOCK,
    };
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: S1; the call writes one `rlimit`.
    unsafe { libc::getrlimit(resource, &mut limit) };
    Some(limit.rlim_cur).filter(|&limit| limit != libc::RLIM_INFINITY)
}

#[derive(Clone, Copy)]
pub(crate) enum Limit {
    Descriptors,
    LockedBytes,
}

/// The interfaces that are up, other than the loopback, each with its first IPv4 address.
pub(crate) fn interfaces() -> Vec<Interface> {
    let mut list = std::ptr::null_mut();
    let mut found = Vec::<Interface>::new();
    let routes = fs::read_to_string("/proc/thread-self/net/route").unwrap_or_default();
    let up = (libc::IFF_UP | libc::IFF_RUNNING) as u32;
    // SAFETY: S1; the list is valid until it is freed, and an address is what its family says.
    unsafe {
        if libc::getifaddrs(&mut list) != 0 {
            return found;
        }
        let ipv4 = |address: *mut libc::sockaddr| {
            if i32::from(address.as_ref()?.sa_family) != libc::AF_INET {
                return None;
            }
            Some(u32::from_be(address.cast::<libc::sockaddr_in>().read_unaligned().sin_addr.s_addr))
        };
        for entry in std::iter::successors(list.as_ref(), |entry| entry.ifa_next.as_ref()) {
            let name = std::ffi::CStr::from_ptr(entry.ifa_name).to_string_lossy().into_owned();
            // A name with a colon is a further address of another interface.
            let wanted = entry.ifa_flags & (up | libc::IFF_LOOPBACK as u32) == up
                && !name.contains(':')
                && found.iter().all(|known| known.name != name);
            if wanted
                && let Some(address) = ipv4(entry.ifa_addr)
                && let Some(mask) = ipv4(entry.ifa_netmask)
            {
                let megabits = number(&format!("/sys/class/net/{name}/speed")).unwrap_or(0);
                let is_default = routes
                    .lines()
                    .any(|route| route.split_whitespace().take(2).eq([&name[..], "00000000"]));
                found.push(Interface { name, address, mask, megabits, is_default });
            }
        }
        libc::freeifaddrs(list);
    }
    found
}

fn number(file: &str) -> Option<u32> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

/// Whether the kernel answers ARP on an interface only if it would route the answer by it.
pub(crate) fn filters_arp(interface: &str) -> bool {
    let setting = |name| number(&format!("/proc/sys/net/ipv4/conf/{name}/arp_filter"));
    setting("all").max(setting(interface)) == Some(1)
}

/// How many bytes the kernel has sent by an interface.
pub(crate) fn transmitted_bytes(interface: &str) -> Option<u64> {
    let table = fs::read_to_string("/proc/thread-self/net/dev").ok()?;
    let row =
        table.lines().find_map(|row| row.trim().strip_prefix(interface)?.strip_prefix(':'))?;
    row.split_whitespace().nth(8)?.parse().ok()
}

/// Takes over the descriptor that a system call has just returned, or gives the call's error.
fn owned(descriptor: i64) -> io::Result<OwnedFd> {
    let Ok(descriptor @ 0..) = RawFd::try_from(descriptor) else {
        return Err(io::Error::last_os_error());
    };
    // SAFETY: S2, so nothing else owns the descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
}

/// A descriptor of our own for a socket that the process has inherited.
pub(crate) fn copy_of_socket(descriptor: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: S2; the call only makes a descriptor.
    let copy =
        File::from(owned(unsafe { libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 3) }.into())?);
    if !copy.metadata()?.file_type().is_socket() {
        return Err(io::Error::other("it is no socket"));
    }
    Ok(copy.into())
}

/// A TCP socket whose connection may not have been made yet.
pub(crate) fn start_connecting(address: SocketAddrV4) -> io::Result<TcpStream> {
    let kind = libc::SOCK_STREAM | libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
    // SAFETY: S2; the call only makes a descriptor.
    let socket = owned(unsafe { libc::socket(libc::AF_INET, kind, 0) }.into())?;
    let address = libc::sockaddr_in {
        sin_family: libc::AF_INET as _,
        sin_port: address.port().to_be(),
        sin_addr: libc::in_addr { s_addr: address.ip().to_bits().to_be() },
        sin_zero: [0; 8],
    };
    // SAFETY: S1; the call reads an address of the size given. A failure shows in the socket's own error.
    unsafe {
        libc::connect(socket.as_raw_fd(), (&raw const address).cast(), size_of_val(&address) as _)
    };
    Ok(socket.into())
}

/// Whether the other end of a socket has closed it.
pub(crate) fn is_hung_up(socket: RawFd) -> bool {
    let mut entry = libc::pollfd { fd: socket, events: libc::POLLRDHUP, revents: 0 };
    // SAFETY: S1; the call is given one entry, and does not wait.
    unsafe { libc::poll(&mut entry, 1, 0) > 0 }
}

/// What `print` writes to a C stream, up to `most_bytes`.
pub(crate) fn printed(most_bytes: usize, print: impl FnOnce(*mut libc::FILE)) -> String {
    let mut text = vec![0_u8; most_bytes + 1];
    // SAFETY: S1; the stream writes within `text`, and is closed before `text` is read.
    unsafe {
        let stream = libc::fmemopen(text.as_mut_ptr().cast(), most_bytes, c"w".as_ptr());
        if !stream.is_null() {
            print(stream);
            libc::fclose(stream);
        }
    }
    std::ffi::CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().into_owned()
}

/// A descriptor that is readable once it has been written to.
pub(crate) fn eventfd() -> io::Result<File> {
    // SAFETY: S2; the call only makes a descriptor.
    owned(unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) }.into())
        .map(File::from)
}

/// A descriptor that is readable once the process has ended, even if nobody has reaped it.
pub(crate) fn watch_process(pid: u32) -> io::Result<OwnedFd> {
    // SAFETY: S2; the call only makes a descriptor.
    owned(unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) })
}

/// Whether the processor keeps loads in program order, so that [`read_process`] sees each part no
/// earlier than the part before.
pub(crate) const LOADS_ARE_ORDERED: bool = cfg!(target_arch = "x86_64");

/// Fills each part from its address in the process `pid`, one after another. Returns whether all
/// could be filled.
pub(crate) fn read_process<const N: usize>(pid: u32, mut parts: [(u64, &mut [u8]); N]) -> bool {
    let local = parts
        .each_mut()
        .map(|(_, into)| libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() });
    let remote: [_; N] = std::array::from_fn(|part| libc::iovec {
        iov_base: std::ptr::without_provenance_mut(parts[part].0 as usize),
        ..local[part]
    });
    // SAFETY: S1; the kernel writes only to the parts, and checks the other process's addresses.
    let read = unsafe {
        libc::process_vm_readv(pid as _, local.as_ptr(), N as _, remote.as_ptr(), N as _, 0)
    };
    usize::try_from(read) == Ok(local.iter().map(|part| part.iov_len).sum())
}

/// Waits until some of `descriptors` are readable, and says which.
pub(crate) fn poll(descriptors: &[RawFd], timeout: Duration) -> Vec<bool> {
    let entry = |&fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
    let mut entries: Vec<_> = descriptors.iter().map(entry).collect();
    let timeout =
        libc::timespec { tv_sec: timeout.as_secs() as _, tv_nsec: timeout.subsec_nanos().into() };
    // SAFETY: S1; the pointers are to values that outlast the call. An interruption only ends the wait early.
    unsafe { libc::ppoll(entries.as_mut_ptr(), entries.len() as _, &timeout, std::ptr::null()) };
    entries.iter().map(|entry| entry.revents != 0).collect()
}

/// Loads a library for good, and puts back the signal handlers that its initialiser takes.
///
/// # Safety
/// The library's initialiser must be sound to run.
pub(crate) unsafe fn load(
    name: &std::ffi::OsStr,
) -> Result<ManuallyDrop<Library>, libloading::Error> {
    let signals = [libc::SIGHUP, libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL];
    // SAFETY: the caller's promise, for the initialiser; and S1. A zeroed `sigaction` is valid, and each handler that
    // is set was there a moment ago.
    unsafe {
        let saved = signals.map(|signal| {
            let mut action = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            (signal, action)
        });
        let library = Library::new(name);
        for (signal, action) in saved {
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
        library.map(ManuallyDrop::new)
    }
}

/// Declares a struct of a library's functions, and `find`, which fills it.
macro_rules! functions {
    ($api:ident { $(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)* }) => {
        #[allow(non_snake_case, reason = "the library's own names")]
        pub(crate) struct $api {
            $(pub(crate) $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl $api {
            /// # Safety
            /// The library's functions must have the declared signatures.
            unsafe fn find(library: std::mem::ManuallyDrop<libloading::Library>) -> Result<Self, libloading::Error> {
                // SAFETY: the caller's promise, and the library stays loaded.
                unsafe { Ok(Self { $($name: *library.get(stringify!($name).as_bytes())?,)* }) }
            }
        }
    };
}
pub(crate) use functions;
