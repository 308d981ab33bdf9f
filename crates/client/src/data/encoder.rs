//! Turns a binding's packed bytes, cut anywhere, into a file's bytes.

use std::io::{self, Write};

use pitchin_core::layout::Type;

use super::{
    BATCH_BYTES, DataError, Format, Location, Problem, convert::Conversion, error::Action, json,
    npy, png, product, rows::Rows, safetensors,
};

/// Writes a result in the format that a file's name asks for.
pub struct Encoder<W> {
    out: W,
    action: Action,
    sink: Box<dyn Sink>,
    /// The header's length, which is also where the rows start.
    offset: u64,
    stride: u64,
    rows_end: u64,
    size: u64,
    came: u64,
    /// The start of a header or a row whose end has not come.
    pending: Vec<u8>,
}

/// One format's way of writing a binding.
pub(super) trait Sink: Send {
    /// Called first, with the binding's header, which may be empty.
    fn start(&mut self, header: &[u8], out: &mut dyn Write) -> io::Result<()>;
    /// Called with whole rows.
    fn rows(&mut self, rows: &[u8], out: &mut dyn Write) -> io::Result<()>;
    fn end(&mut self, _out: &mut dyn Write) -> io::Result<()> {
        Ok(())
    }
}

impl<W: Write> Encoder<W> {
    /// Refuses a type or a shape that the format of `file`, a `PATH` or a `PATH#KEY`, cannot hold.
    /// `shape` is that of the runtime-sized array, if the type has one. `out` should be buffered.
    pub fn new(
        out: W,
        file: &str,
        name: &str,
        ty: &Type,
        shape: &[u64],
    ) -> Result<Self, DataError> {
        let action = Action::write(name, ty, file);
        let Location { format, key, .. } = Location::parse(file).map_err(|p| action.failed(p))?;
        let rows = Rows::of(ty);
        let shape = rows.fixed.as_deref().unwrap_or(shape);
        let size = ty.size(product(shape));
        let (mut offset, mut stride) = (rows.offset(), rows.stride);
        let mut rows_end = product(shape).saturating_mul(stride).saturating_add(offset);
        let unpadded = |preamble| Box::new(Unpadded::new(preamble, &rows)) as Box<dyn Sink>;
        let sink = match format {
            Format::Npy => npy::preamble(&rows, shape).map(unpadded),
            Format::Safetensors => {
                safetensors::preamble(key.unwrap_or(name), &rows, shape).map(unpadded)
            }
            Format::Json => Ok(Box::new(json::Writer::new(Rows::of(ty), shape)) as _),
            Format::Png => png::Writer::new(&rows, name, shape).map(|sink| Box::new(sink) as _),
            Format::Bin => {
                (offset, stride, rows_end) = (0, 1, size);
                Ok(Box::new(Raw) as _)
            }
        };
        let sink = sink.map_err(|problem| action.failed(problem))?;
        let pending = Vec::new();
        let mut this = Self { out, action, sink, offset, stride, rows_end, size, came: 0, pending };
        if offset == 0 {
            this.sink.start(&[], &mut this.out).map_err(|error| this.action.failed(error))?;
        }
        Ok(this)
    }

    /// Takes the next packed bytes.
    pub fn write(&mut self, bytes: &[u8]) -> Result<(), DataError> {
        let came = self.came + bytes.len() as u64;
        if came > self.size {
            return Err(self.action.failed(Problem::WrongAmount { size: self.size, came }));
        }
        // Only padding follows the rows.
        let wanted = came.min(self.rows_end).saturating_sub(self.came) as usize;
        self.feed(&bytes[..wanted]).map_err(|error| self.action.failed(error))?;
        self.came = came;
        Ok(())
    }

    fn feed(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        if self.came < self.offset && self.top_up(&mut bytes, self.offset) {
            self.sink.start(&std::mem::take(&mut self.pending), &mut self.out)?;
        }
        if bytes.is_empty() {
            return Ok(());
        }
        if !self.pending.is_empty() && self.top_up(&mut bytes, self.stride) {
            self.sink.rows(&self.pending, &mut self.out)?;
            self.pending.clear();
        }
        let (rows, rest) = bytes.split_at(bytes.len() - bytes.len() % self.stride as usize);
        self.pending.extend(rest);
        self.sink.rows(rows, &mut self.out)
    }

    /// Moves bytes to `pending` until it has `len`, and says whether it does.
    fn top_up(&mut self, bytes: &mut &[u8], len: u64) -> bool {
        let (taken, rest) = bytes.split_at(bytes.len().min(len as usize - self.pending.len()));
        self.pending.extend(taken);
        *bytes = rest;
        self.pending.len() as u64 == len
    }

    /// Checks that all bytes came, ends the file and flushes it.
    pub fn finish(mut self) -> Result<W, DataError> {
        let Self { size, came, .. } = self;
        if came != size {
            return Err(self.action.failed(Problem::WrongAmount { size, came }));
        }
        let ended = self.sink.end(&mut self.out).and_then(|()| self.out.flush());
        ended.map_err(|error| self.action.failed(error))?;
        Ok(self.out)
    }
}

/// The device's bytes as they are.
struct Raw;

impl Sink for Raw {
    fn start(&mut self, header: &[u8], out: &mut dyn Write) -> io::Result<()> {
        out.write_all(header)
    }

    fn rows(&mut self, rows: &[u8], out: &mut dyn Write) -> io::Result<()> {
        out.write_all(rows)
    }
}

/// A format's preamble, and then the device's bytes without their padding.
struct Unpadded {
    preamble: Vec<u8>,
    header: Conversion,
    rows: Conversion,
}

impl Unpadded {
    fn new(preamble: Vec<u8>, rows: &Rows) -> Self {
        let header = Conversion::unpadding(&rows.header, rows.offset());
        Self { preamble, header, rows: Conversion::unpadding(&rows.element, rows.stride) }
    }
}

impl Sink for Unpadded {
    fn start(&mut self, header: &[u8], out: &mut dyn Write) -> io::Result<()> {
        out.write_all(&self.preamble)?;
        unpad(&self.header, header, out)
    }

    fn rows(&mut self, rows: &[u8], out: &mut dyn Write) -> io::Result<()> {
        unpad(&self.rows, rows, out)
    }
}

fn unpad(conversion: &Conversion, rows: &[u8], out: &mut dyn Write) -> io::Result<()> {
    if conversion.is_verbatim() {
        return out.write_all(rows);
    }
    let (strides, mut packed) = (conversion.strides, Vec::new());
    rows.chunks((BATCH_BYTES as usize).next_multiple_of(strides.from)).try_for_each(|batch| {
        let count = batch.len() / strides.from;
        packed.resize(count * strides.to, 0);
        conversion.run(count, batch, &mut packed).expect("a scalar fits in its own type");
        out.write_all(&packed)
    })
}
