/* For a program that uses MPI too. It is compiled with the program's own MPI, to which neardag is not linked.
 * docs/c.md is its guide. Ask MPI for MPI_THREAD_FUNNELED or more. */
#ifndef NEARDAG_MPI_H
#define NEARDAG_MPI_H

#include <mpi.h>
#include <neardag.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Starts an operation of MPI on a task's data, and returns MPI's status. It gets the task's own argument.
typedef int (*neardag_mpi_start)(const neardag_call *call, MPI_Request *request);

// Private: the argument of a task that waits for a request. A copy of the program's own argument follows it.
typedef struct neardag_mpi_wait {
    // The function that starts the operation, or NULL once it has been called.
    neardag_mpi_start start;
    MPI_Request request;
    // The program's argument, unless that has been copied.
    const void *pointer;
    neardag_cleanup cleanup;
    int is_copied, is_given, only_reads, needs_main_thread;
} neardag_mpi_wait;

// Private: where the copy starts, which is aligned for any type.
#define NEARDAG_MPI_OFFSET ((sizeof(neardag_mpi_wait) + 15) / 16 * 16)

static inline void *neardag_mpi_private_argument(neardag_mpi_wait *wait) {
    return wait->is_copied ? (void *)((char *)wait + NEARDAG_MPI_OFFSET) : (void *)(uintptr_t)wait->pointer;
}

static inline int neardag_mpi_private_fail(const char *what, int error) {
    char cause[MPI_MAX_ERROR_STRING], message[MPI_MAX_ERROR_STRING + 64];
    int length = 0;
    if (MPI_Error_string(error, cause, &length) != MPI_SUCCESS) length = 0;
    snprintf(message, sizeof message, "%s: %.*s", what, length, cause);
    return neardag_fail(message);
}

static inline int neardag_mpi_private_may_call(int needs_main_thread) {
    int is_main = 1;
    if (needs_main_thread) MPI_Is_thread_main(&is_main);
    return is_main;
}

static inline int neardag_mpi_private_poll(const neardag_call *call) {
    neardag_mpi_wait *wait = (neardag_mpi_wait *)call->argument;
    int error, has_ended = 0;
    if (wait->is_given && call->iteration > 0) return neardag_fail("a request ends only once, so it cannot be replayed; record neardag_mpi_submit");
    if (!neardag_mpi_private_may_call(wait->needs_main_thread))
        return neardag_fail("only MPI's main thread may wait in a scope that has requests, unless MPI has MPI_THREAD_SERIALIZED or more");
    if (wait->start) {
        const neardag_mpi_start start = wait->start;
        neardag_call own = *call;
        own.argument = neardag_mpi_private_argument(wait);
        wait->start = NULL;
        error = start(&own, &wait->request);
        // The program's own failure passes on with its message.
        if (error != MPI_SUCCESS) return error;
    }
    error = MPI_Test(&wait->request, &has_ended, MPI_STATUS_IGNORE);
    if (error != MPI_SUCCESS) return neardag_mpi_private_fail("MPI_Test", error);
    return has_ended ? 0 : NEARDAG_PENDING;
}

// The scope has failed while MPI may still use the task's data.
static inline void neardag_mpi_private_abandon(void *argument) {
    neardag_mpi_wait *wait = (neardag_mpi_wait *)argument;
    if (!neardag_mpi_private_may_call(wait->needs_main_thread)) return;
    if (wait->only_reads) {
        // A send cannot be cancelled, and its receiver may have failed too.
        MPI_Request_free(&wait->request);
    } else {
        MPI_Cancel(&wait->request);
        MPI_Wait(&wait->request, MPI_STATUS_IGNORE);
    }
}

static inline void neardag_mpi_private_clean(void *argument) {
    neardag_mpi_wait *wait = (neardag_mpi_wait *)argument;
    wait->cleanup(neardag_mpi_private_argument(wait));
}

static inline int neardag_mpi_all_gather(void *comm, const void *own, void *all, size_t bytes) {
    const int error = MPI_Allgather(own, (int)bytes, MPI_BYTE, all, (int)bytes, MPI_BYTE, *(MPI_Comm *)comm);
    return error == MPI_SUCCESS ? 0 : neardag_mpi_private_fail("MPI_Allgather", error);
}

// Gives `setup` the ranks of `comm`, for neardag_create_with. `comm` must last until that has returned.
static inline int neardag_mpi_set_ranks(neardag_setup *setup, MPI_Comm *comm) {
    int has_started = 0, error;
    MPI_Initialized(&has_started);
    if (!has_started) return neardag_fail("MPI has not been initialised; call MPI_Init_thread first");
    if (*comm == MPI_COMM_NULL) return neardag_fail("the communicator is MPI_COMM_NULL; only its members start neardag on it");
    if ((error = MPI_Comm_rank(*comm, &setup->rank)) != MPI_SUCCESS) return neardag_mpi_private_fail("MPI_Comm_rank", error);
    MPI_Comm_size(*comm, &setup->size);
    setup->all_gather = neardag_mpi_all_gather;
    setup->gather_context = comm;
    return NEARDAG_OK;
}

