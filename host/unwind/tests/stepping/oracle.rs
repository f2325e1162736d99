//! framehop, as a second opinion on aarch64.

use std::collections::HashSet;

use framehop::aarch64::{CacheAarch64, PtrAuthMask, UnwindRegsAarch64, UnwinderAarch64};
use framehop::{ExplicitModuleSectionInfo, Unwinder};
use object::{Object, ObjectSection, ObjectSegment};
use stackwire_unwind::{Arch, Frame, Registers, Via};

use crate::process::{Mapping, Process};

#[derive(Default)]
pub struct Oracle {
    unwinder: UnwinderAarch64<Vec<u8>>,
    cache: CacheAarch64,
    loaded: HashSet<String>,
}

impl Oracle {
    /// Compares the frames that came from `.eh_frame`, from the leaf on. framehop knows no signal
    /// frames and no analysis, so it has no opinion if there are none such.
    pub fn agrees(
        &mut self,
        process: &Process,
        registers: &Registers,
        stack: &[u8],
        frames: &[Frame],
    ) -> Option<bool> {
        let callers = frames[1..].iter().take_while(|frame| frame.via == Via::EhFrame);
        let ours: Vec<_> = callers.map(|frame| frame.address.0).collect();
        if registers.arch() != Arch::Aarch64 || ours.is_empty() {
            return None;
        }
        for frame in &frames[..ours.len()] {
            self.load(process.mapping_at(frame.address.0)?);
        }
        let [fp, lr, sp, pc] = [29, 30, 31, 32].map(|index| registers.get(index).unwrap());
        let state =
            UnwindRegsAarch64::new_with_ptr_auth_mask(PtrAuthMask((1 << 48) - 1), lr, sp, fp);
        let mut read = |address: u64| {
            let bytes =
                stack.get(address.wrapping_sub(sp) as usize..).and_then(<[u8]>::first_chunk);
            bytes.map(|&bytes| u64::from_le_bytes(bytes)).ok_or(())
        };
        let mut walk = self.unwinder.iter_frames(pc, state, &mut self.cache, &mut read);
        let theirs = std::iter::from_fn(|| walk.next().ok().flatten()).skip(1);
        Some(theirs.take(ours.len()).map(|frame| frame.address()).eq(ours))
    }

    fn load(&mut self, mapping: &Mapping) {
        if !self.loaded.insert(mapping.path.clone()) {
            return;
        }
        let image = std::fs::read(&mapping.path).unwrap();
        let file = object::File::parse(&*image).unwrap();
        let eh_frame = file.section_by_name(".eh_frame").unwrap();
        let sections = ExplicitModuleSectionInfo {
            base_svma: file.segments().next().unwrap().address(),
            eh_frame_svma: Some(eh_frame.address()..eh_frame.address() + eh_frame.size()),
            eh_frame: Some(eh_frame.data().unwrap().to_vec()),
            ..Default::default()
        };
        let (addresses, base) =
            (mapping.addresses.clone(), mapping.addresses.start - mapping.offset);
        self.unwinder.add_module(framehop::Module::new(
            mapping.path.clone(),
            addresses,
            base,
            sections,
        ));
    }
}
