// Describes a task, and submits it as one of any kind.
#ifndef NEARDAG_TASK_HPP
#define NEARDAG_TASK_HPP

#include <neardag/body.hpp>

#include <type_traits>
#include <utility>

namespace neardag {

class Scope;

// The threads that run a deferred task's body.
enum class By {
    // The body must not block.
    workers = NEARDAG_BY_WORKERS,
    // The body may block, as on a file.
    blocking_thread = NEARDAG_BY_BLOCKING_THREAD,
    // Only the submitter's thread runs it, whenever that waits in the scope.
    submitter = NEARDAG_BY_SUBMITTER,
};

// What a polled body returns to be called again; and to end its task.
inline constexpr int pending = NEARDAG_PENDING, done = NEARDAG_OK;

// Ends a deferred task, from any thread. Each call says whether the task was still waiting.
struct Completer {
    neardag_completer raw;
    bool complete() const noexcept { return neardag_complete(raw, nullptr) == NEARDAG_OK; }
    bool fail(const char *cause) const noexcept { return neardag_complete(raw, cause ? cause : "") == NEARDAG_OK; }
};

// Runs a device body's kernels in order.
class Queue {
  public:
    explicit Queue(const neardag_call &call) noexcept : call_(&call) {}

    // Starts the kernel `name` of `source`. Each argument is a DeviceSpan or a plain value.
    template <class... Argument> void launch(const char *source, const char *name, Extents size, const Argument &...arguments) const {
        const neardag_kernel_argument list[sizeof...(Argument) + 1] = {argument(arguments)...};
        const neardag_kernel kernel{source, name, list, sizeof...(Argument), size.dimensions, {size[0], size[1], size[2]}, {group_[0], group_[1], group_[2]}, {}};
        check(neardag_launch_kernel(call_, &kernel));
    }

    // A copy of this queue, whose launches have work groups of this size.
    Queue in_groups(Extents group) const noexcept {
        Queue grouped = *this;
        for (std::size_t axis = 0; axis < 3; axis++) grouped.group_[axis] = group[axis];
        return grouped;
    }

    // The driver's handle, such as a cl_command_queue.
    void *handle() const { return raw().handle; }
    DeviceSpan<unsigned char> scratch() const { return {raw().scratch.data, raw().scratch.bytes}; }

  private:
    neardag_queue raw() const {
        neardag_queue queue{};
        check(neardag_queue_of(call_, &queue));
        return queue;
    }

    template <class T> static neardag_kernel_argument argument(const DeviceSpan<T> &span) noexcept { return {span.handle, 0}; }
    template <class T> static neardag_kernel_argument argument(const T &value) noexcept {
        static_assert(std::is_trivially_copyable_v<T>, "a kernel takes plain values");
        return {std::addressof(value), sizeof value};
    }

    const neardag_call *call_;
    std::size_t group_[3] = {};
};

// The points of a launch: those of a shape, or those from `first` to below `end`.
struct Domain {
    Domain(Extents end) noexcept : raw{end.dimensions, {end[0], end[1], end[2]}, {}} {}
    Domain(std::size_t end) noexcept : Domain(Extents(end)) {}
    static Domain between(Point first, Extents end) noexcept {
        Domain domain(end);
        for (std::size_t axis = 0; axis < 3; axis++) domain.raw.first[axis] = first[axis];
        return domain;
    }

    neardag_domain raw;
};

// A task that is being described; see Scope::task. It only points to its name, so it is submitted at once.
//
// A body takes a view for each of the task's accesses, or a Views for a vector of them; and then, if it likes, the iteration of a replay.
class [[nodiscard]] Task {
  public:
    Task(neardag_scope *scope, const char *name, Line line = Line::here()) noexcept : scope_(scope), line_(line) { raw_.name = name; }

    Task priority(int64_t priority) const noexcept {
        Task task = *this;
        task.raw_.priority = priority;
        return task;
    }
    Task near(int zone) const noexcept { return steered(NEARDAG_NEAR_ZONE, zone); }
    Task bound_to(int zone) const noexcept { return steered(NEARDAG_ON_ZONE, zone); }
    Task on_worker(int worker) const noexcept { return steered(NEARDAG_ON_WORKER, worker); }
    Task on_rank(int rank) const noexcept { return steered(NEARDAG_ON_RANK, rank); }

    // For a task on the device: reserves zeroed bytes there, for Queue::scratch.
    Task device_scratch(uint64_t bytes) const noexcept {
        Task task = *this;
        task.device_.scratch_bytes = bytes;
        return task;
    }
    // Names the task's device, by its place among those that the option `device` names.
    Task on_device(int index) const noexcept {
        Task task = *this;
        task.device_.device_number = index + 1;
        return task;
    }
    // For a task with two bodies: keeps the host's for when there is no device, or the task does not fit.
    Task whenever_it_fits() const noexcept {
        Task task = *this;
        task.device_.whenever_it_fits = 1;
        return task;
    }

    // Whether this rank has a part in the task. If not, it need not submit it.
    template <class... A> bool concerns(const A &...accesses) const {
        const auto prepared = prepare(detail::Itself{}, accesses...);
        int answer = 0;
        check((neardag_concerns)(scope(), &prepared.task, &answer));
        return answer != 0;
    }

    template <class Body, class... A> void submit(Body body, A... accesses) && {
        detail::check_parameters<Body, detail::ViewOf<detail::OnHost, A>...>(scope_);
        auto prepared = prepare(std::move(body), accesses...);
        prepared.task.body = on_host<decltype(prepared)>;
        check(neardag_submit_at(scope_, &prepared.task, line_.file, line_.number));
    }

