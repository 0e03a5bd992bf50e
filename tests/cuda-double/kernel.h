// What a kernel's source is compiled with, and how the driver finds and runs the result.
#pragma once

struct Index {
    unsigned x, y, z;
};

// What a parameter's words may point to.
enum class Pointing { Nowhere, ToRead, ToWrite };

struct Parameter {
    unsigned long bytes;
    Pointing pointing;
};

struct KernelEntry {
    unsigned long count;
    const Parameter *parameters;
    // Returns false if a thread has trapped.
    bool (*run)(Index grid, Index block, void **arguments);
};

#ifdef KERNEL_SOURCE
#define __global__
#define __device__ static

struct uint2 {
    unsigned x, y;
};
struct Trap {};

static Index blockIdx, blockDim, threadIdx, gridDim;

[[noreturn]] static inline void __trap() { throw Trap{}; }
template <class T> static bool isfinite(T x) { return __builtin_isfinite(x); }
static inline void atomicMax(int *target, int value) { *target = value > *target ? value : *target; }

// A struct may hold pointers, which are taken to be written through.
template <class T> constexpr Pointing pointing = __is_class(T) ? Pointing::ToWrite : Pointing::Nowhere;
template <class T> constexpr Pointing pointing<T *> = Pointing::ToWrite;
template <class T> constexpr Pointing pointing<const T *> = Pointing::ToRead;

template <auto kernel> struct Described;
template <class... Types, void (*kernel)(Types...)> struct Described<kernel> {
    static constexpr Parameter parameters[] = {{sizeof(Types), pointing<Types>}..., {0, Pointing::Nowhere}};

    // The elements of a braced list are evaluated in order.
    struct Call {
        Call(Types... values) { kernel(values...); }
    };

    static bool run(Index grid, Index block, void **arguments) try {
        gridDim = grid;
        blockDim = block;
        for (unsigned long b = 0; b < 1ul * grid.x * grid.y * grid.z; b++) {
            blockIdx = {unsigned(b % grid.x), unsigned(b / grid.x % grid.y), unsigned(b / grid.x / grid.y)};
            for (unsigned t = 0; t < block.x * block.y * block.z; t++) {
                threadIdx = {t % block.x, t / block.x % block.y, t / block.x / block.y};
                [[maybe_unused]] void **next = arguments;
                Call{*static_cast<Types *>(*next++)...};
            }
        }
        return true;
    } catch (Trap) {
        return false;
    }

    static constexpr KernelEntry entry = {sizeof...(Types), parameters, run};
};

#define EXPORT_KERNEL(name) \
    extern "C" __attribute__((visibility("default"))) const KernelEntry kernel_##name = Described<name>::entry;
#endif
