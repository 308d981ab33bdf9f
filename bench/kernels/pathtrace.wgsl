// A small path tracer: spheres, boxes and a floor, with matt, metal, glass and glowing surfaces.
// It is here for its length, its many functions, and rays that go separate ways at once.

const PI = 3.14159265;
const FAR = 1e6;
const NEAR = 1e-3;
const BOUNCES = 6;
const SAMPLES = 4;

const MATT = 0u;
const METAL = 1u;
const GLASS = 2u;
const LAMP = 3u;
const MARBLE = 4u;

struct Ray {
    origin: vec3f,
    direction: vec3f,
}

struct Material {
    kind: u32,
    color: vec3f,
    // The roughness of a metal, or the refractive index of a glass.
    amount: f32,
}

struct Sphere {
    center: vec3f,
    radius: f32,
    material: u32,
}

struct Block {
    low: vec3f,
    high: vec3f,
    material: u32,
}

struct Hit {
    distance: f32,
    normal: vec3f,
    material: u32,
}

struct Bounce {
    ray: Ray,
    tint: vec3f,
    absorbed: bool,
}

@group(0) @binding(0) var<uniform> size: u32;
@group(0) @binding(1) var<storage, read_write> image: array<vec4f>;

const MATERIALS = array(
    Material(MATT, vec3f(0.75, 0.75, 0.75), 0.0),
    Material(MATT, vec3f(0.8, 0.25, 0.2), 0.0),
    Material(METAL, vec3f(0.9, 0.8, 0.5), 0.05),
    Material(METAL, vec3f(0.7, 0.7, 0.8), 0.35),
    Material(GLASS, vec3f(0.98, 1.0, 0.98), 1.5),
    Material(LAMP, vec3f(6.0, 5.0, 4.0), 0.0),
    Material(MARBLE, vec3f(0.3, 0.5, 0.8), 0.0),
);

const SPHERES = array(
    Sphere(vec3f(0.0, 1.0, 0.0), 1.0, 4u),
    Sphere(vec3f(-2.2, 1.0, -0.6), 1.0, 2u),
    Sphere(vec3f(2.2, 1.0, -0.6), 1.0, 6u),
    Sphere(vec3f(1.1, 0.35, 1.6), 0.35, 1u),
    Sphere(vec3f(-1.0, 0.3, 1.8), 0.3, 3u),
    Sphere(vec3f(0.0, 4.5, 1.0), 0.8, 5u),
);

const BLOCKS = array(
    Block(vec3f(-4.5, 0.0, -3.5), vec3f(-3.0, 2.5, -2.0), 1u),
    Block(vec3f(3.0, 0.0, -3.5), vec3f(4.5, 1.5, -2.0), 3u),
);

var<private> seed: u32;

fn scramble(value: u32) -> u32 {
    let state = value * 747796405u + 2891336453u;
    let word = ((state >> ((state >> 28u) + 4u)) ^ state) * 277803737u;
    return (word >> 22u) ^ word;
}

fn random() -> f32 {
    seed = scramble(seed);
    return f32(seed >> 8u) / 16777216.0;
}

fn random_direction() -> vec3f {
    let height = 2.0 * random() - 1.0;
    let angle = 2.0 * PI * random();
    let radius = sqrt(1.0 - height * height);
    return vec3f(radius * cos(angle), height, radius * sin(angle));
}

fn random_in_disc() -> vec2f {
    let angle = 2.0 * PI * random();
    return sqrt(random()) * vec2f(cos(angle), sin(angle));
}

fn lattice(cell: vec3i) -> f32 {
    let bits = vec3u(cell);
    return f32(scramble(bits.x + 57u * bits.y + 113u * bits.z) >> 8u) / 16777216.0;
}

fn noise(point: vec3f) -> f32 {
    let cell = vec3i(floor(point));
    let weight = smoothstep(vec3f(0.0), vec3f(1.0), fract(point));
    var sum = 0.0;
    for (var corner = 0; corner < 8; corner++) {
        let offset = vec3i(corner & 1, (corner >> 1u) & 1, corner >> 2u);
        let share = mix(1.0 - weight, weight, vec3f(offset));
        sum += share.x * share.y * share.z * lattice(cell + offset);
    }
    return sum;
}

fn turbulence(point: vec3f) -> f32 {
    var sum = 0.0;
    var scale = 1.0;
    for (var octave = 0; octave < 3; octave++) {
        sum += noise(point * scale) / scale;
        scale *= 2.0;
    }
    return sum;
}

fn along(ray: Ray, distance: f32) -> vec3f {
    return ray.origin + distance * ray.direction;
}

fn try_sphere(ray: Ray, sphere: Sphere, hit: ptr<function, Hit>) {
    let apart = ray.origin - sphere.center;
    let middle = -dot(apart, ray.direction);
    let square = middle * middle - dot(apart, apart) + sphere.radius * sphere.radius;
    if square < 0.0 {
        return;
    }
    var distance = middle - sqrt(square);
    if distance < NEAR {
        distance = middle + sqrt(square);
    }
    if distance > NEAR && distance < (*hit).distance {
        let normal = (along(ray, distance) - sphere.center) / sphere.radius;
        *hit = Hit(distance, normal, sphere.material);
    }
}

fn try_block(ray: Ray, block: Block, hit: ptr<function, Hit>) {
    let to_low = (block.low - ray.origin) / ray.direction;
    let to_high = (block.high - ray.origin) / ray.direction;
    let entries = min(to_low, to_high);
    let exits = max(to_low, to_high);
    let entry = max(entries.x, max(entries.y, entries.z));
    let exit = min(exits.x, min(exits.y, exits.z));
    if entry < exit && entry > NEAR && entry < (*hit).distance {
        let normal = -sign(ray.direction) * step(vec3f(entry), entries);
        *hit = Hit(entry, normal, block.material);
    }
}

