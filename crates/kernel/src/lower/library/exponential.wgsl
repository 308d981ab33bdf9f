// Powers, logarithms and the hyperbolic functions. Each reduces its argument to a range in which a
// Taylor series is as exact as an f32.

const LN_2 = 0.6931471805599453;
// So few bits of ln 2 that its product with any exponent is exact.
const LN_2_HIGH = 0.693359375;

// 2^n, for n from -126 to 127.
fn normal_power(n: i32) -> f32 { return from_bits(u32(n + 127) << 23); }

fn scale(x: f32, exponent: i32) -> f32 {
    let n = clamp(exponent, -378, 378);
    let third = (n * 21845) >> 16;
    return x * normal_power(third) * normal_power(third) * normal_power(n - 2 * third);
}

// e^r * 2^n, where r is within ln(2) / 2 of zero and `rounded` is n + ROUNDER.
fn scaled_exponential(r: f32, rounded: f32) -> f32 {
    let r2 = r * r;
    let tail = (1.0 / 2 + r * (1.0 / 6))
        + r2 * ((1.0 / 24 + r * (1.0 / 120)) + r2 * (1.0 / 720 + r * (1.0 / 5040)));
    let n = bitcast<i32>(rounded) - 0x4b400000;
    return (1.0 + (r + r2 * tail)) * normal_power(n >> 1) * normal_power(n - (n >> 1));
}

fn exponential(x: f32) -> f32 {
    let bounded = clamp(x, -105.0, 90.0);
    let rounded = bounded * (1.0 / LN_2) + ROUNDER;
    let n = rounded - ROUNDER;
    let r = (bounded - n * LN_2_HIGH) - n * (LN_2 - LN_2_HIGH);
    return select(x, scaled_exponential(r, rounded), x == x);
}

fn power_of_two(x: f32) -> f32 {
    let bounded = clamp(x, -152.0, 130.0);
    let rounded = bounded + ROUNDER;
    return select(x, scaled_exponential((bounded - (rounded - ROUNDER)) * LN_2, rounded), x == x);
}

struct Split {
    mantissa: f32,
    exponent: i32,
}

// A positive x as mantissa * 2^exponent, with the mantissa from `least_bits` up to twice that.
fn split_from(x: f32, least_bits: i32) -> Split {
    let tiny = x < 0x1p-126;
    let bits = bitcast<i32>(select(x, x * 0x1p24, tiny));
    let exponent = (bits - least_bits) >> 23;
    return Split(from_bits(u32(bits - (exponent << 23))), exponent - select(0, 24, tiny));
}

fn split_exponent(x: f32) -> Split {
    let split = split_from(abs(x), 0x3f000000);
    let plain = (abs(x) > 0.0) & (abs(x) < from_bits(INFINITY_BITS));
    return Split(select(x, with_sign_of(split.mantissa, x), plain), select(0, split.exponent, plain));
}

// atanh(s), for s within 0.18 of zero.
fn small_area_tangent(s: f32) -> f32 {
    let s2 = s * s;
    return s + s * s2 * ((1.0 / 3 + s2 * (1.0 / 5)) + s2 * s2 * (1.0 / 7 + s2 * (1.0 / 9)));
}

// The logarithm of x to the base whose own logarithms of 2 and of e are given.
fn any_logarithm(x: f32, of_two: f32, of_e: f32) -> f32 {
    let root_of_a_half = 0x3f3504f3;
    let split = split_from(x, root_of_a_half);
    let area = small_area_tangent((split.mantissa - 1.0) / (split.mantissa + 1.0));
    let infinity = from_bits(INFINITY_BITS);
    let finite = f32(split.exponent) * of_two + area * (2.0 * of_e);
    let unbounded = select(from_bits(NAN_BITS), -infinity, x == 0.0);
    return select(unbounded, select(x, finite, x < infinity), x > 0.0);
}

fn logarithm(x: f32) -> f32 { return any_logarithm(x, LN_2, 1.0); }
fn binary_logarithm(x: f32) -> f32 { return any_logarithm(x, 1.0, 1.0 / LN_2); }
fn power(x: f32, y: f32) -> f32 { return select(exp2(y * log2(x)), 1.0, y == 0.0); }

// sinh(x), for x within 0.5 of zero, where the exponentials would cancel.
fn small_hyperbolic_sine(x: f32) -> f32 {
    let x2 = x * x;
    return x + x * x2 * (1.0 / 6 + x2 * (1.0 / 120 + x2 * (1.0 / 5040)));
}

fn hyperbolic_sine(x: f32) -> f32 {
    let e = exp(x);
    return select(0.5 * e - 0.5 / e, small_hyperbolic_sine(x), abs(x) < 0.5);
}

fn hyperbolic_cosine(x: f32) -> f32 {
    let e = exp(abs(x));
    return 0.5 * e + 0.5 / e;
}

fn hyperbolic_tangent(x: f32) -> f32 {
    let x2 = x * x;
    let small = x + x * x2 * (-1.0 / 3 + x2 * (2.0 / 15 + x2 * (-17.0 / 315 + x2 * (62.0 / 2835))));
    return select(1.0 - 2.0 / (exp(2.0 * x) + 1.0), small, abs(x) < 0.3);
}

// ln(x + sqrt(x^2 + one)), where `one` is 1 or -1, without squaring an x that is too large.
fn area(x: f32, one: f32) -> f32 {
    let large = x > 0x1p30;
    return log(select(x + sqrt(x * x + one), x, large)) + select(0.0, LN_2, large);
}

fn area_sine(x: f32) -> f32 {
    let x2 = x * x;
    let small = x + x * x2 * (-1.0 / 6 + x2 * (3.0 / 40 + x2 * (-15.0 / 336)));
    return select(with_sign_of(area(abs(x), 1.0), x), small, abs(x) < 0.18);
}

fn area_cosine(x: f32) -> f32 { return area(x, -1.0); }

fn area_tangent(x: f32) -> f32 {
    return select(0.5 * log((1.0 + x) / (1.0 - x)), small_area_tangent(x), abs(x) < 0.18);
}
