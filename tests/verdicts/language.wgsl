// Where naga and browsers read a source differently.

//= mixed operators without parentheses
// browser: refuses
// out: 1 0 7
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    out[id.x] = id.x + 2 ^ 3;
}

//= subgroups, with the directive
// out: 6 6
enable subgroups;
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(subgroup_size) size: u32) {
    let elected = subgroupAdd(u32(subgroupElect()));
    let all = subgroupAdd(1u) / size + subgroupBroadcast(1u, 1) + subgroupShuffle(1u, i32(id.y));
    out[id.x] = elected + all + quadSwapX(1u) + (subgroupBallot(true).x & 1);
}

//= subgroups, without the directive
// browser: refuses
// out: 2 2
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    out[id.x] = subgroupMin(2u);
}

//= a broadcast from outside the quad
// refused: a constant from 0 to 3
enable subgroups;
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    out[id.x] = quadBroadcast(id.x, 4u); // here
}

//= a subgroup id in a square workgroup
// refused: one-dimensional workgroups
// browser: accepts
enable subgroups;
@compute @workgroup_size(8, 8)
fn main(@builtin(subgroup_invocation_id) lane: u32) { out[lane] = 1; } // here

//= subgroupBarrier
// refused: standard WGSL
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    subgroupBarrier(); // here
}

//= 64-bit integers
// refused: standard WGSL
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    out[id.x] = u32(u64(id.x) << 1); // here
}

//= 64-bit floats
// refused: standard WGSL
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    var wide: f64; // here
}

//= an extension of wgpu
// refused: standard WGSL
enable wgpu_ray_query; // here
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {}

//= immediate data
// refused: standard WGSL
// browser: either
var<immediate> scale: u32; // here
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    out[id.x] = scale;
}

//= half floats inside f32
// out: 15360 1073757184
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let pair = unpack2x16float(pack2x16float(vec2(1.0, f32(id.x % 2) * 2)));
    out[id.x] = pack2x16float(quantizeToF16(pair));
}

//= a texture
// refused: `picture` is a texture
// browser: accepts
@group(0) @binding(1) var picture: texture_2d<u32>; // here
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    out[id.x] = textureLoad(picture, id.xy, 0).x;
}

//= a texture that only another stage uses
// out: 0 1 2
@group(0) @binding(1) var picture: texture_2d<f32>;
@group(0) @binding(2) var smoothly: sampler;
struct Corner { @builtin(position) place: vec4f, @location(0) @interpolate(linear) uv: vec2f }
@vertex fn corner() -> Corner { return Corner(); }
@fragment fn shade(at: Corner) -> @location(0) vec4f { return textureSample(picture, smoothly, at.uv); }
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    out[id.x] = id.x + u32(Corner().uv.x);
}

//= a pointer parameter into storage
// refused: `list` is a pointer parameter into storage memory
// browser: accepts
requires unrestricted_pointer_parameters;
fn put(list: ptr<storage, array<u32>, read_write>, at: u32) { list[at] = 1; } // here
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    put(&out, id.x);
}

//= a pointer parameter into workgroup memory
// refused: `place` is a pointer parameter into workgroup memory
// browser: accepts
var<workgroup> count: u32;
fn put(place: ptr<workgroup, u32>) { *place = 1; } // here
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    put(&count);
}

//= two pointers to one variable
// refused: two ways to one variable
fn add(to: ptr<function, u32>, more: ptr<function, u32>) { *to += *more; }
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    var sum = 1u;
    add(&sum, &sum); // here
}

//= a pointer to a variable that the function also names
// refused: two ways to one variable
var<private> state: u32;
fn read() -> u32 { return state; }
fn step(to: ptr<private, u32>) { *to = read() + 1; }
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    step(&state); // here
}

//= two pointers that only read
// out: 0 2 4
fn sum(a: ptr<function, u32>, b: ptr<function, u32>) -> u32 { return *a + *b; }
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    var value = id.x;
    out[id.x] = sum(&value, &value);
}

//= a function that ends in a loop
// out: 0 8 8
fn round_up(start: u32) -> u32 {
    var value = start;
    loop {
        if value % 8 == 0 { return value; }
        value++;
    }
}
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    out[id.x] = round_up(id.x);
}

