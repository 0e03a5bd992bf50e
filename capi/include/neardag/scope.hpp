// A scope: its data, its tasks, and what the submitter does between them.
#ifndef NEARDAG_SCOPE_HPP
#define NEARDAG_SCOPE_HPP

#include <neardag/adapters.hpp>
#include <neardag/packing.hpp>
#include <neardag/reduction.hpp>
#include <neardag/task.hpp>

#include <exception>
#include <type_traits>
#include <utility>
#include <vector>

namespace neardag {

namespace detail {

template <class T> constexpr void expect_plain() { static_assert(std::is_trivially_copyable_v<T>, "the library copies these as bytes"); }

template <class T> constexpr void expect_shareable() {
    expect_plain<T>();
    static_assert(alignof(T) <= 128, "shared data and buffers are aligned to 128 bytes");
}

template <class T> neardag_array shape_of(Extents extents) noexcept { return {nullptr, sizeof(T), {extents[0], extents[1], extents[2]}, {}}; }

// Keeps a parameter from taking part in deduction.
template <class T> using Exactly = typename std::enable_if<true, T>::type;

} // namespace detail

// A group of tasks whose failure is its own; see Scope::section.
struct Section {
    neardag_scope *scope;
    neardag_section raw;
    // Waits for its tasks, and throws their first failure. The scope goes on.
    void wait(Line line = Line::here()) const { check((neardag_section_wait)(line.on(scope), raw)); }

    // Whether all its tasks on this rank have ended.
    bool is_finished(Line line = Line::here()) const {
        int answer = 0;
        check((neardag_section_is_finished)(line.on(scope), raw, &answer));
        return answer != 0;
    }
};

// A copy of a datum that is going to be made; see Scope::fetch.
template <class T> struct Ticket {
    neardag_scope *scope;
    neardag_ticket raw;
    std::size_t size;

    std::vector<T> wait(Line line = Line::here()) const {
        std::vector<T> copy(size);
        check((neardag_wait)(line.on(scope), raw, copy.data(), size * sizeof(T)));
        return copy;
    }

    // Whether wait() would return at once.
    bool is_ready(Line line = Line::here()) const {
        int answer = 0;
        check((neardag_is_ready)(line.on(scope), raw, &answer));
        return answer != 0;
    }
};

// One graph that is being submitted and run; see Runtime::scope and Runtime::begin. neardag.h describes each call in full.
class Scope {
  public:
    // A view of a scope from the C interface, which stays its opener's.
    explicit Scope(neardag_scope *raw) noexcept : raw_(raw) {}
    Scope(const Scope &) = delete;
    Scope &operator=(const Scope &) = delete;

    // For code in C.
    neardag_scope *raw() const noexcept { return raw_; }

    // What is lent must outlive the scope, or be taken back.
    template <class T> Data<T> lend(T *values, std::size_t size, Line line = Line::here()) {
        Data<T> data{{}, size};
        if constexpr (std::is_const_v<T>) {
            check((neardag_lend_const)(at(line), values, detail::bytes_of<T>(size), &data.raw));
        } else {
            check((neardag_lend)(at(line), values, detail::bytes_of<T>(size), &data.raw));
        }
        return data;
    }

    // One value. The pointer is taken by reference, so that an array does not decay to it.
    template <class T> Data<T> lend(T *const &value, Line line = Line::here()) { return lend(value, 1, line); }

    // An array, a container or a view. One whose type has strides gives a StridedData.
    template <class Container, class = decltype(std::data(std::declval<Container &>()) + std::size(std::declval<Container &>())),
              std::enable_if_t<!detail::has<detail::MdspanHandle, Container>, int> = 0>
    auto lend(Container &values, Line line = Line::here()) {
        if constexpr (detail::has_strides<Container>()) {
            return lend_array(values, line);
        } else {
            if (detail::skips_values(values)) throw Error(NEARDAG_MISUSE, "lend: this view is not contiguous; lend its contiguous parts");
            return lend(std::data(values), static_cast<std::size_t>(std::size(values)), line);
        }
    }

