"""The instruction sets and compiler flags. setup.py reads this too, so it imports nothing."""

# What each needs of the processor, from the narrowest to the widest. A new feature also goes in
# src_c/cpu/processor.c.
FEATURES = {
    "baseline": (),
    "avx2": ("avx2", "fma"),
    "avx512": ("avx2", "fma", "avx512f", "avx512dq", "avx512bw", "avx512vl"),
}

# -ffast-math would change the floating-point mode of the whole process, so only the two flags
# that vectorising needs are set. src_c/include/real.h says why contraction is off.
FLAGS = ("-O3", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off")
ISA_FLAGS = {isa: [f"-m{feature}" for feature in features] for isa, features in FEATURES.items()}
ISA_FLAGS["avx512"].append("-mprefer-vector-width=512")
