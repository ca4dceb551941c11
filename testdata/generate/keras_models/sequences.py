"""Recurrent layers, attention and masks."""

from typing import Any

import numpy as np

from .case import FORMATS, Case, case


@case(every_release=True)
def recurrent(c: Case) -> Any:
    L = c.layers
    x = c.floats(4, 3)
    h, cell = c.floats(2), c.floats(2)
    return [
        L.LSTM(2)(x),
        L.LSTM(2, return_sequences=True, return_state=True)(x, initial_state=[h, cell]),
        L.LSTM(2, "relu", "hard_sigmoid", use_bias=False, go_backwards=True, unroll=True)(x),
        L.GRU(2, return_sequences=True, dropout=0.2)(x, initial_state=h),
        L.GRU(2, reset_after=False, recurrent_activation="hard_sigmoid")(x),
        L.SimpleRNN(2, return_sequences=True, go_backwards=True)(x),
        L.Bidirectional(L.GRU(2, use_bias=False))(x),
        L.TimeDistributed(L.Dense(2))(x),
    ]


@case()
def long_sequences(c: Case) -> Any:
    L = c.layers
    x = L.Masking()(c.given(c.normal(2, 36, 1).clip(0)))
    plain = c.floats(36, 1)
    return [L.GRU(2, return_sequences=True)(x), L.LSTM(2)(x), L.SimpleRNN(2)(plain)]


@case()
def cells(c: Case) -> Any:
    L = c.layers
    x = c.floats(4, 3)
    outputs = [
        L.RNN(L.LSTMCell(2), return_state=True)(x),
        L.RNN([L.GRUCell(3), L.LSTMCell(2), L.SimpleRNNCell(2)], return_sequences=True)(x),
        L.RNN([L.GRUCell(3), L.GRUCell(2)], go_backwards=True)(c.masked()),
    ]
    output, state = L.LSTMCell(2)(c.floats(3), [c.floats(2), c.floats(2)])
    outputs += [output, state[1]]
    if not c.is_keras_3:
        outputs.append(L.LSTM(2, time_major=True, return_sequences=True)(x))
    return outputs


@case()
def bidirectional(c: Case) -> Any:
    L = c.layers
    x = c.floats(4, 3)
    states = [c.floats(2), c.floats(2)]
    outputs = []
    for mode in ["concat", "sum", "mul", "ave", None]:
        outputs.append(L.Bidirectional(L.SimpleRNN(2, return_sequences=True), mode)(x))
    outputs.append(L.Bidirectional(L.GRU(2, return_state=True))(x, initial_state=states))
    backward = L.GRU(2, go_backwards=True)
    return [*outputs, L.Bidirectional(L.LSTM(2), backward_layer=backward)(x)]


@case()
def stateful(c: Case) -> Any:
    L = c.layers
    c.call_count = 3
    x = c.floats(3, 2, batch_size=2)
    return [L.GRU(2, stateful=True)(L.LSTM(2, stateful=True, return_sequences=True)(x))]


@case()
def convolutional_lstm(c: Case) -> Any:
    L = c.layers
    video = c.floats(3, 3, 3, 2)
    outputs = [L.ConvLSTM1D(2, 2, strides=2, return_state=True)(c.floats(3, 5, 2))]
    outputs.append(L.ConvLSTM2D(2, 2, padding="same", return_sequences=True)(video))
    outputs.append(L.ConvLSTM2D(1, 2, data_format=FORMATS[1], use_bias=False)(video))
    return [*outputs, L.ConvLSTM3D(1, 2, go_backwards=True)(c.floats(2, 2, 3, 2, 1))]


@case()
def time_distributed(c: Case) -> Any:
    L = c.layers
    video = c.floats(2, 3, 3, 2)
    inner = c.keras.Sequential([L.Conv2D(2, 2), L.BatchNormalization(), L.Flatten()])
    outputs = [L.TimeDistributed(inner)(video), L.TimeDistributed(L.MaxPooling2D())(video)]
    return [*outputs, L.TimeDistributed(L.GRU(2))(c.floats(2, 3, 2))]


