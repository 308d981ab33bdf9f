//! Writes one buffer of a job of kernels: as it is, stacked, a file for each item, or as a list.

use std::{
    fs::File,
    io::{self, BufWriter, Read, Seek, Write},
};

use pitchin_core::{
    Plan,
    command::VALUE,
    layout::Type,
    limits::BLOB_BYTES,
    plan::{Buffer, Role},
};

use super::{
    collect::Items,
    tree::{Leaf, Template, Tree},
};
use crate::{
    Labels,
    data::{self, DataError, Encoder, Finished, Output},
    request::{Named, RequestError},
    results::Entries,
};

/// How a buffer is to be written. Making one checks all that can be checked without writing.
pub(super) struct Route {
    name: String,
    file: String,
    ty: Type,
    shape: Vec<u64>,
    way: Way,
}

enum Way {
    Whole,
    Apiece(Template),
    List(Entries),
}

/// A buffer on its way.
pub(super) struct Tensor {
    name: String,
    file: String,
    ty: Type,
    shape: Vec<u64>,
    /// The bytes of the file, or of each file.
    size: u64,
    came: u64,
    sink: Sink,
}

enum Sink {
    Whole(Output),
    Apiece(Template, Option<(Encoder<BufWriter<File>>, Leaf)>),
    /// A file's format may begin with its length, so the entries wait in a scratch file.
    List(Entries, File),
}

impl Route {
    /// For the first `items` items of `buffer`.
    pub(super) fn new(
        plan: &Plan,
        buffer: &Buffer,
        Named { name, value: file, .. }: &Named<String>,
        labels: &Labels,
        items: u64,
    ) -> Result<Self, RequestError> {
        let (mut ty, mut shape) = (buffer.ty.clone(), buffer.shape.clone());
        let way = match buffer.role {
            Role::Own { reduce: None, .. } if file.contains(VALUE) => {
                let template = Template::new(data::path_of(file).unwrap_or(file.as_ref()));
                template.check(labels, true)?;
                Way::Apiece(template)
            }
            _ if file.contains(VALUE) => {
                return Err(RequestError::OneValue { name: name.clone(), file: file.clone() });
            }
            Role::Own { reduce: None, .. } => {
                let stacked = data::stacked(&ty, &shape, items);
                (ty, shape) =
                    stacked.map_err(|it| DataError::new(format!("stack `{name}`"), it))?;
                Way::Whole
            }
            Role::Append { .. } => {
                let entries = Entries::new(plan, buffer, labels);
                (ty, shape) = (entries.ty.clone(), vec![buffer.rows.len]);
                Way::List(entries)
            }
            _ => {
                ty = buffer.total().map_or(ty, |total| total.result_type());
                Way::Whole
            }
        };
        Encoder::new(io::sink(), file, name, &ty, &shape)?;
        Ok(Self { name: name.clone(), file: file.clone(), ty, shape, way })
    }

    /// Makes sure that the files can be written.
    pub(super) fn open(self, tree: &mut Tree) -> Result<Tensor, RequestError> {
        let Self { name, file, ty, shape, way } = self;
        let mut create = || {
            let output = Output::create(&file, &name, &ty, &shape)?;
            tree.claim(output.path()).map(|()| output)
        };
        let sink = match way {
            Way::Whole => Sink::Whole(create()?),
            Way::List(entries) => {
                let output = create()?;
                let scratch = tempfile::tempfile_in(output.path().parent().unwrap_or(".".as_ref()));
                Sink::List(entries, scratch.map_err(|error| unwritable(&file, error))?)
            }
            Way::Apiece(mut template) => {
                tree.plant(&mut template, true)?;
                Sink::Apiece(template, None)
            }
        };
        let size = ty.size(shape.iter().product());
        Ok(Tensor { name, file, ty, shape, size, came: 0, sink })
    }
}

fn unwritable(file: &str, error: io::Error) -> DataError {
    DataError::new(format!("write {file}"), error)
}

impl Tensor {
    /// Whether it is one file for the whole job.
    pub(super) fn is_whole(&self) -> bool {
        matches!(self.sink, Sink::Whole(_))
    }

    pub(super) fn write(
        &mut self,
        mut bytes: &[u8],
        items: &Items,
        tree: &mut Tree,
    ) -> Result<(), DataError> {
        let Self { name, file, ty, shape, size, came, sink } = self;
        match sink {
            Sink::Whole(output) => {
                *came += bytes.len() as u64;
                output.write(bytes)
            }
            Sink::List(entries, scratch) => {
                scratch.write_all(&entries.push(bytes)).map_err(|error| unwritable(file, error))
            }
            Sink::Apiece(template, current) => {
                while !bytes.is_empty() && *size > 0 {
                    let (item, left) = (*came / *size, *size - *came % *size);
                    let (own, rest) = bytes.split_at(left.min(bytes.len() as u64) as usize);
                    (*came, bytes) = (*came + own.len() as u64, rest);
                    if left == *size && !items.has_failed(item) {
                        let (out, leaf) = tree.stage(template, (&items.labels, item), "")?;
                        let encoder = Encoder::new(BufWriter::new(out), file, name, ty, shape)?;
                        *current = Some((encoder, leaf));
                    }
                    current.iter_mut().try_for_each(|(encoder, _)| encoder.write(own))?;
                    if let Some((encoder, leaf)) = current.take_if(|_| left == own.len() as u64) {
                        drop(encoder.finish()?);
                        tree.place(leaf)?;
                    }
                }
                Ok(())
            }
        }
    }

    /// The file for the whole job, if there is one. Of a `partial` job, what is missing is zeroes.
    pub(super) fn finish(
        self,
        partial: bool,
        items: &Items,
        tree: &mut Tree,
    ) -> Result<Option<Finished>, DataError> {
        let Self { name, file, ty, shape, size, came, sink } = self;
        let (mut output, mut rest): (_, Box<dyn Read>) = match sink {
            Sink::Whole(output) => {
                let missing = if partial { size.saturating_sub(came) } else { 0 };
                (output, Box::new(io::repeat(0).take(missing)))
            }
            Sink::List(entries, mut scratch) => {
                scratch.rewind().map_err(|error| unwritable(&file, error))?;
                (Output::create(&file, &name, &ty, &[entries.count()])?, Box::new(scratch))
            }
            Sink::Apiece(template, _) => {
                // Values of no bytes have not announced themselves.
                let empty = (0..items.count).take_while(|_| size == 0);
                for item in empty.filter(|&item| !items.has_failed(item)) {
                    let bytes = Encoder::new(Vec::new(), &file, &name, &ty, &shape)?.finish()?;
                    tree.write(&template, (&items.labels, item), "", &bytes)?;
                }
                return Ok(None);
            }
        };
        let mut bytes = vec![0; BLOB_BYTES as usize];
        loop {
            match rest.read(&mut bytes).map_err(|error| unwritable(&file, error))? {
                0 => return output.finish().map(Some),
                len => output.write(&bytes[..len])?,
            }
        }
    }
}
