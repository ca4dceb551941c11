"""The layers without state or masks."""

from typing import Any

import numpy as np

from .case import FORMATS, Case, case

ACTIVATIONS = """linear relu elu selu sigmoid hard_sigmoid tanh softmax softplus softsign swish gelu
    exponential mish"""
KERAS_3_ACTIVATIONS = """relu6 leaky_relu hard_silu log_softmax celu glu hard_shrink hard_tanh
    log_sigmoid soft_shrink sparse_plus sparse_sigmoid sparsemax squareplus tanh_shrink"""


@case()
def activations(c: Case) -> Any:
    L = c.layers
    x = c.given(c.normal(2, 3, 4) * 3)
    names = ACTIVATIONS.split() + (KERAS_3_ACTIVATIONS.split() if c.is_keras_3 else [])
    layers = [L.Activation(name, name=f"named_{name}") for name in names]
    layers += [L.ReLU(), L.ReLU(6), L.ReLU(1.5, 0.2, 0.5), L.ReLU(negative_slope=0.1)]
    layers += [L.ReLU(threshold=1), L.LeakyReLU(), L.LeakyReLU(0.1), L.ELU(), L.ELU(0.5)]
    layers += [L.PReLU(), L.PReLU(shared_axes=[1]), L.Softmax(), L.Softmax(1), L.Softmax([1, 2])]
    layers.append(L.Dense(2, activation=L.LeakyReLU(0.15)))
    if not c.is_keras_3:
        # Keras 3 does not save the weights of an activation.
        layers += [L.Dense(2, activation=L.PReLU()), L.ThresholdedReLU(0.6)]
    return [layer(x) for layer in layers]


@case()
def dense(c: Case) -> Any:
    L = c.layers
    x = c.floats(3, 4)
    return [
        L.Dense(3, "relu", kernel_regularizer="l2")(c.floats(5)),
        L.Dense(2, use_bias=False)(x),
        L.EinsumDense("abc,cde->abde", (3, 2, 2), "tanh", bias_axes="de")(x),
        L.EinsumDense("abc,cde->abde", (3, 2, 2), bias_axes="b")(x),
        L.EinsumDense("...c,cd->...d", 3, bias_axes="d")(x),
        L.EinsumDense("ab...,bc->ac...", 2, bias_axes="c")(x),
        L.Embedding(6, 3)(c.tokens()),
        L.Embedding(6, 2)(c.given(np.array([[1, 5], [0, -2 if c.is_keras_3 else 2]], "float32"))),
        L.SpectralNormalization(L.Dense(2))(x),
        L.Identity()(x),
    ]


@case(since=(3, 16), suffixes=("keras",))
def newer_layers(c: Case) -> Any:
    L = c.layers
    x = c.floats(4)
    tied = L.ReversibleEmbedding(6, 4, logit_soft_cap=2.0)
    untied = L.ReversibleEmbedding(6, 4, tie_weights=False)
    outputs = [tied(c.tokens()), tied(x, reverse=True), untied(x, reverse=True)]
    outputs += [L.Dense(3, lora_rank=2)(x), L.TernaryDense(3)(x), L.TernaryDense(3, 0.3)(x)]
    image = c.floats(5, 6, 4)
    for form in FORMATS:
        outputs.append(L.AdaptiveAveragePooling2D((3, 2), data_format=form)(image))
        outputs.append(L.AdaptiveMaxPooling2D((2, 3), data_format=form)(image))
    return outputs


@case()
def convolutions_1d(c: Case) -> Any:
    L = c.layers
    x = c.floats(6, 4)
    layers = [L.Conv1D(2, 3, padding="causal", dilation_rate=2), L.Conv1D(4, 2, groups=2)]
    layers += [L.Conv1DTranspose(2, 3, 2, "same", output_padding=1), L.SeparableConv1D(2, 2, 2)]
    for form in FORMATS:
        layers += [
            L.Conv1D(2, 2, 2, "same", data_format=form, activation="relu"),
            L.DepthwiseConv1D(2, depth_multiplier=2, data_format=form),
            L.SeparableConv1D(2, 3, padding="same", data_format=form),
            L.Conv1DTranspose(2, 2, 3, data_format=form),
        ]
    return [layer(x) for layer in layers]


