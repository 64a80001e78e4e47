"""The cell kernel: scatter ∘ integrate ∘ point function ∘ evaluate ∘ gather.

In libCEED's terms, gather is the element restriction, evaluate the basis, and the point function
the QFunction. A `form` describes an operator; `primitive` runs it with `xla`, `cpu`, `gpu` or
`tpu`.
"""
