/* The C interface of sgmc, for C99 and C++. There is nothing to link against.
 *
 * An extension built against one release works with every later one. Fields and functions are only
 * ever added, at the end of their struct, and each addition raises SGMC_ABI_VERSION. sgmc reads
 * only the fields that a target's version had, and zero in a new field keeps the old behaviour. */
#ifndef SGMC_H
#define SGMC_H

#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SGMC_ABI_VERSION 1
/* The name of a capsule that holds a pointer to an sgmc_target. */
#define SGMC_TARGET_CAPSULE "sgmc.target"

/* Define SGMC_FLOAT32 before including this file to work in single precision. */
#ifdef SGMC_FLOAT32
typedef float sgmc_real;
#else
typedef double sgmc_real;
#endif

/* One request for gradients, for a tile of `lanes` chains. Only sgmc makes these.
 * Coordinate j of lane l stands at [j * lanes + l]. */
typedef struct {
    int64_t lanes;              /* at most the target's max_lanes */
    const sgmc_real *x;         /* not finite on a trajectory that has blown up */
    sgmc_real *gradient;        /* out: the gradient of the log density */
    double *log_density;        /* out: one value a lane; NULL when not wanted */
    const float *noise;         /* standard normals shaped like x, if the target is noisy */
    int64_t batch;              /* rows a lane; 0 means all the data */
    const int64_t *rows;        /* row i of lane l stands at [l * batch + i] */
    const sgmc_real *row_scale; /* 1 / (batch * probability) of each of those rows */
    void *scratch;              /* scratch_bytes, private to this tile, zero at first */
    uint64_t key;               /* with the next two, addresses a target's own random numbers */
    int64_t chain;              /* the number of lane 0's chain */
    int64_t index;              /* the number of this gradient */
} sgmc_request;

/* Called without the GIL, from several threads at once. Returns 1, or 0 on failure. */
typedef int (*sgmc_evaluate)(void *data, const sgmc_request *request);

/* Begin with sgmc_new_target, and then set the fields that you need. */
typedef struct {
    int32_t version;            /* SGMC_ABI_VERSION */
    int32_t real_bytes;         /* sizeof(sgmc_real) */
    int32_t has_log_density;    /* whether `evaluate` fills in log_density when asked */
    int32_t noisy;              /* whether it wants request->noise */
    int64_t dim;
    int64_t max_lanes;
    int64_t scratch_bytes;
    int64_t n_rows;             /* of the data that batches are drawn from; 0 for no batches */
    const char *const *names;   /* `dim` UTF-8 strings, or NULL */
    void *data;
    sgmc_evaluate evaluate;
    /* Optional, in one dimension with no rows: the same gradient, by value. A lone scalar chain is
     * bound by latency, and most of that is x and the gradient passing through memory. */
    sgmc_real (*scalar_gradient)(void *data, sgmc_real x, float noise);
} sgmc_target;

static inline sgmc_target sgmc_new_target(int64_t dim, sgmc_evaluate evaluate, void *data)
{
    sgmc_target target;
    memset(&target, 0, sizeof target);
    target.version = SGMC_ABI_VERSION;
    target.real_bytes = (int32_t)sizeof(sgmc_real);
    target.dim = dim;
    target.max_lanes = 1;
    target.data = data;
    target.evaluate = evaluate;
    return target;
}

/* The rest needs Python.h to be included first. */
#ifdef Py_PYTHON_H

/* An sgmc.Chain, on loan to C. Use each handle from one thread at a time. */
typedef struct sgmc_handle sgmc_handle;

/* Only sgmc makes these. */
typedef struct {
    /* With the GIL. On failure these set an exception, and return NULL or -1. */

    /* A new capsule with a copy of the struct. It keeps alive `owner`, which may be NULL. */
    PyObject *(*wrap)(const sgmc_target *target, PyObject *owner);
    /* Borrow a chain for at most `draws` draws. Its schedules are evaluated here. */
    sgmc_handle *(*open)(PyObject *chain, int64_t draws);
    /* Free the handle and give the chain back. Raises whatever made `advance` fall short. */
    int (*close)(sgmc_handle *handle);

    /* With or without the GIL. */

    int64_t (*chains)(const sgmc_handle *handle);
    int64_t (*dim)(const sgmc_handle *handle);
    /* Write the next n draws to out[chains][n][dim], on the calling thread. Returns how many every
     * chain made. If that is less than n, later calls make none, and `close` says why. */
    int64_t (*advance)(sgmc_handle *handle, int64_t n, sgmc_real *out);
} sgmc_api;

/* With the GIL. The table is constant, and lasts as long as the process. Returns NULL, with an
 * exception set, if sgmc is missing or is older than this header. */
static inline const sgmc_api *sgmc_import(void)
{
    const sgmc_api *api = NULL;
    PyObject *capsule, *module = PyImport_ImportModule("sgmc");
    if (!module) return NULL;
    capsule = PyObject_CallMethod(module, "_c_api", "ii", SGMC_ABI_VERSION, (int)sizeof(sgmc_real));
    if (capsule) api = (const sgmc_api *)PyCapsule_GetPointer(capsule, "sgmc.api");
    Py_XDECREF(capsule);
    Py_DECREF(module);
    return api;
}

#endif

#ifdef __cplusplus
}
#endif

#endif
