//! The same samples with raw and with lean stacks.

use stackwire_protocol::packed::{Packer, Unpacker};
use stackwire_stream::codec::{Chunk, Decoder, Encoder};
use stackwire_stream::record::Record;

use super::{Frame, Host, Sample};

// From docs/recording-format.md.
const FILE_HEADER: usize = 16;
const BLOCK_HEADER: usize = 12;
const CHUNK: u8 = 2;
const STACKS: u8 = 3;

/// The recording as the agent would have sent it lean, without its resolved stacks.
/// Also gives how many samples were made lean.
fn made_lean(recording: &[u8]) -> (Vec<u8>, usize) {
    let (mut out, mut rest) = (recording[..FILE_HEADER].to_vec(), &recording[FILE_HEADER..]);
    let (mut decoder, mut unpacker) = (Decoder::default(), Unpacker::default());
    let mut packer = Packer::new(true, 1 << 20, |_, _| 0);
    let (mut encoder, mut lean_samples) = (Encoder::new(1 << 20), 0);
    while !rest.is_empty() {
        let len = u32::from_le_bytes(rest[4..8].try_into().unwrap()) as usize;
        let block;
        (block, rest) = rest.split_at(BLOCK_HEADER + len);
        match block[3] {
            STACKS => {}
            CHUNK => {
                let (number, chunk): (u32, Chunk) =
                    postcard::from_bytes(&block[BLOCK_HEADER..]).unwrap();
                let decoded = decoder.decode(&chunk, |record| match record {
                    Record::SideBand(side_band) => {
                        packer.filter.as_mut().unwrap().side_band(&side_band);
                        packer.side_band(&side_band);
                    }
                    Record::Sample(sample) => packer.sample(&sample),
                });
                decoded.unwrap();
                let decoded =
                    unpacker.unpack(&packer.take_packet().unwrap(), |record| match record {
                        Record::SideBand(side_band) => encoder.side_band(&side_band),
                        Record::Sample(sample) => {
                            lean_samples += usize::from(sample.user.is_some_and(|user| user.lean));
                            encoder.sample(&sample);
                        }
                    });
                decoded.unwrap();
                let payload =
                    postcard::to_allocvec(&(number, encoder.take_chunk().unwrap())).unwrap();
                let checksum = crc32fast::hash(&[&[CHUNK], &payload[..]].concat());
                let len = payload.len() as u32;
                out.extend(
                    [&block[..4], &len.to_le_bytes(), &checksum.to_le_bytes(), &payload].concat(),
                );
            }
            _ => out.extend(block),
        }
    }
    (out, lean_samples)
}

/// Makes `stackwire.rec` lean, and gives each chain that then differs, before and after.
pub fn chains_that_lean_changes(host: &Host) -> Vec<[String; 2]> {
    let (lean, lean_samples) = made_lean(&std::fs::read(host.path("stackwire.rec")).unwrap());
    std::fs::write(host.path("lean.rec"), lean).unwrap();

    let (raw, lean) = (host.script(), host.script_with(&["lean.rec"]));
    assert_eq!(raw.len(), lean.len());
    // A process that is exiting has no stack to make lean, and takes longer on a busy host.
    let stacks = host.info().user_stacks as usize;
    assert!(lean_samples * 100 > stacks * 98, "{lean_samples} of {stacks}");
    let chain = |sample: &Sample| {
        // The copy has no kallsyms, which tell the kernel's modules apart.
        let place =
            |frame: &Frame| (frame.module.clone().filter(|_| !frame.kernel), frame.address.clone());
        let frames = sample.frames.iter().map(place);
        (frames.collect::<Vec<_>>(), sample.end.clone())
    };
    let differing = raw.iter().zip(&lean).filter(|(raw, lean)| chain(raw) != chain(lean));
    let show = |sample: &Sample| format!("{:?} {}", sample.functions(), sample.end);
    differing.map(|(raw, lean)| [show(raw), show(lean)]).collect()
}
