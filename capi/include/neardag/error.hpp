// Statuses as exceptions, and the line of a call.
#ifndef NEARDAG_ERROR_HPP
#define NEARDAG_ERROR_HPP

#include <neardag.h>

#include <cstddef>
#include <new>
#include <stdexcept>
#include <string>

namespace neardag {

// What every call throws in place of returning a status.
class Error : public std::runtime_error {
  public:
    Error(int status, const char *message, const char *where = "") : std::runtime_error(message), status_(status), where_(where) {}
    int status() const noexcept { return status_; }
    // The file and line of the task or call at fault, such as "heat.cpp:40"; or an empty text.
    const char *where() const noexcept { return where_.what(); }

  private:
    int status_;
    // Unlike a string, it is copied without throwing.
    std::runtime_error where_;
};

namespace detail {

// The what() of a task that has thrown is its name and the cause, and no more, since programs compare it.
[[noreturn]] inline void throw_error(int status) {
    std::string message = neardag_message();
    const std::string place = std::string(" (at ") + neardag_error_line() + ")";
    const std::size_t start = message.rfind(place);
    if (status == NEARDAG_FAILED && start != std::string::npos && start + place.size() == message.size()) message.erase(start);
    throw Error(status, message.c_str(), neardag_error_line());
}

template <class T> std::size_t bytes_of(std::size_t size) {
    if (size > SIZE_MAX / sizeof(T)) throw std::bad_array_new_length();
    return size * sizeof(T);
}

} // namespace detail

inline void check(int status) {
    if (status != NEARDAG_OK) detail::throw_error(status);
}

// A line of the program. As a default argument, Line::here() is the caller's.
struct Line {
    const char *file = nullptr;
    int number = 0;

#if defined(__GNUC__) && !defined(NEARDAG_NO_LINES)
    static constexpr Line here(const char *file = __builtin_FILE(), int number = __builtin_LINE()) noexcept { return {file, number}; }
#else
    static constexpr Line here() noexcept { return {}; }
#endif

    // Says that the next call on `scope` is made here. That call's name must be in brackets, or its macro would name this header.
    neardag_scope *on(neardag_scope *scope) const noexcept { return neardag_set_line(scope, file, number); }
};

} // namespace neardag

#endif
