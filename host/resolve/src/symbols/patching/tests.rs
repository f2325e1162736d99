use stackwire_protocol::patches::{Form, Stage};

use super::*;
use crate::symbols::probing::tests::{AARCH64, ARM, assembled};

const PURPOSE: Purpose =
    Purpose { copies_arguments: false, shows_stacks: false, has_hooks: false, has_thumb2: true };
/// It keeps the end of the code, where islands are free, out of reach.
const FAR: (&str, &str) = ("far", ".fill 4096, 1, 0");

/// Patches the first function. Gives the labels of what is replaced by the stages from `first` to `last`.
fn replaced(
    tools: &str,
    functions: &[(&str, &str)],
    [first, last]: [Stage; 2],
) -> Result<String, String> {
    let (found, label_at) = assembled(tools, ".thumb", functions);
    let entries = found.entries(functions[0].0);
    let mut plan = found.patches(&[&entries[0]], PURPOSE, 0).unwrap();
    plan.functions.remove(0)?;
    let changes = plan.file.changes.iter().filter(|it| (first..=last).contains(&it.stage));
    Ok(Vec::from_iter(changes.map(|it| label_at(it.link.at.into()))).join(" "))
}

fn sites(functions: &[(&str, &str)]) -> Result<String, String> {
    replaced(ARM, functions, [Stage::Exit, Stage::Entry])
}

/// Where a function with one short exit finds its island, if `body` is all the code near it.
fn island_in(body: &str) -> Result<String, String> {
    let body = format!(".balign 4; {body}; bx lr; .balign 4; 9: .word 0");
    replaced(
        ARM,
        &[("f", ".balign 4; add.w r0, #1; bx lr; nop"), ("g", &body), FAR],
        [Stage::Island; 2],
    )
}

#[test]
fn an_it_block_is_replaced_as_one_and_the_entry_comes_last() {
    let body = "A: push {r4, lr}; cmp r0, #0; B: itt eq; moveq r0, #1; popeq {r4, pc}; C: it gt; popgt.w {r4, pc}; D: pop {r4, pc}";
    assert_eq!(sites(&[("f", body)]).unwrap(), "B C D A");
}

#[test]
fn a_tail_call_is_followed_within_the_file_and_is_an_exit_otherwise() {
    let functions = [("f", "A: cmp r0, #0; beq.w g; B: bgt.w puts; C: bx r1"), ("g", "D: bx lr")];
    assert_eq!(sites(&functions).unwrap(), "B C D A");
}

#[test]
fn data_and_the_jump_of_a_switch_are_never_replaced() {
    let body = "A: cmp r0, #1; tbb [pc, r0]; 1: .byte (B - 1b) / 2, (2f - 1b) / 2; B: bx lr; 2: push {lr}; bl abort; .short 0x4770";
    assert_eq!(sites(&[("f", body)]).unwrap(), "B A");
}

#[test]
fn what_cannot_be_moved_or_lies_in_an_atomic_operation_is_refused() {
    let exchange =
        "mov r3, r0; ldrex r0, [r3]; cmp r0, r1; it ne; bxne lr; strex r0, r2, [r3]; bx lr";
    assert!(sites(&[("f", exchange)]).unwrap_err().contains("atomic"));
    assert!(sites(&[("f", "mov r0, pc; bx lr")]).unwrap_err().contains("another place"));
    let scalable = replaced(AARCH64, &[("f", ".inst 0x2518e3e0; ret")], [Stage::Exit; 2]);
    assert!(scalable.unwrap_err().contains("SVE"));
}

#[test]
fn an_indirect_call_still_finds_its_landing_pad() {
    let sites =
        replaced(AARCH64, &[("f", "bti c; A: add x0, x0, 1; B: ret")], [Stage::Exit, Stage::Entry]);
    assert_eq!(sites.unwrap(), "B A");
}

#[test]
fn no_island_covers_what_a_branch_a_table_a_pointer_or_a_return_leads_to() {
    assert_eq!(island_in("mov.w r0, #1; I: mov.w r1, #2").unwrap(), "I");
    for body in [
        "mov.w r0, #1; 1: movs r1, #2; bne 1b",
        "mov.w r0, #1; blx r1; movs r1, #2",
        "tbb [pc, r0]; 1: .byte (2f - 1b) / 2, (3f - 1b) / 2, 3, 3; 2: mov.w r0, #1; 3: movs r1, #2",
        "mov.w r0, #1; 1: movs r1, #2; bx lr; .pushsection .data; .word 1b + 1; .popsection",
        "adr r2, 1f; add r2, r2, r3, lsl #2; mov pc, r2; .short 0; .balign 4; 1: mov.w r0, #1; mov.w r1, #2",
        "adr r2, 1f; add r2, r3; orr r2, #1; bx r2; .balign 4; 1: mov.w r0, #1; mov.w r1, #2",
        "mov.w r7, #1; mov.w r0, #2; svc 0",
        "ldrex r1, [r0]; add.w r1, #1; add.w r1, #2; strex r2, r1, [r0]",
    ] {
        assert!(island_in(body).is_err_and(|why| why.contains("too short")), "{body}");
    }
}

#[test]
fn branches_are_encoded_as_the_assembler_does() {
    for distance in [4i64, 2040, -2040, 0x3f_fffc, 0x40_0004, 0xc0_0000, -0x80_0004, -0xff_fff0] {
        let forms = [
            (ARM, "b.n", Form::ShortThumb),
            (ARM, "b.w", Form::Thumb),
            (ARM, ".arm; b", Form::Arm),
            (AARCH64, "b", Form::Aarch64),
        ];
        for (tools, branch, form) in
            forms.into_iter().filter(|it| distance.unsigned_abs() <= it.2.reach())
        {
            let (found, _) =
                assembled(tools, ".thumb", &[("f", &format!("{branch} . + {distance}"))]);
            let (at, image) = (found.entries("f")[0].address, &found.image.as_ref().unwrap().bytes);
            let ours = form.encode(1 << 30, (distance + (1 << 30)) as u64).unwrap().to_le_bytes();
            assert_eq!(
                image[at as usize..][..form.size()],
                ours[..form.size()],
                "{branch} {distance}"
            );
        }
    }
}
