// The host's time for one call from C++: the first in this process, and warm ones. Needs a GPU.
// Run it twice, so that the first call finds its kernel on disk.

#include <tc/tc.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <vector>

namespace {

constexpr const char* kSource = R"(
def bias_relu(float(B,N) X, float(N) Bias) -> (O) { O(b,n) = max(X(b,n) + Bias(n), 0) }
)";

double time_us(const auto& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

/// The median over bursts that are short enough never to fill CUDA's queue.
double warm_us(const auto& call) {
  constexpr int kBurst = 200;
  std::vector<double> samples(101);
  for (double& sample : samples) {
    sample = time_us([&] {
               for (int n = 0; n < kBurst; ++n) call();
             }) /
             kBurst;
    tc::synchronize(tc::Device::cuda());
  }
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

}  // namespace

int main() try {
  const auto x = tc::Tensor::from(std::vector<float>(32 * 64), {32, 64}, tc::Device::cuda());
  const auto bias = tc::Tensor::from(std::vector<float>(64), {64}, tc::Device::cuda());
  const auto o = tc::Tensor::empty(tc::Type::float32, {32, 64}, tc::Device::cuda());

  std::optional<tc::Function> bias_relu;
  const double first_us = time_us([&] {
    bias_relu = tc::define(kSource)["bias_relu"];
    bias_relu->run({x, bias}, {o});
    tc::synchronize(tc::Device::cuda());
  });
  std::printf("define and first call     %8.2f ms\n", first_us / 1000);
  std::printf("warm, caller's buffer     %8.2f us\n", warm_us([&] { bias_relu->run({x, bias}, {o}); }));
  std::printf("warm, new output          %8.2f us\n", warm_us([&] { (void)(*bias_relu)(x, bias); }));
} catch (const tc::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
