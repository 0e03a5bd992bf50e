//! Starts a runtime.

use std::ffi::{CString, c_char, c_int, c_void};

use neardag::Builder;

use crate::options;
use crate::runtime::{UserPointer, register};
use crate::status::{
    Failure, NEARDAG_CONFIG, Result, call_back, check_reserved, entry_point, misuse, required,
    store_result, text,
};
use crate::types::neardag_runtime;

/// Gives every rank each rank's `bytes` bytes, in order, as `MPI_Allgather` does; and returns zero.
pub type neardag_all_gather = Option<
    unsafe extern "C" fn(
        context: *mut c_void,
        own: *const c_void,
        all: *mut c_void,
        bytes: usize,
    ) -> c_int,
>;

/// How a runtime is to start. Zero is the default of every field.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct neardag_setup {
    /// As for `neardag_create`.
    pub options: *const c_char,
    /// This is called on each worker's own thread, once that is bound and before the runtime is returned.
    pub on_worker_start: Option<unsafe extern "C" fn(worker: c_int, context: *mut c_void)>,
    /// This is given each report of a stall at once, on a thread of the runtime's.
    pub on_stall: Option<unsafe extern "C" fn(report: *const c_char, context: *mut c_void)>,
    /// What those two are given.
    pub context: *mut c_void,
    /// If it is not NULL, this and the next three are as for `neardag_create_on_ranks`.
    pub all_gather: neardag_all_gather,
    /// What `all_gather` is given.
    pub gather_context: *mut c_void,
    /// This rank's number.
    pub rank: c_int,
    /// The number of ranks.
    pub size: c_int,
    /// Room for later releases, which must be zeros.
    pub reserved: [u64; 4],
}

const DEFAULT: neardag_setup = neardag_setup {
    options: std::ptr::null(),
    on_worker_start: None,
    on_stall: None,
    context: std::ptr::null_mut(),
    all_gather: None,
    gather_context: std::ptr::null_mut(),
    rank: 0,
    size: 0,
    reserved: [0; 4],
};

unsafe fn with_hooks(mut builder: Builder, setup: &neardag_setup) -> Builder {
    let context = UserPointer(setup.context);
    if let Some(hook) = setup.on_worker_start {
        builder = builder.on_worker_start(move |worker| {
            // SAFETY: F1.
            call_back(|| unsafe { hook(worker.0 as c_int, context.get()) })
        });
    }
    if let Some(hook) = setup.on_stall {
        builder = builder.on_stall(move |report| {
            let report = CString::new(report.replace('\0', " ")).unwrap_or_default();
            // SAFETY: F1.
            call_back(|| unsafe { hook(report.as_ptr(), context.get()) });
        });
    }
    builder
}

unsafe fn with_ranks(
    builder: Builder,
    &neardag_setup { all_gather, gather_context, rank, size, .. }: &neardag_setup,
) -> Result<Builder> {
    let Some(all_gather) = all_gather else { return Ok(builder) };
    let context = UserPointer(gather_context);
    if !(0..size).contains(&rank) {
        return Err(Failure::new(NEARDAG_CONFIG, format!("there is no rank {rank} among {size}")));
    }
    let gather_equal = move |own: &[u8]| {
        let mut all = vec![0; own.len() * size as usize];
        // SAFETY: F1; there is room for every rank's bytes.
        match call_back(|| unsafe {
            all_gather(context.get(), own.as_ptr().cast(), all.as_mut_ptr().cast(), own.len())
        }) {
            0 => Ok(all),
            status => Err(format!("all_gather failed: {}", Failure::of_callback(status))),
        }
    };
    // The program's all-gather takes equal lengths, so the lengths go first, and then the
    // bytes, padded to the longest.
    let gather = move |own: &[u8]| {
        let lengths: Vec<_> = gather_equal(&(own.len() as u32).to_le_bytes())?
            .as_chunks()
            .0
            .iter()
            .map(|&bytes| u32::from_le_bytes(bytes) as usize)
            .collect();
        let mut padded = own.to_vec();
        padded.resize(lengths.iter().copied().fold(1, usize::max), 0);
        Ok::<_, String>(
            gather_equal(&padded)?
                .chunks(padded.len())
                .zip(lengths)
                .map(|(bytes, length)| bytes[..length].to_vec())
                .collect(),
        )
    };
    Ok(builder.ranks(rank as usize, size as usize, gather))
}

unsafe fn start(setup: &neardag_setup) -> Result<*mut neardag_runtime> {
    check_reserved(setup.reserved, "the setup")?;
    // SAFETY: F1.
    let rt =
        unsafe { with_ranks(with_hooks(options::builder(&text(setup.options))?, setup), setup) }?
            .build()?;
    if setup.all_gather.is_some() {
        rt.world()?;
    }
    Ok(register(rt))
}

/// Starts a runtime. `options` is NULL, or text such as `"workers=2; scheduler=ws"`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_create(
    options: *const c_char,
    runtime: *mut *mut neardag_runtime,
) -> c_int {
    // SAFETY: F1.
    unsafe { neardag_create_with(&neardag_setup { options, ..DEFAULT }, runtime) }
}

/// Starts a runtime as `rank` of `size`, whatever the launcher says, and connects those ranks. Each
/// must call it. `all_gather` is called only from inside this call, and on its thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_create_on_ranks(
    options: *const c_char,
    rank: c_int,
    size: c_int,
    all_gather: neardag_all_gather,
    context: *mut c_void,
    runtime: *mut *mut neardag_runtime,
) -> c_int {
    if all_gather.is_none() {
        return entry_point(|| Err(misuse("all_gather is NULL")));
    }
    let setup =
        neardag_setup { options, all_gather, gather_context: context, rank, size, ..DEFAULT };
    // SAFETY: F1.
    unsafe { neardag_create_with(&setup, runtime) }
}

/// Starts a runtime that may have hooks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_create_with(
    setup: *const neardag_setup,
    runtime: *mut *mut neardag_runtime,
) -> c_int {
    // Errors must not name this crate's lines, which would tell the user nothing. This also looks for
    // ThreadSanitizer, and so must come before the call's first stretch.
    neardag::internal::declare_binding(file!().trim_end_matches("setup.rs"));
    // SAFETY: F1.
    entry_point(|| unsafe { store_result(runtime, || start(required(setup, "the setup")?)) })
}
