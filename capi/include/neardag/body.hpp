// Carries a lambda and its accesses through the C interface, and gives it its views.
#ifndef NEARDAG_BODY_HPP
#define NEARDAG_BODY_HPP

#include <neardag/handles.hpp>

#include <array>
#include <exception>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

namespace neardag {

// What a body gets for a vector of accesses: for each, what it would get for that alone.
template <class Viewer, class A> class Views {
  public:
    class iterator {
      public:
        using iterator_category = std::input_iterator_tag;
        using value_type = decltype(std::declval<const Views &>()[0]);
        using difference_type = std::ptrdiff_t;
        using pointer = void;
        using reference = value_type;

        iterator(const Views &views, std::size_t index) noexcept : views_(&views), index_(index) {}
        reference operator*() const { return (*views_)[index_]; }
        iterator &operator++() noexcept { return ++index_, *this; }
        iterator operator++(int) noexcept { return {*views_, index_++}; }
        friend bool operator==(const iterator &a, const iterator &b) noexcept { return a.index_ == b.index_; }
        friend bool operator!=(const iterator &a, const iterator &b) noexcept { return a.index_ != b.index_; }

      private:
        const Views *views_;
        std::size_t index_;
    };

    Views(const neardag_call &call, std::size_t first, std::size_t count, detail::Order order) noexcept
        : call_(&call), first_(first), count_(count), order_(order) {}
    std::size_t size() const noexcept { return count_; }
    bool empty() const noexcept { return count_ == 0; }
    typename Viewer::template Of<A> operator[](std::size_t index) const { return Viewer::view(static_cast<A *>(nullptr), *call_, first_ + index, order_); }
    iterator begin() const noexcept { return {*this, 0}; }
    iterator end() const noexcept { return {*this, count_}; }

  private:
    const neardag_call *call_;
    std::size_t first_, count_;
    detail::Order order_;
};

namespace detail {

// Each of these makes the views of one kind of body.
struct OnHost {
    template <class T> static Span<T> view(Access<T> *, const neardag_call &call, std::size_t index, Order) noexcept {
        return {static_cast<T *>(call.views[index].data), call.views[index].bytes / sizeof(T)};
    }
    template <class T> static StridedSpan<T> view(StridedAccess<T> *, const neardag_call &call, std::size_t index, Order order) noexcept {
        return {neardag_array_of(&call, index), order};
    }
    template <class A> using Of = decltype(view(static_cast<A *>(nullptr), std::declval<neardag_call>(), 0, Order{}));
};

struct OnDevice {
    template <template <class> class A, class T> static DeviceSpan<T> view(A<T> *, const neardag_call &call, std::size_t index, Order) noexcept {
        return {call.views[index].data, call.views[index].bytes / sizeof(T)};
    }
    template <class A> using Of = decltype(view(static_cast<A *>(nullptr), std::declval<neardag_call>(), 0, Order{}));
};

struct InExpansion {
    template <class T> static Data<T> view(Access<T> *, const neardag_call &call, std::size_t index, Order) noexcept {
        return {neardag_data_of(&call, index), call.views[index].bytes / sizeof(T)};
    }
    template <class T> static StridedData<T> view(StridedAccess<T> *, const neardag_call &call, std::size_t index, Order order) noexcept {
        return strided<T>(neardag_data_of(&call, index), call.views[index].bytes / sizeof(T), order, false);
    }
    template <class A> using Of = decltype(view(static_cast<A *>(nullptr), std::declval<neardag_call>(), 0, Order{}));
};

// What a body must know of an entry in its task's list, beside its type.
struct Extra {
    std::uint32_t count = 1;
    Order order;
};

// What the list of a task can have. `Single` is the access that each of an entry's views is for.
template <class A> struct Entry {
    static_assert(sizeof(A) == 0, "give a task accesses such as x.read(), or vectors of them");
};

template <class T> struct Entry<Access<T>> {
    using Single = Access<T>;
    static constexpr bool has_extra = false, is_list = false, is_projection = false;
    static Extra extra(const Single &) noexcept { return {}; }
    static Line line(const Single &access) noexcept { return access.line; }
};

template <class T> struct Entry<StridedAccess<T>> {
    using Single = StridedAccess<T>;
    static constexpr bool has_extra = true, is_list = false, is_projection = false;
    static Extra extra(const Single &access) noexcept { return {1, access.order}; }
    static Line line(const Single &access) noexcept { return access.line; }
};

template <class A> struct Entry<Projection<A>> {
    using Single = A;
    static constexpr bool has_extra = Entry<A>::has_extra, is_list = false, is_projection = true;
    static Extra extra(const Projection<A> &projection) noexcept { return {1, projection.order}; }
    static Line line(const Projection<A> &) noexcept { return {}; }
};

template <class A> struct Entry<std::vector<A>> {
    using Single = typename Entry<A>::Single;
    static constexpr bool has_extra = true, is_list = true, is_projection = Entry<A>::is_projection;
    static_assert(!Entry<A>::is_list, "a list of accesses cannot have lists");

    static Extra extra(const std::vector<A> &list) {
        if (list.size() > UINT32_MAX) throw std::length_error("a task cannot have so many accesses");
        const Order order = list.empty() ? Order{} : Entry<A>::extra(list[0]).order;
        for (const A &access : list)
            if (Entry<A>::extra(access).order.bits != order.bits) throw Error(NEARDAG_MISUSE, "one list cannot have both row-major and column-major arrays");
        return {static_cast<std::uint32_t>(list.size()), order};
    }
    static Line line(const std::vector<A> &list) noexcept { return list.empty() ? Line{} : Entry<A>::line(list[0]); }
};

template <class Viewer, class A> auto view_of(const neardag_call &call, std::size_t first, Extra extra) {
    using Single = typename Entry<A>::Single;
    if constexpr (Entry<A>::is_list) {
        return Views<Viewer, Single>(call, first, extra.count, extra.order);
    } else {
        return Viewer::view(static_cast<Single *>(nullptr), call, first, extra.order);
    }
}

template <class Viewer, class A> using ViewOf = decltype(view_of<Viewer, A>(std::declval<neardag_call>(), 0, Extra{}));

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
            check((neardag_is_recording)(scope, &is_recording));
            if (!is_recording)
                throw Error(NEARDAG_MISUSE, "this body has more parameters than the task has accesses; outside a "
                                            "recording, one more must be a uint64_t, for the iteration");
        }
    }
}

