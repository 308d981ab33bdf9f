// Powers, logarithms and the hyperbolic functions. Each reduces its argument to a range in which a
// short polynomial, a Taylor series or a minimax fit, is as exact as an f32.

const LN_2 = 0.6931471805599453;
// So few bits of ln 2 that its product with any exponent is exact.
const LN_2_HIGH = 0.693359375;

// 2^n, for n from -126 to 127.
fn normal_power(n: i32) -> f32 { return from_bits(u32(n + 127) << 23); }

// The largest step comes last, so that the result is rounded only once.
fn scale(x: f32, exponent: i32) -> f32 {
    let last = clamp(exponent, -126, 127);
    let middle = clamp(exponent - last, -126, 127);
    let first = clamp(exponent - last - middle, -126, 127);
    return x * normal_power(first) * normal_power(middle) * normal_power(last);
}

// e^r * 2^n, where r is within ln(2) / 2 of zero and `rounded` is n + ROUNDER.
fn scaled_exponential(r: f32, rounded: f32) -> f32 {
    let r2 = r * r;
    let tail = (1.0 / 2 + r * (1.0 / 6))
        + r2 * ((1.0 / 24 + r * (1.0 / 120)) + r2 * (1.0 / 720 + r * (1.0 / 5040)));
    let n = bitcast<i32>(rounded) - 0x4b400000;
    // Processors are far slower to underflow than to multiply by zero.
    let last = select(normal_power(n - (n >> 1)), 0.0, n < -150);
    return (1.0 + (r + r2 * tail)) * normal_power(n >> 1) * last;
}

// e^x, or if `halved` half of it, which is finite for a little longer.
fn exponential_or_half(x: f32, halved: bool) -> f32 {
    let bounded = clamp(x, -105.0, 90.0);
    let rounded = bounded * (1.0 / LN_2) + ROUNDER;
    let n = rounded - ROUNDER;
    let r = (bounded - n * LN_2_HIGH) - n * (LN_2 - LN_2_HIGH);
    return select(x, scaled_exponential(r, select(rounded, rounded - 1.0, halved)), x == x);
}

fn exponential(x: f32) -> f32 { return exponential_or_half(x, false); }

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

// atanh(s) - s, for s within 0.18 of zero.
fn area_beyond(s: f32) -> f32 {
    let s2 = s * s;
    return s * s2 * ((1.0 / 3 + s2 * (1.0 / 5)) + s2 * s2 * (1.0 / 7 + s2 * 0.11665));
}

// Splits x so that its mantissa is within a factor of the root of two from 1.
fn split_around_one(x: f32) -> Split { return split_from(x, 0x3f3504f3); }

// A logarithm of x, which is `finite` unless x is zero, negative, infinite or NaN.
fn logarithm_or_limit(x: f32, finite: f32) -> f32 {
    let infinity = from_bits(INFINITY_BITS);
    let unbounded = select(from_bits(NAN_BITS), -infinity, x == 0.0);
    return select(unbounded, select(x, finite, x < infinity), x > 0.0);
}

// ln(m) is 2 atanh(s). Its first term, 2s, is written as f - fs so that the larger part is exact.
fn mantissa_logarithm(m: f32) -> f32 {
    let f = m - 1.0;
    let s = f / (m + 1.0);
    return f - (f * s - 2.0 * area_beyond(s));
}

fn logarithm(x: f32) -> f32 {
    let split = split_around_one(x);
    return logarithm_or_limit(x, f32(split.exponent) * LN_2 + mantissa_logarithm(split.mantissa));
}

fn binary_logarithm(x: f32) -> f32 {
    let split = split_around_one(x);
    return logarithm_or_limit(x, f32(split.exponent) + mantissa_logarithm(split.mantissa) * (1.0 / LN_2));
}

// The first 12 bits of x. Two such numbers have an exact product.
fn head(x: f32) -> f32 {
    let large = x * 4097.0;
    return large - (large - x);
}

