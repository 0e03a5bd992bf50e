/* The C interface of neardag. docs/c.md is its guide.
 *
 * Every function but neardag_message returns a status: NEARDAG_OK, or an error whose cause
 * neardag_message gives. A call that a scope refuses fails that scope too, so its status gives the
 * first; but check those that give a result. A runtime can be used from any thread, and a scope only from its opener's.
 */

#ifndef NEARDAG_H
#define NEARDAG_H

/* Made by cbindgen from capi/src: run the tests with NEARDAG_BLESS=1 to renew it. */

#include <stddef.h>
#include <stdint.h>

// `float`.
#define NEARDAG_FLOAT 1

// `double`.
#define NEARDAG_DOUBLE 2

// Pairs of `float`, as `float _Complex` is.
#define NEARDAG_COMPLEX_FLOAT 3

// Pairs of `double`.
#define NEARDAG_COMPLEX_DOUBLE 4

// Cholesky if the matrix is Hermitian and that succeeds; else LU; and QR if it is not square.
#define NEARDAG_ANY_METHOD 0

// For a Hermitian positive definite matrix. Both its triangles must be there.
#define NEARDAG_CHOLESKY 1

// For a square one.
#define NEARDAG_LU 2

// For any: the least squares of a tall system, and the least solution of a wide one.
#define NEARDAG_QR 3

// Success.
#define NEARDAG_OK 0

// The program asked for something that the model forbids, or gave a bad handle or argument.
#define NEARDAG_MISUSE 1

// An option, or its variable, is not acceptable.
#define NEARDAG_CONFIG 2

// A task or a callback returned something other than zero.
#define NEARDAG_FAILED 3

// The scope was cancelled.
#define NEARDAG_CANCELLED 4

// The system refused memory, or a scope's data cannot fit in its budget.
#define NEARDAG_NO_MEMORY 5

// Another rank cannot be reached, or is lost.
#define NEARDAG_RANK 6

// The ranks did not submit the same tasks.
#define NEARDAG_MISMATCH 7

// The matrix is singular, does not suit the method, or has no accurate solution.
#define NEARDAG_MATRIX 8

// Anything else, such as a refused thread or a runtime from before a fork.
#define NEARDAG_OTHER 9

// The task runs after the datum's last writer, beside other readers.
#define NEARDAG_READ 1

// The task may read and write, and runs after every earlier access.
#define NEARDAG_WRITE 2

// Like a write, but a run of these goes in any order. It is for local data only.
#define NEARDAG_COMMUTE 3

// With a reduction's handle: the task adds to a private copy.
#define NEARDAG_REDUCE 4

// The runtime chooses where the task runs.
#define NEARDAG_ANYWHERE 0

// The task would best run on the zone `place`.
#define NEARDAG_NEAR_ZONE 1

// It must run on the zone `place`.
#define NEARDAG_ON_ZONE 2

// It runs on the rank `place`, and not on the owner of the first shared datum that it writes or else reads.
#define NEARDAG_ON_RANK 3

// A pool of workers.
typedef struct neardag_runtime neardag_runtime;

// One graph that is being submitted and run.
typedef struct neardag_scope neardag_scope;

// A datum, a region of one, or a reduction. It is a plain value, which only its own scope knows.
typedef struct neardag_data {
    // Private.
    uint64_t id;
    // Private.
    uint64_t key;
} neardag_data;

// Adds `from` to `into`, on any thread. It must be associative and commutative.
typedef void (*neardag_merge)(void *into, const void *from, size_t bytes, void *context);

// A copy of a datum that is going to be made.
typedef struct neardag_ticket {
    // Private.
    uint64_t id;
} neardag_ticket;

// A graph that can be run many times.
typedef struct neardag_recording {
    // Private.
    uint64_t id;
} neardag_recording;

// Gives every rank each rank's `bytes` bytes, in order, as `MPI_Allgather` does; and returns zero.
typedef int (*neardag_all_gather)(void *context, const void *own, void *all, size_t bytes);

// Submits a scope's tasks, and returns zero. They may run after it has returned, so they must not
// use its local variables.
typedef int (*neardag_submitter)(struct neardag_scope *scope, void *context);

// Gives the rank that owns a key.
typedef int (*neardag_owner_of)(uint64_t key, void *context);

// Gives the size of a key's datum.
typedef size_t (*neardag_bytes_of)(uint64_t key, void *context);

// Shared data, each with a key and an owner.
typedef struct neardag_collection {
    // Private.
    uint64_t id;
} neardag_collection;

// How a system was solved.
typedef struct neardag_solution {
    // The method that was taken.
    int method;
    // The scaled residual, which is below 16.
    double residual;
    // The logarithm of the determinant's absolute value; NaN unless the matrix is square.
    double log_abs_det;
    // What the factorisation took.
    double seconds;
    // Zeros, where a later version can put more.
    uint64_t reserved[8];
} neardag_solution;

