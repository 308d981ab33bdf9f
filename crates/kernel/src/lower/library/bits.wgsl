// Built-ins on the bits of an integer.

fn leading_zeros(x: u32) -> u32 {
    var smeared = x | (x >> 1);
    smeared |= smeared >> 2;
    smeared |= smeared >> 4;
    smeared |= smeared >> 8;
    return countOneBits(~(smeared | (smeared >> 16)));
}

fn trailing_zeros(x: u32) -> u32 { return countOneBits(~x & (x - 1)); }
fn trailing_bit(x: u32) -> u32 { return select(trailing_zeros(x), 0xffffffffu, x == 0); }
fn leading_bit_u32(x: u32) -> u32 { return 31 - leading_zeros(x); }
fn leading_bit_i32(x: i32) -> u32 { return leading_bit_u32(u32(x ^ (x >> 31))); }

fn swap_bits(x: u32, distance: u32, low: u32) -> u32 {
    return ((x >> distance) & low) | ((x & low) << distance);
}

fn reverse(x: u32) -> u32 {
    let in_bytes = swap_bits(swap_bits(swap_bits(x, 1, 0x55555555), 2, 0x33333333), 4, 0x0f0f0f0f);
    return swap_bits(swap_bits(in_bytes, 8, 0x00ff00ff), 16, 0x0000ffff);
}

// The bits of a field, which is cut off at the end of the word.
fn field_width(offset: u32, count: u32) -> u32 { return min(count, 32 - min(offset, 32)); }

fn extract_u32(x: u32, offset: u32, count: u32) -> u32 {
    let width = field_width(offset, count);
    return select((x << (32 - offset - width)) >> (32 - width), 0, width == 0);
}

fn extract_i32(x: i32, offset: u32, count: u32) -> i32 {
    let width = field_width(offset, count);
    return select((x << (32 - offset - width)) >> (32 - width), 0, width == 0);
}

fn insert(x: u32, bits: u32, offset: u32, count: u32) -> u32 {
    let width = field_width(offset, count);
    let field = select((0xffffffffu >> (32 - width)) << offset, 0, width == 0);
    return (x & ~field) | ((bits << offset) & field);
}
