// Each invocation runs a long loop, then takes its neighbour's result through workgroup memory.

struct Outcome {
    state: u32,
    level: f32,
}

@group(0) @binding(0) var<uniform> rounds: u32;
@group(0) @binding(1) var<storage, read_write> outcomes: array<Outcome>;
@group(0) @binding(2) var<storage, read_write> invocations: atomic<u32>;

var<workgroup> states: array<u32, 64>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    var state = id.x;
    var level = 0.0;
    // A loop of this form is not unrolled, so the driver sees every round of it.
    var round = 0u;
    loop {
        state = (state * 1664525u + 1013904223u) ^ (state >> 15u);
        level = level * 0.5 + f32(state >> 24u);
        continuing {
            round++;
            break if round == rounds;
        }
    }
    states[lane] = state;
    workgroupBarrier();
    outcomes[id.x] = Outcome(states[lane ^ 1u], level);
    atomicAdd(&invocations, 1u);
}
