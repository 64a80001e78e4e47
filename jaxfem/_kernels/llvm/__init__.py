"""Machine code for the CPU, generated while a JAX program is lowered. It knows no finite elements.

`code` writes functions in LLVM's intermediate representation, and `elementary` adds vector
mathematics to it. `host` compiles them, and `ffi` lets XLA call them on its threads.
"""
