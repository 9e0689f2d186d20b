/* One row's log likelihood, less constants, and its derivatives in the linear predictor (eta)
 * and the log of the scale parameter (s). Callers pass a constant family and read the fields
 * they need; the compiler drops the rest. */
#ifndef SGMC_FAMILIES_H
#define SGMC_FAMILIES_H

#include "special.h"

/* What sets a family apart, besides its function. */
enum {
    SGMC_HAS_SCALE = 1,
    SGMC_EXPANDS_IN_SCALE = 2,   /* a control variate expands in the scale, not in its log */
    SGMC_SYMMETRIC = 4,          /* the terms at (1 - y, -eta) mirror those at (y, eta) */
    SGMC_LINEAR_IN_Y = 8         /* y enters only as y * eta */
};

/* Every family with one linear predictor: its `code` in families.py, its function and its traits.
 * All else that depends on the family is made from this table. */
#define SGMC_EACH_FAMILY(DO)                                                \
    DO(0, sgmc_logistic, SGMC_SYMMETRIC | SGMC_LINEAR_IN_Y)                 \
    DO(1, sgmc_probit, 0)                                                   \
    DO(2, sgmc_poisson, 0)                                                  \
    DO(3, sgmc_gaussian, SGMC_HAS_SCALE)                                    \
    DO(4, sgmc_negative_binomial, SGMC_HAS_SCALE | SGMC_EXPANDS_IN_SCALE)   \
    DO(5, sgmc_student_t, SGMC_HAS_SCALE)

/* Softmax has several predictors, and so loops of its own. */
enum { SGMC_SOFTMAX = 6 };

#define SGMC_OR_HAS(code, function, traits) || (family == code && ((traits) & trait))
SGMC_INLINE int sgmc_family_has(int family, int trait) { return 0 SGMC_EACH_FAMILY(SGMC_OR_HAS); }

#define SGMC_OR_IS(code, function, traits) || family == code
SGMC_INLINE int sgmc_is_family(int family) { return family == SGMC_SOFTMAX SGMC_EACH_FAMILY(SGMC_OR_IS); }

typedef struct {
    sgmc_real value, eta, s, eta_eta, eta_s, s_s;
} sgmc_terms;

/* What all rows share. */
typedef struct {
    sgmc_real s, df;
    double inverse;   /* exp(-s) */
} sgmc_shape;

SGMC_INLINE sgmc_shape sgmc_shape_at(sgmc_real s, sgmc_real df)
{
    sgmc_shape shape = {s, df, exp(-(double)s)};
    return shape;
}

SGMC_INLINE sgmc_terms sgmc_logistic(sgmc_real y, sgmc_real eta, sgmc_shape shape)
{
    sgmc_real p = sgmc_sigmoid(eta), wrong = y - (eta > 0 ? 1 : 0);
    sgmc_terms t = {wrong * eta - sgmc_log1p(sgmc_exp(-sgmc_abs(eta))), y - p, 0, p * (p - 1), 0, 0};
    return t;
}

SGMC_INLINE sgmc_terms sgmc_probit(sgmc_real y, sgmc_real eta, sgmc_shape shape)
{
    sgmc_real sign = 2 * y - 1, u = sign * eta, bell = sgmc_exp(-u * u / 2);
    sgmc_real scaled_tail = (sgmc_real)sgmc_erfcx(sgmc_abs(u) * 0.7071067811865476) / 2;
    sgmc_real mass = u < 0 ? scaled_tail : 1 - scaled_tail * bell;
    sgmc_real mills = (sgmc_real)0.3989422804014327 * (u < 0 ? 1 : bell) / mass;
    sgmc_terms t = {sgmc_log(mass) - (u > 0 ? 0 : u * u / 2), sign * mills, 0,
                    -mills * (mills + u), 0, 0};
    return t;
}

/* Beyond eta = 50 the mean follows its tangent, which keeps the density finite. */
SGMC_INLINE sgmc_terms sgmc_poisson(sgmc_real y, sgmc_real eta, sgmc_shape shape)
{
    sgmc_real capped = eta > 50 ? 50 : eta, mean = sgmc_exp(capped);
    sgmc_terms t = {y * eta - mean * (1 + (eta - capped)), y - mean, 0, -mean, 0, 0};
    return t;
}

