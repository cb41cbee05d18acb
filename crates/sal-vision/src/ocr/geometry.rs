//! Rectangles around sets of pixels.
//!
//! PP-OCR cuts these rectangles' corners down to whole pixels, so whether one lies at 50 or at 49.99999
//! moves a box, and that can change its text. The arithmetic therefore keeps the precision and order that
//! OpenCV and Clipper use.

use std::f64::consts::{FRAC_PI_2, PI, TAU};

/// `[x, y]`, with y growing downwards.
pub(super) type Point = [f32; 2];
pub(super) type Pixel = [i64; 2];
/// Top left, top right, bottom right and bottom left.
pub(super) type Quad = [Point; 4];

/// The convex hull, clockwise on the screen, ending at the leftmost of the top pixels.
fn hull(mut pixels: Vec<Pixel>) -> Vec<Pixel> {
    fn side<'a>(pixels: impl Iterator<Item = &'a Pixel>) -> impl Iterator<Item = Pixel> {
        let mut chain: Vec<Pixel> = Vec::new();
        for &[x, y] in pixels {
            while let [.., [ax, ay], [bx, by]] = chain[..]
                && (bx - ax) * (y - ay) <= (by - ay) * (x - ax)
            {
                chain.pop();
            }
            chain.push([x, y]);
        }
        chain.into_iter().skip(1)
    }
    pixels.sort_unstable_by_key(|&[x, y]| (y, x));
    pixels.dedup();
    side(pixels.iter()).chain(side(pixels.iter().rev())).collect()
}

fn length([x, y]: Point) -> f64 {
    (f64::from(x).powi(2) + f64::from(y).powi(2)).sqrt()
}

pub(super) fn distance(from: Point, to: Point) -> f64 {
    length([to[0] - from[0], to[1] - from[1]])
}

/// A rectangle that touches a hull on all four sides.
#[derive(Clone, Copy)]
struct Frame {
    /// The unit vector along its top.
    direction: Point,
    size: Point,
    /// The hull's points on its top and left sides.
    top: Point,
    left: Point,
}

/// The smallest rectangle around the pixels, and its shorter side. `None` if they lie on one line.
pub(super) fn smallest_rectangle(pixels: Vec<Pixel>) -> Option<(Quad, f32)> {
    let hull: Vec<Point> = hull(pixels).into_iter().map(|pixel| pixel.map(|at| at as f32)).collect();
    if hull.len() < 3 {
        return None;
    }
    let first_least =
        |key: fn(Point) -> f32| (0..hull.len()).min_by(|&a, &b| key(hull[a]).total_cmp(&key(hull[b])));
    // Rotating calipers: the points that touch the top, right, bottom and left sides.
    let mut touching =
        [first_least(|p| p[1])?, first_least(|p| -p[0])?, first_least(|p| -p[1])?, first_least(|p| p[0])?];
    let frames = (0..hull.len()).map(|_| {
        // The edge after each, turned as if its side were the top. The flattest is the next to be met.
        let edges: [Point; 4] = std::array::from_fn(|side| {
            let (from, to) = (hull[touching[side]], hull[(touching[side] + 1) % hull.len()]);
            (0..side).fold([to[0] - from[0], to[1] - from[1]], |[x, y], _| [y, -x])
        });
        let flatter = |a: Point, b: Point| a[1] * b[0] < a[0] * b[1];
        let side = (1..4).fold(0, |best, side| if flatter(edges[side], edges[best]) { side } else { best });
        touching[side] = (touching[side] + 1) % hull.len();

        let [cos, sin] = edges[side].map(|part| part * length(edges[side]).recip() as f32);
        let [top, right, bottom, left] = touching.map(|index| hull[index]);
        let width = (right[0] - left[0]) * cos + (right[1] - left[1]) * sin;
        let height = (bottom[1] - top[1]) * cos - (bottom[0] - top[0]) * sin;
        Frame { direction: [cos, sin], size: [width, height], top, left }
    });
    let area = |frame: Frame| frame.size[0] * frame.size[1];
    frames.reduce(|best, frame| if area(frame) <= area(best) { frame } else { best }).map(Frame::corners)
}

