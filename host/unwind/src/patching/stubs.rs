//! What the stub of each patched instruction does.

use stackwire_stream::marker::{self, Call, Meaning, meeting};

use super::Wish;
use super::assembler::{Assembler, Value};
use super::functions::Exit;
use super::moving;
use crate::decode::Mode;
use crate::probing::text::Text;
use crate::probing::{Flow, Operand, Return};

/// `PR_SET_SECCOMP`, and `PR_SET_NO_NEW_PRIVS`, which comes before a filter.
const SANDBOXING: [u8; 2] = [22, 38];

/// A function at whose entry a thread waits for the agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    Exec,
    /// The loader calls it when it has mapped libraries, before their code runs.
    Load,
    Prctl,
}

/// One instruction that is replaced.
#[derive(Default)]
pub(super) struct Site<'a> {
    pub is_thumb: bool,
    /// The number of the function whose code it is in.
    pub function: u16,
    pub entry: Option<&'a Wish>,
    pub hook: Option<Hook>,
    pub exit: Option<Exit>,
    /// For a loop: the entry's site.
    pub loops_to: u64,
    pub returns_float: bool,
    /// As opposed to real-time threads alone.
    pub is_for_all: bool,
}

type Message = (Call, Vec<Value>, Value);

impl Site<'_> {
    /// `resumes` has, for each entry, the offset at which its stub has told of the call.
    pub fn write(
        &self,
        out: &mut Assembler,
        (text, address): (&Text, u64),
        resumes: &mut rustc_hash::FxHashMap<u64, u32>,
    ) -> Option<()> {
        let plain = Return::plain(text.arch(), 0);
        out.stand_for(address);
        if let Some(wish) = self.entry {
            out.tell(self.is_for_all, &self.entry_messages(wish, plain))?;
        }
        self.hook.map_or(Some(()), |hook| meet(out, hook))?;
        resumes.insert(address, out.here());
        let results =
            [0, 1].map(if self.returns_float { Operand::Float } else { Operand::Register });
        moving::write(out, text.view(address), address, &mut |out, _| {
            match self.exit {
                Some(Exit::Return(frame)) => {
                    out.tell(self.is_for_all, &[self.message(Meaning::Return, frame, &results)])?
                }
                Some(Exit::Jump(_)) => {
                    out.tell(self.is_for_all, &[self.message(Meaning::Jump, plain, &[])])?
                }
                Some(Exit::Loop) => {
                    let branch = out.branch();
                    return out.aim(branch, *resumes.get(&self.loops_to)?).map(|()| false);
                }
                None => {}
            }
            Some(true)
        })?;
        go_on(out, text, address)
    }

    fn entry_messages(&self, wish: &Wish, frame: Return) -> Vec<Message> {
        let tag = |meaning: Meaning| Value::Number(meaning.tag(self.function));
        let stack = wish.shows_stack.then(|| (marker::SHOW_STACK, Vec::new(), tag(Meaning::Stack)));
        let (first, rest) = wish.words.split_at(wish.words.len().min(2));
        let rest = rest.chunks(4).map(|words| {
            (marker::TELL, words.iter().copied().map(Value::Of).collect(), tag(Meaning::Words))
        });
        stack.into_iter().chain(rest).chain([self.message(Meaning::Entry, frame, first)]).collect()
    }

    fn message(&self, meaning: Meaning, frame: Return, more: &[Operand]) -> Message {
        let mut words = vec![Value::Above(frame.base, frame.above), Value::Of(frame.address)];
        words.extend(more.iter().copied().map(Value::Of));
        (marker::TELL, words, Value::Number(meaning.tag(self.function)))
    }
}

fn meet(out: &mut Assembler, hook: Hook) -> Option<()> {
    let word = if out.mode == Mode::Aarch64 { 8 } else { 4 };
    let (no_signals, one_second) = (vec![0; 8], 1u128.to_le_bytes()[..2 * word].into());
    let words = vec![
        Value::PointerTo(no_signals),
        Value::Number(0),
        Value::PointerTo(one_second),
        Value::Number(8),
    ];
    let wait = |out: &mut Assembler, tag| {
        out.tell(true, &[(marker::MEET, words.clone(), Value::Number(tag))])
    };
    match hook {
        Hook::Exec => wait(out, meeting::EXEC),
        Hook::Load => wait(out, meeting::LOAD),
        Hook::Prctl => (SANDBOXING.into_iter())
            .try_for_each(|option| out.when_first_is(option, |out| wait(out, option.into()))),
    }
}

/// The copy of an evicted run.
pub(super) fn write_run(
    out: &mut Assembler,
    text: &Text,
    (mut address, end): (u64, u64),
) -> Option<()> {
    loop {
        moving::write(out, text.view(address), address, &mut |_, _| Some(true))?;
        match address + text.decode(address)?.size {
            next if next < end => address = next,
            _ => return go_on(out, text, address),
        }
    }
}

/// Ends a stub whose last instruction is the one at `address`.
fn go_on(out: &mut Assembler, text: &Text, address: u64) -> Option<()> {
    let last = text.decode(address)?;
    if last.goes_on() && last.flow != Flow::Call {
        out.stand_for(address + last.size);
        out.jump(address + last.size);
    }
    out.finish()
}
