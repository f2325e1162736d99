//! Writes the instructions of stubs, in each of the three instruction sets. They leave the flags alone, unless they say so.

use stackwire_protocol::patches::{Form, Link};
use stackwire_stream::marker::{Call, MAGIC};

use crate::decode::Mode;
use crate::probing::Operand;

/// `sched_getscheduler`, which gives 0 for an ordinary thread.
const GET_POLICY: Call = [157, 120];

/// What goes in a stub's pool.
#[derive(Clone, PartialEq)]
pub(super) enum Constant {
    Bytes(Vec<u8>),
    /// An ELF address, which the agent moves by the file's load bias.
    Address(u32),
}

/// The field in which an instruction has its distance from a constant.
#[derive(Clone, Copy)]
pub(super) enum Field {
    /// On 32-bit ARM: twelve bits of bytes, or eight of words.
    Bytes,
    Words,
    /// On aarch64.
    Wide,
}

/// What goes into a register for a system call.
#[derive(Clone)]
pub(super) enum Value {
    Of(Operand),
    /// The same, plus a number.
    Above(Operand, i32),
    Number(u32),
    PointerTo(Vec<u8>),
}

pub(super) struct Assembler {
    pub mode: Mode,
    pub code: Vec<u8>,
    pub links: Vec<Link>,
    pub origins: Vec<(u32, u32, u8)>,
    /// The loads whose constants have no place yet.
    loads: Vec<(u32, Field, Constant)>,
}

impl Assembler {
    pub fn new() -> Self {
        let (code, links, origins, loads) = Default::default();
        Self { mode: Mode::Arm, code, links, origins, loads }
    }

    pub fn here(&self) -> u32 {
        self.code.len() as u32
    }

    /// The long branch of this instruction set.
    pub fn branch_form(&self) -> Form {
        self.choose([Form::Arm, Form::Thumb, Form::Aarch64])
    }

    /// Of one for ARM, one for Thumb and one for aarch64.
    fn choose<T: Copy>(&self, each: [T; 3]) -> T {
        each[self.mode as usize]
    }

    /// What follows stands for the instruction at `address`.
    pub fn stand_for(&mut self, address: u64) {
        self.note_origin(address as u32, 0);
    }

    fn note_origin(&mut self, address: u32, frame: u8) {
        let here = self.here();
        self.origins.pop_if(|last| last.0 == here);
        if self.origins.last().is_none_or(|last| (last.1, last.2) != (address, frame)) {
            self.origins.push((here, address, frame));
        }
    }

    /// As the manuals write it. In Thumb, one below 0x10000 is a short instruction.
    pub fn put(&mut self, instruction: u32) {
        match self.mode {
            Mode::Thumb if instruction >> 16 == 0 => {
                self.code.extend((instruction as u16).to_le_bytes())
            }
            Mode::Thumb => self.code.extend(instruction.rotate_left(16).to_le_bytes()),
            _ => self.code.extend(instruction.to_le_bytes()),
        }
    }

    /// `load` reads at a distance of 0 above the pc.
    pub fn put_load(&mut self, load: u32, field: Field, constant: Constant) {
        self.loads.push((self.here(), field, constant));
        self.put(load);
    }

    pub fn load_constant(&mut self, to: u8, constant: Constant) {
        let to = u32::from(to);
        let is_wide = matches!(constant, Constant::Address(_));
        match self.mode {
            Mode::Arm => self.put_load(0xe59f_0000 | to << 12, Field::Bytes, constant),
            Mode::Thumb => self.put_load(0xf8df_0000 | to << 12, Field::Bytes, constant),
            Mode::Aarch64 => {
                self.put_load(0x1800_0000 | u32::from(is_wide) << 30 | to, Field::Wide, constant)
            }
        }
    }

    /// To code of this instruction set in the file.
    pub fn jump(&mut self, address: u64) {
        let to = address as u32 | self.mode.thumb_bit();
        if self.mode != Mode::Aarch64 {
            return self.load_constant(15, Constant::Address(to));
        }
        self.links.push(Link { form: Form::Aarch64, at: self.here(), to });
        self.put(0);
    }

    /// For Thumb. The return address is the one in the file, since exceptions would not know a stub's.
    pub fn call(&mut self, callee: u32, resume: u64) -> Option<()> {
        self.load_constant(14, Constant::Address(resume as u32 | 1));
        self.stand_for((callee & !1).into());
        self.load_constant(15, Constant::Address(callee));
        Some(())
    }

    /// Thumb's `add to, pc` at `address`.
    pub fn add_pc(&mut self, to: u8, address: u64) -> Option<()> {
        let (spare, to) = (u32::from(to == 0), u32::from(to));
        self.put(0xb400 | 1 << spare);
        self.note_origin(address as u32, 4);
        self.load_constant(spare as u8, Constant::Address(address as u32 + 4));
        self.put(0x4400 | (to & 8) << 4 | spare << 3 | to & 7);
        self.put(0xbc00 | 1 << spare);
        Some(())
    }

