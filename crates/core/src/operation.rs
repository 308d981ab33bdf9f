//! Names for kernels, so that a processor which cannot compile WGSL can say which ones it computes.

use serde::{Deserialize, Serialize};

use crate::{Program, blob::Digest, wire};

/// A computation, as the kernel that defines it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Operation {
    /// What people call it. Only the digest decides what it stands for.
    pub name: String,
    /// The [digest](Program::digest) of its reference kernel.
    pub digest: Digest,
}

impl Operation {
    /// The operation that `reference` defines.
    pub fn new(name: &str, reference: &Program) -> Self {
        Self { name: name.into(), digest: reference.digest() }
    }
}

impl Program {
    /// Stands for its source, its entry point and its overrides, whatever its name, its indentation,
    /// its empty lines and its line endings. Line breaks count, because they end comments.
    pub fn digest(&self) -> Digest {
        let lines = self.source.split(['\n', '\r']).map(|line| {
            line.split([' ', '\t']).filter(|word| !word.is_empty()).collect::<Vec<_>>()
        });
        let lines: Vec<_> = lines.filter(|words| !words.is_empty()).collect();
        // The values of uniforms are listed among the overrides too.
        let overrides = self.overrides.iter().filter(|_| self.source.contains("override"));
        let overrides: Vec<_> = overrides.collect();
        Digest(blake3::hash(&wire::encode(&(lines, &self.entry, overrides))).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn program(source: &str) -> Program {
        Program { source: source.into(), ..Program::default() }
    }

    #[test]
    fn layout_does_not_change_a_digest_and_whatever_may_change_the_meaning_does() {
        let reference = program("override k = 1;\n// twice\nx *= 2;\n");
        let laid_out = program("\r\noverride  k = 1; \r\n\t// twice\r\n\r\n  x *= 2;");
        assert_eq!(Program { name: "other".into(), ..laid_out }.digest(), reference.digest());
        let others = [
            program("override k = 1;\n// twice x *= 2;\n"),
            program("override k = 1;\n// twice\nx * = 2;\n"),
            Program { entry: Some("other".into()), ..reference.clone() },
            Program { overrides: [("k".into(), 2.0)].into(), ..reference.clone() },
        ];
        assert!(others.iter().all(|other| other.digest() != reference.digest()));
    }
}
