// The program as it was: MPI between ranks, and OpenMP within each.
#include "heat.h"

int main(int argc, char **argv) {
    struct plate p = set_up(argc, argv);
    start_clock(&p);
    for (long t = 0; t < p.steps; t++) {
        exchange_halos(&p, t);
#pragma omp parallel for
        for (size_t j = 1; j <= p.cols; j += WIDTH)
            relax(p.rows, WIDTH, column(&p, t, j - 1), column(&p, t, j), column(&p, t, j + WIDTH), column(&p, t + 1, j));
    }
    report(&p);
    return finish(&p);
}
