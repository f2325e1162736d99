//! `stackwire view`

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use stackwire_page::{Made, Page};
use stackwire_resolve::core_file;
use stackwire_views::export;

use super::export::select;
use super::input::Input;
use super::options::{FilterArgs, SourceArgs, WeighingArgs};
use super::{Exit, output};
use crate::terminal;

const EXAMPLES: &str = "\
Examples:
  stackwire view
  BROWSER=firefox stackwire view old.rec --source-dir src

The page is written beside the recording, as FILE.html.";

/// An opener fails at once, but a browser runs until its window closes.
const PATIENCE: Duration = Duration::from_secs(2);

/// Open a recording in the browser
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    page: PageArgs,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    weighing: WeighingArgs,
    #[command(flatten)]
    sources: SourceArgs,
}

/// The flags that only the page has.
#[derive(clap::Args)]
pub struct PageArgs {
    /// On the page, spans of this name are late if they take longer: frame=5ms [default: if they stand out]
    #[arg(long, value_name = "NAME=TIME", value_parser = super::flight::parse_deadline)]
    pub deadline: Vec<(String, u64)>,
    /// On the page, unfold the frames of libraries and of the kernel in every stack
    #[arg(long)]
    pub all_frames: bool,
}

impl PageArgs {
    /// Also gives the number of its samples.
    pub fn make(
        self,
        input: &Input,
        (filter, weighing, sources): (&FilterArgs, &WeighingArgs, &SourceArgs),
        title: Option<String>,
    ) -> Result<(Made, u64)> {
        let (profile, mut code) = match core_file::is_core(input.file()) {
            true => input.symbols().open_core(input.file(), None)?,
            false => input.open_in(&filter.filter(), |outline| {
                let most = stackwire_resolve::huge_samples();
                stackwire_page::detail(outline, &filter.filter(), weighing.weighing(), most)
            })?,
        };
        let samples = if profile.metadata.is_of_core() {
            0
        } else {
            select(&profile, filter, weighing)?.sample_count()
        };
        let page = Page {
            title: &title.unwrap_or_else(|| export::title(&profile)),
            file: super::explain::named(input.file()),
            filter: filter.filter(),
            weighing: weighing.weighing(),
            deadlines: self.deadline,
            all_frames: self.all_frames,
            sources: input.sources(sources.paths(), &profile),
            code: &mut code,
        };
        let made = {
            let _progress = terminal::Progress::busy("Making the page");
            page.make(profile)?
        };
        if !made.omissions.is_empty() {
            terminal::say(format_args!(
                "This is too much for one page. {}\n--from and --to export a window in full.",
                made.omissions.join(" ")
            ));
        }
        Ok((made, samples))
    }
}

pub fn run(args: Args) -> Result<Exit> {
    let (made, _) =
        args.page.make(&args.input, (&args.filter, &args.weighing, &args.sources), None)?;
    let page = page_path(args.input.file())?;
    output::to_path(&page, |out| made.write(out))?;
    terminal::say(format_args!("Wrote {}", page.display()));
    if let Err(error) = open(&page) {
        terminal::warn(format_args!("{error:#}. Open the page yourself, or set BROWSER."));
    }
    Ok(Exit::Done)
}

/// Beside the recording if that can be written, because confined browsers cannot read /tmp.
fn page_path(recording: &Path) -> Result<PathBuf> {
    let beside = std::path::absolute(recording)?.with_added_extension("html");
    if std::fs::File::create(&beside).is_ok() {
        return Ok(beside);
    }
    let file = tempfile::Builder::new().prefix("stackwire-").suffix(".html").tempfile();
    Ok(file.context("cannot create a temporary file")?.keep()?.1)
}

fn open(page: &Path) -> Result<()> {
    let browser = std::env::var("BROWSER").unwrap_or_default();
    let mut words = browser.split(':').next().unwrap_or_default().split_whitespace();
    let program =
        words.next().unwrap_or(if cfg!(target_os = "macos") { "open" } else { "xdg-open" });
    let mut child = Command::new(program)
        .args(words.filter(|&word| word != "%s"))
        .arg(page)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .with_context(|| format!("cannot run {program}"))?;
    let started = Instant::now();
    while started.elapsed() < PATIENCE {
        match child.try_wait()? {
            Some(status) if status.success() => break,
            Some(status) => bail!("{program} could not open a browser ({status})"),
            None => std::thread::sleep(Duration::from_millis(20)),
        }
    }
    Ok(())
}
