//! What a register holds, as far as analysis can tell.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Value {
    Unknown,
    /// What this register held at the function's entry.
    Entry(u8),
    /// The stack pointer at the function's entry, plus this.
    Stack(i32),
    /// The stack pointer as it was after its last move by an unknown amount, plus this.
    Moved(i32),
    /// The amount of that move, which was down from `Stack` of this.
    Padding(i32),
    Number(u32),
    /// An address computed from the pc.
    Address(u32),
    /// What the link register holds after a call: no way out of this function.
    Spent,
    /// A word of this frame that is not a saved register.
    Local,
    /// The word at this address.
    Loaded(u32),
    /// Some word of the table at this address.
    Element(u32),
    /// Some word of the table at this address, plus that address.
    RelativeElement(u32),
    /// The address of some word of the table at this address.
    WithinTable(u32),
}

pub(super) fn add(value: Value, amount: i32) -> Value {
    match value {
        _ if amount == 0 => value,
        Value::Stack(offset) => offset.checked_add(amount).map_or(Value::Unknown, Value::Stack),
        Value::Moved(offset) => offset.checked_add(amount).map_or(Value::Unknown, Value::Moved),
        Value::Number(number) => Value::Number(number.wrapping_add_signed(amount)),
        Value::Address(address) => Value::Address(address.wrapping_add_signed(amount)),
        _ => Value::Unknown,
    }
}

pub(super) fn combine(left: Value, right: Value, shift: u8, subtract: bool) -> Value {
    use Value::{Address, Element, Number, RelativeElement, Unknown, WithinTable};
    match (left, right) {
        // An index is a number on the first path only.
        (Address(table), _) if shift == 2 && !subtract => WithinTable(table),
        (_, Number(number)) => {
            let amount = (number << shift) as i32;
            add(left, if subtract { amount.wrapping_neg() } else { amount })
        }
        _ if subtract || shift != 0 => Unknown,
        (Value::Moved(offset), Value::Padding(before)) => add(Value::Stack(before), offset),
        (Number(number), _) => add(right, number as i32),
        (Address(base), Element(table)) | (Element(table), Address(base)) if base == table => {
            RelativeElement(table)
        }
        _ => Unknown,
    }
}