@case()
def convolutions_2d(c: Case) -> Any:
    L = c.layers
    x = c.floats(4, 5, 4)
    layers = [
        L.Conv2D(2, 2, dilation_rate=(2, 1), padding="same", use_bias=False),
        L.Conv2D(4, (1, 3), groups=2),
        L.Conv2D(4, 3, groups=4),
        L.DepthwiseConv2D(2, dilation_rate=2, activation="relu"),
        L.Conv2DTranspose(1, 2, dilation_rate=2),
        L.Conv2DTranspose(1, 3, 2, output_padding=(1, 0)),
        L.Conv2DTranspose(1, 3, 2, "same", output_padding=(0, 1)),
    ]
    for form in FORMATS:
        layers += [
            L.Conv2D(2, (2, 3), (2, 1), "same", data_format=form, activation="softmax"),
            L.DepthwiseConv2D(3, 2, "same", depth_multiplier=2, data_format=form),
            L.SeparableConv2D(2, 3, depth_multiplier=2, data_format=form),
            L.Conv2DTranspose(1, (3, 2), 2, "same", data_format=form),
        ]
    return [layer(x) for layer in layers]


@case()
def convolutions_3d(c: Case) -> Any:
    L = c.layers
    x = c.floats(2, 3, 3, 2)
    layers = [L.Conv3D(2, 2, dilation_rate=(1, 2, 1))]
    for form in FORMATS:
        layers.append(L.Conv3D(2, 2, (1, 2, 1), "same", data_format=form))
        layers.append(L.Conv3DTranspose(1, 2, (2, 1, 1), data_format=form))
    return [layer(x) for layer in layers]


@case(until=(3, 0))
def locally_connected(c: Case) -> Any:
    L = c.layers
    row = c.floats(5, 3)
    image = c.floats(3, 4, 3)
    outputs = []
    for form in FORMATS:
        outputs.append(L.LocallyConnected1D(2, 2, 2, data_format=form)(row))
        outputs.append(L.LocallyConnected2D(2, (2, 3), data_format=form, activation="elu")(image))
    return outputs


@case()
def pooling(c: Case) -> Any:
    outputs = []
    for rank, x in enumerate([c.floats(5, 3), c.floats(3, 5, 2), c.floats(2, 3, 3, 2)], 1):
        for kind in ["Max", "Average"]:
            local = getattr(c.layers, f"{kind}Pooling{rank}D")
            whole = getattr(c.layers, f"Global{kind}Pooling{rank}D")
            outputs += [local(3, 2, "same")(x), local(2, data_format="channels_first")(x)]
            outputs += [whole()(x), whole(data_format="channels_first", keepdims=True)(x)]
    return outputs


@case()
def normalization(c: Case) -> Any:
    L = c.layers
    x = c.floats(4, 3, 4)
    layers = [L.BatchNormalization(), L.BatchNormalization(1, center=False, epsilon=0.1)]
    layers += [L.BatchNormalization(scale=False), L.BatchNormalization(renorm=True)]
    layers += [L.LayerNormalization(), L.LayerNormalization([1, 3], center=False)]
    layers += [L.LayerNormalization(1, scale=False), L.GroupNormalization(2)]
    layers += [L.GroupNormalization(2, 1), L.GroupNormalization(-1, scale=False)]
    layers += [L.UnitNormalization(), L.UnitNormalization([1, 2])]
    if c.is_keras_3:
        layers += [L.RMSNormalization(), L.LayerNormalization(rms_scaling=True)]
        return [layer(x) for layer in layers]
    layers.append(L.BatchNormalization([1, 3]))
    return [layer(x) for layer in layers] + [L.BatchNormalization()(x, training=True)]


@case()
def merging(c: Case) -> Any:
    L = c.layers
    a, b, row = c.floats(3, 3), c.floats(3, 3), c.floats(3)
    kinds = [L.Add, L.Multiply, L.Average, L.Maximum, L.Minimum, L.Concatenate]
    outputs = [kind()([a, b, a]) for kind in kinds]
    outputs += [L.Subtract()([a, b]), L.Multiply()([a, row]), L.Concatenate(1)([a, b])]
    outputs += [L.Dot(1)([a, b]), L.Dot((2, 1), normalize=True)([a, b]), L.Dot(-1)([row, row])]
    return [*outputs, L.Dot((1, 2))([row, a]), L.Dot(1)([a, row])]


@case()
def reshaping(c: Case) -> Any:
    L = c.layers
    row, image, volume = c.floats(4, 2), c.floats(3, 3, 2), c.floats(2, 3, 2, 2)
    outputs = [L.RepeatVector(3)(c.floats(2)), L.Reshape((-1, 4))(row), L.Permute((3, 1, 2))(image)]
    outputs += [L.Cropping1D((1, 0))(row), L.ZeroPadding1D((2, 1))(row), L.UpSampling1D(3)(row)]
    outputs += [L.UpSampling2D(2, interpolation=kind)(image) for kind in ["bilinear", "bicubic"]]
    for form in FORMATS:
        outputs += [
            L.Flatten(form)(image),
            L.Cropping2D(((1, 0), (0, 1)), form)(image),
            L.ZeroPadding2D(((1, 0), (0, 2)), form)(image),
            L.UpSampling2D((3, 2), form)(image),
            L.Cropping3D(((1, 0), (0, 1), (0, 0)), form)(volume),
            L.ZeroPadding3D((1, 0, 1), form)(volume),
            L.UpSampling3D((1, 2, 2), form)(volume),
        ]
    return outputs


