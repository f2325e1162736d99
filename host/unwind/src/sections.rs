//! Sections that may be compressed. `object` can do this too, but only with a second zstd.

use std::borrow::Cow;
use std::io::{self, Read};

use object::{CompressedData, CompressionFormat, Object};

/// Old toolchains rename a debug section when they compress it.
pub fn named<'data, 'file>(
    file: &'file object::File<'data>,
    name: &str,
) -> Option<object::Section<'data, 'file>> {
    let renamed = || file.section_by_name(&format!(".zdebug_{}", name.strip_prefix(".debug_")?));
    file.section_by_name(name).or_else(renamed)
}

/// It takes as much memory as the section claims to hold, so check that claim first.
pub fn decompressed(packed: CompressedData<'_>) -> io::Result<Cow<'_, [u8]>> {
    let CompressedData { format, data, uncompressed_size: size } = packed;
    let decoder: Box<dyn Read> = match format {
        CompressionFormat::None => return Ok(data.into()),
        CompressionFormat::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(data)),
        CompressionFormat::Zstandard => Box::new(zstd::Decoder::with_buffer(data)?),
        _ => return Err(io::Error::other("its compression is of an unknown kind")),
    };
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(size as usize)?;
    match decoder.take(size.saturating_add(1)).read_to_end(&mut bytes)? as u64 == size {
        true => Ok(bytes.into()),
        false => Err(io::Error::other("its size is not the one in its header")),
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use object::ObjectSection;

    use super::*;

    #[test]
    fn each_compression_gives_the_same_bytes_and_a_wrong_size_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let source: String = (0..99).map(|number| format!("int variable_{number};")).collect();
        std::fs::write(folder.path().join("a.c"), source).unwrap();
        let [plain, others @ ..] = ["none", "zlib", "zlib-gnu", "zstd"].map(|kind| {
            let script = format!("cc -g -c a.c && objcopy --compress-debug-sections={kind} a.o");
            let status = Command::new("sh").args(["-c", &script]).current_dir(&folder).status();
            assert!(status.unwrap().success());
            std::fs::read(folder.path().join("a.o")).unwrap()
        });
        fn strings(image: &[u8]) -> CompressedData<'_> {
            let file = object::File::parse(image).unwrap();
            named(&file, ".debug_str").unwrap().compressed_data().unwrap()
        }
        for packed in others.iter().map(|image| strings(image)) {
            assert_ne!(packed.format, CompressionFormat::None);
            assert_eq!(decompressed(packed).unwrap(), strings(&plain).data);
            for uncompressed_size in [packed.uncompressed_size - 1, packed.uncompressed_size + 1] {
                assert!(decompressed(CompressedData { uncompressed_size, ..packed }).is_err());
            }
        }
    }
}
