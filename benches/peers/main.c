/* The workloads, for any peer. The arguments and output are those of src/driver.rs:
 *
 *   WORKERS stencil WIDTH STEPS:KERNEL_NS...
 *   WORKERS cholesky ORDER TILE left|right RUNS
 *
 * Each run prints its seconds, its kernel's nanoseconds, and the tasks of each worker.
 * With WITHOUT_BLAS defined there is only the stencil, since OpenBLAS is too large for a bundle. */
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "cell.h"
#include "peer.h"

void dgemm_(const char *, const char *, const int *, const int *, const int *, const double *,
            const double *, const int *, const double *, const int *, const double *, double *,
            const int *);
void dsyrk_(const char *, const char *, const int *, const int *, const double *, const double *,
            const int *, const double *, double *, const int *);
void dtrsm_(const char *, const char *, const char *, const char *, const int *, const int *,
            const double *, const double *, const int *, double *, const int *);
void dpotrf_(const char *, const int *, double *, const int *, int *);

enum { MOST_WORKERS = 1024, LINE_PAIR = 128, HUGE_PAGE = 2 << 20, SKEW = 8192 };

static struct {
    _Alignas(LINE_PAIR) long tasks;
} counts[MOST_WORKERS];
static int workers;
static struct workload workload;

static void fail(const char *why) {
    fprintf(stderr, "%s\n", why);
    exit(1);
}

double seconds_now(void) { return monotonic_seconds(); }

/* Laid out as a neardag matrix is: in huge pages, with a skew after each column of data. */
static void allocate(int count, int column, size_t bytes, void (*generate)(void)) {
    size_t stride = (bytes + LINE_PAIR - 1) / LINE_PAIR * LINE_PAIR;
    size_t total = (stride * count + (size_t)SKEW * (count / column)) / HUGE_PAGE * HUGE_PAGE + HUGE_PAGE;
    char *memory = aligned_alloc(HUGE_PAGE, total);
    workload = (struct workload){count, bytes, calloc(count, sizeof(void *)), generate};
    if (!memory || !workload.data) fail("out of memory");
    madvise(memory, total, MADV_HUGEPAGE);
    memset(memory, 0, total);
    for (int i = 0; i < count; i++) workload.data[i] = memory + stride * i + SKEW * (i / column);
}

static double run(void) {
    memset(counts, 0, sizeof counts);
    return peer_run(&workload);
}

static void report(double seconds, double kernel_ns) {
    printf("%.9f %.3f", seconds, kernel_ns);
    for (int w = 0; w < workers; w++) printf(" %ld", counts[w].tasks);
    printf("\n");
}

/* The stencil, with the stamps and the compute kernel of lab/src. */

static int width;
static long steps, iterations;

static uint64_t stamp(long step, int datum) {
    return (uint64_t)(step + 1) * width + (datum < width ? datum : datum - width);
}

static void stencil_body(const struct task *task) {
    for (int i = 0; i < task->inputs; i++) {
        const struct cell *input = workload.data[task->input[i]];
        if (input->stamp != stamp(task->step - 1, task->input[i])) fail("a wrong stamp");
    }
    struct cell *output = workload.data[task->output];
    compute(output, iterations);
    output->stamp = stamp(task->step, task->output);
    counts[peer_worker()].tasks++;
}

static void stencil_tasks(void) {
    for (long step = 0; step < steps; step++) {
        int next = step % 2 * width, last = width - next;
        for (int p = 0; p < width; p++) {
            struct task task = {.body = stencil_body, .output = next + p, .step = step};
            for (int q = p - 1; step > 0 && q <= p + 1; q++)
                if (q >= 0 && q < width) task.input[task.inputs++] = last + q;
            peer_submit(&task);
        }
    }
}

static void stencil(int count, char **points) {
    allocate(2 * width, 2 * width, sizeof(struct cell), stencil_tasks);
    steps = 100;
    run();
    double iteration_ns = kernel_ns(1 << 14) / (1 << 14);
    for (int i = 0; i < count; i++) {
        double ns;
        if (sscanf(points[i], "%ld:%lf", &steps, &ns) != 2) fail("expected STEPS:KERNEL_NS");
        iterations = lround(ns / iteration_ns);
        double seconds = run();
        report(seconds, kernel_ns(iterations));
    }
}

