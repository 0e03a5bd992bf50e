// Each kind of datum and of task from C++, with no call of C; on any number of ranks. Its arguments are a new folder and the runtime's options.
#include <neardag.hpp>

#include <algorithm>
#include <cassert>
#include <map>
#include <numeric>
#include <set>
#include <thread>

using neardag::By;

template <class Code> static neardag::Error error_of(Code code) {
    try {
        code();
    } catch (const neardag::Error &error) {
        return error;
    }
    return {NEARDAG_OK, "none"};
}

static bool has(const char *text, const std::string &words) { return std::string(text).find(words) != std::string::npos; }

static void lists_have_any_length_and_types_any_alignment(const neardag::Runtime &rt) {
    struct alignas(1024) Page {
        int first;
    };
    std::vector<int> values(40);
    std::vector<std::string> words;
    int total = 0;
    auto s = rt.begin();
    std::vector<neardag::Access<int>> writes;
    std::vector<neardag::Access<const int>> reads, none;
    for (const auto part : s.split(s.lend(values), 2)) writes.push_back(part.write()), reads.push_back(part.read());
    s.submit([](auto parts) { for (std::size_t i = 0; i < parts.size(); i++) parts[i][1] = static_cast<int>(i); }, writes);
    const auto pages = s.scratch<Page>(3);
    const auto add = [](auto nothing, auto page, auto parts, auto sum) {
        assert(nothing.empty() && reinterpret_cast<uintptr_t>(page.data()) % 1024 == 0 && page[2].first == 0);
        for (const auto part : parts) *sum += part[1];
    };
    s.submit(add, none, pages.write(), reads, s.lend(&total).write());

    const auto joined = s.reduction(s.lend(&words), {}, [](auto &into, const auto &from) { into.insert(into.end(), from.begin(), from.end()); }, 1);
    for (const char *word : {"in", "this", "order"}) s.submit([word](auto own) { own->push_back(std::string(30, ' ') + word); }, joined.reduce());
    s.wait_all();
    assert(total == 190 && words.size() == 3 && words[2].substr(30) == "order");

    const auto grown = s.own(std::vector<double>{1});
    s.submit([](auto own) { own->resize(10000, 2); }, grown.write());
    s.modify(grown, [](auto own) { own->push_back(3); });
    assert(s.inspect(grown, [](auto own) { return std::accumulate(own->begin(), own->end(), 0.0); }) == 20002 && s.memory().peak_bytes > 80000);

    const auto append = [](neardag::Scope &e, auto own) {
        const auto adding = e.reduction(own, {}, [](auto &into, const auto &from) { into.insert(into.end(), from.begin(), from.end()); });
        e.submit([](auto copy) { copy->push_back(4); }, adding.reduce());
    };
    s.task("append").expand(append, grown.write());
    assert(s.inspect(grown, [](auto own) { return own->size() == 10002 && own->back() == 4; }));

    // The iterations would share this body's count.
    const auto count_down = [left = std::vector<int>(3)]() mutable { return left.pop_back(), left.empty() ? neardag::done : neardag::pending; };
    s.record([&] { assert(has(error_of([&] { s.task("count").submit_polled(By::workers, count_down); }).what(), "trivially copyable")); });
    s.end();
}

static void every_kind_of_task_runs(const neardag::Runtime &rt, bool has_device) {
    std::vector<int> a(6 * 4), b(6 * 4);
    std::thread helper;
    rt.scope([&](neardag::Scope &s) {
        const auto all_a = s.lend_matrix(a.data(), 5, 4, 6), all_b = s.lend_matrix(b.data(), 5, 4, 6);
        const auto from = s.grid(s.split_array(all_a, {2, 2})), to = s.grid(s.split_array(all_b, {2, 2}));
        const auto count = s.scratch<int>(1);
        const auto counting = s.reduction(count, 0, std::plus<>());
        s.task("number").launch(from.shape, [](neardag::Point p, auto block) { block(0, 1) = static_cast<int>(1 + p[0] + 10 * p[1]); }, from.write());
        const auto shift = [](neardag::Point, auto edges, auto above, auto own) { above.empty() ? ++*edges : own(0, 1) = above(0, 1); };
        s.task("shift").launch(to.shape, shift, counting.reduce(), from.shifted(-1), to.write());
        assert(s.read(count)[0] == 2 && s.read(all_b)[4 + 3 * 5] == 12);

        const auto by_column = [](neardag::Scope &e, auto whole, auto amount) {
            for (const auto &column : e.split_array(whole, {5, 1})) e.submit([](auto own, auto more) { own(4) += *more; }, column.write(), amount.read());
        };
        s.task("columns").expand(by_column, all_b.write(), count.read());
        s.task("poll").submit_polled(By::workers, [left = 3](auto own) mutable { return --left > 0 ? neardag::pending : (++*own, neardag::done); }, count.write());
        s.task("block").submit_deferred(By::blocking_thread, [](auto own) { *own *= 10 + neardag::worker(); }, count.write());
        const auto later = [&helper](neardag::Completer completer, auto own) { helper = std::thread([=] { ++*own, completer.complete(); }); };
        s.task("later").submit_with_completer(By::workers, later, count.write());
        const auto ticket = s.fetch(count);

        const char *source = "kernel void add(global int *x, int amount) { x[get_global_id(0)] += amount; }";
        const auto on_device = [source](neardag::Queue queue, auto own) { queue.launch(source, "add", own.size, own, 100); };
        s.stage([&] { s.task("either").whenever_it_fits().submit_either([](auto own) { *own += 200; }, on_device, count.write()); });
        if (has_device) s.task("device").device_scratch(64).on_device(0).submit_device(on_device, count.write());
        assert(ticket.wait()[0] == 28 && s.read(count)[0] == 228);

        const auto section = s.section([&] { s.submit([](auto) { throw std::runtime_error("no pivot"); }, count.write()); });
        const int line = __LINE__ - 1;
        const neardag::Error error = error_of([&] { section.wait(); });
        assert(has(error.what(), "no pivot") && has(error.where(), "typed.cpp:" + std::to_string(line)));
        s.recover(count);
    });
    helper.join();
    assert(b[4 + 3 * 6] == 14 && b[5] == 0);
    const neardag::Error refusal = error_of([&] { rt.scope([&](neardag::Scope &s) { s.lend(a), s.lend(a); }); });
    assert(has(refusal.what(), "typed.cpp:" + std::to_string(__LINE__ - 1)));

    std::vector<int> squares(100);
    rt.for_each(100, 9, [&](std::size_t first, std::size_t end) {
        neardag::with_worker_scratch<int>(end - first, [&](auto own) {
            std::iota(own.begin(), own.end(), static_cast<int>(first));
            for (const int i : own) squares[static_cast<std::size_t>(i)] = i * i;
        });
    });
    assert(squares[99] == 9801);
}