// A datum, for as long as a task runs.
typedef struct neardag_view {
    // Its first byte. A read must not write through this.
    void *data;
    // Its size.
    size_t bytes;
} neardag_view;

// What a task's body is given.
typedef struct neardag_call {
    // One for each access, in order.
    const struct neardag_view *views;
    // How many.
    size_t count;
    // The task's argument, or a copy of it.
    void *argument;
    // In a replay, the number of the iteration; otherwise zero.
    uint64_t iteration;
} neardag_call;

// Does a task's work, on any thread. Anything but zero fails the scope.
typedef int (*neardag_body)(const struct neardag_call *call);

// How a task uses one datum.
typedef struct neardag_access {
    // Which.
    struct neardag_data data;
    // `NEARDAG_READ`, `NEARDAG_WRITE`, `NEARDAG_COMMUTE` or `NEARDAG_REDUCE`.
    int mode;
} neardag_access;

// Frees a task's argument, on any thread.
typedef void (*neardag_cleanup)(void *argument);

// A task. Zero is the default of every field but `body`.
typedef struct neardag_task {
    // What it does.
    neardag_body body;
    // What it touches. It may name a datum twice only to read it.
    const struct neardag_access *accesses;
    // How many.
    size_t count;
    // For the body.
    const void *argument;
    // If not zero, that many bytes of `argument` are copied now. Otherwise the body gets the pointer itself.
    size_t argument_bytes;
    // If not NULL, it is called once with what the body gets, even if the task is refused or never runs.
    neardag_cleanup cleanup;
    // For errors, traces and policies. It is copied.
    const char *name;
    // Among ready tasks, higher runs first.
    int64_t priority;
    // `NEARDAG_ANYWHERE`, `NEARDAG_NEAR_ZONE`, `NEARDAG_ON_ZONE` or `NEARDAG_ON_RANK`.
    int steering;
    // That zone or rank.
    int place;
    // Must be NULL. A later version can take more options through it.
    const void *reserved;
} neardag_task;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Allocates zeroed memory, aligned to 128 bytes, which may outlive the runtime. `placement` is NULL
// for the runtime's own; or `auto`, `deal`, `blocks`, `interleave`, `first-touch`, `high-bandwidth` or `zone:N`.
int neardag_allocate(struct neardag_runtime *runtime,
                     size_t bytes,
                     const char *placement,
                     void **memory);

// Frees what `neardag_allocate` gave, unless it is lent to a scope. NULL is ignored.
int neardag_free(void *memory);

// Lends memory to the scope's tasks. Until the scope ends, the program must not touch it, nor lend
// it to a scope of another thread.
int neardag_lend(struct neardag_scope *scope,
                 void *memory,
                 size_t bytes,
                 struct neardag_data *data);

// Lends memory that tasks can only read. Such loans may overlap, so lend its parts in place of splitting it.
int neardag_lend_const(struct neardag_scope *scope,
                       const void *memory,
                       size_t bytes,
                       struct neardag_data *data);

// Makes zeroed bytes that the scope owns, and allocates when their first writer starts.
int neardag_scratch(struct neardag_scope *scope, size_t bytes, struct neardag_data *data);

// Splits a datum into `count` parts of `part_bytes`, of which the last may be shorter. Tasks on
// different parts run at the same time, and the whole can still be used.
int neardag_split(struct neardag_scope *scope,
                  struct neardag_data data,
                  size_t part_bytes,
                  struct neardag_data *parts,
                  size_t count);

// Ends the handles of a datum's parts. A loop that splits again and again needs this.
int neardag_unsplit(struct neardag_scope *scope, struct neardag_data data);

// Ends the handle of a whole local datum, or of a region. Scratch is freed after its last task.
int neardag_discard(struct neardag_scope *scope, struct neardag_data data);

// Declares a reduction into a local or shared datum, for tasks to use with `NEARDAG_REDUCE`. Each worker adds to a
// private copy, which starts as `identity`: as many bytes as the target has, or zeros if it is NULL. The
// copies are merged into the target when that is next used. Every rank must declare a shared one.
int neardag_reduction(struct neardag_scope *scope,
                      struct neardag_data target,
                      const void *identity,
                      neardag_merge merge,
                      void *context,
                      struct neardag_data *reduction);

// Waits for the tasks so far that write a datum, and copies all its `bytes`. Other tasks go on. For a
// shared datum, every rank must call it.
int neardag_copy(struct neardag_scope *scope,
                 struct neardag_data data,
                 void *into,
                 size_t bytes);

// The first half of `neardag_copy`, which does not wait: later tasks do not change the copy.
int neardag_fetch(struct neardag_scope *scope,
                  struct neardag_data data,
                  struct neardag_ticket *ticket);

// The second half, which ends the ticket.
int neardag_wait(struct neardag_scope *scope,
                 struct neardag_ticket ticket,
                 void *into,
                 size_t bytes);

// Makes `neardag_submit` record its tasks in place of running them, until `neardag_record_end`.
int neardag_record_begin(struct neardag_scope *scope);