    // An mdspan; or a temporary view of Eigen's, such as a.block(0, 0, 2, 2).
    template <class View, class Type = std::remove_reference_t<View>,
              std::enable_if_t<detail::has<detail::MdspanHandle, Type> || (!std::is_reference_v<View> && detail::is_reference<Type>()), int> = 0>
    auto lend(View &&view, Line line = Line::here()) {
        return lend_array(view, line);
    }

    // An Eigen matrix or view, or an mdspan, with its shape even if it skips no values.
    template <class View> auto lend_array(View &&view, Line line = Line::here()) {
        static_assert(std::is_reference_v<View> || detail::is_reference<std::remove_reference_t<View>>(), "a temporary would end before its tasks");
        return lend_described<detail::ValueOf<View>>(detail::describe(view), line);
    }

    // A block of a column-major matrix.
    template <class T> StridedData<T> lend_matrix(T *first, std::size_t rows, std::size_t cols, std::size_t ld, Line line = Line::here()) {
        return lend_described<T>({{const_cast<std::remove_const_t<T> *>(first), sizeof(T), {rows, cols, 1}, {1, ld, 0}}, {}}, line);
    }

    // Zeros that the scope owns, as aligned as their type needs.
    template <class T> Data<T> scratch(std::size_t size, Line line = Line::here()) {
        detail::expect_plain<T>();
        Data<T> data{{}, size};
        check((neardag_scratch_aligned)(at(line), detail::bytes_of<T>(size), alignof(T), &data.raw));
        return data;
    }

    // As scratch, for a column-major array.
    template <class T> StridedData<T> scratch_array(Extents extents, Line line = Line::here()) {
        detail::expect_shareable<T>();
        const neardag_array shape = detail::shape_of<T>(extents);
        neardag_data made{};
        check((neardag_scratch_array)(at(line), &shape, &made));
        return detail::strided<T>(made, extents[0] * extents[1] * extents[2], {}, true);
    }

    // Gives the scope a value whose size can change. Until its first write, at least `expected_bytes` count against the budget.
    template <class T> Object<T> own(T value, uint64_t expected_bytes = 0, Line line = Line::here()) {
        const neardag_object_type type = detail::type_of<T>();
        Object<T> object{{{}, 1}};
        T *const moved = new T(std::move(value));
        check((neardag_own)(at(line), &type, moved, expected_bytes, &object.raw));
        return object;
    }

    // Moves a value to where it stays until the scope's tasks and data have ended.
    template <class T> T &keep(T value) {
        T *const kept = new T(std::move(value));
        check((neardag_keep)(raw_, kept, [](void *own) noexcept { delete static_cast<T *>(own); }));
        return *kept;
    }

    // Parts of `size` values, of which the last may be shorter.
    template <class T> std::vector<Data<T>> split(Data<T> whole, std::size_t size, Line line = Line::here()) {
        std::vector<neardag_data> handles(size == 0 ? 0 : whole.size / size + (whole.size % size != 0));
        check((neardag_split)(at(line), whole.raw, detail::bytes_of<T>(size), handles.data(), handles.size()));
        std::vector<Data<T>> parts;
        for (const neardag_data &handle : handles) {
            const std::size_t left = whole.size - parts.size() * size;
            parts.push_back({handle, left < size ? left : size});
        }
        return parts;
    }

    template <class T> std::vector<Data<T>> split(StridedData<T> whole, std::size_t size, Line line = Line::here()) {
        return split(whole.contiguous(), size, line);
    }

    // The first `size` values, and the rest.
    template <class T> std::pair<Data<T>, Data<T>> split_at(Data<T> whole, std::size_t size, Line line = Line::here()) {
        neardag_data parts[2] = {};
        check((neardag_split_at)(at(line), whole.raw, detail::bytes_of<T>(size), parts));
        return {{parts[0], size}, {parts[1], whole.size - size}};
    }

