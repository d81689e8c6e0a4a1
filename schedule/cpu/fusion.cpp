#include "schedule/cpu/fusion.h"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "plan/processor.h"
#include "schedule/stages/in_place.h"

namespace tc::schedule::cpu {
namespace {

using Numbers = std::set<size_t>;

class Fuser {
 public:
  Fuser(Context& context, const std::vector<Nest>& nests)
      : context_(context),
        flow_(context.flow),
        nests_(nests),
        kernel_of_(nests.size()),
        earlier_(nests.size()),
        later_(nests.size()),
        touched_(nests.size()) {
    std::map<TensorId, std::pair<std::optional<size_t>, Numbers>>
        last_uses;  // The writer, and the readers since.
    for (size_t n = 0; n < nests.size(); ++n) {
      reads_.push_back(reads_in(flow_, nests[n]));
      for (const Expr& read : reads_.back()) touched_[n].emplace(read->id, false);
      for (const Write& write : nests[n].writes) {
        if (write.tensor != kNoTensor) touched_[n][write.tensor] = true;
      }
      for (const auto& [tensor, is_written] : touched_[n]) {
        users_[tensor].insert(n);
        auto& [writer, readers] = last_uses[place_of(tensor)];
        if (writer) order(*writer, n);
        if (is_written) {
          for (const size_t reader : std::exchange(readers, {})) order(reader, n);
          writer = n;
        }
        readers.insert(n);
      }
    }
    std::iota(kernel_of_.begin(), kernel_of_.end(), 0);
    for (size_t n = 0; n < nests.size(); ++n) {
      polyhedral::Band band;
      for (const Expr& index : nests[n].indices) {
        if (nests[n].order_of(index) == Order::independent) band.push_back({{n, {index}}});
      }
      kernels_[n] = {{n}, band, plan_tasks(context, {&nests[n]}, band, {}).value()};
    }
  }

  std::vector<Tasks> run() && {
    // Between smaller nests nothing leaves the first cache anyway.
    constexpr double kLeastBytes = 4096;
    std::multimap<double, size_t, std::greater<>> by_size;
    for (size_t n = nests_.size(); n-- > 0;) {
      double bytes = 0;
      for (const auto& [tensor, is_written] : touched_[n])
        bytes = std::max(bytes, bytes_of(flow_.tensors[tensor]) * (is_written ? 2 : 1));
      if (nests_[n].is_map && (bytes >= kLeastBytes * context_.target.processor->fixed_costs ||
                               context_.is_given(nests_[n].owner, "fuse")))
        by_size.emplace(bytes, n);
    }
    for (const auto& [bytes, writer] : by_size) join_readers(writer);
    for (const auto& [tensor, users] : users_) {
      if (bytes_of(flow_.tensors[tensor]) > static_cast<double>(context_.target.l2_bytes)) share_reads(users);
    }
    return std::move(*this).in_order();
  }

 private:
  struct Kernel {
    Numbers nests;
    polyhedral::Band band;
    Tasks tasks;
  };

  /// The same for tensors that share their memory.
  [[nodiscard]] TensorId place_of(TensorId tensor) const {
    const std::optional<int>& slot = flow_.tensors[tensor].slot;
    return slot ? -1 - *slot : memory_of(flow_, tensor);
  }

  void order(size_t first, size_t second) {
    if (first == second) return;
    later_[first].insert(second);
    earlier_[second].insert(first);
  }

  /// Tries all readers together, and then each alone.
  void join_readers(size_t writer) {
    Numbers all{kernel_of_[writer]};
    for (const Write& write : nests_[writer].writes) {
      for (const size_t reader : users_.at(write.tensor)) {
        if (nests_[reader].is_map) all.insert(kernel_of_[reader]);
      }
    }
    std::vector<Numbers> attempts{all};
    for (const size_t other : all) {
      if (all.size() > 2 && all.size() <= kMostNests) attempts.push_back({kernel_of_[writer], other});
    }
    join_best(attempts, nests_[writer].owner, "fuse");
  }

  /// Kernels that read one large tensor need not depend on each other to gain from one pass over it.
  void share_reads(const Numbers& readers) {
    for (auto next = readers.begin(); next != readers.end() && readers.size() <= kMostNests; ++next) {
      std::vector<Numbers> attempts;
      for (auto earlier = readers.begin(); earlier != next; ++earlier)
        attempts.push_back({kernel_of_[*earlier], kernel_of_[*next]});
      join_best(attempts, nests_[*next].owner, "shared");
    }
  }

  /// Of sets of kernels, joins the one that gains most, if the decision called `knob` agrees.
  void join_best(const std::vector<Numbers>& attempts, TensorId owner, const std::string& knob) {
    std::optional<std::pair<double, Kernel>> best;
    for (const Numbers& attempt : attempts) {
      if (attempt.size() == 1) continue;
      const Numbers joining = with_those_between(attempt);
      std::optional<Kernel> kernel = joined(joining);
      if (!kernel) continue;
      double gain = -kernel->tasks.cycles;
      for (const size_t number : joining) gain += kernels_.at(number).tasks.cycles;
      if (!best || gain > best->first) best = {gain, *std::move(kernel)};
    }
    if (!best || !context_.pick_flag(owner, knob, best->first > 0)) return;
    const Numbers& members = best->second.nests;
    for (const size_t n : members) kernels_.erase(std::exchange(kernel_of_[n], *members.begin()));
    kernels_[*members.begin()] = best->second;
  }

