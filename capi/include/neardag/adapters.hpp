// Finds where the values of another library's view lie: Eigen's, an mdspan's, or any that has a stride().
#ifndef NEARDAG_ADAPTERS_HPP
#define NEARDAG_ADAPTERS_HPP

#include <neardag/views.hpp>

#include <algorithm>
#include <iterator>
#include <type_traits>

namespace neardag {

namespace detail {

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

// Whether a temporary of this type only refers to values, and so can be lent.
template <class View> constexpr bool is_reference() {
    if constexpr (has<EigenStrides, View>) {
        return !std::is_same_v<std::remove_const_t<View>, typename View::PlainObject>;
    } else {
        return has<MdspanHandle, View>;
    }
}

template <class View> auto first_of(View &view) {
    if constexpr (has<MdspanHandle, View>) {
        return view.data_handle();
    } else {
        return std::data(view);
    }
}

template <class View> using ValueOf = std::remove_pointer_t<decltype(first_of(std::declval<View &>()))>;

// A view as the library takes it.
struct Described {
    neardag_array array;
    Order order;
};

// A layout in the view's own order.
template <class View> Layout own_layout_of(View &view) {
    Layout own{{1, 1, 1}, {1, 1, 1}};
    if constexpr (has<EigenStrides, View>) {
        own = {{view.rows(), view.cols(), 1}, {view.rowStride(), view.colStride(), 1}};
    } else if constexpr (has<MdspanHandle, View>) {
        static_assert(View::rank() <= 3, "an array has up to three dimensions");
        for (std::size_t axis = 0; axis < View::rank(); axis++) {
            own.extents[axis] = static_cast<std::ptrdiff_t>(view.extent(axis));
            own.strides[axis] = static_cast<std::ptrdiff_t>(view.stride(axis));
        }
    } else {
        own.extents[0] = static_cast<std::ptrdiff_t>(std::size(view));
        if constexpr (has<Stride, View>) own.strides[0] = static_cast<std::ptrdiff_t>(view.stride());
    }
    return own;
}

template <class View> constexpr std::size_t dimensions_of() {
    if constexpr (has<MdspanHandle, View>) {
        return View::rank();
    } else {
        return has<EigenStrides, View> ? 2 : 1;
    }
}

template <class T> Described describe(T *first, const Layout &own, std::size_t dimensions) {
    // A dimension of one value leads nowhere, but is sorted too, so that all blocks of one array have one order.
    std::size_t axes[3] = {0, 1, 2};
    for (std::size_t a = 1; a < dimensions; a++)
        for (std::size_t b = a; b > 0 && own.strides[axes[b - 1]] > own.strides[axes[b]]; b--) std::swap(axes[b - 1], axes[b]);
    Described described{{const_cast<std::remove_const_t<T> *>(first), sizeof(T), {}, {}}, {0}};
    for (unsigned place = 0; place < 3; place++) {
        described.array.extents[place] = static_cast<std::size_t>(own.extents[axes[place]]);
        described.array.strides[place] = static_cast<std::size_t>(own.strides[axes[place]]);
        described.order.bits |= place << 2 * axes[place];
    }
    return described;
}

template <class View> Described describe(View &view) { return describe(first_of(view), own_layout_of(view), dimensions_of<View>()); }

} // namespace detail

} // namespace neardag

#endif
