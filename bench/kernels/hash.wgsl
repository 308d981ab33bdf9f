// Chains of integer hashes: multiplications, rotations and shifts, and no memory.

@group(0) @binding(0) var<uniform> rounds: u32;
@group(0) @binding(1) var<storage, read_write> digests: array<u32>;

fn rotate(x: u32, bits: u32) -> u32 {
    return (x << bits) | (x >> (32u - bits));
}

fn absorb(state: u32, word: u32) -> u32 {
    var h = rotate(state ^ (rotate(word * 0xcc9e2d51u, 15u) * 0x1b873593u), 13u) * 5u + 0xe6546b64u;
    h = (h ^ (h >> 16u)) * 0x85ebca6bu;
    h = (h ^ (h >> 13u)) * 0xc2b2ae35u;
    return h ^ (h >> 16u);
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= arrayLength(&digests) {
        return;
    }
    var state = 0u;
    for (var round = 0u; round < rounds; round++) {
        state = absorb(state, id.x + round);
    }
    digests[id.x] = state;
}
