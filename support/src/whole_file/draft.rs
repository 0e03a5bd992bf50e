//! The draft of a file, which leaves nothing behind unless it is published.
//!
//! Where the file system allows, a draft has no name while it is written, so the kernel removes it
//! however the process ends. Elsewhere, as on NFS, it has a hidden name; so has any draft for the
//! moment before it replaces an old file. A library may take no signals, but a program that does can
//! have those names listed, and remove them before it dies.
//!
//! W1. The paths that `linkat` is given are C strings that outlive the call.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

/// The hidden names in use, if the program has asked for a list. A name is made and listed under the lock.
static LISTED: OnceLock<Mutex<Vec<PathBuf>>> = OnceLock::new();

fn listed() -> Option<MutexGuard<'static, Vec<PathBuf>>> {
    Some(LISTED.get()?.lock().unwrap_or_else(PoisonError::into_inner))
}

pub(super) fn start_listing() {
    LISTED.get_or_init(Mutex::default);
}

/// Removes the listed drafts, and keeps the lock for good so that no other is given a name.
pub(super) fn abandon_all() {
    let Some(names) = listed() else { return };
    for name in names.iter() {
        _ = fs::remove_file(name);
    }
    std::mem::forget(names);
}

/// A hidden name beside a target, which is removed when this is dropped unless it has been renamed.
struct HiddenName {
    path: PathBuf,
    exists: bool,
}

impl HiddenName {
    /// Calls `make` with new names until one is free.
    fn make(target: &Path, make: &mut dyn FnMut(&Path) -> io::Result<()>) -> io::Result<Self> {
        static DRAFTS: AtomicU64 = AtomicU64::new(0);
        let mut names = listed();
        loop {
            let name = format!(".neardag-{}-{}", std::process::id(), DRAFTS.fetch_add(1, Relaxed));
            let path = target.with_file_name(name);
            match make(&path) {
                // A process on another host, or one that was killed, may have had our id.
                Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => continue,
                made => made?,
            }
            if let Some(names) = &mut names {
                names.push(path.clone());
            }
            return Ok(Self { path, exists: true });
        }
    }

    fn rename(mut self, target: &Path) -> io::Result<()> {
        fs::rename(&self.path, target)?;
        self.exists = false;
        Ok(())
    }
}

impl Drop for HiddenName {
    fn drop(&mut self) {
        if self.exists {
            _ = fs::remove_file(&self.path);
        }
        if let Some(mut names) = listed() {
            names.retain(|name| *name != self.path);
        }
    }
}

pub(super) struct DraftFile<'a> {
    target: &'a Path,
    pub(super) file: File,
    name: Option<HiddenName>,
}

impl<'a> DraftFile<'a> {
    /// An empty draft in the folder of `target`, with the owner and permissions of the old file there.
    pub(super) fn of(target: &'a Path) -> io::Result<Self> {
        let folder = target.parent().unwrap_or(target);
        match File::options().read(true).write(true).custom_flags(libc::O_TMPFILE).open(folder) {
            Ok(file) => Self { target, file, name: None }.inheriting(),
            // If the folder is at fault, and not the file system, this fails too and says why.
            Err(_) => Self::named(target),
        }
    }

    fn named(target: &'a Path) -> io::Result<Self> {
        let mut file = None;
        let name = HiddenName::make(target, &mut |path| match File::create_new(path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                Err(io::Error::new(cause.kind(), "its folder does not exist"))
            }
            made => made.map(|made| file = Some(made)),
        })?;
        let file = file.expect("the name was made by creating the file");
        Self { target, file, name: Some(name) }.inheriting()
    }

    fn inheriting(self) -> io::Result<Self> {
        if let Ok(old) = fs::metadata(self.target) {
            // Only root can give a file away.
            _ = fchown(&self.file, Some(old.uid()), Some(old.gid()));
            self.file.set_permissions(old.permissions())?;
        }
        Ok(self)
    }

    /// Makes the draft the target, in one step.
    pub(super) fn publish(mut self) -> io::Result<()> {
        self.file.sync_all()?;
        if let Some(name) = self.name.take() {
            return name.rename(self.target);
        }
        if self.link(self.target).is_ok() {
            return Ok(());
        }
        // A link cannot replace an old file, but a renaming can.
        if let Ok(name) = HiddenName::make(self.target, &mut |path| self.link(path)) {
            return name.rename(self.target);
        }
        // There is no `/proc`, or links are refused.
        let mut copy = Self::named(self.target)?;
        self.file.rewind()?;
        io::copy(&mut self.file, &mut copy.file)?;
        copy.publish()
    }

    /// Gives an unnamed draft a name that is not in use.
    fn link(&self, path: &Path) -> io::Result<()> {
        let from = CString::new(format!("/proc/self/fd/{}", self.file.as_raw_fd()))?;
        let to = CString::new(path.as_os_str().as_bytes())?;
        let here = libc::AT_FDCWD;
        // SAFETY: W1.
        let status = unsafe {
            libc::linkat(here, from.as_ptr(), here, to.as_ptr(), libc::AT_SYMLINK_FOLLOW)
        };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}