#ifndef WITHOUT_BLAS
/* Cholesky, with the tasks and priorities of linalg/src/cholesky.rs, in either order of loops. */

static int tile, tiles, left_looking;
static const double one = 1, minus_one = -1;

static void cholesky_body(const struct task *task) {
    double *c = workload.data[task->output];
    const double *a = workload.data[task->input[0]], *b = workload.data[task->input[1]];
    int on_diagonal = task->output / tiles == task->output % tiles, info = 0;
    const int *n = &tile;
    if (task->inputs == 2) dgemm_("N", "T", n, n, n, &minus_one, a, n, b, n, &one, c, n);
    else if (task->inputs == 0) dpotrf_("L", n, c, n, &info);
    else if (on_diagonal) dsyrk_("L", "N", n, n, &minus_one, a, n, &one, c, n);
    else dtrsm_("R", "L", "T", "N", n, n, &one, a, n, c, n);
    if (info) fail("not positive definite");
    counts[peer_worker()].tasks++;
}

/* The update of tile (i, j) by column k, or its last step if k is j. */
static void cholesky_task(int i, int j, int k) {
    struct task task = {.body = cholesky_body, .output = j * tiles + i};
    if (k + 1 >= j) task.priority = (2 * tiles - i - j) * HIGHEST_PRIORITY / (2 * tiles);
    if (k < j) task.input[task.inputs++] = k * tiles + i;
    if (i != j) task.input[task.inputs++] = k * tiles + j;
    peer_submit(&task);
}

static void cholesky_tasks(void) {
    for (int outer = 0; outer < tiles; outer++) {
        if (left_looking)
            for (int i = outer; i < tiles; i++)
                for (int k = 0; k <= outer; k++) cholesky_task(i, outer, k);
        else
            for (int j = outer; j < tiles; j++)
                for (int i = j; i < tiles; i++) cholesky_task(i, j, outer);
    }
}

static double *entry(int row, int col) {
    double *values = workload.data[col / tile * tiles + row / tile];
    return &values[col % tile * tile + row % tile];
}

static double original(int row, int col, int order) {
    return (row * 7 + col * 13) % 64 / 64.0 - 0.5 + (row == col ? order : 0);
}

static void cholesky(int order, int runs) {
    if (tile < 1 || order % tile) fail("the tile must divide the order");
    tiles = order / tile;
    allocate(tiles * tiles, tiles, sizeof(double) * tile * tile, cholesky_tasks);
    for (int done = -1; done < runs; done++) {
        for (int col = 0; col < order; col++)
            for (int row = col; row < order; row++) *entry(row, col) = original(row, col, order);
        double seconds = run();
        /* The last row of L times its transpose depends on every tile. */
        for (int col = 0; col < order; col++) {
            double sum = 0;
            for (int k = 0; k <= col; k++) sum += *entry(order - 1, k) * *entry(col, k);
            if (!(fabs(sum - original(order - 1, col, order)) < 1e-9)) fail("a wrong factor");
        }
        if (done >= 0) report(seconds, 0);
    }
}
#endif

int main(int count, char **words) {
    if (count < 5) fail("usage: see main.c");
    workers = atoi(words[1]);
    if (workers < 1 || workers > MOST_WORKERS) fail("a bad number of workers");
    peer_start(workers);
    if (!strcmp(words[2], "stencil")) {
        width = atoi(words[3]);
        stencil(count - 4, words + 4);
#ifndef WITHOUT_BLAS
    } else if (!strcmp(words[2], "cholesky") && count == 7) {
        tile = atoi(words[4]);
        left_looking = !strcmp(words[5], "left");
        cholesky(atoi(words[3]), atoi(words[6]));
#endif
    } else {
        fail("usage: see main.c");
    }
    peer_stop();
    return 0;
}
