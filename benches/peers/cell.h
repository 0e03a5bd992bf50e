/* The data and the kernel of the stencils, as in lab/src, and the clock that times them. */
#ifndef CELL_H
#define CELL_H

#include <math.h>
#include <stdint.h>
#include <time.h>

struct cell {
    uint64_t stamp;
    double value;
};

static inline double monotonic_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

__attribute__((noinline)) static void compute(struct cell *cell, long count) {
    double x = cell->value;
    for (long i = 0; i < count; i++) x = x * 0.999999 + 1e-6;
    cell->value = x;
}

/* The time of one call of the kernel when it runs alone. */
static inline double kernel_ns(long count) {
    struct cell cell = {0, 0};
    long calls = 1 + 100000 / (count + 1);
    double best = INFINITY;
    for (int trial = 0; trial < 5; trial++) {
        double start = monotonic_seconds();
        for (long call = 0; call < calls; call++) compute(&cell, count);
        __asm__ volatile("" : : "r"(&cell) : "memory");
        best = fmin(best, monotonic_seconds() - start);
    }
    return best * 1e9 / (double)calls;
}

#endif
