// A tiled Cholesky on a host's own block-cyclic ScaLAPACK array, in place. It is checked against pdpotrf.
//   mpicc block_cyclic.c $(pkg-config --cflags --libs neardag scalapack-openmpi openblas) -lm
//   mpirun -n 4 ./a.out GRID_ROWS ORDER BLOCK
#include <math.h>
#include <neardag_mpi.h>

void Cblacs_get(int, int, int *);
void Cblacs_gridinit(int *, const char *, int, int);
void Cblacs_gridinfo(int, int *, int *, int *, int *);
void Cblacs_gridexit(int);
void Cblacs_exit(int);
int numroc_(const int *, const int *, const int *, const int *, const int *);
void descinit_(int *, const int *, const int *, const int *, const int *, const int *, const int *, const int *, const int *, int *);
void pdpotrf_(const char *, const int *, double *, const int *, const int *, const int *, int *, size_t);
void dpotrf_(const char *, const int *, double *, const int *, int *, size_t);
void dtrsm_(const char *, const char *, const char *, const char *, const int *, const int *, const double *, const double *,
            const int *, double *, const int *, size_t, size_t, size_t, size_t);
void dsyrk_(const char *, const char *, const int *, const int *, const double *, const double *, const int *, const double *,
            double *, const int *, size_t, size_t);
void dgemm_(const char *, const char *, const int *, const int *, const int *, const double *, const double *, const int *,
            const double *, const int *, const double *, double *, const int *, size_t, size_t);

static const double one = 1, minus_one = -1;

// A block as the BLAS takes it. On its owner that is the host's array, and elsewhere a copy with no gaps.
struct block {
    double *data;
    int rows, cols, ld;
};

static struct block block_of(const neardag_call *call, size_t index) {
    const neardag_matrix m = neardag_matrix_of(call, index);
    return (struct block){m.data, (int)m.rows, (int)m.cols, (int)m.ld};
}

static int potrf(const neardag_call *call) {
    const struct block a = block_of(call, 0);
    int info;
    dpotrf_("L", &a.rows, a.data, &a.ld, &info, 1);
    return info == 0 ? 0 : neardag_fail("the matrix is not positive definite");
}

static int trsm(const neardag_call *call) {
    const struct block b = block_of(call, 0), l = block_of(call, 1);
    dtrsm_("R", "L", "T", "N", &b.rows, &b.cols, &one, l.data, &l.ld, b.data, &b.ld, 1, 1, 1, 1);
    return 0;
}

static int syrk(const neardag_call *call) {
    const struct block c = block_of(call, 0), a = block_of(call, 1);
    dsyrk_("L", "N", &c.rows, &a.cols, &minus_one, a.data, &a.ld, &one, c.data, &c.ld, 1, 1);
    return 0;
}

static int gemm(const neardag_call *call) {
    const struct block c = block_of(call, 0), a = block_of(call, 1), b = block_of(call, 2);
    dgemm_("N", "T", &c.rows, &c.cols, &a.cols, &minus_one, a.data, &a.ld, b.data, &b.ld, &one, c.data, &c.ld, 1, 1);
    return 0;
}

// How the matrix is dealt. Block (i, j) has the key i + j * blocks.
struct layout {
    int order, block, blocks, grid_rows, grid_cols, ld;
};

static int owner(uint64_t key, void *context) {
    const struct layout *l = context;
    return (int)key % l->blocks % l->grid_rows * l->grid_cols + (int)key / l->blocks % l->grid_cols;
}

static size_t block_size(const struct layout *l, int index) { return (size_t)(index + 1 < l->blocks ? l->block : l->order - index * l->block); }

static void shape(uint64_t key, neardag_array *array, void *context) {
    const struct layout *l = context;
    array->element_bytes = sizeof(double);
    array->extents[0] = block_size(l, (int)key % l->blocks);
    array->extents[1] = block_size(l, (int)key / l->blocks);
}

struct matrix {
    neardag_scope *scope;
    neardag_collection all;
    int blocks;
};

static neardag_data tile(const struct matrix *a, int i, int j) {
    neardag_data data = {0};
    neardag_get(a->scope, a->all, (uint64_t)(i + j * a->blocks), &data);
    return data;
}

