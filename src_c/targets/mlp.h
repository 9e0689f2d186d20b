/* A dense network's log posterior and its gradient. sgmc/_models/mlp/layers.py states the same passes.
 *
 * A layer's weights are a row-major matrix, inputs by outputs, whose last row is the biases. Each
 * block of activations ends in a column of ones, so the matrix products deal with the biases too. */
#ifndef SGMC_MLP_H
#define SGMC_MLP_H

#include "helpers.h"
#include "sgmc.h"
#include "thin_product.h"
#include "units.h"

/* Rows in a block: enough for BLAS to reach its speed, and few enough to stay in cache. */
#define SGMC_MLP_ROWS 512
/* Rows times weights. From here on, half a gradient takes far longer than handing it over. */
#define SGMC_MLP_SPLIT 8000000

typedef void sgmc_gemm(char *, char *, int *, int *, int *, sgmc_real *, const sgmc_real *, int *,
                       const sgmc_real *, int *, sgmc_real *, sgmc_real *, int *);

typedef struct {
    int64_t n_rows, layers, n_weights;
    const int64_t *widths;      /* layers + 1 of them, from the inputs to the outputs */
    const void *X;              /* float or double in any build, since X is never copied */
    int32_t wide, tanh, learned, regression, without_prior;
    int32_t threads;            /* that one gradient may use */
    sgmc_helper *helpers;
    const int64_t *indptr;      /* set if X is CSR */
    const int32_t *indices;
    const void *centre, *inverse_scale;   /* of X's type */
    const double *y;
    const double *gain;         /* a layer's factor; a learned scale multiplies it */
    double level, unit;         /* of a regression's response */
    sgmc_gemm *gemm;
} sgmc_mlp;

/* c = alpha op(a) op(b), for row-major matrices: BLAS sees all three transposed. */
static void sgmc_product(const sgmc_mlp *net, char *ops, int m, int n, int k, sgmc_real alpha,
                         const sgmc_real *a, int a_step, const sgmc_real *b, int b_step,
                         sgmc_real *c, int c_step)
{
    const int down = ops[0] == 'T' ? 1 : a_step, across = ops[0] == 'T' ? a_step : 1;
    sgmc_real zero = 0;
    if (ops[1] == 'N' && sgmc_is_thin(m, n, k))
        sgmc_thin_product((sgmc_thin){m, n, k, alpha, a, b, c, down, across, b_step, c_step});
    else
        net->gemm(ops + 1, ops, &n, &m, &k, &alpha, b, &b_step, a, &a_step, &zero, c, &c_step);
}

/* For half of the rows: the totals of a long pass, a gradient, and each layer's activations and
 * errors, with room for a thin product to read beyond them. */
static int64_t sgmc_mlp_half_bytes(const sgmc_mlp *net)
{
    int64_t units = -net->widths[0] - 1;
    for (int64_t l = 0; l <= net->layers; l++) units += 2 * (net->widths[l] + 1);
    const int64_t size = sgmc_round_up(net->n_weights, 16);
    return size * sizeof(double) + (size + units * SGMC_MLP_ROWS + SGMC_WIDTH) * sizeof(sgmc_real);
}

static int64_t sgmc_mlp_scratch_bytes(const sgmc_mlp *net)
{
    return 2 * sgmc_mlp_half_bytes(net) + net->layers * sizeof(double);
}

/* The work on rows `first` to `end` of a request, and what it finds. */
typedef struct {
    const sgmc_mlp *net;
    const sgmc_request *request;
    const double *gain;
    int64_t first, end;
    double *scratch;
    sgmc_real *gradient;
    double value, by_log_sigma;
} sgmc_mlp_part;

/* Column j's input, from an entry of X. Centring comes before any rounding to float, which keeps
 * the digits of a column that lies far from zero. */
