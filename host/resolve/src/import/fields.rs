//! Little-endian fields, read one after another. One that is not all there gives None.

#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn bytes(&mut self, len: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(len).ok()?)
    }

    pub fn u16(&mut self) -> Option<u16> {
        Some(u16::from_le_bytes(self.bytes(2)?.try_into().ok()?))
    }

    pub fn u32(&mut self) -> Option<u32> {
        Some(u32::from_le_bytes(self.bytes(4)?.try_into().ok()?))
    }

    pub fn u64(&mut self) -> Option<u64> {
        Some(u64::from_le_bytes(self.bytes(8)?.try_into().ok()?))
    }

    /// A field that is only there if `present`. It is 0 otherwise.
    pub fn u64_if(&mut self, present: bool) -> Option<u64> {
        if present { self.u64() } else { Some(0) }
    }

    pub fn words(&mut self, count: u64) -> Option<impl Iterator<Item = u64> + use<'a>> {
        Some(words(self.bytes(count.checked_mul(8)?)?))
    }

    /// Up to a zero byte, or to the end.
    pub fn name(&mut self) -> &'a [u8] {
        let name = self.0.split(|&byte| byte == 0).next().unwrap_or_default();
        self.0 = self.0.get(name.len() + 1..).unwrap_or_default();
        name
    }

    /// A length, and then text padded with zeros.
    pub fn string(&mut self) -> Option<String> {
        let len = self.u32()?;
        Some(text(Fields(self.bytes(len.into())?).name()))
    }
}

pub fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word))
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}
