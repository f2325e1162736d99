//! The quick part of `cargo xtask bench unwinding`.

use stackwire_unwind::measure::Score;
use xtask::bench::unwinding::{Compiler, Program, Recipe, debian_libc, meets_targets, score};

#[track_caller]
fn assert_accurate(score: &Score) {
    assert!(score.calls.total > 3000, "only {} calls were compared", score.calls.total);
    assert!(meets_targets(score), "{:x?}", score.calls);
    assert!(score.functions.wrong_percent() < 0.1, "{:x?}", score.functions);
}

fn lua(recipe: Recipe) -> Score {
    score(&recipe.build(Program::Lua).unwrap(), None).unwrap()
}

#[test]
fn analysis_matches_gcc_at_nearly_every_instruction_of_lua() {
    let score = lua(Recipe::DEBIAN);
    assert_accurate(&score);
    assert!(score.instructions.wrong_percent() + score.instructions.unanswered_percent() < 0.1);
}

#[test]
fn analysis_matches_gcc_in_unoptimized_arm_code() {
    assert_accurate(&lua(Recipe {
        compiler: Compiler::Gcc,
        instructions: "-marm",
        optimization: "-O0",
    }));
}

#[test]
fn analysis_matches_clang_at_the_calls_of_lua() {
    assert_accurate(&lua(Recipe {
        compiler: Compiler::Clang,
        instructions: "-mthumb",
        optimization: "-O2",
    }));
}

#[test]
fn analysis_matches_the_debug_file_of_debians_libc() {
    let (libc, debug) = debian_libc().unwrap();
    let score = score(&libc, Some(&debug)).unwrap();
    assert_accurate(&score);
    // This reaches assembly such as `memcpy`, which has no calls and takes many samples.
    assert!(
        score.instructions.unanswered_percent() < 0.025,
        "{:x?}",
        score.instructions.unanswered
    );
}
