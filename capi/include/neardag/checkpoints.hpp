// Saves data while the program runs on, and restores them; see docs/checkpoints.md.
#ifndef NEARDAG_CHECKPOINTS_HPP
#define NEARDAG_CHECKPOINTS_HPP

#include <neardag/scope.hpp>

#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace neardag {

// A folder of checkpoints, and the lists of data that each has. Every rank gives the same.
class Checkpoints {
  public:
    // A save leaves `keep` checkpoints, with its own.
    explicit Checkpoints(std::string folder, std::size_t keep = 3) : folder_(std::move(folder)), keep_(keep) {}

    // Adds a list: any range of handles. A checkpoint is restored only if it was saved with the same `layout`.
    template <class Handles> Checkpoints &with(std::string name, const Handles &data, std::string layout = "") {
        lists_.push_back({std::move(name), std::move(layout), detail::raws_of(data)});
        return *this;
    }

    // Submits the tasks that save the data, and does not wait.
    void save(Scope &scope, uint64_t step, Line line = Line::here()) const {
        call([&](auto raw) { return (neardag_save)(line.on(scope.raw()), raw, step); });
    }

    // If it throws NEARDAG_FILE, no datum has changed and the scope goes on.
    void restore(Scope &scope, uint64_t step, Line line = Line::here()) const {
        call([&](auto raw) { return (neardag_restore)(line.on(scope.raw()), raw, step); });
    }

    // As restore, for the highest step, which it gives if there is one.
    std::optional<uint64_t> restore_latest(Scope &scope, Line line = Line::here()) const {
        uint64_t step = UINT64_MAX;
        call([&](auto raw) { return (neardag_restore_latest)(line.on(scope.raw()), raw, &step); });
        return step == UINT64_MAX ? std::nullopt : std::optional(step);
    }

    // The steps that have a checkpoint, in decreasing order.
    std::vector<uint64_t> steps() const {
        std::vector<uint64_t> found;
        std::size_t count = 0;
        do {
            found.resize(count);
            check(neardag_saved_steps(folder_.c_str(), found.data(), found.size(), &count));
        } while (count != found.size());
        return found;
    }

  private:
    struct List {
        std::string name, layout;
        std::vector<neardag_data> data;
    };

    template <class Call> void call(Call with_raw) const {
        std::vector<neardag_saved_list> lists;
        for (const List &list : lists_) lists.push_back({list.name.c_str(), list.data.data(), list.data.size(), list.layout.c_str()});
        const neardag_checkpoints raw{folder_.c_str(), lists.data(), lists.size(), keep_, {}};
        check(with_raw(&raw));
    }

    std::string folder_;
    std::size_t keep_;
    std::vector<List> lists_;
};

} // namespace neardag

#endif
