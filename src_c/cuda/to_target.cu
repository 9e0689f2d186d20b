/* For a chunk's first points, and for a metric that takes more than one launch. The build defines TEAM. */
#include "metric.cuh"

extern "C" __global__ void __launch_bounds__(MOST_THREADS)
to_target(const Layout layout, const Metric metric, const Stage stage, const Draws draws,
          const real *position, const real *coupled, const int64_t draw)
{
    TEAM team(layout);
    if (team.chain < layout.chains) place(team, metric, stage, position, coupled, draws, draw);
}
