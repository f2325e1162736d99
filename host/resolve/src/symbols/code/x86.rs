//! x86-64 instructions, for placing probes. What the kernel can step is a subset of
//! `arch/x86/kernel/uprobes.c`.

use capstone::arch::DetailsArchInsn;
use capstone::arch::x86::{X86OpMem, X86Operand, X86OperandType, X86Reg};
use capstone::{Capstone, Insn, InsnGroupType, Mode, NO_EXTRA_MODE, RegId};
use stackwire_stream::Arch;
use stackwire_unwind::probing::{Flow, Instruction, Return, Stepping};

const LONGEST_INSTRUCTION: usize = 15;
const REGISTERS: [&str; 16] = [
    "rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13",
    "r14", "r15",
];
const RSP: u8 = 4;
/// `lock`, an operand's size, and the segments but for `fs` and `gs`. `notrack` is one of those.
const REFUSED_PREFIXES: [u8; 6] = [0xf0, 0x66, 0x26, 0x2e, 0x36, 0x3e];
const STEPPABLE: [&str; 24] = [
    "add", "and", "call", "cmp", "dec", "imul", "inc", "lea", "leave", "mov", "movabs", "movsx",
    "movsxd", "movzx", "or", "pop", "push", "ret", "sar", "shl", "shr", "sub", "test", "xor",
];

pub struct Decoder(Capstone);

impl Decoder {
    pub fn new() -> capstone::CsResult<Self> {
        let mut engine = Capstone::new_raw(capstone::Arch::X86, Mode::Mode64, NO_EXTRA_MODE, None)?;
        engine.set_detail(true)?;
        Ok(Self(engine))
    }

    pub fn decode(&self, bytes: &[u8], address: u64) -> Option<Instruction> {
        let bytes = &bytes[..bytes.len().min(LONGEST_INSTRUCTION)];
        self.describe(self.0.disasm_count(bytes, address, 1).ok()?.first()?)
    }

    fn number(&self, register: RegId) -> Option<u8> {
        let name = self.0.reg_name(register)?;
        REGISTERS.iter().position(|&it| it == name).map(|index| index as u8)
    }

    fn describe(&self, found: &Insn) -> Option<Instruction> {
        use X86OperandType::{Imm, Mem, Reg};
        let detail = self.0.insn_detail(found).ok()?;
        let operands = Vec::from_iter(detail.arch_detail().x86()?.operands());
        let kinds = Vec::from_iter(operands.iter().map(|operand| operand.op_type.clone()));
        // Prefixes such as `bnd` and `repz` come first.
        let name = found.mnemonic()?.rsplit(' ').next()?;
        let is_relative = (detail.groups().iter())
            .any(|group| u32::from(group.0) == InsnGroupType::CS_GRP_BRANCH_RELATIVE);
        let flow = match (name, &kinds[..]) {
            ("call", _) => Flow::Call,
            (_, &[Imm(target)]) if is_relative => Flow::Branch(target as u64),
            ("ret", _) => Flow::Return(Return::plain(Arch::X86_64, 0)),
            ("jmp", &[Reg(register)]) => Flow::Pointer(self.number(register)),
            ("jmp", &[Mem(table)]) if is_fixed_table(table) => {
                Flow::PointerTable(table.disp() as u64)
            }
            ("jmp", _) => Flow::Pointer(None),
            ("nop", _) => Flow::Padding,
            ("syscall" | "int", _) => Flow::SystemCall,
            ("int3" | "ud2" | "hlt" | "ljmp" | "retf" | "retfq" | "iretq", _) => Flow::Trap,
            _ => Flow::Next,
        };
        let written = match kinds.first() {
            Some(&Reg(register)) if !["cmp", "test", "push"].contains(&name) => {
                self.number(register)
            }
            _ => None,
        };
        let sp_change = match (name, kinds.get(1)) {
            ("add", Some(&Imm(amount))) if written == Some(RSP) => amount.try_into().ok(),
            ("sub", Some(&Imm(amount))) if written == Some(RSP) => {
                amount.wrapping_neg().try_into().ok()
            }
            _ if written == Some(RSP) => None,
            ("leave" | "enter", _) => None,
            ("push" | "pushfq", _) => Some(-8),
            ("pop" | "popfq", _) => Some(8),
            _ => Some(0),
        };
        let size = found.len() as u64;
        let is_known = STEPPABLE.contains(&name) || name.starts_with('j') && !name.ends_with("cxz");
        let can_step = is_known && !has_refused_prefix(found.bytes());
        let loaded = operands.iter().filter(|_| !["lea", "nop"].contains(&name));
        Some(Instruction {
            size,
            flow,
            is_conditional: matches!(flow, Flow::Branch(_)) && name != "jmp",
            stepping: if can_step { Stepping::Safe } else { Stepping::Refused },
            sp_change,
            writes: written.map_or(0, |register| 1 << register),
            is_sum: name == "add" && matches!(kinds[..], [Reg(_), Reg(_)]),
            literals: loaded.filter_map(|it| literal(it, found.address() + size)).collect(),
            atomic: None,
        })
    }
}

fn is_fixed_table(memory: X86OpMem) -> bool {
    memory.base() == RegId::INVALID_REG && memory.scale() == 8
}

fn has_refused_prefix(bytes: &[u8]) -> bool {
    let is_other_prefix = |byte: &&u8| [0xf2, 0xf3, 0x64, 0x65, 0x67].contains(byte);
    bytes.iter().find(|byte| !is_other_prefix(byte)).is_some_and(|it| REFUSED_PREFIXES.contains(it))
}

fn literal(operand: &X86Operand, next: u64) -> Option<std::ops::Range<u64>> {
    let X86OperandType::Mem(memory) = operand.op_type else { return None };
    let start = next.checked_add_signed(memory.disp())?;
    let is_relative = u32::from(memory.base().0) == X86Reg::X86_REG_RIP;
    is_relative.then_some(start..start.checked_add(operand.size.into())?)
}