    // Blocks of `block`, whose dimensions are in the order of the view that was lent.
    template <class T> Blocks<T> split_array(StridedData<T> whole, Extents block, Line line = Line::here()) {
        const neardag_array shape = shape_of(whole.array, line);
        Blocks<T> blocks{{}, block, whole.order};
        std::size_t stored[3] = {};
        for (std::size_t axis = 0; axis < 3; axis++) {
            const std::size_t extent = shape.extents[whole.order[axis]], size = block[axis];
            stored[whole.order[axis]] = size;
            blocks.counts.sizes[axis] = size == 0 ? 0 : extent / size + (extent % size != 0);
        }
        std::vector<neardag_data> handles(blocks.counts[0] * blocks.counts[1] * blocks.counts[2]);
        check((neardag_split_array)(at(line), whole.array, stored, handles.data(), handles.size()));
        for (const neardag_data &handle : handles) {
            const auto size = static_cast<std::size_t>(detail::layout_of(shape_of(handle, line)).size());
            blocks.all.push_back(detail::strided<T>(handle, size, whole.order, false));
        }
        return blocks;
    }

    template <class Handle> void unsplit(const Handle &whole, Line line = Line::here()) { check((neardag_unsplit)(at(line), detail::raw_of(whole))); }

    // Ends a datum, a region or a reduction, and does not wait.
    template <class Handle> void discard(const Handle &handle, Line line = Line::here()) { check((neardag_discard)(at(line), detail::raw_of(handle))); }
    template <class Handle> void discard(const Grid<Handle> &grid, Line line = Line::here()) { check((neardag_discard_grid)(at(line), grid.raw)); }
    void discard(neardag_recording recording, Line line = Line::here()) { check((neardag_discard_recording)(at(line), recording)); }

    // As discard, but it waits for the tasks on lent memory, which the program can then use or free.
    template <class Handle> void take_back(const Handle &handle, Line line = Line::here()) { check((neardag_take_back)(at(line), detail::raw_of(handle))); }

    // `merge(into, from)` returns the two combined, as std::plus does, or changes the first. It must not throw. The target's values
    // may be containers. With `lanes`, the result is the same on any number of workers.
    template <class T, class Merge>
    Reduction<T> reduction(Data<T> target, const detail::Exactly<T> &identity, Merge merge, std::size_t lanes = 0, Line line = Line::here()) {
        // An expansion's handle of an Object is a plain Data. Only an object's one element has the size of such a type.
        if constexpr (!std::is_trivially_copyable_v<T> && std::is_copy_assignable_v<T> && sizeof(T) > 1) {
            if (shape_of(target.raw, line).element_bytes == sizeof(T)) return {declare<true, T>(target.raw, identity, std::move(merge), lanes, line)};
        }
        return {declare<false, T>(target.raw, identity, std::move(merge), lanes, line)};
    }

    template <class T, class Merge>
    StridedReduction<T> reduction(StridedData<T> target, const detail::Exactly<T> &identity, Merge merge, std::size_t lanes = 0, Line line = Line::here()) {
        detail::expect_plain<T>();
        return {{declare<false, T>(target.array, identity, std::move(merge), lanes, line)}, target.order};
    }

    template <class T, class Merge>
    Reduction<T> reduction(Object<T> target, const detail::Exactly<T> &identity, Merge merge, std::size_t lanes = 0, Line line = Line::here()) {
        return {declare<true, T>(target.raw, identity, std::move(merge), lanes, line)};
    }

    // A grid of `members`, which come with the first coordinate fastest.
    template <class Handle> Grid<Handle> grid(const std::vector<Handle> &members, Extents shape, Line line = Line::here()) {
        if (members.size() != shape[0] * shape[1] * shape[2]) throw Error(NEARDAG_MISUSE, "grid: the members do not fill the shape");
        std::vector<decltype(members[0].read())> reads;
        for (const Handle &member : members) reads.push_back(member.read());
        Grid<Handle> made{{}, shape, detail::Entry<decltype(reads)>::extra(reads).order};
        const std::vector<neardag_data> raws = detail::raws_of(members);
        check((neardag_make_grid)(at(line), raws.data(), shape.dimensions, shape.sizes, &made.raw));
        return made;
    }

