// A program that knows only LAPACK. It solves on several threads at once, and forks meanwhile.
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

void dgesv_(const int *n, const int *sides, double *a, const int *lda, int *pivots, double *b, const int *ldb, int *info);

// Solves a system whose solution is all ones, and whose every row needs a swap. Ends the process if the answer is wrong.
static void solve(int n) {
    const int one = 1;
    int info, *pivots = malloc((size_t)n * sizeof *pivots);
    double *a = malloc((size_t)(n * n) * sizeof *a), *b = calloc((size_t)n, sizeof *b);
    for (int col = 0; col < n; col++)
        for (int row = 0; row < n; row++) b[row] += a[col * n + row] = row == (col + 1) % n ? n : sin(row + 3 * col);
    dgesv_(&n, &one, a, &n, pivots, b, &n, &info);
    for (int row = 0; row < n; row++)
        if (info != 0 || pivots[0] != 2 || !(fabs(b[row] - 1) < 1e-12)) _exit(1);
    free(a), free(b), free(pivots);
}

static void *solve_often(void *unused) {
    for (int round = 0; round < 5; round++) solve(300);
    return unused;
}

int main(void) {
    pthread_t threads[3];
    solve(10);
    solve(300);
    for (int index = 0; index < 3; index++) pthread_create(&threads[index], NULL, solve_often, NULL);
    for (int round = 0; round < 3; round++) {
        int status;
        const pid_t child = fork();
        if (child == 0) solve(300), _exit(0);
        if (waitpid(child, &status, 0) != child || status != 0) return 1;
    }
    for (int index = 0; index < 3; index++) pthread_join(threads[index], NULL);
    puts("solved");
}
