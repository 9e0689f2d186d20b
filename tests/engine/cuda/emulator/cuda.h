// What the kernels use of CUDA, for g++. threads.cpp runs them. Like NVRTC, it has no headers.
#define asin __builtin_asin
#define asinf __builtin_asinf
#define asinh __builtin_asinh
#define asinhf __builtin_asinhf
#define atan __builtin_atan
#define atanf __builtin_atanf
#define copysign __builtin_copysign
#define copysignf __builtin_copysignf
#define cos __builtin_cos
#define cosf __builtin_cosf
#define exp __builtin_exp
#define fabs __builtin_fabs
#define fabsf __builtin_fabsf
#define fma __builtin_fma
#define fmaf __builtin_fmaf
#define isfinite __builtin_isfinite
#define llrint __builtin_llrint
#define log __builtin_log
#define log1p __builtin_log1p
#define memcpy __builtin_memcpy
#define sin __builtin_sin
#define sinf __builtin_sinf
#define sqrt __builtin_sqrt
#define sqrtf __builtin_sqrtf

#define __CUDACC_RTC__
#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
// Blocks run one at a time, so one copy serves as each block's own. The loader makes the arrays
// that kernels declare inside functions static.
#define __shared__

struct Index { unsigned x; };
extern "C" Index threadIdx, blockIdx, blockDim;
extern "C" int emulated_block_barrier(int holds, int line);
extern "C" unsigned long long emulated_exchange(unsigned long long value, int gap, int line);
extern "C" [[noreturn]] void emulated_failure(const char *message);

#define __syncthreads() emulated_block_barrier(1, __LINE__)
#define __syncthreads_and(holds) emulated_block_barrier(holds, __LINE__)
#define __syncwarp() emulated_exchange(0, 0, __LINE__)
#define __trap() emulated_failure("the kernel trapped")
#define __shfl_xor_sync(mask, value, gap) emulated_shuffle(mask, value, gap, __LINE__)

template <class T> T emulated_shuffle(unsigned mask, T value, int gap, int line)
{
    if (mask != 0xffffffffu) emulated_failure("only whole warps can shuffle here");
    unsigned long long bits = 0;
    memcpy(&bits, &value, sizeof value);
    bits = emulated_exchange(bits, gap, line);
    memcpy(&value, &bits, sizeof value);
    return value;
}

template <class T> T __ldg(const T *address) { return *address; }

inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b)
{
    return (unsigned __int128)a * b >> 64;
}

inline void atomicMin(unsigned long long *address, unsigned long long value)
{
    if (value < *address) *address = value;
}

inline void atomicAdd(unsigned long long *address, unsigned long long value) { *address += value; }

// Calls a kernel with arguments as CUDA gets them: raw bytes, a parameter at a time.
template <class... Parameters> struct Entry {
    static constexpr long sizes[] = {sizeof(Parameters)..., 0};

    template <void (*kernel)(Parameters...)> static void call(void **arguments)
    {
        struct InOrder {
            InOrder(const Parameters &...values) { kernel(values...); }
        };
        InOrder{*(Parameters *)*arguments++...};
    }
};

template <class... Parameters> Entry<Parameters...> entry_of(void (*)(Parameters...));

#define EMULATE(kernel)                                                                       \
    typedef decltype(entry_of(kernel)) KernelEntry;                                           \
    extern "C" const long *parameter_sizes() { return KernelEntry::sizes; }                   \
    extern "C" void entry(void **arguments) { KernelEntry::call<kernel>(arguments); }
