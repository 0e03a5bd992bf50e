// A runtime, with its buffers, its ranks and its dense solvers.
#ifndef NEARDAG_RUNTIME_HPP
#define NEARDAG_RUNTIME_HPP

#include <neardag/scope.hpp>

#include <atomic>
#include <complex>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace neardag {

namespace detail {

template <class T> constexpr int scalar = 0;
template <> inline constexpr int scalar<float> = NEARDAG_FLOAT;
template <> inline constexpr int scalar<double> = NEARDAG_DOUBLE;
template <> inline constexpr int scalar<std::complex<float>> = NEARDAG_COMPLEX_FLOAT;
template <> inline constexpr int scalar<std::complex<double>> = NEARDAG_COMPLEX_DOUBLE;

// A function that the library calls back, on any thread. Its first exception goes round the library.
template <class Function> class Callback {
  public:
    explicit Callback(Function &function) noexcept : function_(function) {}

    template <class... Argument> static int call(void *context, Argument... arguments) noexcept {
        Callback &own = *static_cast<Callback *>(context);
        try {
            return own.function_(arguments...), 0;
        } catch (const std::exception &error) {
            return own.fail(error.what());
        } catch (...) {
            return own.fail("an exception that is no std::exception");
        }
    }

    // Ends the library's call, whose status this is.
    void finish(int status) const {
        if (thrown_) std::rethrow_exception(thrown_);
        check(status);
    }

  private:
    // Keeps the current exception for `finish`, and gives the library its cause, which other ranks are told.
    int fail(const char *cause) noexcept {
        if (!has_thrown_.exchange(true)) thrown_ = std::current_exception();
        return neardag_fail(cause);
    }

    Function &function_;
    std::atomic<bool> has_thrown_{false};
    std::exception_ptr thrown_;
};

} // namespace detail

struct Free {
    void operator()(void *memory) const noexcept { neardag_free(memory); }
};

// Zeroed values on a zone; see Runtime::buffer.
template <class T> using Buffer = std::unique_ptr<T[], Free>;

// Functions that a runtime calls on threads of its own; see neardag_setup.
struct Hooks {
    std::function<void(int worker)> on_worker_start;
    std::function<void(const char *report)> on_stall;
};

// The number of the worker that runs the calling body, and its zone; or -1.
inline int worker() noexcept { return neardag_worker(); }
inline int worker_zone() noexcept { return neardag_worker_zone(); }

// Calls `work` with a Span of `size` values that belong to the calling worker, and hold whatever an earlier call left.
template <class T, class Work> void with_worker_scratch(std::size_t size, Work &&work) {
    detail::expect_shareable<T>();
    auto on_memory = [&](void *memory) { work(Span<T>(static_cast<T *>(memory), size)); };
    detail::Callback callback(on_memory);
    const neardag_scratch_user call = [](void *memory, void *own) noexcept { return decltype(callback)::call(own, memory); };
    callback.finish(neardag_with_worker_scratch(detail::bytes_of<T>(size), call, &callback));
}

// A factored copy of a matrix of T; see Runtime::factor.
template <class T> class Factors {
  public:
    explicit Factors(neardag_factors *raw) noexcept : raw_(raw) {}

    // As neardag_solve_with.
    void solve(const neardag_dense &b) const { check(neardag_solve_with(raw_.get(), &b)); }

  private:
    struct Release {
        void operator()(neardag_factors *raw) const noexcept { neardag_free_factors(raw); }
    };
    std::unique_ptr<neardag_factors, Release> raw_;
};

// A pool of workers, which ends when this is destroyed. Only close() can report a trace that is lost.
class Runtime {
  public:
    explicit Runtime(const std::string &options = "") {
        neardag_runtime *made = nullptr;
        check(neardag_create(options.c_str(), &made));
        raw_.reset(made);
    }

    // Neither hook may throw. `setup` has the runtime's ranks, if the program is to give them.
    Runtime(const std::string &options, Hooks hooks, neardag_setup setup = {}) : hooks_(std::make_unique<Hooks>(std::move(hooks))) {
        setup.options = options.c_str();
        setup.context = hooks_.get();
        if (hooks_->on_worker_start) setup.on_worker_start = [](int worker, void *own) noexcept { static_cast<Hooks *>(own)->on_worker_start(worker); };
        if (hooks_->on_stall) setup.on_stall = [](const char *report, void *own) noexcept { static_cast<Hooks *>(own)->on_stall(report); };
        neardag_runtime *made = nullptr;
        check(neardag_create_with(&setup, &made));
        raw_.reset(made);
    }

    explicit Runtime(std::nullptr_t) : Runtime() {}

    // Takes over a runtime from neardag_create or neardag_create_on_ranks.
    explicit Runtime(neardag_runtime *made) noexcept : raw_(made) {}

    Runtime(Runtime &&) noexcept = default;
    Runtime &operator=(Runtime &&other) noexcept {
        raw_ = std::move(other.raw_);
        hooks_ = std::move(other.hooks_);
        return *this;
    }

