/* The loops of the heat and conjugate gradient examples, under OpenMP: loops WORKERS heat|cg SIZE STEPS.
 * It prints the seconds and a checksum of each run but the first. Without `monotonic`, clang 14 gets the sums wrong. */
#include <math.h>
#include <omp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { RUNS = 3, ROUND = 20 };

/* The threads that will use the pages touch them first. */
static double *filled(long count, double value) {
    double *values = aligned_alloc(128, (count * sizeof *values + 127) / 128 * 128);
#pragma omp parallel for schedule(static)
    for (long i = 0; i < count; i++) values[i] = value;
    return values;
}

static void report(int run, double start, const double *values, long count) {
    double seconds = omp_get_wtime() - start, sum = 0;
    for (long i = 0; i < count; i++) sum += values[i];
    if (run > 0) printf("%.9f %.17g\n", seconds, sum);
}

static void relax(const double *restrict row, double *restrict new, long n) {
    for (long j = 1; j < n - 1; j++) new[j] = 0.25 * (row[j - 1] + row[j + 1] + row[j - n] + row[j + n]);
}

/* Each grid has a hot row above it and a cold one below. */
static void heat(int run, long n, long steps) {
    double *old = filled((n + 2) * n, 0), *new = filled((n + 2) * n, 0);
    for (long j = 0; j < n; j++) old[j] = new[j] = 1;
    double start = omp_get_wtime();
    for (long step = 1; step <= steps; step++) {
        double change = 0;
#pragma omp parallel for schedule(monotonic : runtime) reduction(max : change)
        for (long i = 1; i <= n; i++) {
            relax(old + i * n, new + i * n, n);
            if (step % ROUND == 0)
                for (long j = i * n; j < (i + 1) * n; j++) change = fabs(new[j] - old[j]) > change ? fabs(new[j] - old[j]) : change;
        }
        double *swap = old;
        old = new, new = swap;
        if (step % ROUND == 0 && change == 0) break;
    }
    report(run, start, old + n, n * n);
    free(old), free(new);
}

static void conjugate_gradients(int run, long side, long steps) {
    long n = side * side, *starts = calloc(n + 1, sizeof *starts), count = 0;
    uint32_t *cols = malloc(5 * n * sizeof *cols);
    double *values = filled(5 * n, 0), *x = filled(n, 0), *r = filled(n, 1), *p = filled(n, 1), *q = filled(n, 0), rr = 0;
    for (long i = 0; i < n; starts[++i] = count) {
        long near[] = {i - side, i % side ? i - 1 : -1, i, (i + 1) % side ? i + 1 : -1, i + side};
        for (int k = 0; k < 5; k++)
            if (near[k] >= 0 && near[k] < n) cols[count] = near[k], values[count++] = k == 2 ? 4 : -1;
    }
    double start = omp_get_wtime();
    for (long i = 0; i < n; i++) rr += r[i] * r[i];
    for (long step = 0; step < steps && rr > 0; step++) {
        double pq = 0, next = 0;
#pragma omp parallel for schedule(monotonic : runtime) reduction(+ : pq)
        for (long i = 0; i < n; i++) {
            double sum = 0;
            for (long k = starts[i]; k < starts[i + 1]; k++) sum += values[k] * p[cols[k]];
            pq += (q[i] = sum) * p[i];
        }
        double alpha = rr / pq;
#pragma omp parallel for schedule(monotonic : runtime) reduction(+ : next)
        for (long i = 0; i < n; i++) x[i] += alpha * p[i], r[i] -= alpha * q[i], next += r[i] * r[i];
        double beta = next / rr;
#pragma omp parallel for schedule(monotonic : runtime)
        for (long i = 0; i < n; i++) p[i] = r[i] + beta * p[i];
        rr = next;
    }
    report(run, start, x, n);
    free(starts), free(cols), free(values), free(x), free(r), free(p), free(q);
}

int main(int argc, char **argv) {
    if (argc != 5) return 2;
    omp_set_num_threads(atoi(argv[1]));
    for (int run = 0; run <= RUNS; run++) (strcmp(argv[2], "heat") ? conjugate_gradients : heat)(run, atol(argv[3]), atol(argv[4]));
    return 0;
}
