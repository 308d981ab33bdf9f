//! Where each scalar of a type lies in a buffer, by WGSL's rules as they are written out here.

use std::fmt::Write;

use fastrand::Rng;

use super::{Executor, numbers::half};
use crate::harness::{Job, assert_words, each, kernel};

const ELEMENTS: usize = 70;

#[derive(Clone)]
struct Type {
    name: String,
    /// The structs that it names.
    declarations: String,
    align: usize,
    size: usize,
    scalars: Vec<Scalar>,
}

#[derive(Clone)]
struct Scalar {
    /// What picks it. `Z` stands for a zero that is added to an index.
    path: String,
    ty: &'static str,
    offset: usize,
}

fn scalar(ty: &'static str) -> Type {
    let size = if ty == "f16" { 2 } else { 4 };
    let scalars = vec![Scalar { path: String::new(), ty, offset: 0 }];
    Type { name: ty.into(), declarations: String::new(), align: size, size, scalars }
}

impl Type {
    fn placed(&self, step: &str, start: usize) -> Vec<Scalar> {
        let place = |Scalar { path, ty, offset }: &Scalar| Scalar {
            path: format!("{step}{path}"),
            ty,
            offset: start + offset,
        };
        self.scalars.iter().map(place).collect()
    }

    fn stride(&self) -> usize {
        self.size.next_multiple_of(self.align)
    }

    fn array(&self, len: usize) -> Self {
        let scalars =
            (0..len).flat_map(|at| self.placed(&format!("[Z + {at}]"), at * self.stride()));
        let (name, size) = (format!("array<{}, {len}>", self.name), len * self.stride());
        Self { name, size, scalars: scalars.collect(), ..self.clone() }
    }
}

fn vector(len: usize, ty: &'static str) -> Type {
    let array = scalar(ty).array(len);
    Type { name: format!("vec{len}<{ty}>"), align: array.align * len.next_power_of_two(), ..array }
}

fn matrix(columns: usize, rows: usize, ty: &'static str) -> Type {
    Type { name: format!("mat{columns}x{rows}<{ty}>"), ..vector(rows, ty).array(columns) }
}

/// A struct whose members each have an `@align` and a `@size`, unless these are zero.
fn record(name: &str, members: &[(Type, usize, usize)]) -> Type {
    let (declarations, scalars, mut fields) = <(_, _, String)>::default();
    let mut whole = Type { name: name.into(), declarations, align: 1, size: 0, scalars };
    for (at, (ty, align, size)) in members.iter().enumerate() {
        for (attribute, value) in [("align", align), ("size", size)] {
            fields.extend((*value > 0).then(|| format!("@{attribute}({value}) ")));
        }
        write!(fields, "m{at}: {}, ", ty.name).unwrap();
        let offset = whole.size.next_multiple_of(ty.align.max(*align));
        whole.declarations += &ty.declarations;
        whole.scalars.extend(ty.placed(&format!(".m{at}"), offset));
        (whole.align, whole.size) =
            (whole.align.max(ty.align.max(*align)), offset + ty.size.max(*size));
    }
    writeln!(whole.declarations, "struct {name} {{ {fields}}}").unwrap();
    Type { size: whole.stride(), ..whole }
}

fn plain(name: &str, members: impl IntoIterator<Item = Type>) -> Type {
    record(name, &Vec::from_iter(members.into_iter().map(|ty| (ty, 0, 0))))
}

pub(super) fn buffer_layouts(executor: &Executor) {
    let [word, int, float, short] = ["u32", "i32", "f32", "f16"].map(scalar);
    let matrices = |ty| (0..9).map(move |at| matrix(2 + at / 3, 2 + at % 3, ty));
    let inner = plain("Inner", [vector(3, "f32"), word.clone(), vector(2, "i32")]);
    let spaced = [(int.clone(), 0, 12), (float.clone(), 32, 0), (vector(3, "u32"), 0, 20)];
    let spaced = [&spaced[..], &[(word.clone(), 0, 0), (inner.array(2), 0, 0)]].concat();
    let mixed = [short.clone(), vector(3, "f16"), short.clone(), float.clone(), vector(2, "f16")];
    // Whether each is also allowed in a uniform buffer.
    let types = [
        (vector(2, "f32"), true),
        (vector(3, "i32"), true),
        (vector(4, "u32"), true),
        (plain("Five", [&word, &int, &float, &word, &int].map(Type::clone)), true),
        (record("Spaced", &spaced), true),
        (plain("Matrices", matrices("f32")), true),
        (plain("Lists", [word.clone(), float.array(3).array(2), vector(3, "f32").array(5)]), false),
        (short.clone(), true),
        (vector(3, "f16"), true),
        (plain("Mixed", mixed.into_iter().chain([vector(4, "f16"), short.clone()])), true),
        (plain("Halves", matrices("f16").step_by(2).chain([short.array(5)])), false),
    ];
    each(types.map(|(ty, uniform)| (ty.name.clone(), (ty, uniform))), |(ty, uniform)| {
        check(executor, &ty, uniform);
    });
}