// Each iteration of a replay gets its own copy of a body that is copied as bytes. They share any other, which must then keep no state.
template <class Body, class... Spans> void check_replayable([[maybe_unused]] neardag_scope *scope) {
    constexpr bool is_const = std::is_invocable_v<const Body &, Spans...> || std::is_invocable_v<const Body &, Spans..., uint64_t>;
    if constexpr (!is_const && !(std::is_trivially_copyable_v<Body> && alignof(Body) <= 16)) {
        int is_recording = 0;
        check((neardag_is_recording)(scope, &is_recording));
        if (is_recording) throw Error(NEARDAG_MISUSE, "a mutable body that is polled in a recording must capture only trivially copyable values");
    }
}

template <class Body, class... Spans> int invoke(Body &body, [[maybe_unused]] uint64_t iteration, Spans... spans) {
    if constexpr (std::is_invocable_v<Body &, Spans...>) {
        return status_of<Body, Spans...>(body, spans...);
    } else {
        static_assert(!takes_a_fraction<Body, Spans...>(0),
                      "this body has more parameters than the task has accesses; one more may only be a replay's "
                      "iteration, which is an integer");
        return status_of<Body, Spans..., uint64_t>(body, spans..., iteration);
    }
}

// A task's argument.
template <class Body, std::size_t EXTRAS> struct Closure {
    Body body;
    Extra extras[EXTRAS];
    Extra extra(std::size_t entry) const noexcept { return extras[entry]; }
};

template <class Body> struct Closure<Body, 0> {
    Body body;
    Extra extra(std::size_t) const noexcept { return {}; }
};

