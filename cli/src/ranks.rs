//! What the commands do to run on many ranks.

use neardag::Runtime;
use neardag::ranks::Group;
use neardag_support::variable;

use crate::agreement::Invocation;
use crate::failure::Failure;
use crate::output;

/// Leaves the result to rank 0 even if this rank fails before it has joined the job.
pub(crate) fn defer_to_rank_zero() {
    let rank = ["NEARDAG_RANK", "PMIX_RANK"].into_iter().find_map(variable);
    output::set_quiet(rank.and_then(|rank| rank.parse::<u32>().ok()) > Some(0));
}

/// Joins the job, if every rank has the same `request`. From then on, only rank 0 prints results.
pub(crate) fn join<'rt>(rt: &'rt Runtime, request: &Invocation) -> Result<Group<'rt>, Failure> {
    let world = rt.world()?;
    output::set_quiet(world.rank() > 0);
    request.check(&world)?;
    Ok(world)
}

/// Makes a step that each rank took by itself fail on all, if it failed on any.
pub(crate) fn all_or_none<T>(world: &Group<'_>, own: Result<T, Failure>) -> Result<T, Failure> {
    let all = world.all_gather(own.as_ref().err().map_or(Vec::new(), Failure::pack))?;
    let own = own?;
    for (rank, packed) in all.iter().enumerate() {
        if let Some(failure) = Failure::unpack(packed, rank) {
            return Err(failure);
        }
    }
    Ok(own)
}
