#include "polyhedral/options.h"

#include <algorithm>

namespace tc::polyhedral {

int64_t Choices::pick(const std::string& name, int64_t suggested, std::vector<int64_t> candidates) {
  candidates.push_back(suggested);
  std::ranges::sort(candidates);
  candidates.erase(std::unique(candidates.begin(), candidates.end()), candidates.end());
  if (const auto made = made_.find(name); made != made_.end()) {
    return std::ranges::binary_search(candidates, made->second) ? made->second : suggested;
  }
  const auto given = options_.find(name);
  const bool is_allowed = given != options_.end() && std::ranges::binary_search(candidates, given->second);
  const int64_t value = is_allowed ? given->second : suggested;
  if (candidates.size() > 1) {
    made_.emplace(name, value);
    decisions_.push_back({name, value, suggested, std::move(candidates)});
  }
  return value;
}

}  // namespace tc::polyhedral