@case()
def dynamic_sizes(c: Case) -> Any:
    L = c.layers
    image = c.given(c.normal(2, 4, 6, 2), (None, None, 2))
    row = c.given(c.normal(2, 5, 2), (None, 2))
    layers = [L.Conv2DTranspose(1, 3, 2), L.UpSampling2D(), L.Cropping2D(1), L.Flatten()]
    layers += [L.GroupNormalization(2), L.Resizing(3, 3), L.Reshape((-1, 2))]
    outputs = [layer(image) for layer in layers]
    layers = [L.Conv1D(2, 3, padding="causal"), L.MaxPooling1D(), L.UpSampling1D()]
    layers += [L.GRU(2, return_sequences=True), L.Bidirectional(L.LSTM(2))]
    outputs += [layer(row) for layer in layers]
    return [*outputs, L.MultiHeadAttention(2, 2)(row, row, use_causal_mask=True)]


@case(suffixes=("keras",))
def regularization(c: Case) -> Any:
    L = c.layers
    layers = [L.Dropout(0.5), L.SpatialDropout2D(0.5), L.GaussianNoise(1), L.GaussianDropout(0.5)]
    layers += [L.AlphaDropout(0.5), L.ActivityRegularization(0.1), L.RandomFlip()]
    layers += [L.RandomRotation(0.2), L.RandomZoom(0.2), L.RandomTranslation(0.1, 0.1)]
    layers += [L.RandomContrast(0.2), L.RandomBrightness(0.2)]
    if c.is_keras_3:
        layers += [L.RandomHue(0.2), L.RandomShear(0.1), L.Solarization()]
    return c.sequential(c.normal(2, 3, 3, 3), [*layers, L.Dense(2)])


@case()
def images(c: Case) -> Any:
    L = c.layers
    x = c.floats(5, 7, 3)
    layers = [L.Rescaling(0.5, -1), L.Rescaling([1.0, 2.0, 3.0]), L.CenterCrop(2, 4)]
    layers += [L.CenterCrop(6, 3), L.Resizing(3, 3, crop_to_aspect_ratio=True)]
    layers += [L.Resizing(3, 4, kind) for kind in ["bilinear", "nearest", "bicubic", "lanczos3"]]
    if c.is_keras_3:
        layers += [L.Resizing(4, 4, pad_to_aspect_ratio=True, fill_value=1), L.AutoContrast((-4, 4))]
        layers.append(L.Resizing(2, 3, antialias=True))
        layers += [L.Resizing(3, 2, data_format=FORMATS[1]), L.CenterCrop(3, 2, FORMATS[1])]
    else:
        layers += [L.Resizing(3, 4, "area"), L.RandomCrop(3, 3)]
    return [layer(x) for layer in layers]


@case()
def features(c: Case) -> Any:
    L = c.layers
    x = c.floats(2, 3)
    tokens = c.tokens()
    single = c.given(np.array([[1], [3]], "int32"))
    layers = [L.Normalization(), L.Normalization(axis=1), L.Normalization(axis=None)]
    for layer in layers:
        layer.adapt(c.normal(9, 2, 3) + 2)
    c.keeps_weights = True
    layers += [L.Normalization(mean=[1, 2, 3], variance=[1, 4, 2], invert=True)]
    layers += [L.Normalization(mean=1.0, variance=2.0), L.Discretization([-0.5, 0.0, 1.0])]
    outputs = [layer(x) for layer in layers]
    outputs += [L.CategoryEncoding(6, mode)(tokens) for mode in ["multi_hot", "count"]]
    outputs.append(L.Discretization([-0.5, 0.5], output_mode="count")(c.floats(4)))
    return [*outputs, L.CategoryEncoding(4, "one_hot")(single)]


@case(suffixes=("keras",))
def lookup(c: Case) -> Any:
    L = c.layers
    numbers = c.given(np.array([[0, 7, 12], [5, 7, -3]], "int64"))
    words = c.given(np.array([["a", "", "zz"], ["b", "c", "a"]]))
    adapted_numbers = L.IntegerLookup(mask_token=0)
    adapted_numbers.adapt(np.array([7, 7, 12, 9]))
    adapted_words = L.StringLookup()
    adapted_words.adapt(np.array(["c", "c", "a"]))
    weighted = L.StringLookup(vocabulary=["a", "b"], output_mode="tf_idf", idf_weights=[0.5, 2.0])
    c.keeps_weights = True
    return [
        adapted_numbers(numbers),
        L.IntegerLookup(vocabulary=[12, 7], num_oov_indices=3)(numbers),
        L.IntegerLookup(vocabulary=[12, 7], output_mode="count", mask_token=0)(numbers),
        L.IntegerLookup(vocabulary=[4, 3, 2, 8, 9], invert=True)(numbers),
        adapted_words(words),
        weighted(words),
        L.StringLookup(vocabulary=["b", "a"], mask_token="")(words),
        L.StringLookup(5, vocabulary=["a"], output_mode="multi_hot", pad_to_max_tokens=True)(words),
    ]


