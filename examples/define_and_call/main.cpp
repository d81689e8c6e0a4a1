// Defines a layer and calls it, then computes a kernel matrix with a network from the library.
// Runs on the GPU if there is one.

#include <tc/tc.h>

#include <iostream>

namespace {

constexpr const char* kSource = R"(
def dense_relu(float(B,I) X, float(J,I) Weight, float(J) Bias) -> (O) {
    Sum(b,j) +=! X(b,i) * Weight(j,i)
    O(b,j) = max(Sum(b,j) + Bias(j), 0)
})";

void print(const char* label, const tc::Tensor& tensor) {
  std::cout << label << ":";
  for (const float value : tensor.to_vector<float>()) std::cout << " " << value;
  std::cout << "\n";
}

void call_layer(tc::Device device) {
  const tc::Program program = tc::define(kSource);
  const auto x = tc::Tensor::from<float>({1, 2, 3, 4, 5, 6}, {2, 3}, device);
  const auto weight = tc::Tensor::from<float>({1, 0, -1, 1, 1, 1}, {2, 3}, device);
  const auto bias = tc::Tensor::from<float>({0.5, -1}, {2}, device);

  const tc::Tensor o = program["dense_relu"](x, weight, bias)[0];
  print("dense_relu", o);

  program["dense_relu"].run({x, weight, bias}, {tc::Output::add_to(o)});
  print("added to itself", o);
}

void call_network(tc::Device device) {
  const auto images = tc::Tensor::random(tc::Type::float32, {2, 8, 8, 3}, device);
  print("myrtle5", tc::library()["myrtle5"](images, images)[0]);
}

}  // namespace

int main() try {
  call_layer(tc::Device::best());
  call_network(tc::Device::best());
} catch (const tc::Error& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
