//! An optional result file, named by an option such as `--json`.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde::Serialize;

pub struct OutputFile(Option<(PathBuf, File)>);

impl OutputFile {
    /// Call this before measuring, so that an invalid `path` fails early and a failed run leaves no old
    /// result.
    pub fn create(path: Option<&Path>) -> anyhow::Result<Self> {
        let Some(path) = path else { return Ok(Self(None)) };
        let file = File::create(path).with_context(|| format!("cannot create {}", path.display()))?;
        Ok(Self(Some((path.into(), file))))
    }

    /// Calls `write_contents` only if a path was given.
    pub fn write_with(
        self,
        write_contents: impl FnOnce(&mut BufWriter<File>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let Some((path, file)) = self.0 else { return Ok(()) };
        let mut file = BufWriter::new(file);
        let result = write_contents(&mut file).and_then(|()| Ok(file.flush()?));
        result.with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn write_json(self, results: &impl Serialize) -> anyhow::Result<()> {
        self.write_with(|file| Ok(writeln!(file, "{}", serde_json::to_string_pretty(results)?)?))
    }
}
