// Factors that are kept, and least squares: in each process alone, and dealt over all ranks.
#include "checks.h"

#include <math.h>

enum { ORDER = 130, LD = 140 };

static int rank, ranks;

typedef double (*entry_of)(size_t row, size_t col);

static double definite(size_t row, size_t col) { return row == col ? 3 : 1 / (1.0 + (double)(row + col)); }
static double cyclic(size_t row, size_t col) { return row == (col + 1) % ORDER ? 2 : 0; }
static double one(size_t row, size_t col) { return (void)row, (void)col, 1; }

// The sums of the rows of `summed`, times the column's number from one.
static entry_of summed;
static double sums(size_t row, size_t col) {
    double sum = 0;
    for (size_t k = 0; k < ORDER; k++) sum += summed(row, k);
    return sum * (double)(col + 1);
}

// This rank's place for an entry, or NULL. Only the rows are dealt.
static double *place(const neardag_dense *a, size_t row, size_t col) {
    if (a->grid_rows == 0) return (double *)a->data + col * a->ld + row;
    const size_t block = row / a->block_rows;
    if ((block + a->source_row) % a->grid_rows != (size_t)rank) return NULL;
    return (double *)a->data + col * a->ld + block / a->grid_rows * a->block_rows + row % a->block_rows;
}

// A block of zero leaves the matrix whole.
static neardag_dense make(size_t rows, size_t cols, size_t block, entry_of entry) {
    const neardag_dense whole = {calloc(LD * cols, sizeof(double)), rows, cols, LD};
    const neardag_dense a = block == 0 ? whole : (neardag_dense){whole.data, rows, cols, LD, (size_t)ranks, 1, block, 5, (size_t)ranks - 1};
    for (size_t col = 0; col < cols; col++)
        for (size_t row = 0; row < rows; row++)
            if (place(&a, row, col)) *place(&a, row, col) = entry(row, col);
    return a;
}

// Checks that each column of `x` has `first` times its number from one, and frees it.
static void expect(neardag_dense x, double first) {
    for (size_t col = 0; col < x.cols; col++)
        for (size_t row = 0; row < x.rows; row++)
            HOLDS(!place(&x, row, col) || fabs(*place(&x, row, col) - first * (double)(col + 1)) < 1e-10);
    free(x.data);
}

static void solves_twice(neardag_runtime *rt, int method, size_t block, entry_of entry) {
    neardag_dense a = make(ORDER, ORDER, block, summed = entry);
    neardag_factors *factors;
    OK(neardag_factor(rt, NEARDAG_DOUBLE, method, &a, &factors));
    free(a.data);
    for (size_t sides = 1; sides <= 2; sides++) {
        neardag_dense b = make(ORDER, sides, block * sides, sums);
        OK(neardag_solve_with(factors, &b));
        expect(b, 1);
    }
    neardag_dense b = make(ORDER - 1, 1, block, one);
    GIVES(neardag_solve_with(factors, &b), NEARDAG_MISUSE, "129 x 1");
    GIVES(neardag_solve_with(factors, block == 0 || rank == 0 ? NULL : &b), NEARDAG_MISUSE, "b is NULL");
    OK(neardag_free_factors(factors));
    GIVES(neardag_solve_with(factors, &b), NEARDAG_MISUSE, "freed");
    free(b.data);
}

static void with_rank_one(neardag_runtime *rt, size_t block) {
    neardag_dense a = make(ORDER, 40, block, one), b = make(ORDER, 1, block, one), x = make(40, 1, block, one);
    size_t found;
    OK(neardag_least_squares(rt, NEARDAG_DOUBLE, &a, &b, -1, &x, &found));
    HOLDS(found == 1);
    expect(x, 1.0 / 40);
    neardag_factors *factors;
    GIVES(neardag_factor(rt, NEARDAG_DOUBLE, NEARDAG_LU, &a, &factors), NEARDAG_MISUSE, "130 x 40");
    a.rows = 40;
    GIVES(neardag_factor(rt, NEARDAG_DOUBLE, NEARDAG_LU, &a, &factors), NEARDAG_MATRIX, "singular");
    GIVES(neardag_factor(rt, NEARDAG_DOUBLE, NEARDAG_CHOLESKY, &a, &factors), NEARDAG_MATRIX, "positive definite");
    // The mistake of one rank is told to all.
    if (block == 0 || rank == 0) a.ld = 1;
    GIVES(neardag_factor(rt, NEARDAG_DOUBLE, NEARDAG_LU, &a, &factors), NEARDAG_MISUSE, "leading dimension of 1");
    free(a.data), free(b.data);
}

int main(void) {
    neardag_runtime *rt;
    OK(neardag_create("workers=2", &rt));
    OK(neardag_world(rt, &rank, &ranks));
    for (size_t block = 0; block <= 7; block += 7) {
        solves_twice(rt, NEARDAG_CHOLESKY, block, definite);
        solves_twice(rt, NEARDAG_ANY_METHOD, block, cyclic);
        solves_twice(rt, NEARDAG_QR, block, cyclic);
        with_rank_one(rt, block);
    }
    OK(neardag_destroy(rt));
    printf("passed on %d\n", ranks);
}