fn try_floor(ray: Ray, hit: ptr<function, Hit>) {
    if ray.direction.y >= 0.0 {
        return;
    }
    let distance = -ray.origin.y / ray.direction.y;
    if distance > NEAR && distance < (*hit).distance {
        *hit = Hit(distance, vec3f(0.0, 1.0, 0.0), 0u);
    }
}

fn nearest(ray: Ray) -> Hit {
    var hit = Hit(FAR, vec3f(), 0u);
    for (var index = 0; index < 6; index++) {
        try_sphere(ray, SPHERES[index], &hit);
    }
    for (var index = 0; index < 2; index++) {
        try_block(ray, BLOCKS[index], &hit);
    }
    try_floor(ray, &hit);
    return hit;
}

fn sky(direction: vec3f) -> vec3f {
    let height = saturate(direction.y);
    let toward_sun = max(dot(direction, normalize(vec3f(0.5, 0.4, -0.8))), 0.0);
    let glow = vec3f(1.0, 0.7, 0.4) * pow(toward_sun, 32.0);
    return mix(vec3f(0.7, 0.75, 0.8), vec3f(0.2, 0.35, 0.7), sqrt(height)) + glow;
}

fn reflectance(cosine: f32, ratio: f32) -> f32 {
    let head_on = (1.0 - ratio) / (1.0 + ratio);
    let slant = 1.0 - cosine;
    return mix(head_on * head_on, 1.0, slant * slant * slant * slant * slant);
}

fn through_glass(direction: vec3f, normal: vec3f, index: f32) -> vec3f {
    let entering = dot(direction, normal) < 0.0;
    let facing = select(-normal, normal, entering);
    let ratio = select(index, 1.0 / index, entering);
    let cosine = min(-dot(direction, facing), 1.0);
    let trapped = ratio * ratio * (1.0 - cosine * cosine) > 1.0;
    if trapped || reflectance(cosine, ratio) > random() {
        return reflect(direction, facing);
    }
    return refract(direction, facing, ratio);
}

fn surface_color(material: Material, point: vec3f) -> vec3f {
    if material.kind == MARBLE {
        let vein = 0.5 + 0.5 * sin(6.0 * point.x + 8.0 * turbulence(2.0 * point));
        return mix(vec3f(0.9), material.color, vein);
    }
    if point.y < NEAR {
        let tile = vec2i(floor(point.xz));
        return material.color * select(1.0, 0.5, ((tile.x + tile.y) & 1) == 0);
    }
    return material.color;
}

fn scatter(ray: Ray, hit: Hit, material: Material) -> Bounce {
    let point = along(ray, hit.distance);
    var bounce = Bounce(Ray(point, vec3f()), surface_color(material, point), false);
    switch material.kind {
        case METAL: {
            let mirrored = reflect(ray.direction, hit.normal);
            bounce.ray.direction = mirrored + material.amount * random_direction();
            bounce.absorbed = dot(bounce.ray.direction, hit.normal) <= 0.0;
        }
        case GLASS: {
            bounce.ray.direction = through_glass(ray.direction, hit.normal, material.amount);
        }
        default: {
            bounce.ray.direction = hit.normal + 0.999 * random_direction();
        }
    }
    bounce.ray.direction = normalize(bounce.ray.direction);
    return bounce;
}

fn trace(first: Ray) -> vec3f {
    var ray = first;
    var tint = vec3f(1.0);
    for (var depth = 0; depth < BOUNCES; depth++) {
        let hit = nearest(ray);
        if hit.distance >= FAR {
            return tint * sky(ray.direction);
        }
        let material = MATERIALS[hit.material];
        if material.kind == LAMP {
            return tint * material.color;
        }
        let bounce = scatter(ray, hit, material);
        if bounce.absorbed {
            break;
        }
        ray = bounce.ray;
        tint *= bounce.tint * exp(-0.004 * hit.distance);

        // A path that carries little light is ended early, and the survivors count for more.
        if depth >= 2 {
            let survival = max(tint.r, max(tint.g, tint.b));
            if random() > survival {
                break;
            }
            tint /= survival;
        }
    }
    return vec3f();
}

fn camera_ray(pixel: vec2f) -> Ray {
    let eye = vec3f(0.0, 2.0, 7.0);
    let forward = normalize(vec3f(0.0, 1.0, 0.0) - eye);
    let right = normalize(cross(forward, vec3f(0.0, 1.0, 0.0)));
    let view = mat3x3f(right, cross(right, forward), forward);
    let spread = tan(radians(25.0));
    let screen = (2.0 * pixel / f32(size) - 1.0) * vec2f(spread, -spread);
    let focus = eye + 7.0 * (view * vec3f(screen, 1.0));
    let lens = eye + view * vec3f(0.04 * random_in_disc(), 0.0);
    return Ray(lens, normalize(focus - lens));
}

fn for_display(light: vec3f) -> vec3f {
    let compressed = light / (1.0 + 0.3 * light);
    return pow(saturate(compressed), vec3f(1.0 / 2.2));
}

@compute @workgroup_size(8, 8)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= size || id.y >= size {
        return;
    }
    seed = scramble(id.y * size + id.x);
    var light = vec3f();
    for (var sample = 0; sample < SAMPLES; sample++) {
        let jitter = vec2f(random(), random());
        light += trace(camera_ray(vec2f(id.xy) + jitter));
    }
    image[id.y * size + id.x] = vec4f(for_display(light / f32(SAMPLES)), 1.0);
}
