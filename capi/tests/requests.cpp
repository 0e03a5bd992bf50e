// neardag_mpi.h, at the level of threads that its argument gives: each rank passes values round a ring.
#define OMPI_SKIP_MPICXX
#include <neardag_mpi.h>

#include <cassert>
#include <thread>

template <class Code> static bool throws(const char *words, Code code) {
    try {
        code();
    } catch (const neardag::Error &error) {
        return std::string(error.what()).find(words) != std::string::npos;
    }
    return false;
}

static void pass_values(int level) {
    const neardag::Runtime rt = neardag::mpi::create(MPI_COMM_WORLD, "workers=1");
    const int rank = rt.rank(), ranks = rt.size(), next = (rank + 1) % ranks, last = (rank + ranks - 1) % ranks;
    const auto main_thread = std::this_thread::get_id();
    int own = rank, received = -1, sum = 0, late = 0;
    rt.scope([&](neardag::Scope &s) {
        const auto x = s.lend(&own), y = s.lend(&received), total = s.lend(&sum);
        MPI_Request request;
        MPI_Iallreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
        neardag::mpi::await(s.task("sum"), request, total.write());
        const auto receive = [=, counted = std::make_shared<int>()](MPI_Request *started, auto into) {
            assert(level == MPI_THREAD_MULTIPLE || std::this_thread::get_id() == main_thread);
            return MPI_Irecv(into.data(), 1, MPI_INT, last, 0, MPI_COMM_WORLD, started);
        };
        const auto send = [next](MPI_Request *started, auto from) { return MPI_Isend(from.data(), 1, MPI_INT, next, 0, MPI_COMM_WORLD, started); };
        const auto step = s.record([&] {
            neardag::mpi::submit(s.task("receive"), receive, y.write());
            neardag::mpi::submit(s.task("send"), send, x.read());
            s.submit([](auto into, auto from, auto more) { *into = *from + *more; }, x.write(), y.read(), total.read());
        });
        s.replay(step, 5 * static_cast<uint64_t>(ranks));
    });
    assert(own == rank + 5 * ranks * ranks * (ranks - 1) / 2);

    // A receive that nothing matches is cancelled when its scope fails, so a later message is not written to its memory.
    assert(throws("no more", [&] {
        rt.scope([&](neardag::Scope &s) {
            const auto receive = [&, last](MPI_Request *started, auto into) {
                MPI_Irecv(into.data(), 1, MPI_INT, last, 1, MPI_COMM_WORLD, started);
                neardag_cancel_because(s.raw(), "no more");
            };
            neardag::mpi::submit(s.task("receive"), receive, s.lend(&late).write());
        });
    }));
    MPI_Barrier(MPI_COMM_WORLD);
    const int seven = 7;
    MPI_Sendrecv(&seven, 1, MPI_INT, next, 1, &received, 1, MPI_INT, last, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    assert(received == 7 && late == 0);

    // Nor does a failed scope wait for a long send that nothing has matched yet.
    std::vector<char> sent(1 << 20, 3), got(sent.size());
    assert(throws("no more", [&] {
        rt.scope([&](neardag::Scope &s) {
            const auto send = [&, next](MPI_Request *started, auto from) {
                MPI_Isend(from.data(), 1 << 20, MPI_CHAR, next, 2, MPI_COMM_WORLD, started);
                neardag_cancel_because(s.raw(), "no more");
            };
            neardag::mpi::submit(s.task("send"), send, s.lend(sent).read());
        });
    }));
    MPI_Recv(got.data(), 1 << 20, MPI_CHAR, last, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    assert(got == sent);

    neardag::OwnedScope s = rt.begin();
    neardag::mpi::await(s.task("nothing"), MPI_REQUEST_NULL);
    std::thread([&] { assert(throws("main thread", [&] { s.end(); }) == (level == MPI_THREAD_FUNNELED)); }).join();
}

int main(int argc, char **argv) {
    assert(throws("MPI has not been initialised", [] { neardag::mpi::create(MPI_COMM_WORLD); }));
    int level;
    MPI_Init_thread(&argc, &argv, std::string(argv[1]) == "multiple" ? MPI_THREAD_MULTIPLE : MPI_THREAD_FUNNELED, &level);
    assert(throws("MPI_COMM_NULL", [] { neardag::mpi::create(MPI_COMM_NULL); }));
    pass_values(level);
    MPI_Finalize();
    puts("passed");
}
