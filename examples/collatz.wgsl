// Replaces each number with the count of Collatz steps that take it to 1.

@group(0) @binding(0) var<storage, read_write> values: array<u32>;

// What a number gets if its path leaves 32 bits.
const OVERFLOW = 0xffffffffu;

fn steps(start: u32) -> u32 {
    var n = start;
    var count = 0u;
    while n > 1u {
        if n % 2u == 0u {
            n /= 2u;
        } else if n >= 0x55555555u {
            return OVERFLOW;
        } else {
            n = 3u * n + 1u;
        }
        count++;
    }
    return count;
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < arrayLength(&values) {
        values[id.x] = steps(values[id.x]);
    }
}
