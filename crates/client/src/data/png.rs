//! PNG images, as rows of packed RGBA `u32` or of `vec4f`. An image is held whole, at the depth
//! that it has in the file.

use std::io::{self, BufReader, Read, Seek, Write};

use pitchin_core::layout::{Scalar, Type};
use png::{BitDepth, ColorType, Transformations};

use super::{
    Problem, encoder::Sink, form::Form, json, number::Number, product, rows::Rows, source::Source,
    table::Array, tuple,
};

const PIXELS: u64 = 1 << 28;
/// The text chunk that holds the members before the pixels.
const HEADER_KEYWORD: &str = "pitchin";

#[derive(Clone, Copy)]
enum Pixel {
    /// Four bytes, red first.
    Packed,
    /// Four floats from 0 to 1.
    Unit(Scalar),
}

impl Pixel {
    /// The pixel that `ty` is, or is nested arrays of.
    fn of(ty: &Type) -> Result<Self, Problem> {
        match *ty {
            Type::Scalar(Scalar::U32) => Ok(Self::Packed),
            Type::Vector { scalar: scalar @ (Scalar::F32 | Scalar::F16), len: 4 } => {
                Ok(Self::Unit(scalar))
            }
            Type::Array { ref element, .. } => Self::of(element),
            Type::Scalar(scalar) | Type::Vector { scalar, .. } if scalar.size() == 8 => {
                let why = "a sum has 64 bits, which no pixel holds; write a .npy, .json or .bin";
                Err(Problem::Unsupported(why.into()))
            }
            _ => Err(Problem::Unsupported(format!(
                "a pixel is a u32 of packed RGBA or a vec4<f32> from 0 to 1, and not {ty}"
            ))),
        }
    }
}

fn check_size(height: u64, width: u64) -> Result<(), Problem> {
    match product(&[height, width]) {
        1..=PIXELS => Ok(()),
        _ => Err(Problem::Unsupported(format!(
            "the image is {width} by {height}, and must have from 1 to {PIXELS} pixels"
        ))),
    }
}

/// The image in a file, as an array of the pixels that `rows` wants.
pub(super) fn open(reader: impl Read + Seek, rows: &Rows) -> Result<Array, Problem> {
    let pixel = Pixel::of(&rows.ty)?;
    let malformed = |error| Problem::malformed(".png", error);
    let mut decoder = png::Decoder::new(BufReader::new(reader));
    decoder.set_transformations(Transformations::EXPAND);
    let mut decoder = decoder.read_info().map_err(malformed)?;
    let info = decoder.info();
    let (height, width) = (info.height.into(), info.width.into());
    check_size(height, width)?;
    if info.animation_control.is_some_and(|animation| animation.num_frames > 1) {
        return Err(Problem::Unsupported("it is an animation; save one frame of it".into()));
    }
    let mut samples = vec![0; decoder.output_buffer_size().unwrap_or_default()];
    let frame = decoder.next_frame(&mut samples).map_err(malformed)?;
    decoder.finish().map_err(malformed)?;
    let (channels, wide) = (frame.color_type.samples(), frame.bit_depth == BitDepth::Sixteen);
    let (shape, scalar) = match pixel {
        Pixel::Packed => (vec![height, width], Scalar::U32),
        Pixel::Unit(_) => (vec![height, width, 4], Scalar::F32),
    };
    let data = Box::new(Image { samples, channels, wide, pixel });
    Ok(Array { data, shape, item: Form::Number(scalar.into()) })
}

/// A decoded image, which reads as `u32`s or as `f32`s.
struct Image {
    samples: Vec<u8>,
    channels: usize,
    /// Whether a sample has 16 bits.
    wide: bool,
    pixel: Pixel,
}

impl Image {
    /// Channel `index % 4` of pixel `index / 4` as RGBA, out of 65,535.
    fn channel(&self, index: usize) -> u16 {
        let sample = match (self.channels, index % 4) {
            (1 | 3, 3) => return u16::MAX,
            (2, 3) => 1,
            (1 | 2, _) => 0,
            (_, channel) => channel,
        };
        let at = index / 4 * self.channels + sample;
        let at = if self.wide { [2 * at, 2 * at + 1] } else { [at, at] };
        u16::from_be_bytes(at.map(|at| self.samples[at]))
    }
}

impl Source for Image {
    fn read_at(&mut self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        for (at, byte) in (offset..).zip(bytes) {
            *byte = match self.pixel {
                Pixel::Packed => ((u32::from(self.channel(at as usize)) + 128) / 257) as u8,
                Pixel::Unit(_) => {
                    let unit = f32::from(self.channel((at / 4) as usize)) / f32::from(u16::MAX);
                    unit.to_le_bytes()[at as usize % 4]
                }
            };
        }
        Ok(())
    }
}

/// Writes an RGBA image with 8 bits a channel.
pub(super) struct Writer {
    pixel: Pixel,
    size: [u32; 2],
    header: Form,
    /// The header as JSON, if there is one.
    text: Option<String>,
    samples: Vec<u8>,
}

impl Writer {
    pub(super) fn new(rows: &Rows, name: &str, shape: &[u64]) -> Result<Self, Problem> {
        let pixel = Pixel::of(&rows.ty)?;
        let mut shape = [shape, &rows.element.split().0].concat();
        if let Pixel::Unit(_) = pixel {
            shape.pop();
        }
        // A grid of W,H,1 gives the shape (1, H, W).
        let ([height, width] | [1, height, width]) = shape[..] else {
            let fix = match rows.fixed {
                Some(_) => "declare it as an array of rows, or as a runtime-sized array".into(),
                None if shape.len() == 3 => format!(
                    "use --grid W,H or --shape {name}=H,W, and with --each put {{}} in the file's name"
                ),
                None => format!("use --grid W,H or --shape {name}=H,W"),
            };
            let why = format!("an image has two axes, and the shape is {}; {fix}", tuple(&shape));
            return Err(Problem::Unsupported(why));
        };
        check_size(height, width)?;
        let (size, header) = ([width as u32, height as u32], rows.header.clone());
        Ok(Self { pixel, size, header, text: None, samples: Vec::new() })
    }
}

impl Sink for Writer {
    fn start(&mut self, header: &[u8], _: &mut dyn Write) -> io::Result<()> {
        self.text = (!header.is_empty()).then(|| json::to_string(&self.header, header));
        Ok(())
    }

    fn rows(&mut self, rows: &[u8], _: &mut dyn Write) -> io::Result<()> {
        match self.pixel {
            Pixel::Packed => self.samples.extend(rows),
            Pixel::Unit(scalar) => {
                // The cast clamps, and takes NaN to zero.
                let sample = |bytes| (Number::from(scalar).get(bytes) * 255.0 + 0.5) as u8;
                self.samples.extend(rows.chunks(scalar.size() as usize).map(sample));
            }
        }
        Ok(())
    }

    fn end(&mut self, out: &mut dyn Write) -> io::Result<()> {
        let mut encoder = png::Encoder::new(out, self.size[0], self.size[1]);
        encoder.set_color(ColorType::Rgba);
        if let Some(text) = self.text.take() {
            encoder.add_itxt_chunk(HEADER_KEYWORD.into(), text)?;
        }
        let mut writer = encoder.write_header()?;
        writer.write_image_data(&self.samples)?;
        Ok(writer.finish()?)
    }
}