//= a function that breaks out of its last switch
// refused: `pick` can reach its end
fn pick(key: u32) -> u32 { // here
    switch key { case 0: { return 1; } default: { break; } }
}
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    out[id.x] = pick(id.x);
}

//= a loop with no way out
// refused: never ends
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    loop { out[id.x]++; } // here
}

//= a continue that skips a declaration
// refused: skips a value
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    loop {
        if id.x == 0 { continue; } // here
        let next = out[id.x] + 1; // because
        continuing { break if next > 0; }
    }
}

//= a division by a constant zero
// refused: division by zero
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    out[id.x] = id.x / 0; // here
}

//= a divisor of zero in a `let`
// out: 0 7 14
const NONE = 0u;
override nothing = 0;
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    const LOCAL = 0u;
    let zero = 0u;
    let again = zero;
    let pair = vec2(2u, 0u);
    let global = NONE;
    let local = LOCAL;
    let overridden = nothing;
    let x = id.x;
    out[x] = x / zero + x % again + (x / pair).y + (vec2(x) / zero).x + (x / vec2(1, zero)).y
        + x / global + x / local + u32(i32(x) / overridden);
}

//= a count and an index in a `let`, both too large
// out: 1 3 5
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    var list = array(1u, 2, 3);
    let count = 33u;
    let past = 3;
    let below: i32 = -1;
    if id.x > 1000 { list[past] = list[below]; }
    out[id.x] = (id.x << count) + list[0];
}

//= a constant zero beside a `let`
// refused: division by zero
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    const NONE = 0u;
    let zero = NONE;
    out[id.x] = id.x / zero;
    out[id.x] = id.x / NONE; // here
}

//= a shift by the whole width
// refused: all the bits of `u32`
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    out[id.x] = id.x << 32; // here
}

//= an index past a fixed end
// refused: index 4 is out of bounds
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    var four: array<u32, 4>;
    out[id.x] = four[4]; // here
}

//= a clamp with its bounds crossed
// browser: refuses
// out: 2 2
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    out[id.x] = 2 + 0 * clamp(id.x, 5u, 1u);
}

//= a smoothstep with no width
// browser: refuses
// out: 1 1
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    _ = smoothstep(1.0, 1.0, f32(id.x));
    out[id.x] = 1;
}

//= operands of two types
// refused: `+` cannot combine `u32` with `f32`
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let sum = id.x + 1f; // here
}

//= a write to a read-only buffer
// refused: `input`
@group(0) @binding(1) var<storage> input: array<u32>;
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    input[id.x] = 1; // here
}

//= atomics in a read-only buffer
// refused: `counts` holds atomics
@group(0) @binding(1) var<storage> counts: array<atomic<u32>>; // here
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    out[id.x] = atomicLoad(&counts[id.x]);
}

//= a dense array in a uniform buffer
// refused: the layout of a uniform buffer
// browser: either
@group(0) @binding(1) var<uniform> weights: array<f32, 4>; // here
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    out[id.x] = u32(weights[0]);
}

//= a missing semicolon
// refused: expected `;`
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    out[id.x] = 1
} // here

//= an unused binding in a far group
// out: 1 1
@group(3) @binding(9) var<storage> unused: array<f32>;
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    out[id.x] = 1;
}

//= two entry points and no choice
// refused: `--entry`: `one`, `two`
// browser: accepts
@compute @workgroup_size(64) fn one(@builtin(global_invocation_id) id: vec3u) { out[id.x] = 1; }
@compute @workgroup_size(64) fn two(@builtin(global_invocation_id) id: vec3u) { out[id.x] = 2; }

//= two entry points and a choice
// entry: two
// out: 2 2
@compute @workgroup_size(64) fn one(@builtin(global_invocation_id) id: vec3u) { out[id.x] = 1; }
@compute @workgroup_size(64) fn two(@builtin(global_invocation_id) id: vec3u) { out[id.x] = 2; }

//= an entry point that is not there
// entry: mian
// refused: no compute entry point `mian`
// browser: accepts
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {}

//= no entry point
// refused: no compute entry point
// browser: accepts
fn main() {}
