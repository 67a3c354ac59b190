//! A server inside this process, for commands that were given no URL.

use crate::cli::Failure;
use crate::device::Device;
use crate::http::{Server, Settings, runtime};
use crate::limits::Limits;
use std::net::Ipv4Addr;

/// Returns its URL and its key. It serves until the process ends.
pub fn start(device: &'static Device) -> Result<(String, String), Failure> {
    // Any user of this machine can reach loopback, so it gets a key that only this process knows.
    let key = format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?);
    let limits = Limits::from_environment()?;
    let runtime = runtime(device.running_calls + limits.waiting_calls)?;
    let settings = Settings {
        listen: (Ipv4Addr::LOCALHOST, 0).into(),
        agent_listen: None,
        replica: "embedded".into(),
        keys: vec![key.parse()?],
        allow_no_key: false,
        limits,
    };
    let server = runtime.block_on(async { Server::bind(settings, device) })?;
    let url = format!("http://{}", server.address);
    std::thread::spawn(move || runtime.block_on(server.run(futures_util::stream::pending())));
    Ok((url, key))
}
