//! Capstone spells as LLVM does. People compare with objdump and gdb, so these are GNU's spellings.

use super::decode::Content;

/// What has a 16-bit form in Thumb, so that its 32-bit form is marked `.w`.
const NARROW_TOO: &str = "adc add and asr b bic cmn cmp eor ldmia ldr ldrb ldrh ldrsb ldrsh lsl lsr \
    mov mul mvn nop orr rev rev16 revsh ror sbc stmia str strb strh sub sxtb sxth tst uxtb uxth";

/// `condition` is the one that a 32-bit ARM mnemonic may end in.
pub fn of_gnu(
    content: Content,
    size: usize,
    mnemonic: &str,
    condition: &str,
    operands: &str,
) -> (String, String) {
    let words = operands.split_inclusive([' ', ',', '[', ']', '{', '}', '!', '-']).map(|word| {
        let end = word.find(|c: char| !c.is_ascii_alphanumeric()).unwrap_or(word.len());
        format!("{}{}", renamed(&word[..end]), &word[end..])
    });
    let operands: String = words.collect();
    let (stem, suffix) = mnemonic.split_at(mnemonic.find('.').unwrap_or(mnemonic.len()));
    let (base, condition) =
        stem.strip_suffix(condition).map_or((stem, ""), |base| (base, condition));
    let (base, operands) = match (content, size) {
        (Content::Arm, _) => arm(base, operands),
        (Content::Thumb, 2) => narrow_thumb(base, operands),
        (Content::Thumb, _) => wide_thumb(base, operands),
        (_, _) if stem == "b" && !suffix.is_empty() => {
            return (format!("b.{}", renamed(&suffix[1..])), operands);
        }
        _ => return (mnemonic.into(), operands),
    };
    let has_narrow_form = |name| NARROW_TOO.split(' ').any(|known| known == name);
    let suffix = match size {
        _ if content == Content::Arm || !matches!(suffix, "" | ".w") => suffix,
        2 if base == "b" => ".n",
        4 if has_narrow_form(&*base) || base.strip_suffix('s').is_some_and(has_narrow_form) => ".w",
        _ => "",
    };
    (format!("{base}{}{suffix}", renamed(condition)), operands)
}

fn renamed(word: &str) -> &str {
    match word {
        "hs" => "cs",
        "lo" => "cc",
        "sb" => "r9",
        word => word,
    }
}

fn arm(base: &str, operands: String) -> (String, String) {
    match (base, operands.strip_suffix(", [sp, #-4]!")) {
        ("str", Some(register)) => ("push".into(), format!("{{{register}}}")),
        ("stm", _) if operands.contains('!') => ("stmia".into(), operands),
        ("mov", _) if operands == "r0, r0" => ("nop".into(), String::new()),
        _ => (base.into(), operands),
    }
}

fn narrow_thumb(base: &str, operands: String) -> (String, String) {
    match base {
        "ldm" | "stm" => (format!("{base}ia"), operands),
        "rsb" | "rsbs" => (base.replace("rsb", "neg"), operands.replace(", #0", "")),
        "adr" => ("add".into(), operands.replace(", ", ", pc, ")),
        "mov" if operands == "r8, r8" => ("nop".into(), String::new()),
        _ => (base.into(), operands),
    }
}

fn wide_thumb(base: &str, operands: String) -> (String, String) {
    let (shift, flags) = base.split_at_checked(3).unwrap_or((base, ""));
    match (base, shift) {
        ("pop", _) => ("ldmia".into(), format!("sp!, {operands}")),
        ("push", _) => ("stmdb".into(), format!("sp!, {operands}")),
        ("ldm" | "stm", _) => (format!("{base}ia"), operands),
        ("adr", _) if operands.contains('-') => {
            ("subw".into(), operands.replace(", #-", ", pc, #"))
        }
        ("adr", _) => ("addw".into(), operands.replace(", ", ", pc, ")),
        (_, "rrx") => (format!("mov{flags}"), format!("{operands}, rrx")),
        (_, "lsl" | "lsr" | "asr" | "ror") if operands.contains('#') => {
            (format!("mov{flags}"), operands.replace('#', &format!("{shift} #")))
        }
        _ => (base.into(), operands),
    }
}
