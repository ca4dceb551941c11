"""Layers and small networks from Flax, and from Keras on JAX."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import keras
import numpy as np
from keras import layers

from .case import Input, Record, add, draw, floats, ints, record_function


def trained(parameters: list[Any]) -> list[np.ndarray]:
    """Stands in for training. A parameter that starts as ones, such as a variance, stays positive."""
    rng = np.random.default_rng(0)
    steps = [rng.integers(-16, 17, value.shape) / 32 for value in parameters]
    return [
        (step + np.all(np.asarray(value) == 1)).astype(np.float32)
        for step, value in zip(steps, parameters, strict=True)
    ]


def flax_case(name: str, forward: Callable[[Any], Any], spec: Input, **expectations: Any) -> None:
    class Network(nn.Module):
        @nn.compact
        def __call__(self, x: Any) -> Any:
            return forward(x)

    def make_record() -> Record:
        parameters, structure = jax.tree.flatten(jax.jit(Network().init)(jax.random.key(0), *draw(name, [spec])))
        variables = structure.unflatten(trained(parameters))
        return record_function(name, lambda x: Network().apply(variables, x), [spec], **expectations)

    add(f"flax/{name}", make_record)


def keras_case(name: str, forward: Callable[[Any], Any], spec: Input, **expectations: Any) -> None:
    def make_record() -> Record:
        inputs = keras.Input(spec.shape[1:], dtype=spec.dtype)
        model = keras.Model(inputs, forward(inputs))
        model.set_weights(trained(model.get_weights()))
        return record_function(name, lambda x: model(x, training=False), [spec], **expectations)

    add(f"keras/{name}", make_record)


IMAGE = floats(1, 8, 8, 4)
IMAGES = floats(2, 8, 8, 4, symbolic="b, 8, 8, 4")
SEQUENCE = floats(1, 5, 8)
TOKENS = ints(1, 6, low=0, high=12)


def flax_residual(x: Any) -> Any:
    y = nn.relu(nn.BatchNorm(use_running_average=True)(nn.Conv(4, (3, 3))(x)))
    y = nn.max_pool(nn.relu(x + nn.Conv(4, (3, 3), feature_group_count=4)(y)), (3, 3), (2, 2), "SAME")
    return nn.log_softmax(nn.Dense(3)(nn.avg_pool(y, (2, 2), (2, 2)).mean((1, 2))))


def flax_decoder(tokens: Any) -> Any:
    embed = nn.Embed(12, 8)
    x = embed(tokens)
    x += nn.MultiHeadDotProductAttention(2)(nn.LayerNorm()(x), mask=nn.make_causal_mask(tokens))
    x += nn.Dense(8)(nn.gelu(nn.Dense(16)(nn.LayerNorm()(x))))
    return embed.attend(nn.RMSNorm()(x))


flax_case("residual", flax_residual, IMAGE, max_operators=8, micro=True)
flax_case("residual_any_batch", flax_residual, IMAGES, max_operators=8)
flax_case("decoder", flax_decoder, TOKENS, max_operators=58, micro=True)
flax_case("decoder_any_length", flax_decoder, ints(2, 6, low=0, high=12, symbolic="b, t"))
flax_case("layer_norm", lambda x: nn.LayerNorm()(x), SEQUENCE, max_operators=9, micro=True)
flax_case("group_norm", lambda x: nn.GroupNorm(2)(x), IMAGE, micro=True)
flax_case("instance_norm", lambda x: nn.InstanceNorm()(x), IMAGE)
flax_case("prelu", lambda x: nn.PReLU()(x), IMAGE, max_operators=1)
flax_case("upsample", lambda x: nn.ConvTranspose(2, (3, 3), (2, 2))(x), IMAGE, micro=True)
flax_case("circular", lambda x: nn.Conv(2, (3,), padding="CIRCULAR")(nn.Conv(2, (3,), padding="CAUSAL")(x)), SEQUENCE)
flax_case("lstm", lambda x: nn.RNN(nn.OptimizedLSTMCell(4))(x), SEQUENCE, micro=True)
flax_case("bidirectional", lambda x: nn.Bidirectional(nn.RNN(nn.GRUCell(3)), nn.RNN(nn.GRUCell(3)))(x), SEQUENCE)


def keras_mobile(x: Any) -> Any:
    y = layers.ReLU(6)(layers.BatchNormalization()(layers.Conv2D(4, 3, 2, "same")(x)))
    y = layers.DepthwiseConv2D(3, padding="same", activation="hard_swish")(y)
    gate = layers.Conv2D(4, 1, activation="sigmoid")(layers.GlobalAveragePooling2D(keepdims=True)(y))
    y = layers.AveragePooling2D(3, 2, "same")(layers.Multiply()([y, gate]))
    return layers.Dense(3, activation="softmax")(layers.Dropout(0.5)(layers.Flatten()(y)))


def keras_encoder(tokens: Any) -> Any:
    x = layers.Embedding(12, 8, mask_zero=True)(tokens)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x))
    return layers.GlobalAveragePooling1D()(layers.Dense(8, activation="gelu")(x))


def keras_unet(x: Any) -> Any:
    y = layers.MaxPooling2D()(layers.SeparableConv2D(3, 3, padding="same", activation="elu")(x))
    larger = [layers.UpSampling2D()(y), layers.UpSampling2D(interpolation="bilinear")(y)]
    return layers.Concatenate()([*larger, layers.Conv2DTranspose(2, 3, 2, "same", activation="relu")(y)])


keras_case("mobile", keras_mobile, IMAGE, max_operators=11, micro=True)
keras_case("mobile_any_batch", keras_mobile, IMAGES, max_operators=11)
keras_case("encoder", keras_encoder, TOKENS, micro=True)
keras_case("encoder_any_batch", keras_encoder, ints(2, 6, low=0, high=12, symbolic="b, 6"))
keras_case("unet", keras_unet, IMAGE, max_operators=8, micro=True)
keras_case("layer_norm", lambda x: layers.LayerNormalization()(x), SEQUENCE, max_operators=9)
keras_case("group_norm", lambda x: layers.GroupNormalization(2)(x), IMAGE)
keras_case("gelu", lambda x: layers.Dense(4, activation="gelu")(x), SEQUENCE, max_operators=2)
keras_case("prelu", lambda x: layers.LeakyReLU()(layers.PReLU()(x)), SEQUENCE, max_operators=2)
keras_case(
    "conv_1d", lambda x: layers.AveragePooling1D(2)(layers.Conv1D(3, 3, padding="causal")(x)), SEQUENCE, micro=True
)
keras_case(
    "recurrent", lambda x: layers.GRU(3)(layers.Bidirectional(layers.LSTM(2, return_sequences=True))(x)), SEQUENCE
)
keras_case(
    "masked_lstm",
    lambda x: layers.LSTM(3)(layers.Embedding(12, 4, mask_zero=True)(x)),
    ints(2, 6, low=0, high=3, symbolic="b, 6"),
)
