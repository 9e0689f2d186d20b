"""Every kernel through NVIDIA's own compiler."""

import pytest
from nvrtc import ARCHITECTURES, STEP_KERNELS, compile_for, has_a_thread_a_chain, name_of, variants
from pairwise import covering
from support import DTYPES

from sgmc._engine.backends.cuda import arguments, layout
from sgmc._engine.backends.cuda.kernels import LOOPS
from sgmc._engine.steps.table import STEP
from sgmc._models.analytic.cuda import SMALL_GAUSSIANS

NARROWER = [target for dim, target in SMALL_GAUSSIANS.items() if dim < max(SMALL_GAUSSIANS)]


def cases():
    """In the quick tests each kernel meets each of its loops, each dtype and each architecture.

    The widest of the small Gaussians stands for the rest, which are the same template.
    """
    names = dict.fromkeys(name_of(v) for v in variants() if v.loop and v.target not in NARROWER)
    quick = set(covering(names, LOOPS, DTYPES, ARCHITECTURES))
    for variant in variants():
        name, dtype = name_of(variant), variant.dtype.__name__
        if not variant.loop:
            quick.add((name, None, dtype, ARCHITECTURES[DTYPES.index(dtype)]))
        for architecture in ARCHITECTURES:
            marks = [] if (name, variant.loop, dtype, architecture) in quick else [pytest.mark.slow]
            words = *name.split(), variant.loop, dtype, architecture
            yield pytest.param(variant, architecture, marks=marks, id="-".join(filter(None, words)))


@pytest.mark.parametrize(("variant", "architecture"), list(cases()))
def test_variant(variant, architecture, request):
    sizes = "".join(
        f"static_assert(sizeof({field.struct}) == {arguments.pack(field, None).nbytes});\n"
        for field in variant.parameters()
        if field.members
    )
    # The kernels of single steps have a table in place of structs, and no working space.
    is_step = variant.kernel in STEP_KERNELS
    sizes += f"static_assert(sizeof(sgmc_array_step) == {STEP.itemsize});\n" if is_step else ""
    # Optimising takes most of the time, and of what is checked here it changes only the spills.
    # The slow cases optimise each kernel in each of its loops.
    is_optimised = has_a_thread_a_chain(variant) or request.node.get_closest_marker("slow")
    options = [] if is_optimised else ["--Ofast-compile=max"]
    usage = compile_for(variant.source() + sizes, architecture, *options)
    assert usage.shared + (0 if is_step else layout.SHARED_BYTES) <= 48 * 1024
    if has_a_thread_a_chain(variant):
        assert usage.spilled == usage.stack == 0