    neardag_runtime *raw() const noexcept { return raw_.get(); }

    // Ends the runtime now, and throws if its trace cannot be written. Destroying it afterwards does nothing.
    void close() { check(neardag_destroy(raw())); }

    // Calls `submit(scope)`, and waits for all the tasks. An exception from it cancels those that have not
    // started, and goes on once the others have ended. Tasks must not use its local variables.
    template <class Submit> void scope(Submit &&submit) const { open(neardag_run, submit); }

    // As `scope`, but opens a scope that all ranks share.
    template <class Submit> void shared_scope(Submit &&submit) const { open(neardag_run_shared, submit); }

    // Opens a scope that lasts until it is ended or destroyed, which must be before the runtime is.
    OwnedScope begin() const { return begun(neardag_begin); }
    OwnedScope begin_shared() const { return begun(neardag_begin_shared); }

    // This rank's number, and the number of ranks. The first call connects them, so all must make it.
    int rank() const { return world().first; }
    int size() const { return world().second; }

    // This runtime with only `ranks` in its shared scopes, if this rank is among them. Destroy the subset first.
    std::optional<Runtime> subset(const char *name, const std::vector<int> &ranks) const {
        neardag_runtime *made = nullptr;
        check(neardag_subset(raw(), name, ranks.data(), ranks.size(), &made));
        return made ? std::optional(Runtime(made)) : std::nullopt;
    }

    // As subset, for the ranks that are not lost.
    Runtime survivors() const {
        neardag_runtime *made = nullptr;
        check(neardag_survivors(raw(), &made));
        return Runtime(made);
    }

    // Calls `body(first, end)` for the indices below `count` in runs of `chunk`, in parallel, and waits.
    template <class Body> void for_each(std::size_t count, std::size_t chunk, const Body &body) const {
        detail::Callback callback(body);
        const neardag_chunk_body call = [](std::size_t first, std::size_t end, void *own) noexcept { return decltype(callback)::call(own, first, end); };
        callback.finish(neardag_for_each(raw(), count, chunk, call, &callback));
    }

    // How many numbers worker() can give.
    int max_workers() const {
        int count = 0;
        check(neardag_max_workers(raw(), &count));
        return count;
    }

    // What works but not as well as it could, a line each.
    std::string warnings() const {
        const char *lines = "";
        check(neardag_warnings(raw(), &lines));
        return lines;
    }

    void restart_trace() const { check(neardag_restart_trace(raw())); }
    void finish_trace() const { check(neardag_finish_trace(raw())); }

    template <class T> Buffer<T> buffer(std::size_t size, const char *placement = nullptr) const {
        detail::expect_shareable<T>();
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

    // As neardag_factor.
    template <class T> Factors<T> factor(const neardag_dense &a, int method = NEARDAG_ANY_METHOD) const {
        static_assert(detail::scalar<T> != 0, "a matrix holds float, double, or a std::complex of either");
        neardag_factors *made = nullptr;
        check(neardag_factor(raw(), detail::scalar<T>, method, &a, &made));
        return Factors<T>(made);
    }

    // As neardag_least_squares. It returns the rank.
    template <class T> std::size_t least_squares(const neardag_dense &a, const neardag_dense &b, const neardag_dense &x, double tolerance = -1) const {
        static_assert(detail::scalar<T> != 0, "a matrix holds float, double, or a std::complex of either");
        std::size_t rank = 0;
        check(neardag_least_squares(raw(), detail::scalar<T>, &a, &b, tolerance, &x, &rank));
        return rank;
    }

  private:
    template <class Submit> void open(int (*run)(neardag_runtime *, neardag_submitter, void *), Submit &submit) const {
        // A task may hold a reference to the scope, so that lasts until all have ended.
        std::optional<Scope> scope;
        auto fill = [&](neardag_scope *raw) { submit(scope.emplace(raw)); };
        detail::Callback callback(fill);
        const neardag_submitter call = [](neardag_scope *raw, void *own) noexcept { return decltype(callback)::call(own, raw); };
        callback.finish(run(raw(), call, &callback));
    }

    OwnedScope begun(int (*begin_raw)(neardag_runtime *, neardag_scope **)) const {
        neardag_scope *made = nullptr;
        check(begin_raw(raw(), &made));
        return OwnedScope(made);
    }

    std::pair<int, int> world() const {
        std::pair<int, int> found;
        check(neardag_world(raw(), &found.first, &found.second));
        return found;
    }

    struct Destroy {
        void operator()(neardag_runtime *runtime) const noexcept { neardag_destroy(runtime); }
    };
    // The hooks are destroyed last, since the runtime's threads may be calling them.
    std::unique_ptr<Hooks> hooks_;
    std::unique_ptr<neardag_runtime, Destroy> raw_;
};

} // namespace neardag

#endif