    /// Leaves room for a branch within the stubs, which [`Self::aim`] fills.
    pub fn branch(&mut self) -> u32 {
        self.code.extend([0; 4]);
        self.here() - 4
    }

    pub fn aim(&mut self, branch: u32, target: u32) -> Option<()> {
        let bits = self.branch_form().encode(branch.into(), target.into())?;
        self.code[branch as usize..][..4].copy_from_slice(&(bits as u32).to_le_bytes());
        Some(())
    }

    /// Does `taken` if `test` branches, which it must do by 8 bytes, or in Thumb by 4.
    pub fn when(&mut self, test: u32, taken: impl FnOnce(&mut Self) -> Option<()>) -> Option<()> {
        self.put(test);
        let (over, origin) = (self.here(), self.origins.last().copied());
        self.put(0);
        taken(self)?;
        let form = self.choose([Form::Arm, Form::ShortThumb, Form::Aarch64]);
        let bits = form.encode(over.into(), self.here().into())?.to_le_bytes();
        self.code[over as usize..][..form.size()].copy_from_slice(&bits[..form.size()]);
        origin.inspect(|origin| self.note_origin(origin.1, origin.2));
        Some(())
    }

    /// Does `work` if the first argument is `number`. This changes the flags.
    pub fn when_first_is(
        &mut self,
        number: u8,
        work: impl FnOnce(&mut Self) -> Option<()>,
    ) -> Option<()> {
        let number = u32::from(number);
        self.put(self.choose([0xe350_0000 | number, 0x2800 | number, 0x7100_001f | number << 10]));
        self.when(self.choose([0x0a00_0000, 0xd000, 0x5400_0040]), work)
    }

    fn frame(&self) -> i32 {
        self.choose([32, 32, 64])
    }

    fn sp(&self) -> u8 {
        self.choose([13, 13, 31])
    }

    /// Makes system calls, each with four words and a tag, and leaves every register as it was.
    /// Unless they are `is_for_all`, it first asks for the thread's policy, and that changes the flags.
    pub fn tell(&mut self, is_for_all: bool, calls: &[(Call, Vec<Value>, Value)]) -> Option<()> {
        const SAVE: [&[u32]; 3] =
            [&[0xe92d_00ff], &[0xb4ff], &[0xa9bc_07e0, 0xa901_0fe2, 0xa902_17e4, 0xf900_1be8]];
        const RESTORE: [&[u32]; 3] =
            [&[0xe8bd_00ff], &[0xbcff], &[0xf940_1be8, 0xa942_17e4, 0xa941_0fe2, 0xa8c4_07e0]];
        let (origin, save) = (self.origins.last()?.1, self.choose(SAVE));
        self.put(save[0]);
        self.note_origin(origin, self.frame() as u8);
        save[1..].iter().for_each(|&it| self.put(it));
        let send = |out: &mut Self| {
            for (call, words, tag) in calls {
                (0..).zip(words).try_for_each(|(register, word)| out.set(register, word))?;
                out.set(4, &Value::Number(MAGIC))?;
                out.set(5, tag)?;
                out.system_call(*call);
            }
            Some(())
        };
        if is_for_all {
            send(self)?;
        } else {
            self.set(0, &Value::Number(0))?;
            self.system_call(GET_POLICY);
            self.put(self.choose([0xe350_0000, 0x2800, 0x7100_001f]));
            self.when(self.choose([0x1a00_0000, 0xd100, 0x5400_0041]), send)?;
        }
        self.choose(RESTORE).iter().for_each(|&it| self.put(it));
        self.note_origin(origin, 0);
        Some(())
    }

    fn system_call(&mut self, call: Call) {
        let [narrow, wide] = call.map(u32::from);
        self.put(self.choose([
            0xe3a0_7000 | narrow,
            0xf04f_0700 | narrow,
            0xd280_0008 | wide << 5,
        ]));
        self.put(self.choose([0xef00_0000, 0xdf00, 0xd400_0001]));
    }

