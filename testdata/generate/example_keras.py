"""Trains the example of docs/keras.md, on the digits of the README's example.

usage: python testdata/generate/example_keras.py    (needs tensorflow, keras and tf_keras)
"""

import keras
from example import FOLDER, SIZE, digits


def main() -> None:
    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((SIZE, SIZE, 1), name="image"),
            layers.Conv2D(8, 3, activation="relu"),
            layers.MaxPooling2D(),
            layers.Conv2D(16, 3, strides=2, activation="relu"),
            layers.Flatten(),
            layers.Dense(10, name="logits"),
        ]
    )
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(*digits(3000, 0), epochs=8, verbose=0)
    # A model without its optimizer makes a smaller file.
    keras.Sequential([keras.Input((SIZE, SIZE, 1), name="image"), *model.layers]).save(FOLDER / "model.keras")


if __name__ == "__main__":
    main()
