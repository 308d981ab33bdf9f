// A sparse matrix times a vector, a row to an invocation: ragged loops and scattered reads.

@group(0) @binding(0) var<storage, read> starts: array<u32>; // of each row, and the end of the last
@group(0) @binding(1) var<storage, read> columns: array<u32>;
@group(0) @binding(2) var<storage, read> entries: array<f32>;
@group(0) @binding(3) var<storage, read> xs: array<f32>;
@group(0) @binding(4) var<storage, read_write> ys: array<f32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= arrayLength(&ys) {
        return;
    }
    var sum = 0.0;
    for (var at = starts[id.x]; at < starts[id.x + 1]; at++) {
        sum += entries[at] * xs[columns[at]];
    }
    ys[id.x] = sum;
}
