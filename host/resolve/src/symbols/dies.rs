//! Walking DWARF's entries (DIEs), and following their references across units and files.

use std::cell::OnceCell;

use gimli::{AttributeValue, DebugInfoOffset, DwAt, DwTag, Reader, UnitOffset, UnitType};
use rustc_hash::FxHashMap;

use super::Found;
use super::dwarf::section;
use super::dwarf_bytes::DwarfBytes;
use super::elf_file::ElfFile;

/// A copy refers to a definition, which may refer to a declaration. LTO adds a step.
const MAX_REFERENCES: usize = 6;

pub type Attribute = AttributeValue<DwarfBytes>;

struct Unit {
    parsed: gimli::Unit<DwarfBytes>,
    /// It is in the file that `dwz` made.
    is_shared: bool,
    has_types: OnceCell<bool>,
}

pub struct Dies {
    dwarf: gimli::Dwarf<DwarfBytes>,
    /// Both are in the order of their offsets.
    units: Vec<Unit>,
    shared_units: Vec<Unit>,
    /// Those of `.debug_types`.
    type_units: Vec<Unit>,
    /// What `-fdebug-types-section` refers to: whether it is in `type_units`, and where.
    signatures: FxHashMap<u64, (bool, usize, UnitOffset)>,
}

#[derive(Clone)]
pub struct Die<'a> {
    dies: &'a Dies,
    unit: &'a Unit,
    pub entry: gimli::DebuggingInformationEntry<DwarfBytes>,
}

/// Tells the entries of one `Dies` apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct DieId(usize, usize);

impl Found {
    /// None if there is no DWARF.
    pub(super) fn dies(&self) -> Option<Dies> {
        let mut files = [&self.debug, &self.image].into_iter().flatten();
        files.find_map(|file| Dies::load(file, self.shared_dwarf.as_ref()))
    }
}

impl Dies {
    fn load(file: &ElfFile, shared: Option<&ElfFile>) -> Option<Self> {
        let mut dwarf = gimli::Dwarf::load(|id| section(file, id.name())).ok()?;
        if let Some(shared) = shared {
            dwarf.load_sup(|id| section(shared, id.name())).ok()?;
        }
        let units = parse(&dwarf, dwarf.units(), false);
        let type_units = parse(&dwarf, dwarf.type_units(), false);
        let shared_units = dwarf.sup().map_or(Vec::new(), |it| parse(it, it.units(), true));
        let mut signatures = FxHashMap::default();
        for (is_apart, list) in [(false, &units), (true, &type_units)] {
            for (index, unit) in list.iter().enumerate() {
                if let UnitType::Type { type_signature, type_offset } = unit.parsed.header.type_() {
                    signatures.insert(type_signature.0, (is_apart, index, type_offset));
                }
            }
        }
        (!units.is_empty()).then_some(Self { dwarf, units, shared_units, type_units, signatures })
    }

    /// Visits every entry with that tag. It fails if a unit is damaged, but only after the other units.
    pub fn each<'a>(&'a self, tag: DwTag, mut visit: impl FnMut(Die<'a>)) -> gimli::Result<()> {
        let mut outcome = Ok(());
        for unit in &self.units {
            outcome = outcome.and(unit.scan(|offset, abbreviation| {
                if abbreviation.tag() == tag
                    && let Some(die) = self.at(unit, offset)
                {
                    visit(die);
                }
            }));
        }
        outcome
    }

    fn at<'a>(&'a self, unit: &'a Unit, offset: UnitOffset) -> Option<Die<'a>> {
        Some(Die { dies: self, unit, entry: unit.parsed.entry(offset).ok()? })
    }

    fn far(&self, is_shared: bool, offset: DebugInfoOffset) -> Option<Die<'_>> {
        let units = if is_shared { &self.shared_units } else { &self.units };
        let after = units.partition_point(|it| it.parsed.header.offset().0 <= offset.0);
        let unit = &units[after.checked_sub(1)?];
        self.at(unit, offset.to_unit_offset(&unit.parsed.header)?)
    }
}

fn parse(
    dwarf: &gimli::Dwarf<DwarfBytes>,
    headers: impl Iterator<Item = gimli::Result<gimli::UnitHeader<DwarfBytes>>>,
    is_shared: bool,
) -> Vec<Unit> {
    let units = headers.map_while(Result::ok).filter_map(|header| dwarf.unit(header).ok());
    units.map(|parsed| Unit { parsed, is_shared, has_types: OnceCell::new() }).collect()
}

