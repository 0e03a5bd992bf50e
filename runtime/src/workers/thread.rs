//! Starts a thread that may run tasks: with a task's stack, a guard for it, and all of the runtime's cores.
#![forbid(unsafe_code)]

use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use neardag_topology::{Crew, WorkerId};

use super::team::Team;
use super::worker::watch_stack;
use crate::support::arena::Stable;
use crate::support::error::{Error, ErrorKind};
use crate::support::platform;
use crate::support::sanitizer::SanitizerRegion;
use crate::support::stack::Guard;
use crate::support::sync::lock;

/// What the program has each worker's thread call before its first task.
pub(crate) type StartHook = dyn Fn(WorkerId) + Send + Sync;

pub(crate) fn spawn(
    team: Stable<Team>,
    name: String,
    body: impl FnOnce() + Send + 'static,
) -> Result<JoinHandle<()>, Error> {
    // A thread that cannot be started drops its closure, and the next try needs the body again.
    let body = Arc::new(Mutex::new(Some(body)));
    let thread = team.stack.narrowing(|size| {
        let body = Arc::clone(&body);
        let serve = move || {
            let _ours = SanitizerRegion::in_library();
            platform::mark_as_runtime_thread();
            widen_mask(&team.machine.crew);
            let body = lock(&body).take().expect("only one try starts a thread");
            Guard::on_this_thread(size, |guard| match guard {
                Ok(guard) => watch_stack(&team, guard.addresses(), body),
                Err(cause) => {
                    team.warnings
                        .add(format!("a thread's stack has only a page to guard it: {cause}"));
                    body();
                }
            });
        };
        std::thread::Builder::new().name(name.clone()).stack_size(size.mapped_bytes()).spawn(serve)
    });
    thread.map_err(|cause| {
        let cause = format!(
            "cannot start the thread {name}, with a stack of {} bytes (NEARDAG_STACK_SIZE): {cause}",
            team.stack.bytes
        );
        Error::new(ErrorKind::System, cause)
    })
}

/// A thread inherits its starter's mask, which OpenMP may have narrowed to one core.
pub(crate) fn widen_mask(crew: &Crew) {
    // If the kernel refuses, it refuses the workers too, and they say so.
    _ = crew.topology().bind_this_thread(&crew.topology().cpus());
}
