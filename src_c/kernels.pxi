# The extension module. setup.py compiles it once for each instruction set and dtype. Its parts
# are included and not imported, so that the compiler can inline across them.

cimport numpy as cnp
from libc.math cimport INFINITY, NAN, exp, fabs, isfinite, log, log1p, sqrt, sqrtf
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memcpy, memset

from headers cimport *

import numpy as np

cnp.import_array()

include "arrays.pxi"
include "batches.pxi"
include "streams.pxi"
include "targets/target.pxi"
include "targets/analytic.pxi"
include "targets/mixture.pxi"
include "targets/glm.pxi"
include "targets/mlp.pxi"
include "targets/callback.pxi"
include "targets/model.pxi"
include "targets/staged.pxi"
include "targets/lda.pxi"
include "targets/foreign.pxi"
include "centring.pxi"
include "tile.pxi"
include "gradient.pxi"
include "metropolis.pxi"
include "langevin.pxi"
include "friction.pxi"
include "leapfrog.pxi"
include "nuts.pxi"
include "subsampled.pxi"
include "passes.pxi"
include "statistics.pxi"
include "row_hashes.pxi"
include "runner.pxi"
include "streamed.pxi"
include "array_steps.pxi"
include "stepper.pxi"
include "api.pxi"
