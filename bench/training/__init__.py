"""Cells and pixels in, results out."""
