/* Checks the shared headers against exact values. It needs no Python, so it runs wherever a C
 * compiler and an emulator do. */
#include <stdio.h>
#include <stdlib.h>

#include "families.h"
#include "noise.h"
#include "rows.h"

typedef long double exact;

static const double ROUNDING = sizeof(sgmc_real) == 4 ? 1e-5 : 1e-12;
static const uint64_t KEY = 0x299F31D0A4093822;
static long checks, failures;

static void expect(const char *what, double at, exact found, exact wanted, exact allowed)
{
    checks++;
    if (!(fabsl(found - wanted) <= allowed) && failures++ < 20)
        printf("%s at %g: %.17Lg, not %.17Lg\n", what, at, found, wanted);
}

static void expect_relative(const char *what, double at, exact found, exact wanted)
{
    expect(what, at, found, wanted, ROUNDING * fabsl(wanted));
}

/* The known answers published with Random123. */
static void philox(void)
{
    const uint32_t known[3][4] = {{0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8},
                                  {0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD},
                                  {0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1}};
    const sgmc_block found[3] = {sgmc_philox(0, 0, 0, 0),
                                 sgmc_philox(UINT64_MAX, UINT32_MAX, UINT32_MAX, UINT64_MAX),
                                 sgmc_philox(KEY, 0x13198A2E, 0x03707344, 0x85A308D3243F6A88)};
    for (int i = 0; i < 12; i++) expect("philox", i, found[i / 4].word[i % 4], known[i / 4][i % 4], 0);
}

static double box_muller(uint32_t radial, uint32_t angular, int second)
{
    const float uniform = ((float)(radial >> 1) + .5f) / 0x1p31f;
    const double radius = sqrt(-2 * log(uniform)), angle = (int32_t)angular * M_PI / 0x1p32;
    return radius * (second ? sin(angle) : radial & 1 ? -cos(angle) : cos(angle));
}

/* The blocks straddle 2^32, and the lanes fill whole vectors, part of one, or both. */
static void normals(int64_t lanes)
{
    const int64_t blocks = 70, first = 0x100000000 - 9, chain = 5;
    float *z = malloc(4 * blocks * lanes * sizeof *z);
    sgmc_fill_normals(z, KEY, SGMC_STREAM_MOMENTUM, chain, lanes, first, blocks);
    for (int64_t i = 0; i < 4 * blocks; i++)
        for (int64_t lane = 0; lane < lanes; lane++) {
            sgmc_block b = sgmc_philox(KEY, chain + lane, SGMC_STREAM_MOMENTUM, first + i / 4);
            const uint32_t *pair = b.word + (i & 2);
            expect("normal", lanes, z[i * lanes + lane], box_muller(pair[0], pair[1], i & 1), 5e-6);
        }
    free(z);
}

static void elementary(void)
{
    const double reach = sizeof(sgmc_real) == 4 ? 80 : 690;
    for (int i = -1000; i <= 1000; i++) {
        const sgmc_real x = reach * pow(i / 1000., 3), y = exp(x);
        expect_relative("exp", x, sgmc_exp(x), expl(x));
        expect_relative("sigmoid", x, sgmc_sigmoid(x), 1 / (1 + expl(-x)));
        expect_relative("log", y, sgmc_log(y), logl(y));
        expect_relative("log1p", y, sgmc_log1p(y), log1pl(y));
    }
    expect("exp overflows", 1e4, sgmc_any_exp(1e4) == SGMC_INFINITY, 1, 0);
    expect("exp underflows", -1e4, sgmc_any_exp(-1e4), 0, 0);
    expect("sigmoid saturates", 800, sgmc_sigmoid(800) - sgmc_sigmoid(-800), 1, ROUNDING);
    expect("exp passes on a NaN", 0, !isnan(sgmc_exp(SGMC_NAN)), 0, 0);
    expect("sigmoid passes on a NaN", 0, !isnan(sgmc_sigmoid(SGMC_NAN)), 0, 0);
}

enum { DF = 4 };
enum { LOGISTIC, PROBIT, POISSON, GAUSSIAN, NEGATIVE_BINOMIAL, STUDENT_T };

static exact log_likelihood(int family, exact y, exact eta, exact s)
{
    const exact r = (y - eta) / expl(s), size = expl(-s);
    switch (family) {
    case LOGISTIC: return y * eta - log1pl(expl(eta));
    case PROBIT: return logl(erfcl((1 - 2 * y) * eta / sqrtl(2)) / 2);
    case POISSON: return y * eta - expl(eta);
    case GAUSSIAN: return -r * r / 2 - s;
    case STUDENT_T: return -(DF + 1) * log1pl(r * r / DF) / 2 - s;
    case NEGATIVE_BINOMIAL:
        return lgammal(y + size) - lgammal(size) + y * (eta + s) - (y + size) * log1pl(expl(eta + s));
    }
    return SGMC_NAN;
}

