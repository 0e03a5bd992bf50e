/* Times whichever BLAS and LAPACK are preloaded: lapack WORKERS gemm|cholesky|upper|lu|qr|geqrt|inverse s|d|c|z ORDER RUNS.
 * It prints the seconds of each run but the first, and checks the last run's result on one vector. */
#include <complex.h>
#include <dlfcn.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

typedef double complex value;
// Every argument is a pointer, and the lengths of flags come last.
typedef void (*routine)();

static const char *job;
static char type;
static int n, ld;

static int is(const char *name) { return strcmp(job, name) == 0; }
static int is_complex(void) { return type == 'c' || type == 'z'; }
static size_t value_bytes(void) { return type == 's' ? 4 : type == 'z' ? 16 : 8; }

static routine find(const char *name) {
    char symbol[20];
    snprintf(symbol, sizeof symbol, "%c%s_", type, name);
    routine found = (routine)(uintptr_t)dlsym(RTLD_DEFAULT, symbol);
    if (!found) fprintf(stderr, "lapack: there is no %s; preload a library\n", symbol), exit(1);
    return found;
}

static value get(const void *a, size_t at) {
    return type == 's' ? ((const float *)a)[at] : type == 'd' ? ((const double *)a)[at] : type == 'c' ? ((const float complex *)a)[at] : ((const value *)a)[at];
}

static void set(void *a, size_t at, value x) {
    if (type == 's') ((float *)a)[at] = (float)creal(x);
    if (type == 'd') ((double *)a)[at] = creal(x);
    if (type == 'c') ((float complex *)a)[at] = (float complex)x;
    if (type == 'z') ((value *)a)[at] = x;
}

static value entry(int row, int col) {
    const int is_hermitian = is("cholesky") || is("upper") || is("inverse"), is_mirrored = is_hermitian && row < col;
    uint64_t x = is_mirrored ? (uint64_t)col << 32 | (uint64_t)row : (uint64_t)row << 32 | (uint64_t)col;
    for (int round = 0; round < 3; round++) x = (x ^ x >> 29) * 0x9e3779b97f4a7c15u + 1;
    const double re = (double)(x >> 40) / 0x1p24 - 0.5, im = is_complex() ? (double)(x >> 16 & 0xffffff) / 0x1p24 - 0.5 : 0;
    return is_hermitian && row == col ? n : CMPLX(re, is_mirrored ? -im : im);
}

// Every library's matrices get huge pages.
static void *matrix(void) {
    const size_t bytes = (value_bytes() * (size_t)ld * (size_t)n | 0x1fffff) + 1;
    void *a = aligned_alloc(1 << 21, bytes);
    madvise(a, bytes, MADV_HUGEPAGE);
    return a;
}

// How far the result is from what it must be in one place, relative to the matrix's entries.
static double error_of(const void *a, const void *c, const int *pivots) {
    const int last = n - 1;
    value sum = 0;
#define AT(m, row, col) get(m, (size_t)(row) + (size_t)(col) * (size_t)ld)
    if (is("gemm")) {
        for (int k = 0; k < n; k++) sum += entry(last, k) * entry(k, 0);
        return cabs(sum - AT(c, last, 0)) / sqrt(n);
    }
    if (is("lu")) {
        int row = last;
        for (int k = last; k >= 0; k--) row = row == k ? pivots[k] - 1 : row == pivots[k] - 1 ? k : row;
        for (int k = 0; k < last; k++) sum += AT(a, last, k) * AT(a, k, last);
        return cabs(sum + AT(a, last, last) - entry(row, last)) / n;
    }
    if (is("qr") || is("geqrt")) {
        for (int k = 0; k < n; k++) sum += pow(cabs(AT(a, k, last)), 2) - pow(cabs(entry(k, last)), 2);
        return cabs(sum) / n;
    }
    if (is("inverse")) {
        for (int k = 0; k < n; k++) sum += AT(a, last, k) * entry(k, 0);
        return cabs(sum) * n;
    }
    for (int k = 0; k < last; k++) sum += is("upper") ? conj(AT(a, k, last)) * AT(a, k, last - 1) : AT(a, last, k) * conj(AT(a, last - 1, k));
    return cabs(sum - entry(last, last - 1));
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

int main(int argc, char **argv) {
    if (argc != 6) return 2;
    job = argv[2], type = argv[3][0], n = atoi(argv[4]);
    // The columns fall in different cache sets.
    ld = n + 8;
    const size_t bytes = value_bytes() * (size_t)ld * (size_t)n;
    const int runs = atoi(argv[5]), room = 256 * n, block = n < 128 ? n : 128;
    int info = 0, *pivots = calloc((size_t)n, sizeof *pivots);
    void *original = matrix(), *a = matrix(), *c = is("gemm") ? matrix() : NULL, *work = calloc((size_t)room + (size_t)n, 16);
    value one, zero = 0;
    set(&one, 0, 1);
    for (int col = 0; col < n; col++)
        for (int row = 0; row < ld; row++) set(original, (size_t)row + (size_t)col * (size_t)ld, entry(row, col));
    const routine first = find(is("gemm") ? "gemm" : is("lu") ? "getrf" : is("qr") ? "geqrf" : is("geqrt") ? "geqrt" : "potrf");
    for (int run = 0; run <= runs && info == 0; run++) {
        memcpy(a, original, bytes);
        const double start = now();
        if (is("gemm")) first("N", "N", &n, &n, &n, &one, a, &ld, original, &ld, &zero, c, &ld, (size_t)1, (size_t)1);
        else if (is("lu")) first(&n, &n, a, &ld, pivots, &info);
        else if (is("qr")) first(&n, &n, a, &ld, (value *)work + room, work, &room, &info);
        else if (is("geqrt")) first(&n, &n, &block, a, &ld, work, &block, (value *)work + room / 2, &info);
        else first(is("upper") ? "U" : "L", &n, a, &ld, &info, (size_t)1);
        if (is("inverse")) find("potri")("L", &n, a, &ld, &info, (size_t)1);
        if (run > 0) printf("%g 0\n", now() - start);
    }
    const double error = error_of(a, c, pivots);
    if (info == 0 && error < (type == 's' || type == 'c' ? 1e-4 : 1e-12)) return 0;
    return fprintf(stderr, "lapack: info is %d, and the error %g\n", info, error), 1;
}
