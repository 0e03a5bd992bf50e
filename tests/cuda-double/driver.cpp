// The driver's devices, contexts, memory, streams and events.

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string_view>

#include "double.h"
#include "driver.h"

namespace {

const int DEVICES = 4;
const size_t DEVICE_BYTES = size_t(1) << 30;
// How often an event or a stream is not ready, before asking about it makes its commands run.
const int REFUSALS = 2;
const unsigned char POISON = 0xA5;

// By stream, how many of its commands come before.
using Clock = std::map<Stream *, size_t>;

void join(Clock &into, const Clock &other) {
    for (auto [stream, count] : other) into[stream] = std::max(into[stream], count);
}

bool precedes(const Clock &earlier, const Clock &later) {
    return std::all_of(earlier.begin(), earlier.end(), [&](auto entry) {
        auto found = later.find(entry.first);
        return found != later.end() && found->second >= entry.second;
    });
}

struct Allocation {
    size_t bytes;
    Context *context;
    bool is_pinned;
    Clock written, read;
};

struct Event {
    Context *context;
    Stream *stream = nullptr;
    Clock clock;
    int refusals = 0;
};

}  // namespace

struct Context {
    size_t used_bytes = 0;
    // Once a kernel has trapped, this is the answer to everything.
    int fault = 0;
};

// Streams are never freed, since clocks name them.
struct Stream {
    Context *context;
    bool is_destroyed = false;
    Clock clock;
    size_t run_count = 0;
    std::deque<std::function<bool()>> queued;
    int refusals = 0;
};

namespace {

std::recursive_mutex &everything = *new std::recursive_mutex;
Context contexts[DEVICES];
auto &allocations = *new std::map<const char *, Allocation>;
// The commands that the host has seen to have ended.
Clock &host_clock = *new Clock;
// A thread's last act may be to call the driver, so these have no destructor.
thread_local Context *context_stack[8];
thread_local int context_depth = 0;

#define LOCK std::lock_guard guard(everything)

Allocation *find(const void *start, size_t bytes) {
    auto after = allocations.upper_bound(static_cast<const char *>(start));
    if (after == allocations.begin()) return nullptr;
    auto &[base, allocation] = *std::prev(after);
    return static_cast<const char *>(start) + bytes <= base + allocation.bytes ? &allocation : nullptr;
}

void run_until(Stream *stream, size_t count) {
    while (stream->run_count < count) {
        auto run = std::move(stream->queued.front());
        stream->queued.pop_front();
        stream->run_count++;
        if (!stream->context->fault && !run()) stream->context->fault = LAUNCH_FAILED;
    }
}

// Runs all that a point in a stream waits for. A stream's waits for others are commands of its own.
int wait_on_host(Stream *stream, const Clock &clock) {
    if (auto own = clock.find(stream); own != clock.end()) run_until(stream, own->second);
    join(host_clock, clock);
    return stream->context->fault;
}

void check_stream(Stream *stream) {
    require(stream && !stream->is_destroyed, "a command is for the default stream, or one that was destroyed");
    require(stream->context == current_context(), "a stream's context is not current");
}

// Checks that a stream's newest command may use some memory, and notes that it does.
void note(Stream *stream, const char *name, Access access, Context *context, bool is_pinned) {
    Allocation *allocation = find(access.start, access.bytes);
    std::string command = name;
    if (!allocation || allocation->is_pinned != is_pinned)
        misuse(command + " goes beyond its allocation, or has memory of the wrong kind");
    if (allocation->context != context) misuse(command + " uses another device's memory");
    if (!precedes(allocation->written, stream->clock)) misuse(command + " is not ordered after a write");
    if (access.writes && !precedes(allocation->read, stream->clock)) misuse(command + " is not ordered after a read");
    (access.writes ? allocation->written : allocation->read)[stream] = stream->clock[stream];
}

int allocate(void **start, size_t bytes, bool is_pinned) {
    LOCK;
    Context *context = current_context();
    if (bytes == 0) return INVALID_VALUE;
    if (!is_pinned && bytes > DEVICE_BYTES - context->used_bytes) return OUT_OF_MEMORY;
    context->used_bytes += is_pinned ? 0 : bytes;
    *start = std::aligned_alloc(256, (bytes + 255) / 256 * 256);
    if (!is_pinned) std::memset(*start, POISON, bytes);
    allocations[static_cast<char *>(*start)] = {bytes, context, is_pinned, {}, {}};
    return 0;
}

int release(void *start, bool is_pinned) {
    LOCK;
    auto found = allocations.find(static_cast<char *>(start));
    require(found != allocations.end() && found->second.is_pinned == is_pinned, "what is freed was not allocated so");
    Allocation &allocation = found->second;
    require(allocation.context == current_context(), "memory is freed in another context");
    require(precedes(allocation.written, host_clock) && precedes(allocation.read, host_clock), "memory is freed in use");
    allocation.context->used_bytes -= is_pinned ? 0 : allocation.bytes;
    allocations.erase(found);
    std::free(start);
    return 0;
}

size_t digest(const void *start, size_t bytes) {
    return std::hash<std::string_view>{}({static_cast<const char *>(start), bytes});
}

}  // namespace

