// The standard's own mdspan, in each of its layouts, is lent and comes back with its indices.
#include <neardag.hpp>

#include <cassert>
#include <mdspan>

using Extents = std::dextents<int, 3>;
using Strided = std::mdspan<int, Extents, std::layout_stride>;

template <class View> static void check_each_index(const neardag::Runtime &rt, View view) {
    rt.scope([&](neardag::Scope &s) {
        const auto blocks = s.split_array(s.lend(view), {2, 9, 3});
        s.submit([](auto own) { own(0, 1, 2) = 7; }, blocks(1, 0, 0).write());
        s.submit([](auto own) { own.template as<Strided>()[1, 2, 0] = 8; }, blocks(0, 0, 1).write());
    });
    assert((view[2, 1, 2] == 7 && view[1, 2, 3] == 8));
    view[2, 1, 2] = view[1, 2, 3] = 0;
}

int main() {
    const neardag::Runtime rt;
    std::vector<int> values(400);
    const Extents extents(3, 4, 5);
    check_each_index(rt, std::mdspan(values.data(), extents));
    check_each_index(rt, std::mdspan<int, Extents, std::layout_left>(values.data(), extents));
    check_each_index(rt, Strided(values.data(), {extents, std::array{12, 50, 2}}));
    assert(values == std::vector<int>(400));
}
