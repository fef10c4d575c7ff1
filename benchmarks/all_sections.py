"""`sections` with every format through every interface."""

from functools import partial
from itertools import product

from benchmarks import sections
from benchmarks.interfaces import INTERFACES
from benchmarks.slides import FORMATS

run = partial(sections.run, pairs=list(product(INTERFACES, FORMATS)))
