// NVRTC, by way of the host's compiler. A program's machine code is the name of a shared library.

#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <regex>
#include <sstream>

#include "double.h"

namespace {

const int COMPILATION_FAILED = 6;

struct Program {
    std::string source, log, library;
};

int give_size(const std::string &text, size_t *bytes) {
    *bytes = text.size() + 1;
    return 0;
}

int give(const std::string &text, char *to) {
    std::memcpy(to, text.c_str(), text.size() + 1);
    return 0;
}

// The source, between what it needs and a table of its kernels.
std::string wrapped(const std::string &source) {
    std::string text = "#define KERNEL_SOURCE\n#include \"" KERNEL_HEADER "\"\n#line 1\n" + source + "\n";
    std::regex kernel(R"(extern "C" __global__ void (\w+))");
    for (std::sregex_iterator match(source.begin(), source.end(), kernel), end; match != end; ++match)
        text += "EXPORT_KERNEL(" + (*match)[1].str() + ")\n";
    return text;
}

}  // namespace

EXPORT int nvrtcGetNumSupportedArchs(int *count) {
    *count = 2;
    return 0;
}

EXPORT int nvrtcGetSupportedArchs(int *architectures) {
    architectures[0] = 80;
    architectures[1] = 90;
    return 0;
}

EXPORT int nvrtcCreateProgram(Program **program, const char *source, const char *, int, const char **, const char **) {
    *program = new Program{source, "", ""};
    return 0;
}

EXPORT int nvrtcDestroyProgram(Program **program) {
    delete *program;
    *program = nullptr;
    return 0;
}

EXPORT int nvrtcCompileProgram(Program *program, int, const char **) {
    static std::mutex compiling;
    std::lock_guard guard(compiling);
    std::string stem = folder() + "/" + std::to_string(std::hash<std::string>{}(program->source));
    program->library = stem + ".so";
    if (std::filesystem::exists(program->library)) return 0;
    // Several ranks may compile one source at once.
    std::string own = stem + "." + std::to_string(getpid());
    std::ofstream(own + ".cpp") << wrapped(program->source);
    std::string command = "g++ -std=c++17 -O1 -shared -fPIC -fvisibility=hidden -fno-gnu-unique -Wl,-Bsymbolic -o '" +
                          own + "' '" + own + ".cpp' 2>'" + own + ".log'";
    if (std::system(command.c_str()) != 0) {
        program->log = (std::stringstream() << std::ifstream(own + ".log").rdbuf()).str();
        return COMPILATION_FAILED;
    }
    std::ofstream(stem + ".cu") << program->source;
    std::filesystem::rename(own, program->library);
    return 0;
}

EXPORT int nvrtcGetProgramLogSize(Program *program, size_t *bytes) { return give_size(program->log, bytes); }
EXPORT int nvrtcGetProgramLog(Program *program, char *to) { return give(program->log, to); }
EXPORT int nvrtcGetCUBINSize(Program *program, size_t *bytes) { return give_size(program->library, bytes); }
EXPORT int nvrtcGetCUBIN(Program *program, char *to) { return give(program->library, to); }
