// Narrow numbers: f16, and what the packing built-ins put in a word.

// The nearest f16, ties to even. Adding a number 2^13 times as large drops the bits that it lacks.
fn f16_round(x: f32) -> f32 {
    let magnitude = abs(x);
    let large = from_bits((bitcast<u32>(clamp(magnitude, 0x1p-14, 0x1p16)) & INFINITY_BITS) + (13u << 23));
    let rounded = select((magnitude + large) - large, from_bits(INFINITY_BITS), magnitude >= 65520.0);
    return with_sign_of(rounded, x);
}

// The bits of a float that is an f16 already.
fn f16_to_bits(x: f32) -> u32 {
    let bits = bitcast<u32>(x);
    let magnitude = bits & ~SIGN_BIT;
    let subnormal = bitcast<u32>(abs(x) + 0.5) - 0x3f000000;
    let normal = min((magnitude >> 13) - (112u << 10), 0x7c00);
    let finite = select(normal, subnormal, magnitude < (113u << 23));
    return select(finite | ((bits >> 16) & 0x8000), 0x7e00, magnitude > INFINITY_BITS);
}

fn f16_from_bits(bits: u32) -> f32 {
    let magnitude = bits & 0x7fff;
    let subnormal = bitcast<u32>(f32(magnitude) * 0x1p-24);
    let normal = (magnitude << 13) + select(112u << 23, 224u << 23, magnitude >= 0x7c00);
    return from_bits(select(normal, subnormal, magnitude < 0x400) | ((bits & 0x8000) << 16));
}

fn pack_2x16(v: vec2u) -> u32 { return (v.x & 0xffff) | (v.y << 16); }

fn pack_4x8(v: vec4u) -> u32 {
    return (v.x & 0xff) | ((v.y & 0xff) << 8) | ((v.z & 0xff) << 16) | (v.w << 24);
}

fn pack_2x16_float(v: vec2f) -> u32 {
    return pack_2x16(vec2(f16_to_bits(f16_round(v.x)), f16_to_bits(f16_round(v.y))));
}

fn pack_2x16_snorm(v: vec2f) -> u32 {
    return pack_2x16(vec2u(vec2i(floor(0.5 + 32767.0 * clamp(v, vec2(-1.0), vec2(1.0))))));
}

fn pack_4x8_snorm(v: vec4f) -> u32 {
    return pack_4x8(vec4u(vec4i(floor(0.5 + 127.0 * clamp(v, vec4(-1.0), vec4(1.0))))));
}

fn pack_2x16_unorm(v: vec2f) -> u32 { return pack_2x16(vec2u(vec2i(0.5 + 65535.0 * saturate(v)))); }
fn pack_4x8_unorm(v: vec4f) -> u32 { return pack_4x8(vec4u(vec4i(0.5 + 255.0 * saturate(v)))); }
fn pack_4x_i8_clamp(v: vec4i) -> u32 { return pack_4x8(vec4u(clamp(v, vec4(-128), vec4(127)))); }
fn pack_4x_u8_clamp(v: vec4u) -> u32 { return pack_4x8(min(v, vec4(255u))); }

fn unpack_4x_i8(word: u32) -> vec4i { return (vec4(i32(word)) << vec4(24u, 16, 8, 0)) >> vec4(24u); }
fn unpack_4x_u8(word: u32) -> vec4u { return (vec4(word) >> vec4(0u, 8, 16, 24)) & vec4(0xffu); }
fn unpack_2x16_float(word: u32) -> vec2f { return vec2(f16_from_bits(word), f16_from_bits(word >> 16)); }
fn unpack_2x16_unorm(word: u32) -> vec2f { return vec2f(vec2(word & 0xffff, word >> 16)) / 65535.0; }
fn unpack_4x8_snorm(word: u32) -> vec4f { return max(vec4f(unpack_4x_i8(word)) / 127.0, vec4(-1.0)); }
fn unpack_4x8_unorm(word: u32) -> vec4f { return vec4f(unpack_4x_u8(word)) / 255.0; }

fn unpack_2x16_snorm(word: u32) -> vec2f {
    return max(vec2f(vec2(i32(word << 16), i32(word)) >> vec2(16u)) / 32767.0, vec2(-1.0));
}

fn dot_4x_i8(a: u32, b: u32) -> i32 { return dot(unpack_4x_i8(a), unpack_4x_i8(b)); }
fn dot_4x_u8(a: u32, b: u32) -> u32 { return dot(unpack_4x_u8(a), unpack_4x_u8(b)); }
