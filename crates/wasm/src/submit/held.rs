//! The files of a request, which stay in JavaScript's memory until they are sent.

use std::io::{self, Read, Seek, SeekFrom};

use js_sys::{Map, Uint8Array};
use pitchin_client::{
    Label,
    data::{DataError, Input},
    request::Files,
};
use pitchin_core::layout::Type;
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
extern "C" {
    /// A file, or with a `dtype`, plain numbers.
    type File;
    #[wasm_bindgen(method, getter)]
    fn name(this: &File) -> String;
    #[wasm_bindgen(method, getter)]
    fn bytes(this: &File) -> Uint8Array;
    #[wasm_bindgen(method, getter)]
    fn dtype(this: &File) -> Option<String>;
    #[wasm_bindgen(method, getter)]
    fn shape(this: &File) -> Vec<f64>;
}

/// Files by their paths, in the order in which they were given.
pub(super) struct Held(pub(super) Map);

struct Reader {
    bytes: Uint8Array,
    position: u64,
}

impl Read for Reader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let at = |offset: u64| offset.min(self.bytes.length().into()) as u32;
        let part = self.bytes.subarray(at(self.position), at(self.position + into.len() as u64));
        let len = part.length() as usize;
        part.copy_to(&mut into[..len]);
        self.position += len as u64;
        Ok(len)
    }
}

impl Seek for Reader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(offset) => offset,
            SeekFrom::End(offset) => u64::from(self.bytes.length()).saturating_add_signed(offset),
            SeekFrom::Current(offset) => self.position.saturating_add_signed(offset),
        };
        Ok(self.position)
    }
}

impl Held {
    fn file(&self, path: &str) -> io::Result<File> {
        let file = Some(self.0.get(&path.into())).filter(JsValue::is_object);
        file.map(JsCast::unchecked_into)
            .ok_or_else(|| io::Error::other("it is not a relative path"))
    }
}

impl Files for Held {
    fn input(
        &self,
        path: &str,
        name: &str,
        ty: &Type,
        shape: Option<&[u64]>,
    ) -> Result<Input, DataError> {
        let file = self.file(path).map_err(|it| DataError::new(format!("read {path}"), it))?;
        let reader = Reader { bytes: file.bytes(), position: 0 };
        let Some(dtype) = file.dtype() else {
            return Input::from_reader(reader, &file.name(), name, ty, shape);
        };
        let axes: Vec<_> = file.shape().into_iter().map(|len| len as u64).collect();
        Input::from_numbers(reader, (&file.name(), &dtype, &axes), name, ty, shape)
    }

    fn load(&self, path: &str, limit: u64) -> io::Result<Vec<u8>> {
        Ok(self.file(path)?.bytes().subarray(0, limit.try_into().unwrap_or(u32::MAX)).to_vec())
    }

    fn size(&self, path: &str) -> io::Result<Option<u64>> {
        Ok(Some(self.file(path)?.bytes().length().into()))
    }

    fn read(&self, path: &str, _: u64, position: u64, bytes: &mut [u8]) -> io::Result<()> {
        Reader { bytes: self.file(path)?.bytes(), position }.read_exact(bytes)
    }

    fn find(&self, folder: &str, _: &str) -> io::Result<Vec<Label>> {
        let paths = self.0.keys().into_iter().filter_map(|path| path.ok()?.as_string());
        let label = |path: String| {
            let name = path.strip_prefix(folder)?.strip_prefix('/')?;
            Some(Label { value: name.into(), name: name.into() })
        };
        Ok(paths.filter_map(label).collect())
    }
}
