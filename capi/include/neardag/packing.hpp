// How an Object is measured, and how it becomes bytes and comes back, to travel or to be saved.
#ifndef NEARDAG_PACKING_HPP
#define NEARDAG_PACKING_HPP

#include <neardag/views.hpp>

#include <cstring>
#include <iterator>
#include <new>
#include <string>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <vector>

namespace neardag {

// Specialise this for a type of your own, with the three functions that those below have.
template <class T, class = void> struct Packing {};

// What a value is packed into.
class Packer {
  public:
    explicit Packer(neardag_packer *raw) noexcept : raw_(raw) {}
    void bytes(const void *from, std::size_t count) noexcept { neardag_pack(raw_, from, count); }
    template <class T> Packer &operator<<(const T &value) { return Packing<T>::pack(value, *this), *this; }

  private:
    neardag_packer *raw_;
};

// What a value is unpacked from. It throws if too little is left.
class Unpacker {
  public:
    Unpacker(const void *from, std::size_t count) noexcept : next_(static_cast<const char *>(from)), left_(count) {}
    std::size_t left() const noexcept { return left_; }
    void bytes(void *into, std::size_t count) {
        if (count > left_) throw std::out_of_range("a packed value is cut short");
        if (count > 0) std::memcpy(into, next_, count);
        next_ += count;
        left_ -= count;
    }
    template <class T> Unpacker &operator>>(T &value) { return Packing<T>::unpack(value, *this), *this; }

  private:
    const char *next_;
    std::size_t left_;
};

namespace detail {

template <class T> using Packable = decltype(Packing<T>::pack(std::declval<const T &>(), std::declval<Packer &>()));
template <class T> using Insertable = decltype(std::declval<T &>().insert(std::declval<T &>().end(), *std::declval<T &>().begin()));
template <class T> using Resizable = decltype(std::declval<T &>().resize(1), std::declval<T &>().data(), std::declval<T &>().capacity());

// Whether a value is packed as the bytes that it is. A pair never is, so that it comes back the same with a const key or without.
template <class T> constexpr bool is_bytes = std::is_trivially_copyable_v<T>;
template <class A, class B> constexpr bool is_bytes<std::pair<A, B>> = false;

// A map's entries have a const key, which cannot be unpacked into.
template <class T> struct Unpacked {
    using type = T;
};
template <class Key, class T> struct Unpacked<std::pair<const Key, T>> {
    using type = std::pair<Key, T>;
};

} // namespace detail

template <class T> struct Packing<T, std::enable_if_t<detail::is_bytes<T>>> {
    // The memory that the value owns beside its own.
    static std::size_t heap_bytes(const T &) noexcept { return 0; }
    static void pack(const T &value, Packer &out) { out.bytes(std::addressof(value), sizeof value); }
    // `value` has just been made by its default constructor.
    static void unpack(T &value, Unpacker &in) { in.bytes(static_cast<void *>(std::addressof(value)), sizeof value); }
};

template <class A, class B>
struct Packing<std::pair<A, B>, std::enable_if_t<detail::has<detail::Packable, std::remove_const_t<A>> && detail::has<detail::Packable, B>>> {
    static std::size_t heap_bytes(const std::pair<A, B> &value) noexcept {
        return Packing<std::remove_const_t<A>>::heap_bytes(value.first) + Packing<B>::heap_bytes(value.second);
    }
    static void pack(const std::pair<A, B> &value, Packer &out) { out << value.first << value.second; }
    static void unpack(std::pair<A, B> &value, Unpacker &in) { in >> value.first >> value.second; }
};

// A vector, a string, a list, a set or a map.
template <class T> struct Packing<T, std::enable_if_t<detail::has<detail::Insertable, T> && detail::has<detail::Packable, typename T::value_type>>> {
    using Value = typename T::value_type;
    static constexpr bool is_one_run = detail::has<detail::Resizable, T> && detail::is_bytes<Value>;

    static std::size_t heap_bytes(const T &values) noexcept {
        std::size_t bytes = values.size() * sizeof(Value);
        if constexpr (!detail::is_bytes<Value>)
            for (const Value &value : values) bytes += Packing<Value>::heap_bytes(value);
        return bytes;
    }
    static void pack(const T &values, Packer &out) {
        out << uint64_t{values.size()};
        if constexpr (is_one_run) {
            out.bytes(values.data(), values.size() * sizeof(Value));
        } else {
            for (const Value &value : values) out << value;
        }
    }
    static void unpack(T &values, Unpacker &in) {
        uint64_t count = 0;
        in >> count;
        if constexpr (is_one_run) {
            if (count > in.left() / sizeof(Value)) throw std::out_of_range("a packed value is cut short");
            values.resize(count);
            in.bytes(values.data(), count * sizeof(Value));
        } else {
            for (; count > 0; count--) {
                typename detail::Unpacked<Value>::type value{};
                in >> value;
                values.insert(values.end(), std::move(value));
            }
        }
    }
};

namespace detail {

// The library's description of a type. One that has no Packing can be neither shared nor saved, and only its own size counts.
template <class T> neardag_object_type type_of() noexcept {
    neardag_object_type type{};
#ifdef __cpp_rtti
    type.name = typeid(T).name();
#else
    type.name = __PRETTY_FUNCTION__;
#endif
    type.view_bytes = sizeof(T);
    type.create = [](void *) noexcept -> void * {
        try {
            return new T();
        } catch (...) {
            return nullptr;
        }
    };
    type.destroy = [](void *object, void *) noexcept { delete static_cast<T *>(object); };
    if constexpr (has<Packable, T>) {
        type.bytes = [](const void *object, void *) noexcept { return sizeof(T) + Packing<T>::heap_bytes(*static_cast<const T *>(object)); };
        type.pack = [](const void *object, neardag_packer *raw, void *) noexcept {
            Packer out(raw);
            out << *static_cast<const T *>(object);
        };
        type.unpack = [](void *object, const void *from, std::size_t bytes, void *) noexcept {
            try {
                Unpacker in(from, bytes);
                in >> *static_cast<T *>(object);
                return in.left() == 0 ? 0 : 1;
            } catch (...) {
                return 1;
            }
        };
    }
    return type;
}

} // namespace detail

} // namespace neardag

#endif
