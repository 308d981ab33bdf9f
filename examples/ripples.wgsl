// An animation: two sets of ripples that circle each other. Each frame appears as it is finished:
//
//     pitchin run examples/ripples.wgsl --grid 640,360 --set 'film.size=[640,360]' \
//         --set film.frames=120 --each film.frame=0..119 --out 'image=frames/{}.png'

struct Film {
    size: vec2u, // in pixels
    frames: u32, // in one loop
    frame: u32,
}

@group(0) @binding(0) var<uniform> film: Film;
@group(0) @binding(1) var<storage, read_write> image: array<u32>; // packed RGBA, row by row

@compute @workgroup_size(8, 8)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let point = (2.0 * vec2f(id.xy) - vec2f(film.size)) / f32(film.size.y);
    let turn = 6.2831853 * f32(film.frame) / f32(film.frames);
    let source = 0.45 * vec2f(cos(turn), sin(turn));
    let distances = vec2f(distance(point, source), distance(point, -source));
    let waves = cos(28.0 * distances - 6.0 * turn) / (1.0 + distances);
    let height = 0.5 + 0.4 * (waves.x + waves.y);
    let colour = mix(vec3f(0.02, 0.10, 0.28), vec3f(0.75, 0.95, 1.0), height * height);
    image[id.y * film.size.x + id.x] = pack4x8unorm(vec4f(colour, 1.0));
}
