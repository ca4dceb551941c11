"""A seeded sweep of TensorFlow's stateless operators, one module per family."""
