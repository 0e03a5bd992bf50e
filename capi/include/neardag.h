/* The C interface of neardag. docs/c.md is its guide.
 *
 * A function returns a status, unless it says otherwise: NEARDAG_OK, or an error whose cause neardag_message
 * gives. A call that a scope refuses fails that scope too, so its status gives the first; but check those that
 * give a result. A runtime can be used from any thread, and a scope from neardag_run only from its opener's.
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

// Cholesky if the matrix is Hermitian and that succeeds; else LU; and QR if it is not square, or pivot growth spoils LU.
#define NEARDAG_ANY_METHOD 0

// For a Hermitian positive definite matrix. Both its triangles must be there.
#define NEARDAG_CHOLESKY 1

// For a square matrix.
#define NEARDAG_LU 2

// For any matrix: the least squares of a tall system, and the least solution of a wide one.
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

// A checkpoint cannot be read, is damaged, or does not fit the program's data.
#define NEARDAG_FILE 10

// No call gives this. A polled body returns it to be called again.
#define NEARDAG_PENDING 1000

// Workers run the body, which must not block.
#define NEARDAG_BY_WORKERS 0

// The body may block, as on a file. It runs on one of a few threads apart from the workers.
#define NEARDAG_BY_BLOCKING_THREAD 1

// Only the submitter's thread runs the body, whenever it waits in this scope; and it runs no other tasks from then on.
#define NEARDAG_BY_SUBMITTER 2

// Beyond a grid's edge, a view is NULL.
#define NEARDAG_SHIFTED 0

// Beyond a grid's edge, a view is of the nearest member.
#define NEARDAG_CLAMPED 1

// The grid is periodic.
#define NEARDAG_WRAPPED 2

// The task runs after the datum's last writer, beside other readers.
#define NEARDAG_READ 1

// The task may read and write, and runs after every earlier access.
#define NEARDAG_WRITE 2

// Like a write, but a run of these goes in any order.
#define NEARDAG_COMMUTE 3

// With a reduction's handle: the task adds to a private copy.
#define NEARDAG_REDUCE 4

// The runtime chooses where the task runs.
#define NEARDAG_ANYWHERE 0

// The task would best run on the zone `place`.
#define NEARDAG_NEAR_ZONE 1

// The task must run on the zone `place`.
#define NEARDAG_ON_ZONE 2

// The task runs on the rank `place`, and not on the owner of the first shared datum that it writes
// or else reads.
#define NEARDAG_ON_RANK 3

// The task must run on the worker `place`.
#define NEARDAG_ON_WORKER 4

// A factored copy of a matrix.
typedef struct neardag_factors neardag_factors;

// What an object is packed into.
typedef struct neardag_packer neardag_packer;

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

// Some data of a checkpoint. A datum is known by its place in its list, whichever rank owns it.
typedef struct neardag_saved_list {
    // Up to 64 ASCII letters, digits, `_` and `-`.
    const char *name;
    // The data. On several ranks, they must be shared ones.
    const struct neardag_data *data;
    // The number of data.
    size_t count;
    // NULL, or any text about their arrangement. A checkpoint is restored only if it was saved with the same.
    const char *layout;
} neardag_saved_list;

// A folder of checkpoints, and what each has. Every rank gives the same.
typedef struct neardag_checkpoints {
    // The folder, which all ranks must see. The first save makes it.
    const char *folder;
    // The lists of data.
    const struct neardag_saved_list *lists;
    // The number of lists.
    size_t count;
    // How many checkpoints a save leaves, with its own; or zero for three.
    size_t keep;
    // Room for later releases, which must be zeros.
    uint64_t reserved[4];
} neardag_checkpoints;

// An array of up to three dimensions, whose element (i, j, k) is `i * strides[0] + j * strides[1] + k * strides[2]`
// elements after the first. Give a row-major array's dimensions in reverse.
typedef struct neardag_array {
    // The first element.
    void *data;
    // The size of an element.
    size_t element_bytes;
    // The number of elements along each dimension. An array that lacks a dimension has 1 there.
    size_t extents[3];
    // In elements. Each must be at least the span of the dimensions before it, unless its extent is 1.
    size_t strides[3];
} neardag_array;

// A type of object: a datum whose size can change. A body's view points to the object itself. The functions
// are called on any thread, and must stay loaded for as long as the process uses neardag.
typedef struct neardag_object_type {
    // Names the type on every rank, and in checkpoints. No other type of the process may have it.
    const char *name;
    // What a view's `bytes` is to say, such as the `sizeof` of the object's struct.
    size_t view_bytes;
    // Makes an empty object, or returns NULL.
    void *(*create)(void *context);
    // Frees an object.
    void (*destroy)(void *object, void *context);
    // Gives all the memory that an object takes, for the budget. If it is NULL, `view_bytes` counts.
    size_t (*bytes)(const void *object, void *context);
    // Writes an object out with `neardag_pack`. It may be NULL for a type that is neither shared nor saved.
    void (*pack)(const void *object, struct neardag_packer *packer, void *context);
    // Fills an empty object from all that `pack` wrote, which need not be aligned; and returns zero.
    int (*unpack)(void *object, const void *from, size_t bytes, void *context);
    // What the functions are given.
    void *context;
    // Room for later releases, which must be zeros.
    uint64_t reserved[4];
} neardag_object_type;

// A column-major matrix. With a grid of zeros it is all in this process. Otherwise it is dealt over the runtime's ranks as in
// ScaLAPACK, with the rank in row `p` and column `q` of the grid being `p * grid_cols + q`; and every rank makes the same calls.
typedef struct neardag_dense {
    // This rank's array.
    void *data;
    // The rows of the whole matrix, up to 2^32.
    size_t rows;
    // The columns of the whole matrix.
    size_t cols;
    // The distance between the columns of this rank's array, in values.
    size_t ld;
    // The rows of the grid of ranks.
    size_t grid_rows;
    // The columns of the grid of ranks.
    size_t grid_cols;
    // The rows of a block: a descriptor's `MB`.
    size_t block_rows;
    // The columns of a block: a descriptor's `NB`.
    size_t block_cols;
    // The row of the grid that has the first block: `RSRC`.
    size_t source_row;
    // The column of the grid that has the first block: `CSRC`.
    size_t source_col;
} neardag_dense;

// What `neardag_rebalance` found and did. It is the same on every rank.
typedef struct neardag_balance {
    // How many data have moved.
    size_t moved;
    // The busiest rank's time over the mean of all ranks, as it was measured.
    double imbalance_before;
    // The busiest rank's time over the mean, from the measured times but with the data where they are now.
    double imbalance_after;
    // Room for later releases, which is set to zeros.
    uint64_t reserved[4];
} neardag_balance;

// A copy of a datum that is going to be made.
typedef struct neardag_ticket {
    // Private.
    uint64_t id;
} neardag_ticket;

// Adds `from` to `into`, on any thread. It must be associative and commutative.
typedef void (*neardag_merge)(void *into, const void *from, size_t bytes, void *context);

// How a reduction's private copies start, merge and end. Zero is the default of every field but `merge`. The
// functions are called on any thread, and see an array with no gaps.
typedef struct neardag_reducer {
    // Adds one copy to another, or to the target.
    neardag_merge merge;
    // As many bytes as the target has, which each copy starts as; or NULL for zeros, or for an empty object.
    const void *identity;
    // This is then called for each new copy.
    void (*start)(void *copy, size_t bytes, void *context);
    // This frees what a copy holds. It is only for a local target that is no object.
    void (*finish)(void *copy, size_t bytes, void *context);
    // What the functions are given. It must last until the scope ends.
    void *context;
    // If it is not zero, tasks add to so many copies in turn, up to 65,536. The result is then the same, bit for bit, on any number of workers.
    size_t lanes;
    // Room for later releases, which must be zeros.
    uint64_t reserved[4];
} neardag_reducer;

// A graph that can be run many times.
typedef struct neardag_recording {
    // Private.
    uint64_t id;
} neardag_recording;

// Submits a scope's tasks, and returns zero. They may run after it has returned, so they must not
// use its local variables.
typedef int (*neardag_submitter)(struct neardag_scope *scope, void *context);

// How much of a scope's memory budget is in use.
typedef struct neardag_memory_use {
    // The budget.
    uint64_t budget_bytes;
    // What is allocated now, or promised to submitted tasks.
    uint64_t reserved_bytes;
    // The most that has been reserved at once.
    uint64_t peak_bytes;
    // Room for later releases, which is set to zeros.
    uint64_t reserved[4];
} neardag_memory_use;

// Frees a task's argument, on any thread.
typedef void (*neardag_cleanup)(void *argument);

// A group of tasks that has been submitted.
typedef struct neardag_section {
    // Private.
    uint64_t id;
} neardag_section;

// Gives every rank each rank's `bytes` bytes, in order, as `MPI_Allgather` does; and returns zero.
typedef int (*neardag_all_gather)(void *context, const void *own, void *all, size_t bytes);

// How a runtime is to start. Zero is the default of every field.
typedef struct neardag_setup {
    // As for `neardag_create`.
    const char *options;
    // This is called on each worker's own thread, once that is bound and before the runtime is returned.
    void (*on_worker_start)(int worker, void *context);
    // This is given each report of a stall at once, on a thread of the runtime's.
    void (*on_stall)(const char *report, void *context);
    // What those two are given.
    void *context;
    // If it is not NULL, this and the next three are as for `neardag_create_on_ranks`.
    neardag_all_gather all_gather;
    // What `all_gather` is given.
    void *gather_context;
    // This rank's number.
    int rank;
    // The number of ranks.
    int size;
    // Room for later releases, which must be zeros.
    uint64_t reserved[4];
} neardag_setup;

// Gives the rank that owns a key.
typedef int (*neardag_owner_of)(uint64_t key, void *context);

// Gives the size of a key's datum.
typedef size_t (*neardag_bytes_of)(uint64_t key, void *context);

// Shared data, each with a key and an owner.
typedef struct neardag_collection {
    // Private.
    uint64_t id;
} neardag_collection;

// Sets the `element_bytes` and the `extents` of a key's array. The extents start as ones.
typedef void (*neardag_shape_of)(uint64_t key, struct neardag_array *shape, void *context);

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
    // Private. `neardag_accuracy` reads more from it.
    uint64_t reserved[8];
} neardag_solution;

// A datum, for as long as a task runs.
typedef struct neardag_view {
    // The datum's first byte. A read must not write through this.
    void *data;
    // The datum's size. An array's elements need not be adjacent: see `neardag_matrix_of` and `neardag_array_of`.
    size_t bytes;
} neardag_view;

// What a task's body is given.
typedef struct neardag_call {
    // A view for each access, in order.
    const struct neardag_view *views;
    // The number of views.
    size_t count;
    // The task's argument, or a copy of it.
    void *argument;
    // In a replay, the number of the iteration; otherwise zero.
    uint64_t iteration;
    // In a launch, the point's coordinates; otherwise NULL.
    const size_t *point;
    // Private.
    const void *context;
} neardag_call;

// Does a task's work, on any thread. Anything but zero fails the scope.
typedef int (*neardag_body)(const struct neardag_call *call);

// How a task uses one datum.
typedef struct neardag_access {
    // The datum.
    struct neardag_data data;
    // `NEARDAG_READ`, `NEARDAG_WRITE`, `NEARDAG_COMMUTE` or `NEARDAG_REDUCE`.
    int mode;
} neardag_access;

// A task. Zero is the default of every field but `body`.
typedef struct neardag_task {
    // What the task does.
    neardag_body body;
    // What the task touches. It may name a datum twice only to read it.
    const struct neardag_access *accesses;
    // The number of accesses.
    size_t count;
    // A pointer that is passed to the body.
    const void *argument;
    // If not zero, that many bytes of `argument` are copied now. Otherwise the body gets the pointer itself.
    size_t argument_bytes;
    // If not NULL, this is called once with what the body gets, even if the task is refused or
    // never runs.
    neardag_cleanup cleanup;
    // The task's name, for errors, traces and policies. It is copied.
    const char *name;
    // Among ready tasks, higher runs first.
    int64_t priority;
    // `NEARDAG_ANYWHERE`, `NEARDAG_NEAR_ZONE`, `NEARDAG_ON_ZONE`, `NEARDAG_ON_RANK` or `NEARDAG_ON_WORKER`.
    int steering;
    // The zone, rank or worker that `steering` refers to.
    int place;
    // Must be NULL. A later version can take more options through it.
    const void *reserved;
} neardag_task;

// A column-major matrix, whose element (i, j) is `i + j * ld` elements after the first.
typedef struct neardag_matrix {
    // The first element.
    void *data;
    // The number of rows.
    size_t rows;
    // The number of columns.
    size_t cols;
    // The leading dimension, which is at least 1. It may differ from task to task for a datum that travels.
    size_t ld;
} neardag_matrix;

// What ends a deferred task whose body has returned.
typedef struct neardag_completer {
    // Private.
    uint64_t id;
} neardag_completer;

// What a task does on the device. Zero is the default of every field but `body`.
typedef struct neardag_device_task {
    // This should only launch kernels. Each view's `data` is the driver's handle: a `cl_mem`, or a CUDA device pointer; an array has no gaps there.
    neardag_body body;
    // So many zeroed bytes are reserved on the device with the task's data.
    uint64_t scratch_bytes;
    // If it is not zero, the task's own body runs only if there is no device, or the task does not fit.
    int whenever_it_fits;
    // Zero, for the device where the task should end first; or one more than a device's place among those that the option names.
    int device_number;
    // Room for later releases, which must be zeros.
    uint64_t reserved[4];
} neardag_device_task;

// What runs a device body's kernels in order. Its task ends when they all have.
typedef struct neardag_queue {
    // The driver's handle, which is a `cl_command_queue` or a `cudaStream_t`, to give to a library or to launch on.
    void *handle;
    // Whose handles these are: `opencl` or `cuda`. The text lasts as `neardag_message`'s does, and replaces that message.
    const char *interface_name;
    // The task's scratch on the device.
    struct neardag_view scratch;
    // Room for later releases, which is set to zeros.
    uint64_t reserved[4];
} neardag_queue;

// One argument of a kernel.
typedef struct neardag_kernel_argument {
    // The `data` of a view; or else a pointer to a value.
    const void *value;
    // Zero for a view, or the size of the value.
    size_t bytes;
} neardag_kernel_argument;

// A launch of a kernel. Zero is the default of `group`.
typedef struct neardag_kernel {
    // The program, in the driver's language. Each is built once.
    const char *source;
    // The kernel's name in it.
    const char *name;
    // The kernel's arguments.
    const struct neardag_kernel_argument *arguments;
    // The number of arguments.
    size_t count;
    // One, two or three.
    size_t dimensions;
    // The number of work items along each dimension.
    size_t size[3];
    // The size of a work group, to which the launch is rounded up; or zeros, for the driver to choose.
    size_t group[3];
    // Room for later releases, which must be zeros.
    uint64_t reserved[4];
} neardag_kernel;

// A datum for each point of a range.
typedef struct neardag_grid {
    // Private.
    uint64_t id;
} neardag_grid;

// The points of a launch.
typedef struct neardag_domain {
    // One, two or three.
    size_t dimensions;
    // For each dimension, one more than the last coordinate.
    size_t end[3];
    // For each dimension, the first coordinate.
    size_t first[3];
} neardag_domain;

// Gives each point of a launch one member of a grid. Zero is the default of every field but `grid` and `mode`.
typedef struct neardag_projection {
    // The grid, which must have as many dimensions as the launch.
    struct neardag_grid grid;
    // `NEARDAG_READ`; or `NEARDAG_WRITE`, for all of the point's own member.
    int mode;
    // `NEARDAG_SHIFTED`, `NEARDAG_CLAMPED` or `NEARDAG_WRAPPED`.
    int edge;
    // How far the member is from the point's own, along each dimension.
    int offset[3];
    // The first byte that the body sees.
    size_t start;
    // If it is not zero, the body sees only so many bytes, and only those travel. The members must be bytes with no shape.
    size_t bytes;
} neardag_projection;

// Works on some memory, and returns zero.
typedef int (*neardag_scratch_user)(void *memory, void *context);

// Works on the indices from `first` to below `end`, on any thread; and returns zero.
typedef int (*neardag_chunk_body)(size_t first, size_t end, void *context);

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Allocates zeroed memory, aligned to 128 bytes, which may outlive the runtime. `placement` is NULL
// for the runtime's own; or `auto`, `deal`, `blocks`, `interleave`, `first-touch`, `high-bandwidth` or `zone:N`.
int neardag_allocate(struct neardag_runtime *runtime,
                     size_t bytes,
                     const char *placement,
                     void **memory);

// Frees what `neardag_allocate` gave, unless it is lent to a scope. Memory that has been discarded is
// freed after its last task. NULL is ignored.
int neardag_free(void *memory);

// Submits the tasks that save the data, as the tasks so far leave them, as the checkpoint of `step`. It does not wait. If the save
// fails, so does the scope or the section, and the earlier checkpoints stay. Every rank must call it.
int neardag_save(struct neardag_scope *scope,
                 const struct neardag_checkpoints *checkpoints,
                 uint64_t step);

// Waits for the saves so far, checks the whole checkpoint of `step`, and submits the tasks that read it. Every rank must call it.
// With `NEARDAG_FILE`, no datum has changed and the scope goes on.
int neardag_restore(struct neardag_scope *scope,
                    const struct neardag_checkpoints *checkpoints,
                    uint64_t step);

// As `neardag_restore`, for the highest step, which it gives. If there is no checkpoint, `step` is left as it is.
int neardag_restore_latest(struct neardag_scope *scope,
                           const struct neardag_checkpoints *checkpoints,
                           uint64_t *step);

// Gives how many steps have a checkpoint in `folder`, and the highest of them, up to `room`, in decreasing order.
int neardag_saved_steps(const char *folder,
                        uint64_t *steps,
                        size_t room,
                        size_t *count);

// Makes zeroed bytes that the scope owns, and allocates when their first writer starts. They are aligned to 128 bytes.
int neardag_scratch(struct neardag_scope *scope,
                    size_t bytes,
                    struct neardag_data *data);

// As `neardag_scratch`, at a multiple of `alignment`: a power of two, up to 1 GiB.
int neardag_scratch_aligned(struct neardag_scope *scope,
                            size_t bytes,
                            size_t alignment,
                            struct neardag_data *data);

// As `neardag_scratch`, for an array with no gaps. Only the `element_bytes` and the `extents` of `shape` count.
int neardag_scratch_array(struct neardag_scope *scope,
                          const struct neardag_array *shape,
                          struct neardag_data *data);

// Gives the scope an object, or has it create one if `object` is NULL. The scope measures it after each write, and destroys it
// as it would free scratch; or at once, if the call is refused for anything but its type. Until its first write, at least
// `expected_bytes` count against the budget.
int neardag_own(struct neardag_scope *scope,
                const struct neardag_object_type *of_type,
                void *object,
                uint64_t expected_bytes,
                struct neardag_data *data);

// Gives the shape of a datum, a region or a reduction, with no pointer and as if it had no gaps. Bytes have one dimension, and an
// object is one element.
int neardag_shape(struct neardag_scope *scope,
                  struct neardag_data data,
                  struct neardag_array *shape);

// Ends the handle of a whole datum, a region or a reduction, and does not wait. What the scope owns is freed after its last
// task. Lent memory can be lent again, which waits for its tasks; before it is freed, other than by `neardag_free`, those
// must have ended. For shared data every rank must call it, and a collection's key then names a new datum.
int neardag_discard(struct neardag_scope *scope,
                    struct neardag_data data);

// As `neardag_discard`, but it waits for the tasks on lent memory, even in a scope that has failed. The program can then use or free that.
int neardag_take_back(struct neardag_scope *scope,
                      struct neardag_data data);

// Factors a copy of `a`, which is square or, for QR, tall. Cholesky reads only the lower triangle. `NEARDAG_ANY_METHOD` is LU for
// a square matrix, and otherwise QR. As in LAPACK, and unlike in `neardag_solve`, nothing is scaled and no answer is checked: it gives
// `NEARDAG_MATRIX` only for a pivot that is exactly zero, not finite or, in Cholesky, not positive.
int neardag_factor(struct neardag_runtime *runtime,
                   int scalar,
                   int method,
                   const struct neardag_dense *a,
                   struct neardag_factors **factors);

// Solves `A X = B`, or for a tall matrix minimises the residual. `X` replaces the first rows of `b`, whose blocks may differ from
// those of `a`. The factors' runtime must still exist. Threads that share factors take turns.
int neardag_solve_with(struct neardag_factors *factors,
                       const struct neardag_dense *b);

// Frees factors, unless they are NULL.
int neardag_free_factors(struct neardag_factors *factors);

// Gives the `x` of least norm among those that minimise the residual of `A X = B`, and the rank of `a`, which may have any shape.
// Directions in which `a` is smaller than `tolerance` times its norm count as zero; a negative one stands for the longer side
// times the type's epsilon. `x` must not overlap the others.
int neardag_least_squares(struct neardag_runtime *runtime,
                          int scalar,
                          const struct neardag_dense *a,
                          const struct neardag_dense *b,
                          double tolerance,
                          const struct neardag_dense *x,
                          size_t *rank);

// Waits for the tasks that a task with `NEARDAG_READ` or `NEARDAG_WRITE` would wait for, and says where the datum is. The program
// may use it so until `neardag_end_acquire`. Other tasks go on, and more can be submitted; but one that conflicts fails the scope,
// as does any with shared data. For a shared datum every rank must call it, and only its owner can write it: the others get zeros.
int neardag_acquire(struct neardag_scope *scope,
                    struct neardag_data data,
                    int mode,
                    struct neardag_array *array);

// Ends the last `neardag_acquire` of a datum. The scope's end does so too.
int neardag_end_acquire(struct neardag_scope *scope, struct neardag_data data);

// Lends memory to the scope's tasks. Until the scope ends or the datum is taken back, the program must not touch it,
// except as `neardag_acquire` and `neardag_wait_all` allow; nor lend it to a scope that another thread runs.
int neardag_lend(struct neardag_scope *scope,
                 void *memory,
                 size_t bytes,
                 struct neardag_data *data);

// Lends memory that tasks can only read. Such loans may overlap.
int neardag_lend_const(struct neardag_scope *scope,
                       const void *memory,
                       size_t bytes,
                       struct neardag_data *data);

// As `neardag_lend`, for a block of a column-major matrix whose leading dimension is `ld` elements. Only the block's own
// elements are lent, so other blocks can be too. A body gets it from `neardag_matrix_of`.
int neardag_lend_matrix(struct neardag_scope *scope,
                        void *first,
                        size_t rows,
                        size_t cols,
                        size_t ld,
                        size_t element_bytes,
                        struct neardag_data *data);

// As `neardag_lend_matrix`, for any block of an array of up to three dimensions. A body gets it from `neardag_array_of`.
int neardag_lend_array(struct neardag_scope *scope,
                       const struct neardag_array *array,
                       struct neardag_data *data);

// As `neardag_lend_array`, for a block that tasks can only read.
int neardag_lend_const_array(struct neardag_scope *scope,
                             const struct neardag_array *array,
                             struct neardag_data *data);

// Makes `memory` that of a shared datum that this rank owns, before any task has used it. It holds the final
// version when the scope ends.
int neardag_lend_shared(struct neardag_scope *scope,
                        struct neardag_data data,
                        void *memory,
                        size_t bytes);

// As `neardag_lend_shared`, for a block of a column-major matrix whose leading dimension is `ld` elements. The datum's
// collection gives the block's shape.
int neardag_lend_shared_matrix(struct neardag_scope *scope,
                               struct neardag_data data,
                               void *first,
                               size_t ld);

// As `neardag_lend_shared`, for any block of an array. It must have the shape that the datum's collection gives.
int neardag_lend_shared_array(struct neardag_scope *scope,
                              struct neardag_data data,
                              const struct neardag_array *array);

// Says at which line this thread's next call on a scope is made, and returns `scope`. `file` must be a
// literal. In C and C++, this header's macros call it.
struct neardag_scope *neardag_set_line(struct neardag_scope *scope,
                                       const char *file,
                                       int line);

// Sends every rank a shared datum or a region, along a tree, ahead of the tasks that read it. Every rank must call it. It can be recorded.
int neardag_broadcast(struct neardag_scope *scope,
                      struct neardag_data data);

// As `neardag_broadcast`, to one rank.
int neardag_copy_to(struct neardag_scope *scope, struct neardag_data data, int rank);

// Frees the other ranks' copies of a shared datum, each after its last use. Otherwise they stay until it changes.
int neardag_release(struct neardag_scope *scope,
                    struct neardag_data data);

// Gives the rank that owns a datum now. A local datum's is this rank.
int neardag_owner(struct neardag_scope *scope, struct neardag_data data, int *rank);

// Makes `rank` a shared datum's owner, and so the one that runs its writers. It goes back when it is discarded or the scope ends; until then,
// memory that was lent for it is out of date. Every rank must call it.
int neardag_move_to(struct neardag_scope *scope,
                    struct neardag_data data,
                    int rank);

// As `neardag_move_to`, but the datum does not go back, and the old owner's copy is freed. Memory that was lent for it keeps the version that left.
int neardag_move_for_good(struct neardag_scope *scope,
                          struct neardag_data data,
                          int rank);

// Has the time of each task that writes one of `data` added up from now on, for `neardag_rebalance`. Every rank must call it.
int neardag_time_tasks(struct neardag_scope *scope,
                       const struct neardag_data *data,
                       size_t count);

// Waits for the tasks that write `data`, and moves those for good so that the ranks would have taken equally long. Each rank gets
// one run of the list. Every rank must call it, with the same list. `balance` may be NULL.
int neardag_rebalance(struct neardag_scope *scope,
                      const struct neardag_data *data,
                      size_t count,
                      struct neardag_balance *balance);

// For a type's `pack`: appends bytes to what it has written so far.
void neardag_pack(struct neardag_packer *packer, const void *from, size_t bytes);

// Waits for the tasks so far that write a datum, and copies all its `bytes`, with no gaps. Other tasks go on. For a
// shared datum, every rank must call it.
int neardag_copy(struct neardag_scope *scope,
                 struct neardag_data data,
                 void *into,
                 size_t bytes);

// The first half of `neardag_copy`, which does not wait: later tasks do not change the copy.
int neardag_fetch(struct neardag_scope *scope,
                  struct neardag_data data,
                  struct neardag_ticket *ticket);

// Gives 1 if `neardag_wait` would return at once for a ticket, and otherwise 0. Ranks may differ in this.
int neardag_is_ready(struct neardag_scope *scope,
                     struct neardag_ticket ticket,
                     int *answer);

// The second half of `neardag_copy`: waits for a ticket's copy, and ends the ticket.
int neardag_wait(struct neardag_scope *scope,
                 struct neardag_ticket ticket,
                 void *into,
                 size_t bytes);

// Declares a reduction into a local or shared datum, for tasks to use with `NEARDAG_REDUCE`. Each worker adds to a
// private copy, which starts as `identity`: as many bytes as the target has, or zeros if it is NULL. The
// copies are merged into the target when that is next used. Every rank must declare a shared one.
int neardag_reduction(struct neardag_scope *scope,
                      struct neardag_data target,
                      const void *identity,
                      neardag_merge merge,
                      void *context,
                      struct neardag_data *reduction);

// As `neardag_reduction`, for one that is deterministic, or whose copies need more than their bytes.
int neardag_reduction_with(struct neardag_scope *scope,
                           struct neardag_data target,
                           const struct neardag_reducer *reducer,
                           struct neardag_data *reduction);

// Makes the scope record its tasks, of any kind, in place of running them, until `neardag_record_end`.
// Meanwhile a datum that they write cannot be copied or fetched, since they have not run.
int neardag_record_begin(struct neardag_scope *scope);

// Gives 1 if a recording has begun and not ended, and otherwise 0.
int neardag_is_recording(struct neardag_scope *scope, int *answer);

// Ends a recording. It and its tasks' arguments are kept until it is discarded, or the scope ends.
int neardag_record_end(struct neardag_scope *scope, struct neardag_recording *recording);

// Submits `times` more iterations of a recording. They overlap as far as their data allow.
int neardag_replay(struct neardag_scope *scope, struct neardag_recording recording, uint64_t times);

// Ends a recording's handle. The iterations that have been submitted still run.
int neardag_discard_recording(struct neardag_scope *scope, struct neardag_recording recording);

// Ends a runtime that no other call is using, and writes its trace if it has one. If that cannot be
// written, the runtime has still ended, and the status says why. For a group, it ends only that handle. NULL is ignored.
int neardag_destroy(struct neardag_runtime *runtime);

// Gives this rank's number and the number of ranks. The first call connects them, so all must make it.
int neardag_world(struct neardag_runtime *runtime,
                  int *rank,
                  int *size);

// Gives a further handle to the runtime, whose shared scopes have only `ranks`, numbered in that order; or NULL if
// this rank is not among them. Only those need call it, with the same name and ranks.
int neardag_subset(struct neardag_runtime *runtime,
                   const char *name,
                   const int *ranks,
                   size_t count,
                   struct neardag_runtime **group);

// As `neardag_subset`, for the ranks that are not lost. Each of those must call it, once a scope has failed with `NEARDAG_RANK`.
int neardag_survivors(struct neardag_runtime *runtime,
                      struct neardag_runtime **group);

// Opens a scope, calls `submit` to fill it, and waits for all its tasks. The result is that of running
// them in submission order. Inside a task this opens a nested scope.
int neardag_run(struct neardag_runtime *runtime,
                neardag_submitter submit,
                void *context);

// As `neardag_run`, for a scope that all ranks share. Each rank must call it, and submit the same
// shared tasks.
int neardag_run_shared(struct neardag_runtime *runtime, neardag_submitter submit, void *context);

// Opens a scope that lasts until `neardag_end`. Workers run its tasks while the program does something else. Any
// thread may use it, one at a time; but no task.
int neardag_begin(struct neardag_runtime *runtime,
                  struct neardag_scope **scope);

// As `neardag_begin`, for a scope that all ranks share. Each rank must call it, and submit the same shared tasks.
int neardag_begin_shared(struct neardag_runtime *runtime,
                         struct neardag_scope **scope);

// Waits for all the tasks of a scope that has been begun, and ends it, even if it has failed. The status is its first failure.
int neardag_end(struct neardag_scope *scope);

// Waits for every task so far, and leaves the scope open. Until its next task, the program may use any memory
// that it has lent; but it may only read that of shared data, which is out of date if they have moved. In a shared scope every rank must call it.
// The status may be that of a section which has not been waited for; the scope then goes on.
int neardag_wait_all(struct neardag_scope *scope);

// Gives the scope's failure so far, without waiting for anything.
int neardag_check(struct neardag_scope *scope);

// Ends a scope early: running tasks finish, and no other starts. Any thread or task may call this.
int neardag_cancel(struct neardag_scope *scope);

// As `neardag_cancel`, with a cause for the scope's message to give, on every rank.
int neardag_cancel_because(struct neardag_scope *scope, const char *cause);

// Gives `NEARDAG_CANCELLED` if the scope has been cancelled, has failed or has ended. Any thread or task may call this.
int neardag_is_cancelled(struct neardag_scope *scope);

// Gives this rank's number among those of the scope, and their number. A local scope has one rank.
int neardag_scope_ranks(struct neardag_scope *scope, int *rank, int *size);

// Gives how much of the scope's budget is in use.
int neardag_memory(struct neardag_scope *scope, struct neardag_memory_use *memory);

// Waits until the data that the scope owns take at most `bytes`, or nothing is left that could free any.
int neardag_throttle(struct neardag_scope *scope,
                     uint64_t bytes);

// Holds to one thread a BLAS that has been loaded since the scope was opened, as the scope holds all others.
int neardag_limit_blas_threads(struct neardag_scope *scope);

// Has `cleanup` called with `pointer` once the scope's tasks and data have all ended; or at once, if the scope is refused.
int neardag_keep(struct neardag_scope *scope,
                 void *pointer,
                 neardag_cleanup cleanup);

// Puts the tasks until `neardag_section_end` in a section, and adds `priority` to theirs. A failure among them does not
// fail the scope: it spoils what they write, and later tasks that use that are skipped. Sections can be nested. In a shared
// scope every rank must make these calls.
int neardag_section_begin(struct neardag_scope *scope,
                          int64_t priority);

// Ends the innermost section, and does not wait. If `section` is NULL, or is never waited for, its failure is the scope's in the end.
int neardag_section_end(struct neardag_scope *scope,
                        struct neardag_section *section);

// Waits for a section's tasks, gives its first failure, and ends its handle. The scope goes on.
int neardag_section_wait(struct neardag_scope *scope, struct neardag_section section);

// Gives 1 if all of a section's tasks on this rank have ended, and otherwise 0. It does not wait.
int neardag_section_is_finished(struct neardag_scope *scope,
                                struct neardag_section section,
                                int *answer);

// Declares a datum that a section has spoiled fit to use again, with whatever it holds. For a shared datum every rank must call it.
int neardag_recover(struct neardag_scope *scope,
                    struct neardag_data data);

// Makes the device tasks until `neardag_stage_end` share one permit, and run one at a time.
int neardag_stage_begin(struct neardag_scope *scope);

// Ends the innermost stage.
int neardag_stage_end(struct neardag_scope *scope);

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

// Starts a runtime that may have hooks.
int neardag_create_with(const struct neardag_setup *setup, struct neardag_runtime **runtime);

// Makes a collection of data that start as zeros. Every rank must make the same ones in the same order, with functions that
// always give the same answers. `name` is for messages, and `context` must last until the scope ends.
int neardag_collect(struct neardag_scope *scope,
                    const char *name,
                    neardag_owner_of owner,
                    neardag_bytes_of bytes,
                    void *context,
                    struct neardag_collection *collection);

// As `neardag_collect`, for matrices or arrays. Each owner can lend a block of a larger array for one. Its elements
// travel with no gaps, and so have none on another rank.
int neardag_collect_arrays(struct neardag_scope *scope,
                           const char *name,
                           neardag_owner_of owner,
                           neardag_shape_of shape,
                           void *context,
                           struct neardag_collection *collection);

// As `neardag_collect`, for objects, which start empty.
int neardag_collect_objects(struct neardag_scope *scope,
                            const char *name,
                            neardag_owner_of owner,
                            const struct neardag_object_type *of_type,
                            void *context,
                            struct neardag_collection *collection);

// Gives the datum of a key, on any rank. This takes no memory.
int neardag_get(struct neardag_scope *scope,
                struct neardag_collection collection,
                uint64_t key,
                struct neardag_data *data);

// As `neardag_scratch`, for one datum that `rank` owns if the scope is shared. Every rank must call it.
int neardag_scratch_on(struct neardag_scope *scope,
                       int rank,
                       size_t bytes,
                       struct neardag_data *data);

// As `neardag_scratch_on`, for an empty object.
int neardag_own_on(struct neardag_scope *scope,
                   int rank,
                   const struct neardag_object_type *of_type,
                   struct neardag_data *data);

// Gives a handle for reading `runs` runs of `bytes` of a shared datum, the first at `start` and each `stride` after the last.
// An array's bytes are counted as if it had no gaps. Only those runs travel, and a task gets them end to end. The handle lasts
// until it is discarded; asking for the same runs again, of any key, takes no more memory.
int neardag_region(struct neardag_scope *scope,
                   struct neardag_data data,
                   size_t start,
                   size_t bytes,
                   size_t runs,
                   size_t stride,
                   struct neardag_data *region);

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

// Says how far the answer of `neardag_solve` can be trusted. `condition` gets an estimate of the condition number in the
// 1-norm, once rows and columns have been scaled. `digits` gets about how many decimal digits of the answer's largest
// entries are right; warn if they are few. Either may be NULL.
int neardag_accuracy(const struct neardag_solution *solution,
                     double *condition,
                     double *digits);

// Splits a datum into `count` parts of `part_bytes`, of which the last may be shorter. Tasks on
// different parts run at the same time, and the whole can still be used. For a shared datum every rank must call it.
int neardag_split(struct neardag_scope *scope,
                  struct neardag_data data,
                  size_t part_bytes,
                  struct neardag_data *parts,
                  size_t count);

// As `neardag_split`, into two `parts`, of which the first has `first_bytes`.
int neardag_split_at(struct neardag_scope *scope,
                     struct neardag_data data,
                     size_t first_bytes,
                     struct neardag_data *parts);

// As `neardag_split`, for a matrix, into blocks of `rows` by `cols`. They come column by column, and the last of each row and
// column may be smaller. Another rank is sent only the block that it reads; but one that writes a block is sent the whole.
int neardag_split_matrix(struct neardag_scope *scope,
                         struct neardag_data data,
                         size_t rows,
                         size_t cols,
                         struct neardag_data *parts,
                         size_t count);

// As `neardag_split_matrix`, into blocks whose three extents are `block`. The first dimension is the fastest.
int neardag_split_array(struct neardag_scope *scope,
                        struct neardag_data data,
                        const size_t *block,
                        struct neardag_data *parts,
                        size_t count);

// Ends the handles of a datum's parts. A loop that splits in ever new ways needs this, to stay in flat memory.
int neardag_unsplit(struct neardag_scope *scope,
                    struct neardag_data data);

// Gives one figure since the runtime started: `workers`, `zones`, `tasks`, `steals`, `local_bytes`,
// `remote_bytes`, `migrations`, `sent_messages`, `sent_bytes`, `received_bytes`, `borrowed_tasks`, `device_tasks`,
// `upload_bytes`, `download_bytes`, `device_spill_bytes`, `devices`, `peer_copy_bytes` or `disk_written_bytes`, with an `index` of zero;
// or one of `tasks_per_worker`, `tasks_per_device` or `activations_per_zone`.
int neardag_statistic(struct neardag_runtime *runtime,
                      const char *name,
                      size_t index,
                      uint64_t *value);

// Gives what works but not as well as it could, a line each. The text lasts as `neardag_message`'s does,
// and replaces that message.
int neardag_warnings(struct neardag_runtime *runtime,
                     const char **lines);

// Forgets what the trace has so far, and records anew. It does nothing for a runtime with no trace.
int neardag_restart_trace(struct neardag_runtime *runtime);

// Stops recording the trace, and writes it now. It does nothing for a runtime with no trace.
int neardag_finish_trace(struct neardag_runtime *runtime);

// The cause of this thread's last error. The text lasts until the thread's next error.
const char *neardag_message(void);

// The line that this thread's last error names, such as `heat.c:40`; or an empty text. It lasts as the message does.
const char *neardag_error_line(void);

// For a task or a callback to fail with a message: `return neardag_fail("no pivot");`.
int neardag_fail(const char *message);

// Submits a task, which runs once the earlier tasks that it depends on have finished. This waits if
// the scope's window is full. In a shared scope, a task with no shared data is this rank's own.
//
// With up to six accesses to local data, an argument of up to 48 bytes and no cleanup, it allocates nothing.
int neardag_submit(struct neardag_scope *scope,
                   const struct neardag_task *task);

// As `neardag_submit` after `neardag_set_line`, in one call. The macro `neardag_submit` calls it.
int neardag_submit_at(struct neardag_scope *scope,
                      const struct neardag_task *task,
                      const char *file,
                      int line);

// Gives 1 if this rank has a part in a task, as its runner or as the owner of one of its data; and otherwise 0, when it need
// not submit the task. Only the task's accesses and its steering count.
int neardag_concerns(struct neardag_scope *scope,
                     const struct neardag_task *task,
                     int *answer);

// In a body: where the elements of one of its accesses are. Bytes with no shape have one dimension, and an absent neighbour is all zeros. On
// a device, `data` is the driver's handle. If the task has no such access, the result is all zeros, and the task fails.
struct neardag_array neardag_array_of(const struct neardag_call *call,
                                      size_t index);

// As `neardag_array_of`, for a matrix. It also fails the task if the array has three dimensions, or gaps within a column.
struct neardag_matrix neardag_matrix_of(const struct neardag_call *call,
                                        size_t index);

// Submits a task whose body is called again for as long as it returns `NEARDAG_PENDING`: after a sixteenth of the time that it has waited,
// and at least every 10 ms. It can keep its state in a copied argument. `runner` is `NEARDAG_BY_WORKERS`, `NEARDAG_BY_BLOCKING_THREAD` or
// `NEARDAG_BY_SUBMITTER`. If the scope fails meanwhile, one of those threads calls `abandon` with the argument, unless it is NULL. That must
// end whatever still uses the task's data.
int neardag_submit_polled(struct neardag_scope *scope,
                          const struct neardag_task *task,
                          int runner,
                          neardag_cleanup abandon);

// As `neardag_submit_polled`, for a body that is called once. The task ends when that returns; or, if it has called
// `neardag_completer_of` and returns zero, with `neardag_complete`.
int neardag_submit_deferred(struct neardag_scope *scope,
                            const struct neardag_task *task,
                            int runner,
                            neardag_cleanup abandon);

// In a body of `neardag_submit_deferred`: gives what is to end its task.
int neardag_completer_of(const struct neardag_call *call, struct neardag_completer *completer);

// Ends a deferred task, from any thread. `failure` is NULL, or else the message that the task fails with. The status is
// `NEARDAG_CANCELLED` if the task has ended already, as when its scope has failed.
int neardag_complete(struct neardag_completer completer,
                     const char *failure);

// Submits a task that has a body for the device, which the option `device` must have chosen. If `task` has a body of its own, the one
// runs that should end sooner. Its accesses must be reads and writes, and not of objects.
int neardag_submit_device(struct neardag_scope *scope,
                          const struct neardag_task *task,
                          const struct neardag_device_task *device);

// In a device's body: gives its queue.
int neardag_queue_of(const struct neardag_call *call, struct neardag_queue *queue);

// In a device's body: starts a kernel, and does not wait for it. The kernel must stay within the task's data, and change only those
// that the task writes. If it does not build, the message has the compiler's log.
int neardag_launch_kernel(const struct neardag_call *call,
                          const struct neardag_kernel *kernel);

// Submits a task whose body submits tasks: to `neardag_scope_of` its call, on the data that `neardag_data_of` gives. The result is
// as if they had been submitted here. The body touches no data, so a worker runs it at once; and it cannot wait for anything.
// Its argument lasts until its tasks have ended. It cannot have a reduction among its accesses, but can declare one.
int neardag_expand(struct neardag_scope *scope,
                   const struct neardag_task *task);

// In a body of `neardag_expand`: its own scope, which lasts until it returns.
struct neardag_scope *neardag_scope_of(const struct neardag_call *call);

// In a body of `neardag_expand`: the handle that one of its accesses has in its own scope. If there is no such access, it is a handle that no scope accepts.
struct neardag_data neardag_data_of(const struct neardag_call *call,
                                    size_t index);

// Makes a grid of one, two or three `dimensions`, with a size in `shape` for each. `members` come with the first coordinate fastest.
// Other tasks can go on using them. Make one grid for a set of data: it remembers their launches.
int neardag_make_grid(struct neardag_scope *scope,
                      const struct neardag_data *members,
                      size_t dimensions,
                      const size_t *shape,
                      struct neardag_grid *grid);

// Ends a grid's handle. Its members stay, and so do its launches.
int neardag_discard_grid(struct neardag_scope *scope, struct neardag_grid grid);

// Submits `task` for each point of `domain`, as a loop would with the first coordinate fastest. A point's views are those of the
// `count` projections, and then those of the task's own accesses. All points share its argument. The submitter visits no point,
// and there is no barrier between launches.
int neardag_launch(struct neardag_scope *scope,
                   const struct neardag_task *task,
                   const struct neardag_domain *domain,
                   const struct neardag_projection *projections,
                   size_t count);

// The number of the worker that runs the calling body, from zero to below what `neardag_max_workers` gives. It is -1 outside any
// task, and in a body that runs on a device's thread, a blocking thread or the submitter's.
int neardag_worker(void);

// The zone of the worker that runs the calling body; or -1, as for `neardag_worker`.
int neardag_worker_zone(void);

// Gives how many numbers the runtime's workers can have. That includes the spare ones, which run on cores that other ranks lend.
int neardag_max_workers(struct neardag_runtime *runtime,
                        int *count);

// Calls `work` with `bytes` that belong to the calling worker. They lie on its zone, are aligned to 128 bytes, and hold whatever
// an earlier call left. In steady state this allocates nothing.
int neardag_with_worker_scratch(size_t bytes,
                                neardag_scratch_user work,
                                void *context);

// Calls `body` for the indices below `count` in runs of `chunk`, in parallel, and waits. It suits a loop inside a task. After a
// failure, no further run starts.
int neardag_for_each(struct neardag_runtime *runtime,
                     size_t count,
                     size_t chunk,
                     neardag_chunk_body body,
                     void *context);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

// These make errors and traces name the caller's file and line. Define NEARDAG_NO_LINES to do without them.
#ifndef NEARDAG_NO_LINES
#define NEARDAG_HERE(scope) neardag_set_line(scope, __FILE__, __LINE__)
#define neardag_submit(...) neardag_submit_at(__VA_ARGS__, __FILE__, __LINE__)
#define neardag_save(scope, ...) neardag_save(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_restore(scope, ...) neardag_restore(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_restore_latest(scope, ...) neardag_restore_latest(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_scratch(scope, ...) neardag_scratch(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_scratch_aligned(scope, ...) neardag_scratch_aligned(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_scratch_array(scope, ...) neardag_scratch_array(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_own(scope, ...) neardag_own(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_shape(scope, ...) neardag_shape(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_discard(scope, ...) neardag_discard(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_take_back(scope, ...) neardag_take_back(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_acquire(scope, ...) neardag_acquire(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_end_acquire(scope, ...) neardag_end_acquire(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_lend(scope, ...) neardag_lend(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_lend_const(scope, ...) neardag_lend_const(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_lend_matrix(scope, ...) neardag_lend_matrix(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_lend_array(scope, ...) neardag_lend_array(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_lend_const_array(scope, ...) neardag_lend_const_array(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_lend_shared(scope, ...) neardag_lend_shared(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_lend_shared_matrix(scope, ...) neardag_lend_shared_matrix(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_lend_shared_array(scope, ...) neardag_lend_shared_array(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_broadcast(scope, ...) neardag_broadcast(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_copy_to(scope, ...) neardag_copy_to(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_release(scope, ...) neardag_release(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_owner(scope, ...) neardag_owner(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_move_to(scope, ...) neardag_move_to(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_move_for_good(scope, ...) neardag_move_for_good(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_time_tasks(scope, ...) neardag_time_tasks(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_rebalance(scope, ...) neardag_rebalance(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_copy(scope, ...) neardag_copy(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_fetch(scope, ...) neardag_fetch(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_is_ready(scope, ...) neardag_is_ready(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_wait(scope, ...) neardag_wait(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_reduction(scope, ...) neardag_reduction(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_reduction_with(scope, ...) neardag_reduction_with(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_record_begin(scope) neardag_record_begin(NEARDAG_HERE(scope))
#define neardag_is_recording(scope, ...) neardag_is_recording(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_record_end(scope, ...) neardag_record_end(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_replay(scope, ...) neardag_replay(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_discard_recording(scope, ...) neardag_discard_recording(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_end(scope) neardag_end(NEARDAG_HERE(scope))
#define neardag_wait_all(scope) neardag_wait_all(NEARDAG_HERE(scope))
#define neardag_check(scope) neardag_check(NEARDAG_HERE(scope))
#define neardag_scope_ranks(scope, ...) neardag_scope_ranks(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_memory(scope, ...) neardag_memory(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_throttle(scope, ...) neardag_throttle(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_limit_blas_threads(scope) neardag_limit_blas_threads(NEARDAG_HERE(scope))
#define neardag_keep(scope, ...) neardag_keep(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_section_begin(scope, ...) neardag_section_begin(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_section_end(scope, ...) neardag_section_end(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_section_wait(scope, ...) neardag_section_wait(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_section_is_finished(scope, ...) neardag_section_is_finished(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_recover(scope, ...) neardag_recover(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_stage_begin(scope) neardag_stage_begin(NEARDAG_HERE(scope))
#define neardag_stage_end(scope) neardag_stage_end(NEARDAG_HERE(scope))
#define neardag_collect(scope, ...) neardag_collect(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_collect_arrays(scope, ...) neardag_collect_arrays(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_collect_objects(scope, ...) neardag_collect_objects(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_get(scope, ...) neardag_get(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_scratch_on(scope, ...) neardag_scratch_on(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_own_on(scope, ...) neardag_own_on(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_region(scope, ...) neardag_region(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_split(scope, ...) neardag_split(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_split_at(scope, ...) neardag_split_at(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_split_matrix(scope, ...) neardag_split_matrix(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_split_array(scope, ...) neardag_split_array(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_unsplit(scope, ...) neardag_unsplit(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_concerns(scope, ...) neardag_concerns(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_submit_polled(scope, ...) neardag_submit_polled(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_submit_deferred(scope, ...) neardag_submit_deferred(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_submit_device(scope, ...) neardag_submit_device(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_expand(scope, ...) neardag_expand(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_make_grid(scope, ...) neardag_make_grid(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_discard_grid(scope, ...) neardag_discard_grid(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_launch(scope, ...) neardag_launch(NEARDAG_HERE(scope), __VA_ARGS__)
#endif

#endif  /* NEARDAG_H */
