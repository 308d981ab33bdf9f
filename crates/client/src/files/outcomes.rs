//! Hands out what the runs of a WASI program have written.

use std::path::{Path, is_separator};

use pitchin_core::{
    command::{Outcome, VALUE},
    text,
};

use super::{
    collect::{Items, Screen},
    tree::{Template, Tree},
};
use crate::{
    Labels,
    data::{DataError, Draft, Finished, Problem},
    request::{Named, RequestError},
    results::{Frames, below},
};

/// The name of standard output.
const STDOUT: &str = "stdout";

/// Where standard output goes.
#[derive(Default)]
enum Stdout {
    #[default]
    Screen,
    /// To this file, which has yet to be opened.
    Path(String),
    Joined(Draft),
    Apiece(Template),
}

/// One `--out`, other than that of standard output.
struct Route {
    /// A file or a folder in `/out`, or nothing for all of it. It may hold `{}`.
    name: String,
    to: Template,
    /// Whether a file goes into the destination, rather than becoming it.
    is_folder: bool,
}

#[derive(Default)]
pub(super) struct Outcomes {
    stdout: Stdout,
    routes: Vec<Route>,
    frames: Frames<Outcome>,
    /// The item whose outcome is next.
    pub(super) item: u64,
    /// How often a run has not written what was asked of it.
    pub(super) missing: u64,
    /// Whether any run has written any file.
    has_files: bool,
    /// The first file that was written and not asked for.
    pub(super) unwanted: Option<String>,
}

impl Route {
    fn new(out: &Named<String>, labels: &Labels, several: bool) -> Result<Self, RequestError> {
        let Named { name: stated, value: file, .. } = out;
        let name =
            below("/out", stated).ok_or_else(|| RequestError::Outside(stated.clone(), "/out"))?;
        let (path, varies) = (Path::new(file), file.contains(VALUE));
        let is_shared = several && !varies;
        let has_extension = |path: &Path| path.extension().is_some();
        let is_folder = name.is_empty()
            || stated.ends_with('/')
            || file.ends_with(is_separator)
            || path.is_dir()
            || is_shared && !has_extension(name.as_ref()) && !has_extension(path);
        if is_shared && !is_folder {
            return Err(RequestError::ManyValues { name: name.into(), file: file.clone() });
        }
        let to = if is_folder || varies { Template::new(path) } else { Template::exact(path) };
        to.check(labels, true)?;
        Ok(Self { name: name.into(), to, is_folder })
    }

    /// Where a file goes below the destination, if it is `wanted` or in that folder.
    fn place<'a>(&self, wanted: &str, file: &'a str) -> Option<&'a str> {
        match file.strip_prefix(wanted)? {
            _ if wanted.is_empty() => Some(file),
            "" => Some(if self.is_folder { file } else { "" }),
            rest => rest.strip_prefix('/'),
        }
    }
}

impl Outcomes {
    /// Checks all that can be checked without writing.
    pub(super) fn new(
        outputs: &[Named<String>],
        labels: &Labels,
        several: bool,
    ) -> Result<Self, RequestError> {
        let mut this = Self::default();
        for out @ Named { name, value: file, place } in outputs {
            match name == STDOUT {
                true if file.contains(VALUE) => {
                    let template = Template::new(file.as_ref());
                    template.check(labels, true).map_err(|error| place.blame(error))?;
                    this.stdout = Stdout::Apiece(template);
                }
                true => this.stdout = Stdout::Path(file.clone()),
                false => this
                    .routes
                    .push(Route::new(out, labels, several).map_err(|it| place.blame(it))?),
            }
        }
        Ok(this)
    }

    /// Makes sure that the files can be written.
    pub(super) fn open(&mut self, tree: &mut Tree) -> Result<(), RequestError> {
        match &mut self.stdout {
            Stdout::Path(file) => {
                let draft = Draft::create(file)?;
                tree.claim(draft.path())?;
                self.stdout = Stdout::Joined(draft);
            }
            Stdout::Apiece(template) => tree.plant(template, true)?,
            Stdout::Screen | Stdout::Joined(_) => {}
        }
        self.routes.iter_mut().try_for_each(|route| tree.plant(&mut route.to, false))
    }

    pub(super) fn write(
        &mut self,
        bytes: &[u8],
        items: &Items,
        tree: &mut Tree,
        screen: &mut dyn Screen,
    ) -> Result<(), DataError> {
        for Outcome { stdout, stderr, files } in self.frames.push(bytes)? {
            let item = self.item;
            self.item += 1;
            if items.has_failed(item) {
                continue;
            }
            // The files come first, so that whoever reads of them in the output finds them.
            self.collect(&files, item, items, tree, screen)?;
            match &mut self.stdout {
                Stdout::Screen | Stdout::Path(_) => screen.stdout(&stdout),
                Stdout::Joined(draft) => draft.write(&stdout)?,
                Stdout::Apiece(to) => {
                    let written = tree.write(to, (&items.labels, item), "", &stdout);
                    self.missing += clashes(written, &items.describe(item), screen)?;
                }
            }
            if !stderr.is_empty() {
                screen.stderr(&stderr);
            }
        }
        Ok(())
    }

    fn collect(
        &mut self,
        files: &[(String, bytes::Bytes)],
        item: u64,
        items: &Items,
        tree: &mut Tree,
        screen: &mut dyn Screen,
    ) -> Result<(), DataError> {
        let mut taken = vec![false; files.len()];
        for route in &self.routes {
            let wanted = route.name.replace(VALUE, &items.labels.argument(item));
            let mut found = route.name.is_empty();
            for ((file, bytes), taken) in files.iter().zip(&mut taken) {
                if let Some(name) = route.place(&wanted, file) {
                    let written = tree.write(&route.to, (&items.labels, item), name, bytes);
                    self.missing += clashes(written, &items.describe(item), screen)?;
                    (found, *taken) = (true, true);
                }
            }
            if !found {
                self.missing += 1;
                let written =
                    text::names(files.iter().take(8).map(|(file, _)| text::one_line(file)));
                let (item, wanted) = (items.describe(item), text::one_line(&wanted));
                screen.report(&format!("{item} did not write /out/{wanted}; it wrote {written}"));
            }
        }
        self.has_files |= !files.is_empty();
        let unwanted = files.iter().zip(taken).find(|(_, taken)| !taken);
        self.unwanted =
            self.unwanted.take().or(unwanted.map(|((file, _), _)| text::one_line(file)));
        Ok(())
    }

    /// The file that holds all of standard output, if there is one.
    pub(super) fn finish(self, screen: &mut dyn Screen) -> Result<Option<Finished>, DataError> {
        match self.unwanted {
            Some(file) if self.routes.is_empty() => screen.report(&format!(
                "notice: the program wrote /out/{file}, and no --out collects it; --out .=FOLDER would"
            )),
            _ if !self.has_files && self.routes.iter().any(|route| route.name.is_empty()) => {
                screen.report("notice: no run wrote any file in /out");
            }
            _ => {}
        }
        if let Stdout::Joined(draft) = self.stdout { draft.finish().map(Some) } else { Ok(None) }
    }
}

/// Counts a file that an earlier item has taken. That is no reason to lose the results of the rest.
fn clashes(
    written: Result<(), DataError>,
    item: &str,
    screen: &mut dyn Screen,
) -> Result<u64, DataError> {
    match written {
        Err(error) if matches!(error.problem, Problem::Clash) => {
            screen.report(&format!("{item}: {error}"))
        }
        other => return other.map(|()| 0),
    }
    Ok(1)
}
