// Rung "stored scores": the formula as it is written, softmax(Q K^T / sqrt(D)) V, under a causal mask.
// A head's T x T scores are written, masked, read and read again. Half of them are computed only to be masked.
#include <math.h>
#include <stdint.h>
#include <stdlib.h>

void attention(float *out, const float *q, const float *k, const float *v, int64_t B, int64_t H, int64_t T, int64_t D,
               int threads) {
    (void)threads;
    float *scores = malloc(T * T * sizeof(float));
    if (!scores) return;
    for (int64_t head = 0; head < B * H; head++, q += T * D, k += T * D, v += T * D, out += T * D) {
        for (int64_t i = 0; i < T; i++)
            for (int64_t j = 0; j < T; j++) {
                float dot = 0;
                for (int64_t d = 0; d < D; d++) dot += q[i * D + d] * k[j * D + d];
                scores[i * T + j] = dot / sqrtf(D) + (j > i ? -INFINITY : 0);
            }
        for (float *row = scores; row < scores + T * T; row += T) {
            float peak = -INFINITY, sum = 0;
            for (int64_t j = 0; j < T; j++) peak = row[j] > peak ? row[j] : peak;
            for (int64_t j = 0; j < T; j++) sum += row[j] = expf(row[j] - peak);
            for (int64_t j = 0; j < T; j++) row[j] /= sum;
        }
        for (int64_t i = 0; i < T; i++) {
            for (int64_t d = 0; d < D; d++) out[i * D + d] = 0;
            for (int64_t j = 0; j < T; j++)
                for (int64_t d = 0; d < D; d++) out[i * D + d] += scores[i * T + j] * v[j * D + d];
        }
    }
    free(scores);
}
