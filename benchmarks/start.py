"""What a user waits for in a new process: the import, and the README's program.

python benchmarks/start.py
"""

import re
import subprocess
import sys
from pathlib import Path

from timing import timed

IMPORT = """
import time, equinox, jax
start = time.perf_counter()
import jaxfem
print(time.perf_counter() - start)
"""


def run(program):
    return subprocess.check_output([sys.executable, "-c", program], text=True)


if __name__ == "__main__":
    times = sorted(float(run(IMPORT)) for _ in range(5))
    print(f"Importing jaxfem after JAX and Equinox: {times[2]:.2f} s")
    readme = (Path(__file__).parents[1] / "README.md").read_text("utf-8")
    printed, seconds = timed(lambda: run(re.findall(r"```python\n(.*?)```", readme, re.S)[0]))
    print(f"{printed}The README's program: {seconds:.0f} s")