    template <class Handle> Grid<Handle> grid(const std::vector<Handle> &members, Line line = Line::here()) { return grid(members, members.size(), line); }

    // A grid in which block (i, j, k) is at that point.
    template <class T> Grid<StridedData<T>> grid(const Blocks<T> &blocks, Line line = Line::here()) {
        std::vector<StridedData<T>> members;
        for (std::size_t k = 0; k < blocks.counts[2]; k++)
            for (std::size_t j = 0; j < blocks.counts[1]; j++)
                for (std::size_t i = 0; i < blocks.counts[0]; i++) members.push_back(blocks(i, j, k));
        Extents shape = blocks.counts;
        shape.dimensions = shape[2] > 1 ? 3 : shape[1] > 1 && shape.dimensions < 2 ? 2 : shape.dimensions;
        return grid(members, shape, line);
    }

    Task task(const char *name, Line line = Line::here()) const noexcept { return {raw_, name, line}; }

    // A task with no name. Its line is that of its first access.
    template <class Body, class First, class... A, std::enable_if_t<!std::is_same_v<First, Line>, int> = 0> void submit(Body body, First first, A... accesses) {
        task(nullptr, detail::Entry<First>::line(first)).submit(std::move(body), std::move(first), std::move(accesses)...);
    }

    template <class Body> void submit(Body body, Line line = Line::here()) { task(nullptr, line).submit(std::move(body)); }

    // Records the tasks that `submit()` submits, without running them.
    template <class Submit> neardag_recording record(Submit &&submit, Line line = Line::here()) {
        neardag_recording recording{};
        check((neardag_record_begin)(at(line)));
        submit();
        check((neardag_record_end)(at(line), &recording));
        return recording;
    }

    void replay(neardag_recording recording, uint64_t times, Line line = Line::here()) { check((neardag_replay)(at(line), recording, times)); }

    // Puts the tasks that `submit()` submits in a section, and adds `priority` to theirs.
    template <class Submit> Section section(Submit &&submit, int64_t priority = 0, Line line = Line::here()) {
        Section made{raw_, {}};
        check((neardag_section_begin)(at(line), priority));
        or_else(submit, [&] { (neardag_section_end)(raw_, nullptr); });
        check((neardag_section_end)(at(line), &made.raw));
        return made;
    }

    // Declares a datum that a section has spoiled fit to use again.
    template <class Handle> void recover(const Handle &data, Line line = Line::here()) { check((neardag_recover)(at(line), detail::raw_of(data))); }

    // Makes the device tasks that `submit()` submits share one permit.
    template <class Submit> void stage(Submit &&submit, Line line = Line::here()) {
        check((neardag_stage_begin)(at(line)));
        or_else(submit, [&] { (neardag_stage_end)(raw_); });
        check((neardag_stage_end)(at(line)));
    }

    // Asks for a copy of the datum as the tasks so far leave it, in the order of storage; and does not wait.
    template <template <class> class Handle, class T> Ticket<std::remove_const_t<T>> fetch(const Handle<T> &data, Line line = Line::here()) {
        detail::expect_plain<T>();
        Ticket<std::remove_const_t<T>> ticket{raw_, {}, data.size};
        check((neardag_fetch)(at(line), detail::raw_of(data), &ticket.raw));
        return ticket;
    }

    // Waits for the datum's writers so far, and gives a copy.
    template <class T> std::vector<std::remove_const_t<T>> read(Data<T> data, Line line = Line::here()) { return fetch(data, line).wait(line); }
    template <class T> std::vector<std::remove_const_t<T>> read(StridedData<T> data, Line line = Line::here()) { return fetch(data, line).wait(line); }

