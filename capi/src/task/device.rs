//! Tasks with a body that runs on the device.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::NonNull;

use neardag::device::{Argument, AsArgument, Handle, Kernel, Queue, Slice};
use neardag::internal::untyped::{Granted, Shape};

use super::body::{Run, TaskBody};
use super::context::{Function, Outcome, Setting, context_of};
use super::header::{self, Header};
use super::views::NO_VIEW;
use crate::datum::Form;
use crate::enter::with_call;
use crate::lines::CallLine;
use crate::object::Object;
use crate::status::{
    Failure, NEARDAG_OTHER, Result, call_back, check_reserved, entry_point, misuse, publish,
    required, slice, store_result, text,
};
use crate::types::{
    NEARDAG_READ, NEARDAG_WRITE, neardag_access, neardag_body, neardag_call, neardag_scope,
    neardag_task, neardag_view,
};

/// What a task does on the device. Zero is the default of every field but `body`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct neardag_device_task {
    /// This should only launch kernels. Each view's `data` is the driver's handle: a `cl_mem`, or a CUDA device pointer; an array has no gaps there.
    pub body: neardag_body,
    /// So many zeroed bytes are reserved on the device with the task's data.
    pub scratch_bytes: u64,
    /// If it is not zero, the task's own body runs only if there is no device, or the task does not fit.
    pub whenever_it_fits: c_int,
    /// Zero, for the device where the task should end first; or one more than a device's place among those that the option names.
    pub device_number: c_int,
    /// Room for later releases, which must be zeros.
    pub reserved: [u64; 4],
}

/// What runs a device body's kernels in order. Its task ends when they all have.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct neardag_queue {
    /// The driver's handle, which is a `cl_command_queue` or a `cudaStream_t`, to give to a library or to launch on.
    pub handle: *mut c_void,
    /// Whose handles these are: `opencl` or `cuda`. The text lasts as `neardag_message`'s does, and replaces that message.
    pub interface_name: *const c_char,
    /// The task's scratch on the device.
    pub scratch: neardag_view,
    /// Room for later releases, which is set to zeros.
    pub reserved: [u64; 4],
}

/// One argument of a kernel.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct neardag_kernel_argument {
    /// The `data` of a view; or else a pointer to a value.
    pub value: *const c_void,
    /// Zero for a view, or the size of the value.
    pub bytes: usize,
}

/// A launch of a kernel. Zero is the default of `group`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct neardag_kernel {
    /// The program, in the driver's language. Each is built once.
    pub source: *const c_char,
    /// The kernel's name in it.
    pub name: *const c_char,
    /// The kernel's arguments.
    pub arguments: *const neardag_kernel_argument,
    /// The number of arguments.
    pub count: usize,
    /// One, two or three.
    pub dimensions: usize,
    /// The number of work items along each dimension.
    pub size: [usize; 3],
    /// The size of a work group, to which the launch is rounded up; or zeros, for the driver to choose.
    pub group: [usize; 3],
    /// Room for later releases, which must be zeros.
    pub reserved: [u64; 4],
}

fn view_of(slice: Slice<'_, u8>) -> neardag_view {
    neardag_view { data: slice.handle().0.as_ptr(), bytes: slice.len() }
}

/// One run of a task's bodies. Only one of them is called.
#[derive(Clone)]
struct DeviceBody {
    run: Run,
    function: Function,
    shapes: Vec<Shape>,
}

impl DeviceBody {
    fn call(self, queue: &Queue<'_>, slices: Vec<Slice<'_, u8>>) -> Outcome {
        let views: Vec<_> = slices.into_iter().map(view_of).collect();
        let invocation = self.run.invocation(self.function);
        // SAFETY: F1.
        call_back(|| unsafe { invocation.call(&views, Setting::Device(queue, &self.shapes)) })
            .outcome()
    }
}