void misuse(const std::string &what) {
    std::fprintf(stderr, "CUDA double: %s\n", what.c_str());
    std::abort();
}

void require(bool condition, const char *what) {
    if (!condition) misuse(what);
}

std::string folder() {
    const char *name = std::getenv("CUDA_DOUBLE_FOLDER");
    require(name, "CUDA_DOUBLE_FOLDER is not set");
    return name;
}

Context *current_context() {
    require(context_stack[context_depth], "the thread has no context");
    return context_stack[context_depth];
}

bool is_device_address(const void *address) {
    LOCK;
    return find(address, 1);
}

int enqueue(Stream *stream, const char *name, const std::vector<Access> &accesses, std::function<bool()> run) {
    LOCK;
    check_stream(stream);
    join(stream->clock, host_clock);
    stream->clock[stream]++;
    for (Access access : accesses) note(stream, name, access, stream->context, false);
    stream->queued.push_back(std::move(run));
    stream->refusals = 0;
    return stream->context->fault;
}

EXPORT int cuInit(unsigned flags) { return flags ? INVALID_VALUE : 0; }

EXPORT int cuGetErrorString(int, const char **text) {
    *text = "the double refuses";
    return 0;
}

EXPORT int cuDeviceGetCount(int *count) {
    *count = DEVICES;
    return 0;
}

EXPORT int cuDeviceGet(int *device, int ordinal) {
    *device = ordinal;
    return 0;
}

EXPORT int cuDeviceTotalMem_v2(size_t *bytes, int) {
    *bytes = DEVICE_BYTES;
    return 0;
}

EXPORT int cuDeviceGetAttribute(int *value, int attribute, int) {
    const int MAJOR = 75, MINOR = 76;
    require(attribute == MAJOR || attribute == MINOR, "the double lacks this attribute");
    const char *given = std::getenv("CUDA_DOUBLE_CAPABILITY");
    int capability = given ? std::atoi(given) : 90;
    *value = attribute == MAJOR ? capability / 10 : capability % 10;
    return 0;
}

EXPORT int cuDeviceGetName(char *name, int room, int) { return std::snprintf(name, room, "test double") < 0; }
EXPORT int cuDeviceGetPCIBusId(char *id, int room, int device) {
    return std::snprintf(id, room, "FFFF:%02X:00.0", device) < 0;
}

EXPORT int cuDevicePrimaryCtxRetain(Context **context, int device) {
    *context = &contexts[device];
    return 0;
}

EXPORT int cuCtxSetCurrent(Context *context) {
    context_stack[context_depth] = context;
    return 0;
}

EXPORT int cuCtxPushCurrent_v2(Context *context) {
    require(++context_depth < 8, "contexts are pushed and not popped");
    return cuCtxSetCurrent(context);
}

EXPORT int cuCtxPopCurrent_v2(Context **context) {
    require(context_depth > 0, "a context is popped that was not pushed");
    *context = context_stack[context_depth--];
    return 0;
}

// The devices are linked in pairs.
EXPORT int cuDeviceCanAccessPeer(int *can, int device, int peer) {
    *can = (device ^ 1) == peer;
    return 0;
}

EXPORT int cuCtxEnablePeerAccess(Context *peer, unsigned flags) {
    require(flags == 0 && ((current_context() - contexts) ^ 1) == peer - contexts, "these devices have no link");
    return 0;
}

