//! What WGSL has correctly rounded: the basic operations on floats, conversions and packing.

use super::{
    Executor,
    integers::{COMPARISONS, WORDS, whole},
    interval::{Format, Interval},
    sheet::{Domain, Sheet},
};

const INFINITY: f64 = f64::INFINITY;

/// Floats of every size, most of them within the range of `f16`.
pub(super) const FLOATS: Domain = Domain {
    edges: &[
        0.,
        -0.,
        1.,
        -1.,
        0.5,
        -1.5,
        2.5,
        3.,
        0.499_999_97,
        1023.5,
        65504.,
        65520.,
        -8_388_607.5,
        6e-8,
        -3e-5,
        1.2e-38,
        -1e-45,
        3.4e38,
        INFINITY,
        -INFINITY,
        f64::NAN,
    ],
    draw: |rng| {
        let reach = [2, 4, 14, 14, 140][rng.usize(..5)];
        (4.0 * rng.f64() - 2.0) * 2f64.powi(rng.i32(-reach..reach))
    },
};

const NEAR_INTEGER_LIMITS: Domain = Domain {
    edges: &[
        -0.9,
        2_147_483_520.,
        2_147_483_648.,
        -2_147_483_648.,
        -2_147_483_904.,
        4_294_967_040.,
        4_294_967_296.,
        1e30,
        -1e30,
        INFINITY,
        -INFINITY,
        f64::NAN,
    ],
    draw: |rng| (3.0 * rng.f64() - 1.0) * 2f64.powi(rng.i32(-1..34)),
};