// Room for the items of a list: N of them, or else any number.
template <class T, std::size_t N, bool IS_DYNAMIC> struct Items {
    std::conditional_t<IS_DYNAMIC, std::vector<T>, std::array<T, N + 1>> room;
    std::size_t count = 0;

    void add(const T &item) {
        if constexpr (IS_DYNAMIC) {
            room.push_back(item);
        } else {
            room[count] = item;
        }
        count++;
    }
};

struct Itself {
    template <class Body> Body &operator()(Body &body) const noexcept { return body; }
};

// A task as the C interface takes it, but for its function. It must then be given to a call that takes a task, which owns the argument.
template <class Body, class... A> class Prepared {
    static constexpr bool has_extras = (Entry<A>::has_extra || ...), has_lists = (Entry<A>::is_list || ...);
    using Argument = Closure<Body, has_extras ? sizeof...(A) : 0>;

  public:
    static constexpr bool has_projections = (Entry<A>::is_projection || ...);

    Prepared(const neardag_task &described, Body &&body, const A &...entries) : task(described), argument_(argument_of(std::move(body), entries...)) {
        (add(entries), ...);
        task.accesses = accesses_.room.data();
        task.count = accesses_.count;
        if constexpr (std::is_trivially_copyable_v<Body> && alignof(Body) <= 16) {
            task.argument = std::addressof(argument_);
            task.argument_bytes = sizeof argument_;
        } else {
            task.argument = new Argument(std::move(argument_));
            task.cleanup = [](void *argument) noexcept { delete static_cast<Argument *>(argument); };
        }
    }
    Prepared(const Prepared &) = delete;
    Prepared &operator=(const Prepared &) = delete;

    // Calls what `pick` gives of the body, with `lead` and then the views. An exception must not pass through the library, so it
    // becomes the task's failure.
    template <class Viewer, class Pick, class... Lead> static int run(const neardag_call &call, Pick pick, Lead &...lead) noexcept {
        try {
            return apply<Viewer>(call, pick, std::index_sequence_for<A...>{}, lead...);
        } catch (const std::exception &error) {
            return neardag_fail(error.what());
        } catch (...) {
            return neardag_fail("an exception that is no std::exception");
        }
    }

    neardag_task task;
    Items<neardag_projection, has_projections ? sizeof...(A) : 0, has_projections && has_lists> projections;

  private:
    static Argument argument_of(Body &&body, [[maybe_unused]] const A &...entries) {
        if constexpr (has_extras) {
            return {std::move(body), {Entry<A>::extra(entries)...}};
        } else {
            return {std::move(body)};
        }
    }

    template <class Single> void add(const Single &access) { accesses_.add(access.raw); }
    template <class Single> void add(const Projection<Single> &projection) { projections.add(projection.raw); }
    template <class Single> void add(const std::vector<Single> &list) {
        for (const Single &entry : list) add(entry);
    }

    template <class Viewer, class Pick, std::size_t... I, class... Lead>
    static int apply(const neardag_call &call, Pick pick, std::index_sequence<I...>, Lead &...lead) {
        Argument &argument = *static_cast<Argument *>(call.argument);
        // The library gives the views of the projections first.
        [[maybe_unused]] std::size_t first[sizeof...(A) + 1] = {}, next = 0;
        ((Entry<A>::is_projection ? void(first[I] = std::exchange(next, next + argument.extra(I).count)) : void()), ...);
        ((Entry<A>::is_projection ? void() : void(first[I] = std::exchange(next, next + argument.extra(I).count))), ...);
        auto &&body = pick(argument.body);
        return detail::invoke<std::remove_reference_t<decltype(body)>, Lead &..., ViewOf<Viewer, A>...>(
            body, call.iteration, lead..., view_of<Viewer, A>(call, first[I], argument.extra(I))...);
    }

    Argument argument_;
    Items<neardag_access, sizeof...(A), has_lists> accesses_;
};

} // namespace detail

} // namespace neardag

#endif
