/* Hand-written MPI, for the jobs of src/rank_driver.rs. Rank 0 prints the figures on one line.
 *
 *   step STEPS ITERATIONS                      seconds per step
 *   all-reduce COUNT                           seconds per all-reduce
 *   stencil waits|overlaps STEPS:KERNEL_NS...  seconds and the kernel's nanoseconds, for each run
 *   random waits|overlaps STEPS ITERATIONS     seconds per step
 *
 * A stencil that waits has its halo before it computes, as Task Bench's does. One that overlaps
 * computes its inner points while the halo travels. */
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cell.h"

enum { WIDTH = 16 };

static int rank, ranks;

static void fail(const char *why) {
    fprintf(stderr, "%s\n", why);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static double start_together(void) {
    MPI_Barrier(MPI_COMM_WORLD);
    return monotonic_seconds();
}

static double exchange_steps(long steps, long iterations) {
    struct cell own = {0, 0}, other;
    double start = start_together();
    for (long step = 0; step < steps; step++) {
        MPI_Sendrecv(&own, sizeof own, MPI_BYTE, rank ^ 1, 0, &other, sizeof other, MPI_BYTE, rank ^ 1, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (other.stamp != own.stamp) fail("a wrong stamp");
        compute(&own, iterations);
        own.stamp++;
    }
    return (start_together() - start) / (double)steps;
}

/* Each rank adds one more than the last sum. */
static double all_reduce(long count) {
    uint64_t sum = 0, expected = 0;
    double start = start_together();
    for (long done = 0; done < count; done++) {
        uint64_t own = sum % 1000 + 1;
        MPI_Allreduce(&own, &sum, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
        expected = (expected % 1000 + 1) * ranks;
    }
    if (sum != expected) fail("a wrong sum");
    return (start_together() - start) / (double)count;
}

struct stencil {
    long steps, iterations;
    bool overlaps, is_random;
};

/* From none to twice the mean, as in src/rank_programs.rs. */
static long random_length(long mean, uint64_t stamp) {
    uint64_t hash = stamp * 0x9e3779b97f4a7c15;
    hash = (hash ^ hash >> 32) * 0x9e3779b97f4a7c15;
    return (long)((hash >> 48) * mean >> 15);
}

static void update(struct stencil stencil, long step, int point, const struct cell *last, struct cell *next) {
    for (int from = point - 1; step > 0 && from <= point + 1; from++)
        if (from >= 0 && from < WIDTH && last[from].stamp != (uint64_t)step * WIDTH + from) fail("a wrong stamp");
    uint64_t stamp = (step + 1) * WIDTH + point;
    compute(&next[point], stencil.is_random ? random_length(stencil.iterations, stamp) : stencil.iterations);
    next[point].stamp = stamp;
}

static double run_stencil(struct stencil stencil) {
    struct cell rows[2][WIDTH] = {0};
    int first = rank * WIDTH / ranks, last = (rank + 1) * WIDTH / ranks - 1;
    double start = start_together();
    for (long step = 0; step < stencil.steps; step++) {
        struct cell *old = rows[step % 2], *new = rows[1 - step % 2];
        MPI_Request requests[4], *next = requests;
        if (first > 0) {
            MPI_Irecv(&old[first - 1], sizeof *old, MPI_BYTE, rank - 1, 0, MPI_COMM_WORLD, next++);
            MPI_Isend(&old[first], sizeof *old, MPI_BYTE, rank - 1, 0, MPI_COMM_WORLD, next++);
        }
        if (last < WIDTH - 1) {
            MPI_Irecv(&old[last + 1], sizeof *old, MPI_BYTE, rank + 1, 0, MPI_COMM_WORLD, next++);
            MPI_Isend(&old[last], sizeof *old, MPI_BYTE, rank + 1, 0, MPI_COMM_WORLD, next++);
        }
        if (!stencil.overlaps) MPI_Waitall(next - requests, requests, MPI_STATUSES_IGNORE);
        for (int point = first + 1; point < last; point++) update(stencil, step, point, old, new);
        if (stencil.overlaps) MPI_Waitall(next - requests, requests, MPI_STATUSES_IGNORE);
        update(stencil, step, first, old, new);
        if (last > first) update(stencil, step, last, old, new);
    }
    return start_together() - start;
}

static void print(double figure) {
    if (rank == 0) printf("%.9g ", figure);
}

static void sweep(bool overlaps, int count, char **points) {
    run_stencil((struct stencil){.steps = 100});
    double iteration_ns = kernel_ns(1 << 14) / (1 << 14);
    for (int i = 0; i < count; i++) {
        struct stencil stencil = {.overlaps = overlaps};
        double ns;
        if (sscanf(points[i], "%ld:%lf", &stencil.steps, &ns) != 2) fail("expected STEPS:KERNEL_NS");
        stencil.iterations = lround(ns / iteration_ns);
        print(run_stencil(stencil));
        print(kernel_ns(stencil.iterations));
    }
}

int main(int count, char **words) {
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (count < 3 || ranks % 2 || ranks > WIDTH) fail("usage: see mpi.c; an even number of ranks, up to 16");
    bool overlaps = !strcmp(words[2], "overlaps");
    if (!strcmp(words[1], "step") && count == 4) {
        exchange_steps(100, 0);
        print(exchange_steps(atol(words[2]), atol(words[3])));
    } else if (!strcmp(words[1], "all-reduce")) {
        all_reduce(100);
        print(all_reduce(atol(words[2])));
    } else if (!strcmp(words[1], "stencil")) {
        sweep(overlaps, count - 3, words + 3);
    } else if (!strcmp(words[1], "random") && count == 5) {
        run_stencil((struct stencil){.steps = 100});
        long steps = atol(words[3]);
        print(run_stencil((struct stencil){steps, atol(words[4]), overlaps, true}) / (double)steps);
    } else {
        fail("usage: see mpi.c");
    }
    return MPI_Finalize();
}
