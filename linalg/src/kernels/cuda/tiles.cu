// What the libraries lack. REAL and COMPLEX are defined ahead of this. Matrices are column-major.

typedef unsigned long long size;

#if COMPLEX
struct value { REAL re, im; };
__device__ inline value from_real(REAL x) { return value{x, 0}; }
__device__ inline REAL real_part(value x) { return x.re; }
__device__ inline value times(value a, value b) {
    return value{a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
#else
typedef REAL value;
__device__ inline value from_real(REAL x) { return x; }
__device__ inline REAL real_part(value x) { return x; }
__device__ inline value times(value a, value b) { return a * b; }
#endif

__device__ inline size own_row() { return blockIdx.x * (size)blockDim.x + threadIdx.x; }
__device__ inline size own_col() { return blockIdx.y * (size)blockDim.y + threadIdx.y; }

// The values of `Copied`, in own_kernels.rs.
enum { WHOLE, UPPER, UPPER_WITH_ZEROS, UNIT_LOWER_WITH_ZEROS };

// `from` and `to` may be the same matrix.
extern "C" __global__ void copy_part(size rows, size cols, const value *from, size from_stride,
                                     value *to, size to_stride, int part) {
    size i = own_row(), j = own_col();
    if (i >= rows || j >= cols || (part == UPPER && i > j)) return;
    value x = from[i + j * from_stride];
    if (part == UPPER_WITH_ZEROS && i > j) x = from_real(0);
    if (part == UNIT_LOWER_WITH_ZEROS && i <= j) x = from_real(i == j);
    to[i + j * to_stride] = x;
}

// Raises `rows_left` to the number of rows from the first pivot of a Cholesky factor that is not positive and finite.
extern "C" __global__ void check_pivots(size order, const value *a, size stride, int *rows_left) {
    size i = own_row();
    if (i >= order) return;
    REAL pivot = real_part(a[i + i * stride]);
    if (!(pivot > 0 && isfinite(pivot))) atomicMax(rows_left, (int)(order - i));
}

// Turns LAPACK's swaps within a panel, which count from one, into rows of the whole matrix.
extern "C" __global__ void number_swaps(size count, const int *within_panel, size first_row, size *swaps) {
    size i = own_row();
    if (i < count) swaps[i] = first_row + within_panel[i] - 1;
}

// Tiles below each other, from the row `top` of the whole to before `end`. All have `height` rows but the last.
struct tile_column {
    size top, end, height, count, last_stride;
    value *tiles[MOST_SWAPPED_TILES];
};

__device__ inline value *entry(const tile_column &column, size row, size col) {
    size tile = (row - column.top) / column.height;
    size stride = tile + 1 == column.count ? column.last_stride : column.height;
    return column.tiles[tile] + (row - column.top) % column.height + col * stride;
}

// Swaps the rows from `first_row` on, in turn, with those in `swaps`. A thread takes a column.
extern "C" __global__ void swap_rows(tile_column column, size cols, size first_row, const size *swaps, size count) {
    size j = own_row();
    if (j >= cols) return;
    for (size k = 0; k < count; k++) {
        if (swaps[k] < column.top || swaps[k] >= column.end) __trap();
        value *a = entry(column, first_row + k, j), *b = entry(column, swaps[k], j);
        value x = *a;
        *a = *b;
        *b = x;
    }
}

// With D for the diagonal matrix of `taus`, replaces `gram` by D times itself, and `t` by D.
extern "C" __global__ void scale_by_taus(size order, const value *taus, value *gram, value *t) {
    size i = own_row(), j = own_col();
    if (i >= order || j >= order) return;
    gram[i + j * order] = times(taus[i], gram[i + j * order]);
    t[i + j * order] = i == j ? taus[i] : from_real(0);
}
