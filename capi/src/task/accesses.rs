//! Holds a task's accesses, and gives them in the forms that the runtime's builders take.
#![forbid(unsafe_code)]

use neardag::ranks::{SharedRead, SharedReduce, SharedWrite};
use neardag::{AnyAccess, Reduce};

/// An access of any kind.
pub(super) enum TaskAccess {
    /// A read, a write or a commuting access of local data.
    Plain(AnyAccess<'static, [u8]>),
    Reduce(Reduce<'static, [u8]>),
    SharedRead(SharedRead<'static, [u8]>),
    SharedWrite(SharedWrite<'static, [u8]>),
    SharedReduce(SharedReduce<'static, [u8]>),
}

/// An access of a local task. The runtime takes a tuple of options as an access list, but no enum;
/// so this has an option for each kind, of which just one is `Some`.
pub(crate) type LocalAccess = (Option<AnyAccess<'static, [u8]>>, Option<Reduce<'static, [u8]>>);

/// An access of a shared task, with an option for each kind, of which just one is `Some`.
pub(crate) type SharedAccess = (
    Option<AnyAccess<'static, [u8]>>,
    Option<SharedRead<'static, [u8]>>,
    Option<SharedWrite<'static, [u8]>>,
    Option<SharedReduce<'static, [u8]>>,
);

/// A task's accesses, in the program's order.
pub(crate) struct Accesses(pub(super) Vec<TaskAccess>);

impl Accesses {
    pub(super) fn has_shared_data(&self) -> bool {
        self.0.iter().any(|access| !matches!(access, TaskAccess::Plain(_) | TaskAccess::Reduce(_)))
    }

    pub(super) fn has_local_reduction(&self) -> bool {
        self.0.iter().any(|access| matches!(access, TaskAccess::Reduce(_)))
    }

    /// The list for a local task, which must have no shared data.
    pub(crate) fn local(self) -> Vec<LocalAccess> {
        let convert = |access| match access {
            TaskAccess::Plain(plain) => (Some(plain), None),
            TaskAccess::Reduce(reduce) => (None, Some(reduce)),
            _ => unreachable!("a local task has no shared data"),
        };
        self.0.into_iter().map(convert).collect()
    }

    /// The list for a shared task, which must have no local reduction.
    pub(crate) fn shared(self) -> Vec<SharedAccess> {
        let convert = |access| match access {
            TaskAccess::Plain(plain) => (Some(plain), None, None, None),
            TaskAccess::SharedRead(read) => (None, Some(read), None, None),
            TaskAccess::SharedWrite(write) => (None, None, Some(write), None),
            TaskAccess::SharedReduce(reduce) => (None, None, None, Some(reduce)),
            TaskAccess::Reduce(_) => unreachable!("a shared task has no local reduction"),
        };
        self.0.into_iter().map(convert).collect()
    }
}
