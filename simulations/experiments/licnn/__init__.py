"""Experiments on LICNN's attention and saliency maps."""
