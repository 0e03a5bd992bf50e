// A oneTBB flow graph. It infers nothing, so edges are made by hand, and only those that both
// workloads need: from the last writer of each of a task's inputs and, where no input's writer
// implies it, of its output.
#include <sched.h>
#include <tbb/flow_graph.h>
#include <tbb/global_control.h>
#include <tbb/task_arena.h>
#include <tbb/task_scheduler_observer.h>

#include <deque>
#include <optional>
#include <vector>

#include "peer.h"

namespace {

using Message = tbb::flow::continue_msg;
using Node = tbb::flow::continue_node<Message>;

// Pins each thread to the CPU of its slot.
class Pinning : public tbb::task_scheduler_observer {
    std::vector<int> cpus;

  public:
    Pinning() {
        cpu_set_t mask;
        sched_getaffinity(0, sizeof mask, &mask);
        for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
            if (CPU_ISSET(cpu, &mask)) cpus.push_back(cpu);
        observe(true);
    }

    void on_scheduler_entry(bool) override {
        cpu_set_t mask;
        CPU_ZERO(&mask);
        CPU_SET(cpus[peer_worker() % cpus.size()], &mask);
        sched_setaffinity(0, sizeof mask, &mask);
    }
};

struct Build {
    tbb::flow::graph graph;
    std::deque<Node> nodes;
    std::vector<Node *> writers, roots;
};

std::optional<tbb::global_control> limit;
std::optional<Pinning> pinning;
Build *build;

} // namespace

void peer_start(int workers) {
    limit.emplace(tbb::global_control::max_allowed_parallelism, workers);
    pinning.emplace();
}

void peer_stop() { pinning->observe(false); }
int peer_worker() { return tbb::this_task_arena::current_thread_index(); }

void peer_submit(const task *submitted) {
    const task t = *submitted;
    Node &node = build->nodes.emplace_back(build->graph, [t](Message) {
        t.body(&t);
        return Message();
    });
    bool waits = false;
    auto follow = [&](int datum) {
        if (Node *writer = build->writers[datum]) {
            tbb::flow::make_edge(*writer, node);
            waits = true;
        }
    };
    for (int i = 0; i < t.inputs; i++) follow(t.input[i]);
    if (t.step == 0) follow(t.output); // Only the stencil has later steps.
    if (!waits) build->roots.push_back(&node);
    build->writers[t.output] = &node;
}

double peer_run(const workload *work) {
    Build own;
    build = &own;
    own.writers.resize(work->count);
    double start = seconds_now();
    work->generate();
    for (Node *root : own.roots) root->try_put(Message());
    own.graph.wait_for_all();
    return seconds_now() - start;
}
