"""Every kernel through NVIDIA's own compiler."""

import pytest
from nvrtc import ARCHITECTURES, compile_for, has_a_thread_a_chain

from sgmc.backends.cuda import launch, signature, source


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("variant", source.variants(), ids=str)
def test_variant(variant, architecture):
    fields = signature.parameters(variant)
    records = signature.pack(variant, dict.fromkeys(field.name for field in fields))
    sizes = "".join(
        f"static_assert(sizeof({field.struct}) == {record.nbytes});\n"
        for field, record in zip(fields, records, strict=True)
    )
    usage = compile_for(variant.source() + sizes, architecture)
    assert usage.shared + launch.SHARED_BYTES <= 48 * 1024
    if has_a_thread_a_chain(variant):
        assert usage.spilled == usage.stack == 0
