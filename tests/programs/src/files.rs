//! The modes that work with files.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom, Write},
    path::Path,
};

pub(crate) fn write(path: &Path, text: &str) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, text)
}

/// Prints all that is below `folder`, in the order that the host lists it.
pub(crate) fn list(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            println!("{}/", entry.path().display());
            list(&entry.path())?;
        } else {
            println!("{} {}", entry.path().display(), entry.metadata()?.len());
        }
    }
    Ok(())
}

/// Uses all that ordinary tools do, and leaves three files in `/out`.
pub(crate) fn tree() -> io::Result<()> {
    fs::create_dir_all("/out/draft/deep/")?;
    fs::write("/out/draft/deep/log.txt", "one\n")?;
    File::options().append(true).open("/out/draft/deep/log.txt")?.write_all(b"two\n")?;
    fs::rename("/out/draft", "/out/a")?;
    fs::copy("/out/a/deep/log.txt", "/out/a/../copy.txt")?;

    let mut file = File::create_new("/out/edit.tmp")?;
    file.write_all(b"0123456789")?;
    file.set_len(6)?;
    file.seek(SeekFrom::End(-4))?;
    file.write_all(b"ab")?;
    file.sync_all()?;
    file.rewind()?;
    assert_eq!(io::read_to_string(&file)?, "01ab45");
    fs::write("/out/edit.txt", "to be replaced")?;
    fs::rename("/out/edit.tmp", "/out/edit.txt")?;

    // Enough to need several listings, between which the entries go away.
    for index in 0..300 {
        write(format!("/out/many/{}/{index}", index % 2).as_ref(), "x")?;
    }
    let mut removed = File::open("/out/many/0/0")?;
    assert!(fs::remove_dir("/out/many").is_err());
    for entry in fs::read_dir("/out/many/0")? {
        fs::remove_file(entry?.path())?;
    }
    fs::remove_dir("/out/many/0")?;
    fs::remove_dir_all("/out/many")?;
    assert_eq!(removed.read(&mut [0; 2])?, 1);
    Ok(())
}

/// Tries to write where it may not, and prints each path that it could write.
pub(crate) fn escape() {
    let paths =
        ["/x", "x", "../x", "/in/x", "/outer/x", "/out/../x", "/out/./../in/x", "/in/../out/x"];
    for path in paths.into_iter().chain(["/out/a/../../x", "/out/..", "/out//../x"]) {
        let _ = fs::create_dir("/out/a").and_then(|()| fs::write("/out/a/kept", ""));
        if fs::write(path, "escaped").or_else(|_| fs::rename("/out/a/kept", path)).is_ok() {
            println!("{path}");
        }
    }
}

/// Fills `/out`, and makes room again for the error.
pub(crate) fn flood() -> io::Result<()> {
    let mut file = File::create("/out/flood")?;
    let outcome = io::copy(&mut io::repeat(b'x'), &mut file);
    println!("{}", file.metadata().and_then(|full| file.set_len(0).and(Ok(full.len())))?);
    outcome.map(drop)
}
