//! The loop of a device thread, which has a stream of its own and carries out one command at a time.
//!
//! M5. The commands `Run` and `Download` come only from the admission's actions `Start` and `Save`.

use super::manager::{DeviceManager, Next};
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
        never_unwind(|| {
            loop {
                match self.next_command(thread.device, thread.in_flight.patience()) {
                    Next::Command(command) => thread.carry_out(command),
                    Next::Nothing => thread.in_flight.retire(&*thread.stream),
                    Next::End => return,
                }
            }
        });
    }
}

impl DeviceThread<'_> {
    fn carry_out(&self, command: DeviceCommand) {
        if !matches!(command, DeviceCommand::Run { .. }) {
            self.in_flight.retire(&*self.stream);
        }
        match command {
            DeviceCommand::Route(task) => self.route(task),
            // SAFETY: M5; the admission has started this task.
            DeviceCommand::Run { task, missing } => unsafe { self.execute(task, &missing) },
            // SAFETY: M5; the admission has asked for this download.
            DeviceCommand::Download(download) => unsafe { self.download(download) },
            DeviceCommand::WrittenBack(task) => self.written_back(task),
            DeviceCommand::Settle(task, datum) => {
                self.settle(&task, datum);
                self.written_back(task);
            }
        }
    }
}
