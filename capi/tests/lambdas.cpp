// What neardag.hpp adds to the C interface: ownership of closures, and exceptions.
#include <neardag.hpp>

#include <array>
#include <cassert>

template <class Code> static std::string failure(Code code) {
    try {
        code();
    } catch (const std::exception &error) {
        return error.what();
    }
    return "none";
}

int main() {
    assert(failure([] { neardag::Runtime("workers=x"); }).find("workers=x") != std::string::npos);
    neardag::Runtime rt("workers=2");
    const auto counted = std::make_shared<int>(3);
    const std::array<int, 2> constants{10, 20};
    auto buffer = rt.buffer<int>(5);
    std::string text;
    rt.scope([&](neardag::Scope &s) {
        auto x = s.lend(buffer.get(), 5), sum = s.scratch<int>(1);
        for (auto part : s.split(x, 2))
            s.task("fill").priority(1).near(0).submit([counted](auto part, auto c) { part[part.size() - 1] = *counted + c[1]; },
                                                      part.write(), s.lend(constants).read());
        s.submit([own = std::make_unique<std::string>("moved")](auto text) { *text = *own; }, s.lend(&text).write());
        s.replay(s.record([&] { s.submit([](neardag::Span<int> sum, uint64_t step) { *sum += step; }, sum.commute()); }), 5);
        assert(s.read(sum)[0] == 10 && (s.read(x) == std::vector{0, 23, 0, 23, 23}));
        s.discard(sum);
    });
    assert(text == "moved" && rt.statistic("tasks") == 9);

    const auto throwing = [&](auto thrown) {
        return failure([&] {
            rt.scope([&](neardag::Scope &s) {
                auto x = s.scratch<int>(1);
                s.task("first").submit([thrown](auto) { throw thrown; }, x.write());
                for (int i = 0; i < 100; i++) s.submit([counted](auto) { assert(false); }, x.write());
            });
        });
    };
    assert(throwing(std::runtime_error("no")) == "task \"first\" failed: no");
    assert(throwing(1).find("no std::exception") != std::string::npos);
    assert(failure([&] { rt.scope([](auto &) { throw std::logic_error("mine"); }); }) == "mine");
    assert(counted.use_count() == 1);
    assert(failure([&] { rt.scope([](auto &s) { s.submit([] { return neardag_fail("as in C"); }); }); }) == "a task failed: as in C");

    int total = 0;
    rt.scope([&](neardag::Scope &s) {
        auto sum = s.reduction(s.lend(&total), 0, std::plus<>());
        for (int i = 0; i < 10; i++) s.submit([i](auto sum) { *sum += i; }, sum.reduce());
    });
    assert(total == 45);

    std::complex<float> a = {0, 2}, b = 4;
    assert(rt.solve(1, 1, 1, &a, 1, &b, 1).method == NEARDAG_LU && std::abs(b - std::complex<float>(0, -2)) < 1e-6);
    const auto single = [](std::complex<float> &value) { return neardag_dense{&value, 1, 1, 1, 0, 0, 0, 0, 0, 0}; };
    std::complex<float> side = 3.0f * a, least;
    assert(rt.least_squares<std::complex<float>>(single(a), single(side), single(least)) == 1);
    rt.factor<std::complex<float>>(single(a)).solve(single(side));
    assert(std::abs(side - 3.0f) < 1e-5 && std::abs(least - 3.0f) < 1e-5);
}
