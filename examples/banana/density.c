/* A target in plain C. It needs neither Python.h nor a library to link against. */
#include "density.h"

static int evaluate(void *data, const sgmc_request *request)
{
    const double bend = *(const double *)data;
    const int64_t lanes = request->lanes;
    for (int64_t lane = 0; lane < lanes; lane++) {
        const double x = request->x[lane], gap = request->x[lanes + lane] - bend * x * x;
        request->gradient[lane] = 2 * bend * x * gap - x;
        request->gradient[lanes + lane] = -gap;
        if (request->log_density) request->log_density[lane] = -(x * x + gap * gap) / 2;
    }
    return 1;
}

sgmc_target banana_target(double *bend)
{
    static const char *const names[] = {"x", "y"};
    sgmc_target target = sgmc_new_target(2, evaluate, bend);
    target.has_log_density = 1;
    target.max_lanes = 64;
    target.names = names;
    return target;
}