// log2(x) for a positive finite x, as a head and the rest, which have about 30 bits between them.
fn long_logarithm(x: f32) -> vec2f {
    const FACTOR = 2.0 / LN_2;
    const FACTOR_HEAD = 2955.0 / 0x1p10;
    let split = split_around_one(x);
    let f = split.mantissa - 1.0;
    let s = f / (split.mantissa + 1.0);
    let missed = ((f - 2.0 * head(s)) - head(s) * head(f)) - head(s) * (f - head(f));
    let area_rest = missed * (0.5 - 0.5 * s) + area_beyond(s);
    let high = head(s) * FACTOR_HEAD;
    let low = head(s) * (FACTOR - FACTOR_HEAD) + area_rest * FACTOR;
    let first = head(f32(split.exponent) + high + low);
    return vec2(first, ((f32(split.exponent) - first) + high) + low);
}

// 2^(y log2 x), with the product in two parts, since its error is multiplied by up to 128. As in C
// and NumPy, a negative x may have a whole exponent.
fn power(x: f32, y: f32) -> f32 {
    let logarithm = long_logarithm(abs(x));
    let rough = y * logarithm_or_limit(abs(x), logarithm.x + logarithm.y);
    let rounded = select(clamp(rough, -152.0, 130.0), 0.0, abs(x) == 1.0) + ROUNDER;
    let fraction = (head(y) * logarithm.x - (rounded - ROUNDER))
        + ((y - head(y)) * logarithm.x + y * logarithm.y);
    let magnitude = scaled_exponential(select(0.0, fraction * LN_2, abs(fraction) < 1.0), rounded);
    let is_whole = trunc(y) == y;
    let is_odd = is_whole & (trunc(0.5 * y) != 0.5 * y);
    let signed = select(magnitude, -magnitude, is_odd & (bitcast<i32>(x) < 0));
    let is_real = (is_whole | (x >= 0.0)) & (x == x) & (y == y);
    let is_one = (y == 0.0) | (x == 1.0);
    return select(select(from_bits(NAN_BITS), signed, is_real), 1.0, is_one);
}

fn hyperbolic_sine(x: f32) -> f32 {
    let half = exponential_or_half(abs(x), true);
    let large = half - 0.25 / half;
    // Near zero, the two exponentials would cancel.
    let x2 = x * x;
    let small = x + x * x2 * (0.16666716 + x2 * (0.008330284 + x2 * 0.00020372195));
    return select(select(large, -large, x < 0.0), small, abs(x) < 1.0);
}

fn hyperbolic_cosine(x: f32) -> f32 {
    let half = exponential_or_half(abs(x), true);
    return half + 0.25 / half;
}

fn hyperbolic_tangent(x: f32) -> f32 {
    let large = 1.0 - 2.0 / (exp(2.0 * abs(x)) + 1.0);
    let x2 = x * x;
    let far = -0.053739715 + x2 * (0.020639086 - x2 * 0.005704985);
    let small = x + x * x2 * ((-0.3333328 + x2 * 0.13331442) + x2 * x2 * far);
    return select(select(large, -large, x < 0.0), small, abs(x) < 0.625);
}

// ln(1 + x), with what the sum rounds away put back.
fn logarithm_above_one(x: f32) -> f32 {
    let sum = 1.0 + x;
    return log(sum) + select(0.0, (x - (sum - 1.0)) / sum, x < 0x1p20);
}

// ln(1 + excess), where that is ln(2x) for an x too large to square.
fn area(x: f32, excess: f32) -> f32 {
    let large = x > 0x1p30;
    return logarithm_above_one(select(excess, x, large)) + select(0.0, LN_2, large);
}

fn area_sine(x: f32) -> f32 {
    return with_sign_of(area(abs(x), abs(x) + x * x / (1.0 + sqrt(x * x + 1.0))), x);
}

fn area_cosine(x: f32) -> f32 { return area(x, (x - 1.0) + sqrt(x - 1.0) * sqrt(x + 1.0)); }

fn area_tangent(x: f32) -> f32 {
    return with_sign_of(0.5 * logarithm_above_one(2.0 * abs(x) / (1.0 - abs(x))), x);
}
