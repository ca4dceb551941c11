"""Small Keras models that cover each layer across its options."""
