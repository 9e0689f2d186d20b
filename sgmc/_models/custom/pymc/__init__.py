"""Models written in PyMC or Bambi. Importing this package imports PyMC."""

from sgmc._core.extras import optional

optional("pymc", "pymc")
