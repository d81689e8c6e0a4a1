#include "autotune/channel.h"

#include <fmt/core.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "tc/error.h"

namespace tc::autotune {
namespace {

/// Calls `move` with the bytes done so far whenever the socket is ready for `events`, until there are `size`.
template <class Move>
bool transfer(int socket, short events, size_t size, const GiveUp& gives_up, Move move) {
  constexpr int kPollMs = 20;
  for (size_t done = 0; done < size;) {
    pollfd waiting = {socket, events, 0};
    if (poll(&waiting, 1, kPollMs) <= 0) {
      if (gives_up()) return false;
      continue;
    }
    const ssize_t moved = move(done);
    if (moved == 0 || (moved < 0 && errno != EINTR && errno != EAGAIN)) return false;
    if (moved > 0) done += moved;
  }
  return true;
}

bool send_all(int socket, const void* data, size_t size, const GiveUp& gives_up) {
  return transfer(socket, POLLOUT, size, gives_up, [&](size_t done) {
    return send(socket, static_cast<const char*>(data) + done, size - done, MSG_DONTWAIT | MSG_NOSIGNAL);
  });
}

bool receive_all(int socket, void* data, size_t size, const GiveUp& gives_up) {
  return transfer(socket, POLLIN, size, gives_up, [&](size_t done) {
    return recv(socket, static_cast<char*>(data) + done, size - done, MSG_DONTWAIT);
  });
}

}  // namespace

Descriptor::Descriptor(int number) : number_(number) {
  if (number < 0) throw DeviceError(fmt::format("the tuner cannot open a file: {}", std::strerror(errno)));
}

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

bool send_message(int socket, const std::string& bytes, const GiveUp& gives_up) {
  const size_t size = bytes.size();
  return send_all(socket, &size, sizeof size, gives_up) && send_all(socket, bytes.data(), size, gives_up);
}

std::optional<std::string> receive_message(int socket, const GiveUp& gives_up) {
  size_t size = 0;
  if (!receive_all(socket, &size, sizeof size, gives_up)) return std::nullopt;
  std::string bytes(size, '\0');
  return receive_all(socket, bytes.data(), size, gives_up) ? std::optional(std::move(bytes)) : std::nullopt;
}

}  // namespace tc::autotune
