//! The call that makes device tasks share a permit.
#![forbid(unsafe_code)]

use crate::api::scope::Scope;
use crate::engines::device::residence::OpenStage;

impl Scope<'_, '_> {
    /// Makes the device tasks that `submit` submits share one permit of one device, and run one at a time.
    ///
    /// The stage keeps the permit from each task to the next, so none waits for one. It gives the
    /// permit up whenever none of its tasks is ready, as during CPU work. A scope's stages get their
    /// first permits in submission order. A stage inside another is part of the outer one.
    pub fn stage<R>(&self, submit: impl FnOnce() -> R) -> R {
        let _stage = OpenStage::begin(self.graph);
        submit()
    }
}