SGMC_INLINE sgmc_real sgmc_mlp_input(const sgmc_mlp *net, const void *entry, int64_t j,
                                     const int wide)
{
    if (wide)
        return (*(const double *)entry - ((const double *)net->centre)[j])
               * ((const double *)net->inverse_scale)[j];
    return (*(const float *)entry - ((const float *)net->centre)[j])
           * ((const float *)net->inverse_scale)[j];
}

SGMC_INLINE void sgmc_mlp_gather(const sgmc_mlp *net, const int64_t *rows, int64_t n,
                                 sgmc_real *__restrict to, const int wide)
{
    const int64_t width = net->widths[0], item = wide ? 8 : 4, bytes = width * item;
    const char *X = net->X;
    const union { double wide; float narrow; } zero = {0};
    for (int64_t i = 0; i < n; i++, to += width + 1) {
        if (net->indptr) {
            for (int64_t j = 0; j < width; j++) to[j] = sgmc_mlp_input(net, &zero, j, wide);
            for (int64_t at = net->indptr[rows[i]]; at < net->indptr[rows[i] + 1]; at++)
                to[net->indices[at]] = sgmc_mlp_input(net, X + at * item, net->indices[at], wide);
        } else {
            /* A burst of prefetches would stall, so a coming row is fetched bit by bit. */
            const char *row = X + rows[i] * bytes;
            const char *coming = X + rows[sgmc_min(i + 1 + 2048 / bytes, n - 1)] * bytes;
            int64_t j = 0;
            for (; j + 16 <= width; j += 16) {
                __builtin_prefetch(coming + j * item);
                if (wide) __builtin_prefetch(coming + j * item + 64);
#pragma GCC unroll 1
                for (int64_t k = j; k < j + 16; k++)
                    to[k] = sgmc_mlp_input(net, row + k * item, k, wide);
            }
            __builtin_prefetch(coming + j * item);
            for (; j < width; j++) to[j] = sgmc_mlp_input(net, row + j * item, j, wide);
        }
        to[width] = 1;
    }
}

static void sgmc_mlp_activate(const sgmc_mlp *net, sgmc_real *a, int64_t n, int64_t width)
{
    const int64_t size = n * (width + 1);
    if (net->tanh)
        for (int64_t i = 0; i < size; i++) a[i] = sgmc_activation(1, a[i]);
    else
        for (int64_t i = 0; i < size; i++) a[i] = sgmc_activation(0, a[i]);
    for (int64_t i = width; i < size; i += width + 1) a[i] = 1;
}

static void sgmc_mlp_slope(const sgmc_mlp *net, sgmc_output error, sgmc_input a, int64_t size)
{
    if (net->tanh)
        for (int64_t i = 0; i < size; i++) error[i] = sgmc_error_by_sum(1, error[i], a[i]);
    else
        for (int64_t i = 0; i < size; i++) error[i] = sgmc_error_by_sum(0, error[i], a[i]);
}

/* The two likelihoods write the derivative by each output, and return the block's value. */
static double sgmc_mlp_softmax(const sgmc_mlp *net, const int64_t *rows, const sgmc_real *scale,
                               int64_t n, sgmc_output out, sgmc_output error, int with_value)
{
    const int64_t classes = net->widths[net->layers], step = classes + 1;
    double value = 0;
    for (sgmc_real *row = out; row < out + n * step; row += step) {
        sgmc_real top = row[0];
        for (int64_t k = 1; k < classes; k++) top = row[k] > top ? row[k] : top;
        for (int64_t k = 0; k < classes; k++) row[k] -= top;
    }
    for (int64_t i = 0; i < n * step; i++) error[i] = sgmc_class_odds(out[i]);
    for (int64_t i = 0; i < n; i++, out += step, error += step) {
        const int64_t label = (int64_t)net->y[rows[i]];
        const sgmc_real factor = scale ? scale[i] : 1;
        sgmc_real sum = 0;
        for (int64_t k = 0; k < classes; k++) sum += error[k];
        for (int64_t k = 0; k < classes; k++) error[k] *= -factor / sum;
        error[label] += factor;
        if (with_value) value += factor * (out[label] - log(sum));
    }
    return value;
}

