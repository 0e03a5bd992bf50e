// A test double of NVIDIA's driver, NVRTC, cuBLAS and cuSOLVER, in one library. It is not a GPU.
//
// No command runs until the host has waited for it, or has asked about it several times. Each has a vector
// clock, and the process aborts if two commands that conflict are not ordered, or on any other misuse.
// Kernels are compiled for the host, and their threads run one after another.
//
// CUDA_DOUBLE_FOLDER names the folder for compiled kernels, their source, and any PTX that is loaded.
// CUDA_DOUBLE_CAPABILITY sets the devices' compute capability, which is 90 by default.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#define EXPORT extern "C" __attribute__((visibility("default")))

struct Context;
struct Stream;

// Bytes on a device that a command uses.
struct Access {
    const void *start;
    size_t bytes;
    bool writes;
};

[[noreturn]] void misuse(const std::string &what);
void require(bool condition, const char *what);
std::string folder();

// The calling thread's context. It is misuse to have none.
Context *current_context();

// Queues a command on a stream of the current context, whose device must have all the memory.
// The command's result says whether it has succeeded. The call's result is a code of the driver.
int enqueue(Stream *stream, const char *name, const std::vector<Access> &accesses, std::function<bool()> run);
