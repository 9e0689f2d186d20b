/* What kernels are given. sgmc/_engine/backends/cuda/arguments.py reads these declarations to check and
 * pack each launch, so a line holds one field, and every field takes eight bytes or is a struct.
 * A pointer marked "or null" may be left out. What changes at each step follows a kernel's structs,
 * as 64-bit integers and pointers. */
#pragma once

#include "rows.h"

#define SGMC_METHOD __device__ __forceinline__

typedef sgmc_real real;

/* x -> x * diagonal + (x @ left) @ right, as sgmc._core.metric.LinearMap, with rank <= dim. */
struct Linear {
    int64_t rank;
    const real *diagonal;   // or null
    const real *left;       // or null
    const real *right;      // or null
};

struct Layout {
    int64_t chains;
    int64_t dim;
    int64_t parts;          // blocks that share a chain
    int64_t block_bytes;    // of working space
    double *workspace;      // or null, for shared memory
};

struct Run {
    uint64_t key;
    int64_t n_steps;
    int64_t refresh;
    int64_t metropolis;
    int64_t moves;          // as sgmc._engine.integrators.Integrator
    int64_t kicked;
    int64_t memory;         // numbers a chain
    double epsilon;         // RMSprop's, or 0 without it
    const real *limit;
};

/* The target sees centre + forward(x). */
struct Metric {
    const real *centre;     // or null: it sees x
    Linear forward;
    Linear backward;
};

struct State {
    real *position;
    real *momentum;         // or null, unless the loop keeps it
    real *memory;           // or null
    double *tallies;        // or null, without a Metropolis test
    uint64_t *trouble;      // the least (iteration - first) << 32 | chain that diverged
};

struct Chunk {
    int64_t first;
    int64_t end;
    const real *rows;       // [iteration][coefficient][width]
    int64_t row_stride;     // 0 when all iterations share one row
    int64_t width;
    double learning;        // RMSprop's rate
};

struct Draws {
    int64_t next_kept;
    int64_t thin;
    int64_t count;
    real *values;           // [chain][draw][j]
};

/* Point i is chain i at the gradient number asked for or, in a series, chain 0 at that number + i. */
struct Request {
    uint64_t key;
    int64_t series;
    const real *points;
    real *gradient;         // [point][part][j]
    double *density;        // or null; [point][part]
};

struct Analytic {
    double noise;           // the sd added to each gradient
    const real *mean;       // or null
    Linear precision;
};

/* Row-major, or CSR when `indptr` is set. */
struct Design {
    int64_t n_rows;
    int64_t columns;
    const real *values;
    const int64_t *indptr;      // or null
    const int32_t *indices;     // or null
};

struct Batches {
    int64_t size;               // 0: all the data
    int64_t scheme;
    int64_t height;
    int64_t width;
    const sgmc_alias *alias;    // or null
    const int64_t *exact;       // or null
    int64_t drawn;              // the size, less the exact rows
};

struct Prior {
    int64_t kind;
    const real *loc;            // or null, for a scale that the family lacks
    const real *inverse_scale;  // or null
    const real *df;             // or null
    Linear coupling;
};

struct Expansion {
    int64_t order;
    const real *centre;         // or null
    const real *gradient;       // or null
    Linear hessian;
};

struct Regression {
    Design X;
    const real *y;
    const real *offset;         // or null
    const real *weights;        // or null
    int64_t family;
    int64_t predictors;
    double df;
    Prior prior;
    Prior scale_prior;
    Batches batches;
    Expansion expansion;
};