static double sgmc_mlp_gaussian(const sgmc_mlp *net, const int64_t *rows, const sgmc_real *scale,
                                int64_t n, sgmc_input out, sgmc_output error, double log_sigma,
                                double *by_log_sigma)
{
    const double inverse = exp(-log_sigma);
    double squares = 0, count = 0;
    for (int64_t i = 0; i < n; i++) {
        const double factor = scale ? scale[i] : 1;
        const double r = (net->y[rows[i]] - net->level - net->unit * out[2 * i]) * inverse;
        error[2 * i] = factor * r * inverse * net->unit;
        squares += factor * r * r;
        count += factor;
    }
    squares += count * sgmc_noise_floor(net->unit, inverse);
    *by_log_sigma += squares - count;
    return -squares / 2 - count * log_sigma;
}

/* Set the part's gradient from one block of rows, and add to its sums. */
static void sgmc_mlp_block(sgmc_mlp_part *part, const int64_t *rows, const sgmc_real *scale,
                           int64_t n, sgmc_real *a)
{
    const sgmc_mlp *net = part->net;
    const int64_t *widths = net->widths, layers = net->layers;
    const sgmc_real *x = part->request->x, *w = x;
    const double *gain = part->gain;
    if (net->wide) sgmc_mlp_gather(net, rows, n, a, 1);
    else sgmc_mlp_gather(net, rows, n, a, 0);
    for (int64_t l = 0; l < layers; l++) {
        const int64_t in = widths[l] + 1, out = widths[l + 1];
        sgmc_real *next = a + SGMC_MLP_ROWS * in * (l ? 2 : 1);
        sgmc_product(net, "NN", n, out, in, gain[l], a, in, w, out, next, out + 1);
        if (l < layers - 1) sgmc_mlp_activate(net, next, n, out);
        a = next;
        w += in * out;
    }
    sgmc_real *error = a + SGMC_MLP_ROWS * (widths[layers] + 1);
    if (net->regression)
        part->value += sgmc_mlp_gaussian(net, rows, scale, n, a, error,
                                         w[net->learned * layers], &part->by_log_sigma);
    else
        part->value += sgmc_mlp_softmax(net, rows, scale, n, a, error,
                                        part->request->log_density != NULL);
    for (int64_t l = layers - 1; l >= 0; l--) {
        const int64_t in = widths[l] + 1, out = widths[l + 1];
        a -= SGMC_MLP_ROWS * in * (l ? 2 : 1);
        w -= in * out;
        sgmc_real *g = part->gradient + (w - x), *before = a + SGMC_MLP_ROWS * in;
        sgmc_product(net, "TN", in, out, n, gain[l], a, in, error, out + 1, g, out);
        if (!l) break;
        sgmc_product(net, "NT", n, in - 1, out, gain[l], error, out + 1, w, out, before, in);
        sgmc_mlp_slope(net, before, a, n * in);
        error = before;
    }
}

static void sgmc_mlp_rows(void *data)
{
    sgmc_mlp_part *part = data;
    const sgmc_request *request = part->request;
    const int64_t size = part->net->n_weights, padded = sgmc_round_up(size, 16);
    const int several = part->end - part->first > SGMC_MLP_ROWS;
    double *totals = part->scratch;
    sgmc_real *g = part->gradient;
    int64_t in_order[SGMC_MLP_ROWS];
    for (int64_t first = part->first; first < part->end; first += SGMC_MLP_ROWS) {
        const int64_t n = sgmc_min(part->end - first, SGMC_MLP_ROWS);
        if (!request->batch)
            for (int64_t i = 0; i < n; i++) in_order[i] = first + i;
        sgmc_mlp_block(part, request->batch ? request->rows + first : in_order,
                       request->batch ? request->row_scale + first : NULL, n,
                       (sgmc_real *)(totals + padded) + padded);
        if (several)
            for (int64_t i = 0; i < size; i++)
                totals[i] = (first > part->first ? totals[i] : 0) + g[i];
    }
    if (several)
        for (int64_t i = 0; i < size; i++) g[i] = totals[i];
}

