//! One binary: where its functions lie, and which of their bytes are instructions.

use std::ops::Range;
use std::time::SystemTime;

use object::{Architecture, Object, ObjectKind, ObjectSection, ObjectSegment, ObjectSymbol};
use stackwire_profile::listing::Instruction;
use stackwire_unwind::{Arch, ElfAddress, Module};

use super::decode::{Content, decode};
use super::pools::Literals;
use crate::symbols::dwarf::section_base;
use crate::symbols::elf_file::ElfFile;
use crate::symbols::finder::Found;
use crate::symbols::{Names, demangle, kernel};

/// Only a damaged symbol is larger.
const LARGEST_FUNCTION: u64 = 4 << 20;
/// A load reaches no further for its literal, so a longer pool is not this function's.
const LARGEST_POOL: u64 = 4096;

pub struct CodeFile {
    name: String,
    image: ElfFile,
    richest: ElfFile,
    arch: Arch,
    /// Each stretch that is loaded: its address, and its place in the image.
    parts: Vec<(u64, Range<usize>)>,
    /// What the mapping symbols say, in order of address.
    marks: Vec<(u64, Content)>,
    /// For what neither they nor the symbols tell.
    analysed: Option<Module>,
    names: Names,
    pub built: Option<SystemTime>,
}

impl CodeFile {
    pub fn new(found: Found, name: &str) -> Option<Self> {
        let (image, richest) = (found.image.clone()?, found.richest()?.clone());
        let (arch, parts, analysed) = match image.parse() {
            Ok(file) => {
                let debug = found.debug.as_ref().map(|debug| debug.bytes.clone());
                (arch_of(&file)?, parts(&file), Module::from_elf(image.bytes.clone(), debug).ok())
            }
            // Only 32-bit ARM has pages of bare code, such as `[vectors]`.
            Err(_) => {
                let module = Module::from_code(Arch::Arm, image.bytes.clone());
                (Arch::Arm, vec![(0, 0..image.bytes.len())], Some(module))
            }
        };
        let marks = richest.parse().map(|file| marks(&file)).unwrap_or_default();
        let built = richest.path.as_ref().and_then(|path| path.metadata().ok()?.modified().ok());
        let (name, names) = (name.into(), Names::new(&found));
        Some(Self { name, image, richest, arch, parts, marks, analysed, names, built })
    }

    pub fn address_of(&self, name: &str) -> Option<u64> {
        let function = self.names.table.named(name).next().map(|function| function.start);
        function.or_else(|| kernel::address_of(name, &self.richest))
    }

    pub fn function_around(&self, address: u64) -> Range<u64> {
        if let Some(function) = self.names.table.around(address).filter(|it| it.size > 0) {
            return function.start..function.start.saturating_add(function.size);
        }
        let start_at = |at| Some(self.analysed.as_ref()?.function_at(ElfAddress(at))?.start.0);
        let step = self.step();
        let address = address - address % step;
        let Some(start) = start_at(address) else { return address..address.saturating_add(4) };
        let (mut last, mut next) = (address, address);
        while next - last <= LARGEST_POOL && next - start <= LARGEST_FUNCTION {
            next = next.saturating_add(step);
            match start_at(next) {
                Some(other) if other != start => return start..next,
                Some(_) => last = next,
                None if next == u64::MAX => break,
                None => {}
            }
        }
        start..last.saturating_add(step)
    }

    /// The code ran `shift` bytes further on.
    pub fn list(&mut self, function: Range<u64>, shift: u64) -> Result<Vec<Instruction>, String> {
        if function.end - function.start > LARGEST_FUNCTION {
            return Err(format!("{} has a function of over 4 MiB, too large to list", self.name));
        }
        let name_at = |address: u64| self.name_at(address.wrapping_sub(shift));
        let decoded = |content, part: Range<u64>| {
            decode(content, self.bytes(part.clone()), part.start.wrapping_add(shift), name_at)
        };
        let stretches = self.stretches(function);
        let mut usual = stretches.iter().find_map(|stretch| stretch.0).unwrap_or(Content::Thumb);
        let (mut instructions, mut literals) = (Vec::new(), Literals::default());
        for (content, part) in stretches {
            usual = content.unwrap_or(usual);
            let mut code = decoded(usual, part.clone())?;
            if content.is_some() {
                literals.note(usual, &code);
            } else {
                literals.cut_off_data(usual, &mut code, &instructions);
                let size: u64 = code.iter().map(|instruction| instruction.size).sum();
                code.extend(decoded(Content::Data, part.start + size..part.end)?);
            }
            instructions.extend(code);
        }
        for instruction in &mut instructions {
            instruction.symbols = self.names.symbols(instruction.address.wrapping_sub(shift));
        }
        Ok(instructions)
    }

