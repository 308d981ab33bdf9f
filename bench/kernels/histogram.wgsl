// Counts bytes with atomics, first in workgroup memory and then in the result.

@group(0) @binding(0) var<storage, read> words: array<u32>;
@group(0) @binding(1) var<storage, read_write> bins: array<atomic<u32>, 256>;

var<workgroup> own: array<atomic<u32>, 256>;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    if id.x < arrayLength(&words) {
        let word = words[id.x];
        for (var shift = 0u; shift < 32u; shift += 8u) {
            atomicAdd(&own[(word >> shift) & 255u], 1u);
        }
    }
    workgroupBarrier();
    atomicAdd(&bins[lane], atomicLoad(&own[lane]));
}
