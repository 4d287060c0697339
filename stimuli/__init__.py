"""The model's inputs: images, view sequences, scenes and data sets."""
