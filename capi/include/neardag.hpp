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

// Where the values of a strided view lie: in `runs` runs of `run_size` values.
struct Layout {
    std::ptrdiff_t run_size, step, runs, run_step;

    std::ptrdiff_t offset(std::ptrdiff_t index) const noexcept { return index / run_size * run_step + index % run_size * step; }
    bool is_contiguous() const noexcept {
        return run_size * runs == 0 || ((run_size == 1 || step == 1) && (runs == 1 || run_step == run_size));
    }
    void expect_contiguous() const {
        if (!is_contiguous()) throw Error(NEARDAG_MISUSE, "this view skips values, so it can only be given to tasks, as a StridedSpan");
    }
};

// What a body gets for a view that may skip values, such as a block of an Eigen matrix. It gives them
// in storage order.
template <class T> class StridedSpan {
  public:
    class iterator {
      public:
        using iterator_category = std::random_access_iterator_tag;
        using value_type = std::remove_const_t<T>;
        using difference_type = std::ptrdiff_t;
        using pointer = T *;
        using reference = T &;

        iterator() = default;
        iterator(T *first, Layout layout, std::ptrdiff_t index) noexcept : first_(first), layout_(layout), index_(index) {}
        T &operator[](std::ptrdiff_t ahead) const noexcept { return first_[layout_.offset(index_ + ahead)]; }
        T &operator*() const noexcept { return (*this)[0]; }
        T *operator->() const noexcept { return std::addressof(**this); }
        iterator &operator+=(std::ptrdiff_t ahead) noexcept { return index_ += ahead, *this; }
        iterator &operator-=(std::ptrdiff_t back) noexcept { return *this += -back; }
        iterator &operator++() noexcept { return *this += 1; }
        iterator &operator--() noexcept { return *this -= 1; }
        iterator operator++(int) noexcept { return std::exchange(*this, *this + 1); }
        iterator operator--(int) noexcept { return std::exchange(*this, *this - 1); }
        friend iterator operator+(iterator from, std::ptrdiff_t ahead) noexcept { return from += ahead; }
        friend iterator operator+(std::ptrdiff_t ahead, iterator from) noexcept { return from += ahead; }
        friend iterator operator-(iterator from, std::ptrdiff_t back) noexcept { return from -= back; }
        friend std::ptrdiff_t operator-(const iterator &a, const iterator &b) noexcept { return a.index_ - b.index_; }
        friend bool operator==(const iterator &a, const iterator &b) noexcept { return a - b == 0; }
        friend bool operator!=(const iterator &a, const iterator &b) noexcept { return a - b != 0; }
        friend bool operator<(const iterator &a, const iterator &b) noexcept { return a - b < 0; }
        friend bool operator>(const iterator &a, const iterator &b) noexcept { return a - b > 0; }
        friend bool operator<=(const iterator &a, const iterator &b) noexcept { return a - b <= 0; }
        friend bool operator>=(const iterator &a, const iterator &b) noexcept { return a - b >= 0; }

      private:
        T *first_ = nullptr;
        Layout layout_{};
        std::ptrdiff_t index_ = 0;
    };

    StridedSpan(T *first, Layout layout) noexcept : first_(first), layout_(layout) {}
    // The first value. The others need not follow it.
    T *data() const noexcept { return first_; }
    const Layout &layout() const noexcept { return layout_; }
    std::size_t size() const noexcept { return static_cast<std::size_t>(layout_.run_size * layout_.runs); }
    iterator begin() const noexcept { return {first_, layout_, 0}; }
    iterator end() const noexcept { return {first_, layout_, layout_.run_size * layout_.runs}; }
    T &operator[](std::size_t index) const noexcept { return begin()[static_cast<std::ptrdiff_t>(index)]; }
    T &operator*() const noexcept { return *first_; }
    T *operator->() const noexcept { return first_; }
    // A body that asks for a Span fails its task, unless the view happens to be contiguous.
    operator Span<T>() const {
        layout_.expect_contiguous();
        return {first_, size()};
    }

  private:
    T *first_;
    Layout layout_;
};

template <class T> struct StridedAccess : Access<T> {
    neardag_data first_run;
    Layout layout;
};

