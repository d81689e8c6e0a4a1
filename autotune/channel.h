#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>

namespace tc::autotune {

/// An open file, closed with this.
class Descriptor {
 public:
  Descriptor() = default;
  /// Takes what a system call returned. Throws `DeviceError` if that failed.
  explicit Descriptor(int number);
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  [[nodiscard]] int get() const { return number_; }

 private:
  int number_ = -1;
};

/// Asked at least 50 times a second during a wait.
using GiveUp = std::function<bool()>;

/// One message through a socket. They fail if the other end has gone, or on giving up.
[[nodiscard]] bool send_message(int socket, const std::string& bytes, const GiveUp& gives_up);
[[nodiscard]] std::optional<std::string> receive_message(int socket, const GiveUp& gives_up);

}  // namespace tc::autotune
