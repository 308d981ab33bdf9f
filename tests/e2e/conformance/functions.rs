//! The functions that WGSL's accuracy table lets a device approximate. The CPU executor must also
//! come within a few ULP of the true value, for any argument.

use std::f64::consts::{FRAC_PI_2, PI};

use super::{
    Executor,
    interval::{Format, Interval},
    numbers::FLOATS,
    sheet::{Domain, Sheet},
};

const ANGLES: Domain = Domain { draw: |rng| (2.0 * rng.f64() - 1.0) * PI, ..FLOATS };
const WIDE_ANGLES: Domain = Domain {
    draw: |rng| match rng.u8(..3) {
        0 => f64::from(rng.i32(..) >> rng.u32(7..31)) * FRAC_PI_2,
        1 => (2.0 * rng.f64() - 1.0) * 2f64.powi(rng.i32(0..=25)),
        _ => (FLOATS.draw)(rng),
    },
    ..FLOATS
};
const UNIT: Domain = Domain { draw: |rng| (2.0 * rng.f64() - 1.0).cbrt() / 1.000_000_1, ..FLOATS };
const NEAR_ONE: Domain =
    Domain { draw: |rng| 1.0 + (rng.f64() - 0.3) / 2f64.powi(rng.i32(0..12)), ..FLOATS };
const EXPONENTS: Domain = Domain {
    edges: &[0., 1., -1., 10., 88.7, 89.4, -89.4, 127.9, 128., -103., -126., -149., -151., 1e30],
    draw: |rng| (2.0 * rng.f64() - 1.0) * [1.0, 10.0, 160.0][rng.usize(..3)],
};

fn exp(x: Interval) -> Interval {
    x.through(|format, x| format.ulps(x.exp(), format.pick(3.0, 1.0) + 2.0 * x.abs()))
}

fn exp2(x: Interval) -> Interval {
    x.through(|format, x| format.ulps(x.exp2(), format.pick(3.0, 1.0) + 2.0 * x.abs()))
}

fn logarithm(x: Interval, exact: fn(f64) -> f64) -> Interval {
    x.through(|format, x| match x {
        0.5..=2.0 => format.within(exact(x), 2f64.powi(format.pick(-21, -7))),
        _ => format.ulps(exact(x), 3.0),
    })
}

fn log(x: Interval) -> Interval {
    logarithm(x, f64::ln)
}

fn wave(x: Interval, exact: fn(f64) -> f64) -> Interval {
    let error = 2f64.powi(x.format.pick(-11, -7));
    if x.low.abs() <= PI { x.format.within(exact(x.low), error) } else { x.format.any() }
}

fn atan2(y: Interval, x: Interval) -> Interval {
    let format = x.format;
    let corner = |y: f64, x: f64| format.ulps(y.atan2(x), format.pick(4096.0, 5.0));
    let is_covered = !(y / x).is_any() && !y.admits(0.0);
    if is_covered { y.through(|_, y| x.through(|_, x| corner(y, x))) } else { format.any() }
}

/// The worse of an absolute error and an inherited one.
fn or_within(inherited: Interval, exact: f64, error: f64) -> Interval {
    inherited.or(inherited.format.within(exact, error))
}

fn sinh(x: Interval) -> Interval {
    (exp(x) - exp(-x)) * 0.5
}

fn cosh(x: Interval) -> Interval {
    (exp(x) + exp(-x)) * 0.5
}

/// The side of a right triangle with a hypotenuse of one.
fn other_side(x: Interval) -> Interval {
    (-(x * x) + 1.0).sqrt()
}

/// A built-in, where it is tried, its true value, the CPU's error in ULP, and what WGSL allows.
type Unary = (&'static str, &'static [Domain], fn(f64) -> f64, f64, fn(Interval) -> Interval);

const UNARY: &[Unary] = &[
    ("acos", &[UNIT, FLOATS], f64::acos, 3.0, |x| {
        or_within(atan2(other_side(x), x), x.low.acos(), x.format.pick(6.77e-5, 3.91e-3))
    }),
    ("acosh", &[NEAR_ONE, FLOATS], f64::acosh, 4.0, |x| log(x + (x * x - 1.0).sqrt())),
    ("asin", &[UNIT, FLOATS], f64::asin, 3.0, |x| {
        or_within(atan2(x, other_side(x)), x.low.asin(), x.format.pick(6.81e-5, 3.91e-3))
    }),
    ("asinh", &[FLOATS], f64::asinh, 3.0, |x| log(x + (x * x + 1.0).sqrt())),
    ("atan", &[FLOATS], f64::atan, 3.0, |x| x.format.ulps(x.low.atan(), x.format.pick(4096., 5.))),
    ("atanh", &[UNIT, FLOATS], f64::atanh, 3.0, |x| log((x + 1.0) / (-x + 1.0)) * 0.5),
    ("cos", &[ANGLES, WIDE_ANGLES], f64::cos, 3.0, |x| wave(x, f64::cos)),
    ("cosh", &[EXPONENTS, FLOATS], f64::cosh, 2.0, cosh),
    ("degrees", &[FLOATS], f64::to_degrees, 1.5, |x| x * (180.0 / PI)),
    ("exp", &[EXPONENTS, FLOATS], f64::exp, 1.5, exp),
    ("exp2", &[EXPONENTS, FLOATS], f64::exp2, 1.5, exp2),
    (
        "fract",
        &[FLOATS],
        |x| x - x.floor(),
        0.5,
        |x| {
            // An `f64` also loses a tiny number beside 1.
            or_within(x - x.low.floor(), x.low - x.low.floor(), f64::EPSILON)
        },
    ),
    ("inverseSqrt", &[FLOATS], |x| 1.0 / x.sqrt(), 1.5, Interval::inverse_sqrt),
    ("log", &[NEAR_ONE, FLOATS], f64::ln, 2.0, log),
    ("log2", &[NEAR_ONE, FLOATS], f64::log2, 2.0, |x| logarithm(x, f64::log2)),
    ("radians", &[FLOATS], f64::to_radians, 1.5, |x| x * (PI / 180.0)),
    ("sin", &[ANGLES, WIDE_ANGLES], f64::sin, 3.0, |x| wave(x, f64::sin)),
    ("sinh", &[EXPONENTS, FLOATS], f64::sinh, 2.0, sinh),
    ("sqrt", &[FLOATS], f64::sqrt, 0.5, Interval::sqrt),
    ("tan", &[ANGLES, WIDE_ANGLES], f64::tan, 5.0, |x| wave(x, f64::sin) / wave(x, f64::cos)),
    ("tanh", &[EXPONENTS, FLOATS], f64::tanh, 2.0, |x| {
        or_within(sinh(x) / cosh(x), x.low.tanh(), 1e-5)
    }),
];