static int cholesky(neardag_runtime *rt, struct layout *l, double *local, int rank) {
    struct matrix a = {.blocks = l->blocks};
    if (neardag_begin_shared(rt, &a.scope)) return 1;
    neardag_scope *s = a.scope;
    neardag_collect_arrays(s, "a", owner, shape, l, &a.all);
    for (int j = 0; j < l->blocks; j++)
        for (int i = j; i < l->blocks; i++)
            if (owner((uint64_t)(i + j * l->blocks), l) == rank) {
                double *first = local + i / l->grid_rows * l->block + (size_t)(j / l->grid_cols * l->block) * (size_t)l->ld;
                neardag_lend_shared_matrix(s, tile(&a, i, j), first, (size_t)l->ld);
            }

    // Every rank submits every task, which runs on the owner of the block that it writes.
    for (int k = 0; k < l->blocks; k++) {
        const neardag_access pivot = {tile(&a, k, k), NEARDAG_WRITE};
        neardag_submit(s, &(neardag_task){.body = potrf, .accesses = &pivot, .count = 1, .name = "potrf", .priority = 2});
        for (int i = k + 1; i < l->blocks; i++) {
            const neardag_access uses[] = {{tile(&a, i, k), NEARDAG_WRITE}, {pivot.data, NEARDAG_READ}};
            neardag_submit(s, &(neardag_task){.body = trsm, .accesses = uses, .count = 2, .name = "trsm", .priority = 1});
        }
        for (int j = k + 1; j < l->blocks; j++)
            for (int i = j; i < l->blocks; i++) {
                const neardag_access uses[] = {{tile(&a, i, j), NEARDAG_WRITE}, {tile(&a, i, k), NEARDAG_READ}, {tile(&a, j, k), NEARDAG_READ}};
                if (i == j) neardag_submit(s, &(neardag_task){.body = syrk, .accesses = uses, .count = 2, .name = "syrk"});
                else neardag_submit(s, &(neardag_task){.body = gemm, .accesses = uses, .count = 3, .name = "gemm"});
            }
        // No later task reads this column, so the other ranks' copies of it can go.
        for (int i = k; i < l->blocks; i++) neardag_release(s, tile(&a, i, k));
    }
    return neardag_end(s);
}

static void stop(const char *cause) {
    fprintf(stderr, "block_cyclic: %s\n", cause);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

int main(int argc, char **argv) {
    const int zero = 0, first = 1;
    int provided, rank, ranks, context, row, col, info, descriptor[9];
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (argc != 4 || atoi(argv[1]) < 1 || ranks % atoi(argv[1]) || atoi(argv[2]) < 1 || atoi(argv[3]) < 1)
        stop("give the grid's rows, which must divide the ranks; the order; and the block size");
    struct layout l = {.order = atoi(argv[2]), .block = atoi(argv[3]), .grid_rows = atoi(argv[1]), .grid_cols = ranks / atoi(argv[1])};
    l.blocks = (l.order + l.block - 1) / l.block;
    Cblacs_get(-1, 0, &context);
    Cblacs_gridinit(&context, "R", l.grid_rows, l.grid_cols);
    Cblacs_gridinfo(context, &l.grid_rows, &l.grid_cols, &row, &col);
    l.ld = numroc_(&l.order, &l.block, &row, &zero, &l.grid_rows) + 3;
    descinit_(descriptor, &l.order, &l.order, &l.block, &l.block, &zero, &zero, &context, &l.ld, &info);

    // The rows beyond the matrix get values too, which neither factorisation may change.
    const size_t count = (size_t)l.ld * (size_t)numroc_(&l.order, &l.block, &col, &zero, &l.grid_cols);
    double *ours = calloc(count + 1, sizeof(double)), *theirs = calloc(count + 1, sizeof(double)), own = 0, largest;
    for (size_t at = 0; at < count; at++) {
        const int local_i = (int)(at % (size_t)l.ld), local_j = (int)(at / (size_t)l.ld);
        const int i = (local_i / l.block * l.grid_rows + row) * l.block + local_i % l.block;
        const int j = (local_j / l.block * l.grid_cols + col) * l.block + local_j % l.block;
        ours[at] = theirs[at] = sin((double)i * j + i + j) + (i == j ? l.order : 0);
    }

    neardag_runtime *rt = NULL;
    if (neardag_mpi_create(NULL, MPI_COMM_WORLD, &rt) || cholesky(rt, &l, ours, rank) || neardag_destroy(rt)) stop(neardag_message());
    pdpotrf_("L", &l.order, theirs, &first, &first, descriptor, &info, 1);
    for (size_t at = 0; at < count; at++) own = isnan(ours[at]) ? INFINITY : fmax(own, fabs(ours[at] - theirs[at]));
    MPI_Allreduce(&own, &largest, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    if (rank == 0) printf("on a grid of %d x %d, the largest difference from pdpotrf is %.1e\n", l.grid_rows, l.grid_cols, largest);
    free(ours);
    free(theirs);
    Cblacs_gridexit(context);
    Cblacs_exit(1);
    MPI_Finalize();
    return info != 0 || largest > 1e-12;
}
