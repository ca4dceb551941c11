//! The files of a conversion. Each name's extension decides its format.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use tflc_ir::Module;
use tflc_ir::tflite::{self, C_BANNER, CArray, CFile, MicroArena};

use crate::output::{Draft, Guard};
use crate::{Monitor, Result, text};

pub struct OutputFile {
    pub path: PathBuf,
    /// `None` stands for a `.tflite` file.
    c_file: Option<CFile>,
}

/// The files to write for these names, which are claimed from the guard.
///
/// C source comes with a header of the same name. A header without a source holds the array itself.
pub fn claim(
    names: &[PathBuf],
    guard: &mut Guard,
    monitor: &dyn Monitor,
) -> Result<Vec<OutputFile>> {
    let mut files = Vec::new();
    for path in names {
        let mut c_file = c_file_of(path);
        if c_file == Some(CFile::Header) && has_sibling(path, names, CFile::Source) {
            c_file = Some(CFile::Declarations);
        }
        let path = path.clone();
        files.push(OutputFile { path, c_file });
    }
    for source in names {
        let header = source.with_extension("h");
        if c_file_of(source) != Some(CFile::Source)
            || has_sibling(source, names, CFile::Header)
            || files.iter().any(|file| file.path == header)
        {
            continue;
        }
        if header.exists() && !is_written_by_tflc(&header) {
            let header = text::path(&header);
            monitor.warn(&format!(
                "{header} stays as it is, because tflc did not write it; -o {header} replaces it"
            ));
            continue;
        }
        files.push(OutputFile {
            path: header,
            c_file: Some(CFile::Declarations),
        });
    }
    for file in &files {
        guard.claim(&file.path)?;
    }
    Ok(files)
}

fn c_file_of(path: &Path) -> Option<CFile> {
    match &*path.extension()?.to_string_lossy().to_lowercase() {
        "c" | "cc" | "cpp" | "cxx" => Some(CFile::Source),
        "h" | "hpp" => Some(CFile::Header),
        _ => None,
    }
}

/// Whether one of the names is a file of this kind that differs from `path` only in its extension.
fn has_sibling(path: &Path, names: &[PathBuf], kind: CFile) -> bool {
    let mut of_kind = names.iter().filter(|name| c_file_of(name) == Some(kind));
    of_kind.any(|name| name.with_extension("") == path.with_extension(""))
}

fn is_written_by_tflc(path: &Path) -> bool {
    let mut start = [0; C_BANNER.len()];
    // Opening a pipe would block, so only plain files count.
    path.is_file()
        && File::open(path).is_ok_and(|mut file| file.read_exact(&mut start).is_ok())
        && start == C_BANNER.as_bytes()
}

/// Writes a draft of each file. The size is that of the model, not of C text.
pub fn write_drafts(
    module: &Module,
    arena: Option<&MicroArena>,
    files: &[OutputFile],
) -> Result<(u64, Vec<Draft>)> {
    let mut size_bytes = 0;
    let mut drafts = Vec::new();
    for OutputFile { path, c_file } in files {
        let array = CArray {
            module,
            name: &path.file_stem().unwrap_or_default().to_string_lossy(),
            arena,
        };
        drafts.push(Draft::write(path, |out| {
            let written = match *c_file {
                Some(kind) => array.write(kind, out),
                None => tflite::write(module, out),
            };
            size_bytes = written.map_err(io::Error::other)?;
            Ok(())
        })?);
    }
    Ok((size_bytes, drafts))
}