/// An expression with its arguments' domains, and the one from which it inherits its accuracy.
type Inherited = (&'static str, &'static [Domain], fn(&[Interval]) -> Interval);

const INHERITED: &[Inherited] = &[
    ("a % b", &[FLOATS; 2], |x| {
        x[0] - x[1] * (x[0] / x[1]).through(|format, x| format.rounded(x.trunc()))
    }),
    ("fma(a, b, c)", &[FLOATS; 3], |x| x[0] * x[1] + x[2]),
    ("mix(a, b, c)", &[FLOATS, FLOATS, UNIT], |x| {
        (x[0] * (-x[2] + 1.0) + x[1] * x[2]).or(x[0] + (x[1] - x[0]) * x[2])
    }),
    ("smoothstep(a, b, c)", &[ANGLES; 3], |x| {
        let t = (x[2] - x[0]) / (x[1] - x[0]);
        let t = t.through(|format, t| format.rounded(t.clamp(0.0, 1.0)));
        t * t * (-(t * 2.0) + 3.0)
    }),
];

/// What the CPU executor may give for a true value. It overflows and underflows as IEEE 754 does.
fn close(format: Format, exact: f64, error: f64) -> Interval {
    let [low, high] = [exact - error, exact + error];
    let limit = |x: f64| if x.abs() > format.largest() { format.nearest(x) } else { x };
    Interval { low: limit(low), high: limit(high), format }
}

fn functions(executor: &Executor, format: Format) {
    let (ty, is_cpu) = (format.name(), executor.is_cpu);
    let mut sheet = Sheet::new(executor, if is_cpu { 2048 } else { 768 });
    let types = |arguments: usize| vec![ty; arguments + 1].join(" ");
    // An `f16` is computed as an `f32`, and rounded once more.
    let error = |exact, ulps: f64| format.pick(ulps, 0.501) * format.ulp(exact);
    let near = |exact, ulps| close(format, exact, error(exact, ulps));

    for &(name, domains, exact, ulps, allowed) in UNARY {
        let reference = |x: &[f64]| match (name, x[0], exact(x[0])) {
            (_, x, _) if !is_cpu => allowed(format.rounded(x)),
            // Past this, floats are too far apart to stand for angles.
            ("sin" | "cos", x, exact) if x.abs() > 2f64.powi(25) && exact.is_finite() => {
                format.within(0.0, 1.0)
            }
            ("tan", x, exact) if x.abs() > 2f64.powi(25) && exact.is_finite() => format.any(),
            // Pi is known to as many bits as an `f64` has, which shows next to a zero or a pole.
            ("sin" | "cos" | "tan", x, exact) if exact.is_finite() => {
                let slope = if name == "tan" { 1.0 + exact * exact } else { 1.0 };
                close(format, exact, error(exact, ulps) + slope * x.abs() * f64::EPSILON)
            }
            (.., exact) => near(exact, ulps),
        };
        for &domain in domains {
            sheet.each(&types(1), &format!("{name}(a)"), &[domain], reference);
        }
    }
    for &(expression, domains, allowed) in INHERITED {
        sheet.each(&types(domains.len()), expression, domains, |x| {
            allowed(&Vec::from_iter(x.iter().map(|&x| format.rounded(x))))
        });
    }

    let given = |x: &[f64]| [0, 1].map(|at| format.rounded(x[at]));
    sheet.each(&types(2), "a / b", &[FLOATS], |x| match given(x) {
        _ if is_cpu => Interval::exactly(format.nearest(x[0] / x[1])),
        [a, b] => a / b,
    });
    sheet.each(&types(2), "atan2(a, b)", &[FLOATS], |x| match given(x) {
        _ if is_cpu => near(x[0].atan2(x[1]), 3.0),
        [y, x] => atan2(y, x),
    });
    let whole = Domain { edges: &[], draw: |rng| rng.i32(-9..12).into() };
    for domains in [[FLOATS; 2], [FLOATS, ANGLES], [NEAR_ONE, EXPONENTS], [ANGLES, whole]] {
        sheet.each(&types(2), "pow(a, b)", &domains, |x| match given(x) {
            [x, y] if !is_cpu => exp2(y * logarithm(x, f64::log2)),
            // C makes an exception for a base of minus infinity.
            _ if x[0] < 0.0 && x[1].fract().abs() > 0.0 => Interval::exactly(f64::NAN),
            _ => near(x[0].powf(x[1]), (2.0 + x[1].abs() / 16.0).min(10.0)),
        });
    }
    sheet.run();
}

pub(super) fn f32_functions(executor: &Executor) {
    functions(executor, Format::F32);
}

pub(super) fn f16_functions(executor: &Executor) {
    functions(executor, Format::F16);
}
