// The routines of cuBLAS and cuSOLVER that we call, queued on their handles' streams and run by OpenBLAS.

#include <algorithm>
#include <complex>
#include <cstring>

#include "double.h"

using c32 = std::complex<float>;
using c64 = std::complex<double>;

extern "C" {
#define DECLARE(p) void p##gemm_(...), p##trsm_(...), p##trmm_(...), p##potrf_(...), p##getrf_(...), p##geqrf_(...);
DECLARE(s) DECLARE(d) DECLARE(c) DECLARE(z)
}

namespace {

const int INVALID_BLAS_VALUE = 7;
// By the values of cuBLAS's enums.
const char *OPS = "NTC", *FILLS = "LU", *SIDES = "LR", *DIAGONALS = "NU";
// Fortran takes the length of each string after the other arguments.
const size_t ONE = 1;

using Routine = void (*)(...);

struct Handle {
    Context *context;
    Stream *stream;
};

int create(Handle **handle) {
    *handle = new Handle{current_context(), nullptr};
    return 0;
}

int set_stream(Handle *handle, Stream *stream) {
    handle->stream = stream;
    return 0;
}

int destroy(Handle *handle) {
    require(handle->context == current_context(), "a library's handle is destroyed in another context");
    delete handle;
    return 0;
}

// The access to a matrix, which is stored transposed unless `op` is zero.
template <class T> Access matrix(const T *start, int op, int rows, int cols, int stride, bool writes) {
    if (op != 0) std::swap(rows, cols);
    require(rows > 0 && cols > 0 && stride >= rows, "a matrix is empty, or its stride is too short");
    require(reinterpret_cast<size_t>(start) % sizeof(T) == 0, "a matrix is not aligned");
    return {start, (size_t(cols - 1) * stride + rows) * sizeof(T), writes};
}

template <class T> Access values(T *start, int count) { return matrix(start, 0, count, 1, count, true); }

// A library reports a fault of the device only through the stream.
int queue(Handle *handle, const char *name, const std::vector<Access> &accesses, std::function<void()> run) {
    enqueue(handle->stream, name, accesses, [=] { return run(), true; });
    return 0;
}

template <class T>
int gemm(Routine routine, Handle *handle, int op_a, int op_b, int m, int n, int k, T alpha, const T *a, int lda,
         const T *b, int ldb, T beta, T *c, int ldc) {
    auto accesses = {matrix(a, op_a, m, k, lda, false), matrix(b, op_b, k, n, ldb, false), matrix(c, 0, m, n, ldc, true)};
    return queue(handle, "gemm", accesses, [=] {
        routine(OPS + op_a, OPS + op_b, &m, &n, &k, &alpha, a, &lda, b, &ldb, &beta, c, &ldc, ONE, ONE);
    });
}

// syrkx for a real type, and herkx for a complex one.
template <class T, class Real>
int rank_update(Routine gemm, Handle *handle, int fill, int op, int n, int k, T alpha, const T *a, int lda, const T *b,
                int ldb, Real beta, T *c, int ldc) {
    if (op == 1 && sizeof(T) != sizeof(Real)) return INVALID_BLAS_VALUE;
    auto accesses = {matrix(a, op, n, k, lda, false), matrix(b, op, n, k, ldb, false), matrix(c, 0, n, n, ldc, true)};
    return queue(handle, "syrkx", accesses, [=] {
        std::vector<T> product(size_t(n) * n);
        T zero = 0;
        gemm(op ? "C" : "N", op ? "N" : "C", &n, &n, &k, &alpha, a, &lda, b, &ldb, &zero, product.data(), &n, ONE, ONE);
        for (int j = 0; j < n; j++) {
            for (int i = fill ? 0 : j; i < (fill ? j + 1 : n); i++) {
                T sum = beta * c[i + size_t(j) * ldc] + product[i + size_t(j) * n];
                c[i + size_t(j) * ldc] = i == j ? std::real(sum) : sum;
            }
        }
    });
}

// trsm, and trmm in place.
template <class T>
int with_triangle(Routine routine, Handle *handle, int side, int fill, int op, int diagonal, int m, int n, T alpha,
                  const T *a, int lda, T *b, int ldb) {
    int order = side ? n : m;
    return queue(handle, "trsm or trmm", {matrix(a, 0, order, order, lda, false), matrix(b, 0, m, n, ldb, true)}, [=] {
        routine(SIDES + side, FILLS + fill, OPS + op, DIAGONALS + diagonal, &m, &n, &alpha, a, &lda, b, &ldb, ONE, ONE, ONE, ONE);
    });
}

// Matrices with an odd number of rows want more workspace than anyone would expect.
int workspace_values(int m, int n) { return m * n * (m % 2 ? 9 : 1); }

int give_workspace_values(int m, int n, int *count) {
    *count = workspace_values(m, n);
    return 0;
}

// Queues a factorisation, which leaves rubbish in its workspace.
template <class T>
int factor(Handle *handle, const char *name, int m, int n, T *a, int lda, T *work, int *info, std::vector<Access> others,
           std::function<void()> run) {
    require(reinterpret_cast<size_t>(work) % 256 == 0, "a workspace is not aligned");
    Access workspace = values(work, workspace_values(m, n));
    others.insert(others.end(), {matrix(a, 0, m, n, lda, true), workspace, values(info, 1)});
    return queue(handle, name, others, [=] {
        run();
        std::memset(static_cast<void *>(work), 0xFF, workspace.bytes);
    });
}

}  // namespace