    // A task for each point of `domain`. The body takes a Point, and then its views. `entries` are projections and accesses.
    // All points share the body, so it cannot be mutable.
    template <class Body, class... A> void launch(Domain domain, Body body, const A &...entries) && {
        using Prepared = detail::Prepared<Body, A...>;
        Prepared prepared(raw_, std::move(body), entries...);
        prepared.task.body = [](const neardag_call *call) noexcept {
            const Point point{call->point[0], call->point[1], call->point[2]};
            return Prepared::template run<detail::OnHost>(*call, [](Body &own) -> const Body & { return own; }, point);
        };
        check((neardag_launch)(scope(), &prepared.task, &domain.raw, prepared.projections.room.data(), prepared.projections.count));
    }

    // A task that submits tasks. The body takes a Scope & of its own, and then a handle there for each access.
    template <class Body, class... A> void expand(Body body, const A &...accesses) && {
        auto prepared = prepare(std::move(body), accesses...);
        prepared.task.body = in_expansion<decltype(prepared), Scope>;
        check((neardag_expand)(scope(), &prepared.task));
    }

    // A task that holds no worker, and ends when its body returns.
    template <class Body, class... A> void submit_deferred(By runner, Body body, const A &...accesses) && {
        auto prepared = prepare(std::move(body), accesses...);
        prepared.task.body = on_host<decltype(prepared)>;
        check((neardag_submit_deferred)(scope(), &prepared.task, static_cast<int>(runner), nullptr));
    }

    // As submit_deferred, for a body that is called again for as long as it returns `pending`. If the scope fails meanwhile, the body is
    // destroyed, which must end whatever still uses the task's data.
    template <class Body, class... A> void submit_polled(By runner, Body body, const A &...accesses) && {
        detail::check_replayable<Body, detail::ViewOf<detail::OnHost, A>...>(scope_);
        auto prepared = prepare(std::move(body), accesses...);
        prepared.task.body = on_host<decltype(prepared)>;
        check((neardag_submit_polled)(scope(), &prepared.task, static_cast<int>(runner), nullptr));
    }

    // As submit_polled, for a body that is called once, with a Completer before its views. That ends the task.
    template <class Body, class... A> void submit_with_completer(By runner, Body body, const A &...accesses) && {
        auto prepared = prepare(std::move(body), accesses...);
        using Prepared = decltype(prepared);
        prepared.task.body = [](const neardag_call *call) noexcept {
            Completer completer{};
            const int status = neardag_completer_of(call, &completer.raw);
            return status != NEARDAG_OK ? status : Prepared::template run<detail::OnHost>(*call, detail::Itself{}, completer);
        };
        check((neardag_submit_deferred)(scope(), &prepared.task, static_cast<int>(runner), nullptr));
    }

    // A task that runs on the device. The body takes a Queue, and then a DeviceSpan for each access.
    template <class Body, class... A> void submit_device(Body body, const A &...accesses) && {
        auto prepared = prepare(std::move(body), accesses...);
        device_.body = on_queue<decltype(prepared), detail::Itself>;
        check((neardag_submit_device)(scope(), &prepared.task, &device_));
    }

    // A task with a body for the host and one for the device, of which the one runs that should end sooner.
    template <class HostBody, class DeviceBody, class... A> void submit_either(HostBody host, DeviceBody device, const A &...accesses) && {
        struct Both {
            HostBody host;
            DeviceBody device;
        };
        auto prepared = prepare(Both{std::move(host), std::move(device)}, accesses...);
        prepared.task.body = on_host<decltype(prepared), HostOf>;
        device_.body = on_queue<decltype(prepared), DeviceOf>;
        check((neardag_submit_device)(scope(), &prepared.task, &device_));
    }

    // For a header that adds a kind of task: the task as the C interface takes it, and the scope to give that to at once.
    template <class Body, class... A> detail::Prepared<Body, A...> prepare(Body body, const A &...accesses) const {
        static_assert(!detail::Prepared<Body, A...>::has_projections, "only a launch takes projections");
        return {raw_, std::move(body), accesses...};
    }
    neardag_scope *scope() const noexcept { return line_.on(scope_); }

  private:
    struct HostOf {
        template <class Both> auto &operator()(Both &both) const noexcept { return both.host; }
    };
    struct DeviceOf {
        template <class Both> auto &operator()(Both &both) const noexcept { return both.device; }
    };

    template <class Prepared, class Pick = detail::Itself> static int on_host(const neardag_call *call) noexcept {
        return Prepared::template run<detail::OnHost>(*call, Pick{});
    }

    template <class Prepared, class Pick> static int on_queue(const neardag_call *call) noexcept {
        const Queue queue(*call);
        return Prepared::template run<detail::OnDevice>(*call, Pick{}, queue);
    }

    // `Inner` is Scope, which is not complete here.
    template <class Prepared, class Inner> static int in_expansion(const neardag_call *call) noexcept {
        Inner inner(neardag_scope_of(call));
        return Prepared::template run<detail::InExpansion>(*call, detail::Itself{}, inner);
    }

    Task steered(int steering, int place) const noexcept {
        Task task = *this;
        task.raw_.steering = steering;
        task.raw_.place = place;
        return task;
    }

    neardag_scope *scope_;
    Line line_;
    neardag_task raw_{};
    neardag_device_task device_{};
};

} // namespace neardag

#endif
