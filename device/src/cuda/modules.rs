//! Builds each kernel's program once for a device, and finds its functions.

use std::ffi::{CStr, CString, c_int};
use std::ptr::{null_mut, without_provenance_mut};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use cudarc::driver::sys::{self, CUjit_option, CUresult};
use rustc_hash::FxHashMap;

use super::compile::compile;
use super::driver::{Context, check};
use crate::backend::{Error, Kernel, Language};

struct Module {
    raw: sys::CUmodule,
    context: Context,
}

// SAFETY: G6; the module is not tied to the thread that loaded it.
unsafe impl Send for Module {}
// SAFETY: G6; the driver's calls on a module are thread-safe.
unsafe impl Sync for Module {}

impl Drop for Module {
    fn drop(&mut self) {
        if let Ok(_entered) = self.context.enter() {
            // SAFETY: G1; the device's streams have all been drained and dropped.
            unsafe { sys::cuModuleUnload(self.raw) };
        }
    }
}

/// A kernel that can be launched for as long as its [`Modules`] live.
pub(super) struct Function {
    pub(super) raw: sys::CUfunction,
    /// The size of each parameter, if the driver tells, as those of CUDA 12.4 and later do.
    pub(super) parameter_bytes: Option<Vec<usize>>,
}

/// A build takes long, so it holds up only the threads that want the same source.
type Build = Arc<OnceLock<Result<Module, Error>>>;

pub(super) struct Modules {
    context: Context,
    capability: c_int,
    /// By source.
    builds: Mutex<FxHashMap<String, Build>>,
}

impl Modules {
    pub(super) fn new(context: Context, capability: c_int) -> Self {
        Self { context, capability, builds: Mutex::default() }
    }

    /// Finds a kernel, and first builds its source unless another call has. The context must be current.
    pub(super) fn function(&self, kernel: Kernel<'_>) -> Result<Function, Error> {
        kernel.check_text()?;
        let c_string = |text| CString::new(text).expect("the text has been checked");
        let mut builds = self.builds.lock().unwrap_or_else(PoisonError::into_inner);
        let build = Arc::clone(builds.entry(kernel.source.into()).or_default());
        drop(builds);
        let module = build.get_or_init(|| {
            let source = c_string(kernel.source);
            match kernel.language {
                Language::Source => self.load(&compile(&source, self.capability)?),
                Language::Ptx => self.load(source.as_bytes_with_nul()),
            }
        });
        if let Err(Error::OutOfMemory) = module {
            // A later task may find room. One may have already, and its module is then in use.
            let mut builds = self.builds.lock().unwrap_or_else(PoisonError::into_inner);
            if builds.get(kernel.source).is_some_and(|listed| Arc::ptr_eq(listed, &build)) {
                builds.remove(kernel.source);
            }
        }
        let module = module.as_ref().map_err(Error::clone)?;
        let name = c_string(kernel.name);
        let mut raw = null_mut();
        // SAFETY: G1; the module is loaded.
        let code = unsafe { sys::cuModuleGetFunction(&mut raw, module.raw, name.as_ptr()) };
        if code == CUresult::CUDA_ERROR_NOT_FOUND {
            return Err(Error::Driver(format!(
                "CUDA cannot find the kernel {name:?}; a kernel in source must be declared extern \"C\""
            )));
        }
        check(code, "load a kernel")?;
        Ok(Function { raw, parameter_bytes: parameter_bytes(raw) })
    }

    /// Loads machine code, or PTX with a zero at its end.
    fn load(&self, image: &[u8]) -> Result<Module, Error> {
        let mut log = vec![0_u8; 16 << 10];
        let mut options = [
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        // The driver takes a number in the place of a pointer.
        let mut values = [log.as_mut_ptr().cast(), without_provenance_mut(log.len() - 1)];
        let mut raw = null_mut();
        // SAFETY: G1; the image is whole, and the log has the room that the driver is told of.
        let code = unsafe {
            sys::cuModuleLoadDataEx(
                &mut raw,
                image.as_ptr().cast(),
                options.len() as u32,
                options.as_mut_ptr(),
                values.as_mut_ptr(),
            )
        };
        match check(code, "load a kernel") {
            Ok(()) => Ok(Module { raw, context: self.context }),
            Err(Error::OutOfMemory) => Err(Error::OutOfMemory),
            Err(cause) => {
                let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
                Err(Error::Build(format!("{log}\n{cause}").trim().into()))
            }
        }
    }
}

fn parameter_bytes(function: sys::CUfunction) -> Option<Vec<usize>> {
    let mut sizes = Vec::new();
    // SAFETY: G5 and G6; the function is loaded, and the call is made only if the driver has it.
    unsafe {
        sys::culib().get::<*const ()>("cuFuncGetParamInfo").ok()?;
        loop {
            let mut bytes = 0;
            match sys::cuFuncGetParamInfo(function, sizes.len(), &mut 0, &mut bytes) {
                CUresult::CUDA_SUCCESS => sizes.push(bytes),
                // The index is beyond the last parameter.
                CUresult::CUDA_ERROR_INVALID_VALUE => return Some(sizes),
                _ => return None,
            }
        }
    }
}
