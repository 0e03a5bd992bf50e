// Counts the words of a text whose lines are dealt to the ranks, on one rank or under mpirun. The lines are
// containers that travel, and the counts are a reduction into a map.
#include <neardag.hpp>

#include <iostream>
#include <map>
#include <sstream>

using Counts = std::map<std::string, long>;

int main() {
    constexpr uint64_t line_count = 40;
    const neardag::Runtime rt;
    neardag::OwnedScope s = rt.begin_shared();
    const auto lines = s.objects<std::string>("lines", [ranks = s.size()](uint64_t key) { return static_cast<int>(key) % ranks; });
    const auto counts = s.own_on<Counts>(0);
    const auto adding = s.reduction(counts, Counts{}, [](Counts &into, const Counts &from) {
        for (const auto &[word, count] : from) into[word] += count;
    });

    // Each line repeats the two before it, as far as 200 letters.
    for (uint64_t key = 0; key < line_count; key++) {
        std::vector<neardag::Access<const std::string>> earlier;
        for (uint64_t back = 1; back <= 2 && back <= key; back++) earlier.push_back(lines[key - back].read());
        const auto compose = [key](auto line, auto before) {
            *line = key % 2 ? "near " : "data ";
            for (const auto other : before) *line += other->substr(0, 100);
        };
        s.task("compose").submit(compose, lines[key].write(), earlier);
        const auto count = [](auto line, auto own) {
            std::istringstream words(*line);
            for (std::string word; words >> word;) ++(*own)[word];
        };
        s.task("count").submit(count, lines[key].read(), adding.reduce());
    }

    const Counts found = s.inspect(counts, [](auto all) { return *all; });
    const bool is_first = s.rank() == 0;
    s.end();
    if (is_first) std::cout << "near: " << found.at("near") << ", data: " << found.at("data") << "\n";
    return found.size() != 2;
}
