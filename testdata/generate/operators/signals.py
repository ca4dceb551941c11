"""Fourier transforms, complex numbers and audio features."""

from typing import Any

import tensorflow as tf

from .case import Case, call, sweep


@sweep("RFFT RFFT2D IRFFT IRFFT2D", 24)
def fourier(c: Case, op: str) -> Any:
    lengths = [c.pick([1, 2, 4, 8, 8, 16, 3, 6, 7, 10]) for _ in range(2 if "2D" in op else 1)]
    sizes = [*lengths[:-1], lengths[-1] // 2 + 1] if op[0] == "I" else lengths
    shape = c.shape(0, 2) + [size + c.pick([0, 0, 2]) for size in sizes]
    if op[0] == "I" and c.chance():
        return call(op, tf.complex(c.input(shape), c.input(shape)), lengths)
    result = call(op, c.input(shape, "complex64" if op[0] == "I" else "float32"), lengths)
    return result if op[0] == "I" else c.pick([result, tf.abs(result), [tf.math.real(result), tf.math.imag(result)]])


@sweep("FFT IFFT FFT2D IFFT2D", 3)
def complex_fourier(c: Case, op: str) -> Any:
    return call(op, c.input(c.shape(2, 3), "complex64", fixed=[-1, -2]))


@sweep("Real Imag ComplexAbs Angle Conj", 4)
def parts(c: Case, op: str) -> Any:
    return call(op, c.input(c.shape(), "complex64"))


@sweep("Complex", 4)
def from_parts(c: Case, op: str) -> Any:
    shape = c.shape()
    return call(op, c.input(shape), c.operand(c.narrowed(shape)))


@sweep("AddV2.complex Sub.complex Mul.complex RealDiv.complex", 3)
def complex_arithmetic(c: Case, op: str) -> Any:
    shape = c.shape(1, 3)
    return call(op, c.input(shape, "complex64"), c.operand(c.narrowed(shape), "complex64"))


@sweep("RFFT.stft", 6)
def short_time(c: Case, _: str) -> Any:
    x, length = c.input([c.between(1, 2), c.between(30, 50)]), c.pick([8, 12, 16])
    spectrum = tf.signal.stft(x, length, c.pick([4, 5]), pad_end=c.chance())
    return tf.abs(spectrum) if c.chance(0.7) else tf.signal.inverse_stft(spectrum, length, 4)


@sweep("AudioSpectrogram", 14)
def spectrogram(c: Case, op: str) -> Any:
    x = c.input([c.between(20, 60), c.between(1, 2)], low=-1, high=1)
    return call(op, x, window_size=c.between(2, 20), stride=c.between(2, 12), magnitude_squared=c.chance())


@sweep("Mfcc", 12)
def mfcc(c: Case, op: str) -> Any:
    x = c.input([c.between(1, 2), c.between(1, 3), c.pick([33, 65, 129])], fixed=[2], low=0, high=9)
    options = {"upper_frequency_limit": 3500.0, "lower_frequency_limit": 80.0, "filterbank_channel_count": 16}
    options = {name: value for name, value in options.items() if c.chance()}
    return call(op, x, c.pick([8000, 16000, 44100]), dct_coefficient_count=c.pick([13, 13, 5]), **options)
