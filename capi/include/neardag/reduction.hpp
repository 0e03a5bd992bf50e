// Turns a value and a lambda into the functions of a reduction.
#ifndef NEARDAG_REDUCTION_HPP
#define NEARDAG_REDUCTION_HPP

#include <neardag/error.hpp>

#include <new>
#include <type_traits>
#include <utility>

namespace neardag {

namespace detail {

template <class Merge, class T> void combine(Merge &merge, T &into, const T &from) {
    if constexpr (std::is_void_v<std::invoke_result_t<Merge &, T &, const T &>>) {
        static_assert(!std::is_invocable_v<Merge &, T, const T &>, "a merge that returns nothing must take T& first");
        merge(into, from);
    } else {
        into = merge(into, from);
    }
}

// What the library's calls for one reduction are given. None of it may throw.
template <class T, class Merge> struct Reducer {
    T identity;
    Merge merge;

    // For a target whose values the library keeps as bytes; or else for an object, whose type makes and frees its copies.
    template <bool IS_OBJECT> neardag_reducer functions(std::size_t lanes) noexcept {
        static_assert(IS_OBJECT || alignof(T) <= 128, "a reduction's copies are aligned to 128 bytes");
        neardag_reducer reducer{};
        reducer.context = this;
        reducer.lanes = lanes;
        reducer.merge = [](void *into, const void *from, std::size_t bytes, void *context) noexcept {
            for (std::size_t i = 0; i < bytes / sizeof(T); i++)
                combine(static_cast<Reducer *>(context)->merge, static_cast<T *>(into)[i], static_cast<const T *>(from)[i]);
        };
        reducer.start = [](void *copy, [[maybe_unused]] std::size_t bytes, void *context) noexcept {
            const T &first = static_cast<Reducer *>(context)->identity;
            if constexpr (IS_OBJECT) {
                *static_cast<T *>(copy) = first;
            } else {
                for (std::size_t i = 0; i < bytes / sizeof(T); i++) new (static_cast<T *>(copy) + i) T(first);
            }
        };
        if constexpr (!IS_OBJECT && !std::is_trivially_copyable_v<T>) {
            reducer.finish = [](void *copy, std::size_t bytes, void *) noexcept {
                for (std::size_t i = 0; i < bytes / sizeof(T); i++) static_cast<T *>(copy)[i].~T();
            };
        }
        return reducer;
    }
};

} // namespace detail

} // namespace neardag

#endif
