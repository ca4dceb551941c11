//! MediaPipe's geometric operators, with which a model crops a region and refines its landmarks.
//!
//! A transform is a `[1, 4, 4]` matrix that maps `[x, y, z, 1]`. Only the second version of these
//! operators is covered. The first has one more axis on its matrices and landmarks.

use tflc_ir::limits::MAX_DIM;
use tflc_ir::op::Reduce;
use tflc_ir::tflite::FlexMap;
use tflc_ir::{Node, ensure};

use super::{lacks_option, options, with_ranks};
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::elementary::atan2;
use crate::builder::ops::resample::{Point, sample_bilinear};

fn number(node: &Node, key: &str) -> Result<f64> {
    let map = FlexMap::root(options(node));
    map.and_then(|map| map.number(key))
        .ok_or_else(|| lacks_option(key))
}

fn output_size(node: &Node) -> Result<Point<usize>> {
    let size = Point {
        x: number(node, "output_width")? as usize,
        y: number(node, "output_height")? as usize,
    };
    ensure!(
        (1..=MAX_DIM).contains(&size.x.saturating_mul(size.y)),
        "its output size is out of range"
    );
    Ok(size)
}

/// The first two elements of the last axis, which keep that axis.
fn split_point(points: Val) -> Result<Point<Val>> {
    let axis = points.axis(-1)?;
    Ok(Point {
        x: points.narrow(axis, 0, 1)?,
        y: points.narrow(axis, 1, 1)?,
    })
}

/// The kernels take `z` as zero, and use one matrix whatever the batch.
fn apply<'a>(matrix: Val<'a>, point: Point<Val<'a>>) -> Result<Point<Val<'a>>> {
    ensure!(
        matrix.shape().elements() == Some(16),
        "it needs one 4x4 matrix"
    );
    let elements = matrix.flatten();
    let [x, y] = [0, 4].map(|row| {
        point.x * elements.element(row)
            + point.y * elements.element(row + 1)
            + elements.element(row + 3)
    });
    Ok(Point { x, y })
}

/// Reads the image at the `[x, y]` that the second operand has for each pixel.
pub fn resample<'a>(_: &Node, operands: &[Val<'a>]) -> Result<Vec<Val<'a>>> {
    let [image, positions] = with_ranks(operands, [4, 4])?;
    Ok(vec![sample_bilinear(image, split_point(positions)?)?])
}

/// Reads the image where the matrix maps the centre of each pixel to. Outside, it gives zero.
pub fn transform_image<'a>(node: &Node, operands: &[Val<'a>]) -> Result<Vec<Val<'a>>> {
    let [image, matrix] = with_ranks(operands, [4, 3])?;
    let cx = image.cx;
    ensure!(image.shape().size(0) == Some(1), "its batch size is not 1");
    let size = output_size(node)?;
    let centres = Point {
        x: (cx.size(size.x).iota().to_f32() + 0.5).reshape(&[1, 1, -1, 1]),
        y: (cx.size(size.y).iota().to_f32() + 0.5).reshape(&[1, -1, 1, 1]),
    };
    let mapped = apply(matrix, centres)?;
    let x = mapped.x - 0.5;
    let y = mapped.y - 0.5;
    let is_in_width = x.greater_equal(0) & x.less_equal((image.size(2) - 1).to_f32());
    let is_in_height = y.greater_equal(0) & y.less_equal((image.size(1) - 1).to_f32());
    let sampled = sample_bilinear(image, Point { x, y })?;
    Ok(vec![sampled.when(is_in_width & is_in_height, 0)])
}

/// A landmark's `z`, if it has one, is passed on.
pub fn transform_landmarks<'a>(_: &Node, operands: &[Val<'a>]) -> Result<Vec<Val<'a>>> {
    let [landmarks, matrix] = with_ranks(operands, [3, 3])?;
    let shape = landmarks.shape();
    ensure!(
        shape.size(0) == Some(1) && matches!(shape.size(2), Some(2 | 3)),
        "its landmarks have the shape {shape}"
    );
    let mapped = apply(matrix, split_point(landmarks)?)?;
    let mut parts = vec![mapped.x, mapped.y];
    if shape.size(2) == Some(3) {
        parts.push(landmarks.narrow(2, 2, 1)?);
    }
    Ok(vec![landmarks.cx.concat(&parts, 2)])
}

/// The `x` and the `y` of the landmarks at these indices.
fn pick<'a>(landmarks: Val<'a>, indices: &[i64]) -> Result<Point<Val<'a>>> {
    let count = landmarks.shape().elements().unwrap_or(0) / 3;
    ensure!(
        !indices.is_empty()
            && indices
                .iter()
                .all(|index| (0..count as i64).contains(index)),
        "its options name landmarks that it does not have"
    );
    let positions: Vec<_> = indices.iter().map(|&index| 3 * index as i32).collect();
    let positions = landmarks.cx.ints(&positions);
    Ok(Point {
        x: landmarks.flatten().gather(positions, 0),
        y: landmarks.flatten().gather(positions + 1, 0),
    })
}

/// The transform from the pixels of a crop to the image that holds the landmarks.
///
/// The crop is turned so that the line between two landmarks has a given angle. It covers the
/// bounding box of a subset of the landmarks, enlarged by a given factor.
pub fn crop_matrix<'a>(node: &Node, operands: &[Val<'a>]) -> Result<Vec<Val<'a>>> {
    let [landmarks] = with_ranks(operands, [3])?;
    let cx = landmarks.cx;
    let left = pick(landmarks, &[number(node, "left_rotation_idx")? as i64])?;
    let right = pick(landmarks, &[number(node, "right_rotation_idx")? as i64])?;
    let target_angle = number(node, "target_rotation_radians").unwrap_or(0.0);
    let angle = target_angle - atan2(right.y - left.y, right.x - left.x);
    let cos = angle.cos();
    let sin = angle.sin();

    let subset = FlexMap::root(options(node)).and_then(|map| map.integers("subset_idxs"));
    let subset = pick(
        landmarks,
        &subset.ok_or_else(|| lacks_option("subset_idxs"))?,
    )?;
    let size = output_size(node)?;
    let across = CropAxis::around(
        cos * subset.x - sin * subset.y,
        number(node, "scale_x")?,
        size.x,
    );
    let down = CropAxis::around(
        sin * subset.x + cos * subset.y,
        number(node, "scale_y")?,
        size.y,
    );

    // The first two rows map a pixel into the turned frame, and then turn it back.
    let zero = cx.float(0.0).expand_dims(0);
    let elements = [
        cos * across.pixel_size,
        sin * down.pixel_size,
        zero,
        cos * across.start + sin * down.start,
        -sin * across.pixel_size,
        cos * down.pixel_size,
        zero,
        cos * down.start - sin * across.start,
        cx.matrix([2, 4], |row, column| f64::from(column == row + 2))
            .flatten(),
    ];
    Ok(vec![cx.concat(&elements, 0).reshape(&[1, 4, 4])])
}

/// Where a crop lies along one axis of the turned frame.
struct CropAxis<'a> {
    start: Val<'a>,
    pixel_size: Val<'a>,
}

impl<'a> CropAxis<'a> {
    fn around(coordinates: Val<'a>, enlargement: f64, pixel_count: usize) -> Self {
        let low = coordinates.reduce_with(Reduce::Min, &[0], true);
        let high = coordinates.reduce_with(Reduce::Max, &[0], true);
        let length = (high - low) * enlargement;
        Self {
            start: (low + high - length) * 0.5,
            pixel_size: length / pixel_count,
        }
    }
}
