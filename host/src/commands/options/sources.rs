//! The flags that say where source files are.

use std::path::{Path, PathBuf};

use stackwire_views::query::sources::SourcePaths;

#[derive(clap::Args)]
#[command(next_help_heading = "Source code")]
pub struct SourceArgs {
    /// Your source folder; a build path is found in it by its longest matching end
    #[arg(long, value_name = "DIR", value_parser = folder)]
    source_dir: Vec<PathBuf>,
    /// Replace the start of build paths, such as /usr/src/debug/app/1.0=src
    #[arg(long, value_name = "FROM=TO", value_parser = mapping)]
    source_map: Vec<(PathBuf, PathBuf)>,
}

fn folder(text: &str) -> Result<PathBuf, String> {
    let is_folder = Path::new(text).is_dir();
    is_folder.then(|| text.into()).ok_or_else(|| format!("there is no folder {text}"))
}

fn mapping(text: &str) -> Result<(PathBuf, PathBuf), String> {
    let (from, to) = text.split_once('=').ok_or("expected FROM=TO")?;
    Ok((from.into(), folder(to)?))
}

impl SourceArgs {
    pub fn paths(&self) -> SourcePaths {
        SourcePaths { source_dir: self.source_dir.clone(), source_map: self.source_map.clone() }
    }
}
