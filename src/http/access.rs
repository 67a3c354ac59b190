//! Who may call: keys, and without them only this machine's own programs and pages.

use super::Settings;
use crate::budget::Budget;
use crate::error::Result;
use crate::session::Owner;
use crate::{ensure, error};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, header};
use bytesize::ByteSize;
use sha2::{Digest, Sha256};
use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;
use subtle::ConstantTimeEq;

/// A secret, then optionally a space and its share of the device's memory: `8GiB` or `25%`.
#[derive(Clone)]
pub struct Key {
    digest: [u8; 32],
    share: Option<Share>,
}

#[derive(Clone, Copy)]
enum Share {
    Bytes(u64),
    Percent(f64),
}

impl FromStr for Key {
    /// It never quotes the text, which is a secret.
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let (secret, share) = text.split_once([' ', '\t']).unwrap_or((text, ""));
        if secret.is_empty() || !secret.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("a key is printable ASCII with no space");
        }
        let unreadable = "a key's share is a size such as 8GiB, or a percentage such as 25%";
        let share = match share.trim() {
            "" => None,
            share => Some(match share.strip_suffix('%') {
                Some(percent) => (percent.trim().parse().ok())
                    .filter(|percent| (0.0..=100.0).contains(percent))
                    .map(Share::Percent)
                    .ok_or(unreadable)?,
                None => Share::Bytes(share.parse::<ByteSize>().map_err(|_| unreadable)?.0),
            }),
        };
        let digest = Sha256::digest(secret).into();
        Ok(Self { digest, share })
    }
}

pub enum Access {
    Keys(Vec<([u8; 32], Owner)>),
    Open { owner: Owner, loopback_only: bool },
}

impl Access {
    pub fn new(settings: &Settings, memory: &Arc<Budget>) -> Result<Self> {
        if !settings.keys.is_empty() {
            return divide(&settings.keys, memory).map(Access::Keys);
        }
        ensure!(
            settings.listen.ip().is_loopback() || settings.allow_no_key,
            Forbidden,
            "anyone who can reach {} could use this server: give it a key with RESIDUUM_API_KEYS \
             or --keys-file, or pass --allow-no-key",
            settings.listen
        );
        Ok(Access::Open {
            owner: memory.clone(),
            loopback_only: !settings.allow_no_key,
        })
    }

    /// With no key, any page in a browser on this machine could otherwise send requests here.
    pub fn screen(&self, headers: &HeaderMap) -> Result<()> {
        let Access::Open { loopback_only, .. } = self else {
            return Ok(());
        };
        let text = |name| headers.get(name).map(|v| v.to_str().unwrap_or_default());
        let host = text(header::HOST);
        ensure!(
            !loopback_only || host.is_none_or(is_loopback),
            Forbidden,
            "a server with no key answers only to the Host localhost or 127.0.0.1"
        );
        let is_own = |origin: &str| {
            origin
                .split_once("://")
                .is_some_and(|(_, o)| Some(o) == host)
        };
        ensure!(
            text(header::ORIGIN).is_none_or(is_own),
            Forbidden,
            "a server with no key refuses requests from other sites' pages"
        );
        Ok(())
    }

    pub fn owner(&self, headers: &HeaderMap) -> Result<&Owner> {
        let keys = match self {
            Access::Open { owner, .. } => return Ok(owner),
            Access::Keys(keys) => keys,
        };
        let text = |name| headers.get(name)?.to_str().ok();
        let bearer = (text("authorization").and_then(|value| value.split_once(' ')))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let secret = bearer.map(|(_, secret)| secret).or(text("x-api-key"));
        let digest = Sha256::digest(secret.unwrap_or_default().trim());
        // Digests have one length, and every key is compared, so timing tells nothing.
        let mut found = None;
        for (known, owner) in keys {
            if known.ct_eq(&digest).into() {
                found = Some(owner);
            }
        }
        found.ok_or_else(|| {
            error!(
                Unauthorized,
                "this server needs a valid key: send `Authorization: Bearer KEY`"
            )
        })
    }
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}

/// Keys that state no share divide equally what the others leave.
fn divide(keys: &[Key], memory: &Arc<Budget>) -> Result<Vec<([u8; 32], Owner)>> {
    let stated = |key: &Key| {
        key.share.map(|share| match share {
            Share::Bytes(bytes) => bytes,
            Share::Percent(percent) => (memory.limit() as f64 * percent / 100.0) as u64,
        })
    };
    let left = (keys.iter().filter_map(stated)).fold(memory.limit(), u64::saturating_sub);
    let others = keys.iter().filter(|key| key.share.is_none()).count() as u64;
    ensure!(
        others == 0 || left > 0,
        InvalidValue,
        "the keys' shares leave no memory for those that state none: give each key a share"
    );
    let owner = |key| {
        memory.child(
            "the key's share",
            stated(key).unwrap_or_else(|| left / others),
        )
    };
    Ok(keys.iter().map(|key| (key.digest, owner(key))).collect())
}
