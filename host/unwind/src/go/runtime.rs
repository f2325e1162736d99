//! How to leave a Go function, and where Go's runtime breaks the chain of calls.

use std::ops::Range;

use super::Function;
use crate::Arch;
use crate::call_site::follows_call;
use crate::rule::{Answer, MAX_PRESERVED, Place, Rule};

const STARTS_A_STACK: u64 = 1;
const MOVES_TO_ANOTHER_STACK: u64 = 2;

impl Function<'_> {
    /// The runtime makes up return addresses in these: for a new goroutine's first function, and for
    /// a goroutine that C calls back into.
    pub fn is_returned_to_without_a_call(&self) -> bool {
        matches!(self.name(), Some("runtime.goexit" | "runtime.systemstack_switch"))
    }

    /// Goroutines, the system stack and the signal stack each have a base of their own.
    fn is_base(&self, name: &str) -> bool {
        match name {
            // It makes each stack look as if there had been an ordinary call.
            "cgocallback" => false,
            // Before Go 1.17, they have no flags.
            "goexit" | "mstart" | "rt0_go" | "mcall" | "morestack" | "systemstack"
            | "asmcgocall" => true,
            _ => self.flags() & (STARTS_A_STACK | MOVES_TO_ANOTHER_STACK) != 0,
        }
    }

    /// The code of the function through which C calls Go. It lays out its frame by hand, and neither
    /// Go's table nor its DWARF knows where the return address is.
    pub fn as_bridge(&self) -> Option<Range<u64>> {
        self.name().filter(|&name| name == "crosscall2")?;
        Some(self.start..self.frame_sizes().last()?.1.end)
    }

    pub fn answer(&self, address: u64) -> Option<Answer> {
        let (arch, mut size) = (self.elf.arch, self.frame_size(address)?);
        let name = self.name()?.strip_prefix("runtime.").unwrap_or_default();
        if self.is_base(name) {
            return Some(Answer::Origin);
        }
        // Assembly may move sp further, but the return address stays where the prologue put it.
        let prologue = self.frame_sizes().map(|(size, _)| size).find(|&size| size > 0).unwrap_or(0);
        if name == "systemstack_switch" {
            size = prologue;
        }
        let (offset, return_address) = match arch {
            Arch::X86_64 => (size.checked_add(8)?, Place::Stack(-8)),
            _ if size == 0 => (0, Place::Register(arch.lr())),
            _ => (size, Place::Stack(size.min(prologue).checked_neg()?)),
        };
        let preserved = [Place::Lost; MAX_PRESERVED];
        let rule = Rule { offset, return_address, preserved, ..Rule::at_entry(arch) };
        // A signal handler fakes a call to these, and first pushes the link register.
        Some(match (name, arch) {
            ("asyncPreempt" | "sigpanic", Arch::Arm) => Answer::Interrupted(rule, 4),
            ("asyncPreempt" | "sigpanic", Arch::Aarch64) => Answer::Interrupted(rule, 16),
            ("asyncPreempt" | "sigpanic0", Arch::X86_64) => Answer::Interrupted(rule, 0),
            _ => Answer::Caller(rule),
        })
    }

    /// A function that calls nothing returns by the link register, so its assembly may reuse the slot
    /// where the prologue saved it, as `internal/chacha8rand.block` does.
    pub fn answer_as_leaf(&self, address: u64) -> Option<Answer> {
        let Answer::Caller(rule) = self.answer(address)? else { return None };
        let (arch, code) = (self.elf.arch, self.elf.view(self.start));
        // The call that grows the stack is made before there is a frame.
        let framed = self.frame_sizes().filter(|&(size, _)| size > 0);
        let mut instructions = framed.flat_map(|(_, code)| code.step_by(4));
        let is_leaf =
            instructions.all(|at| code.u32(at).is_some() && !follows_call(arch, code, at + 4));
        let return_address = Place::Register(arch.lr());
        is_leaf.then_some(Answer::Caller(Rule { return_address, ..rule }))
    }
}