/* The derivatives are held to central differences, which are good to about 1e-7. */
static void family_at(int family, sgmc_real y, sgmc_real eta, sgmc_real s)
{
    const exact h = 1e-4;
    exact f[3][3];
    for (int i = 0; i < 9; i++)
        f[i / 3][i % 3] = log_likelihood(family, y, eta + (i / 3 - 1) * h, s + (i % 3 - 1) * h);
    const sgmc_terms t = sgmc_family(family, y, eta, sgmc_shape_at(s, DF));
    const exact found[] = {t.eta, t.s, t.eta_eta, t.s_s, t.eta_s};
    const exact wanted[] = {(f[2][1] - f[0][1]) / (2 * h), (f[1][2] - f[1][0]) / (2 * h),
                            (f[2][1] - 2 * f[1][1] + f[0][1]) / (h * h),
                            (f[1][2] - 2 * f[1][1] + f[1][0]) / (h * h),
                            (f[2][2] - f[2][0] - f[0][2] + f[0][0]) / (4 * h * h)};
    expect("value of family", family, t.value, f[1][1], ROUNDING * (1 + fabsl(f[1][1])));
    for (int k = 0; k < 5; k++)
        expect("derivative of family", family, found[k], wanted[k],
               (ROUNDING + 1e-7) * (1 + fabsl(wanted[k])));
}

static void families(void)
{
    for (int family = 0; family <= STUDENT_T; family++)
        for (int y = 0; y <= (family <= PROBIT ? 1 : 15); y = 2 * y + 1)
            for (double eta = -6; eta <= 6; eta += .75)
                for (double s = -1; s <= 1; s++) family_at(family, y, eta, s);
    const sgmc_terms unknown = sgmc_family(-1, 0, 0, sgmc_shape_at(0, DF));
    expect("an unlisted family is none", -1, sgmc_is_family(-1) || !isnan(unknown.eta), 0, 0);
}

/* An order of the rows holds each of them once, and moves nearly all. */
static void order(int64_t n_rows)
{
    const uint32_t width = fmax(8, sqrt(n_rows)), height = fmax(8, ceil((double)n_rows / width));
    const sgmc_batches batches = {.n_rows = n_rows, .height = height, .width = width};
    const sgmc_block key = sgmc_philox(KEY, 0, SGMC_STREAM_ROWS, n_rows);
    int *seen = calloc(n_rows, sizeof *seen), unmoved = 0;
    for (int64_t place = 0; place < n_rows; place++) {
        const int64_t shuffled = sgmc_permute(&batches, key, place);
        const int64_t row = sgmc_rotate(shuffled, key, n_rows);
        if (0 <= row && row < n_rows) seen[row]++;
        unmoved += shuffled == place;
    }
    for (int64_t row = 0; row < n_rows; row++) expect("visits to a row", n_rows, seen[row], 1, 0);
    expect("rows left in place", n_rows, unmoved, 1, 6);
    free(seen);
}

static void rows(void)
{
    const int64_t many = 3000000000001;
    expect("first row", many, sgmc_below(0, 0, many), 0, 0);
    expect("last row", many, sgmc_below(UINT32_MAX, UINT32_MAX, many), many - 1, 0);
    expect("row at 3/4", many, sgmc_below(0, 0xC0000000, many), 2250000000000, 0);
    expect("its remainder", many, sgmc_remainder(0, 0xC0000000, many), .75, 0);
    for (int64_t n_rows = 1; n_rows < 20000; n_rows = 3 * n_rows + 1) order(n_rows);
}

/* Whole numbers, so that each answer is exact in any order of summing. */
static void vectors(void)
{
    sgmc_real x[1 + 8 * SGMC_WIDTH], *unaligned = x + 1, out[SGMC_WIDTH], sums[8], four[4];
    sgmc_vector v[8];
    for (int i = 0; i < 8 * SGMC_WIDTH; i++) unaligned[i] = i * i + 1;
    for (int k = 0; k < 8; k++) v[k] = sgmc_load(unaligned + k * SGMC_WIDTH);
    sgmc_store(out, sgmc_vector_fma(sgmc_splat(-3), v[0], v[1]));
    for (int i = 0; i < SGMC_WIDTH; i++) {
        expect("fma", i, out[i], unaligned[SGMC_WIDTH + i] - 3 * unaligned[i], 0);
        for (int n = 0; n <= SGMC_WIDTH; n++)
            expect("load_first", n, sgmc_load_first(unaligned, n)[i], i < n ? unaligned[i] : 0, 0);
    }
    sgmc_sum_four(four, v);
    sgmc_sum_eight(sums, v);
    for (int k = 0; k < 4; k++) expect("sum_four", k, four[k], sums[k], 0);
    for (int i = 0; i < 8 * SGMC_WIDTH; i++) sums[i / SGMC_WIDTH] -= unaligned[i];
    for (int k = 0; k < 8; k++) expect("sum_eight", k, sums[k], 0, 0);
    for (int i = 0; i < SGMC_WIDTH; i++) {
        sgmc_vector beyond = -v[0];
        expect("within", i, sgmc_outside(beyond, v[0]), 0, 0);
        beyond[i] = i % 2 ? SGMC_NAN : 2 * beyond[i];
        expect("outside", i, !sgmc_outside(beyond, v[0]), 0, 0);
    }
}

int main(void)
{
    philox();
    for (int64_t lanes = 1; lanes < 100; lanes += lanes + 3) normals(lanes);
    normals(16);
    elementary();
    families();
    rows();
    vectors();
    printf("%ld checks, %ld failed\n", checks, failures);
    return failures > 0;
}
