// The C++17 interface of neardag: neardag.h with types, lambdas and exceptions. docs/c.md is its guide.
#ifndef NEARDAG_HPP
#define NEARDAG_HPP

#include <neardag.h>

#include <complex>
#include <cstddef>
#include <exception>
#include <iterator>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace neardag {

// What every call throws in place of returning a status.
class Error : public std::runtime_error {
  public:
    Error(int status, const char *message) : std::runtime_error(message), status_(status) {}
    int status() const noexcept { return status_; }

  private:
    int status_;
};

inline void check(int status) {
    if (status != NEARDAG_OK) throw Error(status, neardag_message());
}

// What a task's body gets for an access. A read gives a Span of const values.
template <class T> class Span {
  public:
    Span(T *data, std::size_t size) noexcept : data_(data), size_(size) {}
    T *data() const noexcept { return data_; }
    std::size_t size() const noexcept { return size_; }
    T *begin() const noexcept { return data_; }
    T *end() const noexcept { return data_ + size_; }
    T &operator[](std::size_t index) const noexcept { return data_[index]; }
    T &operator*() const noexcept { return *data_; }
    T *operator->() const noexcept { return data_; }

  private:
    T *data_;
    std::size_t size_;
};

template <class T> struct Access {
    neardag_access raw;
};

// A datum of `size` values, which only its own scope knows.
template <class T> struct Data {
    neardag_data raw;
    std::size_t size;

    Access<const T> read() const noexcept { return {{raw, NEARDAG_READ}}; }
    Access<T> write() const noexcept { return changing(NEARDAG_WRITE); }
    Access<T> commute() const noexcept { return changing(NEARDAG_COMMUTE); }

  private:
    Access<T> changing(int mode) const noexcept {
        static_assert(!std::is_const_v<T>, "data that were lent as const can only be read");
        return {{raw, mode}};
    }
};

template <class T> struct Reduction {
    neardag_data raw;
    Access<T> reduce() const noexcept { return {{raw, NEARDAG_REDUCE}}; }
};

namespace detail {

template <class T> Span<T> span(const neardag_view &view) noexcept {
    return {static_cast<T *>(view.data), view.bytes / sizeof(T)};
}

// A body returns nothing or, as in C, a status.
template <class Body, class... Argument> int status_of(Body &body, Argument... arguments) {
    using Result = std::invoke_result_t<Body &, Argument...>;
    static_assert(std::is_void_v<Result> || std::is_same_v<Result, int>, "a body returns nothing, or a status");
    if constexpr (std::is_void_v<Result>) {
        return body(arguments...), 0;
    } else {
        return body(arguments...);
    }
}

template <class Body, class... T, std::size_t... I>
int apply(const neardag_call &call, std::index_sequence<I...>) {
    Body &body = *static_cast<Body *>(call.argument);
    if constexpr (std::is_invocable_v<Body &, Span<T>...>) {
        return status_of(body, span<T>(call.views[I])...);
    } else {
        return status_of(body, span<T>(call.views[I])..., call.iteration);
    }
}

template <class Merge, class T> void combine(Merge &merge, T &into, const T &from) {
    if constexpr (std::is_void_v<std::invoke_result_t<Merge &, T &, const T &>>) {
        static_assert(!std::is_invocable_v<Merge &, T, const T &>, "a merge that returns nothing must take T& first");
        merge(into, from);
    } else {
        into = merge(into, from);
    }
}

template <class T> std::size_t bytes_of(std::size_t size) {
    if (size > SIZE_MAX / sizeof(T)) throw std::bad_array_new_length();
    return size * sizeof(T);
}

// An exception must not pass through the library, so it becomes the task's failure.
template <class Body, class... T> int run(const neardag_call *call) noexcept {
    try {
        return apply<Body, T...>(*call, std::index_sequence_for<T...>{});
    } catch (const std::exception &error) {
        return neardag_fail(error.what());
    } catch (...) {
        return neardag_fail("an exception that is no std::exception");
    }
}

template <class T> constexpr void expect_plain() {
    static_assert(std::is_trivially_copyable_v<T> && alignof(T) <= 16, "the library copies these as bytes");
}

template <class T> constexpr int scalar = 0;
template <> inline constexpr int scalar<float> = NEARDAG_FLOAT;
template <> inline constexpr int scalar<double> = NEARDAG_DOUBLE;
template <> inline constexpr int scalar<std::complex<float>> = NEARDAG_COMPLEX_FLOAT;
template <> inline constexpr int scalar<std::complex<double>> = NEARDAG_COMPLEX_DOUBLE;

} // namespace detail