EXPORT int cuMemAlloc_v2(void **start, size_t bytes) { return allocate(start, bytes, false); }
EXPORT int cuMemHostAlloc(void **start, size_t bytes, unsigned) { return allocate(start, bytes, true); }
EXPORT int cuMemFree_v2(void *start) { return release(start, false); }
EXPORT int cuMemFreeHost(void *start) { return release(start, true); }

EXPORT int cuStreamCreate(Stream **stream, unsigned) {
    *stream = new Stream;
    (*stream)->context = current_context();
    return 0;
}

EXPORT int cuStreamDestroy_v2(Stream *stream) {
    LOCK;
    check_stream(stream);
    stream->is_destroyed = true;
    return 0;
}

EXPORT int cuStreamSynchronize(Stream *stream) {
    LOCK;
    check_stream(stream);
    return wait_on_host(stream, stream->clock);
}

EXPORT int cuStreamQuery(Stream *stream) {
    LOCK;
    return !stream->queued.empty() && stream->refusals++ < REFUSALS ? NOT_READY : cuStreamSynchronize(stream);
}

EXPORT int cuEventCreate(Event **event, unsigned) {
    *event = new Event{current_context(), nullptr, {}, 0};
    return 0;
}

EXPORT int cuEventDestroy_v2(Event *event) {
    delete event;
    return 0;
}

EXPORT int cuEventRecord(Event *event, Stream *stream) {
    LOCK;
    check_stream(stream);
    require(event->context == stream->context, "an event is recorded in another context's stream");
    *event = {event->context, stream, stream->clock, 0};
    return stream->context->fault;
}

EXPORT int cuEventQuery(Event *event) {
    LOCK;
    require(event->stream, "an event is asked about that was never recorded");
    bool is_known = precedes(event->clock, host_clock);
    return !is_known && event->refusals++ < REFUSALS ? NOT_READY : wait_on_host(event->stream, event->clock);
}

EXPORT int cuStreamWaitEvent(Stream *stream, Event *event, unsigned) {
    LOCK;
    require(event->stream, "an event is waited for that was never recorded");
    Stream *other = event->stream;
    size_t count = event->clock[other];
    check_stream(stream);
    join(stream->clock, event->clock);
    return enqueue(stream, "a wait", {}, [=] { return run_until(other, count), true; });
}

EXPORT int cuMemsetD8Async(void *to, unsigned char value, size_t bytes, Stream *stream) {
    return enqueue(stream, "a memset", {{to, bytes, true}}, [=] { return std::memset(to, value, bytes), true; });
}

EXPORT int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t bytes, Stream *stream) {
    LOCK;
    size_t given = digest(from, bytes);
    int code = enqueue(stream, "an upload", {{to, bytes, true}}, [=] {
        require(digest(from, bytes) == given, "the host has changed a buffer that was being uploaded");
        return std::memcpy(to, from, bytes), true;
    });
    note(stream, "an upload", {from, bytes, false}, stream->context, true);
    return code;
}

EXPORT int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes, Stream *stream) {
    LOCK;
    int code = enqueue(stream, "a download", {{from, bytes, false}}, [=] { return std::memcpy(to, from, bytes), true; });
    note(stream, "a download", {to, bytes, true}, stream->context, true);
    // A host that does not wait finds this.
    std::memset(to, POISON, bytes);
    return code;
}

EXPORT int cuMemcpyPeerAsync(void *to, Context *to_context, const void *from, Context *from_context, size_t bytes,
                             Stream *stream) {
    LOCK;
    int code = enqueue(stream, "a peer copy", {}, [=] { return std::memcpy(to, from, bytes), true; });
    note(stream, "a peer copy", {from, bytes, false}, from_context, false);
    note(stream, "a peer copy", {to, bytes, true}, to_context, false);
    return code;
}

// The two calls that wait take any of the host's memory, and only the benchmark's peer makes them.
static int copy_now(void *to, const void *from, size_t bytes, const void *on_device) {
    LOCK;
    Allocation *allocation = find(on_device, bytes);
    require(allocation && precedes(allocation->written, host_clock), "a copy is not ordered after a write");
    std::memcpy(to, from, bytes);
    return current_context()->fault;
}

EXPORT int cuMemcpyHtoD_v2(void *to, const void *from, size_t bytes) { return copy_now(to, from, bytes, to); }
EXPORT int cuMemcpyDtoH_v2(void *to, const void *from, size_t bytes) { return copy_now(to, from, bytes, from); }
EXPORT int cuCtxSynchronize() { return current_context()->fault; }
