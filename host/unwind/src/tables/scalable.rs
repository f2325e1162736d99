//! SVE's frames, whose tables hold expressions in the length of a vector.

use gimli::{
    Encoding, EndianSlice, EvaluationResult, Expression, LittleEndian, Location, Register, Value,
};

/// Its value is the length of a vector, in units of 8 bytes.
const VG: Register = Register(46);
/// Any other register stands in as its number, shifted by this much, so that a sum shows its base.
const BASE_SHIFT: u32 = 40;
const MAX_STEPS: u32 = 64;

pub(super) fn stand_in(register: Register) -> u64 {
    u64::from(register.0) << BASE_SHIFT
}

/// A result as a register and an offset.
pub(super) fn split(value: u64) -> (Register, i64) {
    let register = Register((value.wrapping_add(1 << (BASE_SHIFT - 1)) >> BASE_SHIFT) as u16);
    (register, value.wrapping_sub(stand_in(register)) as i64)
}

/// None if it reads memory. A register's expression starts with the caller's `sp`.
pub(super) fn evaluate(
    expression: Expression<EndianSlice<LittleEndian>>,
    encoding: Encoding,
    sp: Option<u64>,
    vector_words: u64,
) -> Option<u64> {
    let mut evaluation = expression.evaluation(encoding);
    evaluation.set_max_iterations(MAX_STEPS);
    sp.into_iter().for_each(|sp| evaluation.set_initial_value(sp));
    let mut state = evaluation.evaluate().ok()?;
    while let EvaluationResult::RequiresRegister { register, .. } = state {
        let value = if register == VG { vector_words } else { stand_in(register) };
        state = evaluation.resume_with_register(Value::Generic(value)).ok()?;
    }
    match (state, evaluation) {
        (EvaluationResult::Complete, done) => match done.as_result().first()?.location {
            Location::Address { address } => Some(address),
            _ => None,
        },
        _ => None,
    }
}
