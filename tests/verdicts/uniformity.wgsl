// Barriers, and the control flow around them.

//= a barrier inside a branch on the id
// refused: all of a workgroup
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < 64 { // because
        workgroupBarrier(); // here
    }
    out[id.x] = 1;
}

//= a barrier after a bounds guard
// refused: all of a workgroup
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= arrayLength(&out) { return; } // because
    storageBarrier(); // here
}

//= a barrier after a branch that has ended
// out: 7 0 7
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x % 2 == 0 { out[id.x] = 7; }
    storageBarrier();
}

//= a barrier that depends on the workgroup and on a length
// out: 3
@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) lane: u32) {
    if group.x * 64 >= arrayLength(&out) { return; }
    workgroupBarrier();
    out[group.x * 64 + lane] = 3;
}

//= a tree reduction
// out: 2016 2016
var<workgroup> sums: array<u32, 64>;
@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) lane: u32) {
    sums[lane] = group.x * 64 + lane;
    for (var stride = 32u; stride > 0; stride >>= 1) {
        workgroupBarrier();
        if lane < stride { sums[lane] += sums[lane + stride]; }
    }
    workgroupBarrier();
    out[group.x * 64 + lane] = sums[0];
}

//= a scan in a function
// out: 0 1 3 6 10
var<workgroup> sums: array<u32, 64>;
fn scan(lane: u32, value: u32, width: u32) -> u32 {
    var sum = value;
    var reach = 1u;
    while reach < width {
        sums[lane] = sum;
        workgroupBarrier();
        if lane >= reach && reach > 0 { sum += sums[lane - reach]; }
        workgroupBarrier();
        reach *= 2;
    }
    return sum;
}
@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) lane: u32) {
    out[group.x * 64 + lane] = scan(lane, lane, 64);
}

//= a tiled matrix product
// out: 1240 1360
var<workgroup> left: array<array<u32, 8>, 8>;
var<workgroup> right: array<array<u32, 8>, 8>;
@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) lane: u32) {
    let at = vec2(lane % 8, lane / 8);
    let cell = vec2(group.x % 2, group.x / 2) * 8 + at;
    var sum = 0u;
    for (var tile = 0u; tile < 2; tile++) {
        left[at.y][at.x] = cell.y + tile * 8 + at.x;
        right[at.y][at.x] = cell.x + tile * 8 + at.y;
        workgroupBarrier();
        for (var k = 0; k < 8; k++) { sum += left[at.y][k] * right[k][at.x]; }
        workgroupBarrier();
    }
    out[group.x * 64 + lane] = sum;
}

//= a fuel counter in private memory
// refused: all of a workgroup
var<private> fuel = 10;
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    loop {
        workgroupBarrier(); // here
        fuel--;
        if fuel == 0 { break; } // because
    }
}

//= a condition read from workgroup memory
// refused: all of a workgroup
var<workgroup> count: u32;
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if count > 0 { // because
        workgroupBarrier(); // here
    }
}

//= a condition read with workgroupUniformLoad
// out: 5 5
var<workgroup> count: u32;
@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) lane: u32) {
    if lane == 0 { count = 5; }
    for (var left = workgroupUniformLoad(&count); left > 0; left--) {
        workgroupBarrier();
        out[group.x * 64 + lane]++;
    }
}

//= workgroupUniformLoad through a pointer that differs
// refused: the same pointer
var<workgroup> counts: array<u32, 64>;
@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) lane: u32) {
    out[lane] = workgroupUniformLoad(&counts[lane]); // here
}

//= a condition read from a written buffer
// refused: all of a workgroup
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    while out[0] > 0 { // because
        storageBarrier(); // here
    }
}

//= a condition from an atomic
// refused: all of a workgroup
var<workgroup> next: atomic<u32>;
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    switch atomicAdd(&next, 1) { // because
        case 0: { workgroupBarrier(); } // here
        default: {}
    }
}

//= a variable that is set under a condition that differs
// refused: all of a workgroup
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    var wait = false;
    if id.x == 0 { wait = true; } // because
    if wait { workgroupBarrier(); } // here
}

//= a variable that is overwritten with a uniform value
// out: 0 1 2
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    var value = id.x;
    out[id.x] = value;
    value = 3;
    if value > 1 { workgroupBarrier(); }
}

//= a variable that is overwritten only in part
// refused: all of a workgroup
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    var pair = id.xy;
    pair.x = 3;
    if pair.x > 1 { workgroupBarrier(); } // here
}

//= a value that differs only from the second round on
// refused: all of a workgroup
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    var value = 0u;
    for (var round = 0; round < 2; round++) {
        if value == 0 { workgroupBarrier(); } // here
        value = id.x;
    }
}

//= a barrier after a loop that invocations leave at different times
// out: 0 1 2
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    for (var round = 0u; round < id.x; round++) { out[id.x]++; }
    workgroupBarrier();
}

//= a barrier after a loop that some invocations return from
// refused: all of a workgroup
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    for (var round = 0u; round < 4; round++) {
        if round == id.x { return; } // because
    }
    workgroupBarrier(); // here
}

//= a barrier before a continue that differs
// refused: all of a workgroup
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    for (var round = 0u; round < 4; round++) {
        workgroupBarrier(); // here
        if round == id.x { continue; } // because
        out[id.x]++;
    }
}

//= a barrier in a function that is called in a branch
// refused: all of a workgroup
fn wait() { workgroupBarrier(); } // here
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x == 0 { wait(); } // because
}

//= a barrier that depends on a parameter
// refused: all of a workgroup
fn wait(now: bool) {
    if now { // because
        workgroupBarrier(); // here
    }
}
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    wait(true);
    wait(id.x == 0);
}

//= a barrier after a function that returns early
// out: 1 0 0
fn mark(at: u32) {
    if at > 0 { return; }
    out[at] = 1;
}
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    mark(id.x);
    workgroupBarrier();
}

//= a value that comes to differ through a pointer
// refused: all of a workgroup
fn put(place: ptr<function, u32>, value: u32) { *place = value; }
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    var value = 0u;
    put(&value, id.x);
    if value == 0 { workgroupBarrier(); } // here
}

//= a value that becomes uniform through a pointer
// out: 4 4
fn put(place: ptr<function, u32>, value: u32) { *place = value; }
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    var value = id.x;
    put(&value, 4);
    if value == 4 { workgroupBarrier(); }
    out[id.x] = value;
}

//= a barrier to the right of a short circuit
// refused: all of a workgroup
fn wait() -> bool { workgroupBarrier(); return true; } // here
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    out[id.x] = u32(id.x > 3 && wait()); // because
}

//= a uniform member of a struct of built-ins
// refused: all of a workgroup
struct Ids { @builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) lane: u32 }
@compute @workgroup_size(64)
fn main(ids: Ids) {
    if ids.group.x == 0 { workgroupBarrier(); } // here
}

//= a subgroup operation in a branch that differs
// browser: refuses
// out: 9 0 9
enable subgroups;
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x % 2 == 0 { out[id.x] = subgroupMax(9u); }
}
