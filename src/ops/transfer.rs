//! Moving whole arrays through the door, and telling the session's history what they held.

use super::{Scope, Values};
use crate::array::{Array, element_count};
use crate::device::{Download, Reason};
use crate::dtype::Element;
use crate::error::Result;
use crate::formats::{ArrayStream, npy};
use crate::session::Fingerprint;
use crate::{ensure, with_element};
use bytes::Bytes;
use flate2::CrcReader;
use rayon::prelude::*;

/// For each inline value: itself, and its text while that doubles in size.
const BYTES_PER_INLINE_ITEM: u64 = 8 + 2 * 26;

/// A binary response.
pub struct File {
    pub pieces: Vec<Bytes>,
    /// Figures for the `Residuum-Result` header. Its longest lists are dropped if it is too long.
    pub result: Option<serde_json::Value>,
}

impl From<Vec<Bytes>> for File {
    fn from(pieces: Vec<Bytes>) -> Self {
        let result = None;
        Self { pieces, result }
    }
}

fn fingerprint<P: AsRef<[u8]> + Sync>(pieces: &[P]) -> Fingerprint {
    let of_piece = |piece: &[u8]| {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(piece);
        hasher
    };
    let hashers: Vec<_> = pieces.par_iter().map(|p| of_piece(p.as_ref())).collect();
    let mut all = crc32fast::Hasher::new();
    hashers.iter().for_each(|hasher| all.combine(hasher));
    Fingerprint {
        bytes: pieces.iter().map(|p| p.as_ref().len() as u64).sum(),
        checksum: all.finalize(),
    }
}

impl Scope<'_> {
    pub fn upload<T: Element>(
        &self,
        elements: &[T],
        shape: &[usize],
        what: &str,
        reason: Reason,
    ) -> Result<Array> {
        let buffer = self.call.upload(elements, what, reason)?;
        let content = fingerprint(&[bytemuck::cast_slice::<T, u8>(elements)]);
        (self.session.history.lock()).record_sent(what, reason, content);
        Ok(Array::new(buffer, shape.to_vec()))
    }

    /// Streams a file's array to the device, and checks the file's end. One in Fortran's order
    /// comes back strided.
    pub fn receive(&self, mut stream: ArrayStream, what: &str, reason: Reason) -> Result<Array> {
        let (dtype, is_fortran) = (stream.dtype, stream.fortran_order);
        let mut shape = stream.shape.clone();
        let mut buffer = self.call.alloc(element_count(&shape)? * dtype.size())?;
        let mut source = CrcReader::new(&mut stream.data);
        (self.call).upload_from(buffer.span_mut(), &mut source, what, reason)?;
        let (bytes, checksum) = (buffer.len() as u64, source.crc().sum());
        stream.finish()?;
        (self.session.history.lock()).record_sent(what, reason, Fingerprint { bytes, checksum });
        if is_fortran {
            shape.reverse();
        }
        let array = Array::from_bytes(buffer, dtype, shape);
        Ok(if is_fortran {
            array.transposed()
        } else {
            array
        })
    }

    /// An array's bytes on the host, in C order.
    pub fn send(&self, array: &Array, what: &str, reason: Reason) -> Result<Vec<Bytes>> {
        let packed = array.packed(self.call, array.dtype())?;
        let mut download = Download::new(self.call);
        download.append(packed.bytes(), what, reason)?;
        let pieces = download.finish()?;
        let content = fingerprint(&pieces);
        self.session.history.lock().record_received(content);
        Ok(pieces)
    }

    /// An array as an npy file.
    pub fn send_npy(&self, array: &Array, what: &str, reason: Reason) -> Result<File> {
        let mut pieces = self.send(array, what, reason)?;
        pieces.insert(0, npy::header(array.dtype(), array.shape(), false).into());
        Ok(pieces.into())
    }

    /// How many numbers, or empty lists, an inline result of this shape has.
    pub(super) fn inline_items(&self, shape: &[usize]) -> Result<usize> {
        element_count(shape)?;
        let items = shape.iter().take_while(|&&n| n > 0).product();
        ensure!(
            items <= self.limits.inline_values,
            TooLarge,
            "a result of shape {shape:?} is past the limit of {} values in JSON: keep it on the \
             device with `out`, and GET arrays/{{name}}/file",
            self.limits.inline_values
        );
        Ok(items)
    }

    /// Reserves host memory for part of a JSON response, until it has been sent.
    pub fn reserve_reply(&mut self, bytes: u64) -> Result<()> {
        match &mut self.reply_memory {
            Some(reservation) => reservation.grow(bytes),
            none => (self.call.host_budget().reserve(bytes)).map(|first| *none = Some(first)),
        }
    }

    /// An array as JSON values.
    pub fn download(&mut self, array: &Array, what: &str, reason: Reason) -> Result<Values> {
        let items = self.inline_items(array.shape())? as u64;
        let brackets = 4 * array.shape().len().saturating_sub(1) as u64;
        self.reserve_reply(items * (BYTES_PER_INLINE_ITEM + brackets))?;
        with_element!(array.dtype(), T => {
            let dense = array.dense::<T>(self.call)?;
            let elements = self.call.download(dense.span(), what, reason)?;
            let content = fingerprint(&[bytemuck::cast_slice::<T, u8>(&elements)]);
            self.session.history.lock().record_received(content);
            Ok(Values::new(elements, array.shape().to_vec()))
        })
    }
}
