"""Models from TensorFlow Model Optimization."""

from typing import Any

from .case import Case, case


def small_network(c: Case, *more: Any) -> Any:
    L = c.layers
    layers = [L.Conv2D(3, 2), L.BatchNormalization(), L.ReLU(), *more]
    layers += [L.Flatten(), L.Dense(4, "relu"), L.Dense(3, "sigmoid")]
    model = c.sequential(c.normal(2, 4, 4, 2), layers)
    c.randomize(model)
    c.keeps_weights = True
    return model


def with_new_input(c: Case, model: Any) -> Any:
    c.inputs = model.inputs
    return model


@case(until=(3, 0))
def qat(c: Case) -> Any:
    import tensorflow_model_optimization as tfmot

    L = c.layers
    more = [L.DepthwiseConv2D(2, activation="relu"), L.Conv2DTranspose(2, 2), L.Activation("relu")]
    model = tfmot.quantization.keras.quantize_model(small_network(c, *more, L.AveragePooling2D()))
    model(c.normal(8, 4, 4, 2), training=True)
    return with_new_input(c, model)


@case(until=(3, 0))
def pruned(c: Case) -> Any:
    import tensorflow_model_optimization as tfmot

    model = tfmot.sparsity.keras.prune_low_magnitude(small_network(c))
    for weight in model.weights:
        if "mask" in weight.name:
            weight.assign((c.normal(*weight.shape) > 0).astype("float32"))
    return with_new_input(c, model)


@case(until=(3, 0))
def clustered(c: Case) -> Any:
    import tensorflow_model_optimization as tfmot

    start = tfmot.clustering.keras.CentroidInitialization.LINEAR
    model = tfmot.clustering.keras.cluster_weights(small_network(c), 4, start)
    return with_new_input(c, model)


@case(until=(3, 0))
def clustered_sparse(c: Case) -> Any:
    import tensorflow_model_optimization as tfmot
    from tensorflow_model_optimization.python.core.clustering.keras.experimental import cluster

    model = small_network(c)
    for weight in model.weights:
        if "kernel" in weight.name:
            weight.assign(weight.numpy() * (abs(weight.numpy()) > 0.3))
    start = tfmot.clustering.keras.CentroidInitialization.LINEAR
    model = cluster.cluster_weights(model, 5, start, preserve_sparsity=True)
    # A step of training moves every centroid, also the one that has to be zero.
    for weight in model.weights:
        if "centroids" in weight.name:
            weight.assign(weight + 0.01)
    return with_new_input(c, model)
