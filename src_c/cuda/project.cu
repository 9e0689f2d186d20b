/* Begins a staged loop's low-rank product, on vectors that come in parts. It overwrites the points. */
#include "metric.cuh"

extern "C" __global__ void __launch_bounds__(MOST_THREADS)
project(const Layout layout, const Stage stage, const Coupling coupling, const real *terms,
        const int64_t parts)
{
    Grid team(layout);
    real *spare = stage.points + team.chain * team.dim;
    team.each([&](int j) { spare[j] = total(team, terms, parts, j); });
    begin_coupling(team, coupling, spare, team.dim);
}
