"""The programs that record_programs.py records, by the TensorFlow style they are written in."""
