// A task writes just the values of the view that was lent, however those lie in memory.
#include <Eigen/Core>
#include <neardag.hpp>

#include <algorithm>
#include <cassert>
#include <numeric>
#include <unistd.h>

// Some view of another library's, which says nothing of its layout but this.
struct EveryOther {
    double *first;
    double *data() const { return first; }
    std::size_t size() const { return 4; }
    std::size_t stride() const { return 2; }
};

static const auto number = [](auto values) { std::iota(values.begin(), values.end(), 1); };

// Whether numbering a view in a task does what numbering it directly does.
template <class Matrix, class Pick> static bool is_exact(const neardag::Runtime &rt, Pick pick) {
    Matrix lent = Matrix::Zero(4, 4), expected = Matrix::Zero(4, 4);
    auto view = pick(lent), direct = pick(expected);
    rt.scope([&](neardag::Scope &s) { s.submit(number, s.lend(view).write()); });
    number(direct.template reshaped<Eigen::AutoOrder>());
    return lent == expected;
}

template <class Code> static bool throws(const char *words, Code code) {
    try {
        code();
    } catch (const neardag::Error &error) {
        return std::string(error.what()).find(words) != std::string::npos;
    }
    return false;
}

int main(int, char **arguments) {
    using ByColumn = Eigen::MatrixXd;
    using ByRow = Eigen::Matrix<double, -1, -1, Eigen::RowMajor>;
    neardag::Runtime rt(std::string("trace=") + arguments[1] + "/run.json");
    assert(is_exact<ByColumn>(rt, [](auto &a) { return a.block(2, 0, 2, 2); }));
    assert(is_exact<ByRow>(rt, [](auto &a) { return a.block(1, 1, 3, 2); }));
    assert(is_exact<ByColumn>(rt, [](auto &a) { return a.row(1); }));
    assert(is_exact<ByColumn>(rt, [](auto &a) { return a.diagonal(); }));

    ByRow ragged = ByRow::Zero(3, 4);
    rt.scope([&](neardag::Scope &s) {
        const std::vector blocks{s.lend(ragged.block(0, 1, 2, 3)).write(), s.lend(ragged.block(2, 1, 1, 3)).write()};
        s.submit([](auto all) { for (auto block : all) block(block.rows() - 1, 2) = 1; }, blocks);
    });
    assert(ragged(1, 3) == 1 && ragged(2, 3) == 1 && ragged.sum() == 2);

    ByColumn a = ByColumn::Zero(4, 4);
    auto columns = a.block(0, 1, 4, 2);
    double array[8] = {}, spaced[8] = {};
    EveryOther every_other{spaced};
    rt.scope([&](neardag::Scope &s) {
        s.submit([&](auto values) { assert(values.data() == &a(0, 1) && values.size() == 8); }, s.lend(columns).read());
        s.submit(number, s.lend(array).write());
        s.submit(number, s.lend(every_other).write());
    });
    assert(array[7] == 8 && spaced[6] == 4 && spaced[1] == 0);

    // Tasks work on the matrix itself, so a body may also reach it through the view that it captures.
    auto corner = a.block(2, 2, 2, 2);
    double sum = 0;
    rt.scope([&](neardag::Scope &s) {
        const auto lent = s.lend(corner);
        s.submit([&](auto) { corner << 4, 2, 3, 1; }, lent.write());
        s.submit([](auto values) { std::sort(values.begin(), values.end()); }, lent.commute());
        const auto add = [](auto values, auto total, auto iteration) { *total += values[2] * static_cast<double>(iteration); };
        const auto total = s.lend(&sum);
        s.replay(s.record([&] { s.submit(add, lent.read(), total.write()); }), 3);
        s.discard(lent);
    });
    assert(a(3, 2) == 2 && a(2, 3) == 3 && sum == 9);

    const auto fill = [](neardag::Span<double> values) { std::fill(values.begin(), values.end(), 7); };
    rt.scope([&](neardag::Scope &s) {
        const auto lent = s.lend(columns);
        s.submit(fill, lent.write());
        assert(s.split(lent, 4).size() == 2 && s.read(lent)[7] == 7);
    });
    assert(throws("skips values", [&] { rt.scope([&](neardag::Scope &s) { s.submit(fill, s.lend(corner).write()); }); }));
    assert(throws("skips values", [&] { rt.scope([&](neardag::Scope &s) { s.split(s.lend(corner), 2); }); }));

    const auto with_one_more = [&](auto body) { rt.scope([&](neardag::Scope &s) { s.submit(body, s.lend(&sum).write()); }); };
    assert(throws("more parameters", [&] { with_one_more([](auto y, auto dt) { *y += static_cast<double>(dt); }); }));
    assert(throws("more parameters", [&] { with_one_more([](auto y, int steps) { *y += steps; }); }));
    with_one_more([](auto y, uint64_t iteration) { *y = static_cast<double>(iteration); });
    assert(sum == 0);

    // A body indexes a view as the view itself is indexed, and can have it as a Map.
    ByRow by_row = ByRow::Zero(5, 6);
    rt.scope([&](neardag::Scope &s) {
        using Map = Eigen::Map<ByRow, 0, Eigen::Stride<-1, -1>>;
        const auto blocks = s.split_array(s.lend(by_row.block(1, 1, 4, 5)), {3, 2});
        s.submit([](auto own) { own(0, 1) = static_cast<double>(10 * own.rows() + own.cols()); }, blocks(1, 1).write());
        s.submit([](auto own) { own.template as<Map>().row(2).setConstant(7); }, blocks(0, 1).write());
        s.submit([](auto own, auto all) { own(0) = all(1, 0); }, s.lend(by_row.row(0)).write(), s.lend_array(std::as_const(a)).read());
    });
    assert(by_row(4, 4) == 12 && by_row(3, 3) == 7 && by_row(3, 4) == 7 && by_row.sum() == 26 + a(1, 0));

    auto block = a.block(0, 0, 2, 2), overlapping = a.block(1, 1, 2, 2);
    assert(throws("overlaps", [&] { rt.scope([&](neardag::Scope &s) { s.lend(block), s.lend(overlapping); }); }));

    assert(rmdir(arguments[1]) == 0 && throws("cannot write the trace", [&] { rt.close(); }));
}