@case(every_release=True)
def masked_sequential(c: Case) -> Any:
    L = c.layers
    layers = [L.Embedding(6, 3, mask_zero=True), L.Dropout(0.1), L.Dense(3)]
    layers += [L.Bidirectional(L.LSTM(2, return_sequences=True)), L.TimeDistributed(L.Dense(2))]
    return c.sequential(np.array([[0, 3, 1, 0], [2, 0, 5, 1]], "int32"), [*layers, L.GRU(2)])


@case(every_release=True)
def masks(c: Case) -> Any:
    L = c.layers
    a = c.masked()
    b = c.masked((0, 0, 2, 1, 4))
    plain = c.floats(5, 4)
    tensors = [kind()([a, b]) for kind in [L.Add, L.Multiply, L.Maximum]]
    tensors.append(L.Add()([a, plain]))
    # These releases cannot run their own concatenation of masks with a dynamic batch.
    if not (3, 4) <= c.release < (3, 12):
        tensors += [L.Concatenate()([a, b]), L.Concatenate()([a, plain]), L.Concatenate(1)([a, b])]
    layers = [L.LayerNormalization(), L.Conv1D(2, 1), L.GRU(2, return_sequences=True)]
    layers += [L.TimeDistributed(L.Dense(2)), L.Rescaling(2.0), L.ReLU()]
    tensors += [layer(a) for layer in layers]
    outputs = [L.GlobalAveragePooling1D()(tensor) for tensor in tensors]
    outputs.append(L.LSTM(2, return_sequences=True)(a, initial_state=[c.floats(2), c.floats(2)]))
    outputs.append(L.SimpleRNN(2)(plain, mask=L.Embedding(6, 1, mask_zero=True).compute_mask(c.inputs[0])))
    return [*outputs, L.GRU(2, go_backwards=True, zero_output_for_mask=True)(a)]


@case()
def attention(c: Case) -> Any:
    L = c.layers
    q, v, k = c.floats(3, 4), c.floats(5, 4), c.floats(5, 4)
    image = c.floats(2, 3, 2)
    allowed = c.given(np.tile(np.tri(3, 5, 1, "int32"), (2, 1, 1)))
    outputs = [
        L.Attention()([q, v]),
        L.Attention(use_scale=True, score_mode="concat")([q, v, k], return_attention_scores=True),
        L.Attention(use_scale=True)([q, q], use_causal_mask=True),
        L.AdditiveAttention()([q, v, k]),
        L.MultiHeadAttention(2, 3)(q, v, attention_mask=allowed),
        L.MultiHeadAttention(2, 2, 3, use_bias=False, output_shape=(2, 2))(q, v, k),
        L.MultiHeadAttention(1, 2)(query=q, value=q, return_attention_scores=True),
        L.MultiHeadAttention(2, 2)(image, image),
        L.MultiHeadAttention(2, 2, attention_axes=2)(image, image),
    ]
    if c.is_keras_3:
        outputs.append(L.GroupQueryAttention(2, 4, 2)(q, q, use_causal_mask=True))
        outputs.append(L.GroupQueryAttention(2, 2, 1, use_gate=True)(q, v))
        outputs.append(L.MultiHeadAttention(2, 2, use_gate=True, sliding_window=2)(v, v))
    return outputs


@case(every_release=True)
def masked_attention(c: Case) -> Any:
    L = c.layers
    outputs = []
    for dropout in [0.0, 0.1]:
        x = c.masked()
        attended = L.MultiHeadAttention(2, 2, dropout=dropout)(x, x)
        outputs += [attended, L.GlobalAveragePooling1D()(L.Add()([x, attended]))]
    x = c.masked()
    # Keras 3.4 and 3.5 cannot build this layer with a mask.
    if c.release not in [(3, 4), (3, 5)]:
        outputs.append(L.Attention()([x, x], use_causal_mask=True))
    allowed = c.given(np.array([[1, 0, 1], [0, 0, 0]], "float32"))
    return [*outputs, L.Softmax()(c.floats(3), mask=allowed)]
