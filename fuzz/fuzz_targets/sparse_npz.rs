//! SciPy's members inside a sound archive, since checksums stop a fuzzer that edits bytes.
#![no_main]

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use residuum::dtype::DType;
use residuum::formats::npy;
use residuum::formats::npz::{self, Member};

const FORMATS: [(&str, &[(&str, usize)]); 6] = [
    ("csr", &[("data", 1), ("indices", 1), ("indptr", 1)]),
    ("csc", &[("data", 1), ("indices", 1), ("indptr", 1)]),
    ("bsr", &[("data", 3), ("indices", 1), ("indptr", 1)]),
    ("coo", &[("data", 1), ("row", 1), ("col", 1)]),
    ("coo", &[("data", 1), ("coords", 2)]),
    ("dia", &[("data", 2), ("offsets", 1)]),
];

/// Small integers mostly, so that the members often agree.
fn integers(input: &mut Unstructured, name: &str, axes: usize) -> Result<Member> {
    let axes = if input.ratio(1, 16)? {
        input.int_in_range(0..=3)?
    } else {
        axes
    };
    let shape = (0..axes).map(|_| input.int_in_range(0..=3));
    let shape = shape.collect::<Result<Vec<usize>>>()?;
    let mut data = Vec::new();
    for _ in 0..shape.iter().product() {
        let value: i64 = match input.int_in_range(0..=7)? {
            7 => input.arbitrary()?,
            small => small - 1,
        };
        data.extend(value.to_le_bytes());
    }
    Ok(Member {
        name: name.into(),
        header: npy::header(DType::I64, &shape, input.arbitrary()?),
        data: vec![data.into()],
    })
}

fn archive(input: &mut Unstructured) -> Result<Vec<u8>> {
    let &(format, arrays) = input.choose(&FORMATS)?;
    let mut header = npy::header(DType::I64, &[], false);
    let at = header.windows(3).position(|code| code == b"<i8");
    header[at.expect("the header names its type")..][..3].copy_from_slice(b"|S3");
    let mut members = vec![Member {
        name: "format".into(),
        header,
        data: vec![format.into()],
    }];
    for &(name, axes) in [("shape", 1)].iter().chain(arrays) {
        let at = input.choose_index(members.len() + 1)?;
        members.insert(at, integers(input, name, axes)?);
    }
    Ok(npz::write(members).concat())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok(file) = archive(&mut Unstructured::new(input)) {
        residuum_fuzz::check_matrix(&file);
    }
});
