//! Operators and built-ins on integers and booleans, against arithmetic in 64 bits.

use super::{
    Executor,
    interval::Interval,
    sheet::{Domain, Sheet},
};

const MIN: f64 = i32::MIN as f64;

pub(super) const WORDS: Domain = Domain {
    edges: &[
        0.,
        1.,
        2.,
        3.,
        7.,
        31.,
        32.,
        33.,
        255.,
        65536.,
        16_777_217.,
        -1.,
        -2.,
        -7.,
        -128.,
        -129.,
        MIN,
        MIN + 1.,
        -MIN - 1.,
        -MIN - 64.,
    ],
    draw: |rng| (rng.i32(..) >> (rng.u32(..48).saturating_sub(16))).into(),
};
const COUNTS: Domain =
    Domain { edges: &[0., 1., 16., 31., 32., 33., -1.], draw: |rng| rng.u32(..36).into() };

type Operator = (&'static str, fn(i64, i64) -> i64);

/// A divisor of zero acts as one does. The least `i32` divided by -1 wraps around to itself.
const ARITHMETIC: [Operator; 8] = [
    ("+", |a, b| a + b),
    ("-", |a, b| a - b),
    ("*", i64::wrapping_mul),
    ("/", |a, b| a.checked_div(b).unwrap_or(a)),
    ("%", |a, b| a.checked_rem(b).unwrap_or(0)),
    ("&", |a, b| a & b),
    ("|", |a, b| a | b),
    ("^", |a, b| a ^ b),
];
const SHIFTS: [Operator; 2] = [("<<", |a, b| a << (b % 32)), (">>", |a, b| a >> (b % 32))];

type Comparison = (&'static str, fn(&f64, &f64) -> bool);

pub(super) const COMPARISONS: [Comparison; 6] = [
    ("==", f64::eq),
    ("!=", f64::ne),
    ("<", f64::lt),
    ("<=", f64::le),
    (">", f64::gt),
    (">=", f64::ge),
];

fn wrap(ty: &str, x: i64) -> i64 {
    if ty == "i32" { (x as i32).into() } else { (x as u32).into() }
}

/// A reference on whole numbers, whose result wraps around to a `ty`.
pub(super) fn whole(ty: &str, reference: impl Fn(&[i64]) -> i64) -> impl Fn(&[f64]) -> Interval {
    move |x| {
        let x: Vec<_> = x.iter().map(|&x| x as i64).collect();
        Interval::exactly(wrap(ty, reference(&x)) as f64)
    }
}

pub(super) fn integer_operators(executor: &Executor) {
    let mut sheet = Sheet::new(executor, 640);
    for ty in ["u32", "i32"] {
        let [one, two, three] = [2, 3, 4].map(|count| vec![ty; count].join(" "));
        for (op, f) in ARITHMETIC {
            sheet.each(&two, &format!("a {op} b"), &[WORDS], whole(ty, |x| f(x[0], x[1])));
        }
        for (op, f) in &ARITHMETIC[..5] {
            let f = whole(ty, |x| f(x[0], x[1]));
            let types = format!("{ty}x2 {ty} {ty}x4");
            sheet.check(&types, &format!("vec4(a {op} b, b {op} a)"), &[WORDS], |x| {
                [[0, 2], [1, 2], [2, 0], [2, 1]].map(|pair| f(&pair.map(|at| x[at]))).into()
            });
        }
        for (op, f) in SHIFTS {
            let (types, f) = (format!("{ty} u32 {ty}"), whole(ty, |x| f(x[0], x[1])));
            sheet.each(&types, &format!("a {op} b"), &[WORDS, COUNTS], f);
        }
        for (op, f) in COMPARISONS {
            let f = |x: &[f64]| Interval::exactly(f(&x[0], &x[1]));
            sheet.each(&format!("{one} bool"), &format!("a {op} b"), &[WORDS], f);
        }
        sheet.each(&one, "~a", &[WORDS], whole(ty, |x| !x[0]));
        sheet.each(&one, "abs(a)", &[WORDS], whole(ty, |x| x[0].abs()));
        sheet.each(&two, "min(a, b)", &[WORDS], whole(ty, |x| x[0].min(x[1])));
        sheet.each(&two, "max(a, b)", &[WORDS], whole(ty, |x| x[0].max(x[1])));
        sheet.each(&three, "clamp(a, b, c)", &[WORDS], whole(ty, |x| x[0].max(x[1]).min(x[2])));
        let chosen = whole(ty, |x| x[x[2] as usize]);
        sheet.each(&format!("{one} bool {ty}"), "select(a, b, c)", &[WORDS], chosen);
        let dot = whole(ty, |x| (0..3).map(|at| wrap(ty, x[at].wrapping_mul(x[at + 3]))).sum());
        sheet.check(&format!("{ty}x3 {ty}x3 {ty}"), "dot(a, b)", &[WORDS], |x| vec![dot(x)]);
    }
    sheet.each("i32 i32", "-a", &[WORDS], whole("i32", |x| -x[0]));
    sheet.each("i32 i32", "sign(a)", &[WORDS], whole("i32", |x| x[0].signum()));

    sheet.each("bool bool", "!a", &[WORDS], whole("u32", |x| 1 - x[0]));
    for (op, table) in [("&", 0b1000), ("|", 0b1110), ("==", 0b1001), ("!=", 0b0110)] {
        let f = whole("u32", |x| (table >> (2 * x[0] + x[1])) & 1);
        sheet.each("bool bool bool", &format!("a {op} b"), &[WORDS], f);
    }
    let logic = "vec4(all(a), any(a), a.x && a.y || a.z, select(a.zy, a.xx, a.y).x)";
    sheet.check("boolx3 boolx4", logic, &[WORDS], |x| {
        let [a, b, c] = [0, 1, 2].map(|at| x[at] == 1.0);
        [a & b & c, a | b | c, a & b | c, if b { a } else { c }].map(Interval::exactly).into()
    });
    sheet.run();
}

/// Compilers fold constants, and divide by them without dividing. A `let` is not a constant to
/// WGSL, so it may be a divisor of zero or too large a count.
pub(super) fn constant_operands(executor: &Executor) {
    let mut sheet = Sheet::new(executor, 256);
    let numbers = [0, 1, 2, 3, 7, 10, 33, 641, 65536, 0x7fff_ffff, 1 << 31, 0x8000_0001, -7, -1];
    for ty in ["u32", "i32"] {
        for (op, f) in ARITHMETIC.into_iter().chain(SHIFTS) {
            let right = if op.len() == 2 { "u32" } else { ty };
            let is_costly = ["/", "%", "<<", ">>"].contains(&op);
            let numbers = if is_costly { &numbers[..] } else { &[0, 1, 8, -1] };
            for &number in numbers {
                let (k, other) = (wrap(right, number), wrap(ty, 1 << 31));
                let lets = format!("let k = {right}({k}); let least = {ty}({other});");
                let expression = format!("{lets} vec3(a {op} k, least {op} k, {ty}(k) {op} b)");
                sheet.check(&format!("{ty} {right} {ty}x3"), &expression, &[WORDS], |x| {
                    let pairs = [(x[0] as i64, k), (other, k), (wrap(ty, k), x[1] as i64)];
                    pairs.map(|(a, b)| Interval::exactly(wrap(ty, f(a, b)) as f64)).into()
                });
            }
        }
    }
    sheet.run();
}

pub(super) fn bit_functions(executor: &Executor) {
    let mut sheet = Sheet::new(executor, 640);
    let set = |x: i64| (0..32).filter(move |bit| (x >> bit) & 1 == 1);
    let field = |offset: i64, count: i64| offset.min(32)..(offset + count).min(32);
    for ty in ["u32", "i32"] {
        let functions: [(_, &dyn Fn(i64) -> i64); 6] = [
            ("countOneBits", &|x| set(x).count() as i64),
            ("countLeadingZeros", &|x| set(x).next_back().map_or(32, |bit| 31 - bit)),
            ("countTrailingZeros", &|x| set(x).next().unwrap_or(32)),
            ("firstLeadingBit", &|x| set(x.max(!x)).next_back().unwrap_or(-1)),
            ("firstTrailingBit", &|x| set(x).next().unwrap_or(-1)),
            ("reverseBits", &|x| set(x).map(|bit| 1 << (31 - bit)).sum()),
        ];
        for (name, f) in functions {
            let f = whole(ty, |x| f(x[0]));
            sheet.each(&format!("{ty} {ty}"), &format!("{name}(a)"), &[WORDS], f);
        }

        let extract = whole(ty, |x| {
            let bits = field(x[0], x[1]);
            let (width, top) = (bits.end - bits.start, bits.end - 1);
            let is_negative = ty == "i32" && width > 0 && (x[2] >> top) & 1 == 1;
            ((x[2] >> bits.start) & ((1 << width) - 1)) - (i64::from(is_negative) << width)
        });
        let (types, domains) = (format!("u32 u32 {ty}x2 {ty}x2"), [COUNTS, COUNTS, WORDS]);
        sheet.check(&types, "extractBits(c, a, b)", &domains, |x| {
            vec![extract(&x[..3]), extract(&[x[0], x[1], x[3]])]
        });
        let insert = whole(ty, |x| {
            let mask: i64 = field(x[0], x[1]).map(|bit| 1 << bit).sum();
            (x[2] & !mask) | ((x[3] << x[0].min(32)) & mask)
        });
        let types = format!("u32 u32 {ty} {ty} {ty}");
        sheet.check(&types, "insertBits(c, d, a, b)", &domains, |x| vec![insert(x)]);
    }
    sheet.run();
}