impl Frame {
    /// Goes by way of a centre, a size and an angle in degrees, as OpenCV does.
    fn corners(self) -> (Quad, f32) {
        let Self { direction: [cos, sin], size: [width, height], top, left } = self;
        let (along, across) = (cos * left[0] + sin * left[1], cos * top[1] - sin * top[0]);
        let scale = (cos * cos + sin * sin).recip();
        let (u, v) = ([cos * width, sin * width], [-sin * height, cos * height]);
        let x = (along * cos - across * sin) * scale + (u[0] + v[0]) * 0.5;
        let y = (across * cos + along * sin) * scale + (u[1] + v[1]) * 0.5;

        let (first, second, angle) = match u {
            [0.0, _] => (u, v, -FRAC_PI_2),
            _ => (v, u, -f64::from(u[0]).atan2(u[1].into())),
        };
        let (first, second) = (length(first) as f32, length(second) as f32);
        let (sin, cos) = (f64::from((angle * 180.0 / PI) as f32) * PI / 180.0).sin_cos();
        let (sin, cos) = (sin as f32 * 0.5, cos as f32 * 0.5);
        let corners = [(-1.0, 1.0), (-1.0, -1.0), (1.0, -1.0), (1.0, 1.0)]
            .map(|(a, b)| [x - b * sin * second + a * cos * first, y + b * cos * second + a * sin * first]);
        (upright(corners), first.min(second))
    }
}

/// Orders corners as a [`Quad`]: the two leftmost make the left side.
pub(super) fn upright(mut corners: [Point; 4]) -> Quad {
    corners.sort_by(|a, b| a[0].total_cmp(&b[0]));
    corners.chunks_mut(2).for_each(|side| side.sort_by(|a, b| a[1].total_cmp(&b[1])));
    [corners[0], corners[2], corners[3], corners[1]]
}

/// The outline of `quad` moved outwards by `ratio` times its area over its perimeter, with round corners.
pub(super) fn unclip(quad: Quad, ratio: f64) -> Vec<Pixel> {
    /// How far an arc's chords may stray from it.
    const TOLERANCE: f64 = 0.25;
    let (mut area, mut perimeter) = (0.0, 0.0);
    for index in 0..4 {
        let [[x, y], [next_x, next_y]] = [quad[index], quad[(index + 1) % 4]].map(|p| p.map(f64::from));
        area += (x * next_y - next_x * y) / 2.0;
        perimeter += (next_x - x).hypot(next_y - y);
    }
    let reach = area.abs() * ratio / perimeter;
    let steps = (PI / (1.0 - TOLERANCE.min(reach * TOLERANCE) / reach).acos()).min(reach * PI);
    let (sin, cos) = (TAU / steps).sin_cos();

    let quad = quad.map(|point| point.map(|at| f64::from(at.trunc())));
    let normal = |index: usize| {
        let (from, to) = (quad[index % 4], quad[(index + 1) % 4]);
        let (x, y) = (to[0] - from[0], to[1] - from[1]);
        let scale = (x * x + y * y).sqrt().max(1.0).recip();
        [y * scale, -x * scale]
    };
    let mut outline = Vec::new();
    for (index, corner) in quad.iter().enumerate() {
        let mut push =
            |to: [f64; 2]| outline.push([0, 1].map(|at| (corner[at] + to[at] * reach).round() as i64));
        let ([mut x, mut y], last) = (normal(index + 3), normal(index));
        let angle = (x * last[1] - y * last[0]).atan2(x * last[0] + y * last[1]);
        for _ in 0..((steps / TAU * angle.abs()).round() as usize).max(1) {
            push([x, y]);
            (x, y) = (x * cos - y * sin, x * sin + y * cos);
        }
        push(last);
    }
    outline
}

/// The perspective map from the unit square onto a quad.
pub(super) struct Perspective {
    /// The numerators of x and y, and the denominator, each as the factors of u and v and a constant.
    rows: [[f64; 3]; 3],
}

impl Perspective {
    pub fn new(quad: Quad) -> Self {
        let [a, b, c, d] = quad.map(|point| point.map(f64::from));
        let cross = |p: [f64; 2], q: [f64; 2]| p[0] * q[1] - p[1] * q[0];
        let [right, bottom] = [b, d].map(|p| [p[0] - c[0], p[1] - c[1]]);
        let skew = [0, 1].map(|at| a[at] - b[at] + c[at] - d[at]);
        // A box that the image's edge has cut down to a triangle gets no perspective.
        let (g, h) = match cross(right, bottom) {
            0.0 => (0.0, 0.0),
            area => (cross(skew, bottom) / area, cross(right, skew) / area),
        };
        let row = |at: usize| [b[at] - a[at] + g * b[at], d[at] - a[at] + h * d[at], a[at]];
        Self { rows: [row(0), row(1), [g, h, 1.0]] }
    }

    /// The point `u` of the way across, and `v` of the way down.
    pub fn at(&self, u: f64, v: f64) -> [f64; 2] {
        let [x, y, scale] = self.rows.map(|row| row[0] * u + row[1] * v + row[2]);
        [x / scale, y / scale]
    }
}
