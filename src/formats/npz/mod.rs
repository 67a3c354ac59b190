//! NumPy's npz: a zip archive of npy files. The records are those of PKWARE's APPNOTE.

mod read;
mod write;

pub use read::NpzReader;
pub use write::{Member, write};

const LOCAL_HEADER: u32 = 0x0403_4b50;
const DATA_DESCRIPTOR: u32 = 0x0807_4b50;
const DIRECTORY_ENTRY: u32 = 0x0201_4b50;
const ZIP64_END: u32 = 0x0606_4b50;
const ZIP64_LOCATOR: u32 = 0x0706_4b50;
const END: u32 = 0x0605_4b50;
const ZIP64_FIELD: u16 = 1;
const STORED: u16 = 0;
const DEFLATED: u16 = 8;
