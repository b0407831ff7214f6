"""The three accumulators that serve all statistics, and their kernels.

They are in class_moments.py, cross_products.py and histograms.py.
"""