/* Much work is always done in two halves, so that its bits do not depend on the threads. BLAS's
 * own threads round differently, and leave the gathering and the activations to one core. */
static void sgmc_mlp_halves(sgmc_mlp_part *part)
{
    const int64_t size = part->net->n_weights;
    sgmc_mlp_part other = *part;
    part->end = other.first = other.end / 2;
    other.scratch += sgmc_mlp_half_bytes(part->net) / sizeof(double);
    other.gradient = (sgmc_real *)(other.scratch + sgmc_round_up(size, 16));
    sgmc_helper *helper =
        part->net->threads > 1 ? sgmc_delegate(part->net->helpers, sgmc_mlp_rows, &other) : NULL;
    sgmc_mlp_rows(part);
    if (helper) sgmc_await(helper);
    else sgmc_mlp_rows(&other);
    for (int64_t i = 0; i < size; i++) part->gradient[i] += other.gradient[i];
    part->value += other.value;
    part->by_log_sigma += other.by_log_sigma;
}

/* Add `prior` times the standard normal prior to a layer's gradient. Returns w . g as it was
 * before, which is the likelihood's derivative by the log of the layer's scale. */
static double sgmc_mlp_shrink(sgmc_output g, sgmc_input w, int64_t size, sgmc_real prior)
{
    sgmc_vector sums = {0};
    double total = 0;
    int64_t i = 0;
    for (; i + SGMC_WIDTH <= size; i += SGMC_WIDTH) {
        sums = sgmc_vector_fma(sgmc_load(w + i), sgmc_load(g + i), sums);
        sgmc_store(g + i, sgmc_load(g + i) - prior * sgmc_load(w + i));
    }
    for (; i < size; g[i] -= prior * w[i], i++) total += w[i] * g[i];
    for (int k = 0; k < SGMC_WIDTH; k++) total += sums[k];
    return total;
}

static int sgmc_mlp_evaluate(void *data, const sgmc_request *request)
{
    const sgmc_mlp *net = data;
    const int64_t size = net->n_weights, layers = net->layers, last = size + net->learned * layers;
    const int64_t count = request->batch ? request->batch : net->n_rows;
    const sgmc_real *x = request->x;
    sgmc_real *g = request->gradient;
    double *gain = (double *)((char *)request->scratch + 2 * sgmc_mlp_half_bytes(net));
    for (int64_t l = 0; l < layers; l++)
        gain[l] = net->gain[l] * (net->learned ? exp(x[size + l]) : 1);
    sgmc_mlp_part part = {net, request, gain, 0, count, request->scratch, g, 0, 0};
    if (count >= 32 && count * size >= SGMC_MLP_SPLIT) sgmc_mlp_halves(&part);
    else sgmc_mlp_rows(&part);

    double value = part.value;
    const sgmc_real prior = !net->without_prior;
    for (int64_t l = 0, at = 0; l < layers; l++) {
        const int64_t n = (net->widths[l] + 1) * net->widths[l + 1];
        const double by_log_scale = sgmc_mlp_shrink(g + at, x + at, n, prior);
        if (net->learned) g[size + l] = by_log_scale - prior * x[size + l];
        at += n;
    }
    if (net->regression) {
        /* A half-normal prior on sigma / unit, with the Jacobian of the log. */
        const double square = pow(exp(x[last]) / net->unit, 2);
        g[last] = part.by_log_sigma + prior - prior * square;
        value += prior * (x[last] - square / 2);
    }
    if (request->log_density) {
        for (int64_t i = 0; i < last; i++) value -= prior * (double)x[i] * x[i] / 2;
        *request->log_density = value;
    }
    return 1;
}

#endif
