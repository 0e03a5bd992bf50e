//! What UCX has been told on this machine, and what it finds there. Asking loads UCX.
#![forbid(unsafe_code)]

use std::sync::OnceLock;

use super::api::Api;
use super::context::Context;
use crate::system;

/// The settings that we would follow or change, each with the values that it has if nobody has chosen one.
const UNCHOSEN: [(&str, &[&str]); 7] = [
    ("NET_DEVICES", &["all"]),
    ("TLS", &["all"]),
    ("ZCOPY_THRESH", &["auto"]),
    ("RNDV_THRESH", &["auto", "intra:auto,inter:auto"]),
    ("RNDV_SCHEME", &["auto"]),
    ("MAX_RNDV_RAILS", &["2"]),
    ("MAX_EAGER_RAILS", &["1"]),
];

/// The value that the user has given `UCX_{name}`: in that variable, or else in a `ucx.conf`.
pub fn setting(name: &str) -> Option<String> {
    static CONFIGURATION: OnceLock<String> = OnceLock::new();
    let key = format!("UCX_{name}");
    std::env::var(&key).ok().or_else(|| {
        let (_, unchosen) = UNCHOSEN.iter().find(|(own, _)| *own == name)?;
        let all =
            CONFIGURATION.get_or_init(|| Api::get().map(Api::configuration).unwrap_or_default());
        let value = all.lines().find_map(|line| line.strip_prefix(&key)?.strip_prefix('='))?;
        (!unchosen.contains(&value)).then(|| value.to_owned())
    })
}

/// The RDMA devices that UCX can use and is allowed to, by names such as `mlx5_0:1`.
pub(crate) fn rdma_devices() -> &'static [String] {
    static DEVICES: OnceLock<Vec<String>> = OnceLock::new();
    DEVICES.get_or_init(|| {
        let api = system::has_device("infiniband").then(Api::get).and_then(Result::ok);
        let context = api.and_then(|api| Context::new(api, Vec::new()).ok());
        context.map(|context| rdma_devices_in(&context.description())).unwrap_or_default()
    })
}

/// Reads lines such as `# resource 2 : md 1 dev 1 flags -- rc_verbs/mlx5_0:1`. Only an RDMA device has a colon in its name.
fn rdma_devices_in(description: &str) -> Vec<String> {
    let resources = description.lines().filter(|line| line.contains(" resource "));
    let devices = resources.filter_map(|line| Some(line.rsplit_once('/')?.1.trim().to_owned()));
    let mut devices: Vec<_> = devices.filter(|device| device.contains(':')).collect();
    devices.sort_unstable();
    devices.dedup();
    devices
}
