// The Mandelbrot set, one invocation a pixel. This is a kernel for one GPU, with nothing added:
//
//     pitchin run examples/mandelbrot.wgsl --grid 1280,720 --set 'view.size=[1280,720]' \
//         --set 'view.center=[-0.7463,0.1147]' --set view.width=0.006 --out image=mandelbrot.png

struct View {
    size: vec2u,   // of the picture, in pixels
    center: vec2f, // of the picture, in the complex plane
    width: f32,    // of the picture, in the complex plane
}

@group(0) @binding(0) var<uniform> view: View;
@group(0) @binding(1) var<storage, read_write> image: array<u32>; // packed RGBA, row by row

// A point that has not escaped after this many rounds counts as part of the set.
override rounds: u32 = 1000;
// Each pixel is the mean of this many points along each side.
override samples: u32 = 2;

fn palette(phase: f32) -> vec3f {
    let stops = array(
        vec3f(0.01, 0.03, 0.16),
        vec3f(0.05, 0.40, 0.60),
        vec3f(0.93, 0.97, 0.92),
        vec3f(0.97, 0.62, 0.12),
        vec3f(0.32, 0.05, 0.12),
    );
    let place = fract(phase) * 5.0;
    let stop = u32(place);
    return mix(stops[stop % 5], stops[(stop + 1) % 5], smoothstep(0.0, 1.0, fract(place)));
}

fn colour(c: vec2f) -> vec3f {
    var z = c;
    for (var n = 1u; n <= rounds; n++) {
        z = vec2f(z.x * z.x - z.y * z.y, 2.0 * z.x * z.y) + c;
        if dot(z, z) > 65536.0 {
            // How far the point overshot makes the count continuous, so the picture has no bands.
            let escape = f32(n) + 4.0 - log2(log2(dot(z, z)));
            return palette(0.42 * log2(1.0 + max(escape, 0.0)) - 0.2);
        }
    }
    return vec3f(0.0, 0.01, 0.05);
}

@compute @workgroup_size(8, 8)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if any(id.xy >= view.size) {
        return;
    }
    let pixel = vec2f(1.0, -1.0) * view.width / f32(view.size.x);
    let corner = vec2f(id.xy) - vec2f(view.size) / 2.0;
    var sum = vec3f();
    for (var i = 0u; i < samples * samples; i++) {
        let within = (vec2f(vec2u(i % samples, i / samples)) + 0.5) / f32(samples);
        sum += colour(view.center + (corner + within) * pixel);
    }
    image[id.y * view.size.x + id.x] = pack4x8unorm(vec4f(sum / f32(samples * samples), 1.0));
}
