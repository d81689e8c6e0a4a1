"""Kernel matrices of whole data sets. Start reading at `matrix.gram`."""
