"""`matrix` with the section in every format through every interface. It takes hours."""

from functools import partial

from benchmarks import matrix

run = partial(matrix.run, whole=True)
