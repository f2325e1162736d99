//! Call stacks, stored once each as paths in a tree.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StackId(pub u32);

impl StackId {
    pub const EMPTY: Self = Self(0);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LocationId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ModuleId(pub u32);

/// A program, a library, the kernel or a kernel module.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Module {
    /// Its path on the board, or a name in brackets such as `[kernel]` or `[vdso]`.
    pub path: String,
    /// In hex.
    pub build_id: Option<String>,
    pub kernel: bool,
}

impl Module {
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

/// One machine frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Location {
    pub module: ModuleId,
    /// The virtual address in the module's ELF file; the runtime address where there is no file.
    pub address: u64,
    /// A return address belongs to the call before it.
    pub is_return_address: bool,
    pub via: Via,
}

impl Location {
    /// An address within the instruction that ran, or that made the call.
    pub fn inside(&self) -> u64 {
        self.address.wrapping_sub(self.is_return_address.into())
    }
}

/// A place in a function's source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Symbol {
    /// Demangled. A function without a name is called after its start: `libfoo.so+0x1a2b0`.
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// One frame as people see it: a machine frame, or a function inlined into one.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub location: &'a Location,
    pub module: &'a Module,
    pub symbol: &'a Symbol,
    pub inlined: bool,
}

/// How a frame was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Via {
    Registers,
    CallChain,
    EhFrame,
    DebugFrame,
    Exidx,
    Analysis,
    SignalFrame,
    FramePointer,
    GoTable,
    /// No rule led to it, but the calls and frame sizes above leave no other choice.
    Deduced,
    /// Beyond the dump, where snapshots of the stack agree.
    Snapshot,
}

impl Via {
    pub fn name(self) -> &'static str {
        match self {
            Self::Registers => "registers",
            Self::CallChain => "call-chain",
            Self::EhFrame => "eh-frame",
            Self::DebugFrame => "debug-frame",
            Self::Exidx => "exidx",
            Self::Analysis => "analysis",
            Self::SignalFrame => "signal-frame",
            Self::FramePointer => "frame-pointer",
            Self::GoTable => "go-table",
            Self::Deduced => "deduced",
            Self::Snapshot => "snapshot",
        }
    }
}

/// Why the walk up a user stack stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum End {
    Complete,
    /// A kernel thread, an idle CPU, or a process in the middle of `exec` or `exit`.
    NoUserStack,
    /// The event was recorded without stacks.
    NotRecorded,
    Truncated,
    MissingBinary,
    NoRule,
    Unmapped,
    AbsentStackPage,
    AlternateSignalStack,
    BadReturnAddress,
    MissingRegister,
    /// Only in older recordings. A fiber's base now makes its stack complete.
    Coroutine,
    GeneratedCode,
    ReturnProbe,
    Damaged,
    TooDeep,
    /// The kernel gave zeros for the user's registers, and no other event had them.
    NoRegisters,
    /// The kernel walked the frame pointers, and does not say why it stopped.
    CallChain,
}

impl End {
    /// What stands in for the missing frames of a stack that ends so.
    pub fn marker(self) -> String {
        format!("[incomplete: {}]", self.name())
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Complete => "complete",
            Self::NoUserStack => "no-user-stack",
            Self::NotRecorded => "not-recorded",
            Self::Truncated => "truncated",
            Self::MissingBinary => "missing-binary",
            Self::NoRule => "no-rule",
            Self::Unmapped => "unmapped",
            Self::AbsentStackPage => "absent-stack-page",
            Self::AlternateSignalStack => "alternate-signal-stack",
            Self::BadReturnAddress => "bad-return-address",
            Self::MissingRegister => "missing-register",
            Self::Coroutine => "coroutine",
            Self::GeneratedCode => "generated-code",
            Self::ReturnProbe => "return-probe",
            Self::Damaged => "damaged",
            Self::TooDeep => "too-deep",
            Self::NoRegisters => "no-registers",
            Self::CallChain => "call-chain",
        }
    }

    pub fn has_user_stack(self) -> bool {
        !matches!(self, Self::NoUserStack | Self::NotRecorded)
    }
}

/// Every stack of a profile. Ids are dense, and a stack's id is above its caller's.
#[derive(Default)]
pub struct Stacks {
    modules: Table<Module>,
    locations: Table<Location>,
    /// Stack `n` is entry `n - 1`: its caller, and its leaf.
    nodes: Table<(StackId, LocationId)>,
    /// For each location, the innermost inlined function first. Never empty.
    symbols: Vec<Vec<Symbol>>,
}

