"""Products of dense blocks with gathered entries, as in sparse matrices and their factors."""

from .primitive import block_products as block_products