// A task that is being described; see Scope::task. It only points to its name, so it is submitted at once.
class [[nodiscard]] Task {
  public:
    Task(neardag_scope *scope, const char *name) noexcept : scope_(scope) { raw_.name = name; }

    Task priority(int64_t priority) const noexcept {
        Task task = *this;
        task.raw_.priority = priority;
        return task;
    }
    Task near(int zone) const noexcept { return steered(NEARDAG_NEAR_ZONE, zone); }
    Task bound_to(int zone) const noexcept { return steered(NEARDAG_ON_ZONE, zone); }
    Task on_rank(int rank) const noexcept { return steered(NEARDAG_ON_RANK, rank); }

    // `body` takes a Span for each access and, if it likes, the iteration of a replay.
    template <class Body, class... T> void submit(Body body, Access<T>... accesses) && {
        const neardag_access list[sizeof...(T) + 1] = {accesses.raw...};
        neardag_task task = raw_;
        task.body = detail::run<Body, T...>;
        task.accesses = list;
        task.count = sizeof...(T);
        if constexpr (std::is_trivially_copyable_v<Body> && alignof(Body) <= 16) {
            task.argument = std::addressof(body);
            task.argument_bytes = sizeof body;
        } else {
            task.argument = new Body(std::move(body));
            task.cleanup = [](void *argument) noexcept { delete static_cast<Body *>(argument); };
        }
        check(neardag_submit(scope_, &task));
    }

  private:
    Task steered(int steering, int place) const noexcept {
        Task task = *this;
        task.raw_.steering = steering;
        task.raw_.place = place;
        return task;
    }

    neardag_scope *scope_;
    neardag_task raw_{};
};

// One graph that is being submitted and run; see Runtime::scope.
class Scope {
  public:
    Scope(const Scope &) = delete;
    Scope &operator=(const Scope &) = delete;

    // For the calls of neardag.h that this header leaves out.
    neardag_scope *raw() const noexcept { return raw_; }

    // What is lent must outlive the call that opened the scope.
    template <class T> Data<T> lend(T *values, std::size_t size = 1) {
        Data<T> data{{}, size};
        if constexpr (std::is_const_v<T>) {
            check(neardag_lend_const(raw_, values, detail::bytes_of<T>(size), &data.raw));
        } else {
            check(neardag_lend(raw_, values, detail::bytes_of<T>(size), &data.raw));
        }
        return data;
    }

    template <class Container> auto lend(Container &values) -> decltype(lend(std::data(values), std::size(values))) {
        return lend(std::data(values), std::size(values));
    }

    template <class T> Data<T> scratch(std::size_t size) {
        detail::expect_plain<T>();
        Data<T> data{{}, size};
        check(neardag_scratch(raw_, detail::bytes_of<T>(size), &data.raw));
        return data;
    }

    // Parts of `size` values, of which the last may be shorter.
    template <class T> std::vector<Data<T>> split(Data<T> whole, std::size_t size) {
        std::vector<neardag_data> handles(size == 0 ? 0 : (whole.size + size - 1) / size);
        check(neardag_split(raw_, whole.raw, detail::bytes_of<T>(size), handles.data(), handles.size()));
        std::vector<Data<T>> parts;
        for (const neardag_data &handle : handles) {
            const std::size_t left = whole.size - parts.size() * size;
            parts.push_back({handle, left < size ? left : size});
        }
        return parts;
    }

    template <class T> void discard(Data<T> data) { check(neardag_discard(raw_, data.raw)); }

    // `merge(into, from)` returns the two combined, as std::plus does, or changes the first. It must not throw.
    template <class T, class Merge> Reduction<T> reduction(Data<T> target, const T &identity, Merge merge) {
        detail::expect_plain<T>();
        const neardag_merge each = [](void *into, const void *from, std::size_t bytes, void *context) noexcept {
            for (std::size_t i = 0; i < bytes / sizeof(T); i++)
                detail::combine(*static_cast<Merge *>(context), static_cast<T *>(into)[i], static_cast<const T *>(from)[i]);
        };
        const std::vector<T> start(target.size, identity);
        Reduction<T> made{};
        check(neardag_reduction(raw_, target.raw, start.data(), each, keep(std::move(merge)), &made.raw));
        return made;
    }

    Task task(const char *name) const noexcept { return {raw_, name}; }

