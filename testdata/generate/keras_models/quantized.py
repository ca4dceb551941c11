"""Models after Keras 3's `model.quantize()`."""

from typing import Any

from .case import Case, case


def quantize(c: Case, outputs: list[Any], *arguments: Any, **options: Any) -> Any:
    model = c.keras.Model(c.inputs, outputs)
    c.randomize(model)
    c.keeps_weights = True
    model.quantize(*arguments, **options)
    return model


def projections(c: Case) -> list[Any]:
    L = c.layers
    x = c.floats(3, 5)
    outputs = [L.Dense(3, "relu")(x), L.Dense(4, use_bias=False)(x), L.Embedding(6, 5)(c.tokens())]
    outputs.append(L.EinsumDense("abc,cde->abde", (3, 2, 3), bias_axes="de")(x))
    outputs.append(L.EinsumDense("abc,dce->abed", (3, 2, 4))(x))
    outputs.append(L.EinsumDense("abc,bcd->ad", (3,))(x))
    # Early releases fail to quantize an equation with an ellipsis.
    if c.release >= (3, 16):
        outputs.append(L.EinsumDense("...c,cd->...d", (2,))(x))
    return outputs


@case(since=(3, 3), every_release=True)
def quantized_int8(c: Case) -> Any:
    return quantize(c, projections(c), "int8")


@case(since=(3, 14), suffixes=("keras",))
def quantized_int4(c: Case) -> Any:
    return quantize(c, projections(c), "int4")


@case(since=(3, 14), suffixes=("keras",), every_release=True)
def quantized_int4_blocks(c: Case) -> Any:
    return quantize(c, projections(c), config=c.keras.quantizers.Int4QuantizationConfig(block_size=2))


@case(since=(3, 14), suffixes=("keras",), every_release=True)
def quantized_int4_channels(c: Case) -> Any:
    return quantize(c, projections(c), config=c.keras.quantizers.Int4QuantizationConfig(block_size=-1))


@case(since=(3, 14), suffixes=("keras",))
def quantized_weights_only(c: Case) -> Any:
    return quantize(c, projections(c), config=c.keras.quantizers.Int8QuantizationConfig(activation_quantizer=None))


@case(since=(3, 14), suffixes=("keras",))
def quantized_attention(c: Case) -> Any:
    x = c.floats(3, 5)
    table = c.layers.ReversibleEmbedding(6, 5)
    outputs = [c.layers.MultiHeadAttention(2, 3)(x, x), table(c.tokens()), table(x, reverse=True)]
    return quantize(c, outputs, "int8")


@case(since=(3, 14), suffixes=("keras",))
def refused_float8(c: Case) -> Any:
    return quantize(c, [c.layers.Dense(2)(c.floats(3))], "float8")
