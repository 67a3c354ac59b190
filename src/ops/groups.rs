//! Groups: the arrays of one npz, which come and go together.

use super::{EntryResponse, File, Scope, Uses};
use crate::device::Reason;
use crate::error::Result;
use crate::formats::{NpzReader, npy, npz};
use crate::session::{Found, Kind, Name};
use crate::{ensure, error};
use std::collections::HashSet;
use std::io::Read;

pub fn put(scope: &mut Scope, name: &Name, body: &mut dyn Read) -> Result<EntryResponse> {
    let mut archive = NpzReader::new(body, &scope.read_limits())?;
    let (mut members, mut names) = (Vec::new(), HashSet::new());
    while let Some((member, stream)) = archive.next_member()? {
        let member = Name::new(&format!("{name}.{member}"))
            .map_err(|cause| error!(BadFile, "rename a member of the archive, since {cause}"))?;
        ensure!(
            names.insert(member.clone()),
            BadFile,
            "the archive holds `{member}` twice"
        );
        ensure!(
            names.len() < scope.limits.entries,
            TooLarge,
            "a session holds at most {} entries: send fewer members",
            scope.limits.entries
        );
        let dtype = stream.dtype;
        let array = scope.receive(stream, &member, Reason::Upload)?;
        members.push((member, array.into_own(scope.call, dtype)?));
    }
    scope.acquire(Uses::default().write([name]).write(&names))?;
    scope.lease.put_group(name, members)?;
    scope.row(name).map(|entry| EntryResponse { entry })
}

pub fn get(scope: &mut Scope, name: &Name) -> Result<File> {
    scope.acquire(Uses::default().entry(name))?;
    let arrays = match scope.lease.get(name)? {
        Found::Group(arrays) => arrays,
        other => return Err(other.not_a(name, Kind::Group)),
    };
    let members = arrays.iter().map(|(member, array)| {
        Ok(npz::Member {
            name: member[name.len() + 1..].to_owned(),
            header: npy::header(array.dtype(), array.shape(), false),
            data: scope.send(array, member, Reason::Download)?,
        })
    });
    Ok(npz::write(members.collect::<Result<_>>()?).into())
}