// Starts a runtime whose ranks are those of `comm`, each of which must call it. `options` are as for neardag_create.
static inline int neardag_mpi_create(const char *options, MPI_Comm comm, neardag_runtime **runtime) {
    neardag_setup setup;
    int status;
    memset(&setup, 0, sizeof setup);
    setup.options = options;
    status = neardag_mpi_set_ranks(&setup, &comm);
    return status != NEARDAG_OK ? status : neardag_create_with(&setup, runtime);
}

// Cancels the scope. A task that is submitted afterwards is only cleaned up.
static inline int neardag_mpi_private_refuse(neardag_scope *scope, const neardag_task *task, const char *cause) {
    neardag_cancel_because(scope, cause);
    (neardag_submit)(scope, task);
    return neardag_fail(cause);
}

static inline int neardag_mpi_private_defer(neardag_scope *scope, const neardag_task *task, neardag_mpi_start start, MPI_Request request) {
    neardag_task polled;
    neardag_mpi_wait *wait;
    int level = MPI_THREAD_SINGLE, status;
    // The library says what is wrong with such a task, and fails the scope.
    if (!task || (task->argument_bytes > 0 && !task->argument) || task->argument_bytes > SIZE_MAX / 2)
        return (neardag_submit_polled)(scope, task, NEARDAG_BY_WORKERS, NULL);
    MPI_Query_thread(&level);
    wait = (neardag_mpi_wait *)calloc(1, NEARDAG_MPI_OFFSET + task->argument_bytes);
    if (!wait) return neardag_mpi_private_refuse(scope, task, "there is no memory for a request's task");
    wait->start = start;
    wait->request = request;
    wait->is_given = !start;
    wait->only_reads = task->count > 0 && task->accesses;
    for (size_t i = 0; wait->only_reads && i < task->count; i++) wait->only_reads = task->accesses[i].mode == NEARDAG_READ;
    wait->pointer = task->argument;
    wait->cleanup = task->cleanup;
    wait->is_copied = task->argument_bytes > 0;
    wait->needs_main_thread = level < MPI_THREAD_SERIALIZED;
    if (wait->is_copied) memcpy(neardag_mpi_private_argument(wait), task->argument, task->argument_bytes);
    polled = *task;
    polled.body = neardag_mpi_private_poll;
    polled.argument = wait;
    polled.argument_bytes = NEARDAG_MPI_OFFSET + task->argument_bytes;
    polled.cleanup = task->cleanup ? neardag_mpi_private_clean : NULL;
    status = (neardag_submit_polled)(scope, &polled, level == MPI_THREAD_MULTIPLE ? NEARDAG_BY_WORKERS : NEARDAG_BY_SUBMITTER, neardag_mpi_private_abandon);
    free(wait);
    return status;
}

// Submits a deferred task that calls `start` once its data are ready, and ends when the request does. The task's own body is not used.
// Below MPI_THREAD_MULTIPLE, only the submitter's thread calls MPI, whenever it waits in this scope. If the scope fails, a request that
// has been started is cancelled and waited for; or, if its task only reads, it is freed and MPI may still read the data. MPI allows
// neither for a collective's request. The task can be recorded.
static inline int neardag_mpi_submit(neardag_scope *scope, const neardag_task *task, neardag_mpi_start start) {
    if (!start) return neardag_mpi_private_refuse(scope, task, "neardag_mpi_submit: `start` is NULL");
    return neardag_mpi_private_defer(scope, task, start, MPI_REQUEST_NULL);
}

// As neardag_mpi_submit, for a request that the program has started: later tasks on the task's data wait for it. No earlier task may
// still be using that memory. If the scope fails before the task begins, nothing waits for the request. It cannot be replayed.
static inline int neardag_mpi_await(neardag_scope *scope, const neardag_task *task, MPI_Request request) {
    return neardag_mpi_private_defer(scope, task, NULL, request);
}

#ifndef NEARDAG_NO_LINES
#define neardag_mpi_submit(scope, ...) neardag_mpi_submit(NEARDAG_HERE(scope), __VA_ARGS__)
#define neardag_mpi_await(scope, ...) neardag_mpi_await(NEARDAG_HERE(scope), __VA_ARGS__)
#endif

#if defined(__cplusplus) && __cplusplus >= 201703L
#include <neardag.hpp>

namespace neardag::mpi {

// As neardag_mpi_create.
inline Runtime create(MPI_Comm comm, const std::string &options = "", Hooks hooks = {}) {
    neardag_setup setup{};
    check(neardag_mpi_set_ranks(&setup, &comm));
    return Runtime(options, std::move(hooks), setup);
}

// As neardag_mpi_submit. The body takes an MPI_Request * to start, and then its views.
template <class Body, class... A> void submit(const Task &task, Body body, const A &...accesses) {
    auto prepared = task.prepare(std::move(body), accesses...);
    using Prepared = decltype(prepared);
    const neardag_mpi_start start = [](const neardag_call *call, MPI_Request *request) noexcept {
        return Prepared::template run<detail::OnHost>(*call, detail::Itself{}, request);
    };
    check((neardag_mpi_submit)(task.scope(), &prepared.task, start));
}

// As neardag_mpi_await.
template <class... A> void await(const Task &task, MPI_Request request, const A &...accesses) {
    const auto prepared = task.prepare(detail::Itself{}, accesses...);
    check((neardag_mpi_await)(task.scope(), &prepared.task, request));
}

} // namespace neardag::mpi
#endif

#endif
