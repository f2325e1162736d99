//! Kernel names for an imported file, which has none of its own.

use crate::symbols::Kallsyms;

/// `anchor` is where the file says that a symbol was. If the list has it elsewhere, the list is from
/// another boot: the kernel has moved as a whole, and its modules could be anywhere.
pub fn kallsyms(text: &str, anchor: Option<&(String, u64)>) -> Kallsyms {
    let lines = text.lines().filter_map(|line| {
        let (address, rest) = line.split_once(' ')?;
        Some((u64::from_str_radix(address, 16).ok().filter(|&address| address != 0)?, rest))
    });
    let shift = anchor.and_then(|(symbol, address)| {
        let (listed, _) = lines.clone().find(|(_, rest)| rest.get(2..) == Some(symbol))?;
        Some(address.wrapping_sub(listed)).filter(|&shift| shift != 0)
    });
    let Some(shift) = shift else { return Kallsyms::parse(text) };
    let kernel_proper = lines.filter(|(_, rest)| !rest.ends_with(']'));
    let moved =
        kernel_proper.map(|(address, rest)| format!("{:x} {rest}\n", address.wrapping_add(shift)));
    Kallsyms::parse(&moved.collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn list_from_another_boot_is_moved_and_loses_its_modules() {
        let list =
            "c000 T _text\nc100 T schedule\nc200 D data\nb000 t poke\t[fpga]\nb100 d end\t[fpga]\n";
        let name = |anchor, address| {
            let table = kallsyms(list, Some(&("_text".into(), anchor)));
            table.around(address).map(|symbol| symbol.name.clone())
        };
        assert_eq!(name(0xc000, 0xb010).as_deref(), Some("poke"));
        assert_eq!(name(0xe000, 0xe110).as_deref(), Some("schedule"));
        assert_eq!([name(0xe000, 0xb010), name(0xe000, 0xd010)], [None, None]);
    }
}