type Function = (&'static str, fn(&[f64]) -> f64);

fn exponent(x: f64) -> i32 {
    if x == 0.0 || !x.is_finite() { 0 } else { ((x.to_bits() >> 52) & 0x7ff) as i32 - 1022 }
}

pub(super) fn rounded_operations(executor: &Executor) {
    let unary: [Function; 11] = [
        ("-a", |x| -x[0]),
        ("abs(a)", |x| x[0].abs()),
        ("ceil(a)", |x| x[0].ceil()),
        ("floor(a)", |x| x[0].floor()),
        ("round(a)", |x| x[0].round_ties_even()),
        ("trunc(a)", |x| x[0].trunc()),
        ("sign(a)", |x| if x[0] == 0.0 { 0.0 } else { x[0].signum() }),
        ("saturate(a)", |x| if x[0] > 0.0 { x[0].min(1.0) } else { 0.0 }),
        ("modf(a).whole", |x| x[0].trunc()),
        ("modf(a).fract", |x| x[0].fract()),
        ("frexp(a).fract", |x| x[0] / 2f64.powi(exponent(x[0]))),
    ];
    let binary: [Function; 6] = [
        ("a + b", |x| x[0] + x[1]),
        ("a - b", |x| x[0] - x[1]),
        ("a * b", |x| x[0] * x[1]),
        ("min(a, b)", |x| x[0].min(x[1])),
        ("max(a, b)", |x| x[0].max(x[1])),
        ("step(a, b)", |x| f64::from(x[0] <= x[1])),
    ];
    let ternary: [Function; 2] = [
        ("clamp(a, min(b, c), max(b, c))", |x| x[0].max(x[1].min(x[2])).min(x[1].max(x[2]))),
        ("select(a, b, c < a)", |x| x[usize::from(x[2] < x[0])]),
    ];
    let mut sheet = Sheet::new(executor, 768);
    for format in [Format::F32, Format::F16] {
        let (ty, round) = (format.name(), sheet.rounding(format));
        for (count, functions) in (2..).zip([&unary[..], &binary, &ternary]) {
            for (expression, f) in functions {
                sheet.each(&vec![ty; count].join(" "), expression, &[FLOATS], |x| round(f(x)));
            }
        }
        for (op, f) in COMPARISONS {
            let f = |x: &[f64]| Interval::exactly(f(&x[0], &x[1]));
            sheet.each(&format!("{ty} {ty} bool"), &format!("a {op} b"), &[FLOATS], f);
        }
        let split = |x: &[f64]| Interval::exactly(exponent(x[0]));
        sheet.each(&format!("{ty} i32"), "RESULT(frexp(a).exp)", &[FLOATS], split);
        let exponents = Domain {
            edges: &[0., 1., -1., 15., -14., 127., 128., -126., -149., 270., -270., 2e9, -2e9],
            draw: |rng| rng.i32(-20..20).into(),
        };
        // A GPU may take the power of two first, and lose it to overflow or underflow.
        let reach = if sheet.is_cpu() { INFINITY } else { format.pick(126.0, 14.0) };
        sheet.each(&format!("{ty} i32 {ty}"), "ldexp(a, b)", &[FLOATS, exponents], |x| {
            let scaled = round(x[0] * x[1].clamp(-500.0, 500.0).exp2());
            if x[1].abs() <= reach { scaled } else { format.any() }
        });
    }
    sheet.run();
}

/// The number that 16 bits stand for.
pub(super) fn half(bits: u32) -> f64 {
    let magnitude = match ((bits >> 10) & 31, f64::from(bits & 1023)) {
        (0, fraction) => fraction * 2f64.powi(-24),
        (31, 0.0) => INFINITY,
        (31, _) => f64::NAN,
        (exponent, fraction) => (1024.0 + fraction) * 2f64.powi(exponent.cast_signed() - 25),
    };
    if bits & 0x8000 == 0 { magnitude } else { -magnitude }
}

pub(super) fn conversions(executor: &Executor) {
    let mut sheet = Sheet::new(executor, 768);
    let is_cpu = sheet.is_cpu();
    let is_set = |x: &[f64]| Interval::exactly(x[0] != 0.0);
    for (from, to) in [("u32", "i32"), ("i32", "u32"), ("bool", "u32"), ("bool", "i32")] {
        sheet.each(&format!("{from} {to}"), "RESULT(a)", &[WORDS], whole(to, |x| x[0]));
    }
    for (from, to) in [("u32", "i32"), ("i32", "u32")] {
        sheet.each(&format!("{from} {to}"), "bitcast<RESULT>(a)", &[WORDS], whole(to, |x| x[0]));
        sheet.each(&format!("{from} bool"), "RESULT(a)", &[WORDS], is_set);
        let bits = |x: &[f64]| whole(to, |_| (x[0] as f32).to_bits().into())(x);
        sheet.each(&format!("f32 {to}"), "bitcast<RESULT>(a)", &[FLOATS], bits);
        let round = sheet.rounding(Format::F32);
        let float = |x: &[f64]| round(f32::from_bits(x[0] as i64 as u32).into());
        sheet.each(&format!("{from} f32"), "bitcast<RESULT>(a)", &[WORDS], float);
    }
    for format in [Format::F32, Format::F16] {
        let (ty, round) = (format.name(), sheet.rounding(format));
        let sources = [("u32", WORDS), ("i32", WORDS), ("bool", WORDS), ("f32", FLOATS)];
        for (from, domain) in sources.into_iter().chain([("f16", FLOATS)]) {
            sheet.each(&format!("{from} {ty}"), "RESULT(a)", &[domain], |x| round(x[0]));
        }
        sheet.each(&format!("{ty} bool"), "RESULT(a)", &[FLOATS], is_set);
        // The result is the closest integer that the float's own type has too.
        let limits = [
            ("u32", format.pick([0.0, 4_294_967_040.0], [0.0, 65504.0])),
            ("i32", format.pick([-2_147_483_648.0, 2_147_483_520.0], [-65504.0, 65504.0])),
        ];
        for (to, [least, most]) in limits {
            for &domain in format.pick(&[FLOATS, NEAR_INTEGER_LIMITS][..], &[FLOATS]) {
                sheet.each(&format!("{ty} {to}"), "RESULT(a)", &[domain], |x| {
                    Interval::exactly(x[0].clamp(least, most) as i64 as f64)
                });
            }
        }
    }
    let round = sheet.rounding(Format::F16);
    sheet.each("f32 f32", "quantizeToF16(a)", &[FLOATS], |x| round(x[0]));
    sheet.check("f32x2x3 f16x2x3", "mat2x3<f16>(a)", &[FLOATS], |x| {
        x.iter().map(|&x| round(x)).collect()
    });
    sheet.check("u32x2 f16x4", "bitcast<vec4<f16>>(a)", &[WORDS], |x| {
        [0, 1, 2, 3].map(|at| round(half(x[at / 2] as u32 >> (16 * (at % 2))))).into()
    });
    let there_and_back = "bitcast<vec4<f16>>(bitcast<vec2i>(a).yx)";
    sheet.check("f16x4 f16x4", there_and_back, &[FLOATS], |x| {
        [2, 3, 0, 1].map(|at| round(x[at])).into()
    });
    if is_cpu {
        // Zero keeps its sign, which a comparison would not show.
        let signs = "bitcast<vec4u>(vec4(-a, a * -1.0, round(a), quantizeToF16(a))) >> vec4(31u)";
        let small = Domain { edges: &[0., -0., -1e-30, 1e-30], draw: |rng| rng.f64() - 0.5 };
        sheet.check("f32 u32x4", signs, &[small], |x| {
            [-x[0], -x[0], x[0], x[0]].map(|x| Interval::exactly(x.is_sign_negative())).into()
        });
    }
    sheet.run();
}

pub(super) fn packing(executor: &Executor) {
    let mut sheet = Sheet::new(executor, 768);
    let (is_cpu, round) = (sheet.is_cpu(), sheet.rounding(Format::F16));
    // The fields of a word, each as a whole number.
    let fields = |word: f64, count: u32, signed: bool| {
        (0..count).map(move |at| {
            let (top, spare) = ((word as u32) << (32 - (at + 1) * 32 / count), 32 - 32 / count);
            if signed { f64::from(top.cast_signed() >> spare) } else { f64::from(top >> spare) }
        })
    };
    // The same in WGSL.
    let split = |word: &str, count: u32, ty: &str| {
        let bits = 32 / count;
        let field = |at| format!("extractBits(bitcast<{ty}>({word}), {}u, {bits}u)", at * bits);
        format!("vec{count}({})", Vec::from_iter((0..count).map(field)).join(", "))
    };
    let around_one = Domain {
        edges: &[0., 1., -1., 0.5, -0.5, 2., -2., 1e30, INFINITY, -INFINITY],
        draw: |rng| 2.4 * rng.f64() - 1.2,
    };
    let norms = [(4, "4x8snorm", 127.), (4, "4x8unorm", 255.), (2, "2x16snorm", 32767.)];
    for (count, name, scale) in norms.into_iter().chain([(2, "2x16unorm", 65535.)]) {
        let signed = name.contains("snorm");
        let (ty, least) = if signed { ("i32", -1.0) } else { ("u32", 0.0) };
        let packed = split(&format!("pack{name}(a)"), count, ty);
        sheet.check(&format!("f32x{count} {ty}x{count}"), &packed, &[around_one], |x| {
            let fields = x.iter().map(|x| Format::F32.rounded(x.clamp(least, 1.0)) * scale + 0.5);
            // Drivers round a tie to even.
            let tie = if is_cpu { 0.0 } else { 0.01 };
            fields
                .map(|x| Interval { low: (x.low - tie).floor(), high: x.high.floor(), ..x })
                .collect()
        });
        sheet.check(&format!("u32 f32x{count}"), &format!("unpack{name}(a)"), &[WORDS], |x| {
            let exact = fields(x[0], count, signed).map(|field| (field / scale).max(-1.0));
            exact.map(|x| Format::F32.ulps(x, 3.0)).collect()
        });
    }
    sheet.check("u32 f32x2", "unpack2x16float(a)", &[WORDS], |x| {
        fields(x[0], 2, false).map(|bits| round(half(bits as u32))).collect()
    });
    sheet.check("f32x2 f32x2", "unpack2x16float(pack2x16float(a))", &[FLOATS], |x| {
        let is_finite = is_cpu || x.iter().all(|x| x.abs() <= 65504.0);
        x.iter().map(|&x| if is_finite { round(x) } else { Format::F16.any() }).collect()
    });

    for (ty, name, least, most) in [("i32", "I8", -128, 127), ("u32", "U8", 0, 255)] {
        let signed = least < 0;
        for (suffix, least, most) in [("", i64::MIN, i64::MAX), ("Clamp", least, most)] {
            let byte = |(at, x): (usize, &i64)| (x.clamp(&least, &most) & 255) << (8 * at);
            let f = whole("u32", |x| x.iter().enumerate().map(byte).sum());
            let expression = format!("pack4x{name}{suffix}(a)");
            sheet.check(&format!("{ty}x4 u32"), &expression, &[WORDS], |x| vec![f(x)]);
        }
        sheet.check(&format!("u32 {ty}x4"), &format!("unpack4x{name}(a)"), &[WORDS], |x| {
            fields(x[0], 4, signed).map(Interval::exactly).collect()
        });
        sheet.check(&format!("u32 u32 {ty}"), &format!("dot4{name}Packed(a, b)"), &[WORDS], |x| {
            let products = fields(x[0], 4, signed).zip(fields(x[1], 4, signed)).map(|(a, b)| a * b);
            vec![Interval::exactly(products.sum::<f64>())]
        });
    }
    sheet.run();
}
