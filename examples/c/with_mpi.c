// A program that owns MPI, and gives neardag all its ranks but the first. They smooth a ring of
// blocks, each reading one value of its neighbour's. MPI goes on working before, beside and after.
//   mpicc with_mpi.c $(pkg-config --cflags --libs neardag) && mpirun -n 3 ./a.out
#include <neardag_mpi.h>
#include <stdio.h>

enum { BLOCKS = 6, BLOCK = 100, SWEEPS = 20 };

struct ring {
    int rank, size;
    double blocks[BLOCKS][BLOCK];
};

static void smooth(double *x, double before) {
    for (int i = 0; i < BLOCK; i++) before = x[i] = (before + x[i] + i) / 2;
}

static int task(const neardag_call *call) {
    smooth(call->views[0].data, *(const double *)call->views[1].data);
    return 0;
}

static int owner(uint64_t key, void *ring) { return (int)key % ((struct ring *)ring)->size; }

static size_t bytes(uint64_t key, void *ring) { return sizeof((struct ring *)ring)->blocks[key]; }

static int submit(neardag_scope *s, void *context) {
    struct ring *ring = context;
    neardag_collection all;
    neardag_data blocks[BLOCKS], last;
    neardag_recording sweep;
    neardag_collect(s, "ring", owner, bytes, ring, &all);
    for (int k = 0; k < BLOCKS; k++) {
        neardag_get(s, all, k, &blocks[k]);
        if (owner(k, ring) == ring->rank) neardag_lend_shared(s, blocks[k], ring->blocks[k], bytes(k, ring));
    }
    neardag_record_begin(s);
    for (int k = 0; k < BLOCKS; k++) {
        neardag_region(s, blocks[(k + BLOCKS - 1) % BLOCKS], (BLOCK - 1) * sizeof(double), sizeof(double), 1, 0, &last);
        neardag_access uses[] = {{blocks[k], NEARDAG_WRITE}, {last, NEARDAG_READ}};
        neardag_submit(s, &(neardag_task){.body = task, .accesses = uses, .count = 2, .name = "smooth"});
    }
    neardag_record_end(s, &sweep);
    return neardag_replay(s, sweep, SWEEPS);
}

int main(int argc, char **argv) {
    static struct ring ring;
    static double result[BLOCKS][BLOCK], plain[BLOCKS][BLOCK];
    int provided, rank, wrong = 0;
    MPI_Comm comm;
    // neardag has threads, but none of them calls MPI.
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, rank > 0, rank, &comm);
    if (rank > 0) {
        neardag_runtime *rt = NULL;
        MPI_Comm_rank(comm, &ring.rank);
        MPI_Comm_size(comm, &ring.size);
        if (neardag_mpi_create("workers=1", comm, &rt) || neardag_run_shared(rt, submit, &ring) || neardag_destroy(rt)) {
            fprintf(stderr, "%s\n", neardag_message());
            MPI_Abort(MPI_COMM_WORLD, 1);
        }
    }
    MPI_Reduce(ring.blocks, result, BLOCKS * BLOCK, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) {
        for (int k = 0; k < SWEEPS * BLOCKS; k++) smooth(plain[k % BLOCKS], plain[(k + BLOCKS - 1) % BLOCKS][BLOCK - 1]);
        for (int i = 0; i < BLOCKS * BLOCK; i++) wrong += result[i / BLOCK][i % BLOCK] != plain[i / BLOCK][i % BLOCK];
        printf("%d values differ from a plain loop's\n", wrong);
    }
    MPI_Comm_free(&comm);
    MPI_Finalize();
    return wrong > 0;
}