    fn set(&mut self, to: u8, value: &Value) -> Option<()> {
        let (sp, frame) = (self.sp(), self.frame());
        match *value {
            Value::Number(number) => {
                self.load_constant(to, Constant::Bytes(number.to_le_bytes().into()))
            }
            Value::PointerTo(ref bytes) => {
                let (to, constant) = (u32::from(to), Constant::Bytes(bytes.clone()));
                match self.mode {
                    Mode::Arm => self.put_load(0xe28f_0f00 | to << 12, Field::Words, constant),
                    Mode::Thumb => self.put_load(0xf20f_0000 | to << 8, Field::Bytes, constant),
                    Mode::Aarch64 => self.put_load(0x1000_0000 | to, Field::Wide, constant),
                }
            }
            Value::Above(Operand::Register(from), above) if from == sp => {
                self.add(to, sp, frame + above)?
            }
            Value::Above(operand, above) => {
                self.set(to, &Value::Of(operand))?;
                self.add(to, to, above)?;
            }
            Value::Of(Operand::Register(from)) if from == sp => self.add(to, sp, frame)?,
            Value::Of(Operand::Register(from)) => match (self.mode, i32::from(from)) {
                (Mode::Aarch64, saved @ ..6) => self.load(to, sp, 8 * saved)?,
                (Mode::Aarch64, 8) => self.load(to, sp, 48)?,
                (Mode::Arm | Mode::Thumb, saved @ ..8) => self.load(to, sp, 4 * saved)?,
                _ => self.add(to, from, 0)?,
            },
            Value::Of(Operand::Memory(base, offset)) if base == sp => {
                self.load(to, sp, frame + Some(offset).filter(|&it| it >= 0)?)?
            }
            Value::Of(Operand::Memory(base, offset)) => {
                self.set(to, &Value::Of(Operand::Register(base)))?;
                self.load(to, to, offset)?;
            }
            Value::Of(Operand::Float(from)) => {
                let [to, from] = [to, from].map(u32::from);
                let narrow = 0xee10_0a10 | from >> 1 << 16 | to << 12 | (from & 1) << 7;
                self.put(self.choose([narrow, narrow, 0x9e66_0000 | from << 5 | to]));
            }
        }
        Some(())
    }

    fn add(&mut self, to: u8, from: u8, amount: i32) -> Option<()> {
        let (amount, [to, from]) =
            (u32::from(u8::try_from(amount).ok()?), [to, from].map(u32::from));
        self.put(self.choose([
            0xe280_0000 | from << 16 | to << 12 | amount,
            0xf200_0000 | from << 16 | to << 8 | amount,
            0x9100_0000 | amount << 10 | from << 5 | to,
        ]));
        Some(())
    }

    fn load(&mut self, to: u8, base: u8, offset: i32) -> Option<()> {
        let (distance, [to, base]) = (offset.unsigned_abs(), [to, base].map(u32::from));
        let up = u32::from(offset >= 0);
        (distance < 4096 && (up == 1 || self.mode == Mode::Arm)).then_some(())?;
        self.put(self.choose([
            0xe510_0000 | up << 23 | base << 16 | to << 12 | distance,
            0xf8d0_0000 | base << 16 | to << 12 | distance,
            0xf940_0000 | (distance / 8) << 10 | base << 5 | to,
        ]));
        Some(())
    }

    /// Ends a stub with its pool.
    pub fn finish(&mut self) -> Option<()> {
        let mut placed: Vec<(Constant, u32)> = Vec::new();
        if self.mode == Mode::Arm {
            // The last load reads from 8 bytes on.
            self.put(0);
        }
        for (at, field, constant) in std::mem::take(&mut self.loads) {
            let known = placed.iter().find(|it| it.0 == constant).map(|it| it.1);
            let place = known.unwrap_or_else(|| self.place(&constant));
            placed.push((constant, place));
            let distance = place.checked_sub(self.choose([at + 8, (at + 4) & !3, at]))?;
            let word = self.code[at as usize..].first_chunk_mut::<4>()?;
            let turn = if self.mode == Mode::Thumb { 16 } else { 0 };
            let load = u32::from_le_bytes(*word).rotate_left(turn);
            let bits = match field {
                // Thumb's `adr` has its upper bits elsewhere.
                Field::Bytes if load >> 16 == 0xf20f && distance < 2048 => {
                    distance >> 8 << 12 | distance & 255
                }
                Field::Bytes if distance < 2048 => distance,
                Field::Words if distance < 1024 => distance / 4,
                Field::Wide => (distance / 4) << 5,
                _ => return None,
            };
            *word = (load | bits).rotate_left(turn).to_le_bytes();
        }
        self.code.resize(self.code.len().next_multiple_of(4), 0);
        Some(())
    }

    fn place(&mut self, constant: &Constant) -> u32 {
        self.code.resize(self.code.len().next_multiple_of(4), 0);
        let at = self.here();
        match *constant {
            Constant::Bytes(ref bytes) => self.code.extend(bytes),
            Constant::Address(to) => {
                let form = self.choose([Form::Word, Form::Word, Form::WideWord]);
                self.links.push(Link { form, at, to });
                self.code.resize(self.code.len() + form.size(), 0);
            }
        }
        at
    }
}
