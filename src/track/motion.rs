//! Where a box is going: a constant-velocity Kalman filter on its centre and sides.
//!
//! Noise is in units of the box's own size, and time in seconds, so that near and far objects and
//! any frame rate are treated alike.

use crate::geometry::Rect;

/// How far a detector's box strays from the truth.
const MEASUREMENT_NOISE: f32 = 0.08;
/// How far a box jolts in a second, as when the vehicle pitches.
const JOLT: f32 = 0.2;
/// How much its speed changes in a second, and how fast it may be going when first seen; for the
/// centre, then for the sides.
const ACCELERATION: [f32; 2] = [0.8, 0.2];
const FIRST_SPEED: [f32; 2] = [4.0, 0.5];

#[derive(Clone, Copy)]
struct Axis {
    position: f32,
    speed: f32,
    /// The variance of the position, its covariance with the speed, and the variance of the speed.
    spread: [f32; 3],
}

/// The centre's x and y, the width and the height.
pub struct Motion([Axis; 4]);

fn measure(rect: Rect) -> [f32; 4] {
    [rect.centre().0, rect.centre().1, rect.width(), rect.height()]
}

/// The size by which each axis's noise goes. A few pixels are uncertain in any box.
fn units(rect: Rect) -> [f32; 4] {
    let mean = rect.area().sqrt();
    [mean, mean, rect.width(), rect.height()].map(|side| side + 8.0)
}

impl Motion {
    pub fn new(rect: Rect) -> Self {
        let (measured, units) = (measure(rect), units(rect));
        Self([0, 1, 2, 3].map(|axis| {
            let spread = [MEASUREMENT_NOISE, 0.0, FIRST_SPEED[axis / 2]].map(|noise| (noise * units[axis]).powi(2));
            Axis { position: measured[axis], speed: 0.0, spread }
        }))
    }

    pub fn rect(&self) -> Rect {
        let [x, y, width, height] = self.0.map(|axis| axis.position);
        Rect::around((x, y), width.max(1.0), height.max(1.0))
    }

    pub fn advance(&mut self, seconds: f32) {
        let units = units(self.rect());
        for (index, Axis { position, speed, spread: [a, b, c] }) in self.0.iter_mut().enumerate() {
            let [jolt, push] = [JOLT, ACCELERATION[index / 2]].map(|noise| (noise * units[index]).powi(2) * seconds);
            *position += *speed * seconds;
            *a += seconds * (2.0 * *b + seconds * *c) + jolt + push * seconds * seconds / 3.0;
            *b += seconds * *c + push * seconds / 2.0;
            *c += push;
        }
    }

    fn variances(&self) -> [f32; 4] {
        let units = units(self.rect());
        [0, 1, 2, 3].map(|axis| self.0[axis].spread[0] + (MEASUREMENT_NOISE * units[axis]).powi(2))
    }

    pub fn forecast(&self) -> Forecast {
        let variances = self.variances();
        let vagueness = variances.iter().map(|variance| variance.ln()).sum();
        Forecast { rect: self.rect(), weights: variances.map(f32::recip), vagueness }
    }

    pub fn correct(&mut self, rect: Rect) {
        let variances = self.variances();
        for ((axis, measured), variance) in self.0.iter_mut().zip(measure(rect)).zip(variances) {
            let ([a, b, c], error) = (axis.spread, measured - axis.position);
            axis.position += a / variance * error;
            axis.speed += b / variance * error;
            axis.spread = [a - a * a / variance, b - a * b / variance, c - b * b / variance];
        }
    }
}

pub struct Forecast {
    pub rect: Rect,
    weights: [f32; 4],
    /// Added to a surprise, it gives a cost by which sure and unsure tracks can be compared.
    pub vagueness: f32,
}

impl Forecast {
    /// The squared Mahalanobis distance.
    pub fn surprise(&self, rect: Rect) -> f32 {
        let (expected, found) = (measure(self.rect), measure(rect));
        (0..4).map(|axis| (found[axis] - expected[axis]).powi(2) * self.weights[axis]).sum()
    }
}
