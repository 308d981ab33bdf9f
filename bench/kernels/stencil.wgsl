// A 5 x 5 blur with clamped edges: many reads near each pixel.

@group(0) @binding(0) var<uniform> size: u32;
@group(0) @binding(1) var<storage, read> image: array<f32>;
@group(0) @binding(2) var<storage, read_write> blurred: array<f32>;

@compute @workgroup_size(16, 16)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= size || id.y >= size {
        return;
    }
    let last = i32(size) - 1;
    var sum = 0.0;
    for (var dy = -2; dy <= 2; dy++) {
        for (var dx = -2; dx <= 2; dx++) {
            let at = clamp(vec2i(id.xy) + vec2i(dx, dy), vec2i(0), vec2i(last));
            sum += image[u32(at.y) * size + u32(at.x)] * f32((3 - abs(dx)) * (3 - abs(dy)));
        }
    }
    blurred[id.y * size + id.x] = sum / 81.0;
}
