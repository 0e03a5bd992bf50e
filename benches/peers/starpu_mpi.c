/* StarPU-MPI: a word goes to and fro between two ranks, each with one worker.
 * Usage: starpu-mpi HOPS. Rank 0 prints the seconds per hop. */
#include <starpu_mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static void pass(void *buffers[], void *argument) {
    (void)argument;
    *(uint64_t *)STARPU_VARIABLE_GET_PTR(buffers[1]) = *(uint64_t *)STARPU_VARIABLE_GET_PTR(buffers[0]) + 1;
}

static struct starpu_codelet codelet = {.cpu_funcs = {pass}, .nbuffers = 2, .modes = {STARPU_R, STARPU_W}};

static double play(starpu_data_handle_t words[2], long hops) {
    double start = starpu_timing_now();
    for (long hop = 0; hop < hops; hop++)
        if (starpu_mpi_task_insert(MPI_COMM_WORLD, &codelet, STARPU_R, words[hop % 2], STARPU_W, words[1 - hop % 2], 0))
            exit(1);
    starpu_mpi_wait_for_all(MPI_COMM_WORLD);
    starpu_mpi_barrier(MPI_COMM_WORLD);
    return (starpu_timing_now() - start) * 1e-6;
}

int main(int argc, char **argv) {
    enum { WARM_UP = 100 };
    long hops = argc == 2 ? atol(argv[1]) / 2 * 2 : 0;
    /* StarPU names its calibration files after the host, and two ranks would rewrite them at once. */
    const char *name = getenv("OMPI_COMM_WORLD_RANK");
    if (name) setenv("STARPU_HOSTNAME", name, 1);
    struct starpu_conf conf;
    starpu_conf_init(&conf);
    conf.ncpus = 1;
    conf.ncuda = conf.nopencl = 0;
    if (hops < 2 || starpu_mpi_init_conf(&argc, &argv, 1, MPI_COMM_WORLD, &conf)) return 2;
    int rank;
    starpu_mpi_comm_rank(MPI_COMM_WORLD, &rank);
    uint64_t own = 0;
    starpu_data_handle_t words[2];
    for (int owner = 0; owner < 2; owner++) {
        int here = owner == rank;
        starpu_variable_data_register(&words[owner], here ? STARPU_MAIN_RAM : -1, here ? (uintptr_t)&own : 0, sizeof own);
        starpu_mpi_data_register(words[owner], owner, owner);
    }
    play(words, WARM_UP);
    double seconds = play(words, hops);
    for (int owner = 0; owner < 2; owner++) starpu_data_unregister(words[owner]);
    starpu_mpi_shutdown();
    if (own != (uint64_t)(WARM_UP + hops - rank)) return 1;
    if (rank == 0) printf("%g\n", seconds / (double)hops);
    return 0;
}
