// The circular functions. Each polynomial is a minimax fit of the relative error on its range.

const PI = 3.141592653589793;
// Pi in pieces of 12 bits, whose products with any other 12 bits are exact.
const PI_HIGH = 3217.0 / 0x1p10;
const PI_MIDDLE = -2391.0 / 0x1p28;

// sin(x), or if `shifted` cos(x). The count of half turns that is taken away has two parts of 12
// bits, so the angle is kept up to 2^25, where neighbouring floats are 4 apart.
fn wave(x: f32, shifted: bool) -> f32 {
    let many = (x * (1.0 / PI) + ROUNDER * 0x1p12) - ROUNDER * 0x1p12;
    let rest = x - many * PI_HIGH;
    let turns = (rest - many * PI_MIDDLE) * (1.0 / PI);
    let rounded = select(turns, turns + 0.5, shifted) + ROUNDER;
    let few = select(rounded - ROUNDER, rounded - ROUNDER - 0.5, shifted);
    let exact = (((rest - few * PI_HIGH) - many * PI_MIDDLE) - few * PI_MIDDLE)
        - (many + few) * (PI - PI_HIGH - PI_MIDDLE);
    // Further out, the result only stays within -1 and 1.
    let r = select(exact, 0.0, abs(exact) > 1.61);
    let r2 = r * r;
    let tail = (-0.16666658 + r2 * 0.008333023) + r2 * r2 * (-0.0001980629 + r2 * 2.598226e-6);
    let sine = r + r * r2 * tail;
    return select(sine, -sine, (bitcast<u32>(rounded) & 1) == 1);
}

fn sine(x: f32) -> f32 { return wave(x, false); }
fn cosine(x: f32) -> f32 { return select(wave(x, true), 1.0, abs(x) < 0x1p-12); }
fn tangent(x: f32) -> f32 { return sin(x) / cos(x); }

// The angle of the point (x, y).
fn angle(y: f32, x: f32) -> f32 {
    let steep = abs(y) > abs(x);
    let rise = select(abs(y), abs(x), steep);
    let run = select(abs(x), abs(y), steep);
    let t = select(rise / run, f32(run != 0.0), rise == run);
    let t2 = t * t;
    let t4 = t2 * t2;
    let far = (-0.075522125 + t2 * 0.043211833) + t4 * (-0.01636791 + t2 * 0.0029206877);
    let tail = (-0.33333153 + t2 * 0.19993773) + t4 * ((-0.14211056 + t2 * 0.10666004) + t4 * far);
    let octant = t + t * t2 * tail;
    let quadrant = select(octant, PI / 2 - octant, steep);
    return with_sign_of(select(quadrant, PI - quadrant, bitcast<i32>(x) < 0), y);
}

fn arctangent(x: f32) -> f32 { return angle(x, 1.0); }
fn arcsine(x: f32) -> f32 { return angle(x, sqrt((1.0 - x) * (1.0 + x))); }
fn arccosine(x: f32) -> f32 { return angle(sqrt((1.0 - x) * (1.0 + x)), x); }
