//! What mixes the components of vectors and matrices.

use super::{
    Executor,
    interval::{Format, Interval},
    sheet::{Domain, Sheet},
};

const MODEST: Domain = Domain { edges: &[0., 1., -1.], draw: |rng| 8.0 * rng.f64() - 4.0 };
const FRACTIONS: Domain = Domain { edges: &[], draw: |rng| 1.4 * rng.f64() - 0.7 };
/// So small that every determinant is exact.
const WHOLE: Domain = Domain { edges: &[], draw: |rng| rng.i32(-3..=3).into() };

fn dot(a: &[Interval], b: &[Interval]) -> Interval {
    Interval::sum(a.iter().zip(b).map(|(&a, &b)| a * b))
}

fn length(a: &[Interval]) -> Interval {
    dot(a, a).sqrt()
}

fn zip(
    a: &[Interval],
    b: &[Interval],
    f: impl Fn(Interval, Interval) -> Interval,
) -> Vec<Interval> {
    a.iter().zip(b.iter().cycle()).map(|(&a, &b)| f(a, b)).collect()
}

/// The product of two matrices by columns, of which the first has `rows`.
fn product(a: &[Interval], rows: usize, b: &[Interval]) -> Vec<Interval> {
    let row = |at: usize| Vec::from_iter(a[at..].iter().step_by(rows).copied());
    b.chunks(a.len() / rows).flat_map(|column| (0..rows).map(|at| dot(&row(at), column))).collect()
}

/// Sums over every way to take one entry from each column.
fn determinant(entries: &[f64], size: usize, taken: &[usize]) -> f64 {
    let term = |row: usize| {
        let swaps = taken.iter().filter(|&&earlier| earlier > row).count();
        let rest = determinant(entries, size, &[taken, &[row]].concat());
        entries[taken.len() * size + row] * rest * if swaps % 2 == 0 { 1.0 } else { -1.0 }
    };
    let free = (0..size).filter(|row| !taken.contains(row));
    if taken.len() == size { 1.0 } else { free.map(term).sum() }
}

pub(super) fn vectors_and_matrices(executor: &Executor) {
    let mut sheet = Sheet::new(executor, 128);
    for format in [Format::F32, Format::F16] {
        // In `types`, `T` is the scalar and `V` a vector of `n`.
        let mut check = |n: usize, types: &str, expression, domain, f: &dyn Fn(&[_]) -> Vec<_>| {
            let types = types.replace('V', &format!("Tx{n}")).replace('T', format.name());
            sheet.check(&types, expression, &[domain], |x| {
                f(&Vec::from_iter(x.iter().map(|&x| format.rounded(x))))
            });
        };
        check(1, "T T", "length(a)", MODEST, &|x| vec![length(x)]);
        check(1, "T T T", "distance(a, b)", MODEST, &|x| vec![length(&[x[0] - x[1]])]);
        check(3, "V V V", "cross(a, b)", MODEST, &|x| {
            [(1, 2), (2, 0), (0, 1)].map(|(j, k)| x[j] * x[3 + k] - x[k] * x[3 + j]).into()
        });
        check(4, "Tx2 T V", "vec4(a.y, vec2(b), a.x).wzxy.yxwz", MODEST, &|x| {
            vec![x[2], x[0], x[2], x[1]]
        });
        check(2, "V T Tx4", "vec4(b - a, a / b)", MODEST, &|x| {
            vec![x[2] - x[0], x[2] - x[1], x[0] / x[2], x[1] / x[2]]
        });
        check(2, "V V T V", "mix(a, b, c)", FRACTIONS, &|x| {
            let t = x[4];
            zip(&x[..2], &x[2..4], |a, b| (a * (-t + 1.0) + b * t).or(a + (b - a) * t))
        });
        for n in 2..=4 {
            let (a, b, c) = (0..n, n..2 * n, 2 * n..);
            let parts = |x: &[Interval]| (x[a.clone()].to_vec(), x[b.clone()].to_vec());
            check(n, "V V T", "dot(a, b)", MODEST, &|x| vec![dot(&x[..n], &x[n..])]);
            check(n, "V T", "length(a)", MODEST, &|x| vec![length(x)]);
            check(n, "V V T", "distance(a, b)", MODEST, &|x| {
                vec![length(&zip(&x[..n], &x[n..], |a, b| a - b))]
            });
            check(n, "V V", "normalize(a)", MODEST, &|x| zip(x, &[length(x)], |a, b| a / b));
            check(n, "V V V V", "faceForward(a, b, c)", MODEST, &|x| {
                zip(&x[..n], &[dot(&x[b.clone()], &x[c.clone()])], |a, along| match along {
                    _ if along.admits(0.0) => a.or(-a),
                    _ if along.low < 0.0 => a,
                    _ => -a,
                })
            });
            check(n, "V V V", "reflect(a, b)", MODEST, &|x| {
                let (a, b) = parts(x);
                zip(&a, &b, |incident, normal| incident - dot(&a, &b) * 2.0 * normal)
            });
            check(n, "V V T V", "refract(a, b, 2 * c)", FRACTIONS, &|x| {
                let ((a, b), ratio) = (parts(x), x[2 * n] * 2.0);
                let along = dot(&a, &b);
                let k = -(ratio * ratio * (-(along * along) + 1.0)) + 1.0;
                zip(&a, &b, |incident, normal| match k.high < 0.0 {
                    true => format.rounded(0.0),
                    false => ratio * incident - (ratio * along + k.sqrt()) * normal,
                })
            });
            check(n, &format!("Vx{n} T"), "determinant(a)", WHOLE, &|x| {
                let entries: Vec<_> = x.iter().map(|x| x.low).collect();
                vec![format.rounded(determinant(&entries, n, &[]))]
            });

            for rows in 2..=4 {
                let (matrix, len, other) = (format!("Vx{rows}"), n * rows, 2 + (n + rows) % 3);
                let mut check = |types: &str, expression, f: &dyn Fn(&[_], &[_]) -> Vec<_>| {
                    let types = types.replace('M', &matrix);
                    check(n, &types, expression, MODEST, &|x| f(&x[..len], &x[len..]));
                };
                check(&format!("M V Tx{rows}"), "a * b", &|a, b| product(a, rows, b));
                check(&format!("M Tx{rows} V"), "b * a", &|a, b| product(b, 1, a));
                let types = format!("M Tx{other}x{n} Tx{other}x{rows}");
                check(&types, "a * b", &|a, b| product(a, rows, b));
                check(&format!("M Tx{rows}x{n}"), "transpose(a)", &|a, _| {
                    (0..len).map(|at| a[at % n * rows + at / n]).collect()
                });
                match (n + 2 * rows) % 4 {
                    0 => check("M M M", "a + b", &|a, b| zip(a, b, |a, b| a + b)),
                    1 => check("M M M", "a - b", &|a, b| zip(a, b, |a, b| a - b)),
                    2 => check("M T M", "a * b", &|a, b| zip(a, b, |a, b| a * b)),
                    _ => check("M T M", "b * a", &|a, b| zip(a, b, |a, b| a * b)),
                }
            }
        }
    }
    sheet.run();
}
