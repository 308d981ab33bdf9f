// The pull of every body on every other: a float loop that reads all of one shared buffer.

@group(0) @binding(0) var<storage, read> bodies: array<vec4f>; // position and mass
@group(0) @binding(1) var<storage, read_write> pulls: array<vec4f>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let count = arrayLength(&bodies);
    if id.x >= count {
        return;
    }
    let here = bodies[id.x].xyz;
    var pull = vec3f();
    for (var i = 0u; i < count; i++) {
        let other = bodies[i];
        let apart = other.xyz - here;
        let near = inverseSqrt(dot(apart, apart) + 0.01);
        pull += apart * (other.w * near * near * near);
    }
    pulls[id.x] = vec4f(pull, 0.0);
}
