// The three passes of an inclusive prefix sum, in blocks of 256.

@group(0) @binding(0) var<storage, read_write> values: array<u32>;
@group(0) @binding(1) var<storage, read_write> totals: array<u32>; // one for each block

var<workgroup> partial: array<u32, 256>;

// The sum of the workgroup's values up to this lane's.
fn scan(lane: u32, value: u32) -> u32 {
    var sum = value;
    for (var reach = 1u; reach < 256; reach *= 2) {
        partial[lane] = sum;
        workgroupBarrier();
        if lane >= reach {
            sum += partial[lane - reach];
        }
        workgroupBarrier();
    }
    return sum;
}

@compute @workgroup_size(256)
fn within_blocks(@builtin(global_invocation_id) id: vec3u) {
    let sum = scan(id.x % 256, values[id.x]);
    values[id.x] = sum;
    if id.x % 256 == 255 {
        totals[id.x / 256] = sum;
    }
}

@compute @workgroup_size(256)
fn across_blocks(@builtin(local_invocation_index) lane: u32) {
    // Each lane takes a stretch of the blocks, and turns their totals into offsets.
    let blocks = (arrayLength(&values) + 255) / 256;
    let stretch = (blocks + 255) / 256;
    let end = min((lane + 1) * stretch, blocks);
    var own = 0u;
    for (var block = lane * stretch; block < end; block++) {
        own += totals[block];
    }
    var offset = scan(lane, own) - own;
    for (var block = lane * stretch; block < end; block++) {
        let total = totals[block];
        totals[block] = offset;
        offset += total;
    }
}

@compute @workgroup_size(256)
fn add_offsets(@builtin(global_invocation_id) id: vec3u) {
    values[id.x] += totals[id.x / 256];
}
