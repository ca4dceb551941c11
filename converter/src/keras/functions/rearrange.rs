//! `rearrange`, whose pattern splits, orders and merges axes, as in `b (h w) c -> b c h w`.

use tflc_ir::ensure;
use tflc_ir::limits::MAX_RANK;

use crate::builder::Result;
use crate::builder::expr::Val;
use crate::keras::call::Call;
use crate::keras::lowering::{Lowering, one};

/// The first parameter is not called `x`, which may be the name of an axis.
pub const TABLE: &[Lowering] = &[one("ops.Rearrange", rearrange).takes("tensor pattern")];

/// The names that make up each axis of a tensor.
type Groups<'p> = Vec<Vec<&'p str>>;

fn rearrange(call: Call) -> Result<Val> {
    let x = call.tensor("tensor");
    let pattern: &str = call.required("pattern")?;
    let Some([from, to]) = parse(pattern) else {
        return Err(call.unsupported_value("pattern"));
    };
    ensure!(
        from.len() == x.rank()?,
        "its pattern does not fit its input"
    );
    let mut sizes = Vec::new();
    for (axis, group) in (0..).zip(&from) {
        sizes.extend(factors(call, group, x.size(axis))?);
    }
    let names = from.concat();
    let mut order = Vec::new();
    let mut merged = Vec::new();
    for group in &to {
        let mut parts = Vec::new();
        for name in group {
            let Some(position) = names.iter().position(|known| known == name) else {
                return Err(call.unsupported_value("pattern"));
            };
            order.push(position);
            parts.push(sizes[position]);
        }
        merged.push(call.cx.product(&parts));
    }
    ensure!(
        order.len() == names.len(),
        "its pattern drops or repeats an axis"
    );
    Ok(x.reshape_to(&sizes).transpose(&order).reshape_to(&merged))
}

/// The sizes of a group's names. The call gives all but at most one of them.
fn factors<'a>(call: Call<'a>, group: &[&str], size: Val<'a>) -> Result<Vec<Val<'a>>> {
    let given = Vec::from_iter(group.iter().map(|name| call.optional::<usize>(name)));
    if group.len() == 1 {
        return Ok(vec![size]);
    }
    let known = Vec::from_iter(given.iter().flatten().map(|&size| call.cx.size(size)));
    ensure!(
        known.len() + 1 >= group.len() && !given.contains(&Some(0)),
        "its pattern has axes of unknown size"
    );
    let rest = size.floor_div(call.cx.product(&known));
    let sizes = given
        .into_iter()
        .map(|size| size.map_or(rest, |size| call.cx.size(size)));
    Ok(sizes.collect())
}

fn parse(pattern: &str) -> Option<[Groups<'_>; 2]> {
    let (from, to) = pattern.split_once("->")?;
    Some([parse_side(from)?, parse_side(to)?])
}

fn parse_side(side: &str) -> Option<Groups<'_>> {
    let mut groups = Vec::new();
    for (index, mut piece) in side.split('(').enumerate() {
        if index > 0 {
            let (inside, after) = piece.split_once(')')?;
            groups.push(Vec::from_iter(inside.split_whitespace()));
            piece = after;
        }
        groups.extend(piece.split_whitespace().map(|name| vec![name]));
    }
    let names = groups.concat();
    let mut letters = names.iter().flat_map(|name| name.chars());
    let has_plain_names = letters.all(|letter| letter.is_alphanumeric() || letter == '_');
    (has_plain_names && names.len().max(groups.len()) <= MAX_RANK).then_some(groups)
}