    // Waits for the datum's writers so far, and calls `look` with the view that a reader would get. Returns what that returns.
    template <class Handle, class Look> auto inspect(const Handle &data, Look &&look, Line line = Line::here()) {
        const Acquired acquired(*this, data.read().raw, line);
        return look(view_in(acquired.array, data.read()));
    }

    // As inspect, with a writer's view. Only the owner of a shared datum calls `change`.
    template <class Handle, class Change> void modify(const Handle &data, Change &&change, Line line = Line::here()) {
        const Acquired acquired(*this, data.write().raw, line);
        if (owner(data, line) == rank()) change(view_in(acquired.array, data.write()));
    }

    // Waits for every task so far. Until its next task, the program may use the memory that it has lent.
    void wait_all(Line line = Line::here()) { check((neardag_wait_all)(at(line))); }
    void throttle(uint64_t bytes, Line line = Line::here()) { check((neardag_throttle)(at(line), bytes)); }
    void cancel() { check(neardag_cancel(raw_)); }
    // Whether the scope has been cancelled or has failed. A task may ask.
    bool is_cancelled() const noexcept { return neardag_is_cancelled(raw_) != NEARDAG_OK; }

    neardag_memory_use memory() const {
        neardag_memory_use use{};
        check((neardag_memory)(raw_, &use));
        return use;
    }

    int rank() const { return ranks().first; }
    int size() const { return ranks().second; }

    // A collection of shared data that start as zeros. `owner(key)` gives a rank, and `size(key)` the number of values. Neither may throw.
    template <class T, class Owner, class Size> Collection<Data<T>> collection(const char *name, Owner owner, Size size, Line line = Line::here()) {
        detail::expect_shareable<T>();
        auto &functions = keep(detail::KeyFunctions{std::move(owner), [size](uint64_t key) { return Extents(static_cast<std::size_t>(size(key))); }});
        const neardag_bytes_of bytes = [](uint64_t key, void *own) noexcept { return functions_in(own).shape(key)[0] * sizeof(T); };
        neardag_collection made{};
        check((neardag_collect)(at(line), name, owner_of, bytes, &functions, &made));
        return {raw_, made, &functions};
    }

    // As collection, for column-major arrays. `shape(key)` gives their Extents.
    template <class T, class Owner, class Shape> Collection<StridedData<T>> arrays(const char *name, Owner owner, Shape shape, Line line = Line::here()) {
        detail::expect_shareable<T>();
        auto &functions = keep(detail::KeyFunctions{std::move(owner), std::move(shape)});
        const neardag_shape_of describe = [](uint64_t key, neardag_array *array, void *own) noexcept { *array = detail::shape_of<T>(functions_in(own).shape(key)); };
        neardag_collection made{};
        check((neardag_collect_arrays)(at(line), name, owner_of, describe, &functions, &made));
        return {raw_, made, &functions};
    }

    // As collection, for objects that start as T().
    template <class T, class Owner> Collection<Object<T>> objects(const char *name, Owner owner, Line line = Line::here()) {
        static_assert(detail::has<detail::Packable, T>, "specialise neardag::Packing for a type that travels");
        auto &functions = keep(detail::KeyFunctions{std::move(owner), [](uint64_t) { return Extents(1); }});
        const neardag_object_type type = detail::type_of<T>();
        neardag_collection made{};
        check((neardag_collect_objects)(at(line), name, owner_of, &type, &functions, &made));
        return {raw_, made, &functions};
    }

    // As scratch, for one datum that `rank` owns.
    template <class T> Data<T> scratch_on(int rank, std::size_t size, Line line = Line::here()) {
        detail::expect_shareable<T>();
        Data<T> data{{}, size};
        check((neardag_scratch_on)(at(line), rank, detail::bytes_of<T>(size), &data.raw));
        return data;
    }