@case(since=(3, 7), suffixes=("keras",))
def audio(c: Case) -> Any:
    L = c.layers
    wave = c.floats(24)
    stereo = c.floats(12, 2)
    c.keeps_weights = True
    outputs = [L.MelSpectrogram(16, 8, 12, num_mel_bins=3)(wave)]
    outputs.append(L.MelSpectrogram(16, 6, None, "hamming", 8000, 3, power_to_db=False)(wave))
    for mode in ["log", "magnitude", "psd", "real", "imag", "stft"]:
        outputs.append(L.STFTSpectrogram(mode, 4, 3, 4, expand_dims=mode == "psd")(stereo))
    first = L.STFTSpectrogram("psd", 4, 2, 4, padding="same", data_format=FORMATS[1])
    return [*outputs, first(c.floats(2, 8))]


@case(until=(3, 0))
def locally_connected_forms(c: Case) -> Any:
    L = c.layers
    row = c.floats(5, 3)
    image = c.floats(3, 4, 3)
    outputs = []
    for form in FORMATS:
        for implementation in (2, 3):
            for padding in ("valid", "same"):
                options = {"data_format": form, "implementation": implementation, "padding": padding}
                outputs.append(L.LocallyConnected1D(2, 2, 2, **options)(row))
                outputs.append(L.LocallyConnected2D(2, (2, 3), (1, 2), **options)(image))
    return outputs


@case(since=(2, 14), until=(3, 0))
def masked_groups(c: Case) -> Any:
    x = c.floats(3, 4)
    mask = c.floats(3, 1) > 0
    return [c.layers.GroupNormalization(2)(x, mask=mask), c.layers.GroupNormalization(3, 1)(x, mask=mask)]


@case(since=(3, 16))
def clahe(c: Case) -> Any:
    layer = c.layers.ContrastLimitedAdaptiveHistogramEqualization
    image = c.given(c.rng.uniform(0, 255, (2, 7, 6, 2)).round(1).astype("float32"))
    outputs = [layer(tile_grid_size=(2, 3))(image), layer(clip_limit=0, tile_grid_size=(3, 2))(image)]
    return [*outputs, layer((-20, 300), 40.0, (1, 2), "channels_first")(image)]


@case(since=(3, 16), suffixes=("keras",))
def bounding_boxes(c: Case) -> Any:
    image, boxes, labels = c.floats(2, 2, 3), c.floats(3, 4), c.floats(3)
    outputs = [c.layers.MaxNumBoundingBoxes(2)(image)]
    for count in (2, 5):
        layer = c.layers.MaxNumBoundingBoxes(count, bounding_box_format="xyxy")
        result = layer({"images": image, "bounding_boxes": {"boxes": boxes, "labels": labels}})
        outputs += [result["images"], result["bounding_boxes"]["labels"], result["bounding_boxes"]["boxes"]]
    return outputs


@case(suffixes=("keras",))
def split_text(c: Case) -> Any:
    words = c.given(np.array([["b", "a", ""], ["Z z", "c", "b"]]))
    options = {"standardize": None, "split": None}
    adapted = c.layers.TextVectorization(**options)
    adapted.adapt([["a", "b", "b"]])
    c.keeps_weights = True
    outputs = [adapted(words)]
    for more in ({"output_sequence_length": 2}, {"output_sequence_length": 5}, {"output_mode": "count"}):
        outputs.append(c.layers.TextVectorization(vocabulary=["a", "b", "c"], **options, **more)(words))
    return outputs


@case(since=(3, 16), suffixes=("keras",))
def feature_space(c: Case) -> Any:
    import tensorflow as tf

    kinds = {"a": "float", "b": "float_normalized", "c": "float_discretized", "d": "integer_categorical"}
    space = c.keras.utils.FeatureSpace(kinds, num_discretization_bins=3)
    columns = {"a": c.normal(6), "b": c.normal(6), "c": c.normal(6), "d": np.arange(6) % 3}
    space.adapt(tf.data.Dataset.from_tensor_slices(columns))
    c.keeps_weights = True
    for name, tensor in space.get_inputs().items():
        c.inputs.append(tensor)
        c.samples.append(columns[name][:2, None].astype(tensor.dtype))
    return [space.get_encoded_features()]
