// Built-ins that are a few operations each. Nothing in the library branches or loops.

// Adding this leaves a float's nearest integer in its low bits.
const ROUNDER = 12582912.0;
const SIGN_BIT = 0x80000000u;
const INFINITY_BITS = 0x7f800000u;
const NAN_BITS = 0x7fc00000u;

// WGSL has no constant that is not finite, so these bits must pass through a parameter.
fn from_bits(bits: u32) -> f32 { return bitcast<f32>(bits); }

fn with_sign_of(magnitude: f32, source: f32) -> f32 {
    return from_bits(bitcast<u32>(magnitude) | (bitcast<u32>(source) & SIGN_BIT));
}

fn abs_i32(x: i32) -> i32 { return max(x, -x); }
fn abs_u32(x: u32) -> u32 { return x; }
fn clamp_f32(x: f32, low: f32, high: f32) -> f32 { return min(max(x, low), high); }
fn clamp_i32(x: i32, low: i32, high: i32) -> i32 { return min(max(x, low), high); }
fn clamp_u32(x: u32, low: u32, high: u32) -> u32 { return min(max(x, low), high); }
fn clamp_unit(x: f32) -> f32 { return clamp(x, 0.0, 1.0); }
fn sign_f32(x: f32) -> f32 { return select(select(x, 1.0, x > 0.0), -1.0, x < 0.0); }
fn sign_i32(x: i32) -> i32 { return clamp(x, -1, 1); }

fn blend(a: f32, b: f32, t: f32) -> f32 { return a * (1.0 - t) + b * t; }
fn edge(threshold: f32, x: f32) -> f32 { return f32(threshold <= x); }
fn fraction(x: f32) -> f32 { return x - floor(x); }
fn inverse_root(x: f32) -> f32 { return 1.0 / sqrt(x); }
fn multiply_add(a: f32, b: f32, c: f32) -> f32 { return a * b + c; }
fn remainder(a: f32, b: f32) -> f32 { return a - b * trunc(a / b); }
fn split_whole(x: f32) -> vec2f { return vec2(x - trunc(x), trunc(x)); }
fn to_degrees(x: f32) -> f32 { return x * (180.0 / PI); }
fn to_radians(x: f32) -> f32 { return x * (PI / 180.0); }

fn smooth_edge(low: f32, high: f32, x: f32) -> f32 {
    let t = saturate((x - low) / (high - low));
    return t * t * (3.0 - 2.0 * t);
}

fn cross_product(a: vec3f, b: vec3f) -> vec3f { return a.yzx * b.zxy - a.zxy * b.yzx; }

// These three give one component each. `along` is the dot product of their two vectors.

fn facing(normal: f32, along: f32) -> f32 { return select(-normal, normal, along < 0.0); }
fn reflection(incident: f32, normal: f32, along: f32) -> f32 { return incident - 2.0 * along * normal; }

fn refraction(incident: f32, normal: f32, along: f32, ratio: f32) -> f32 {
    let k = 1.0 - ratio * ratio * (1.0 - along * along);
    return select(ratio * incident - (ratio * along + sqrt(k)) * normal, 0.0, k < 0.0);
}
