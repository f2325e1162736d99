//! A file's bytes on a slow link.
//!
//! Each byte is first guessed to be the one that followed the same three before, which covers
//! repeats. If it is not, its bits are coded by the byte before it and by its alignment.

use stackwire_stream::codec::Corrupt;

use super::guess::{Coder, mix};
use super::range::{Bits, Reader, Writer};

const FOLLOWER_BITS: u32 = 16;

fn code<B: Bits>(coder: &mut Coder<B>, bytes: &mut [u8]) {
    let (mut followers, mut before, mut hits) = (vec![0u8; 1 << FOLLOWER_BITS], 0u32, 0);
    for (byte, at) in bytes.iter_mut().zip(0u32..) {
        let follower =
            &mut followers[(mix(0, before & 0xff_ffff) >> (32 - FOLLOWER_BITS)) as usize];
        let context = mix(mix(hits & 7, (*follower).into()), at % 2);
        let is_hit = coder.bit(context, *byte == *follower);
        if !is_hit {
            let (context, mut known) = (mix(at % 2, before & 0xf8), 1);
            for place in (0..8).rev() {
                known =
                    known << 1 | u32::from(coder.bit(mix(context, known), *byte >> place & 1 == 1));
            }
            *follower = known as u8;
        }
        *byte = *follower;
        (before, hits) = (before << 8 | u32::from(*byte), hits << 1 | u32::from(is_hit));
    }
}

pub fn pack_file(mut bytes: Vec<u8>) -> Vec<u8> {
    let mut coder = Coder::new(Writer::default());
    coder.number(0, bytes.len() as u64);
    code(&mut coder, &mut bytes);
    coder.bits.finish()
}

/// Undoes [`pack_file`], unless the result would be longer than `limit`.
pub fn unpack_file(packed: &[u8], limit: usize) -> Result<Vec<u8>, Corrupt> {
    let mut coder = Coder::new(Reader::new(packed));
    let len = Some(coder.number(0, 0)).filter(|&len| len <= limit as u64).ok_or(Corrupt)?;
    let mut bytes = vec![0; len as usize];
    code(&mut coder, &mut bytes);
    if coder.bits.is_overrun() { Err(Corrupt) } else { Ok(bytes) }
}
