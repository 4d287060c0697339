"""Decoders of image files. Each returns upright `Samples` at the file's own bit depth."""
