// The C++17 interface of neardag: neardag.h with types, lambdas and exceptions. docs/cpp.md is its guide.
#ifndef NEARDAG_HPP
#define NEARDAG_HPP

#include <neardag/checkpoints.hpp>
#include <neardag/runtime.hpp>

#endif