    // One T() that `rank` owns.
    template <class T> Object<T> own_on(int rank, Line line = Line::here()) {
        static_assert(detail::has<detail::Packable, T>, "specialise neardag::Packing for a type that travels");
        const neardag_object_type type = detail::type_of<T>();
        Object<T> object{{{}, 1}};
        check((neardag_own_on)(at(line), rank, &type, &object.raw));
        return object;
    }

    // Makes the `size` values at `first` the memory of a shared datum that this rank owns.
    template <class T> void lend_shared(Data<T> data, T *first, std::size_t size, Line line = Line::here()) {
        check((neardag_lend_shared)(at(line), data.raw, first, detail::bytes_of<T>(size)));
    }

    // Makes the values of a contiguous container the memory of a shared datum that this rank owns.
    template <class T, class Container> void lend_shared(Data<T> data, Container &values, Line line = Line::here()) {
        if (!detail::layout_of(detail::describe(values).array).is_contiguous() || detail::skips_values(values)) detail::refuse_gaps();
        lend_shared(data, std::data(values), static_cast<std::size_t>(std::size(values)), line);
    }

    // Makes a block of a column-major matrix, whose leading dimension is `ld`, the memory of a shared datum that this
    // rank owns.
    template <class T> void lend_shared_matrix(StridedData<T> data, T *first, std::size_t ld, Line line = Line::here()) {
        check((neardag_lend_shared_matrix)(at(line), data.array, first, ld));
    }

    // Makes a column-major view of Eigen's, or an mdspan, the memory of a shared datum that this rank owns.
    template <class T, class View> void lend_shared_array(StridedData<T> data, View &&view, Line line = Line::here()) {
        static_assert(std::is_same_v<detail::ValueOf<View>, T>, "the view must have the datum's type of value");
        static_assert(std::is_reference_v<View> || detail::is_reference<std::remove_reference_t<View>>(), "a temporary would end before its tasks");
        const detail::Described described = detail::describe(view);
        if (described.order.bits != detail::Order{}.bits) throw Error(NEARDAG_MISUSE, "a shared array is column-major; lend this view's transpose");
        check((neardag_lend_shared_array)(at(line), data.array, &described.array));
    }

    // `runs` runs of `count` values of a shared datum, the first at `first` and each `stride` after the last.
    template <template <class> class Handle, class T>
    Region<T> region(const Handle<T> &data, std::size_t first, std::size_t count, std::size_t runs = 1, std::size_t stride = 0, Line line = Line::here()) {
        Region<T> made{{}, count * runs};
        check((neardag_region)(at(line), detail::raw_of(data), detail::bytes_of<T>(first), detail::bytes_of<T>(count), runs, detail::bytes_of<T>(stride), &made.raw));
        return made;
    }

    template <class Handle> int owner(const Handle &data, Line line = Line::here()) {
        int rank = 0;
        check((neardag_owner)(at(line), detail::raw_of(data), &rank));
        return rank;
    }

    template <class Handle> void broadcast(const Handle &data, Line line = Line::here()) { check((neardag_broadcast)(at(line), detail::raw_of(data))); }
    template <class Handle> void copy_to(const Handle &data, int rank, Line line = Line::here()) { check((neardag_copy_to)(at(line), detail::raw_of(data), rank)); }
    template <class Handle> void release(const Handle &data, Line line = Line::here()) { check((neardag_release)(at(line), detail::raw_of(data))); }
    template <class Handle> void move_to(const Handle &data, int rank, Line line = Line::here()) { check((neardag_move_to)(at(line), detail::raw_of(data), rank)); }
    template <class Handle> void move_for_good(const Handle &data, int rank, Line line = Line::here()) {
        check((neardag_move_for_good)(at(line), detail::raw_of(data), rank));
    }

    template <class Handles> void time_tasks(const Handles &data, Line line = Line::here()) {
        const std::vector<neardag_data> raws = detail::raws_of(data);
        check((neardag_time_tasks)(at(line), raws.data(), raws.size()));
    }

