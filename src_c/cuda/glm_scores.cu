/* What lies between the two matrix products, for `count` rows of a dense regression from `first` on. */
#include "glm_sums.cuh"

/* A thread's rows whose loads are in flight together, since few warps fit a multiprocessor. */
constexpr int AT_ONCE = 16 / sizeof(real);

/* `eta` is [point][predictor][row]. `out` is [strip][point][predictor][row of the strip], for strips
 * of `length` rows, which is a power of two, and a last one that may be shorter. */
extern "C" __global__ void __launch_bounds__(MOST_THREADS, Block::BLOCKS_AT_ONCE)
glm_scores(const Layout layout, const Request request, const Regression model, const Sums sums,
           const int64_t first, const int64_t count, const int64_t length, const real *eta, real *out)
{
    Block team(layout);
    const real *x = request.points + team.chain * n_parameters(model);
    if (first == 0) begin_couplings(team, model, sums, x);

    Scores scores(team, model);
    const int K = scores.predictors();
    scores.start(x);
    eta += team.chain * K * count;

    auto score = [&](int row, real first_predictor, const Response &response) {
        *scores.eta = first_predictor;
        _Pragma("unroll 4")
        for (int k = 1; k < K; k++) scores.eta[k * WARP] = __ldg(eta + k * count + row);
        scores.add_row(response);

        const int place = row & (int)(length - 1), start = row - place;
        const int width = (int)(count - start < length ? count - start : length);
        real *own = out + (start * layout.chains + team.chain * width) * K + place;
        _Pragma("unroll 1")
        for (int k = 0; k < K; k++) own[k * width] = scores.score[k * WARP];
    };
    const int stride = team.parts * blockDim.x;
    _Pragma("unroll 1")
    for (int row = team.part * blockDim.x + threadIdx.x; row < count; row += AT_ONCE * stride) {
        real predictors[AT_ONCE];
        Response responses[AT_ONCE];
        SGMC_UNROLL
        for (int i = 0; i < AT_ONCE; i++) {
            const int own = row + i * stride < count ? row + i * stride : row;
            predictors[i] = __ldg(eta + own), responses[i] = response_of(model, first + own, 1);
        }
        SGMC_UNROLL
        for (int i = 0; i < AT_ONCE; i++)
            if (row + i * stride < count) score(row + i * stride, predictors[i], responses[i]);
    }
    keep_row_sum(team, sums, VALUE, scores.value, first > 0);
    keep_row_sum(team, sums, SCALE_SCORE, scores.scale_score, first > 0);
}
