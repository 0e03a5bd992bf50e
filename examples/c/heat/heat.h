// What the four versions of the heat program share; docs/adopting.md is their guide.
// Each rank has some columns of a plate that is cold at its edges. Usage: PROGRAM ROWS COLUMNS_PER_RANK STEPS.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

// Tasks work on strips of this many columns.
enum { WIDTH = 16 };

struct plate {
    size_t rows, cols;
    long steps;
    int rank, ranks;
    // The ranks beside this one, or MPI_PROC_NULL.
    int left, right;
    // Step t reads u[t % 2] and writes the other. Each is column-major, with a ghost column on either side.
    double *u[2];
    double started;
};

// Column 0 is the left ghost, and column cols + 1 the right one.
static inline double *column(const struct plate *p, long step, size_t col) { return p->u[step % 2] + col * p->rows; }

// One step for `count` adjacent columns, given the columns on their left and on their right.
static void relax(size_t rows, size_t count, const double *left, const double *old, const double *right, double *restrict next) {
    for (size_t j = 0; j < count; j++) {
        const double *own = old + j * rows, *before = j > 0 ? own - rows : left, *after = j + 1 < count ? own + rows : right;
        for (size_t i = 1; i + 1 < rows; i++) next[j * rows + i] = 0.25 * (own[i - 1] + own[i + 1] + before[i] + after[i]);
    }
}

static inline void exchange_halos(const struct plate *p, long step) {
    const int rows = (int)p->rows;
    MPI_Sendrecv(column(p, step, 1), rows, MPI_DOUBLE, p->left, 0, column(p, step, p->cols + 1), rows, MPI_DOUBLE, p->right, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(column(p, step, p->cols), rows, MPI_DOUBLE, p->right, 0, column(p, step, 0), rows, MPI_DOUBLE, p->left, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void stop(const char *cause) {
    fprintf(stderr, "heat: %s\n", cause);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static struct plate set_up(int argc, char **argv) {
    struct plate p = {0};
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &p.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &p.ranks);
    if (argc != 4 || atoi(argv[1]) < 3 || atoi(argv[2]) < WIDTH || atoi(argv[2]) % WIDTH || atol(argv[3]) < 0)
        stop("give the rows, the columns of each rank as a multiple of 16, and the steps");
    p.rows = (size_t)atoi(argv[1]);
    p.cols = (size_t)atoi(argv[2]);
    p.steps = atol(argv[3]);
    p.left = p.rank > 0 ? p.rank - 1 : MPI_PROC_NULL;
    p.right = p.rank + 1 < p.ranks ? p.rank + 1 : MPI_PROC_NULL;
    for (int k = 0; k < 2; k++) {
        p.u[k] = calloc(p.rows * (p.cols + 2), sizeof(double));
        if (!p.u[k]) stop("there is no memory for the plate");
        for (size_t j = 1; j <= p.cols; j++)
            for (size_t i = 1; i + 1 < p.rows; i++) column(&p, k, j)[i] = (double)((i * 7 + (j + p.cols * (size_t)p.rank) * 13) % 101);
    }
    return p;
}

static void start_clock(struct plate *p) {
    MPI_Barrier(MPI_COMM_WORLD);
    p->started = MPI_Wtime();
}

// Prints a weighted sum of the temperatures, and the seconds that the steps took.
static void report(struct plate *p) {
    double own = 0, sum = 0;
    MPI_Barrier(MPI_COMM_WORLD);
    const double seconds = MPI_Wtime() - p->started;
    for (size_t i = 0; i < p->rows * p->cols; i++) own += column(p, p->steps, 1)[i] * (double)(i % 17 + 1);
    MPI_Reduce(&own, &sum, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    if (p->rank == 0) printf("%.17g %g\n", sum, seconds);
}

static int finish(struct plate *p) {
    free(p->u[0]);
    free(p->u[1]);
    return MPI_Finalize();
}
