//! What the commands do to run on many ranks.

use neardag::Runtime;
use neardag::ranks::Group;

use crate::failure::Failure;
use crate::output;

/// Joins the job. From then on, only rank 0 prints results.
pub(crate) fn join(rt: &Runtime) -> Result<Group<'_>, Failure> {
    let world = rt.world()?;
    if world.rank() > 0 {
        output::keep_quiet();
    }
    Ok(world)
}

/// Makes a step that each rank took by itself fail on all, if it failed on any.
pub(crate) fn all_or_none<T>(world: &Group<'_>, own: Result<T, Failure>) -> Result<T, Failure> {
    let all = world.all_gather(own.as_ref().err().map_or(Vec::new(), Failure::pack))?;
    let own = own?;
    all.iter()
        .enumerate()
        .find_map(|(rank, packed)| Failure::unpack(packed, rank))
        .map_or(Ok(own), Err)
}