    template <class Body, class... T> void submit(Body body, Access<T>... accesses) {
        task(nullptr).submit(std::move(body), accesses...);
    }

    // Records the tasks that `submit()` submits, without running them.
    template <class Submit> neardag_recording record(Submit &&submit) {
        neardag_recording recording{};
        check(neardag_record_begin(raw_));
        submit();
        check(neardag_record_end(raw_, &recording));
        return recording;
    }

    void replay(neardag_recording recording, uint64_t times) { check(neardag_replay(raw_, recording, times)); }

    // Waits for the datum's writers so far, and gives a copy.
    template <class T> std::vector<T> read(Data<T> data) {
        detail::expect_plain<T>();
        std::vector<T> copy(data.size);
        check(neardag_copy(raw_, data.raw, copy.data(), copy.size() * sizeof(T)));
        return copy;
    }

    void cancel() { check(neardag_cancel(raw_)); }

  private:
    friend class Runtime;
    Scope() = default;

    template <class T> T *keep(T value) {
        kept_.push_back(std::make_shared<T>(std::move(value)));
        return static_cast<T *>(kept_.back().get());
    }

    neardag_scope *raw_ = nullptr;
    std::vector<std::shared_ptr<void>> kept_;
};

struct Free {
    void operator()(void *memory) const noexcept { neardag_free(memory); }
};

// Zeroed values on a zone; see Runtime::buffer.
template <class T> using Buffer = std::unique_ptr<T[], Free>;

// A pool of workers, which ends when this is destroyed. Only neardag_destroy(raw()) can report a lost trace.
class Runtime {
  public:
    explicit Runtime(const std::string &options = "") {
        neardag_runtime *made = nullptr;
        check(neardag_create(options.c_str(), &made));
        raw_.reset(made);
    }

    explicit Runtime(std::nullptr_t) : Runtime() {}

    // Takes over a runtime from neardag_create or neardag_create_on_ranks.
    explicit Runtime(neardag_runtime *made) noexcept : raw_(made) {}

    neardag_runtime *raw() const noexcept { return raw_.get(); }

    // Calls `submit(scope)`, and waits for all the tasks. An exception from it cancels those that have not
    // started, and goes on once the others have ended. Tasks must not use its local variables.
    template <class Submit> void scope(Submit &&submit) const { open(neardag_run, submit); }

    // The same, for a scope that all ranks share.
    template <class Submit> void shared_scope(Submit &&submit) const { open(neardag_run_shared, submit); }

    template <class T> Buffer<T> buffer(std::size_t size, const char *placement = nullptr) const {
        detail::expect_plain<T>();
        void *memory = nullptr;
        check(neardag_allocate(raw(), detail::bytes_of<T>(size), placement, &memory));
        return Buffer<T>(static_cast<T *>(memory));
    }

    uint64_t statistic(const char *name, std::size_t index = 0) const {
        uint64_t value = 0;
        check(neardag_statistic(raw(), name, index, &value));
        return value;
    }

    // As neardag_solve.
    template <class T>
    neardag_solution solve(std::size_t rows, std::size_t cols, std::size_t sides, const T *a, std::size_t lda, T *b,
                           std::size_t ldb, int method = NEARDAG_ANY_METHOD) const {
        static_assert(detail::scalar<T> != 0, "a matrix holds float, double, or a std::complex of either");
        neardag_solution solution{};
        check(neardag_solve(raw(), detail::scalar<T>, method, rows, cols, sides, a, lda, b, ldb, &solution));
        return solution;
    }

  private:
    template <class Submit>
    void open(int (*run)(neardag_runtime *, neardag_submitter, void *), Submit &submit) const {
        struct State {
            Submit &submit;
            Scope &scope;
            std::exception_ptr thrown;
        };
        Scope scope;
        State state{submit, scope, nullptr};
        const neardag_submitter call = [](neardag_scope *raw, void *context) noexcept {
            State &own = *static_cast<State *>(context);
            own.scope.raw_ = raw;
            try {
                own.submit(own.scope);
                return 0;
            } catch (...) {
                own.thrown = std::current_exception();
                return 1;
            }
        };
        const int status = run(raw(), call, &state);
        if (state.thrown) std::rethrow_exception(state.thrown);
        check(status);
    }

    struct Destroy {
        void operator()(neardag_runtime *runtime) const noexcept { neardag_destroy(runtime); }
    };
    std::unique_ptr<neardag_runtime, Destroy> raw_;
};

} // namespace neardag

#endif
