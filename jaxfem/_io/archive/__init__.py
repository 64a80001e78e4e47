"""Save and load values as data alone.

`file` is the container, `tree` turns a value into JSON and arrays, and `kinds` lists the classes.
"""

from .file import load as load
from .file import save as save
