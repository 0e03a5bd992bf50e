// The handles of data, and the accesses that they give.
#ifndef NEARDAG_HANDLES_HPP
#define NEARDAG_HANDLES_HPP

#include <neardag/views.hpp>

#include <cstdint>
#include <functional>
#include <type_traits>
#include <vector>

namespace neardag {

template <class T> struct Access {
    neardag_access raw;
    // The line where the access was made, which names a task that has no name.
    Line line{};
};

// A datum of `size` values, local or shared, which only its own scope knows.
template <class T> struct Data {
    neardag_data raw;
    std::size_t size;

    Access<const T> read(Line line = Line::here()) const noexcept { return {{raw, NEARDAG_READ}, line}; }
    Access<T> write(Line line = Line::here()) const noexcept { return changing(NEARDAG_WRITE, line); }
    Access<T> commute(Line line = Line::here()) const noexcept { return changing(NEARDAG_COMMUTE, line); }

  private:
    Access<T> changing(int mode, Line line) const noexcept {
        static_assert(!std::is_const_v<T>, "data that were lent as const can only be read");
        return {{raw, mode}, line};
    }
};

// One value that the scope owns, and whose size can change, such as a container. A body gets a Span of it.
template <class T> struct Object : Data<T> {};

template <class T> struct StridedAccess {
    neardag_access raw;
    Line line;
    detail::Order order;
};

// An array that may skip values. A body gets a StridedSpan of it. As a plain Data it is valid only if it skips none.
template <class T> struct StridedData : Data<T> {
    neardag_data array;
    detail::Order order;

    StridedAccess<const T> read(Line line = Line::here()) const noexcept { return {{array, NEARDAG_READ}, line, order}; }
    StridedAccess<T> write(Line line = Line::here()) const noexcept { return {{array, Data<T>::write().raw.mode}, line, order}; }
    StridedAccess<T> commute(Line line = Line::here()) const noexcept { return {{array, Data<T>::commute().raw.mode}, line, order}; }
    Data<T> contiguous() const {
        if (this->raw.id != array.id) detail::refuse_gaps();
        return *this;
    }
};

// The blocks of a split array.
template <class T> struct Blocks {
    // In the order of storage.
    std::vector<StridedData<T>> all;
    // How many there are along each dimension of the view.
    Extents counts;
    detail::Order order;

    const StridedData<T> &operator()(std::size_t i, std::size_t j = 0, std::size_t k = 0) const {
        const std::size_t place[3] = {i, j, k};
        std::size_t stored[3] = {}, sizes[3] = {};
        for (std::size_t axis = 0; axis < 3; axis++) {
            if (place[axis] >= counts[axis]) throw std::out_of_range("there is no such block");
            stored[order[axis]] = place[axis];
            sizes[order[axis]] = counts[axis];
        }
        return all[stored[0] + sizes[0] * (stored[1] + sizes[1] * stored[2])];
    }
    auto begin() const noexcept { return all.begin(); }
    auto end() const noexcept { return all.end(); }
    std::size_t size() const noexcept { return all.size(); }
};

// Some values of a shared datum, which alone travel. A body gets them end to end.
template <class T> struct Region {
    neardag_data raw;
    std::size_t size;
    Access<const T> read(Line line = Line::here()) const noexcept { return {{raw, NEARDAG_READ}, line}; }
};

template <class T> struct Reduction {
    neardag_data raw;
    Access<T> reduce(Line line = Line::here()) const noexcept { return {{raw, NEARDAG_REDUCE}, line}; }
};

template <class T> struct StridedReduction : Reduction<T> {
    detail::Order order;
    StridedAccess<T> reduce(Line line = Line::here()) const noexcept { return {{this->raw, NEARDAG_REDUCE}, line, order}; }
};

namespace detail {

// The library's handle for any of these.
template <class Handle> neardag_data raw_of(const Handle &handle) noexcept { return handle.raw; }
template <class T> neardag_data raw_of(const StridedData<T> &handle) noexcept { return handle.array; }

template <class Handles> std::vector<neardag_data> raws_of(const Handles &handles) {
    std::vector<neardag_data> raws;
    for (const auto &handle : handles) raws.push_back(raw_of(handle));
    return raws;
}

template <class T> StridedData<T> strided(neardag_data array, std::size_t size, Order order, bool is_contiguous) noexcept {
    return {{is_contiguous ? array : neardag_data{}, size}, array, order};
}

// The program's functions for the keys of a collection.
struct KeyFunctions {
    std::function<int(uint64_t)> owner;
    std::function<Extents(uint64_t)> shape;
};

} // namespace detail

// Shared data, each with a key and an owner. `Handle` is a Data, a StridedData or an Object.
template <class Handle> class Collection {
  public:
    Collection(neardag_scope *scope, neardag_collection raw, const detail::KeyFunctions *functions) noexcept
        : scope_(scope), raw_(raw), functions_(functions) {}

    // A key, with the line that gives it. A subscript can have no default argument of its own.
    struct Key {
        template <class Number, std::enable_if_t<std::is_convertible_v<const Number &, uint64_t>, int> = 0>
        Key(const Number &number, Line at = Line::here()) : value(static_cast<uint64_t>(number)), line(at) {}
        uint64_t value;
        Line line;
    };

    // The datum of a key, on any rank. This takes no memory.
    Handle operator[](Key key) const {
        Handle handle{};
        check((neardag_get)(key.line.on(scope_), raw_, key.value, place_in(handle)));
        const Extents shape = functions_->shape(key.value);
        handle.size = shape[0] * shape[1] * shape[2];
        return handle;
    }

    // The data of the keys from zero to below `count`.
    std::vector<Handle> first(uint64_t count, Line line = Line::here()) const {
        std::vector<Handle> all;
        for (uint64_t key = 0; key < count; key++) all.push_back((*this)[Key(key, line)]);
        return all;
    }

  private:
    template <class T> static neardag_data *place_in(Data<T> &handle) noexcept { return &handle.raw; }
    template <class T> static neardag_data *place_in(StridedData<T> &handle) noexcept { return &handle.array; }

    neardag_scope *scope_;
    neardag_collection raw_;
    const detail::KeyFunctions *functions_;
};

// Gives each point of a launch what an access of the type `A` would, for one member of a grid.
template <class A> struct Projection {
    neardag_projection raw;
    detail::Order order;

    // Gives the body only `count` values of the member, from `first` on. Only those travel.
    Projection range(std::size_t first, std::size_t count) const {
        if (count == 0) throw Error(NEARDAG_MISUSE, "a projection's range cannot be empty");
        Projection narrowed = *this;
        narrowed.raw.start = in_bytes(static_cast<A *>(nullptr), first);
        narrowed.raw.bytes = in_bytes(static_cast<A *>(nullptr), count);
        return narrowed;
    }

  private:
    template <class T> static std::size_t in_bytes(Access<T> *, std::size_t count) { return detail::bytes_of<T>(count); }
};

// A datum for each point of a range, for launches to project from. `Handle` is the type of its members.
template <class Handle> struct Grid {
    neardag_grid raw;
    Extents shape;
    detail::Order order;

    auto read() const noexcept { return shifted(0); }
    auto write() const noexcept { return Projection<decltype(std::declval<Handle>().write())>{{raw, NEARDAG_WRITE, 0, {}, 0, 0}, order}; }
    // The member at this offset from the point's own; or an empty view beyond the edge.
    auto shifted(int x, int y = 0, int z = 0) const noexcept { return reading(NEARDAG_SHIFTED, x, y, z); }
    // As shifted, with the nearest member on the edge in place of none.
    auto clamped(int x, int y = 0, int z = 0) const noexcept { return reading(NEARDAG_CLAMPED, x, y, z); }
    // As shifted, in a grid that is periodic.
    auto wrapped(int x, int y = 0, int z = 0) const noexcept { return reading(NEARDAG_WRAPPED, x, y, z); }

  private:
    Projection<decltype(std::declval<Handle>().read())> reading(int edge, int x, int y, int z) const noexcept {
        return {{raw, NEARDAG_READ, edge, {x, y, z}, 0, 0}, order};
    }
};

} // namespace neardag

#endif
