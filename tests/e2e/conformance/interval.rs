//! The results that WGSL allows, as intervals. An accuracy that is "inherited from" an expression
//! is that expression, evaluated on these.

use std::ops::{Add, Div, Mul, Neg, Sub};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    F32,
    F16,
}

impl Format {
    pub(super) fn name(self) -> &'static str {
        self.pick("f32", "f16")
    }

    pub(super) fn pick<T>(self, single: T, half: T) -> T {
        if self == Self::F32 { single } else { half }
    }

    pub(super) fn least_normal(self) -> f64 {
        2f64.powi(self.pick(-126, -14))
    }

    pub(super) fn largest(self) -> f64 {
        self.pick(f32::MAX.into(), 65504.0)
    }

    pub(super) fn ulp(self, x: f64) -> f64 {
        let magnitude = x.abs().max(self.least_normal()).min(self.largest());
        f64::from_bits(magnitude.to_bits() & (0x7ff << 52)) / self.pick(8_388_608.0, 1024.0)
    }

    /// IEEE 754's default rounding.
    pub(super) fn nearest(self, x: f64) -> f64 {
        let rounded = (x / self.ulp(x)).round_ties_even() * self.ulp(x);
        if rounded.abs() > self.largest() { rounded * f64::INFINITY } else { rounded }
    }

    /// WGSL's "correctly rounded": up or down, or to zero from a subnormal. Any value may stand for
    /// one that is not finite.
    pub(super) fn rounded(self, x: f64) -> Interval {
        self.hull(&[x])
    }

    pub(super) fn within(self, x: f64, error: f64) -> Interval {
        self.hull(&[x - error, x + error])
    }

    pub(super) fn ulps(self, x: f64, count: f64) -> Interval {
        self.within(x, count * self.ulp(x))
    }

    pub(super) fn any(self) -> Interval {
        Interval { low: f64::NEG_INFINITY, high: f64::INFINITY, format: self }
    }

    fn hull(self, points: &[f64]) -> Interval {
        if !points.iter().all(|x| x.abs() <= self.largest()) {
            return self.any();
        }
        let flushed = points.iter().any(|x| x.abs() < self.least_normal()).then_some(&0.0);
        let all = || points.iter().chain(flushed).copied();
        let (low, high) = (all().fold(f64::MAX, f64::min), all().fold(f64::MIN, f64::max));
        let (below, above) = (self.ulp(low), self.ulp(high));
        let (low, high) = ((low / below).floor() * below, (high / above).ceil() * above);
        Interval { low, high, format: self }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Interval {
    pub(super) low: f64,
    pub(super) high: f64,
    pub(super) format: Format,
}

impl Interval {
    /// This number alone. A NaN stands for every NaN.
    pub(super) fn exactly(x: impl Into<f64>) -> Self {
        let x = x.into();
        Self { low: x, high: x, format: Format::F32 }
    }

    pub(super) fn is_any(self) -> bool {
        self.low == f64::NEG_INFINITY && self.high == f64::INFINITY
    }

    pub(super) fn admits(self, x: f64) -> bool {
        self.is_any() || (self.low..=self.high).contains(&x) || (x.is_nan() && self.low.is_nan())
    }

    pub(super) fn or(self, other: Self) -> Self {
        self.format.hull(&[self.low, self.high, other.low, other.high])
    }

    /// Applies a function that only rises or only falls.
    pub(super) fn through(self, function: impl Fn(Format, f64) -> Self) -> Self {
        let [low, high] = [self.low, self.high].map(|end| function(self.format, end));
        if self.is_any() { self } else { low.or(high) }
    }

    /// Adds in any order, which shows when terms cancel.
    pub(super) fn sum(terms: impl IntoIterator<Item = Self>) -> Self {
        let terms: Vec<_> = terms.into_iter().collect();
        let total = |part: fn(&Self) -> f64| terms.iter().map(part).sum::<f64>();
        let (format, most) = (terms[0].format, total(|term| term.high.max(-term.low)));
        let error = (terms.len() - 1) as f64 * format.ulp(most);
        let bounds =
            format.hull(&[total(|term| term.low) - error, total(|term| term.high) + error]);
        if most > format.largest() { format.any() } else { bounds }
    }

    pub(super) fn inverse_sqrt(self) -> Self {
        self.through(|format, x| format.ulps(1.0 / x.sqrt(), 2.0))
    }

    pub(super) fn sqrt(self) -> Self {
        self.format.rounded(1.0) / self.inverse_sqrt()
    }

    fn corners(self, other: Self, op: fn(f64, f64) -> f64) -> Self {
        let row = |x| [op(x, other.low), op(x, other.high)];
        self.format.hull([self.low, self.high].map(row).as_flattened())
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $body:expr;)+) => {$(
        impl $name for Interval {
            type Output = Self;
            fn $method(self, other: Self) -> Self {
                let body: fn(Self, Self) -> Self = $body;
                body(self, other)
            }
        }

        impl $name<f64> for Interval {
            type Output = Self;
            fn $method(self, other: f64) -> Self {
                self.$method(self.format.rounded(other))
            }
        }
    )+};
}

operators! {
    Add add |x, y| x.corners(y, f64::add);
    Sub sub |x, y| x.corners(y, f64::sub);
    Mul mul |x, y| x.corners(y, f64::mul);
    Div div |x, y| {
        let (least, magnitudes) = (x.format.least_normal(), y.low.max(-y.high)..y.high.max(-y.low));
        let is_covered = magnitudes.start >= least && magnitudes.end <= 1.0 / least;
        let quotient = x.corners(y, f64::div).through(|format, x| format.ulps(x, 2.5));
        if is_covered { quotient } else { x.format.any() }
    };
}

impl Neg for Interval {
    type Output = Self;
    fn neg(self) -> Self {
        Self { low: -self.high, high: -self.low, ..self }
    }
}
