//! Lists where the analysis differs from the CFI of unstripped binaries.
//!
//!     cargo run -p stackwire-unwind --example score -- BINARY[:DEBUG_FILE]...

use std::error::Error;

use stackwire_unwind::measure::{self, Verdicts};

const ADDRESSES_SHOWN: usize = 40;

fn main() -> Result<(), Box<dyn Error>> {
    for argument in std::env::args().skip(1) {
        let mut files = argument.split(':').map(std::fs::read);
        let image = files.next().ok_or("no binary was named")??;
        let score = measure::score(image.into(), files.next().transpose()?.map(Into::into))?;
        println!("{argument}");
        show("calls", &score.calls);
        show("instructions", &score.instructions);
        show("functions", &score.functions);
    }
    Ok(())
}

fn show(name: &str, tally: &Verdicts) {
    for (fault, addresses) in [("wrong", &tally.wrong), ("unanswered", &tally.unanswered)] {
        print!("  {name} {fault}: {} of {}", addresses.len(), tally.total);
        for address in addresses.iter().step_by(addresses.len().div_ceil(ADDRESSES_SHOWN).max(1)) {
            print!(" {:x}", address.0);
        }
        println!();
    }
}
