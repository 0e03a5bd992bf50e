//! Makes the host's versions of data current.

use super::copies::State;
use super::{Action, Admission, AfterWriteBack, DatumId, DeviceId, Reason, TaskId, WriteBack};

impl Admission {
    /// The host wants the current versions of some data. [`Action::WrittenBack`] follows with `id`.
    pub fn handle_write_back(&mut self, id: TaskId, mut data: Vec<(DatumId, AfterWriteBack)>) {
        while let Some(&(datum, after)) = data.last() {
            if let Some(owner) = self.owner(datum) {
                if self.copy(owner, datum).state == State::Dirty && after != AfterWriteBack::Forget
                {
                    self.save(owner, datum, Reason::Coherence);
                }
                if self.copy(owner, datum).state == State::Saving {
                    self.write_backs.entry(datum).or_default().push(WriteBack { id, data });
                    return;
                }
            }
            // A copy that has come from another rank may still be on its way to further ones.
            let is_pinned = |device| self.copy(device, datum).pins > 0;
            if after != AfterWriteBack::Keep && self.devices().any(is_pinned) {
                self.write_backs.entry(datum).or_default().push(WriteBack { id, data });
                return;
            }
            for device in self.devices() {
                if after != AfterWriteBack::Keep && self.copy(device, datum).is_valid() {
                    self.free(device, datum, Reason::Coherence);
                }
            }
            data.pop();
        }
        self.actions.push_back(Action::WrittenBack(id));
    }

    /// A save has ended. If it failed, the caller must see that nobody uses the datum.
    pub fn handle_saved(&mut self, device: DeviceId, datum: DatumId) {
        self.change(device, datum, |copy| copy.state = State::Clean);
        self.resume_write_backs(datum);
    }

    pub(super) fn resume_write_backs(&mut self, datum: DatumId) {
        for WriteBack { id, data } in self.write_backs.remove(&datum).unwrap_or_default() {
            self.handle_write_back(id, data);
        }
    }
}