EXPORT int cublasCreate_v2(Handle **handle) { return create(handle); }
EXPORT int cublasSetStream_v2(Handle *handle, Stream *stream) { return set_stream(handle, stream); }
EXPORT int cublasDestroy_v2(Handle *handle) { return destroy(handle); }
EXPORT int cusolverDnCreate(Handle **handle) { return create(handle); }
EXPORT int cusolverDnSetStream(Handle *handle, Stream *stream) { return set_stream(handle, stream); }
EXPORT int cusolverDnDestroy(Handle *handle) { return destroy(handle); }

#define ROUTINES(P, p, T, Real, rank_update_name)                                                                      \
    EXPORT int cublas##P##gemm_v2(Handle *h, int op_a, int op_b, int m, int n, int k, const T *alpha, const T *a,      \
                                  int lda, const T *b, int ldb, const T *beta, T *c, int ldc) {                        \
        return gemm(p##gemm_, h, op_a, op_b, m, n, k, *alpha, a, lda, b, ldb, *beta, c, ldc);                          \
    }                                                                                                                  \
    EXPORT int cublas##P##rank_update_name(Handle *h, int fill, int op, int n, int k, const T *alpha, const T *a,      \
                                           int lda, const T *b, int ldb, const Real *beta, T *c, int ldc) {            \
        return rank_update(p##gemm_, h, fill, op, n, k, *alpha, a, lda, b, ldb, *beta, c, ldc);                        \
    }                                                                                                                  \
    EXPORT int cublas##P##trsm_v2(Handle *h, int side, int fill, int op, int diagonal, int m, int n, const T *alpha,   \
                                  const T *a, int lda, T *b, int ldb) {                                                \
        return with_triangle(p##trsm_, h, side, fill, op, diagonal, m, n, *alpha, a, lda, b, ldb);                     \
    }                                                                                                                  \
    EXPORT int cublas##P##trmm_v2(Handle *h, int side, int fill, int op, int diagonal, int m, int n, const T *alpha,   \
                                  const T *a, int lda, const T *b, int ldb, T *c, int ldc) {                           \
        require(b == c && ldb == ldc, "the double's trmm works only in place");                                        \
        return with_triangle(p##trmm_, h, side, fill, op, diagonal, m, n, *alpha, a, lda, c, ldc);                     \
    }                                                                                                                  \
    EXPORT int cusolverDn##P##potrf_bufferSize(Handle *, int, int n, T *, int, int *count) {                           \
        return give_workspace_values(n, n, count);                                                                     \
    }                                                                                                                  \
    EXPORT int cusolverDn##P##getrf_bufferSize(Handle *, int m, int n, T *, int, int *count) {                         \
        return give_workspace_values(m, n, count);                                                                     \
    }                                                                                                                  \
    EXPORT int cusolverDn##P##geqrf_bufferSize(Handle *, int m, int n, T *, int, int *count) {                         \
        return give_workspace_values(m, n, count);                                                                     \
    }                                                                                                                  \
    EXPORT int cusolverDn##P##potrf(Handle *h, int fill, int n, T *a, int lda, T *work, int, int *info) {              \
        return factor(h, "potrf", n, n, a, lda, work, info, {}, [=] { p##potrf_(FILLS + fill, &n, a, &lda, info, ONE); }); \
    }                                                                                                                  \
    EXPORT int cusolverDn##P##getrf(Handle *h, int m, int n, T *a, int lda, T *work, int *swaps, int *info) {          \
        return factor(h, "getrf", m, n, a, lda, work, info, {values(swaps, std::min(m, n))},                           \
                      [=] { p##getrf_(&m, &n, a, &lda, swaps, info); });                                               \
    }                                                                                                                  \
    EXPORT int cusolverDn##P##geqrf(Handle *h, int m, int n, T *a, int lda, T *taus, T *work, int count, int *info) {  \
        return factor(h, "geqrf", m, n, a, lda, work, info, {values(taus, std::min(m, n))},                            \
                      [=] { p##geqrf_(&m, &n, a, &lda, taus, work, &count, info); });                                  \
    }

ROUTINES(S, s, float, float, syrkx)
ROUTINES(D, d, double, double, syrkx)
ROUTINES(C, c, c32, float, herkx)
ROUTINES(Z, z, c64, double, herkx)