/// Reads each scalar of an array of `ty`, writes each, and copies whole elements through each kind
/// of variable.
fn check(executor: &Executor, ty: &Type, uniform: bool) {
    let Type { name, declarations, scalars, .. } = ty;
    let (count, space) = (scalars.len(), if uniform { "uniform" } else { "storage" });
    let enable = if scalars.iter().any(|each| each.ty == "f16") { "enable f16;" } else { "" };
    let declarations = format!(
        "{enable}{declarations}
        var<storage> given: array<{name}>;
        var<{space}> first: {name};
        var<storage, read_write> numbers: array<array<vec2f, {count}>>;
        var<storage, read_write> copied: array<{name}>;
        var<storage, read_write> written: array<{name}>;
        var<private> own: {name};
        var<workgroup> all: array<{name}, 16>;"
    );
    let mut body = format!(
        "let zero = i / {ELEMENTS}; var local = given[i]; own = local; all[lane] = own;
        workgroupBarrier(); copied[i] = all[lane ^ 1]; let value = first;\n"
    );
    for (at, Scalar { path, .. }) in scalars.iter().enumerate() {
        let [fixed, dynamic] = ["0", "zero"].map(|zero| path.replace('Z', zero));
        let (one, other) = if at % 2 == 0 { (fixed, dynamic) } else { (dynamic, fixed) };
        let whole = if at % 3 == 0 { "value" } else { "first" };
        writeln!(body, "numbers[i][{at}] = vec2(f32(given[i]{one}), f32({whole}{other}));")
            .unwrap();
        writeln!(body, "written[i]{one} = local{other};").unwrap();
    }

    // Every scalar is a number that an `f32` holds exactly. Padding is random, and must be kept.
    let (mut rng, stride) = (Rng::with_seed(0), ty.stride());
    let mut noise = || Vec::from_iter((0..ELEMENTS * stride).map(|_| rng.u8(..)));
    let (mut given, before) = (noise(), noise());
    let (mut numbers, mut copied, mut written) = (Vec::new(), before.clone(), before.clone());
    for element in 0..ELEMENTS {
        for Scalar { ty, offset, .. } in scalars {
            let bits = rng.u32(0x3c00..0x7800);
            let (number, bytes) = match *ty {
                "f16" => (half(bits) as f32, bits.to_le_bytes()[..2].to_vec()),
                "f32" => (bits as f32, (bits as f32).to_le_bytes().into()),
                _ => (bits as f32, bits.to_le_bytes().into()),
            };
            numbers.push(number.to_bits());
            for (buffer, at) in
                [(&mut given, element), (&mut written, element), (&mut copied, element ^ 1)]
            {
                buffer[at * stride + offset..][..bytes.len()].copy_from_slice(&bytes);
            }
        }
    }

    let job = Job::new(kernel(&declarations, &body).replace("size(64)", "size(16)"))
        .args(&format!("--grid {ELEMENTS} --shape numbers={ELEMENTS}"));
    let inputs = [("given", &given[..]), ("first", &given[..ty.size])];
    let inputs = inputs.into_iter().chain(["copied", "written"].map(|name| (name, &before[..])));
    let job = inputs.fold(job, |job, (name, bytes)| {
        job.file(&format!("{name}.bin"), bytes).args(&format!("--in {name}={name}.bin"))
    });
    let job = job.output("numbers").output("copied").output("written");
    if executor.runs(&job) {
        let pairs = numbers.iter().zip(numbers[..count].iter().cycle());
        assert_words(&job.words("numbers"), pairs.flat_map(|(&own, &first)| [own, first]));
        for (name, expected) in [("copied", copied), ("written", written)] {
            println!("comparing `{name}`");
            let words = expected.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
            assert_words(&job.words(name), words);
        }
    }
}
