// A prefix sum within each workgroup, by doubling: little work between many barriers.

const SIZE = 256u;

@group(0) @binding(0) var<storage, read> values: array<u32>;
@group(0) @binding(1) var<storage, read_write> sums: array<u32>;

var<workgroup> partial: array<u32, SIZE>;

@compute @workgroup_size(SIZE)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    partial[lane] = values[id.x];
    for (var distance = 1u; distance < SIZE; distance *= 2u) {
        workgroupBarrier();
        var earlier = 0u;
        if lane >= distance {
            earlier = partial[lane - distance];
        }
        workgroupBarrier();
        partial[lane] += earlier;
    }
    sums[id.x] = partial[lane];
}
