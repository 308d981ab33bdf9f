// A causal FIR filter in fixed point: the taps are in units of 2^-15, and sums wrap.

@group(0) @binding(0) var<storage, read> taps: array<i32>;
@group(0) @binding(1) var<storage, read> signal: array<i32>;
@group(0) @binding(2) var<storage, read_write> filtered: array<i32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let n = id.x;
    if n >= min(arrayLength(&signal), arrayLength(&filtered)) {
        return;
    }
    var sum = 0;
    for (var k = 0u; k < arrayLength(&taps) && k <= n; k++) {
        sum += taps[k] * signal[n - k];
    }
    filtered[n] = sum >> 15u;
}
