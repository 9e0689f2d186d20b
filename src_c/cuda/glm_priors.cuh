/* The terms of a regression's prior. Each returns a derivative, and adds to `value`, which is the
 * log density if that is `wanted`. */
#pragma once

#include "families.h"
#include "priors.h"
#include "teams.cuh"

/* One independent term. */
SGMC_INLINE real prior_term(const Prior &prior, int j, real x, bool wanted, double &value)
{
    const real inverse = prior.inverse_scale[j], loc = prior.loc[j], df = prior.df[j];
    if (wanted) value += sgmc_prior_value((int)prior.kind, ((double)x - loc) * inverse, df);
    return inverse * sgmc_prior_gradient((int)prior.kind, (x - loc) * inverse, df);
}

/* A coordinate's share of the joint term, from its `difference` from the prior's location and the
 * coupling's `product` with all the differences. */
SGMC_INLINE real coupled_term(real difference, real product, double &value)
{
    value -= .5 * product * difference;
    return -product;
}

/* The prior is on exp(s), so the chain rule and the Jacobian apply. */
SGMC_INLINE real scale_prior(const Regression &model, sgmc_shape shape, bool wanted, double &value)
{
    const Prior &prior = model.scale_prior;
    const real scale = (real)(1 / shape.inverse);
    real by_scale = prior_term(prior, 0, scale, wanted, value);
    if (prior.coupling.right) {
        const real gap = scale - prior.loc[0];
        by_scale += coupled_term(gap, gap * prior.coupling.left[0] * prior.coupling.right[0], value);
    }
    value += shape.s;
    return by_scale * scale + 1;
}
