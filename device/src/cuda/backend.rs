//! A CUDA device, as the runtime sees it.

use std::fmt;
use std::sync::Arc;

use super::driver::{self, Context};
use super::hazards;
use super::modules::Modules;
use super::pool::Pool;
use super::stream::CudaStream;
use crate::backend::{AllocationUse, Backend, Description, Error, Handle, Stream};

/// A device of NVIDIA's driver. Its work runs in the device's primary context, as that of CUDA's runtime does.
pub struct Cuda {
    description: Description,
    context: Context,
    pool: Pool,
    modules: Arc<Modules>,
}

impl Cuda {
    /// Describes every device that the process may see, in the driver's order.
    ///
    /// # Errors
    /// If the driver is missing, or has no device.
    pub fn list() -> Result<Vec<Description>, Error> {
        Ok(driver::list()?.iter().map(|listed| listed.description.clone()).collect())
    }

    /// Opens a device, by its place in the [list](Self::list).
    ///
    /// # Errors
    /// If the driver is missing, or has no such device.
    pub fn open(index: usize) -> Result<Self, Error> {
        let all = driver::list()?;
        let Some(listed) = all.get(index) else {
            return Err(Error::no_such_device(
                "CUDA",
                index,
                all.iter().map(|own| &own.description),
            ));
        };
        let context = Context::retain(listed.device)?;
        Ok(Self {
            description: listed.description.clone(),
            context,
            pool: Pool::new(context, listed.description.memory_bytes),
            modules: Arc::new(Modules::new(context, listed.capability)),
        })
    }
}

impl fmt::Debug for Cuda {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cuda").field(&self.description).finish()
    }
}

// SAFETY: G1 to G3; every handle is the driver's own.
unsafe impl Backend for Cuda {
    fn description(&self) -> Description {
        self.description.clone()
    }

    fn allocate(&self, bytes: usize) -> Result<Handle, Error> {
        self.pool.allocate(bytes)
    }

    unsafe fn free(&self, memory: Handle) {
        self.pool.free(memory);
    }

    fn open_stream(&self) -> Result<Box<dyn Stream>, Error> {
        Ok(Box::new(CudaStream::open(self.context, Arc::clone(&self.modules))?))
    }

    fn set_capacity(&self, bytes: u64) {
        self.pool.set_capacity(bytes);
    }

    fn wait_for(&self, intended: AllocationUse) -> Result<(), Error> {
        let _entered = self.context.enter()?;
        hazards::conflicts(&[intended]).iter().try_for_each(|mark| mark.wait())
    }

    fn within(&self, work: &mut dyn FnMut()) {
        let _entered = self.context.enter();
        work();
    }
}