struct Mesh {
    std::string name;
    std::map<int, std::set<short>> edges;
};

template <> struct neardag::Packing<Mesh> {
    static std::size_t heap_bytes(const Mesh &mesh) { return 100 * mesh.edges.size(); }
    static void pack(const Mesh &mesh, Packer &out) { out << mesh.name << mesh.edges; }
    static void unpack(Mesh &mesh, Unpacker &in) { in >> mesh.name >> mesh.edges; }
};

static void shared_data_have_types(const neardag::Runtime &rt, const char *folder) {
    std::vector<double> own_row(4, 1), own_matrix(10 * 3, 2);
    auto s = rt.begin_shared();
    const auto dealt = [ranks = s.size()](uint64_t key) { return static_cast<int>(key) % ranks; };
    const auto rows = s.collection<double>("row", dealt, [](uint64_t) { return 4; });
    const auto tiles = s.arrays<double>("tile", dealt, [](uint64_t) { return neardag::Extents(2, 3); });
    const auto meshes = s.objects<Mesh>("mesh", dealt);
    if (s.owner(rows[1]) == s.rank()) s.lend_shared(rows[1], own_row), s.lend_shared_matrix(tiles[1], own_matrix.data() + 5, 10);

    s.submit([](auto tile, auto end) { tile(1, 2) += end[0] + static_cast<double>(end.size()); }, tiles[1].write(), s.region(rows[1], 2, 2).read());
    s.submit([](auto row, auto tile) { row[3] = tile(1, 2) * static_cast<double>(tile.cols()); }, rows[0].write(), tiles[1].read());
    const auto old = s.grid(rows.first(2)), next = s.grid(std::vector{rows[2], rows[3]});
    s.task("halo").launch(2, [](neardag::Point, auto left, auto row) { row[0] = *left; }, old.wrapped(-1).range(3, 1), next.write());
    assert(s.read(rows[3])[0] == 15 && s.read(rows[2])[0] == 1);

    s.submit([](auto mesh) { *mesh = {"coarse", {{1, {2, 3}}}}; }, meshes[0].write());
    if (s.task("").concerns(meshes[1].write(), meshes[0].read()))
        s.submit([](auto fine, auto coarse) { *fine = *coarse, fine->edges[4] = {5}; }, meshes[1].write(), meshes[0].read());
    neardag::Checkpoints checkpoints(folder);
    assert(!checkpoints.with("meshes", meshes.first(2)).with("tiles", tiles.first(2)).restore_latest(s));
    checkpoints.save(s, 5);
    s.move_to(meshes[1], 0);
    s.modify(meshes[1], [](auto mesh) { mesh->edges.clear(); });
    assert(checkpoints.restore_latest(s) == 5u && checkpoints.steps().size() == 1);
    assert(s.inspect(meshes[1], [](auto mesh) { return mesh->name == "coarse" && mesh->edges.size() == 2 && mesh->edges.at(1).count(3); }));
    const bool is_owner = s.owner(rows[1]) == s.rank();
    s.end();
    assert(own_matrix[6 + 2 * 10] == (is_owner ? 5 : 2));
}

int main(int, char **arguments) {
    std::atomic<int> started = 0;
    const neardag::Runtime rt(arguments[2], {[&](int) { started++; }, nullptr});
    assert(started == rt.max_workers());
    lists_have_any_length_and_types_any_alignment(rt);
    every_kind_of_task_runs(rt, has(arguments[2], "device"));
    shared_data_have_types(rt, arguments[1]);
    const auto throw_on_rank_0 = [](neardag::Scope &s) {
        if (s.rank() == 0) throw neardag::Error(NEARDAG_FAILED, "no mesh");
    };
    assert(has(error_of([&] { rt.shared_scope(throw_on_rank_0); }).what(), "no mesh"));
    const auto first = rt.subset("first", {0});
    assert(first.has_value() == (rt.rank() == 0) && (!first || first->size() == 1));
    std::printf("passed on %d\n", rt.size());
}
