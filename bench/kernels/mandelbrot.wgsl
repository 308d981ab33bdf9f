// Escape times: a float loop whose length differs from pixel to pixel.

@group(0) @binding(0) var<uniform> size: u32;
@group(0) @binding(1) var<storage, read_write> counts: array<u32>;

@compute @workgroup_size(8, 8)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= size || id.y >= size {
        return;
    }
    let c = vec2f(id.xy) / f32(size) * 2.6 - vec2f(2.0, 1.3);
    var z = vec2f();
    var count = 0u;
    while count < 500u && dot(z, z) <= 4.0 {
        z = vec2f(z.x * z.x - z.y * z.y, 2.0 * z.x * z.y) + c;
        count++;
    }
    counts[id.y * size + id.x] = count;
}