impl Unit {
    /// It skips the attributes, since parsing them is most of the cost of a walk.
    fn scan(&self, mut visit: impl FnMut(UnitOffset, &gimli::Abbreviation)) -> gimli::Result<()> {
        let mut entries = self.parsed.entries_raw(None)?;
        while !entries.is_empty() {
            let offset = entries.next_offset();
            if let Some(abbreviation) = entries.read_abbreviation()? {
                entries.skip_attributes(abbreviation.attributes())?;
                visit(offset, abbreviation);
            }
        }
        Ok(())
    }
}

impl<'a> Die<'a> {
    pub fn id(&self) -> DieId {
        DieId(std::ptr::from_ref(self.unit).addr(), self.entry.offset().0)
    }

    pub fn tag(&self) -> DwTag {
        self.entry.tag()
    }

    pub fn unit(&self) -> gimli::UnitRef<'a, DwarfBytes> {
        let dwarf = &self.dies.dwarf;
        self.unit.parsed.unit_ref(dwarf.sup().filter(|_| self.unit.is_shared).unwrap_or(dwarf))
    }

    /// The entry of its unit.
    pub fn root(&self) -> Option<Self> {
        self.dies.at(self.unit, self.unit.parsed.header.root_offset())
    }

    /// `-g1` describes functions, but leaves out their types and parameters.
    pub fn unit_has_types(&self) -> bool {
        *self.unit.has_types.get_or_init(|| {
            let mut found = false;
            let scanned = self.unit.scan(|_, abbreviation| {
                found |= abbreviation.attributes().iter().any(|it| it.name() == gimli::DW_AT_type);
            });
            found && scanned.is_ok()
        })
    }

    pub fn value(&self, name: DwAt) -> Option<Attribute> {
        self.entry.attr_value(name)
    }

    pub fn has(&self, name: DwAt) -> bool {
        self.entry.attr(name).is_some_and(|it| !matches!(it.value(), Attribute::Flag(false)))
    }

    pub fn number(&self, name: DwAt) -> Option<u64> {
        self.entry.attr_value_raw(name)?.udata_value()
    }

    pub fn text(&self, name: DwAt) -> Option<String> {
        let bytes = self.unit().attr_string(self.value(name)?).ok()?;
        Some(bytes.to_string_lossy().ok()?.into_owned())
    }

    pub fn follow(&self, name: DwAt) -> Option<Self> {
        let dies = self.dies;
        match self.value(name)? {
            Attribute::UnitRef(offset) => dies.at(self.unit, offset),
            Attribute::DebugInfoRef(offset) => dies.far(self.unit.is_shared, offset),
            Attribute::DebugInfoRefSup(offset) => dies.far(true, offset),
            Attribute::DebugTypesRef(signature) => {
                let &(is_apart, index, offset) = dies.signatures.get(&signature.0)?;
                dies.at(&(if is_apart { &dies.type_units } else { &dies.units })[index], offset)
            }
            _ => None,
        }
    }

    /// None if they are damaged.
    pub fn children(&self) -> Option<Vec<Self>> {
        let mut tree = self.unit.parsed.entries_tree(Some(self.entry.offset())).ok()?;
        let (mut nodes, mut children) = (tree.root().ok()?.children(), Vec::new());
        while let Some(node) = nodes.next().ok()? {
            children.push(Self { entry: node.entry().clone(), ..*self });
        }
        Some(children)
    }

    /// Itself, and then the entries that it takes attributes from.
    pub fn lineage(&self) -> impl Iterator<Item = Self> + use<'a> {
        let next = |it: &Self| {
            it.follow(gimli::DW_AT_abstract_origin)
                .or_else(|| it.follow(gimli::DW_AT_specification))
        };
        std::iter::successors(Some(self.clone()), next).take(MAX_REFERENCES)
    }

    /// The first of its lineage that has the attribute.
    pub fn holder_of(&self, name: DwAt) -> Option<Self> {
        self.lineage().find(|it| it.has(name))
    }

    /// What it is a copy of, or else itself. None if that cannot be read.
    pub fn original(&self) -> Option<Self> {
        self.lineage().find(|it| !it.has(gimli::DW_AT_abstract_origin))
    }

    pub fn name(&self) -> Option<String> {
        self.lineage().find_map(|it| it.text(gimli::DW_AT_name))
    }

    /// A function's name as the linker knows it.
    pub fn symbol(&self) -> Option<String> {
        let mangled = |it: Self| {
            it.text(gimli::DW_AT_linkage_name).or_else(|| it.text(gimli::DW_AT_MIPS_linkage_name))
        };
        self.lineage().find_map(mangled).or_else(|| self.name())
    }
}