// Ends a recording. It and its tasks' arguments are kept until the scope ends.
int neardag_record_end(struct neardag_scope *scope, struct neardag_recording *recording);

// Submits `times` more iterations of a recording. They overlap as far as their data allow.
int neardag_replay(struct neardag_scope *scope, struct neardag_recording recording, uint64_t times);

// Starts a runtime. `options` is NULL, or text such as `"workers=2; scheduler=ws"`.
int neardag_create(const char *options, struct neardag_runtime **runtime);

// Starts a runtime as `rank` of `size`, whatever the launcher says, and connects those ranks. Each
// must call it. `all_gather` is called only from inside this call, and on its thread.
int neardag_create_on_ranks(const char *options,
                            int rank,
                            int size,
                            neardag_all_gather all_gather,
                            void *context,
                            struct neardag_runtime **runtime);

// Ends a runtime that no other call is using, and writes its trace if it has one. NULL is ignored.
int neardag_destroy(struct neardag_runtime *runtime);

// Gives this rank's number and the number of ranks. The first call connects them, so all must make it.
int neardag_world(struct neardag_runtime *runtime,
                  int *rank,
                  int *size);

// Gives one figure since the runtime started: `workers`, `zones`, `tasks`, `steals`, `local_bytes`,
// `remote_bytes`, `migrations`, `sent_messages`, `sent_bytes` or `received_bytes`, with an `index`
// of zero; or one of `tasks_per_worker` or `activations_per_zone`.
int neardag_statistic(struct neardag_runtime *runtime,
                      const char *name,
                      size_t index,
                      uint64_t *value);

// Gives what works but not as well as it could, a line each. The text lasts as `neardag_message`'s does,
// and replaces that.
int neardag_warnings(struct neardag_runtime *runtime,
                     const char **lines);

// Opens a scope, calls `submit` to fill it, and waits for all its tasks. The result is that of running
// them in submission order. Inside a task this opens a nested scope.
int neardag_run(struct neardag_runtime *runtime,
                neardag_submitter submit,
                void *context);

// The same for a scope that all ranks share. Each must call it, and submit the same shared tasks.
int neardag_run_shared(struct neardag_runtime *runtime, neardag_submitter submit, void *context);

// Ends a scope early: running tasks finish, and no other starts. Any thread or task may call this.
int neardag_cancel(struct neardag_scope *scope);

// Makes a collection of data that start as zeros. Every rank must make the same ones in the same order, with functions that
// always give the same answers. `name` is for messages, and `context` must last until the scope ends.
int neardag_collect(struct neardag_scope *scope,
                    const char *name,
                    neardag_owner_of owner,
                    neardag_bytes_of bytes,
                    void *context,
                    struct neardag_collection *collection);

// Gives the datum of a key, on any rank. This takes no memory.
int neardag_get(struct neardag_scope *scope,
                struct neardag_collection collection,
                uint64_t key,
                struct neardag_data *data);

// Makes `memory` that of a shared datum that this rank owns, before any task has used it. It holds the final
// version when the scope ends.
int neardag_lend_shared(struct neardag_scope *scope,
                        struct neardag_data data,
                        void *memory,
                        size_t bytes);

// Gives a handle for reading `runs` runs of `bytes` of a shared datum, the first at `start` and each `stride` after the last.
// Only those travel, and a task gets them end to end. The handle lasts until it is discarded.
int neardag_region(struct neardag_scope *scope,
                   struct neardag_data data,
                   size_t start,
                   size_t bytes,
                   size_t runs,
                   size_t stride,
                   struct neardag_data *region);

// Frees the other ranks' copies of a shared datum, each after its last use. Otherwise they stay until it changes.
int neardag_release(struct neardag_scope *scope,
                    struct neardag_data data);

// Solves `A X = B` in this process, and checks the answer. `a` is `rows` by `cols`, and is left as it is. `b` has
// `sides` columns, and room for the larger of `rows` and `cols` in each: on success `X` replaces it, and otherwise it is unchanged.
// `lda` and `ldb` are the leading dimensions, in values. `solution` may be NULL.
int neardag_solve(struct neardag_runtime *runtime,
                  int scalar,
                  int method,
                  size_t rows,
                  size_t cols,
                  size_t sides,
                  const void *a,
                  size_t lda,
                  void *b,
                  size_t ldb,
                  struct neardag_solution *solution);

// The cause of this thread's last error. The text lasts until its next.
const char *neardag_message(void);

// For a task or a callback to fail with a message: `return neardag_fail("no pivot");`.
int neardag_fail(const char *message);

// Submits a task, which runs once the earlier tasks that it depends on have finished. This waits if
// the scope's window is full. In a shared scope, a task with no shared data is this rank's own.
//
// With up to six accesses to local data, an argument of up to 48 bytes and no cleanup, it allocates nothing.
int neardag_submit(struct neardag_scope *scope,
                   const struct neardag_task *task);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* NEARDAG_H */
