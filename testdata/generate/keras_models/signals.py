"""The functions of `keras.ops` for losses, decoding, images, signals and counting."""

from typing import Any

import numpy as np

from .case import FORMATS, Case, case

latest = case(since=(3, 16), suffixes=("keras",))


@case(since=(3, 4), suffixes=("keras",), every_release=True)
def ops_crossentropies(c: Case) -> Any:
    ops = c.keras.ops
    x = c.floats(3, 4)
    target = c.given(abs(c.normal(2, 3, 4)) / 3)
    labels = c.given(np.array([[0, 3, 1], [2, 2, 0]], "int32"))
    # The steep activations give probabilities that would be clipped, if Keras did not take their logits.
    predictions = [ops.relu(x + 1) / 3, ops.softmax(x * 20), c.layers.Activation("sigmoid")(x * 20)]
    outputs = []
    for y in [*predictions, c.layers.Softmax()(x * 20)]:
        for from_logits in (False, True):
            outputs += [ops.binary_crossentropy(target, y, from_logits)]
            outputs += [ops.categorical_crossentropy(target, y, from_logits)]
            outputs += [ops.sparse_categorical_crossentropy(labels, y, from_logits)]
    return outputs + [ops.categorical_crossentropy(target, ops.abs(x), flag, axis=1) for flag in (False, True)]


@case(since=(3, 4), suffixes=("keras",), every_release=True)
def ops_ctc_decode(c: Case) -> Any:
    decode = c.keras.ops.ctc_decode
    x = c.floats(7, 4)
    lengths = c.given(np.array([[7], [5]], "int32"))[:, 0]
    outputs = [*decode(x, lengths), *decode(x, lengths, merge_repeated=False, mask_index=-1)]
    outputs += decode(x + np.array([99, 0, 0, 0], "float32"), lengths)
    for blank in (0, 2, None):
        outputs += decode(x, lengths, "beam_search", beam_width=4, top_paths=2, mask_index=blank)
    return outputs


@case(since=(3, 4), suffixes=("keras",), every_release=True)
def ops_affine_transform(c: Case) -> Any:
    warp = c.keras.ops.image.affine_transform
    x = c.floats(4, 5, 2)
    transforms = c.given(
        np.array([[2.93, 0.41, -6.2, -1.37, 3.1, -0.77, 0, 0], [1, 0.2, 0.3, 0, 1, -1, -0.5, 0.03]], "float32")
    )
    outputs = []
    for interpolation in ("bilinear", "nearest"):
        for fill_mode in ("constant", "nearest", "wrap", "reflect"):
            outputs.append(warp(x, transforms, interpolation, fill_mode, fill_value=0.5))
    shift = np.array([1, 0, -0.5, 0, 1, 0.5, 0, 0], "float32")
    return [*outputs, warp(x, shift, "nearest"), warp(x, transforms, data_format="channels_first")]


@latest
def ops_perspective_transform(c: Case) -> Any:
    warp = c.keras.ops.image.perspective_transform
    x = c.floats(4, 5, 2)
    corners = np.array([[0, 0], [4, 0], [4, 3], [0, 3]], "float32")
    start, end = (c.given(corners + c.normal(2, 4, 2) / 3) for _ in range(2))
    return [warp(x, start, end, fill_value=2.0), warp(x, corners, corners * 0.7 + 0.2, "nearest")]


@latest
def ops_map_coordinates(c: Case) -> Any:
    ops = c.keras.ops
    x = c.floats(3, 4)
    coordinates = ops.transpose(c.floats(3, 5) * 3 + 1, (1, 0, 2))
    modes = ("constant", "nearest", "wrap", "reflect", "mirror")
    return [ops.image.map_coordinates(x, coordinates, order, mode, 0.5) for order in (0, 1) for mode in modes]


@latest
def ops_scale_and_translate(c: Case) -> Any:
    resample = c.keras.ops.image.scale_and_translate
    x = c.floats(4, 5, 2, batch_size=2)
    scale, shift = np.array([0.7, 1.3], "float32"), np.array([0.2, -0.6], "float32")
    outputs = [resample(x, (2, 3, 6, 2), scale, shift, (1, 2), method) for method in ("linear", "cubic", "lanczos3")]
    return [*outputs, resample(x, (2, 4, 3, 3), scale, shift, (2, 3), "lanczos5", antialias=False)]


@latest
def ops_filters(c: Case) -> Any:
    ops = c.keras.ops
    x, y = c.floats(4, 5, 3), c.floats(4, 5, 3)
    outputs = [ops.image.gaussian_blur(x)]
    for layout in FORMATS:
        outputs += [ops.image.gaussian_blur(x, (2, 5), (0.8, 1.5), layout), ops.image.sobel_edges(x, layout)]
        outputs += [ops.image.ssim(x, x + y / 2, 4.0, filter_size=3, k1=0.02, data_format=layout)]
    long, short = x[0, 0, :, 0], y[0, :, 0, 0]
    for mode in ("valid", "same", "full"):
        outputs += [ops.correlate(long, short, mode), ops.correlate(short, long, mode)]
    return outputs


