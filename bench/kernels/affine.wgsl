// Next to no arithmetic, so that what shows is the cost of tasks and of moving data.

@group(0) @binding(0) var<storage, read> xs: array<u32>;
@group(0) @binding(1) var<storage, read_write> ys: array<u32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < arrayLength(&xs) {
        ys[id.x] = 3 * xs[id.x] + 1;
    }
}
