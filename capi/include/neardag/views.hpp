// What a task's body gets for its accesses.
#ifndef NEARDAG_VIEWS_HPP
#define NEARDAG_VIEWS_HPP

#include <neardag/error.hpp>

#include <array>
#include <cstddef>
#include <iterator>
#include <memory>
#include <type_traits>
#include <utility>

namespace neardag {

// What a task's body gets for an access. A read gives a Span of const values.
template <class T> class Span {
  public:
    Span(T *data, std::size_t size) noexcept : data_(data), size_(size) {}
    T *data() const noexcept { return data_; }
    std::size_t size() const noexcept { return size_; }
    // Whether the view has no values, as for a neighbour beyond a grid's edge.
    bool empty() const noexcept { return size_ == 0; }
    T *begin() const noexcept { return data_; }
    T *end() const noexcept { return data_ + size_; }
    T &operator[](std::size_t index) const noexcept { return data_[index]; }
    T &operator*() const noexcept { return *data_; }
    T *operator->() const noexcept { return data_; }

  private:
    T *data_;
    std::size_t size_;
};

// The sizes of an array, a grid or a launch. An array that lacks a dimension has 1 there.
struct Extents {
    constexpr Extents(std::size_t x) noexcept : sizes{x, 1, 1}, dimensions(1) {}
    constexpr Extents(std::size_t x, std::size_t y) noexcept : sizes{x, y, 1}, dimensions(2) {}
    constexpr Extents(std::size_t x, std::size_t y, std::size_t z) noexcept : sizes{x, y, z}, dimensions(3) {}
    constexpr std::size_t operator[](std::size_t axis) const noexcept { return sizes[axis]; }

    std::size_t sizes[3], dimensions;
};

using Point = std::array<std::size_t, 3>;

namespace detail {

// Whether `Expression<T>` compiles.
template <template <class> class Expression, class T, class = void> constexpr bool has = false;
template <template <class> class Expression, class T> constexpr bool has<Expression, T, std::void_t<Expression<T>>> = true;

template <class View> using EigenStrides = decltype(std::declval<View &>().innerStride(), View::InnerStrideAtCompileTime);
template <class View> using MdspanHandle = decltype(std::declval<View &>().data_handle() + std::declval<View &>().stride(0));

// The library takes an array's dimensions from the fastest to the slowest. This has, in two bits each, the place there of each of a view's own.
struct Order {
    unsigned bits = 0 | 1 << 2 | 2 << 4;
    constexpr std::size_t operator[](std::size_t axis) const noexcept { return bits >> 2 * axis & 3; }
};

// Where the values of an array are, in the order of storage.
struct Layout {
    std::ptrdiff_t extents[3], strides[3];

    std::ptrdiff_t size() const noexcept { return extents[0] * extents[1] * extents[2]; }
    std::ptrdiff_t offset(std::ptrdiff_t index) const noexcept {
        const std::ptrdiff_t column = index / extents[0];
        return index % extents[0] * strides[0] + column % extents[1] * strides[1] + column / extents[1] * strides[2];
    }
    bool is_contiguous() const noexcept { return size() == 0 || offset(size() - 1) == size() - 1; }
};

inline Layout layout_of(const neardag_array &array) noexcept {
    Layout layout{};
    for (std::size_t axis = 0; axis < 3; axis++) {
        layout.extents[axis] = static_cast<std::ptrdiff_t>(array.extents[axis]);
        layout.strides[axis] = static_cast<std::ptrdiff_t>(array.strides[axis]);
    }
    return layout;
}

[[noreturn]] inline void refuse_gaps() {
    throw Error(NEARDAG_MISUSE, "this view skips values, or is a block that may, so it is no Span; take it as a StridedSpan, and split it into blocks");
}

} // namespace detail

// What a body gets for an array of up to three dimensions, such as a block of a matrix. It is indexed with (), as the view that
// was lent is. Its iterators and [] give the values in the order of storage.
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
        iterator(T *first, detail::Layout layout, std::ptrdiff_t index) noexcept : first_(first), layout_(layout), index_(index) {}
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
        detail::Layout layout_{};
        std::ptrdiff_t index_ = 0;
    };

    StridedSpan(const neardag_array &array, detail::Order order) noexcept
        : first_(static_cast<T *>(array.data)), layout_(detail::layout_of(array)), order_(order) {
        for (std::size_t axis = 0; axis < 3; axis++) strides_[axis] = layout_.strides[order[axis]];
    }

    // The first value. The others need not follow it.
    T *data() const noexcept { return first_; }
    std::size_t size() const noexcept { return static_cast<std::size_t>(layout_.size()); }
    // Whether the view has no values, as for a neighbour beyond a grid's edge.
    bool empty() const noexcept { return size() == 0; }
    std::size_t extent(std::size_t axis) const noexcept { return static_cast<std::size_t>(layout_.extents[order_[axis]]); }
    // In values. That of axis 1 is a column-major matrix's leading dimension. It may differ from task to task for a datum that travels.
    std::size_t stride(std::size_t axis) const noexcept { return static_cast<std::size_t>(strides_[axis]); }
    std::size_t rows() const noexcept { return extent(0); }
    std::size_t cols() const noexcept { return extent(1); }

    T &operator()(std::size_t i, std::size_t j = 0, std::size_t k = 0) const noexcept { return first_[i * stride(0) + j * stride(1) + k * stride(2)]; }
    iterator begin() const noexcept { return {first_, layout_, 0}; }
    iterator end() const noexcept { return {first_, layout_, layout_.size()}; }
    T &operator[](std::size_t index) const noexcept { return begin()[static_cast<std::ptrdiff_t>(index)]; }
    T &operator*() const noexcept { return *first_; }
    T *operator->() const noexcept { return first_; }

    // A body that asks for a Span fails its task, unless the view happens to be contiguous.
    operator Span<T>() const {
        if (!layout_.is_contiguous()) detail::refuse_gaps();
        return {first_, size()};
    }

    // The view's values as an Eigen::Map with Eigen::Stride<Dynamic, Dynamic>, or as an mdspan with layout_stride.
    template <class View> View as() const {
        if constexpr (detail::has<detail::EigenStrides, View>) {
            const std::size_t inner = View::IsRowMajor ? 1 : 0;
            return View(first_, layout_.extents[order_[0]], layout_.extents[order_[1]], {strides_[1 - inner], strides_[inner]});
        } else {
            using Index = typename View::index_type;
            std::array<Index, View::rank()> extents{}, strides{};
            for (std::size_t axis = 0; axis < View::rank(); axis++) {
                extents[axis] = static_cast<Index>(extent(axis));
                strides[axis] = static_cast<Index>(stride(axis));
            }
            return View(first_, typename View::mapping_type(typename View::extents_type(extents), strides));
        }
    }

  private:
    T *first_;
    detail::Layout layout_;
    detail::Order order_;
    // In the view's own order.
    std::ptrdiff_t strides_[3];
};

// What a device's body gets for an access. An array has no gaps there.
template <class T> struct DeviceSpan {
    // The driver's handle, such as a cl_mem.
    void *handle;
    std::size_t size;
};

} // namespace neardag

#endif
