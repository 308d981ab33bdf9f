// A Monte Carlo histogram: how deep light gets into a cloudy slab. One run follows 16,384 packets
// of photons, and the runs for many seeds are summed in 64 bits. Leave it to a pool, and come back:
//
//     pitchin run examples/photons.wgsl --grid 16384 --each seed=1..100000 --reduce absorbed=sum --detach
//     pitchin job wait last
//     pitchin job results last --out absorbed=absorbed.json

const LAYERS = 32;
const PHOTONS = 65536u; // in a packet

@group(0) @binding(0) var<uniform> seed: u32;
@group(0) @binding(1) var<storage, read_write> absorbed: array<atomic<u32>, LAYERS>;

fn scramble(value: u32) -> u32 {
    let mixed = (value ^ (value >> 16)) * 0x45d9f3bu;
    return mixed ^ (mixed >> 15);
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    var random = scramble(scramble(seed) + id.x);
    var photons = PHOTONS;
    var layer = 0;
    // Each layer takes an eighth of the packet, which then goes on down, or sometimes back up.
    while photons >= 8 && layer >= 0 && layer < LAYERS {
        atomicAdd(&absorbed[layer], photons / 8);
        photons -= photons / 8;
        random = scramble(random + 0x9e3779b9u);
        layer += select(1, -1, random >> 30 == 0);
    }
}
