//! `residuum health`: a probe for images that have no other program.

use super::Failure;
use super::serve::DEFAULT_ADDRESS;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

#[derive(clap::Args)]
pub struct Health {
    /// The address on which the server listens
    #[arg(long, env = "RESIDUUM_LISTEN", default_value = DEFAULT_ADDRESS)]
    listen: SocketAddr,
}

impl Health {
    pub fn run(mut self) -> Result<(), Failure> {
        match self.listen {
            address if !address.ip().is_unspecified() => {}
            SocketAddr::V4(_) => self.listen.set_ip(Ipv4Addr::LOCALHOST.into()),
            SocketAddr::V6(_) => self.listen.set_ip(Ipv6Addr::LOCALHOST.into()),
        }
        let request = ureq::get(format!("http://{}/healthz", self.listen)).config();
        let request = request
            .proxy(None)
            .timeout_global(Some(Duration::from_secs(5)));
        request.build().call()?;
        Ok(())
    }
}
