// A search of 2^40 keys, in 2^20 blocks of 2^20, for those whose hash begins with many zero bits.
// It stops at the first three, and each comes with its block:
//
//     pitchin run examples/search.wgsl --grid 1048576 --each block=0..1048575 \
//         --append hits=count --stop-after 3 --out hits=hits.json

struct Hit {
    key: u32, // within its block
    hash: u32,
}

@group(0) @binding(0) var<uniform> block: u32;
@group(0) @binding(1) var<storage, read_write> hits: array<Hit, 16>;
@group(0) @binding(2) var<storage, read_write> count: atomic<u32>;

override zeros: u32 = 28;

fn scramble(value: u32) -> u32 {
    let mixed = (value ^ (value >> 16)) * 0x45d9f3bu;
    return mixed ^ (mixed >> 15);
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let hash = scramble(scramble(scramble(id.x + 1) + block) ^ id.x);
    if countLeadingZeros(hash) >= zeros {
        hits[atomicAdd(&count, 1)] = Hit(id.x, hash);
    }
}
