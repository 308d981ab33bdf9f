// Kernels that are easy to admit and hard to write out again.

//= result structs in variables
// out: 12 12
var<workgroup> cells: array<atomic<u32>, 64>;
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    var parts = modf(2.5 + f32(id.y));
    var scaled = frexp(vec2(8f, f32(id.y + 1)));
    var swap = atomicCompareExchangeWeak(&cells[id.x % 64], 1, 2);
    if id.x > 1000 { swap = atomicCompareExchangeWeak(&cells[0], 0, 0); }
    var both = array(parts, parts);
    out[id.x] = u32(both[id.x % 2].whole + parts.fract * 12) + u32(scaled.exp.x) + swap.old_value;
}

//= lets whose values would be errors as constants
// out: 7 7
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let infinite = 0x7f800000u;
    let most = 3e38f;
    let one = 1i;
    let low = 5u;
    let wrapped = (one << 31) - one;
    _ = most * most;
    out[id.x] = u32(bitcast<f32>(infinite) > most) + u32(wrapped > 0) + min(clamp(id.x, low, 9), 5);
}

//= the extremes of each type
// out: 2139095039 4286578687 8388608 2147483648 4294967295 1036831949
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let floats = array(0x1.fffffep127f, -0x1.fffffep127f, 0x1p-126f);
    let bits = array(0, 0, 0, bitcast<u32>(i32(-2147483648)), 4294967295, bitcast<u32>(0.1f));
    _ = 0x1p-149f * f32(id.x);
    out[id.x] = select(bits[id.x % 6], bitcast<u32>(floats[id.x % 3]), id.x % 6 < 3);
}

//= names that are built-ins elsewhere
// out: 4 5
struct vec2u { min: u32, é: u32 }
const select = 1u;
var<private> f32 = 1u;
fn max(e1: u32, _e2: u32) -> u32 { return e1 + _e2; }
fn pitchin_task(local0_: vec2u) -> u32 { return local0_.min + local0_.é; }
@compute @workgroup_size(64)
fn min(@builtin(global_invocation_id) all: vec3u) {
    let clamp = max(select, f32);
    out[all.x] = clamp + pitchin_task(vec2u(2, all.x));
}

//= every form of switch and loop
// out: 115 135 125 135
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    var sum = 0u;
    switch i32(id.x) {
        case -2147483648, 0 { sum = 10; }
        case 2: { sum = 20; break; }
        case 1, default, 7 { sum = 30; }
    }
    for (var round = 0; ; round++) {
        var fresh: u32;
        fresh++;
        switch round { case 1 { continue; } default {} }
        if round == 3 { break; } else if round > 9 { return; }
        sum += fresh;
    }
    loop {
        let step = 1 + id.y;
        continuing { sum += step; break if sum % 5 == 0; }
    }
    while sum < 100 { { sum += 100; } }
    out[id.x] = sum;
    return;
    out[id.x] = 0;
}

//= constant tables, matrices and pointers
// out: 10 23 10 23
const TABLE = array(array(1, 2), array(3, 4));
const TURN = mat2x2f(0, 1, -1, 0);
struct Pair { left: vec2i, right: array<u32, 2> }
const PAIR = Pair(vec2(-5), array(6, 7));
fn bump(pair: ptr<function, Pair>, at: u32) { pair.right[at] += 1; (*pair).left[at] *= -1; }
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    const local = array(vec2u(0, 1), vec2u(10, 11));
    let at = id.x % 2;
    var pair = PAIR;
    let right = &pair.right;
    bump(&pair, at);
    var turned = TURN * -1;
    turned[1][0] += determinant(transpose(turned));
    let parts = vec3(right[at], vec2(u32(TABLE[at][0]), local[at].x)).zyx;
    out[id.x] = parts.x + parts.y + parts.z + u32(turned[1].x) + 0 * u32(pair.left.y + 5);
}

//= a local constant as an operand and then in a table
// out: 2 5
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    const pair = vec2u(1, 2);
    let sum = id.xy + pair;
    const table = array(pair, pair * 3);
    out[id.x] = sum.x + table[id.x % 2].x;
}

//= a struct of built-ins
// out: 0 2 4
struct Ids { @builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) lane: u32 }
fn sum(ids: Ids) -> u32 { return ids.id.x + ids.lane; }
@compute @workgroup_size(64)
fn main(ids: Ids) { out[ids.id.x] = sum(ids); }
