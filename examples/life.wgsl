// Conway's Game of Life on a torus. Each round reads `cells` and writes `next`, and the two trade
// names between rounds. Here `start.npy` is 256 x 256 zeroes and ones:
//
//     pitchin run examples/life.wgsl --grid 256,256 --set 'size=[256,256]' --in cells=start.npy \
//         --repeat 1000 --swap cells=next --out next=end.npy

@group(0) @binding(0) var<uniform> size: vec2u;
@group(0) @binding(1) var<storage, read> cells: array<u32>;
@group(0) @binding(2) var<storage, read_write> next: array<u32>;

@compute @workgroup_size(8, 8)
fn main(@builtin(global_invocation_id) id: vec3u) {
    var alive = 0u; // in the square of nine
    for (var i = 0u; i < 9; i++) {
        let cell = (id.xy + size + vec2u(i % 3, i / 3) - 1) % size;
        alive += cells[cell.y * size.x + cell.x];
    }
    let here = id.y * size.x + id.x;
    next[here] = u32(alive == 3 || (alive == 4 && cells[here] == 1));
}
