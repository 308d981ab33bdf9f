//! Lowers WGSL's built-in functions. Most are written in WGSL, in `library/`, and inlined like the
//! kernel's own. Those here are single operations, or work on vectors of any size.

use std::{rc::Rc, sync::LazyLock};

use naga::{MathFunction as F, Module, TypeInner, valid::ModuleInfo};

use super::{
    Lowered, Lowering,
    expression::nth,
    ir::{Binary, Kind, Sign, Unary, Value},
    kind_of, place, scalar_of, sign_of,
};
use crate::{admit, chain::Typed};

pub(super) fn library() -> (&'static Module, &'static ModuleInfo) {
    static LIBRARY: LazyLock<(Module, ModuleInfo)> = LazyLock::new(|| {
        let source = concat!(
            include_str!("library/arithmetic.wgsl"),
            include_str!("library/bits.wgsl"),
            include_str!("library/exponential.wgsl"),
            include_str!("library/packing.wgsl"),
            include_str!("library/trigonometry.wgsl"),
        );
        let module = naga::front::wgsl::parse_str(source).expect("the library parses");
        let info = admit::validate(&module).expect("the library is valid");
        (module, info)
    });
    (&LIBRARY.0, &LIBRARY.1)
}

/// How a built-in is applied to its arguments.
enum Recipe {
    Unary(Unary),
    /// The library function of this name, on each component in turn.
    Each(&'static str),
    /// The library function of this name, on the whole arguments.
    Whole(&'static str),
}

fn recipe(function: F, kind: Kind, sign: Sign) -> Option<Recipe> {
    use Recipe::{Each, Whole};
    let by_type = |float, signed, unsigned| match (kind, sign) {
        (Kind::Float, _) => Each(float),
        (_, Sign::Signed) => Each(signed),
        (_, Sign::Unsigned) => Each(unsigned),
    };
    let by_sign = |signed, unsigned| by_type(signed, signed, unsigned);
    Some(match function {
        F::Abs if kind == Kind::Float => Recipe::Unary(Unary::Abs),
        F::Ceil => Recipe::Unary(Unary::Ceil),
        F::CountOneBits => Recipe::Unary(Unary::CountOnes),
        F::Floor => Recipe::Unary(Unary::Floor),
        F::Round => Recipe::Unary(Unary::Round),
        F::Sqrt => Recipe::Unary(Unary::Sqrt),
        F::Trunc => Recipe::Unary(Unary::Trunc),
        F::Abs => by_sign("abs_i32", "abs_u32"),
        F::Clamp => by_type("clamp_f32", "clamp_i32", "clamp_u32"),
        F::ExtractBits => by_sign("extract_i32", "extract_u32"),
        F::FirstLeadingBit => by_sign("leading_bit_i32", "leading_bit_u32"),
        F::Sign => by_type("sign_f32", "sign_i32", "sign_i32"),
        F::Acos => Each("arccosine"),
        F::Acosh => Each("area_cosine"),
        F::Asin => Each("arcsine"),
        F::Asinh => Each("area_sine"),
        F::Atan => Each("arctangent"),
        F::Atan2 => Each("angle"),
        F::Atanh => Each("area_tangent"),
        F::Cos => Each("cosine"),
        F::Cosh => Each("hyperbolic_cosine"),
        F::CountLeadingZeros => Each("leading_zeros"),
        F::CountTrailingZeros => Each("trailing_zeros"),
        F::Degrees => Each("to_degrees"),
        F::Exp => Each("exponential"),
        F::Exp2 => Each("power_of_two"),
        F::FirstTrailingBit => Each("trailing_bit"),
        F::Fma => Each("multiply_add"),
        F::Fract => Each("fraction"),
        F::Frexp => Each("split_exponent"),
        F::InsertBits => Each("insert"),
        F::InverseSqrt => Each("inverse_root"),
        F::Ldexp => Each("scale"),
        F::Log => Each("logarithm"),
        F::Log2 => Each("binary_logarithm"),
        F::Mix => Each("blend"),
        F::Modf => Each("split_whole"),
        F::Pow => Each("power"),
        F::QuantizeToF16 => Each("f16_round"),
        F::Radians => Each("to_radians"),
        F::ReverseBits => Each("reverse"),
        F::Saturate => Each("clamp_unit"),
        F::Sin => Each("sine"),
        F::Sinh => Each("hyperbolic_sine"),
        F::SmoothStep => Each("smooth_edge"),
        F::Step => Each("edge"),
        F::Tan => Each("tangent"),
        F::Tanh => Each("hyperbolic_tangent"),
        F::Cross => Whole("cross_product"),
        F::Dot4I8Packed => Whole("dot_4x_i8"),
        F::Dot4U8Packed => Whole("dot_4x_u8"),
        F::Pack2x16float => Whole("pack_2x16_float"),
        F::Pack2x16snorm => Whole("pack_2x16_snorm"),
        F::Pack2x16unorm => Whole("pack_2x16_unorm"),
        F::Pack4x8snorm => Whole("pack_4x8_snorm"),
        F::Pack4x8unorm => Whole("pack_4x8_unorm"),
        F::Pack4xI8 | F::Pack4xU8 => Whole("pack_4x8"),
        F::Pack4xI8Clamp => Whole("pack_4x_i8_clamp"),
        F::Pack4xU8Clamp => Whole("pack_4x_u8_clamp"),
        F::Unpack2x16float => Whole("unpack_2x16_float"),
        F::Unpack2x16snorm => Whole("unpack_2x16_snorm"),
        F::Unpack2x16unorm => Whole("unpack_2x16_unorm"),
        F::Unpack4x8snorm => Whole("unpack_4x8_snorm"),
        F::Unpack4x8unorm => Whole("unpack_4x8_unorm"),
        F::Unpack4xI8 => Whole("unpack_4x_i8"),
        F::Unpack4xU8 => Whole("unpack_4x_u8"),
        _ => return None,
    })
}

impl Lowering<'_> {
    /// Calls a library function with the scalars of all its arguments, end to end.
    pub(super) fn call_library(&mut self, name: &str, mut scalars: &[Value]) -> Vec<Value> {
        let (module, info) = library();
        let handle = module.functions.fetch_if(|function| function.name.as_deref() == Some(name));
        let handle = handle.expect("the library has the function");
        let function = &module.functions[handle];
        let arguments = function.arguments.iter().map(|argument| {
            let count = place::scalar_count(module, &module.types[argument.ty].inner) as usize;
            Lowered::Scalars(scalars.split_off(..count).expect("there is a scalar for each").into())
        });
        let arguments = arguments.collect();
        // A library function has no result only in a kernel that is about to be refused as too large.
        let result = self.inline(Typed { module, function, info: &info[handle] }, arguments);
        let ty = function.result.as_ref().expect("it returns a value").ty;
        result.unwrap_or_else(|| self.zero(module, &module.types[ty].inner)).to_vec()
    }

    /// Calls a library function that returns a scalar.
    pub(super) fn library(&mut self, name: &str, scalars: &[Value]) -> Value {
        self.call_library(name, scalars)[0]
    }

    /// Applies a built-in whose first argument is a `ty`.
    pub(super) fn builtin(
        &mut self,
        function: F,
        ty: &TypeInner,
        arguments: &[Rc<[Value]>],
    ) -> Vec<Value> {
        let (scalar, first) = (scalar_of(ty), &arguments[0]);
        let sign = sign_of(scalar);
        match (recipe(function, kind_of(scalar), sign), function) {
            (Some(Recipe::Unary(op)), _) => {
                first.iter().map(|&value| self.build.unary(op, value)).collect()
            }
            (Some(Recipe::Whole(name)), _) => self.call_library(name, &arguments.concat()),
            (Some(Recipe::Each(name)), _) => {
                let components = (0..first.len())
                    .map(|at| arguments.iter().map(|each| nth(each, at)).collect::<Vec<_>>());
                let results: Vec<_> =
                    components.map(|scalars| self.call_library(name, &scalars)).collect();
                // A result with two members has a vector for each.
                (0..results[0].len())
                    .flat_map(|member| results.iter().map(move |result| result[member]))
                    .collect()
            }
            (_, F::Min | F::Max) => {
                let op = if function == F::Min { Binary::Min(sign) } else { Binary::Max(sign) };
                first
                    .iter()
                    .zip(arguments[1].iter())
                    .map(|(&left, &right)| self.extreme(op, left, right))
                    .collect()
            }
            (_, F::Transpose | F::Determinant) => {
                let &TypeInner::Matrix { rows, .. } = ty else {
                    unreachable!("it is validated as a matrix")
                };
                let rows = rows as usize;
                if function == F::Determinant {
                    return vec![self.determinant(&first.chunks(rows).collect::<Vec<_>>())];
                }
                (0..rows).flat_map(|row| first[row..].iter().step_by(rows).copied()).collect()
            }
            _ => self.geometry(function, arguments),
        }
    }

    /// The lesser or the greater. As on GPUs, a NaN gives way to a number.
    fn extreme(&mut self, op: Binary, left: Value, right: Value) -> Value {
        let build = &mut self.build;
        match (build.kind(left), build.known(left), build.known(right)) {
            (Kind::Float, None, Some(_)) => build.binary(op, right, left),
            (Kind::Float, None, None) => {
                let (is_number, extreme) =
                    (build.binary(Binary::Equal, left, left), build.binary(op, left, right));
                build.select(is_number, extreme, right)
            }
            _ => build.binary(op, left, right),
        }
    }

    fn geometry(&mut self, function: F, arguments: &[Rc<[Value]>]) -> Vec<Value> {
        match (function, arguments) {
            (F::Dot, [left, right]) => vec![self.dot(left, right)],
            (F::Length, [vector]) => vec![self.length(vector)],
            (F::Distance, [from, to]) => {
                let difference = self.each(Binary::Subtract, from, to);
                vec![self.length(&difference)]
            }
            (F::Normalize, [vector]) => {
                let square = self.dot(vector, vector);
                let factor = self.library("inverse_root", &[square]);
                self.each(Binary::Multiply, vector, &[factor])
            }
            (F::FaceForward, [normal, incident, reference]) => {
                let cosine = self.dot(incident, reference);
                normal.iter().map(|&normal| self.library("facing", &[normal, cosine])).collect()
            }
            (F::Reflect | F::Refract, [incident, normal, ratio @ ..]) => {
                let (cosine, ratio) = (self.dot(incident, normal), ratio.concat());
                let name = if function == F::Reflect { "reflection" } else { "refraction" };
                let components = incident.iter().zip(normal.iter());
                components
                    .map(|(&incident, &normal)| {
                        self.library(name, &[&[incident, normal, cosine], &ratio[..]].concat())
                    })
                    .collect()
            }
            _ => unreachable!("WGSL has no {function:?}"),
        }
    }

    fn each(&mut self, op: Binary, left: &[Value], right: &[Value]) -> Vec<Value> {
        left.iter()
            .enumerate()
            .map(|(at, &left)| self.build.binary(op, left, nth(right, at)))
            .collect()
    }

    pub(super) fn dot(&mut self, left: &[Value], right: &[Value]) -> Value {
        let products = self.each(Binary::Multiply, left, right);
        products[1..]
            .iter()
            .fold(products[0], |sum, &product| self.build.binary(Binary::Add, sum, product))
    }

    fn length(&mut self, vector: &[Value]) -> Value {
        match vector {
            &[only] => self.build.unary(Unary::Abs, only),
            _ => {
                let square = self.dot(vector, vector);
                self.build.unary(Unary::Sqrt, square)
            }
        }
    }

    /// Expands along the first row. Minors that recur are computed once.
    fn determinant(&mut self, columns: &[&[Value]]) -> Value {
        let mut total = None;
        for (at, column) in columns.iter().enumerate() {
            let others = columns.iter().enumerate().filter(|&(other, _)| other != at);
            let minor: Vec<_> = others.map(|(_, other)| &other[1..]).collect();
            if minor.is_empty() {
                return column[0];
            }
            let minor = self.determinant(&minor);
            let term = self.build.binary(Binary::Multiply, column[0], minor);
            let op = if at % 2 == 0 { Binary::Add } else { Binary::Subtract };
            total = Some(total.map_or(term, |total| self.build.binary(op, total, term)));
        }
        total.expect("a matrix has columns")
    }
}