  [[nodiscard]] Numbers neighbours(size_t kernel, const std::vector<Numbers>& edges) const {
    Numbers found;
    for (const size_t n : kernels_.at(kernel).nests) {
      for (const size_t other : edges[n]) found.insert(kernel_of_[other]);
    }
    found.erase(kernel);
    return found;
  }

  /// `kernels`, and those that wait for one of them while another waits for them.
  [[nodiscard]] Numbers with_those_between(const Numbers& kernels) const {
    const auto reached = [&](const std::vector<Numbers>& edges, const auto& is_allowed) {
      Numbers found = kernels;
      for (std::vector<size_t> pending(kernels.begin(), kernels.end()); !pending.empty();) {
        const Numbers next = neighbours(pending.back(), edges);
        pending.pop_back();
        for (const size_t other : next) {
          if (is_allowed(other) && found.insert(other).second) pending.push_back(other);
        }
      }
      return found;
    };
    const Numbers after = reached(later_, [](size_t /*kernel*/) { return true; });
    return reached(earlier_, [&](size_t kernel) { return after.contains(kernel); });
  }

  /// From each read to the tensor's write or else its first read, the largest tensors first.
  [[nodiscard]] std::vector<polyhedral::AccessPair> links_among(const Numbers& members) const {
    std::multimap<double, polyhedral::AccessPair, std::greater<>> by_size;
    std::map<TensorId, polyhedral::AccessPair> first_accesses;
    for (const size_t n : members) {
      for (const Expr& read : reads_[n]) {
        polyhedral::AccessPair link =
            first_accesses.try_emplace(read->id, polyhedral::AccessPair{{n}, {read->operands}, false})
                .first->second;
        link.statements[1] = n;
        link.subscripts[1] = read->operands;
        if (kernel_of_[link.statements[0]] != kernel_of_[n])
          by_size.emplace(bytes_of(flow_.tensors[read->id]), std::move(link));
      }
      for (const Write& write : nests_[n].writes) first_accesses[write.tensor] = {{n}, {write.subscripts}};
    }
    std::vector<polyhedral::AccessPair> links;
    links.reserve(by_size.size());
    for (auto& [bytes, link] : by_size) links.push_back(std::move(link));
    return links;
  }

  [[nodiscard]] std::optional<Kernel> joined(const Numbers& kernels) {
    Numbers members;
    std::vector<polyhedral::Band> bands;
    for (const size_t number : kernels) {
      members.insert(kernels_.at(number).nests.begin(), kernels_.at(number).nests.end());
      bands.push_back(kernels_.at(number).band);
    }
    if (members.size() > kMostNests) return std::nullopt;
    std::vector<const Nest*> nests;
    std::set<TensorId> local;
    for (const size_t n : members) {
      if (!nests_[n].is_map) return std::nullopt;
      nests.push_back(&nests_[n]);
      for (const Write& write : nests_[n].writes) {
        const auto reads_old_values = [&](size_t other) {
          return other != n && has_alias(other, write.tensor);
        };
        if (std::ranges::any_of(members, reads_old_values)) return std::nullopt;
        const Tensor& tensor = flow_.tensors[write.tensor];
        if (!tensor.slot && !tensor.must_be_stored &&
            std::ranges::includes(members, users_.at(write.tensor)) && !is_updated(n, write.tensor))
          local.insert(write.tensor);
      }
    }
    polyhedral::Band band = scheduler_.fuse(bands, links_among(members));
    std::optional<Tasks> tasks = plan_tasks(context_, nests, band, std::move(local));
    if (!tasks) return std::nullopt;
    return Kernel{std::move(members), std::move(band), *std::move(tasks)};
  }

  /// Whether `nest` touches the memory of `tensor` under another name.
  [[nodiscard]] bool has_alias(size_t nest, TensorId tensor) const {
    return std::ranges::any_of(touched_[nest], [&](const auto& use) {
      return use.first != tensor && place_of(use.first) == place_of(tensor);
    });
  }

  [[nodiscard]] bool is_updated(size_t writer, TensorId tensor) const {
    return std::ranges::any_of(later_[writer], [&](size_t other) { return has_alias(other, tensor); });
  }

  std::vector<Tasks> in_order() && {
    std::map<size_t, size_t> awaited;
    Numbers ready;
    for (const auto& [number, kernel] : kernels_) {
      if ((awaited[number] = neighbours(number, earlier_).size()) == 0) ready.insert(number);
    }
    std::vector<Tasks> all;
    while (!ready.empty()) {
      const size_t number = ready.extract(ready.begin()).value();
      for (const size_t other : neighbours(number, later_)) {
        if (--awaited[other] == 0) ready.insert(other);
      }
      all.push_back(std::move(kernels_.at(number).tasks));
    }
    return all;
  }

  static constexpr size_t kMostNests = 32;

  Context& context_;
  const Flow& flow_;
  const std::vector<Nest>& nests_;
  polyhedral::Scheduler scheduler_;
  // Per nest.
  std::vector<std::vector<Expr>> reads_;
  std::vector<size_t> kernel_of_;
  std::vector<Numbers> earlier_;
  std::vector<Numbers> later_;
  std::vector<std::map<TensorId, bool>> touched_;  ///< With whether it is written.

  std::map<TensorId, Numbers> users_;
  std::map<size_t, Kernel> kernels_;  ///< By their first nest.
};

}  // namespace

std::vector<Tasks> fuse_nests(Context& context, const std::vector<Nest>& nests) {
  return Fuser(context, nests).run();
}

}  // namespace tc::schedule::cpu
