// The driver's modules and launches. Only what our own NVRTC has made can run: the kernels of PTX do
// nothing, and those of NVIDIA's machine code cannot be found.

#include <dlfcn.h>

#include <cstdio>
#include <cstring>
#include <fstream>
#include <map>
#include <regex>

#include "double.h"
#include "driver.h"
#include "kernel.h"

namespace {

struct Function {
    Context *context;
    std::string name;
    std::vector<Parameter> parameters;
    bool (*run)(Index grid, Index block, void **arguments);
};

struct Module {
    Context *context;
    void *library = nullptr;
    std::map<std::string, Function> functions;
};

bool do_nothing(Index, Index, void **) { return true; }

void read_entries(Module &module, const std::string &ptx) {
    std::regex entry(R"(\.entry (\w+)\s*\(([^)]*)\))"), parameter(R"(\.[busf](\d+) [^,\[]*(\[(\d+)\])?)");
    for (std::sregex_iterator match(ptx.begin(), ptx.end(), entry), end; match != end; ++match) {
        Function function{module.context, (*match)[1], {}, do_nothing};
        std::string list = (*match)[2];
        for (std::sregex_iterator one(list.begin(), list.end(), parameter); one != end; ++one) {
            unsigned long count = (*one)[3].matched ? std::stoul((*one)[3]) : 1;
            function.parameters.push_back({std::stoul((*one)[1]) / 8 * count, Pointing::Nowhere});
        }
        module.functions[function.name] = function;
    }
}

}  // namespace

EXPORT int cuModuleLoadDataEx(Module **loaded, const char *image, unsigned count, const int *options, void **values) {
    const int ERROR_LOG = 5, ERROR_LOG_BYTES = 6;
    require(count == 2 && options[0] == ERROR_LOG && options[1] == ERROR_LOG_BYTES, "the double lacks these options");
    Module module{current_context(), nullptr, {}};
    if (std::strstr(image, ".version")) {
        read_entries(module, image);
        std::ofstream(folder() + "/" + std::to_string(std::hash<std::string>{}(image)) + ".ptx") << image;
    } else if (std::strncmp(image, "\177ELF", 4) != 0) {
        module.library = image[0] == '/' ? dlopen(image, RTLD_NOW) : nullptr;
        if (!module.library) {
            std::snprintf(static_cast<char *>(values[0]), reinterpret_cast<size_t>(values[1]), "Missing .version directive");
            return INVALID_PTX;
        }
    }
    *loaded = new Module(module);
    return 0;
}

EXPORT int cuModuleUnload(Module *module) {
    require(module->context == current_context(), "a module is unloaded in another context");
    delete module;
    return 0;
}

EXPORT int cuModuleGetFunction(Function **function, Module *module, const char *name) {
    require(module->context == current_context(), "a module is used in another context");
    if (module->library) {
        auto entry = static_cast<KernelEntry *>(dlsym(module->library, (std::string("kernel_") + name).c_str()));
        if (!entry) return NOT_FOUND;
        *function = new Function{module->context, name, {entry->parameters, entry->parameters + entry->count}, entry->run};
        return 0;
    }
    auto found = module->functions.find(name);
    if (found == module->functions.end()) return NOT_FOUND;
    *function = &found->second;
    return 0;
}

EXPORT int cuFuncGetParamInfo(Function *function, size_t index, size_t *, size_t *bytes) {
    if (index >= function->parameters.size()) return INVALID_VALUE;
    *bytes = function->parameters[index].bytes;
    return 0;
}

EXPORT int cuLaunchKernel(Function *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                          unsigned block_y, unsigned block_z, unsigned, Stream *stream, void **given, void **) {
    require(function->context == current_context(), "a kernel is launched in another context");
    unsigned long threads = 1ul * block_x * block_y * block_z;
    if (threads == 0 || threads > 1024 || block_z > 64 || grid_x == 0 || grid_y - 1 >= 65535 || grid_z - 1 >= 65535)
        return INVALID_VALUE;
    // The arguments are copied now, into whole words. A kernel is taken to use all that they point into.
    std::vector<std::vector<void *>> arguments;
    std::vector<Access> accesses;
    for (auto [bytes, pointing] : function->parameters) {
        auto &words = arguments.emplace_back((bytes + 7) / 8);
        std::memcpy(words.data(), *given++, bytes);
        for (void *word : words) {
            if (pointing != Pointing::Nowhere && (bytes == sizeof(void *) || is_device_address(word)))
                accesses.push_back({word, 1, pointing == Pointing::ToWrite});
        }
    }
    return enqueue(stream, function->name.c_str(), accesses, [=, run = function->run]() mutable {
        std::vector<void *> pointers;
        for (auto &words : arguments) pointers.push_back(words.data());
        return run({grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, pointers.data());
    });
}
