"""Cross-products: the accumulator behind the bivariate test, the regression and CPA."""

from .cross_products import CrossProducts
