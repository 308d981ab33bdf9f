// Overrides, layouts, and the bounds on memory.

//= a workgroup array sized by an override expression
// set: half=32
// out: 63 62
@id(7) override half: u32;
override width = half * 2;
var<workgroup> mirror: array<u32, half * 2>;
var<workgroup> spare: array<u32, width>;
var<workgroup> fixed: array<u32, 64>;
@compute @workgroup_size(width)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    mirror[lane] = lane + spare[lane] + fixed[lane];
    workgroupBarrier();
    out[id.x] = mirror[width - 1 - lane];
}

//= overrides in initialisers, beside a constant that must stay a let
// set: on=1
// set: scale=2.5
// set: shift=-3
// out: 15 15
override on = false;
override scale: f32;
override shift: i32;
override unused: u32;
var<private> start = vec2(scale * 2, 1);
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    var sum = vec2(shift * -3, 0);
    let infinite = 0x7f800000u;
    out[id.x] = u32(start.x) + u32(sum.x) + u32(on && bitcast<f32>(infinite) > scale);
}

//= an override with no value
// refused: `--set count=...`
// browser: accepts
override count: u32; // here
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    out[id.x] = count;
}

//= a fraction for a whole override
// set: count=1.5
// refused: 1.5 does not fit the override `count`
// browser: accepts
override count = 1u; // here
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {}

//= a negative value for an unsigned override
// set: count=-1
// refused: -1 does not fit the override `count`
// browser: accepts
override count = 1u; // here
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {}

//= a value for nothing
// set: cuont=1
// refused: its overrides: `count`
// browser: accepts
override count = 1u;
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {}

//= an override that empties an array
// set: count=1
// refused: an array's size is 0
// browser: accepts
override count = 2;
var<workgroup> list: array<u32, count - 1>; // here
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    out[id.x] = list[id.x];
}

//= an override that divides by zero
// set: parts=0
// refused: division by zero
// browser: accepts
override parts = 2;
@compute @workgroup_size(64 / parts) fn main() {} // here

//= a huge workgroup array
// refused: 234.4 KiB of workgroup memory; the limit is 64 KiB
// browser: accepts
var<workgroup> flags: array<bool, 60000>; // here
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    out[id.x] = u32(flags[id.x]);
}

//= a workgroup array that an override makes too large for any type
// set: count=4000000000
// refused: more than 2 GiB
// browser: accepts
override count = 1u;
var<workgroup> list: array<vec4u, count>; // here
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    out[id.x] = list[id.x].x;
}

//= a huge workgroup
// refused: 2048 invocations; the limit is 1024
// browser: accepts
@compute @workgroup_size(64, 32) fn main() {} // here

//= huge variables along a chain of calls
// refused: in one invocation
// browser: accepts
fn inner() -> u32 { var list: array<u32, 10000>; return list[1]; } // here
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    var list: array<u32, 9000>;
    out[id.x] = list[id.x] + inner();
}

//= a copy of a huge array
// refused: a value takes
@group(0) @binding(1) var<storage> input: array<u32, 100000>;
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let copy = input; // here
    out[id.x] = copy[id.x];
}

//= an alignment below that of the member's struct
// refused: `@align` must be at least 16
struct Inner { @align(16) value: u32 }
struct Outer { first: u32, @align(4) inner: Inner } // here
@group(0) @binding(1) var<storage> input: Outer;
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    out[id.x] = input.inner.value;
}

//= structs with stated sizes, and one with a bool
// out: 3 4 5
struct Inner { @align(16) value: u32, @size(20) more: u32 }
struct Flagged { on: bool, @align(2 * 4) count: u32, inner: Inner, off: vec3<bool> }
var<workgroup> all: array<Flagged, 64>;
@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) lane: u32) {
    all[lane] = Flagged(true, lane, Inner(1, 2), vec3(false));
    let own = all[lane];
    out[group.x * 64 + lane] = own.count + own.inner.value + own.inner.more;
}
