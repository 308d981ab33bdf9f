//! What a module calls its functions.

use wasmparser::{BinaryReader, Name, NameSectionReader, Parser, Payload};

/// A module's section of names. It is empty if the module was stripped.
#[derive(Debug, Default)]
pub struct Names(Vec<u8>);

impl Names {
    /// Keeps that section of `module`.
    pub fn of(module: &[u8]) -> Self {
        let section = Parser::new(0).parse_all(module).map_while(Result::ok).find_map(|payload| {
            let Payload::CustomSection(section) = payload else { return None };
            (section.name() == "name").then(|| section.data().into())
        });
        Self(section.unwrap_or_default())
    }

    /// The name of the function at `index`.
    pub fn function(&self, index: u32) -> Option<&str> {
        let mut parts = NameSectionReader::new(BinaryReader::new(&self.0, 0)).map_while(Result::ok);
        let functions =
            parts.find_map(|part| if let Name::Function(all) = part { Some(all) } else { None })?;
        functions.into_iter().map_while(Result::ok).find(|it| it.index == index).map(|it| it.name)
    }
}
