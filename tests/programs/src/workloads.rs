//! Work that only computes, to measure speed with. Each takes a size, and returns a checksum that
//! is the same natively.

use std::hint::black_box;

pub(crate) fn run(name: &str, size: u64) -> u64 {
    match name {
        "collatz" => (1..=size).map(collatz).sum(),
        "sieve" => (0..size).map(|_| sieve(black_box(1 << 20))).sum(),
        "sort" => sort(size),
        "fibonacci" => fibonacci(size as u32),
        "mandelbrot" => mandelbrot(size),
        "bodies" => bodies(size),
        "matmul" => matmul(size as usize),
        _ => panic!("there is no workload `{name}`"),
    }
}

fn collatz(mut n: u64) -> u64 {
    let mut steps = 0;
    while n != 1 {
        n = if n.is_multiple_of(2) { n / 2 } else { 3 * n + 1 };
        steps += 1;
    }
    steps
}

/// The shortest loops there are.
fn sieve(limit: usize) -> u64 {
    let mut composite = vec![false; limit];
    for n in 2..=limit.isqrt() {
        if !composite[n] {
            let mut multiple = n * n;
            while multiple < limit {
                composite[multiple] = true;
                multiple += n;
            }
        }
    }
    composite[2..].iter().filter(|&&composite| !composite).count() as u64
}

fn sort(count: u64) -> u64 {
    let scramble = |n: u64| n.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(23).wrapping_mul(n);
    let mut words: Vec<_> = (0..count).map(|n| (scramble(n) >> 24).to_string()).collect();
    words.sort();
    words.iter().fold(0, |sum: u64, word| sum.wrapping_mul(31).wrapping_add(word.len() as u64))
}

/// Hardly anything but calls.
fn fibonacci(n: u32) -> u64 {
    if n < 2 { n.into() } else { fibonacci(n - 1) + fibonacci(n - 2) }
}

fn mandelbrot(side: u64) -> u64 {
    let escape = |pixel: u64| {
        let scale = |at: u64| at as f64 * 3.0 / side as f64;
        let (cx, cy) = (scale(pixel % side) - 2.0, scale(pixel / side) - 1.5);
        let (mut x, mut y, mut rounds) = (0.0, 0.0, 0);
        while rounds < 500 && x * x + y * y < 4.0 {
            (x, y, rounds) = (x * x - y * y + cx, 2.0 * x * y + cy, rounds + 1);
        }
        rounds
    };
    (0..side * side).map(escape).sum()
}

/// Floats that are stored as soon as they are computed.
fn bodies(steps: u64) -> u64 {
    let place = |n: u32| [n, n * n % 7, n * n * n % 11].map(f64::from);
    let mut places: Vec<_> = (0..black_box(16)).map(place).collect();
    let mut speeds = vec![[0.0; 3]; places.len()];
    for _ in 0..steps {
        for i in 0..places.len() {
            for j in 0..i {
                let gap = [0, 1, 2].map(|axis| places[i][axis] - places[j][axis]);
                let square = gap.iter().map(|gap| gap * gap).sum::<f64>() + 0.01;
                let pull = 0.001 / (square * square.sqrt());
                for axis in 0..3 {
                    speeds[i][axis] -= gap[axis] * pull;
                    speeds[j][axis] += gap[axis] * pull;
                }
            }
        }
        for (place, speed) in places.as_flattened_mut().iter_mut().zip(speeds.as_flattened()) {
            *place += speed * 0.001;
        }
    }
    places[0][0].to_bits()
}

fn matmul(side: usize) -> u64 {
    let a: Vec<_> = (0..side * side).map(|n| (n % 13) as f32 / 8.0).collect();
    let mut product = vec![0.0; side * side];
    for (sums, row) in product.chunks_mut(side).zip(a.chunks(side)) {
        for (factor, other) in row.iter().zip(a.chunks(side)) {
            sums.iter_mut().zip(other).for_each(|(sum, other)| *sum += factor * other);
        }
    }
    product.iter().map(|sum| u64::from(sum.to_bits())).sum()
}
