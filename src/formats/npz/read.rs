//! Reads an archive from front to back, buffering nothing.
//!
//! A member's npy header gives its length, so even a stored member whose size comes after its data
//! can be streamed. The directory at the end must list exactly the members that were read.

use super::*;
use crate::budget::Reservation;
use crate::error::{Code, Error, Result};
use crate::formats::inflate::InflatedCap;
use crate::formats::npy::Header;
use crate::formats::{ArrayStream, Kind, ReadLimits, Source, open, quoted};
use crate::{bail, ensure, error};
use bytes::Buf;
use flate2::{Decompress, FlushDecompress, Status};
use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read};

const ENCRYPTED: u16 = 1;
const SIZES_FOLLOW: u16 = 1 << 3;
/// What remembering a member costs, beyond its name.
const LISTING_BYTES: usize = 96;

pub struct NpzReader<'a> {
    source: BufReader<Source<'a>>,
    limits: ReadLimits<'a>,
    cap: InflatedCap<'a>,
    current: Option<OpenMember>,
    /// The checksum of each member read so far, by its name in the archive.
    seen: HashMap<Vec<u8>, u32>,
    seen_memory: Option<Reservation>,
}

struct OpenMember {
    name: Vec<u8>,
    inflater: Option<Decompress>,
    /// The checksum and size in the local header, unless they follow the data.
    declared: Option<(u32, u64)>,
    zip64: bool,
    crc: crc32fast::Hasher,
    position: u64,
    /// Unknown until the npy header has been read.
    end: u64,
}

impl<'a> NpzReader<'a> {
    pub fn new(source: &'a mut dyn Read, limits: &ReadLimits<'a>) -> Result<Self> {
        let (kind, source) = open(Box::new(source), limits)?;
        ensure!(
            kind == Kind::Npz,
            BadFile,
            "this is not an npz file: write it with numpy.savez"
        );
        Ok(Self::over(source, limits))
    }

    pub(in crate::formats) fn over(source: Source<'a>, limits: &ReadLimits<'a>) -> Self {
        Self {
            source: BufReader::with_capacity(32 << 10, source),
            limits: limits.clone(),
            cap: InflatedCap::new(limits),
            current: None,
            seen: HashMap::new(),
            seen_memory: None,
        }
    }

    /// The next array, and its name without `.npy`. `None` means that the whole archive was sound.
    pub fn next_member(&mut self) -> Result<Option<(String, ArrayStream<'_>)>> {
        let Some((name, header)) = self.next_header()? else {
            return Ok(None);
        };
        let stream = header.stream(self.payload());
        let stream = stream.map_err(|error| in_member(name.as_bytes(), error))?;
        Ok(Some((name, stream)))
    }

