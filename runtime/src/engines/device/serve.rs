//! The loop of a device thread, which has a stream of its own and carries out one command at a time.

use super::manager::DeviceManager;
use super::state::DeviceCommand;
use super::thread::DeviceThread;
use crate::support::error::{Error, never_unwind};

impl DeviceManager {
    /// Serves as the device thread numbered `index` until the runtime is dropped. First it tells
    /// `started` whether the thread could open a stream.
    pub(crate) fn serve(&self, index: usize, started: &dyn Fn(Result<(), Error>)) {
        let thread = match DeviceThread::start(self, index) {
            Ok(thread) => thread,
            Err(error) => return started(Err(error)),
        };
        started(Ok(()));
        while let Some(command) = self.next_command() {
            never_unwind(|| match command {
                DeviceCommand::Route(task) => thread.route(task),
                // SAFETY: this command comes only from the admission's action `Start`.
                DeviceCommand::Run { task, missing } => unsafe { thread.execute(task, &missing) },
                // SAFETY: this command comes only from the admission's action `Save`.
                DeviceCommand::Download(download) => unsafe { thread.download(download) },
                DeviceCommand::WrittenBack(task) => thread.written_back(task),
            });
        }
    }
}