// A view that may skip values. As a plain Data it is valid only if it does not.
template <class T> struct StridedData : Data<T> {
    // Tasks are ordered through this, since no other handle can name any of the runs.
    neardag_data first_run;
    Layout layout;

    StridedAccess<const T> read() const noexcept { return {Data<T>::read(), first_run, layout}; }
    StridedAccess<T> write() const noexcept { return {Data<T>::write(), first_run, layout}; }
    StridedAccess<T> commute() const noexcept { return {Data<T>::commute(), first_run, layout}; }
    Data<T> contiguous() const {
        layout.expect_contiguous();
        return *this;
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

// Whether a body's parameter after its Spans can hold 0.5. Braces keep it from becoming an integer, or an `auto`.
template <class Body, class... Spans>
constexpr auto takes_a_fraction(int) -> decltype(void(std::declval<Body &>()(std::declval<Spans>()..., {0.5})), true) {
    return true;
}
template <class Body, class... Spans> constexpr bool takes_a_fraction(long) { return false; }

// Converts to the type of a replay's iteration, and to no other.
struct Iteration {
    template <class U, std::enable_if_t<std::is_same_v<U, uint64_t>, int> = 0> operator U() const;
};

template <class Body, class... Spans>
constexpr auto asks_for_iteration(int) -> decltype(void(std::declval<Body &>()(std::declval<Spans>()..., {Iteration{}})), true) {
    return true;
}
template <class Body, class... Spans> constexpr bool asks_for_iteration(long) { return false; }

// Outside a recording, a last parameter that is not plainly the iteration means a forgotten access.
template <class Body, class... Spans> void check_parameters([[maybe_unused]] neardag_scope *scope) {
    if constexpr (!std::is_invocable_v<Body &, Spans...>) {
        if constexpr (!asks_for_iteration<Body, Spans...>(0)) {
            int is_recording = 0;
            check(neardag_is_recording(scope, &is_recording));
            if (!is_recording)
                throw Error(NEARDAG_MISUSE, "this body has more parameters than the task has accesses; outside a "
                                            "recording, one more must be a uint64_t, for the iteration");
        }
    }
}

template <class Body, class... Spans> int invoke(Body &body, [[maybe_unused]] uint64_t iteration, Spans... spans) {
    if constexpr (std::is_invocable_v<Body &, Spans...>) {
        return status_of(body, spans...);
    } else {
        static_assert(!takes_a_fraction<Body, Spans...>(0),
                      "this body has more parameters than the task has accesses; one more may only be a replay's "
                      "iteration, which is an integer");
        return status_of(body, spans..., iteration);
    }
}

template <class Body, class... T, std::size_t... I>
int apply(const neardag_call &call, std::index_sequence<I...>) {
    return detail::invoke(*static_cast<Body *>(call.argument), call.iteration, span<T>(call.views[I])...);
}

// The access that the library is given, and what the body gets in place of that one's Span.
template <class T> Access<T> submitted(Access<T> access) noexcept { return access; }
template <class T> Access<T> submitted(StridedAccess<T> access) noexcept { return {{access.first_run, access.raw.mode}}; }
template <class T> Span<T> whole(Access<T>, Span<T> values) noexcept { return values; }
template <class T> StridedSpan<T> whole(StridedAccess<T> access, Span<T> run) noexcept { return {run.data(), access.layout}; }

template <class T> Span<T> span_for(Access<T>);
template <class A> using SpanFor = decltype(span_for(std::declval<A>()));
template <class A> using WholeFor = decltype(whole(std::declval<A>(), std::declval<SpanFor<A>>()));

template <class A> constexpr bool is_strided = false;
template <class T> constexpr bool is_strided<StridedAccess<T>> = true;
template <class... A> using IfAnyIsStrided = std::enable_if_t<(is_strided<A> || ...), int>;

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

// Whether `Expression<T>` compiles.
template <template <class> class Expression, class T, class = void> constexpr bool has = false;
template <template <class> class Expression, class T>
constexpr bool has<Expression, T, std::void_t<Expression<T>>> = true;

template <class View> using EigenStrides = decltype(std::declval<View &>().innerStride(), View::InnerStrideAtCompileTime);
template <class View> using Stride = decltype(std::declval<View &>().stride() == 1);
template <class View> using Addressable = decltype(std::addressof(*std::next(std::begin(std::declval<View &>()))));
template <class View> using Contiguity = decltype(std::declval<View &>().span_is_contiguous());

// Whether a view of this type has strides that may make it skip values.
template <class View> constexpr bool has_strides() {
    if constexpr (has<EigenStrides, View>) {
        constexpr unsigned linear_access_bit = 0x10;
        return View::InnerStrideAtCompileTime != 1 || !(View::Flags & linear_access_bit);
    } else {
        return has<Stride, View> && !has<Addressable, View>;
    }
}

template <class View> Layout layout_of(View &view) {
    if constexpr (has<EigenStrides, View>) {
        return {view.innerSize(), view.innerStride(), view.outerSize(), view.outerStride()};
    } else {
        return {static_cast<std::ptrdiff_t>(std::size(view)), static_cast<std::ptrdiff_t>(view.stride()), 1, 0};
    }
}

// Whether a view without such strides shows that its values are not the `size()` from `data()` on.
template <class View> bool skips_values(View &view) {
    const auto first = std::data(view);
    const std::ptrdiff_t size = static_cast<std::ptrdiff_t>(std::size(view));
    if (size == 0) return false;
    if constexpr (has<EigenStrides, View>) {
        return false;
    } else if constexpr (has<Contiguity, View>) {
        return !view.span_is_contiguous();
    } else if constexpr (has<Addressable, View>) {
        if constexpr (std::is_convertible_v<Addressable<View>, decltype(first)>)
            return std::addressof(*std::begin(view)) != first ||
                   std::addressof(*std::next(std::begin(view), size - 1)) != first + (size - 1);
    }
    static_cast<void>(first);
    return false;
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
        detail::check_parameters<Body, Span<T>...>(scope_);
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

    // For the access of a StridedData, `body` takes a StridedSpan.
    template <class Body, class... A, detail::IfAnyIsStrided<A...> = 0> void submit(Body body, A... accesses) && {
        detail::check_parameters<Body, detail::WholeFor<A>...>(scope_);
        auto on_wholes = [inner = std::move(body), accesses...](detail::SpanFor<A>... spans, uint64_t iteration) mutable {
            return detail::invoke(inner, iteration, detail::whole(accesses, spans)...);
        };
        std::move(*this).submit(std::move(on_wholes), detail::submitted(accesses)...);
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
    template <class T> Data<T> lend(T *values, std::size_t size) {
        Data<T> data{{}, size};
        if constexpr (std::is_const_v<T>) {
            check(neardag_lend_const(raw_, values, detail::bytes_of<T>(size), &data.raw));
        } else {
            check(neardag_lend(raw_, values, detail::bytes_of<T>(size), &data.raw));
        }
        return data;
    }

    // One value. The pointer is taken by reference, so that an array does not decay to it.
    template <class T> Data<T> lend(T *const &value) { return lend(value, 1); }

    // An array, a container or a view. One with strides gives a StridedData.
    template <class Container, class = decltype(std::data(std::declval<Container &>()) + std::size(std::declval<Container &>()))>
    auto lend(Container &values) {
        if constexpr (detail::has_strides<Container>()) {
            return lend_strided(std::data(values), detail::layout_of(values));
        } else {
            if (detail::skips_values(values)) throw Error(NEARDAG_MISUSE, "lend: this view is not contiguous; lend its contiguous parts");
            return lend(std::data(values), std::size(values));
        }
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

    template <class T> std::vector<Data<T>> split(StridedData<T> whole, std::size_t size) { return split(whole.contiguous(), size); }

    template <class T> void discard(Data<T> data) { check(neardag_discard(raw_, data.raw)); }
    template <class T> void discard(StridedData<T> data) { check(neardag_discard(raw_, data.first_run)); }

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

    template <class T, class Merge> Reduction<T> reduction(StridedData<T> target, const T &identity, Merge merge) {
        return reduction(target.contiguous(), identity, std::move(merge));
    }

    Task task(const char *name) const noexcept { return {raw_, name}; }

    template <class Body, class... T> void submit(Body body, Access<T>... accesses) {
        task(nullptr).submit(std::move(body), accesses...);
    }

    template <class Body, class... A, detail::IfAnyIsStrided<A...> = 0> void submit(Body body, A... accesses) {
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

    template <class T> std::vector<T> read(StridedData<T> data) { return read(data.contiguous()); }

    void cancel() { check(neardag_cancel(raw_)); }

  private:
    friend class Runtime;
    Scope() = default;

    template <class T> StridedData<T> lend_strided(T *first, Layout layout) {
        const std::ptrdiff_t size = layout.run_size * layout.runs;
        if (layout.is_contiguous()) {
            const Data<T> all = lend(first, static_cast<std::size_t>(size));
            return {all, all.raw, layout};
        }
        // Every stretch is lent, so that a second loan of any of the values is refused.
        const std::ptrdiff_t stretch = layout.step == 1 ? layout.run_size : 1;
        const Data<T> first_run = lend(first, static_cast<std::size_t>(stretch));
        for (std::ptrdiff_t index = stretch; index < size; index += stretch)
            discard(lend(first + layout.offset(index), static_cast<std::size_t>(stretch)));
        return {{{}, static_cast<std::size_t>(size)}, first_run.raw, layout};
    }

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

// A pool of workers, which ends when this is destroyed. Only close() can report a trace that is lost.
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

    // Ends the runtime now, and throws if its trace cannot be written. Destroying it afterwards does nothing.
    void close() { check(neardag_destroy(raw())); }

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
