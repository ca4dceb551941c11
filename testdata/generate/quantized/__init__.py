"""The models that record_quantized.py records, by what makes them hard to quantize."""
