// The circular functions, as Taylor series on a reduced argument.

const PI = 3.141592653589793;
// Pi in pieces so short that their products with a count of up to 2^14 half turns are exact.
const PI_HIGH = 201.0 / 64;
const PI_MIDDLE = 507.0 / 524288;

// sin(x - turns * pi), negated if the integer in `rounded` is odd.
fn reduced_sine(x: f32, turns: f32, rounded: f32) -> f32 {
    let exact = ((x - turns * PI_HIGH) - turns * PI_MIDDLE) - turns * (PI - PI_HIGH - PI_MIDDLE);
    // Far out, where nothing of the angle is left, the result still stays within -1 and 1.
    let r = select(exact, 0.0, abs(exact) > 1.65);
    let r2 = r * r;
    let r4 = r2 * r2;
    let tail = (-1.0 / 6 + r2 * (1.0 / 120))
        + r4 * ((-1.0 / 5040 + r2 * (1.0 / 362880)) + r4 * (-1.0 / 39916800));
    let sine = r + r * r2 * tail;
    return select(sine, -sine, (bitcast<u32>(rounded) & 1) == 1);
}

fn sine(x: f32) -> f32 {
    let rounded = x * (1.0 / PI) + ROUNDER;
    return reduced_sine(x, rounded - ROUNDER, rounded);
}

fn cosine(x: f32) -> f32 {
    let rounded = (x * (1.0 / PI) + 0.5) + ROUNDER;
    return select(reduced_sine(x, (rounded - ROUNDER) - 0.5, rounded), 1.0, abs(x) < 0x1p-12);
}

fn tangent(x: f32) -> f32 { return sin(x) / cos(x); }

// The angle of the point (x, y).
fn angle(y: f32, x: f32) -> f32 {
    let steep = abs(y) > abs(x);
    let rise = select(abs(y), abs(x), steep);
    let run = select(abs(x), abs(y), steep);
    let slope = select(rise / run, f32(run != 0.0), rise == run);
    // Past an eighth of a half turn, the angle is measured from the diagonal instead.
    let wide = slope > 0.41421356;
    let t = select(slope, (slope - 1.0) / (slope + 1.0), wide);
    let t2 = t * t;
    let t4 = t2 * t2;
    let tail = (-1.0 / 3 + t2 * (1.0 / 5))
        + t4 * ((-1.0 / 7 + t2 * (1.0 / 9)) + t4 * ((-1.0 / 11 + t2 * (1.0 / 13)) - t4 * (1.0 / 15)));
    let octant = select(0.0, PI / 4, wide) + (t + t * t2 * tail);
    let quadrant = select(octant, PI / 2 - octant, steep);
    return with_sign_of(select(quadrant, PI - quadrant, x < 0.0), y);
}

fn arctangent(x: f32) -> f32 { return angle(x, 1.0); }
fn arcsine(x: f32) -> f32 { return angle(x, sqrt((1.0 - x) * (1.0 + x))); }
fn arccosine(x: f32) -> f32 { return angle(sqrt((1.0 - x) * (1.0 + x)), x); }
