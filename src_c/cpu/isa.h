/* What the processor and operating system can run. */
#ifndef SGMC_ISA_H
#define SGMC_ISA_H

static int sgmc_has_avx2(void)
{
#ifdef __x86_64__
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#else
    return 0;
#endif
}

#endif
