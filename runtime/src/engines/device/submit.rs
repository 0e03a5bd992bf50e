//! Submits a task that has a device body.

use std::marker::PhantomData;

use neardag_device::admission::{DataRequirement, DeviceId, Requirements};

use super::access::{DeviceAccess, HostAccessor};
use super::bookings::Bookings;
use super::job::{Bodies, DeviceJob, Freedom, Operand, TypedBodies};
use super::manager::DeviceManager;
use super::queue::Queue;
use super::replica::datum_id;
use super::residence::Residence;
use crate::graph::access::Lend;
use crate::graph::draft::Draft;
use crate::graph::relations::{self, Traits};
use crate::graph::{self, family, partition, prepare};
use crate::kernel::access::{Mode, Use};
use crate::kernel::task::Flags;
use crate::support::arena::Stable;
use crate::support::error::{BoxError, Error, ErrorKind};

/// What a program says about a task's device body.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DeviceSpec {
    pub(crate) scratch_bytes: u64,
    pub(crate) freedom: Freedom,
    pub(crate) named_device: Option<usize>,
}

/// A task whose data are ready for the device.
struct Prepared {
    manager: Stable<DeviceManager>,
    operands: Vec<Operand>,
    leaves: Vec<Use>,
}

/// Submits a task with two bodies, or drops it if the scope has failed or fails now.
pub(crate) fn task<'s, A: DeviceAccess<'s>, C, D, E: Into<BoxError>>(
    draft: Draft<'s>,
    device_spec: DeviceSpec,
    access: A,
    cpu: C,
    device: D,
) where
    C: for<'t> FnOnce(<A as Lend<'t>>::View) -> Result<(), E> + Send + 's,
    D: for<'t> FnOnce(&Queue<'t>, A::Slices<'t>) -> Result<(), E> + Send + 's,
{
    let submitter = &draft.graph.submitter;
    let manager = DeviceManager::of(submitter.services);
    if manager.is_some() || device_spec.freedom == Freedom::OnlyDevice {
        let mut named = Vec::new();
        let mut accessors = Vec::new();
        access.each_use(&mut |used| named.push(used));
        access.each_accessor(&mut |accessor| accessors.push(accessor));
        match prepare_for_device(&draft, device_spec, manager, &named, &accessors) {
            Ok(Some(prepared)) => {
                let bodies = Box::new(TypedBodies { access, cpu, device, scope: PhantomData });
                return link_and_seal(draft, device_spec, prepared, bodies);
            }
            Ok(None) => {}
            Err(error) => return submitter.fail(error),
        }
    }
    draft.submit(access, cpu);
}

/// Checks a task and readies its data. Returns `None` if only its CPU body can take those data.
fn prepare_for_device(
    Draft { graph, spec, .. }: &Draft<'_>,
    DeviceSpec { freedom, named_device, .. }: DeviceSpec,
    manager: Option<Stable<DeviceManager>>,
    named: &[Use],
    accessors: &[HostAccessor],
) -> Result<Option<Prepared>, Error> {
    prepare::admit(graph, spec.location)?;
    prepare::check_not_recording(graph, spec)?;
    let Some(manager) = manager else {
        let fault =
            "needs a device, and the runtime has none; see `Builder::device` and NEARDAG_DEVICE";
        return Err(Error::of_task(ErrorKind::Device, spec.origin(), fault));
    };
    let count = manager.devices.len();
    if let Some(index) = named_device.filter(|&index| index >= count) {
        let fault =
            format!("names device {index}, and the runtime has only {count}, counted from zero");
        return Err(Error::of_task(ErrorKind::Device, spec.origin(), fault));
    }
    // This comes first, because preparing a datum takes its trait `UNALLOCATED` away.
    let operand = |(&used, &accessor): (&Use, &HostAccessor)| {
        let is_fresh = used.mode == Mode::Write && relations::has(used.slot, Traits::UNALLOCATED);
        Operand { used, accessor, is_fresh }
    };
    let operands = named.iter().zip(accessors).map(operand).collect();
    prepare::accesses(graph, named, spec)?;

    // The device has no views of parts, so each datum must keep its own history.
    let is_covered = |used: &Use| relations::has(used.slot, Traits::COVERED);
    for used in named {
        if is_covered(used) && family::first_inactive(used.slot).is_none() {
            partition::activate(graph, used.slot, None, || {});
        }
    }
    if !named.iter().any(is_covered) {
        let mut leaves = Vec::new();
        family::resolve(named, &mut leaves);
        Ok(Some(Prepared { manager, operands, leaves }))
    } else if freedom == Freedom::OnlyDevice {
        let fault =
            "has only a device body, and names a datum with a part of it, or parts of two splits";
        Err(spec.misuse(&fault))
    } else {
        Ok(None)
    }
}

fn link_and_seal<'s>(
    Draft { graph, spec, .. }: Draft<'s>,
    DeviceSpec { scratch_bytes, freedom, named_device }: DeviceSpec,
    Prepared { manager, operands, leaves }: Prepared,
    bodies: Box<dyn Bodies + 's>,
) {
    let residence = Residence::of(graph, &manager);
    // Sizes are filled in when the task is ready.
    let need = |leaf: &Use| DataRequirement {
        datum: datum_id(leaf.slot),
        bytes: 0,
        writes: leaf.mode.writes(),
    };
    let needs = leaves.iter().map(need).collect();
    let stage = residence.open_stage();
    let requirements = Requirements { needs, scratch_bytes, stage, priority: spec.priority };
    manager.update(|state| state.admission.handle_expected(&requirements));

    for leaf in leaves.iter().filter(|leaf| leaf.mode.writes()) {
        graph::summary::close_over(graph, leaf.slot);
    }
    // The task takes its data wherever they are, so no write-back precedes it.
    let pool = &graph.submitter.pool;
    let mut unsealed = pool.take();
    for &leaf in &leaves {
        relations::detach(leaf.slot);
        residence.add(leaf);
        pool.link(&mut unsealed, leaf);
    }
    let job = DeviceJob {
        bodies: Some(bodies),
        operands,
        requirements,
        freedom,
        named_device: named_device.map(DeviceId),
        bookings: Bookings::none(manager),
    };
    let task = unsealed.task;
    // SAFETY: T1, as the task is not sealed; T3, as the name and the bodies outlive the draft's `'s`.
    unsafe {
        task.fill(spec, unsealed.flags | Flags::TENDS_DATA, job);
        task.list_leaves(&leaves);
        task.set_executor(Some(manager.id));
        graph::submit::seal(graph, unsealed);
    }
}