SGMC_INLINE sgmc_terms sgmc_gaussian(sgmc_real y, sgmc_real eta, sgmc_shape shape)
{
    sgmc_real inverse = (sgmc_real)shape.inverse, r = (y - eta) * inverse;
    sgmc_terms t = {-r * r / 2 - shape.s, r * inverse,      r * r - 1,
                    -inverse * inverse,   -2 * r * inverse, -2 * r * r};
    return t;
}

SGMC_INLINE sgmc_terms sgmc_student_t(sgmc_real y, sgmc_real eta, sgmc_shape shape)
{
    sgmc_real inverse = (sgmc_real)shape.inverse, r = (y - eta) * inverse, df = shape.df;
    sgmc_real q = 1 / (df + r * r), w = (df + 1) * q, cross = -2 * w * q * df * r;
    sgmc_terms t = {-(df + 1) / 2 * sgmc_log1p(r * r / df) - shape.s,
                    w * r * inverse,
                    w * r * r - 1,
                    -w * q * (df - r * r) * inverse * inverse,
                    cross * inverse,
                    cross * r};
    return t;
}

/* Variance mean + exp(s) mean^2. Its terms cancel heavily, so it is always worked in float64. */
SGMC_INLINE sgmc_terms sgmc_negative_binomial(double y, double eta, sgmc_shape shape)
{
    double size = shape.inverse, logit = eta + shape.s;
    double small = sgmc_exp64(-fabs(logit)), likely = 1 / (1 + small);
    double p = logit > 0 ? likely : small * likely;
    double softplus = (logit > 0 ? logit : 0) + sgmc_log1p64(small);
    sgmc_gammas gammas = sgmc_gamma_differences(size, y);
    double score = y - (y + size) * p, second = -(y + size) * small * likely * likely;
    double by_log_size = size * (gammas.digamma - softplus);
    sgmc_terms t = {(sgmc_real)(gammas.log_gamma + y * logit - (y + size) * softplus),
                    (sgmc_real)score,
                    (sgmc_real)(score - by_log_size),
                    (sgmc_real)second,
                    (sgmc_real)(second + size * p),
                    (sgmc_real)(second + 2 * size * p + by_log_size
                                + size * size * gammas.trigamma)};
    return t;
}

#define SGMC_FAMILY_CASE(code, function, traits) case code: return function(y, eta, shape);

/* A code that is not in the table gives NaNs, which stop a chain. */
SGMC_INLINE sgmc_terms sgmc_family(int family, sgmc_real y, sgmc_real eta, sgmc_shape shape)
{
    switch (family) {
        SGMC_EACH_FAMILY(SGMC_FAMILY_CASE)
    }
    sgmc_terms unknown = {SGMC_NAN, SGMC_NAN, SGMC_NAN, SGMC_NAN, SGMC_NAN, SGMC_NAN};
    return unknown;
}

/* A move in s, as a control variate's expansion takes it; see `taylor` in families.py. */
typedef struct {
    sgmc_real move, growth;
} sgmc_scale_move;

SGMC_INLINE sgmc_scale_move sgmc_scale_move_of(int family, int order, sgmc_shape shape,
                                               sgmc_shape centre)
{
    sgmc_scale_move s = {order == 2 ? shape.s - centre.s : 0, 0};
    if (sgmc_family_has(family, SGMC_EXPANDS_IN_SCALE) && order == 2)
        s.move = s.growth = (sgmc_real)(centre.inverse / shape.inverse - 1);
    return s;
}

/* The expansion's score in s, from that at the centre and the Hessian's product with the move. */
SGMC_INLINE sgmc_real sgmc_expanded_scale_score(sgmc_scale_move s, sgmc_real score, sgmc_real change)
{
    return s.growth ? (1 + s.growth) * ((1 - s.growth) * score + change) : score + change;
}

/* Take from the scores in `t` their Taylor expansion about `anchor`, a move of (eta, s) away. */
SGMC_INLINE sgmc_terms sgmc_less_taylor(sgmc_terms t, sgmc_terms anchor, sgmc_real eta,
                                        sgmc_scale_move s)
{
    t.eta -= anchor.eta + anchor.eta_eta * eta + anchor.eta_s * s.move;
    t.s -= sgmc_expanded_scale_score(s, anchor.s, anchor.eta_s * eta + anchor.s_s * s.move);
    return t;
}

#endif
