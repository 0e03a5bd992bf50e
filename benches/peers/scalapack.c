/* ScaLAPACK's Cholesky and LU. Usage: scalapack GRID_ROWS cholesky|lu ORDER BLOCK RUNS.
 * Rank 0 prints the seconds of each run but the first. Each run solves a system to check its factor. */
#include <math.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

void Cblacs_get(int, int, int *);
void Cblacs_gridinit(int *, const char *, int, int);
void Cblacs_gridinfo(int, int *, int *, int *, int *);
int numroc_(const int *, const int *, const int *, const int *, const int *);
void descinit_(int *, const int *, const int *, const int *, const int *, const int *, const int *, const int *, const int *, int *);
void pdpotrf_(const char *, const int *, double *, const int *, const int *, const int *, int *, size_t);
void pdgetrf_(const int *, const int *, double *, const int *, const int *, const int *, int *, int *);
void pdpotrs_(const char *, const int *, const int *, double *, const int *, const int *, const int *, double *, const int *,
              const int *, const int *, int *, size_t);
void pdgetrs_(const char *, const int *, const int *, double *, const int *, const int *, const int *, int *, double *,
              const int *, const int *, const int *, int *, size_t);

static double entry(int lu, int order, int row, int col) {
    uint64_t x = lu || row > col ? (uint64_t)row << 32 | (uint64_t)col : (uint64_t)col << 32 | (uint64_t)row;
    for (int round = 0; round < 3; round++) x = (x ^ x >> 29) * 0x9e3779b97f4a7c15u + 1;
    return (double)(x >> 11) / 0x1p53 - 0.5 + (!lu && row == col ? order : 0);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    if (argc != 6) return 2;
    int lu = !strcmp(argv[2], "lu"), n = atoi(argv[3]), block = atoi(argv[4]), rows = atoi(argv[1]), runs = atoi(argv[5]);
    int ranks, cols, row, col, context, info, zero = 0, one = 1, about_a[9], about_b[9];
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    Cblacs_get(-1, 0, &context);
    Cblacs_gridinit(&context, "R", rows, ranks / rows);
    Cblacs_gridinfo(context, &rows, &cols, &row, &col);
    int down = numroc_(&n, &block, &row, &zero, &rows), across = numroc_(&n, &block, &col, &zero, &cols);
    /* As ours has, it gets huge pages, and columns that fall in different cache sets. */
    int leading = down + 8;
    size_t bytes = (sizeof(double) * (size_t)leading * (size_t)across | 0x1fffff) + 1;
    double *a = aligned_alloc(1 << 21, bytes), *b = calloc((size_t)leading, sizeof *b);
    int *pivots = calloc((size_t)(down + block), sizeof *pivots);
    madvise(a, bytes, MADV_HUGEPAGE);
    descinit_(about_a, &n, &n, &block, &block, &zero, &zero, &context, &leading, &info);
    descinit_(about_b, &n, &one, &block, &block, &zero, &zero, &context, &leading, &info);
#define WHOLE(own, place, places) (((own) / block * (places) + (place)) * block + (own) % block)
    for (int run = 0; run <= runs; run++) {
        for (int j = 0; j < across; j++)
            for (int i = 0; i < down; i++) a[(size_t)j * leading + i] = entry(lu, n, WHOLE(i, row, rows), WHOLE(j, col, cols));
        /* The solution is one in the first and last rows, and zero between. */
        for (int i = 0; i < down; i++) b[i] = entry(lu, n, WHOLE(i, row, rows), n - 1) + entry(lu, n, WHOLE(i, row, rows), 0);
        MPI_Barrier(MPI_COMM_WORLD);
        double start = MPI_Wtime();
        if (lu) pdgetrf_(&n, &n, a, &one, &one, about_a, pivots, &info);
        else pdpotrf_("L", &n, a, &one, &one, about_a, &info, 1);
        MPI_Barrier(MPI_COMM_WORLD);
        double seconds = MPI_Wtime() - start;
        if (lu) pdgetrs_("N", &n, &one, a, &one, &one, about_a, pivots, b, &one, &one, about_b, &info, 1);
        else pdpotrs_("L", &n, &one, a, &one, &one, about_a, b, &one, &one, about_b, &info, 1);
        for (int i = 0; col == 0 && i < down; i++)
            if (!(fabs(b[i] - (WHOLE(i, row, rows) % (n - 1) == 0)) < 1e-6)) MPI_Abort(MPI_COMM_WORLD, 1);
        if (run > 0 && row == 0 && col == 0) printf("%g 0\n", seconds);
    }
    return MPI_Finalize();
}