/// Submits a task that has a body for the device, which the option `device` must have chosen. If `task` has a body of its own, the one
/// runs that should end sooner. Its accesses must be reads and writes, and not of objects.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_submit_device(
    scope: *mut neardag_scope,
    task: *const neardag_task,
    device: *const neardag_device_task,
) -> c_int {
    // SAFETY: F1.
    let body = unsafe { TaskBody::of(task) };
    with_call(scope, "neardag_submit_device", CallLine::take(), move |call| {
        let s = call.scope;
        let body = body?;
        // SAFETY: F1; `TaskBody::of` has found the task.
        let (header, accesses, given, device) = unsafe {
            header::note_if_recorded(s, &*task)?;
            (
                Header::of(s, &*task, call.line())?,
                header::access_list(s, &*task)?,
                header::given_accesses(&*task)?,
                *required(device, "the device's part")?,
            )
        };
        check_reserved(device.reserved, "the device's part")?;
        let function = device.body.ok_or_else(|| misuse("the device's body is NULL"))?;
        let shape_of =
            |access: &neardag_access| match (s.table.borrow().form(access.data)?, access.mode) {
                (form @ (Form::Bytes(_) | Form::Array { .. }), NEARDAG_READ | NEARDAG_WRITE) => {
                    Ok(form.shape())
                }
                _ => Err(misuse("a device's task can only read and write, and no object")),
            };
        let shapes = given.iter().map(shape_of).collect::<Result<_>>()?;
        let own_function = body.function();
        let run = Run::new(body);
        let on_host = own_function.map(|function| (run.twin(), function));
        let on_device = DeviceBody { run, function, shapes };
        s.now_or_recorded(move |to| {
            let task = header.builder(to).device().scratch(device.scratch_bytes);
            let task = if device.whenever_it_fits == 0 { task } else { task.whenever_it_fits() };
            let task = match (device.device_number as usize).checked_sub(1) {
                Some(index) => task.on_device(index),
                None => task,
            };
            let Some((run, function)) = on_host else {
                return task.submit(accesses, move |queue, slices| on_device.call(queue, slices));
            };
            let on_host = move |granted: Granted<'_, Object>| {
                let invocation = run.invocation(function);
                // SAFETY: F1.
                call_back(|| unsafe { invocation.call_on_host(granted, &[], Setting::Host) })
                    .outcome()
            };
            task.submit_either(accesses, on_host, move |queue, slices| {
                on_device.call(queue, slices)
            });
        });
        Ok(())
    })
}

unsafe fn queue_of<'a>(call: *const neardag_call) -> Result<&'a Queue<'a>> {
    // SAFETY: F1.
    match unsafe { context_of(call) }.map(|(_, context)| &context.setting) {
        Some(Setting::Device(queue, _)) => Ok(queue),
        _ => Err(misuse("only a device's body has a queue")),
    }
}

/// In a device's body: gives its queue.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_queue_of(
    call: *const neardag_call,
    queue: *mut neardag_queue,
) -> c_int {
    let describe = |own: &Queue<'_>| neardag_queue {
        handle: own.handle().0.as_ptr(),
        interface_name: publish(own.interface()),
        scratch: own.scratch().map_or(NO_VIEW, view_of),
        reserved: [0; 4],
    };
    // SAFETY: F1.
    entry_point(|| unsafe { store_result(queue, || queue_of(call).map(describe)) })
}

struct GivenArgument<'a>(Argument<'a>);

impl AsArgument for GivenArgument<'_> {
    fn as_argument(&self) -> Argument<'_> {
        self.0
    }
}

unsafe fn argument_of(given: &neardag_kernel_argument) -> Result<GivenArgument<'_>> {
    let value = NonNull::new(given.value.cast_mut())
        .ok_or_else(|| misuse("an argument of the kernel is NULL"))?;
    Ok(GivenArgument(match given.bytes {
        0 => Argument::Memory(Handle(value)),
        // SAFETY: F1.
        bytes => Argument::Value(unsafe { slice(value.as_ptr().cast(), bytes, "an argument") }?),
    }))
}

/// In a device's body: starts a kernel, and does not wait for it. The kernel must stay within the task's data, and change only those
/// that the task writes. If it does not build, the message has the compiler's log.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_launch_kernel(
    call: *const neardag_call,
    kernel: *const neardag_kernel,
) -> c_int {
    // SAFETY: F1, which includes what the header says of the kernel.
    entry_point(|| unsafe {
        let queue = queue_of(call)?;
        let given = required(kernel, "the kernel")?;
        check_reserved(given.reserved, "the kernel")?;
        let size = given.size.get(..given.dimensions).filter(|size| !size.is_empty());
        let size = size.ok_or_else(|| {
            misuse(format!("a kernel has 1, 2 or 3 dimensions, and not {}", given.dimensions))
        })?;
        let group = if given.group == [0; 3] { &[][..] } else { &given.group[..size.len()] };
        let arguments = slice(given.arguments, given.count, "the array of arguments")?;
        let arguments =
            arguments.iter().map(|argument| argument_of(argument)).collect::<Result<Vec<_>>>()?;
        let arguments: Vec<_> =
            arguments.iter().map(|argument| argument as &dyn AsArgument).collect();
        let source = text(given.source);
        let name = text(given.name);
        queue
            .launch(Kernel::new(&source, &name).in_groups(group), size, &arguments)
            .map_err(|cause| Failure::new(NEARDAG_OTHER, cause))
    })
}
