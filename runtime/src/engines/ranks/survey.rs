//! Checks the plan of a survey of the network, and runs it.
#![forbid(unsafe_code)]

use neardag_comm::survey::{self, Plan, Survey};
use neardag_topology::Topology;

use super::group::Membership;
use super::nic;
use super::options::Options;
use crate::support::error::{Error, ErrorKind};

/// The settings by which UCX is told which protocol to use.
const THRESHOLD_SETTINGS: [&str; 2] = ["ZCOPY_THRESH", "RNDV_THRESH"];

/// `all_gather` gives every rank of the group the bytes of each.
pub(crate) fn run(
    group: &Membership,
    options: &Options,
    topology: &Topology,
    plan: Plan,
    all_gather: &dyn Fn(Vec<u8>) -> Result<Vec<Vec<u8>>, Error>,
) -> Result<Survey, Error> {
    if !survey::MESSAGE_BYTES.contains(&plan.bytes) {
        let cause = format!("a message must have from 1 byte to 1 GiB, not {}", plan.bytes);
        return Err(Error::new(ErrorKind::Config, cause));
    }
    if group.size() == 1 {
        return Ok(Survey::default());
    }
    if plan.sweep
        && let Some(name) =
            THRESHOLD_SETTINGS.iter().find(|name| neardag_comm::ucx_setting(name).is_some())
    {
        let cause = format!(
            "the protocols cannot be compared while UCX_{name} chooses between them; unset it"
        );
        return Err(Error::new(ErrorKind::Config, cause));
    }
    let mut gather = |own: &[u8]| {
        all_gather(own.to_vec()).map_err(|cause| neardag_comm::Error::HostGather(cause.to_string()))
    };
    let distant_nic =
        nic::distant(topology, group.world.nic_zone).map(|nic| (nic.zone.0, nic.nearest_zone.0));
    survey::run(group.rank, &mut gather, options.network_settings(), plan, distant_nic)
        .map_err(|cause| Error::new(ErrorKind::Rank, cause))
}
