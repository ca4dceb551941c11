//! Output files that appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use crate::{Error, Result, data};

/// Writes a file beside `path` and then renames it, so that no failure leaves a part under that name.
pub fn write_file<T>(path: &Path, write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<T>) -> Result<T> {
    replace(path, write).map_err(|cause| Error::writing(path, cause))
}

fn replace<T>(path: &Path, write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<T>) -> io::Result<T> {
    let fill = |file: &File| -> io::Result<T> {
        let mut buffered = BufWriter::with_capacity(1 << 16, file);
        let result = write(&mut buffered)?;
        buffered.flush()?;
        Ok(result)
    };
    let existing = fs::metadata(path).ok();
    // Devices and pipes such as /dev/null are written to; a rename would replace them.
    if is_stdout(path) || existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        return fill(&File::options().write(true).open(path)?);
    }
    // A symbolic link keeps pointing at the new file.
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let draft = tempfile::Builder::new()
        .prefix(".tflc-")
        .suffix(".partial")
        .make_in(folder_of(&target), |name| File::create_new(name))?;
    let result = fill(draft.as_file())?;
    if let Some(existing) = existing {
        draft.as_file().set_permissions(existing.permissions())?;
    }
    draft.persist(target)?;
    Ok(result)
}

/// Whether this is a name such as `/dev/stdout`, so that a summary would end up inside the file.
pub fn is_stdout(path: &Path) -> bool {
    ["/dev/stdout", "/dev/fd/1"].map(Path::new).contains(&path)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Refuses, before any work is done, an output path that cannot be written or would destroy an input.
pub fn check_path<'a>(path: &Path, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    if path.is_dir() || path.to_string_lossy().ends_with(std::path::is_separator) {
        return Err(Error::usage(format_args!("the output {} is a folder", path.display()))
            .help(format_args!("name a file, as in {}", path.join("NAME").display())));
    }
    if !folder_of(path).is_dir() {
        let cause = io::Error::other(format!("the folder {} does not exist", folder_of(path).display()));
        return Err(Error::writing(path, cause));
    }
    if path.is_file() && inputs.into_iter().any(|input| is_part_of(path, input)) {
        return Err(Error::usage(format_args!("the output {} is also an input", path.display()))
            .help("choose another name for the output"));
    }
    Ok(())
}

/// Whether `file` is `input` under any name, or one of the files of the SavedModel or data folder `input`.
fn is_part_of(file: &Path, input: &Path) -> bool {
    let is_same = |a: &Path, b: &Path| same_file::is_same_file(a, b).unwrap_or(false);
    (input.is_file() && is_same(file, input))
        || ["saved_model.pb", "saved_model.pbtxt"].iter().any(|name| is_same(file, &input.join(name)))
        || is_same(folder_of(file), &input.join("variables"))
        || (data::is_sample_file(file) && is_same(folder_of(file), input))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_disk_leaves_the_old_file_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model.tflite");
        write_file(&path, |out| out.write_all(b"old")).unwrap();

        let error = write_file::<()>(&path, |out| {
            out.write_all(&[7; 1 << 17])?;
            Err(io::ErrorKind::StorageFull.into())
        });

        assert!(error.unwrap_err().to_string().contains("no storage space"));
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[cfg(unix)]
    #[test]
    fn links_are_followed() {
        let folder = tempfile::tempdir().unwrap();
        let (file, link) = (folder.path().join("file"), folder.path().join("link"));
        fs::write(&file, "old").unwrap();
        std::os::unix::fs::symlink(&file, &link).unwrap();

        assert!(check_path(&link, [&file]).is_err());
        write_file(&link, |out| out.write_all(b"new")).unwrap();

        assert!(link.is_symlink());
        assert_eq!(fs::read(&file).unwrap(), b"new");
    }
}