impl Location {
    /// It is in no stack, and only carries the variable's name.
    pub fn of_variable(module: ModuleId, address: u64) -> Self {
        Self { module, address, is_return_address: false, via: Via::Registers }
    }
}

impl Stacks {
    /// The name that was stored for a variable on which threads have waited.
    pub fn variable(&self, module: &Module, address: u64) -> Option<&str> {
        self.symbols(self.location_of_variable(module, address)?).first()?.function.as_deref()
    }

    pub fn location_of_variable(&self, module: &Module, address: u64) -> Option<LocationId> {
        let module = ModuleId(*self.modules.ids.get(module)?);
        self.locations.ids.get(&Location::of_variable(module, address)).copied().map(LocationId)
    }

    pub fn add_module(&mut self, module: Module) -> ModuleId {
        ModuleId(self.modules.intern(module))
    }

    pub fn add_location(&mut self, location: Location) -> LocationId {
        let id = self.locations.intern(location);
        self.symbols.resize_with(self.locations.items.len(), || vec![Symbol::default()]);
        LocationId(id)
    }

    pub fn set_symbols(&mut self, location: LocationId, symbols: Vec<Symbol>) {
        if !symbols.is_empty() {
            self.symbols[location.0 as usize] = symbols;
        }
    }

    /// The stack in which `caller` has called `leaf`.
    pub fn push(&mut self, caller: StackId, leaf: LocationId) -> StackId {
        StackId(self.nodes.intern((caller, leaf)) + 1)
    }

    /// A stack's caller and its leaf. None for the empty stack.
    pub fn pop(&self, stack: StackId) -> Option<(StackId, LocationId)> {
        Some(self.nodes.items[stack.0.checked_sub(1)? as usize])
    }

    pub fn modules(&self) -> &[Module] {
        &self.modules.items
    }

    pub fn locations(&self) -> &[Location] {
        &self.locations.items
    }

    pub fn nodes(&self) -> &[(StackId, LocationId)] {
        &self.nodes.items
    }

    pub fn module(&self, id: ModuleId) -> &Module {
        &self.modules.items[id.0 as usize]
    }

    pub fn location(&self, id: LocationId) -> &Location {
        &self.locations.items[id.0 as usize]
    }

    pub fn symbols(&self, id: LocationId) -> &[Symbol] {
        &self.symbols[id.0 as usize]
    }

    /// For each stack, by its id: whether it has a location that passes `test`.
    pub fn each_reaches(&self, test: impl Fn(&Location) -> bool) -> Vec<bool> {
        let mut reaches = vec![false];
        for &(caller, leaf) in self.nodes() {
            reaches.push(reaches[caller.0 as usize] || test(self.location(leaf)));
        }
        reaches
    }

    /// A stack's machine frames, leaf first.
    pub fn walk(&self, stack: StackId) -> impl Iterator<Item = LocationId> {
        std::iter::successors(self.pop(stack), |&(caller, _)| self.pop(caller))
            .map(|(_, leaf)| leaf)
    }

    /// The frames at one location, the innermost inlined function first.
    pub fn frames_at(&self, id: LocationId) -> impl DoubleEndedIterator<Item = Frame<'_>> {
        let (location, symbols) = (self.location(id), self.symbols(id));
        let module = self.module(location.module);
        symbols.iter().enumerate().map(move |(depth, symbol)| Frame {
            location,
            module,
            symbol,
            inlined: depth + 1 < symbols.len(),
        })
    }

    /// A stack's frames, leaf first, inlined ones included.
    pub fn frames(&self, stack: StackId) -> impl Iterator<Item = Frame<'_>> {
        self.walk(stack).flat_map(|id| self.frames_at(id))
    }
}

struct Table<T> {
    items: Vec<T>,
    ids: FxHashMap<T, u32>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { items: Vec::new(), ids: FxHashMap::default() }
    }
}

impl<T: Clone + Eq + std::hash::Hash> Table<T> {
    fn intern(&mut self, item: T) -> u32 {
        *self.ids.entry(item).or_insert_with_key(|item| {
            self.items.push(item.clone());
            self.items.len() as u32 - 1
        })
    }
}