    /// As many of them as the file has.
    fn bytes(&self, range: Range<u64>) -> &[u8] {
        let rest = self.parts.iter().find_map(|(address, place)| {
            let skipped = usize::try_from(range.start.checked_sub(*address)?).ok()?;
            self.image.bytes.get(place.clone())?.get(skipped..).filter(|rest| !rest.is_empty())
        });
        let rest = rest.unwrap_or_default();
        &rest[..rest.len().min((range.end - range.start) as usize)]
    }

    /// The alignment of instructions.
    fn step(&self) -> u64 {
        match self.arch {
            Arch::X86_64 => 1,
            Arch::Arm => 2,
            Arch::Aarch64 => 4,
        }
    }

    /// A stretch has no content if neither mapping symbols nor the analysis tell it.
    fn stretches(&self, function: Range<u64>) -> Vec<(Option<Content>, Range<u64>)> {
        let mut stretches: Vec<(Option<Content>, Range<u64>)> = Vec::new();
        for address in function.clone().step_by(self.step() as usize) {
            let end = address.saturating_add(self.step()).min(function.end);
            match (self.content_at(address), stretches.last_mut()) {
                (content, Some(last)) if last.0 == content => last.1.end = end,
                (content, _) => stretches.push((content, address..end)),
            }
        }
        stretches
    }

    fn content_at(&self, address: u64) -> Option<Content> {
        let marks = &self.marks[..self.marks.partition_point(|mark| mark.0 <= address)];
        Some(match (marks.last(), self.arch) {
            (_, Arch::X86_64) => Content::X86,
            (Some(&(_, content)), _) => content,
            (None, Arch::Aarch64) => Content::Aarch64,
            (None, Arch::Arm) => match self.analysed.as_ref()?.is_thumb_at(ElfAddress(address))? {
                true => Content::Thumb,
                false => Content::Arm,
            },
        })
    }

    /// The function that starts at `address`.
    fn name_at(&self, address: u64) -> Option<String> {
        self.names.starting_at(address).or_else(|| {
            if self.names.table.around(address).is_some() {
                return None;
            }
            let function = self.analysed.as_ref()?.function_at(ElfAddress(address))?;
            (function.start.0 == address).then(|| match function.plt_symbol {
                Some(symbol) => format!("{}@plt", demangle(symbol)),
                None => format!("{}+{address:#x}", self.name),
            })
        })
    }
}

fn arch_of(file: &object::File) -> Option<Arch> {
    match file.architecture() {
        Architecture::Arm => Some(Arch::Arm),
        Architecture::Aarch64 => Some(Arch::Aarch64),
        Architecture::X86_64 => Some(Arch::X86_64),
        _ => None,
    }
}

/// A kernel module has only sections, and a stripped program may have only segments.
fn parts(file: &object::File) -> Vec<(u64, Range<usize>)> {
    let place = |(offset, size): (u64, u64)| offset as usize..offset.saturating_add(size) as usize;
    if file.kind() != ObjectKind::Relocatable {
        return file.segments().map(|it| (it.address(), place(it.file_range()))).collect();
    }
    let code = file.sections().filter(|section| section.kind() == object::SectionKind::Text);
    code.filter_map(|it| Some((section_base(file, it.index()), place(it.file_range()?)))).collect()
}

fn marks(file: &object::File) -> Vec<(u64, Content)> {
    let marks = file.symbols().filter_map(|symbol| {
        let content = match symbol.name().ok()?.split('.').next()? {
            "$a" => Content::Arm,
            "$t" => Content::Thumb,
            "$x" => Content::Aarch64,
            "$d" => Content::Data,
            _ => return None,
        };
        let section = file.section_by_index(symbol.section_index()?).ok()?;
        // A debug file keeps only the flags of its code.
        let object::SectionFlags::Elf { sh_flags, .. } = section.flags() else { return None };
        let address = section_base(file, section.index()).wrapping_add(symbol.address());
        sh_flags.contains(object::elf::SHF_EXECINSTR).then_some((address, content))
    });
    let mut marks: Vec<_> = marks.collect();
    marks.sort_by_key(|&(address, content)| (address, content != Content::Data));
    marks
}
