//! What a task has been counted as in the forecasts, until it has ended.
#![forbid(unsafe_code)]

use std::time::Duration;

use neardag_schedulers::internal::{BacklogEntry, Booking};

use super::manager::DeviceManager;
use crate::support::arena::Stable;

/// When dropped, tells the forecasts how long the task's body took, if it succeeded and was timed.
pub(super) struct Bookings {
    manager: Stable<DeviceManager>,
    /// Set only for a task whose side the forecasts chose.
    pub(super) side: Option<Booking>,
    /// Set only for a task that has gone to one of several devices.
    pub(super) device: Option<BacklogEntry>,
    pub(super) took: Option<Duration>,
}

impl Bookings {
    pub(super) fn none(manager: Stable<DeviceManager>) -> Self {
        Self { manager, side: None, device: None, took: None }
    }

    pub(super) fn take(&mut self) -> Self {
        std::mem::replace(self, Self::none(self.manager))
    }

    pub(super) fn want_time(&self) -> bool {
        self.side.as_ref().is_some_and(Booking::wants_time)
            || self.device.as_ref().is_some_and(BacklogEntry::wants_time)
    }
}

impl Drop for Bookings {
    fn drop(&mut self) {
        if self.side.is_none() && self.device.is_none() {
            return;
        }
        // The admission is not touched, so this frees nothing, and runs none of a back end's code.
        self.manager.update(|state| {
            if let Some(booking) = self.side.take() {
                state.forecasts.settle(booking, self.took);
            }
            if let Some(share) = self.device.take() {
                state.balance.settle(share, self.took);
            }
        });
    }
}
