//! Lets the network read and fill copies where they are. It never waits for room: what cannot have a
//! copy at once goes by way of the host.

use super::copies::State;
use super::{Admission, DatumId, DeviceId};

impl Admission {
    /// Pins a datum's copy for a send, if that is newer than the host's. Returns the copy's device.
    /// [`handle_unpinned`](Self::handle_unpinned) must follow.
    pub fn pin_for_send(&mut self, datum: DatumId) -> Option<DeviceId> {
        let owner = self.owner(datum)?;
        self.change(owner, datum, |copy| copy.pins += 1);
        Some(owner)
    }

    /// Pins room for a datum that has no copy, on the device with the most to spare, and returns that
    /// device. The room is there once the actions have been taken.
    /// [`handle_unpinned`](Self::handle_unpinned) must follow.
    pub fn pin_for_receive(&mut self, datum: DatumId, bytes: u64) -> Option<DeviceId> {
        let free_bytes = |id: DeviceId| {
            let device = &self.devices[id.0];
            device.limits.capacity_bytes - device.used_bytes()
        };
        let open = self.devices().filter(|id| !self.devices[id.0].exclusive);
        let device = open.max_by_key(|&id| free_bytes(id))?;
        let excess = bytes.saturating_sub(free_bytes(device));
        if excess > self.devices[device.0].copies.idle_bytes || !self.spill(device, excess, &[]) {
            return None;
        }
        self.change(device, datum, |copy| {
            debug_assert_eq!(copy.state, State::Absent);
            copy.state = State::Loading;
            copy.bytes = bytes;
            copy.pins += 1;
        });
        self.devices[device.0].note_peak();
        Some(device)
    }

    /// A datum has come from another rank, into the room that is pinned for it. The host lacks it.
    pub fn handle_received(&mut self, device: DeviceId, datum: DatumId) {
        self.clock += 1;
        let now = self.clock;
        self.change(device, datum, |copy| {
            copy.state = State::Dirty;
            copy.last_use = now;
        });
    }

    /// The network has let go of a copy; or of room that it has not filled, and that has been freed.
    pub fn handle_unpinned(&mut self, device: DeviceId, datum: DatumId) {
        self.change(device, datum, |copy| {
            copy.pins -= 1;
            if copy.state == State::Loading {
                copy.state = State::Absent;
            }
        });
        self.resume_write_backs(datum);
    }
}