    pub(in crate::formats) fn payload(&mut self) -> Source<'_> {
        Box::new(MemberBytes(self))
    }

    pub(in crate::formats) fn next_header(&mut self) -> Result<Option<(String, Header)>> {
        io::copy(&mut self.payload(), &mut io::sink())?;
        let signature = self.u32()?;
        if signature != LOCAL_HEADER {
            return self.check_directory(signature).map(|()| None);
        }
        let name = self.open_member()?;
        let header = self
            .read_header()
            .map_err(|error| in_member(&name, error))?;
        let name = String::from_utf8_lossy(name.strip_suffix(b".npy").unwrap_or(&name));
        Ok(Some((name.into_owned(), header)))
    }

    fn open_member(&mut self) -> Result<Vec<u8>> {
        let fixed = self.bytes(26)?;
        let mut fields = &fixed[2..];
        let (flags, method) = (fields.get_u16_le(), fields.get_u16_le());
        let [_time, crc, _packed, size] = [(); 4].map(|()| fields.get_u32_le());
        let name = self.bytes(fields.get_u16_le().into())?;
        let extra = self.bytes(fields.get_u16_le().into())?;
        ensure!(
            flags & ENCRYPTED == 0 && matches!(method, STORED | DEFLATED),
            Unsupported,
            "member {} is encrypted, or compressed with other than deflate: write it with numpy.savez",
            quoted(&name)
        );
        let stem = name.strip_suffix(b".npy").unwrap_or(&name);
        ensure!(
            !self.seen.contains_key(stem) && !self.seen.contains_key(&[stem, b".npy"].concat()),
            BadFile,
            "the archive has two members named {}: write it afresh",
            quoted(stem)
        );
        let listing = (name.len() + LISTING_BYTES) as u64;
        match &mut self.seen_memory {
            Some(memory) => memory.grow(listing)?,
            None => self.seen_memory = Some(self.limits.memory.reserve(listing)?),
        }
        let zip64_size = zip64_size(&extra);
        let size = zip64_size
            .filter(|_| size == u32::MAX)
            .unwrap_or(size.into());
        self.current = Some(OpenMember {
            name: name.clone(),
            inflater: (method == DEFLATED).then(|| Decompress::new(false)),
            declared: (flags & SIZES_FOLLOW == 0).then_some((crc, size)),
            zip64: zip64_size.is_some(),
            crc: crc32fast::Hasher::new(),
            position: 0,
            end: u64::MAX,
        });
        Ok(name)
    }

    fn read_header(&mut self) -> Result<Header> {
        let header = Header::read(&mut self.payload())?;
        let member = self.current.as_mut().expect("a member ends only at `end`");
        member.end = member.position.saturating_add(header.payload_bytes());
        if let Some((_, size)) = member.declared {
            ensure!(
                size == member.end,
                BadFile,
                "it has {size} bytes where its shape and dtype need {}",
                member.end
            );
        }
        if member.inflater.is_some() {
            self.cap.admits(header.payload_bytes())?;
        }
        Ok(header)
    }

    fn read_member(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let Some(member) = self.current.as_mut().filter(|_| !buffer.is_empty()) else {
            return Ok(0);
        };
        if member.position == member.end {
            return self.close_member().map(|()| 0);
        }
        let wanted = (member.end - member.position).min(buffer.len() as u64);
        let buffer = &mut buffer[..wanted as usize];
        let bytes = match &mut member.inflater {
            Some(inflater) => {
                let bytes = inflate_some(inflater, &mut self.source, buffer)?;
                self.cap.count(bytes).map(|()| bytes)?
            }
            None => self.source.read(buffer)?,
        };
        if bytes == 0 {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        member.crc.update(&buffer[..bytes]);
        member.position += bytes as u64;
        Ok(bytes)
    }

    fn close_member(&mut self) -> Result<()> {
        let mut member = self.current.take().expect("the caller saw it open");
        let mut packed = member.end;
        let mut sound = true;
        if let Some(inflater) = &mut member.inflater {
            sound = inflate_some(inflater, &mut self.source, &mut [0])? == 0;
            packed = inflater.total_in();
        }
        let crc = member.crc.finalize();
        let declared = match member.declared {
            Some((declared, _)) => declared,
            None => {
                self.read_descriptor(member.zip64 || member.end.max(packed) >= u32::MAX.into())?
            }
        };
        if !sound || declared != crc {
            let error = error!(
                BadFile,
                "it does not match its checksum: the file is damaged"
            );
            return Err(in_member(&member.name, error));
        }
        self.seen.insert(member.name, crc);
        Ok(())
    }

    /// Returns the checksum. The signature before it is optional.
    fn read_descriptor(&mut self, zip64: bool) -> Result<u32> {
        let mut crc = self.u32()?;
        if crc == DATA_DESCRIPTOR {
            crc = self.u32()?;
        }
        self.bytes(if zip64 { 16 } else { 8 })?;
        Ok(crc)
    }

    /// A reader that seeks believes the directory, so where that differs NumPy would see other data.
    fn check_directory(&mut self, mut signature: u32) -> Result<()> {
        let mut agrees = true;
        while signature == DIRECTORY_ENTRY && agrees {
            let fixed = self.bytes(42)?;
            let (crc, mut lengths) = ((&fixed[12..]).get_u32_le(), &fixed[24..]);
            let [name, extra, comment] = [(); 3].map(|()| usize::from(lengths.get_u16_le()));
            let variable = self.bytes(name + extra + comment)?;
            agrees = self.seen.remove(&variable[..name]) == Some(crc);
            signature = self.u32()?;
        }
        if signature == ZIP64_END && agrees {
            // The rest of that record, and the locator after it.
            self.bytes(52 + 20)?;
            signature = self.u32()?;
        }
        ensure!(
            agrees && self.seen.is_empty() && signature == END,
            BadFile,
            "the archive's directory does not match its members: write it afresh"
        );
        let comment = (&self.bytes(18)?[16..]).get_u16_le();
        self.bytes(comment.into())?;
        ensure!(
            self.source.fill_buf()?.is_empty(),
            BadFile,
            "more bytes follow the end of the archive: send one file"
        );
        Ok(())
    }

    fn bytes(&mut self, len: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.source.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn u32(&mut self) -> Result<u32> {
        Ok(self.bytes(4)?.as_slice().get_u32_le())
    }
}

struct MemberBytes<'r, 'a>(&'r mut NpzReader<'a>);

impl Read for MemberBytes<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(self.0.read_member(buffer)?)
    }
}

/// Returns 0 only at the end of the deflated data, and consumes nothing after it.
fn inflate_some(
    inflater: &mut Decompress,
    source: &mut impl BufRead,
    buffer: &mut [u8],
) -> Result<usize> {
    loop {
        let (read, written) = (inflater.total_in(), inflater.total_out());
        let status = inflater.decompress(source.fill_buf()?, buffer, FlushDecompress::None);
        let status = status.map_err(io::Error::from)?;
        let (read, written) = (inflater.total_in() - read, inflater.total_out() - written);
        source.consume(read as usize);
        if written > 0 || status == Status::StreamEnd {
            return Ok(written as usize);
        }
        if read == 0 {
            bail!(BadFile, "the archive ends inside a member: send all of it");
        }
    }
}

/// The first value of the zip64 field among a local header's extra fields.
fn zip64_size(mut extra: &[u8]) -> Option<u64> {
    loop {
        let (id, len) = (extra.try_get_u16_le().ok()?, extra.try_get_u16_le().ok()?);
        let (mut field, rest) = extra.split_at_checked(len.into())?;
        if id == ZIP64_FIELD {
            return field.try_get_u64_le().ok();
        }
        extra = rest;
    }
}

/// Names the member in an error that is the file's.
fn in_member(name: &[u8], mut error: Error) -> Error {
    if matches!(error.code, Code::BadFile | Code::Unsupported) {
        error.detail = format!("member {}: {}", quoted(name), error.detail);
    }
    error
}
