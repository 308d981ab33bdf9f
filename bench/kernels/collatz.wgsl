// The longest Collatz sequence in each run of 20 numbers. A divergent integer loop: neighbouring
// invocations go round it very different numbers of times.

@group(0) @binding(0) var<storage, read> firsts: array<u32>;
@group(0) @binding(1) var<storage, read_write> longest: array<u32>;

fn steps(start: u32) -> u32 {
    var count = 0u;
    for (var n = start; n > 1; n = select(n >> 1, 3 * n + 1, (n & 1) == 1)) {
        count++;
    }
    return count;
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= arrayLength(&firsts) {
        return;
    }
    let first = firsts[id.x];
    var most = 0u;
    for (var start = first; start < first + 20; start++) {
        most = max(most, steps(start));
    }
    longest[id.x] = most;
}