@latest
def ops_fold(c: Case) -> Any:
    ops = c.keras.ops
    x = c.floats(2, 4, 5, batch_size=2)
    outputs = []
    for window in [(2, 1, 0, 1), ((2, 3), (2, 1), (1, 2), (1, 2))]:
        patches = ops.unfold(x, *window)
        outputs += [patches, ops.fold(patches, (4, 5), *window)]
    return outputs


@latest
def ops_reconstruct_patches(c: Case) -> Any:
    reconstruct = c.keras.ops.image.reconstruct_patches
    x = c.floats(2, 3, 12)
    outputs = [reconstruct(x, (2, 3)), reconstruct(x, (2, 3), (3, 7), padding="same")]
    outputs += [reconstruct(x, (3, 2), strides=1), reconstruct(x, (3, 2), (4, 3), (2, 1), "same", reduction="sum")]
    return [*outputs, reconstruct(c.floats(8, 2, 3), 2, strides=1, data_format="channels_first")]


@latest
def ops_lu_factor(c: Case) -> Any:
    return list(c.keras.ops.lu_factor(c.floats(5, 5)[0]))


@latest
def ops_istft(c: Case) -> Any:
    istft = c.keras.ops.istft
    z = (c.floats(4, 5), c.floats(4, 5))
    outputs = [istft(z, 8, 2, 8), istft(z, 5, 3, 8, length=11, window="hamming")]
    return [*outputs, istft(z, 8, 4, 8, window=None, center=False), istft(z, 4, 6, 8)]


@latest
def ops_counting(c: Case) -> Any:
    ops = c.keras.ops
    x = c.given(np.array([[0.0, 0.25, 1.0, -0.5, 0.7], [1.5, 0.5, 0.25, 0.0, 0.9]], "float32"))
    n = c.given(np.array([[3, 0, 3, 1], [5, 1, 0, 1]], "int32"))
    outputs = [ops.bincount(n), ops.bincount(n[0], minlength=6), ops.bincount(n[1], [0.5, 1.0, 2.0, 4.0])]
    flat = ops.ravel(x)
    outputs += [*ops.histogram(flat, 4, (0, 1)), *ops.histogram(flat, 3), *ops.histogram(flat * 0, 3)]
    outputs += [*ops.nonzero(x), *ops.nonzero(n > 9), *ops.unravel_index(n, (2, 3))]
    return [*outputs, ops.argpartition(x, 2), ops.argpartition(n, 0, axis=0), ops.argpartition(x, 3, axis=None)]


@latest
def ops_unique(c: Case) -> Any:
    unique = c.keras.ops.unique
    n = c.given(np.array([[3, 0, 3, -1], [5, 1, 0, 1]], "int32"))
    everything = {"return_index": True, "return_inverse": True, "return_counts": True}
    outputs = [unique(c.floats(3)), *unique(n, **everything), *unique(n, sorted=False, **everything)]
    return [*outputs, *unique(n, size=7, fill_value=9, **everything), unique(n, size=2)]


@latest
def ops_ranges(c: Case) -> Any:
    ops = c.keras.ops
    x, y = c.floats(3), c.floats(3)
    outputs = [ops.linspace(x, y, 4), ops.linspace(x, y, 3, endpoint=False, axis=-1), ops.linspace(x, y, 1)]
    outputs += [ops.logspace(x, y, 3, base=2, axis=1), ops.geomspace(x, x * 3, 4)]
    return [*outputs, ops.full((2, 2), x[0, 0])]


@latest
def ops_special(c: Case) -> Any:
    ops = c.keras.ops
    x = c.given(np.array([[0, 1e-4, -0.3, 0.7, 0.95], [-0.995, 0.998, -0.99999, 1, -1]], "float32"))
    outputs = [ops.clip(ops.erfinv(x), -9, 9), ops.nan_to_num(ops.erfinv(x * 1.2), nan=99.0)]
    return [*outputs, ops.i0(x * 4), ops.i0(x * 60)]


@latest
def ops_divisors(c: Case) -> Any:
    ops = c.keras.ops
    a = c.given(np.array([[12, -18, 0, 0], [7, 46368, 5, -1]], "int32"), batch_size=2)
    b = c.given(np.array([[8, 12, 5, 0], [0, 28657, -5, 9]], "int32"), batch_size=2)
    return [ops.gcd(a, b), ops.lcm(a, b), ops.gcd(a, b[:, :1] + 6)]


@latest
def ops_rearrange(c: Case) -> Any:
    rearrange = c.keras.ops.rearrange
    x = c.floats(4, 6, batch_size=2)
    outputs = [rearrange(x, "b h w -> w b h"), rearrange(x, "b h w -> (w b) h")]
    return [*outputs, rearrange(x, "b (h y) (w x) -> b (h w) (y x)", y=2, x=3)]
