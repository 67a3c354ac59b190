//! Frames arrays as a stored zip64 archive, without copying their elements.

use super::*;
use bytes::{BufMut, Bytes};

const ZIP64_VERSION: u16 = 45;
const UTF8_NAME: u16 = 1 << 11;
/// 1 January 1980, so that the same arrays give the same bytes.
const DATE: u16 = 1 << 5 | 1;

pub struct Member {
    /// Without `.npy`.
    pub name: String,
    /// From [`crate::formats::npy::header`].
    pub header: Vec<u8>,
    pub data: Vec<Bytes>,
}

/// The archive, as pieces to send in order.
pub fn write(members: Vec<Member>) -> Vec<Bytes> {
    let count = members.len() as u64;
    let (mut pieces, mut directory, mut offset) = (Vec::new(), Vec::new(), 0);
    for Member { name, header, data } in members {
        let name = format!("{name}.npy");
        let mut crc = crc32fast::Hasher::new();
        crc.update(&header);
        data.iter().for_each(|piece| crc.update(piece));
        let crc = crc.finalize();
        let payload = data.iter().map(|piece| piece.len() as u64).sum::<u64>();
        let size = header.len() as u64 + payload;

        let mut local = Vec::new();
        local.put_u32_le(LOCAL_HEADER);
        put_entry(&mut local, crc, &name, &[], &[size, size]);
        local.put_slice(&header);

        directory.put_u32_le(DIRECTORY_ENTRY);
        directory.put_u16_le(ZIP64_VERSION);
        // No comment, disk or attributes, and the offset is in the zip64 field.
        let directory_only = [[0; 10].as_slice(), &[0xff; 4]].concat();
        put_entry(
            &mut directory,
            crc,
            &name,
            &directory_only,
            &[size, size, offset],
        );

        offset += local.len() as u64 + payload;
        pieces.push(local.into());
        pieces.extend(data);
    }
    put_end(&mut directory, count, offset);
    pieces.push(directory.into());
    pieces
}

/// What a local header and a directory entry share. `middle` goes before the name.
fn put_entry(out: &mut Vec<u8>, crc: u32, name: &str, middle: &[u8], zip64: &[u64]) {
    let zip64_bytes = size_of_val(zip64) as u16;
    for field in [ZIP64_VERSION, UTF8_NAME, STORED, 0, DATE] {
        out.put_u16_le(field);
    }
    for field in [crc, u32::MAX, u32::MAX] {
        out.put_u32_le(field);
    }
    out.put_u16_le(name.len() as u16);
    out.put_u16_le(4 + zip64_bytes);
    out.put_slice(middle);
    out.put_slice(name.as_bytes());
    out.put_u16_le(ZIP64_FIELD);
    out.put_u16_le(zip64_bytes);
    zip64.iter().for_each(|&field| out.put_u64_le(field));
}

fn put_end(directory: &mut Vec<u8>, count: u64, start: u64) {
    let size = directory.len() as u64;
    // NumPy knows an empty archive only by a plain end record at its start.
    if count > 0 {
        directory.put_u32_le(ZIP64_END);
        directory.put_u64_le(44);
        directory.put_u16_le(ZIP64_VERSION);
        directory.put_u16_le(ZIP64_VERSION);
        for field in [0, count, count, size, start] {
            directory.put_u64_le(field);
        }
        directory.put_u32_le(ZIP64_LOCATOR);
        directory.put_u32_le(0);
        directory.put_u64_le(start + size);
        directory.put_u32_le(1);
    }
    directory.put_u32_le(END);
    directory.put_u32_le(0);
    for count in [count; 2] {
        directory.put_u16_le(count.try_into().unwrap_or(u16::MAX));
    }
    for field in [size, start] {
        directory.put_u32_le(field.try_into().unwrap_or(u32::MAX));
    }
    directory.put_u16_le(0);
}