    template <class Handles> neardag_balance rebalance(const Handles &data, Line line = Line::here()) {
        const std::vector<neardag_data> raws = detail::raws_of(data);
        neardag_balance balance{};
        check((neardag_rebalance)(at(line), raws.data(), raws.size(), &balance));
        return balance;
    }

  protected:
    neardag_scope *raw_;

  private:
    // A datum that the submitter uses in place, until this is destroyed.
    struct Acquired {
        Acquired(Scope &scope, neardag_access access, Line line) : scope(scope.raw_), data(access.data) {
            check((neardag_acquire)(scope.at(line), data, access.mode, &array));
        }
        Acquired(const Acquired &) = delete;
        Acquired &operator=(const Acquired &) = delete;
        ~Acquired() { (neardag_end_acquire)(scope, data); }

        neardag_scope *scope;
        neardag_data data;
        neardag_array array{};
    };

    neardag_scope *at(Line line) const noexcept { return line.on(raw_); }

    template <class T> static Span<T> view_in(const neardag_array &array, Access<T>) noexcept {
        return {static_cast<T *>(array.data), static_cast<std::size_t>(detail::layout_of(array).size()) * array.element_bytes / sizeof(T)};
    }
    template <class T> static StridedSpan<T> view_in(const neardag_array &array, StridedAccess<T> access) noexcept { return {array, access.order}; }

    static const detail::KeyFunctions &functions_in(void *context) noexcept { return *static_cast<const detail::KeyFunctions *>(context); }
    static int owner_of(uint64_t key, void *context) noexcept { return functions_in(context).owner(key); }

    // Calls `code`; and `undo` too, if that throws.
    template <class Code, class Undo> static void or_else(Code &code, Undo undo) {
        try {
            code();
        } catch (...) {
            undo();
            throw;
        }
    }

    std::pair<int, int> ranks() const {
        std::pair<int, int> found;
        check((neardag_scope_ranks)(raw_, &found.first, &found.second));
        return found;
    }

    neardag_array shape_of(neardag_data data, Line line) const {
        neardag_array shape{};
        check((neardag_shape)(at(line), data, &shape));
        return shape;
    }

    template <class T> StridedData<T> lend_described(const detail::Described &described, Line line) {
        neardag_data made{};
        check((std::is_const_v<T> ? neardag_lend_const_array : neardag_lend_array)(at(line), &described.array, &made));
        const detail::Layout layout = detail::layout_of(described.array);
        return detail::strided<T>(made, static_cast<std::size_t>(layout.size()), described.order, layout.is_contiguous());
    }

    template <bool IS_OBJECT, class T, class Merge> neardag_data declare(neardag_data target, const T &identity, Merge merge, std::size_t lanes, Line line) {
        const neardag_reducer reducer = keep(detail::Reducer<T, Merge>{identity, std::move(merge)}).template functions<IS_OBJECT>(lanes);
        neardag_data made{};
        check((neardag_reduction_with)(at(line), target, &reducer, &made));
        return made;
    }
};

// A scope that a class can hold from one call to the next; see Runtime::begin. Destroying it waits for its tasks, and
// cancels those that have not started if an exception is on its way. Only end() reports a failure.
class OwnedScope : public Scope {
  public:
    // Takes over a scope from neardag_begin.
    explicit OwnedScope(neardag_scope *raw) noexcept : Scope(raw) {}
    OwnedScope(OwnedScope &&other) noexcept : Scope(std::exchange(other.raw_, nullptr)) {}
    OwnedScope &operator=(OwnedScope &&other) noexcept { return std::swap(raw_, other.raw_), *this; }

    ~OwnedScope() {
        if (raw_ && std::uncaught_exceptions() > exceptions_) neardag_cancel(raw_);
        if (raw_) (neardag_end)(raw_);
    }

    // Waits for every task, ends the scope, and throws its first failure.
    void end(Line line = Line::here()) { check((neardag_end)(line.on(std::exchange(raw_, nullptr)))); }

  private:
    int exceptions_ = std::uncaught_exceptions();
};

} // namespace neardag

#endif
